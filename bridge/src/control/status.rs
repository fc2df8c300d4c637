//! `status`.

use std::path::Path;
use std::time::Duration;

use flatbridge_engine::{FaultPhase, HostPhase, LEAD, Life, UnitStatus, View};
use flatbridge_files::text::{duration, number, size, table};
use flatbridge_record::{Recorder, RecorderStatus};
use flatbridge_runtime::realtime::Partner;
use serde::Serialize;

use super::faults::{FaultEntry, Faults};
use super::testbed::BoardReport;
use super::time::PaceReport;
use super::timing::TimingTotals;
use super::{BenchInfo, Boards, ByName, Link, Report, ShellError};

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub pace: PaceReport,
    pub waiting_for: Option<Partner>,
    pub host: Option<HostStatus>,
    /// Only in a testbed: which board this is, and how it hears the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub testbed: Option<TestbedStatus>,
    pub recording: Option<RecorderStatus>,
    pub bench: String,
    pub board: String,
    seed: u64,
    pub time: f64,
    pub ticks: u64,
    pub tick_rate: f64,
    priority: Option<u8>,
    cpu: Option<usize>,
    memory_locked: bool,
    heap_calls: u64,
    pub overruns: u64,
    overrun_policy: &'static str,
    units: usize,
    units_running: usize,
    ports: usize,
    pub ports_lost: Vec<String>,
    real: Vec<String>,
    pub unconfirmed: Vec<String>,
    pub silent: Vec<String>,
    pub conflicts: Vec<String>,
    failed_models: Vec<String>,
    slow_replies: u64,
    mismatches: Vec<String>,
    pub faults_active: usize,
    late: u64,
    dropped: u64,
    overflows: u64,
    dump_overflows: u64,
    #[serde(skip)]
    pub faults: Vec<FaultEntry>,
}

#[derive(Serialize)]
pub struct TestbedStatus {
    here: String,
    lead: String,
    /// On the wall clock: this machine's monotonic clock at bench time zero.
    epoch: Option<f64>,
    pub boards: ByName<BoardReport>,
}

/// The link to the host simulator. In JSON it is only its state.
#[derive(Serialize)]
#[serde(transparent)]
pub struct HostStatus {
    pub state: &'static str,
    #[serde(skip)]
    summary: String,
}

pub async fn status(
    info: &BenchInfo,
    (link, boards): (&Link, &Boards),
    timing: &TimingTotals,
    faults: &Faults,
    recorder: Option<&Recorder>,
) -> Result<Status, ShellError> {
    let (seen, overruns) = (boards.observe().await?, timing.overruns().await?);
    let (BenchInfo { settings, layout, grants, .. }, view) = (info, &seen.view);
    let is_known = |remote| super::inventory::is_known(&seen, remote);
    let devices =
        || view.units.iter().zip(&layout.units).filter(|(_, unit)| unit.is_device() && is_known(unit.remote));
    let names = |is_wanted: fn(&UnitStatus) -> bool| {
        devices().filter(|(status, _)| is_wanted(status)).map(|(_, unit)| unit.name.clone()).collect()
    };
    let lost_ports = layout
        .ports
        .iter()
        .zip(&seen.health)
        .filter(|(port, health)| health.is_lost || (boards.is_lead() && seen.is_away(port.remote)));
    let overflows =
        view.ports.iter().map(|port| port.overflows).chain(view.units.iter().map(|unit| unit.overflows));
    Ok(Status {
        pace: PaceReport::new(settings, &seen.pace),
        waiting_for: seen.pace.waiting_for,
        host: HostStatus::of(info, view),
        testbed: settings.testbed.as_ref().map(|testbed| TestbedStatus {
            here: testbed.boards[testbed.here].clone(),
            lead: testbed.boards[LEAD].clone(),
            epoch: seen.epoch,
            boards: boards.reports(&seen),
        }),
        recording: recorder.map(Recorder::status),
        bench: settings.name.clone(),
        board: settings.board.name.clone(),
        seed: layout.seed,
        time: view.now.seconds(),
        ticks: view.ticks,
        tick_rate: layout.tick.hertz(),
        priority: grants.priority,
        cpu: grants.cpu,
        memory_locked: grants.memory_locked,
        heap_calls: seen.heap_calls,
        overruns,
        overrun_policy: settings.overrun.name(),
        units: devices().count(),
        units_running: devices()
            .filter(|(status, unit)| {
                status.life == Life::Running && !status.has_failed && !seen.is_away(unit.remote)
            })
            .count(),
        ports: layout.ports.iter().filter(|port| is_known(port.remote)).count(),
        ports_lost: lost_ports.map(|(port, _)| port.name.clone()).collect(),
        real: names(|unit| unit.mode.is_real()),
        unconfirmed: names(|unit| unit.is_unconfirmed),
        silent: names(|unit| unit.is_silent),
        conflicts: names(|unit| unit.conflicts > 0),
        failed_models: (view.units.iter().zip(&layout.units))
            .filter(|(status, _)| status.has_failed)
            .map(|(_, unit)| unit.name.clone())
            .collect(),
        slow_replies: view.units.iter().map(|unit| unit.slow_replies).sum(),
        mismatches: (seen.health.entries())
            .filter_map(|(port, health)| Some(super::explain::mismatch(layout, port, health.mismatch?)))
            .collect(),
        faults_active: view.faults.iter().filter(|fault| fault.phase == FaultPhase::Active).count(),
        late: view.ports.iter().map(|port| port.late).sum(),
        dropped: seen.health.iter().map(|health| health.dropped + health.stale).sum(),
        overflows: overflows.sum::<u64>() + view.lost_events + link.lost_events(),
        dump_overflows: link.lost_traffic(),
        faults: faults.entries(view),
    })
}

