//! `wait`, `expect`, `always`, `never` and `checks`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use flatbridge_files::text::table;
use flatbridge_record::sync::lock;
use flatbridge_record::{EventNote, TimingVerdict};
use flatbridge_runtime::realtime::link::MAX_PROBES;
use flatbridge_runtime::realtime::probe::{CheckKind, Probe, ProbeVerdict, Test};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::signals::shown;
use super::{Handle, Hub, Reply, ShellError, condition, dump, time};

const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub struct Checks(Mutex<Book>);

#[derive(Default)]
struct Book {
    latest_id: u32,
    /// Those that the loop has.
    open: BTreeMap<u32, Open>,
    /// Those that stood until they failed or were ended.
    closed: Vec<Finding>,
}

struct Open {
    text: String,
    is_standing: bool,
    waiter: Option<oneshot::Sender<Finding>>,
}

#[derive(Clone)]
struct Finding {
    /// The check as it was written.
    text: String,
    has_failed: bool,
    seconds: f64,
    actual: String,
}

impl Finding {
    fn of(probe: &Probe, text: String) -> Self {
        let (evidence, layout) = (&probe.evidence, &probe.layout);
        let (fate, time) = evidence.fate.unwrap_or((ProbeVerdict::Recalled, Default::default()));
        let mut has_failed = fate == ProbeVerdict::Failed;
        let frame = evidence
            .frame
            .as_ref()
            .map(|frame| dump::describe(layout, frame, &[]).text.trim().to_owned())
            .unwrap_or_default();
        let actual = match (&probe.test, evidence.reading) {
            (Test::Signals(clauses), Some((clause, place, value))) => {
                let comparison = &clauses[clause][place];
                let prefix = if comparison.is_reported { "reported " } else { "" };
                let in_typed_unit = comparison.typed_unit.as_ref().map(|(symbol, zero, size)| {
                    format!(" ({})", flatbridge_files::text::quantity((value - zero) / size, symbol))
                });
                format!(
                    "{prefix}{} = {}{}",
                    comparison.name,
                    shown(&layout.signals[comparison.signals[0].0], value),
                    in_typed_unit.unwrap_or_default()
                )
            }
            (Test::Frames(test), _) => {
                // A check that met no frame to judge has shown nothing, and most likely has a misspelt word.
                has_failed |=
                    probe.aim == CheckKind::Always && test.every.is_none() && evidence.frames_judged == 0;
                match (evidence.frames_seen, evidence.frames_judged) {
                    (0, _) => "no frame at all".into(),
                    (seen, 0) => {
                        format!("none of {seen} frames had those words and fields; the last: {frame}")
                    }
                    _ if test.every.is_some() && has_failed => {
                        format!("no such frame in time; the last: {frame}")
                    }
                    (_, judged) if has_failed == (probe.aim == CheckKind::Expect) => {
                        format!("{judged} frames were judged; the last: {frame}")
                    }
                    _ => frame,
                }
            }
            _ => String::new(),
        };
        Self { text, has_failed, seconds: time.seconds(), actual }
    }

    fn complaint(&self) -> String {
        format!(
            "a check has failed\n  expected: {}\n  actual:   {}\n  time:     {:.3} s",
            self.text, self.actual, self.seconds
        )
    }

    fn data(&self) -> Value {
        json!({"check": self.text, "state": if self.has_failed { "failed" } else { "held" }, "time": self.seconds, "actual": self.actual})
    }
}

impl Checks {
    /// The loop has sent a probe back.
    pub fn settle(&self, bench: &Hub, probe: &Probe) {
        let mut book = lock(&self.0);
        let (Some(open), Some((fate, time))) = (book.open.remove(&probe.id), probe.evidence.fate) else {
            return;
        };
        let mut finding = Finding::of(probe, open.text);
        if finding.has_failed {
            bench.announce(
                time,
                EventNote {
                    kind: "check".into(),
                    text: format!("`{}` has failed: {}", finding.text, finding.actual),
                },
            );
        }
        if open.is_standing && book.closed.len() < MAX_KEPT {
            book.closed.push(finding.clone());
        } else if fate == ProbeVerdict::Interrupted {
            let cause = book.closed.iter().rfind(|closed| closed.has_failed).cloned();
            finding = cause.unwrap_or(Finding { has_failed: true, ..finding });
        }
        open.waiter.map(|waiter| waiter.send(finding));
    }

