//! `checks final`: whether a whole run had what its checks need to mean anything.
//!
//! Checks hold easily on a bench where nothing happens. So a run also needs its faults to have fired, and its ports, its
//! host and its flight software to have taken part.

use std::sync::{Arc, Mutex};

use flatbridge_engine::HostPhase;
use flatbridge_files::text::printable;
use flatbridge_models::BusKind;
use flatbridge_models::suggest::advice;
use flatbridge_record::sync::lock;
use flatbridge_runtime::realtime::link::Observation;
use serde::Serialize;

use super::checks::{CheckList, Checks};
use super::fault_ledger::{FaultLedger, FaultRecord};
use super::faults::Faults;
use super::{BenchInfo, Boards, EventLog, Report, ShellError};

/// Something that fails a run unless the test expects it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    LostPort,
    SilentHost,
    SilentFlight,
    FlightExit,
    SilentUnit,
    LostBoard,
}

impl Allowance {
    const NAMED: [(&str, Self); 6] = [
        ("lost-port", Self::LostPort),
        ("silent-host", Self::SilentHost),
        ("silent-flight", Self::SilentFlight),
        ("flight-exit", Self::FlightExit),
        ("silent-unit", Self::SilentUnit),
        ("lost-board", Self::LostBoard),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    pub fn parse(typed: &str) -> Result<Self, ShellError> {
        let known = Self::NAMED.iter().find(|known| known.0.eq_ignore_ascii_case(typed));
        known.map(|known| known.1).ok_or_else(|| {
            let fix = advice(typed, Self::NAMED.map(|known| known.0));
            ShellError::usage(format!("`{typed}` is nothing that a run can allow; {fix}"))
        })
    }

    /// Reads names between commas or spaces.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, ShellError> {
        text.split([',', ' ', '\t']).filter(|name| !name.is_empty()).map(Self::parse).collect()
    }
}

/// What a test expects of its run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expectations {
    /// Whether there is flight software, which must then have been heard from.
    pub has_flight: bool,
    pub allowed: Vec<Allowance>,
}

/// What speaks against a run, apart from its checks.
#[derive(Default)]
pub struct Findings {
    /// The partners and ports that were missing, and not allowed to be.
    pub absences: Vec<String>,
    /// The faults that had to fire and did not.
    pub unfired: Vec<FaultRecord>,
    /// What a pass must be read with.
    pub notes: Vec<String>,
}

impl Findings {
    pub fn add_absence(&mut self, expected: &Expectations, allowance: Allowance, what: &str) {
        let name = allowance.name();
        if expected.allowed.contains(&allowance) {
            self.notes.push(format!("{what}, which `{name}` allows"));
        } else {
            self.absences.push(format!("{what}; if the test expects that, allow `{name}`"));
        }
    }

    pub fn describe_unfired(fault: &FaultRecord) -> String {
        let why = fault.obstacle.map(|why| format!(" ({why})")).unwrap_or_default();
        format!("the fault `{}` never fired{why}; if it need not, add `optional` to it", fault.text)
    }
}

#[derive(Serialize)]
pub struct RunReport {
    #[serde(flatten)]
    checks: CheckList,
    notes: Vec<String>,
}

impl Report for RunReport {
    fn text(&self) -> String {
        self.notes.iter().fold(self.checks.text(), |text, note| format!("{text}\nnote: {}", printable(note)))
    }
}

pub struct RunJudge {
    info: Arc<BenchInfo>,
    boards: Arc<Boards>,
    log: Arc<EventLog>,
    checks: Arc<Checks>,
    faults: Arc<Faults>,
    ledger: Mutex<FaultLedger>,
}

impl RunJudge {
    pub fn new(
        info: Arc<BenchInfo>,
        boards: Arc<Boards>,
        log: Arc<EventLog>,
        checks: Arc<Checks>,
        faults: Arc<Faults>,
    ) -> Self {
        Self { info, boards, log, checks, faults, ledger: Mutex::default() }
    }

