//! What a decided probe proves, in words. A check that judged nothing has not held.

use flatbridge_files::text::{number, quantity};
use flatbridge_runtime::realtime::probe::{
    CheckKind, Comparison, FrameTest, Operand, Probe, ProbeVerdict, Test,
};
use serde::{Deserialize, Serialize};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<Margin>,
    /// For a check that has failed: the last frames that bear on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<String>,
    /// Checks are numbered from 1, in the order given.
    #[serde(skip)]
    pub id: u32,
}

/// By how much a check has held, or missed if it is negative.
#[derive(Clone, Serialize, Deserialize)]
pub struct Margin {
    pub value: f64,
    pub unit: String,
}

impl Margin {
    fn of(probe: &Probe, verdict: ProbeVerdict) -> Option<Self> {
        if let (CheckKind::Expect, Some(span @ 1..)) = (probe.kind, probe.span) {
            let taken = probe.evidence.ticks.saturating_sub(1 + probe.hold);
            let value = probe.layout.tick.times(span.saturating_sub(taken)).as_secs_f64();
            return (verdict == ProbeVerdict::Met).then(|| Self { value, unit: "s".into() });
        }
        let Test::Signals(condition, _) = &probe.test else { return None };
        let numeric: Vec<_> = condition.comparisons().into_iter().filter(|it| !it.is_discrete).collect();
        let unit_of = |it: &Comparison| it.left.like.map(|id| probe.layout.signals[id.0].unit.as_str());
        let (first, value) = (numeric.first()?, probe.evidence.margin.filter(|it| it.is_finite())?);
        if numeric[1..].iter().any(|it| unit_of(it).is_none() || unit_of(it) != unit_of(first)) {
            return None;
        }
        Some(match &first.typed_unit {
            Some((symbol, _, size)) => Self { value: value / size, unit: symbol.clone() },
            None => Self { value, unit: unit_of(first).unwrap_or_default().into() },
        })
    }
}

