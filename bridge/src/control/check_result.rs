//! What a decided probe proves, in words. A check that judged nothing has not held.

use flatbridge_files::text::quantity;
use flatbridge_runtime::realtime::probe::{CheckKind, Comparison, FrameTest, Probe, ProbeVerdict, Test};
use serde::Serialize;

use super::signals::shown;
use super::{Report, ShellError, dump};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckState {
    Holding,
    Held,
    Failed,
}

#[derive(Clone, Serialize)]
pub struct CheckResult {
    /// The check as it was written.
    pub check: String,
    pub state: CheckState,
    pub time: f64,
    pub actual: String,
    /// For a check that has held: why that may prove less than it seems to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl CheckResult {
    pub fn of(probe: &Probe, check: String) -> Self {
        let evidence = &probe.evidence;
        let (verdict, time) = evidence.verdict.unwrap_or((ProbeVerdict::Cancelled, Default::default()));
        let is_violated = verdict == ProbeVerdict::Failed;
        let mut result =
            Self { check, state: CheckState::Held, time: time.seconds(), actual: String::new(), note: None };
        let mut lacks_evidence = false;
        match (&probe.test, evidence.reading) {
            _ if probe.span.is_none() && !is_violated && evidence.ticks <= 1 => {
                (lacks_evidence, result.actual) = (true, "no time passed, so it judged nothing".into());
            }
            (Test::Signals(clauses), Some((clause, place, value))) => {
                result.actual = describe_reading(probe, &clauses[clause][place], value);
            }
            (Test::Frames(test), _) => {
                // A declared field may have several dimensions. An undeclared one that never fitted was most likely
                // compared with the wrong one.
                let is_miscompared = evidence.frames_incomparable > 0 && !test.undeclared.is_empty();
                let is_over = verdict == ProbeVerdict::Met || probe.span.is_none();
                lacks_evidence = is_over
                    && evidence.frames_judged == 0
                    && (probe.kind == CheckKind::Always || is_miscompared);
                let has_failed = is_violated || lacks_evidence;
                result.actual = describe_frames(probe, test, has_failed);
                result.note = doubt(probe, test).filter(|_| is_over && !has_failed);
            }
            _ => {}
        }
        if is_violated || lacks_evidence {
            result.state = CheckState::Failed;
        }
        result
    }

    pub fn has_failed(&self) -> bool {
        self.state == CheckState::Failed
    }

    pub fn into_error(self) -> ShellError {
        ShellError::CheckFailed { check: self.check, actual: self.actual, time: self.time }
    }
}

fn describe_reading(probe: &Probe, comparison: &Comparison, value: f64) -> String {
    let prefix = if comparison.is_reported { "reported " } else { "" };
    let in_typed_unit = comparison
        .typed_unit
        .as_ref()
        .map(|(symbol, zero, size)| format!(" ({})", quantity((value - zero) / size, symbol)));
    format!(
        "{prefix}{} = {}{}",
        comparison.name,
        shown(&probe.layout.signals[comparison.signals[0].0], value),
        in_typed_unit.unwrap_or_default()
    )
}

fn describe_frames(probe: &Probe, test: &FrameTest, has_failed: bool) -> String {
    let evidence = &probe.evidence;
    let describe = |frame| dump::describe(&probe.layout, frame, &evidence.request).reply().text;
    let frame = evidence.frame.as_ref().map(describe).unwrap_or_default();
    let frame = frame.trim();
    match (evidence.frames_seen, evidence.frames_judged) {
        (0, _) => "no frame at all".into(),
        (_, 0) if evidence.frames_incomparable > 0 => {
            format!("the field never had the dimension or the kind of that value; the last: {frame}")
        }
        (seen, 0) => format!("none of {seen} frames had those words and fields; the last: {frame}"),
        _ if test.every.is_some() && has_failed => format!("no such frame in time; the last: {frame}"),
        (_, judged) if has_failed == (probe.kind == CheckKind::Expect) => {
            format!("{judged} frames were judged; the last: {frame}")
        }
        _ => frame.into(),
    }
}

/// Why a check on frames may have held only because it looked for the wrong thing.
fn doubt(probe: &Probe, test: &FrameTest) -> Option<String> {
    if let Some(unseen) = test.undeclared.iter().find(|word| !word.was_seen) {
        let word = &unseen.word;
        return Some(format!(
            "`{word}` was never seen, and the protocol declares no words to check it against"
        ));
    }
    let is_unjudged = probe.evidence.frames_judged == 0 && !test.clauses.is_empty();
    is_unjudged.then(|| "no frame had those words and fields, so no value was compared".into())
}
