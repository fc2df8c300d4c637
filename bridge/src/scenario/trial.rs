//! One run of a scenario, with one seed.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flatbridge_engine::LEAD;
use flatbridge_files::text::{printable, shell_word};
use flatbridge_models::Registry;
use flatbridge_record::TimingVerdict;
use flatbridge_runtime::realtime::{Pace, Partner, Speed, WhenLost};

use super::Scenario;
use super::file::Step;
use super::process::{OwnBinary, Process};
use super::results::CheckOutcome;
use super::variation::{self, Target, Value};
use crate::bridge::Bridge;
use crate::cli::{Failure, on_control_thread};
use crate::config::{Bench, Overrides};
use crate::control::{self, Allowance, Expectations, FileAccess, Findings, Handle, ShellError};

/// The least wall time that a run takes if it has a program outside the lockstep, so that a failure to start is seen.
const STARTUP_GRACE: Duration = Duration::from_secs(1);
/// How long the boards of a testbed may take to join.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

pub struct Trial<'a> {
    pub scenario: &'a Scenario,
    pub overrides: Overrides,
    /// The flight software's command, in place of the scenario's own. An empty one starts nothing.
    pub flight: Option<&'a str>,
    pub wants_real_time: bool,
    /// What the run allows beside what the scenario does.
    pub allowed: &'a [Allowance],
}

/// A trial, with its seed's values filled in.
struct Run<'a> {
    trial: &'a Trial<'a>,
    scenario: &'a Scenario,
    overrides: Overrides,
    /// The commands that set the varied signals.
    preamble: Vec<String>,
    steps: Vec<Step>,
    /// The id of each check so far, and its line.
    check_lines: RefCell<Vec<(u32, usize)>>,
}

pub enum Verdict {
    Passed,
    Failed(String),
    /// Every check held, but the bench did not keep time well enough for that to count.
    Mistimed(String),
    /// The scenario could not be run, or was interrupted.
    Broken(String),
}

pub struct Outcome {
    pub name: String,
    pub file: PathBuf,
    pub seed: u64,
    pub verdict: Verdict,
    pub folder: PathBuf,
    pub bench_seconds: f64,
    pub took: Duration,
    pub timing: String,
    /// Each command, with its reply.
    pub transcript: String,
    /// What the verdict must be read with, such as an optional fault that never fired.
    pub notes: Vec<String>,
    pub was_interrupted: bool,
    pub values: Vec<Value>,
    /// Those that ran to their end.
    pub checks: Vec<CheckOutcome>,
}

impl Trial<'_> {
    pub fn run(&self, name: String, folder: &Path, registry: &Registry) -> Outcome {
        let (began, seed) = (Instant::now(), self.overrides.seed.unwrap_or(self.scenario.bench_seed));
        let values = variation::draw(&self.scenario.variations, seed);
        let run = self.filled_in(&values);
        let mut outcome = Outcome {
            name,
            file: self.scenario.path.clone(),
            seed,
            values,
            checks: Vec::new(),
            verdict: Verdict::Passed,
            folder: folder.into(),
            bench_seconds: 0.0,
            took: Duration::ZERO,
            timing: String::new(),
            transcript: String::new(),
            notes: Vec::new(),
            was_interrupted: false,
        };
        // The run has a runtime of its own, whose end drops every task that still holds one of the bench's files.
        if let Err(failure) = on_control_thread(run.execute(&mut outcome, registry)) {
            outcome.verdict = Verdict::Broken(failure.into_cause());
        }
        Outcome { took: began.elapsed(), ..outcome }
    }

    fn filled_in(&self, values: &[Value]) -> Run<'_> {
        let (scenario, mut overrides, mut preamble) = (self.scenario, self.overrides.clone(), Vec::new());
        for (variation, Value { name, text, .. }) in scenario.variations.iter().zip(values) {
            match variation.target {
                Target::Parameter => _ = overrides.tuned.insert(name.clone(), text.clone()),
                Target::Signal => preamble.push(format!("set {name} {text}")),
                Target::Variable => {}
            }
        }
        let fill_in =
            |step: &Step| Step { command: variation::fill_in(&step.command, values), ..step.clone() };
        let steps = scenario.steps.iter().map(fill_in).collect();
        Run { trial: self, scenario, overrides, preamble, steps, check_lines: RefCell::default() }
    }
}