impl CheckResult {
    pub fn of(probe: &Probe, check: String) -> Self {
        let evidence = &probe.evidence;
        let (verdict, time) = evidence.verdict.unwrap_or((ProbeVerdict::Cancelled, Default::default()));
        let is_violated = verdict == ProbeVerdict::Failed;
        let mut result = Self {
            check,
            state: CheckState::Held,
            time: time.seconds(),
            actual: String::new(),
            note: None,
            margin: Margin::of(probe, verdict),
            frames: Vec::new(),
            id: probe.id,
        };
        let mut lacks_evidence = false;
        match &probe.test {
            _ if let Some(board) = evidence.lost_board => {
                let name = probe.layout.board_name(board);
                result.actual =
                    format!("board `{name}` was lost, or some of its traffic was, so it could not be judged");
                result.margin = None;
            }
            _ if probe.span.is_none() && !is_violated && evidence.ticks <= 1 => {
                (lacks_evidence, result.actual) = (true, "no time passed, so it judged nothing".into());
            }
            Test::Signals(condition, _) => {
                let readings: Vec<_> =
                    condition.reasons().into_iter().map(|it| describe_reading(probe, it)).collect();
                result.actual = readings.join(", ");
            }
            Test::Frames(test) => {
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
            Test::None => {}
        }
        if is_violated || lacks_evidence {
            let mut decoder = dump::Decoder::default();
            let line = |frame| decoder.describe(&probe.layout, frame).text_with_port();
            result.frames = evidence.recent.iter().map(line).collect();
            result.margin.take_if(|_| lacks_evidence);
            result.state = CheckState::Failed;
        }
        result
    }

    pub fn has_failed(&self) -> bool {
        self.state == CheckState::Failed
    }

    pub fn into_error(self) -> ShellError {
        ShellError::CheckFailed {
            check: self.check,
            actual: self.actual,
            time: self.time,
            frames: self.frames,
        }
    }
}

fn describe_reading(probe: &Probe, comparison: &Comparison) -> String {
    let describe = |&Operand { ref name, like, latest, .. }: &Operand| {
        let value = like.map_or_else(|| number(latest), |id| shown(&probe.layout.signals[id.0], latest));
        let typed = comparison.typed_unit.as_ref();
        let in_typed_unit =
            typed.map(|(symbol, zero, size)| format!(" ({})", quantity((latest - zero) / size, symbol)));
        format!("{name} = {value}{}", in_typed_unit.unwrap_or_default())
    };
    [&comparison.left].into_iter().chain(&comparison.right).map(describe).collect::<Vec<_>>().join(", ")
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
    if probe.evidence.frames_seen == 0 && test.clauses.is_empty() && !test.patterns.is_empty() {
        return Some("there was no frame at all".into());
    }
    let is_unjudged = probe.evidence.frames_judged == 0 && !test.clauses.is_empty();
    is_unjudged.then(|| "no frame had those words and fields, so no value was compared".into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use flatbridge_engine::{Monitored, PortId};
    use flatbridge_files::Source;
    use flatbridge_models::protocols::clocked::TransactionFramer;
    use flatbridge_models::quantity::TEMPERATURE;
    use flatbridge_models::{
        Address, BusKind, Direction, Fields, Framer, Model, Protocol, Registry, Snapshot, Time, Value, Wire,
    };

    use super::*;
    use crate::config::Bench;
    use crate::control::condition::compile;

    /// A user's protocol and model from before there were vocabularies.
    struct Undeclared(());

    impl Model for Undeclared {
        fn state(&mut self) -> &mut dyn Snapshot {
            &mut self.0
        }
    }

    impl Protocol for Undeclared {
        fn framing(&self) -> &str {
            "own"
        }

        fn framer(&self, _: Direction) -> Box<dyn Framer> {
            Box::new(TransactionFramer)
        }

        fn encode(&self, _: &[u8], _: Direction, _: u64, _: &mut dyn FnMut(Wire)) {}

        fn address(&self, _: &[u8], _: Direction) -> Address {
            Address::Everyone
        }

        fn expects_reply(&self, _: &[u8]) -> bool {
            false
        }

        fn answers(&self, _: &[u8], _: &[u8]) -> bool {
            false
        }

        fn repair(&self, _: &mut [u8], _: Direction) {}

        fn decode(&self, _: &[u8], _: Direction, fields: &mut Fields) {
            fields.add("mode", Value::Word("idle"));
            fields.real("temperature", -21.5, TEMPERATURE);
        }
    }

    /// The result of `never frame u CONDITION` after one frame.
    fn never(condition: &str) -> CheckResult {
        let mut registry = Registry::built_in();
        registry.add("own", 1, "", |unit| {
            unit.link("port", &[BusKind::Uart], |_, _| (Arc::new(Undeclared(())), None));
            Undeclared(())
        });
        let source = Source::new("bench.toml", "ports.p.kind = 'uart'\n[units.u]\nmodel = 'own'\nport = 'p'");
        let engine = Bench::parse(&source, &Default::default(), &registry).unwrap().engine;
        let text = format!("frame u {condition} for 1 ms");
        let mut probe = compile(engine.layout(), CheckKind::Never, &text).unwrap();
        let endpoint = engine.layout().ports[PortId(0)].endpoints().next();
        let frame = Monitored::Frame { channel: 0, endpoint, bytes: &[0], damage: None };
        probe.on_traffic(Time::ZERO, PortId(0), Direction::FromUnit, frame);
        probe.decide(ProbeVerdict::Met, Time::ZERO);
        CheckResult::of(&probe, text)
    }

    #[test]
    fn with_no_vocabulary_a_field_is_judged_in_the_dimension_that_it_comes_in() {
        for violated in ["idle", "mode = idle", "temperature > 250 K", "|u.temperature| > 20"] {
            assert!(never(violated).has_failed(), "{violated}");
        }
        let held = never("temperature < 250 K");
        assert!(!held.has_failed() && held.note.is_none());
        for miscompared in ["temperature > 5 km", "mode = 3"] {
            let result = never(miscompared);
            assert!(
                result.has_failed() && result.actual.contains("never had the dimension"),
                "{miscompared}"
            );
        }
    }

    #[test]
    fn with_no_vocabulary_a_word_that_never_came_is_named() {
        for (condition, word) in [("idel", "idel"), ("mode = idel", "idel"), ("temprature < 0", "temprature")]
        {
            let result = never(condition);
            assert!(!result.has_failed(), "{condition}");
            assert!(result.note.unwrap().starts_with(&format!("`{word}` was never seen")));
        }
    }
}
