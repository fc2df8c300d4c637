//! `wait`, `expect`, `always`, `never` and `checks`.
//!
//! The loop evaluates each check as a probe. A *standing* check has no time limit: its command returns at once, and
//! its result is kept until `checks end`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use flatbridge_files::text::{printable, table};
use flatbridge_record::sync::lock;
use flatbridge_record::{EventNote, TimingReport, TimingVerdict};
use flatbridge_runtime::realtime::link::MAX_PROBES;
use flatbridge_runtime::realtime::probe::{CheckKind, Probe, ProbeVerdict, Test};
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use super::check_result::{CheckResult, CheckState};
use super::timing::TimingTotals;
use super::{BenchInfo, Boards, EventLog, Link, Report, ShellError, condition, testbed, time};

const MAX_KEPT: usize = 1024;

pub struct Checks {
    info: Arc<BenchInfo>,
    link: Link,
    timing: Arc<TimingTotals>,
    boards: Arc<Boards>,
    state: Mutex<State>,
    /// Wakes those who wait for an open check to close.
    settled: Notify,
}

#[derive(Default)]
struct State {
    latest_id: u32,
    /// The checks whose probes the loop has.
    open: BTreeMap<u32, OpenCheck>,
    /// The standing checks that have failed or been ended.
    closed: Vec<CheckResult>,
    /// The notes of all checks that have held, for the end of the run.
    notes: Vec<String>,
    /// Once a scenario has asked for them: the result of each check that ran to its end.
    results: Option<Vec<CheckResult>>,
}

struct OpenCheck {
    text: String,
    is_standing: bool,
    waiter: oneshot::Sender<CheckResult>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum CheckReport {
    Standing { check: String, state: CheckState },
    Decided(CheckResult),
    Waited { time: f64 },
}

impl Report for CheckReport {
    fn text(&self) -> String {
        match self {
            Self::Standing { check, .. } => format!("from now on: {check}"),
            Self::Decided(CheckResult { time, actual, note: None, .. }) => format!("{time:.3} s: {actual}"),
            Self::Decided(CheckResult { time, actual, note: Some(note), .. }) => {
                format!("{time:.3} s: {actual}\nnote: {}", printable(note))
            }
            Self::Waited { time } => format!("{time:.3} s"),
        }
    }
}

#[derive(Serialize)]
pub struct CheckList {
    checks: Vec<CheckReport>,
    timing: TimingReport,
}

impl Report for CheckList {
    fn text(&self) -> String {
        let rows = self.checks.iter().filter_map(|report| match report {
            CheckReport::Standing { check, .. } => Some(["holding", check, ""]),
            CheckReport::Decided(result) => {
                let detail = result.note.as_ref().unwrap_or(&result.actual);
                Some([if result.has_failed() { "failed" } else { "held" }, &result.check, detail])
            }
            CheckReport::Waited { .. } => None,
        });
        let budget = [self.timing.verdict.name(), "the timing budget", &self.timing.text];
        table(rows.chain([budget]).map(|row| row.map(String::from)))
    }
}

/// Recalls a probe if its client leaves before it is decided.
struct CancelGuard(Option<(Link, u32)>);

impl Drop for CancelGuard {
    fn drop(&mut self) {
        if let Some((link, id)) = self.0.take() {
            tokio::spawn(async move { link.recall(id).await });
        }
    }
}

impl Checks {
    pub fn new(info: Arc<BenchInfo>, link: Link, timing: Arc<TimingTotals>, boards: Arc<Boards>) -> Self {
        Self { info, link, timing, boards, state: Mutex::default(), settled: Notify::new() }
    }

    /// Takes the verdict of a probe that the loop has sent back.
    pub(super) fn settle(&self, probe: &Probe, log: &EventLog) {
        let mut state = lock(&self.state);
        let (Some(open), Some((verdict, time))) = (state.open.remove(&probe.id), probe.evidence.verdict)
        else {
            return;
        };
        let mut result = CheckResult::of(probe, open.text);
        if result.has_failed() {
            let text = format!("`{}` has failed: {}", result.check, result.actual);
            log.add(time, EventNote { kind: "check".into(), text });
        }
        if let Some(note) = result.note.as_ref().filter(|_| state.notes.len() < MAX_KEPT) {
            state.notes.push(format!("`{}`: {note}", result.check));
        }
        let is_cut_short =
            verdict == ProbeVerdict::Interrupted || (verdict == ProbeVerdict::Cancelled && !open.is_standing);
        if let Some(results) = state.results.as_mut().filter(|_| !is_cut_short) {
            results.push(result.clone());
        }
        if open.is_standing && state.closed.len() < MAX_KEPT {
            state.closed.push(result.clone());
        } else if verdict == ProbeVerdict::Interrupted {
            let cause = state.closed.iter().rfind(|closed| closed.has_failed()).cloned();
            result = cause.unwrap_or(CheckResult { state: CheckState::Failed, ..result });
        }
        open.waiter.send(result).ok();
        self.settled.notify_waiters();
    }