    /// The loop has ended, so nothing more will be decided.
    pub fn abandon(&self) {
        lock(&self.0).open.clear();
    }

    /// The first standing check that has failed.
    pub fn first_failure(&self) -> Option<String> {
        lock(&self.0).closed.iter().find(|finding| finding.has_failed).map(Finding::complaint)
    }
}

/// Takes a probe back if its client leaves before it is decided.
struct CancelGuard(Option<(Handle, u32)>);

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.0.take().map(|(bench, id)| tokio::spawn(async move { bench.recall(id).await }));
    }
}

pub async fn check(bench: &Handle, aim: CheckKind, condition: &str) -> Result<Reply, ShellError> {
    let mut probe = Box::new(condition::compile(&bench.layout, aim, condition)?);
    let (text, is_standing) = (format!("{} {condition}", aim.name()), probe.span.is_none());
    let (waiter, mut decided) = oneshot::channel();
    probe.id = {
        let mut book = lock(&bench.checks.0);
        if book.open.len() == MAX_PROBES {
            return Err(ShellError::failed(format!(
                "there are {MAX_PROBES} checks already; `checks end` ends them"
            )));
        }
        let id = book.latest_id.wrapping_add(1);
        book.latest_id = id;
        book.open.insert(id, Open { text: text.clone(), is_standing, waiter: Some(waiter) });
        id
    };
    let mut guard = CancelGuard(Some((bench.clone(), probe.id)).filter(|_| !is_standing));
    // On a task of its own, so that a probe which is in the book always gets to the loop.
    let hub = bench.clone();
    tokio::spawn(async move { hub.arm(probe).await }).await.unwrap_or(Ok(()))?;
    let finding = match is_standing {
        true => decided.try_recv().ok(),
        false => Some(decided.await.map_err(|_| ShellError::Stopped)?),
    };
    guard.0.take();
    let Some(finding) = finding else {
        return Ok(Reply::new(format!("from now on: {text}"), json!({"check": text, "state": "holding"})));
    };
    time::come_to_rest(bench).await?;
    match (finding.has_failed, aim) {
        (true, _) => Err(ShellError::CheckFailed {
            check: finding.text,
            actual: finding.actual,
            time: finding.seconds,
        }),
        (false, CheckKind::Wait) => {
            Ok(Reply::new(format!("{:.3} s", finding.seconds), json!({"time": finding.seconds})))
        }
        (false, _) => Ok(Reply::new(format!("{:.3} s: {}", finding.seconds, finding.actual), finding.data())),
    }
}

pub async fn list(bench: &Handle) -> Result<Reply, ShellError> {
    let timing = bench.judge_timing().await?;
    let book = lock(&bench.checks.0);
    let holding = book
        .open
        .values()
        .filter(|open| open.is_standing)
        .map(|open| json!({"check": open.text, "state": "holding"}));
    let checks: Vec<Value> = book.closed.iter().map(Finding::data).chain(holding).collect();
    let rows = checks.iter().map(|check| {
        ["state", "check", "actual"].map(|key| check[key].as_str().unwrap_or_default().to_owned())
    });
    let budget = [timing.verdict.name().into(), "the timing budget".into(), timing.text.clone()];
    Ok(Reply::new(table(rows.chain([budget])), json!({"checks": checks, "timing": timing})))
}

/// Ends the standing checks, and fails if any of them has, or if the timing budget was missed.
pub async fn end(bench: &Handle) -> Result<Reply, ShellError> {
    let (reply, failure) = conclude(bench).await?;
    let timing = bench.judge_timing().await?;
    match failure {
        Some(failure) => Err(ShellError::failed(failure)),
        None if timing.verdict == TimingVerdict::Missed => {
            Err(ShellError::failed(format!("the timing budget was missed: {}", timing.text)))
        }
        None => Ok(reply),
    }
}

/// Ends and forgets the standing checks. Returns how they stood, and the first failure.
pub async fn conclude(bench: &Handle) -> Result<(Reply, Option<String>), ShellError> {
    let standing: Vec<u32> =
        lock(&bench.checks.0).open.iter().filter(|open| open.1.is_standing).map(|open| *open.0).collect();
    for id in standing {
        bench.recall(id).await?;
    }
    let outcome = (list(bench).await?, bench.checks.first_failure());
    lock(&bench.checks.0).closed.clear();
    Ok(outcome)
}