    /// Notes which faults have fired. Call it before a command that may make the engine forget one.
    pub(super) async fn note_faults(&self) -> Result<(), ShellError> {
        let entries = self.faults.list().await?;
        lock(&self.ledger).update(&entries);
        Ok(())
    }

    /// Ends the standing checks, and fails unless the run passes.
    pub(super) async fn conclude(&self, expected: &Expectations) -> Result<RunReport, ShellError> {
        let checks = self.checks.end().await?;
        let Findings { absences, unfired, notes } = self.examine(expected).await?;
        let unfired = unfired.iter().map(Findings::describe_unfired);
        let loss = self.log.flight_loss().map(String::from);
        let causes: Vec<String> = loss.into_iter().chain(absences).chain(unfired).collect();
        if causes.is_empty() {
            return Ok(RunReport { checks, notes });
        }
        Err(ShellError::failed(format!("the run does not pass: {}", causes.join(". Also, "))))
    }

    pub async fn examine(&self, expected: &Expectations) -> Result<Findings, ShellError> {
        // After this round trip and the next, the log has every event from before the call.
        self.note_faults().await?;
        self.boards.hear_from_all().await?;
        let seen = self.boards.observe().await?;
        let mut findings = Findings { notes: self.checks.notes(), ..Findings::default() };
        for fault in lock(&self.ledger).unfired() {
            match (fault.is_optional, fault.was_left_to_chance()) {
                (true, _) => findings.notes.push(format!("the optional fault `{}` never fired", fault.text)),
                (_, true) => findings
                    .notes
                    .push(format!("the fault `{}`, which is left to chance, never fired", fault.text)),
                _ => findings.unfired.push(fault.clone()),
            }
        }
        for (port, _) in seen.health.entries().filter(|(_, health)| health.losses > 0 || health.is_lost) {
            let what = format!("port `{}` was lost", self.info.layout.ports[port].name);
            findings.add_absence(expected, Allowance::LostPort, &what);
        }
        findings.absences.extend(self.log.model_failure().map(String::from));
        for (status, unit) in seen.view.units.iter().zip(&self.info.layout.units) {
            if let count @ 1.. = status.slow_replies {
                findings.notes.push(format!("the model of {} was late (times: {count})", unit.name));
            }
        }
        let mismatches = seen.health.entries().filter_map(|(port, health)| Some((port, health.mismatch?)));
        findings
            .notes
            .extend(mismatches.map(|(port, it)| super::explain::mismatch(&self.info.layout, port, it)));
        self.examine_boards(&seen, expected, &mut findings);
        self.examine_responders(&mut findings);
        self.examine_host(&seen, expected, &mut findings);
        self.examine_real_units(&seen, expected, &mut findings);
        if let Some(time) = self.log.flight_left_at() {
            let what = format!("at {:.3} s the flight software left the lockstep", time.seconds());
            findings.add_absence(expected, Allowance::FlightExit, &what);
        } else if expected.has_flight && self.has_computer_never_booted(&seen) {
            let what = "the flight computer never booted, so its software was never started";
            findings.add_absence(expected, Allowance::SilentFlight, what);
        } else if expected.has_flight && !self.was_flight_heard(&seen) {
            let what = "the flight software never opened a virtual port, nor sent anything on a real one";
            findings.add_absence(expected, Allowance::SilentFlight, what);
        } else if expected.has_flight && self.are_ports_deserted(&seen) {
            findings.notes.push("the flight software had closed every virtual port by the end".into());
        }
        Ok(findings)
    }

    fn has_computer_never_booted(&self, seen: &Observation) -> bool {
        self.info.settings.flight_power.is_some_and(|power| seen.view.truth[power.boots.0] == 0.0)
    }

    fn examine_boards(&self, seen: &Observation, expected: &Expectations, findings: &mut Findings) {
        for (name, board) in self.boards.reports(seen).iter() {
            if board.losses > 0 || !board.is_current {
                let how = if board.losses > 0 { "was lost" } else { "did not answer" };
                findings.add_absence(expected, Allowance::LostBoard, &format!("board `{name}` {how}"));
            }
        }
        let failures =
            self.boards.gather(|name, survey| Some(format!("on {name}: {}", survey.model_failure.as_ref()?)));
        findings.absences.extend(failures.into_iter().map(|failure| failure.1));
    }