    /// Fails every command that waits for a verdict, since the loop has ended.
    pub(super) fn abandon(&self) {
        lock(&self.state).open.clear();
        self.settled.notify_waiters();
    }

    /// Why some of the checks that have held may prove less than they seem to.
    pub fn notes(&self) -> Vec<String> {
        lock(&self.state).notes.clone()
    }

    /// Returns the results since the last call. None are kept before the first.
    pub fn take_results(&self) -> Vec<CheckResult> {
        lock(&self.state).results.replace(Vec::new()).unwrap_or_default()
    }

    pub fn latest_id(&self) -> u32 {
        lock(&self.state).latest_id
    }

    /// The first standing check that has failed.
    pub fn first_failure(&self) -> Option<ShellError> {
        lock(&self.state)
            .closed
            .iter()
            .find(|result| result.has_failed())
            .cloned()
            .map(CheckResult::into_error)
    }

    /// Returns the id for the check's probe.
    fn register(&self, check: OpenCheck) -> Result<u32, ShellError> {
        let mut state = lock(&self.state);
        if state.open.len() == MAX_PROBES {
            return Err(ShellError::failed(format!(
                "there are {MAX_PROBES} checks already; `checks end` ends them"
            )));
        }
        let id = state.latest_id.wrapping_add(1);
        state.latest_id = id;
        state.open.insert(id, check);
        Ok(id)
    }

    pub async fn run(&self, kind: CheckKind, condition: &str) -> Result<CheckReport, ShellError> {
        let mut probe = Box::new(condition::compile(&self.info.loaded().layout, kind, condition)?);
        let (text, is_standing) = (format!("{} {condition}", kind.name()), probe.span.is_none());
        let needed = probe.boards.clone();
        if let (Test::Frames(_), Some(&board), false) = (&probe.test, needed.first(), self.boards.is_lead()) {
            return Err(testbed::not_here(&probe.layout, board));
        }
        let before = if needed.is_empty() {
            Vec::new()
        } else {
            self.boards.require(|it| needed.contains(&it)).await?
        };
        let (waiter, mut decided) = oneshot::channel();
        probe.id = self.register(OpenCheck { text: text.clone(), is_standing, waiter })?;
        let mut guard = CancelGuard((!is_standing).then(|| (self.link.clone(), probe.id)));
        // A task of its own cannot be cancelled with this command, so a registered probe always reaches the loop.
        let (link, is_hurried) = (self.link.clone(), !self.info.settings.needs_real_time());
        tokio::spawn(async move { link.arm(probe, is_hurried).await }).await.unwrap_or(Ok(()))?;
        let result = match is_standing {
            true => decided.try_recv().ok(),
            false => Some(decided.await.map_err(|_| ShellError::Stopped)?),
        };
        guard.0.take();
        let Some(result) = result else {
            return Ok(CheckReport::Standing { check: text, state: CheckState::Holding });
        };
        time::wait_for_pause(&self.link).await?;
        if !result.has_failed() {
            self.boards.confirm(&before).await?;
        }
        if result.has_failed() {
            Err(result.into_error())
        } else if kind == CheckKind::Wait {
            Ok(CheckReport::Waited { time: result.time })
        } else {
            Ok(CheckReport::Decided(result))
        }
    }

    pub async fn list(&self) -> Result<CheckList, ShellError> {
        let timing = self.timing.judge().await?;
        let state = lock(&self.state);
        let standing = state.open.values().filter(|open| open.is_standing);
        let holding = standing
            .map(|open| CheckReport::Standing { check: open.text.clone(), state: CheckState::Holding });
        let checks = state.closed.iter().cloned().map(CheckReport::Decided).chain(holding).collect();
        Ok(CheckList { checks, timing })
    }

    /// The loop answers a recall before it sends the probe back, and only the probe has the verdict.
    async fn wait_until_settled(&self, id: u32) {
        loop {
            let settled = self.settled.notified();
            if !lock(&self.state).open.contains_key(&id) {
                return;
            }
            settled.await;
        }
    }

    /// Ends and forgets the standing checks, and fails if any of them has.
    pub async fn conclude(&self) -> Result<CheckList, ShellError> {
        let standing: Vec<u32> =
            lock(&self.state).open.iter().filter(|(_, open)| open.is_standing).map(|(&id, _)| id).collect();
        if !standing.is_empty() {
            self.boards.hear_from_all().await?;
        }
        for id in standing {
            self.link.recall(id).await?;
            self.wait_until_settled(id).await;
        }
        let (list, failure) = (self.list().await?, self.first_failure());
        lock(&self.state).closed.clear();
        failure.map_or(Ok(list), Err)
    }

    /// As [`Self::conclude`], but it also fails if the timing budget was missed.
    pub async fn end(&self) -> Result<CheckList, ShellError> {
        let list = self.conclude().await?;
        if list.timing.verdict == TimingVerdict::Missed {
            return Err(ShellError::failed(format!("the timing budget was missed: {}", list.timing.text)));
        }
        Ok(list)
    }
}