impl Status {
    pub fn recording_problem(&self) -> Option<&str> {
        self.recording.as_ref()?.problem.as_deref()
    }

    pub fn board_alarms(&self) -> impl Iterator<Item = &String> {
        self.testbed.iter().flat_map(|testbed| testbed.boards.iter()).flat_map(|(_, board)| &board.alarms)
    }

    /// The lines that go above the table, so that nobody overlooks them.
    fn alarms(&self) -> String {
        let faults = self.faults.iter().filter(|fault| fault.phase != FaultPhase::Done);
        let alarms = (self.board_alarms().cloned())
            .chain(faults.map(|fault| {
                format!("FAULT {} {}: {}", fault.id, fault.state.to_uppercase(), fault.summary())
            }))
            .chain(self.conflicts.iter().map(|name| format!("TWO RESPONDERS have been heard as {name}")))
            .chain(self.unconfirmed.iter().map(|name| {
                format!("The real {name} has not confirmed the bridge's command, and may be running")
            }))
            .chain(
                self.failed_models.iter().map(|name| format!("The model of {name} has FAILED; see `events`")),
            )
            .chain(self.mismatches.iter().map(|what| format!("WRONG SETTING: {what}")))
            .chain(self.silent.iter().map(|name| format!("The real {name} is silent")))
            .chain(self.recording_problem().map(|problem| format!("NOT RECORDING: {problem}")));
        alarms.map(|alarm| format!("!!! {alarm}\n")).collect()
    }
}

impl Report for Status {
    fn text(&self) -> String {
        let scheduling = [
            self.priority.map_or("ordinary priority".into(), |priority| format!("SCHED_FIFO {priority}")),
            self.cpu.map_or("not pinned".into(), |cpu| format!("on CPU {cpu}")),
            if self.memory_locked { "memory locked" } else { "memory not locked" }.into(),
            format!("{} heap calls", self.heap_calls),
        ];
        let list = |label: &str, names: &[String]| {
            if names.is_empty() { String::new() } else { format!("{label}: {}", names.join(", ")) }
        };
        let (real, lost) = (list("; real", &self.real), list(", LOST", &self.ports_lost));
        let Self { late, dropped, overflows, dump_overflows, .. } = self;
        let mut rows = vec![
            ("bench", format!("{} on board {}, seed {}", self.bench, self.board, self.seed)),
            ("time", format!("{:.3} s, {} ticks at {} Hz", self.time, self.ticks, number(self.tick_rate))),
            ("pace", self.pace.text()),
            ("loop", scheduling.join(", ")),
            ("overruns", format!("{} ({})", self.overruns, self.overrun_policy)),
            ("units", format!("{} of {} running{real}", self.units_running, self.units)),
            ("ports", format!("{} of {} open{lost}", self.ports - self.ports_lost.len(), self.ports)),
            (
                "dropped",
                format!(
                    "{late} late, {dropped} not taken, {overflows} overflowed, {dump_overflows} from dumps"
                ),
            ),
        ];
        if self.slow_replies > 0 {
            rows.push(("models", format!("{} slow replies", self.slow_replies)));
        }
        if let Some(host) = &self.host {
            rows.push(("host", host.summary.clone()));
        }
        if let Some(TestbedStatus { here, lead, boards, .. }) = &self.testbed {
            rows.push((
                "testbed",
                if here == lead { format!("{here} leads") } else { format!("{here} follows {lead}") },
            ));
            rows.extend(boards.iter().map(|(name, board)| ("board", format!("{name} {}", board.summary()))));
        }
        rows.push(("recording", self.recording.as_ref().map_or("off".into(), describe_recording)));
        self.alarms() + &table(rows.into_iter().map(|(name, value)| [name.into(), value]))
    }
}

fn describe_recording(status: &RecorderStatus) -> String {
    let file =
        status.file.as_deref().and_then(|file| Path::new(file).file_name()).unwrap_or("stopped".as_ref());
    format!(
        "{}, {} of {} kept, {} gaps",
        file.display(),
        size(status.bytes),
        size(status.max_bytes),
        status.gaps
    )
}

impl HostStatus {
    fn of(BenchInfo { settings, layout, .. }: &BenchInfo, view: &View) -> Option<Self> {
        let (mirror, host) = settings.mirror.as_ref().zip(layout.host.as_ref())?;
        let get = |name: &str| layout.find_signal(name).map_or(0.0, |id| view.truth[id.0]);
        let span = |name| duration(Duration::from_secs_f64(get(name)));
        let state = HostPhase::NAMES[get("host.state") as usize];
        let detail = match state {
            "connected" => {
                format!(", round trip {}, {:.0} % lost", span("host.round_trip"), get("host.loss") * 100.0)
            }
            "quiet" => format!(" for {} ({})", span("host.age"), host.policy.when_quiet.name()),
            _ => String::new(),
        };
        Some(Self {
            state,
            summary: format!("{} {state}{detail}, {} rejected", mirror.peer, get("host.rejected")),
        })
    }
}