    fn examine_responders(&self, findings: &mut Findings) {
        let (layout, mut known) = (&self.info.layout, self.log.two_responders());
        known.extend(
            self.boards
                .gather(|_, survey| Some(survey.two_responders.clone()))
                .into_iter()
                .flat_map(|it| it.1),
        );
        for (id, port) in layout.ports.entries() {
            let units = known.iter().filter(|it| it.0 == id).map(|it| layout.units[it.1].name.as_str());
            let names = units.collect::<Vec<_>>().join(", ");
            if !names.is_empty() {
                let port = &port.name;
                findings
                    .notes
                    .push(format!("two responders answered at one address on port `{port}`, as {names}"));
            }
        }
    }

    fn examine_host(&self, seen: &Observation, expected: &Expectations, findings: &mut Findings) {
        let Some(state) = self.info.layout.host.as_ref().map(|host| seen.view.truth[host.phase.0]) else {
            return;
        };
        let is_in = |phase: HostPhase| state == f64::from(phase as u8);
        if !self.log.has_host_connected() && !is_in(HostPhase::Connected) {
            findings.add_absence(expected, Allowance::SilentHost, "the host simulator never answered");
        } else if is_in(HostPhase::Quiet) {
            findings.notes.push("the host simulator had gone quiet by the end".into());
        }
    }

    /// A real unit's signals are its model's until it is heard, so checks on them say nothing of it.
    fn examine_real_units(&self, seen: &Observation, expected: &Expectations, findings: &mut Findings) {
        for (status, unit) in seen.view.units.iter().zip(&self.info.layout.units) {
            let name = &unit.name;
            match (status.is_unheard, status.is_silent) {
                (true, true) => findings.add_absence(
                    expected,
                    Allowance::SilentUnit,
                    &format!("the real {name} never answered"),
                ),
                (true, false) => findings.notes.push(format!("nothing was heard from the real {name}")),
                (false, true) => findings.notes.push(format!("the real {name} had gone silent by the end")),
                (false, false) => {}
            }
            if status.is_unconfirmed {
                findings.notes.push(format!("the real {name} has not confirmed the bridge's command"));
            }
        }
    }

    /// Outside lockstep, this is the only sign of flight software that has ended under a script that goes on. It is no
    /// proof, since some software opens a port for each transaction.
    fn are_ports_deserted(&self, seen: &Observation) -> bool {
        let ports = || self.info.layout.ports.entries().filter(|(_, port)| port.bus.kind != BusKind::Radio);
        let health = || ports().map(|(id, _)| seen.health[id]);
        !self.info.settings.lockstep.is_some_and(|lockstep| lockstep.with_flight)
            && health().any(|health| health.departures > 0)
            && health().all(|health| health.clients.unwrap_or(0) == 0)
    }

    /// In lockstep, time passes only once the flight software has joined. Otherwise the ports are the only evidence.
    fn was_flight_heard(&self, seen: &Observation) -> bool {
        if self.info.settings.lockstep.is_some_and(|lockstep| lockstep.with_flight) {
            return true;
        }
        // A real line gives no sign of who is at its other end.
        let mut telling = self
            .info
            .layout
            .ports
            .entries()
            .filter(|&(id, port)| {
                !port.faces_real_units
                    && port.card.is_none()
                    && port.bus.kind != BusKind::Radio
                    && (seen.health[id].clients.is_some() || !port.channels.is_empty())
            })
            .peekable();
        telling.peek().is_none()
            || telling.any(|(id, _)| {
                let (health, counters) = (seen.health[id], seen.view.ports[id]);
                health.clients.is_some_and(|clients| clients > 0)
                    || health.departures + counters.bytes_in + counters.frames_in > 0
            })
    }
}