impl Run<'_> {
    /// The bench, how it is to be paced, and the flight software to start.
    fn prepare(&self, registry: &Registry) -> Result<(Bench, Pace, Option<&str>), Failure> {
        let mut bench = Bench::parse(&self.scenario.bench, &self.overrides, registry)?;
        let settings = &bench.settings;
        if settings.is_follower() {
            let lead = bench.engine.layout().board_name(LEAD);
            return Err(Failure::usage(format!("a scenario runs on the board that leads; use --as {lead}")));
        }
        let is_flight_wired = settings.is_flight_wired(bench.engine.layout());
        let flight = self
            .trial
            .flight
            .or(self.scenario.flight.as_deref().filter(|_| !is_flight_wired))
            .filter(|command| !command.trim().is_empty());
        let is_real_time =
            self.trial.wants_real_time || self.scenario.wants_real_time || settings.needs_real_time();
        if flight.is_some() && !is_real_time {
            let overrides = Overrides { lockstep: vec![Partner::Flight], ..self.overrides.clone() };
            bench = Bench::parse(&self.scenario.bench, &overrides, registry)?;
        }
        // The bench must outlive the flight software, so that its death can be reported as the verdict.
        if let Some(lockstep) = &mut bench.settings.lockstep {
            lockstep.when_lost = WhenLost::Continue;
        }
        bench.settings.copies_memories = true;
        // Locking takes time and holds up parallel runs, and off the wall clock a page fault makes nothing late.
        bench.settings.scheduling.lock_memory &= is_real_time;
        Ok((bench, if is_real_time { Pace::default() } else { Pace::new(Speed::Max, true) }, flight))
    }

    async fn execute(&self, outcome: &mut Outcome, registry: &Registry) -> Result<(), Failure> {
        let (bench, pace, flight) = self.prepare(registry)?;
        let under_exec =
            |command| format!("exec flatbridge exec --dir \"$DIR\" -- sh -c {}", shell_word(command));
        let flight = flight.map(|it| if bench.settings.needs_exec() { under_exec(it) } else { it.into() });
        let mut bridge = Bridge::start(bench, Some(&outcome.folder), None, pace).await?;
        // The followers' ports appear as they join, so no program may start before that.
        let handle = bridge.handle.clone();
        let joined = tokio::select! {
            joined = handle.boards.wait_for_all(JOIN_TIMEOUT), if handle.boards.is_lead() => joined,
            () = bridge.signalled(), if handle.boards.is_lead() => Err(ShellError::failed("it was interrupted")),
            else => Ok(()),
        };
        if let Err(cause) = joined {
            outcome.was_interrupted = bridge.was_signalled;
            handle.link.request_stop();
            return bridge.ended().await.and(Err(cause.into()));
        }
        let own_binary = OwnBinary::link(&bridge.folder.path)?;
        let (bench, start) = (bridge.handle.clone(), |title: &str, name: &str, command| {
            Process::start(title, name, command, self.scenario.folder(), &bridge.folder.path, &own_binary)
        });
        let helpers = (1..)
            .zip(&self.scenario.helpers)
            .map(|(number, command)| start(&format!("`{command}`"), &format!("start{number}"), command));
        let mut processes: Vec<Process> = helpers
            .chain(flight.as_ref().map(|command| start("the flight software", "flight", command)))
            .collect::<Result<_, _>>()?;

        let (ended, ()) = tokio::join!(bridge.ended(), async {
            outcome.verdict =
                self.judge(&bench, &processes, flight.as_ref().and(processes.last()), outcome).await;
            // `exec` kills its program when the bench ends, so that is given its SIGTERM first.
            if flight.is_some() && bench.info.settings.needs_exec() {
                processes.pop();
            }
            bench.link.request_stop();
        });
        outcome.was_interrupted = bridge.was_signalled;
        if bridge.was_signalled { Err(Failure::failed("it was interrupted")) } else { ended }
    }

    async fn judge(
        &self,
        bench: &Handle,
        processes: &[Process],
        flight: Option<&Process>,
        outcome: &mut Outcome,
    ) -> Verdict {
        let (reached, began) = (Cell::new(0), Instant::now());
        let failure = tokio::select! {
            biased;
            result = self.run_steps(bench, &reached, &mut outcome.transcript) => result.err(),
            failure = supervise(bench, processes) => Some(ShellError::Failed(failure)),
        };
        let is_joined = bench.info.settings.lockstep.is_some_and(|lockstep| lockstep.with_flight);
        let (findings, failure) = match self.examine(bench, flight.filter(|_| !is_joined)).await {
            Ok(findings) => (findings, failure),
            Err(error) => (Findings::default(), failure.or(Some(error))),
        };
        if processes.len() > usize::from(is_joined) {
            tokio::time::sleep(STARTUP_GRACE.saturating_sub(began.elapsed())).await;
        }
        let program_failure = program_failure(bench, processes).await;
        let failure = self.explain(failure, reached.get(), program_failure, &findings, flight);
        outcome.notes = findings.notes.iter().map(|note| printable(note)).collect();
        for result in bench.checks.take_results() {
            let line = self.check_lines.borrow().iter().find(|it| it.0 == result.id).map(|it| it.1);
            let (has_held, time) = (!result.has_failed(), result.time);
            outcome.checks.extend(line.map(|line| CheckOutcome {
                line,
                has_held,
                time,
                margin: result.margin,
                note: result.note,
            }));
        }
        outcome.bench_seconds = bench.link.now().seconds();
        if self.scenario.checks == 0 && outcome.bench_seconds == 0.0 && failure.is_none() {
            outcome.notes.push(
                "this scenario has no check and ends at time 0, so it shows only that its commands ran"
                    .into(),
            );
        }
        let timing =
            bench.timing.judge().await.ok().filter(|timing| timing.verdict != TimingVerdict::Untimed);
        outcome.timing = timing
            .as_ref()
            .map_or("not in real time".into(), |timing| format!("timing {}", timing.verdict.name()));
        let missed =
            timing.filter(|timing| timing.verdict == TimingVerdict::Missed).map(|timing| timing.text);
        let recording_hint = self.recording_hint(bench, &outcome.folder);
        match (failure, missed) {
            (None, None) => Verdict::Passed,
            (None, Some(missed)) => Verdict::Mistimed(format!(
                "every check held, but the timing budget was missed: {missed}{recording_hint}"
            )),
            (Some(failure), missed) => {
                let missed = missed.map_or(String::new(), |missed| {
                    format!("\n  also:     the timing budget was missed: {missed}")
                });
                Verdict::Failed(format!("{failure}{missed}{recording_hint}"))
            }
        }
    }

    /// What speaks against the run as its last step ends. `free_flight` is flight software outside the lockstep.
    async fn examine(&self, bench: &Handle, free_flight: Option<&Process>) -> Result<Findings, ShellError> {
        // On a wired bench the scenario's command is not run, but a flight computer is then on the wires.
        let command = self.trial.flight.or(self.scenario.flight.as_deref());
        let expected = Expectations {
            has_flight: command.is_some_and(|command| !command.trim().is_empty()),
            allowed: [self.trial.allowed, &self.scenario.allowed].concat(),
        };
        let has_finished = free_flight.is_some_and(Process::has_finished);
        let mut findings = bench.judge.examine(&expected).await?;
        if has_finished {
            findings.add_absence(
                &expected,
                Allowance::FlightExit,
                "the flight software ended before the scenario",
            );
        }
        Ok(findings)
    }

    /// Why the run fails, if it does: the place in the file, and each cause.
    fn explain(
        &self,
        failure: Option<ShellError>,
        reached: usize,
        program_failure: Option<String>,
        findings: &Findings,
        flight: Option<&Process>,
    ) -> Option<String> {
        let mut line = Some(self.failed_step(failure.as_ref(), reached).line);
        // A program's failure explains why a command failed or a partner was missing, and so takes their place.
        let mut causes: Vec<String> = match (&failure, program_failure) {
            (Some(check @ ShellError::CheckFailed { .. }), Some(cause)) => vec![check.to_string(), cause],
            (_, Some(cause)) => vec![cause],
            (_, None) => {
                let mut absences: Vec<String> = findings.absences.iter().map(|it| printable(it)).collect();
                if let (Some(last), Some(flight)) = (absences.last_mut(), flight) {
                    *last += &flight.log_tail();
                }
                line = line.filter(|_| failure.is_some());
                failure.iter().map(ShellError::to_string).chain(absences).collect()
            }
        };
        // A run that was cut short gave its faults no time, so they count only when nothing else is wrong.
        if let (true, Some(first)) = (causes.is_empty(), findings.unfired.first()) {
            let adds_it =
                |step: &&Step| normalize(&step.command) == normalize(&format!("fault add {}", first.text));
            line = self.steps.iter().find(adds_it).map(|step| step.line);
            causes.extend(findings.unfired.iter().map(|fault| printable(&Findings::describe_unfired(fault))));
        }
        let line = line.map_or(String::new(), |line| format!(":{line}"));
        (!causes.is_empty())
            .then(|| format!("{}{line}: {}", self.scenario.path.display(), causes.join("\n  also:     ")))
    }

    /// Runs the steps, up to the first that fails.
    async fn run_steps(
        &self,
        bench: &Handle,
        reached: &Cell<usize>,
        transcript: &mut String,
    ) -> Result<(), ShellError> {
        // Wait for the flight software to join, or a short scenario could be over before it has had time to fail.
        while bench.link.observe().await.is_ok_and(|seen| seen.pace.waiting_for == Some(Partner::Flight)) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let files = FileAccess::From(self.scenario.folder().into());
        bench.checks.take_results();
        for command in &self.preamble {
            *transcript += &format!("{:9.3}  {command}\n", bench.link.now().seconds());
            control::run(bench, command, &files).await?;
        }
        for (index, Step { command, line, is_check, .. }) in self.steps.iter().enumerate() {
            reached.set(index);
            self.check_lines.borrow_mut().extend(is_check.then(|| (bench.checks.latest_id() + 1, *line)));
            *transcript += &format!("{:9.3}  {command}\n", bench.link.now().seconds());
            let reply = control::run(bench, command, &files).await?;
            transcript.extend(reply.text.lines().map(|line| format!("{:11}  {line}\n", "")));
            if let Some(failure) = bench.checks.first_failure() {
                return Err(failure);
            }
        }
        bench.checks.conclude().await.map(drop)
    }

    /// The step that was under way, unless the failure is that of an earlier `always` or `never`.
    fn failed_step(&self, failure: Option<&ShellError>, reached: usize) -> &Step {
        let steps = &self.steps[..=reached];
        let Some(ShellError::CheckFailed { check, .. }) = failure else { return &steps[reached] };
        steps.iter().rfind(|step| normalize(&step.command) == normalize(check)).unwrap_or(&steps[reached])
    }

    fn recording_hint(&self, bench: &Handle, folder: &Path) -> String {
        let Some(file) = bench.log.recorder().and_then(|recorder| recorder.status().file) else {
            return format!("\n  there is no recording; the logs are in {}", folder.display());
        };
        let file = folder.join(Path::new(&file).file_name().unwrap_or_default());
        format!(
            "\n  recording: {}\n  to look:  flatbridge replay {} --shell",
            file.display(),
            shell_word(&folder.to_string_lossy())
        )
    }
}

/// One spelling for a command as it was typed, and as the shell gives it back.
fn normalize(command: &str) -> String {
    command.to_lowercase().replace([' ', '\t', '"', '\''], "")
}

async fn program_failure(bench: &Handle, processes: &[Process]) -> Option<String> {
    // The lockstep socket closes a moment before its process has an exit status, so wait for that status.
    if bench.log.flight_loss().is_some() {
        tokio::time::sleep(5 * WATCH_INTERVAL).await;
    }
    processes.iter().find_map(Process::failure).or_else(|| bench.log.flight_loss().map(String::from))
}

/// Returns the cause once a program has failed, or a partner has not joined in time.
async fn supervise(bench: &Handle, processes: &[Process]) -> String {
    let began = Instant::now();
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        if let Some(cause) = program_failure(bench, processes).await {
            return cause;
        }
        let is_overdue =
            bench.info.settings.lockstep.is_some_and(|lockstep| began.elapsed() > lockstep.turn_timeout);
        if is_overdue
            && let Ok(seen) = bench.link.observe().await
            && let Some(partner) = seen.pace.waiting_for.filter(|_| seen.view.ticks == 0)
        {
            return format!(
                "{} has not joined the lockstep; if it cannot, add `pace real-time`",
                partner.name()
            );
        }
    }
}
