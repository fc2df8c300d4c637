//! What `wait`, `expect`, `always` and `never` become in the loop, where they see every tick and every frame.
//!
//! A probe is built, and dropped, on the control thread. It counts ticks, so a restore does not upset it.

mod frames;
mod signals;

use std::cmp::Ordering;
use std::sync::Arc;

use flatbridge_engine::{BoardId, Layout, Monitored, PortId, UnitId};
use flatbridge_models::{Direction, Frame, Signals, Time};

pub use self::frames::{Expected, FieldComparison, FrameTest, Shape, UndeclaredWord};
use self::frames::{Finding, SeenFrame};
pub use self::signals::{Combination, Comparison, Condition, Operand, Source};
use super::link::{Content, Traffic};

const RECENT_FRAMES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckKind {
    Wait,
    Expect,
    Always,
    Never,
}

impl CheckKind {
    pub const NAMED: [(&str, Self); 4] =
        [("wait", Self::Wait), ("expect", Self::Expect), ("always", Self::Always), ("never", Self::Never)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

/// A comparison of a number with `value`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    /// Whether the comparison holds below, at and above `value`.
    pub holds_if: [bool; 3],
    pub value: f64,
    /// Within this distance, a number counts as equal to `value`.
    pub tolerance: f64,
}

impl Bound {
    pub fn holds(&self, actual: f64) -> bool {
        let is_near = (actual - self.value).abs() <= self.tolerance;
        let order = if is_near { Some(Ordering::Equal) } else { actual.partial_cmp(&self.value) };
        order.is_some_and(|order| self.holds_if[(order as i8 + 1) as usize])
    }

    /// As [`Self::holds`], for a check. A NaN is within no limit, so it violates a `never` unless that bans one value.
    fn judge(&self, actual: f64, is_never: bool) -> bool {
        if actual.is_nan() { is_never && (self.holds_if[0] || self.holds_if[2]) } else { self.holds(actual) }
    }
}

pub enum Test {
    None,
    /// With the units whose frames bear on it. If there are none, all frames may.
    Signals(Condition, Vec<UnitId>),
    Frames(FrameTest),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeVerdict {
    Met,
    Failed,
    /// A background probe, which has no `span`, has failed.
    Interrupted,
    Cancelled,
}

/// What a probe has seen.
#[derive(Default)]
pub struct Evidence {
    pub verdict: Option<(ProbeVerdict, Time)>,
    /// By how much the check has held: at worst, or for `expect` at the latest tick.
    pub margin: Option<f64>,
    /// The last frames that bear on the check.
    pub recent: heapless::Deque<Traffic, RECENT_FRAMES>,
    /// The latest frame that came closest to matching, for the failure's message.
    pub frame: Option<Traffic>,
    /// The request that came before that frame.
    pub request: Frame,
    /// Frames from the right source, and those of them that had every word and field.
    pub frames_seen: u64,
    pub frames_judged: u64,
    /// Frames whose field had another dimension or kind than the value that it was compared with.
    pub frames_incomparable: u64,
    /// How often the signals were read: once when the probe was armed, and then on each tick.
    pub ticks: u64,
    /// The board that was lost, or whose traffic was, before the check was decided.
    pub lost_board: Option<BoardId>,
    /// Ticks for which the condition has held, or for which no frame has come.
    streak: u64,
}

pub struct Probe {
    pub id: u32,
    pub layout: Arc<Layout>,
    pub kind: CheckKind,
    pub test: Test,
    /// How many ticks the probe lasts. Without a span it runs in the background until it is cancelled.
    pub span: Option<u64>,
    /// For `expect`: for how many ticks more the condition must go on holding.
    pub hold: u64,
    /// Whether the bench was paused, and runs only until this is decided.
    pub drives: bool,
    /// The other boards whose signals or frames it judges.
    pub boards: Vec<BoardId>,
    pub evidence: Evidence,
}

impl Probe {
    pub fn decide(&mut self, verdict: ProbeVerdict, time: Time) {
        self.evidence.verdict.get_or_insert((verdict, time));
    }

    pub fn needs(&self, board: BoardId) -> bool {
        self.boards.contains(&board)
    }

    /// Fails it, since what it would go on to judge is out of date.
    pub fn lose_sight(&mut self, board: BoardId, time: Time) {
        self.evidence.lost_board = Some(board);
        self.decide(ProbeVerdict::Failed, time);
    }

    /// Whether it judges what a unit sends, whether or not that crosses a port.
    pub fn watches_a_unit(&self) -> bool {
        matches!(self.test, Test::Frames(FrameTest { unit: Some(_), .. }))
    }

    /// Restarts the count of ticks between frames, since a restore shifts the phase of periodic ones.
    pub fn reset_frame_gap(&mut self) {
        if matches!(self.test, Test::Frames(_)) {
            self.evidence.streak = 0;
        }
    }

    /// Checks the signals. Called when the probe is armed, and then after each tick.
    pub fn on_tick(&mut self, time: Time, signals: &Signals) {
        let is_over = self.span.is_some_and(|span| self.evidence.ticks >= span);
        let holds = self.read_signals(time, signals);
        let streak = self.evidence.streak;
        let verdict = match (self.kind, holds, &self.test) {
            (CheckKind::Expect, Some(true), _) => (streak >= self.hold).then_some(ProbeVerdict::Met),
            (CheckKind::Expect, ..) => is_over.then_some(ProbeVerdict::Failed),
            (CheckKind::Always, Some(false), _) | (CheckKind::Never, Some(true), _) => {
                Some(ProbeVerdict::Failed)
            }
            (_, _, Test::Frames(FrameTest { every: Some(limit), .. })) if streak > *limit => {
                Some(ProbeVerdict::Failed)
            }
            _ => is_over.then_some(ProbeVerdict::Met),
        };
        if let Some(verdict) = verdict {
            self.decide(verdict, time);
        }
        self.evidence.streak = if holds == Some(false) { 0 } else { streak + 1 };
        self.evidence.ticks += 1;
    }

    fn read_signals(&mut self, time: Time, signals: &Signals) -> Option<bool> {
        let Test::Signals(condition, _) = &mut self.test else { return None };
        let is_never = self.kind == CheckKind::Never;
        let margin = condition.judge(time, signals, is_never) * if is_never { -1.0 } else { 1.0 };
        let worst = self.evidence.margin.filter(|_| self.kind != CheckKind::Expect);
        self.evidence.margin = Some(worst.map_or(margin, |worst| worst.min(margin)));
        Some(condition.holds)
    }

    fn keep_if_relevant(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        let Monitored::Frame { endpoint, .. } = seen else { return };
        let unit = endpoint.map(|endpoint| endpoint.unit);
        let is_relevant = match &self.test {
            Test::None => false,
            Test::Signals(_, units) => units.is_empty() || unit.is_some_and(|unit| units.contains(&unit)),
            Test::Frames(test) => test.unit.map_or(port == test.port, |wanted| unit == Some(wanted)),
        };
        if is_relevant {
            if self.evidence.recent.is_full() {
                self.evidence.recent.pop_front();
            }
            self.evidence.recent.push_back(Traffic { time, port, direction, content: seen.into() }).ok();
        }
    }

    pub fn on_traffic(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        self.keep_if_relevant(time, port, direction, seen);
        let (Test::Frames(test), Monitored::Frame { channel, endpoint, bytes, damage }) =
            (&mut self.test, seen)
        else {
            return;
        };
        let unit = endpoint.map(|endpoint| endpoint.unit);
        if test.unit.map_or(port != test.port, |wanted| unit != Some(wanted)) {
            return;
        }
        let kept = test.requests.iter().position(|kept| Some(kept.0) == unit);
        if let (Some(kept), Direction::ToUnit, None, [_, ..]) = (kept, direction, damage, bytes) {
            test.requests[kept].1 = bytes.into();
        }
        if test.direction.is_some_and(|wanted| wanted != direction) {
            return;
        }
        let layout = &self.layout;
        let protocol = &**endpoint.map_or_else(
            || &layout.ports[port].channels[channel].protocol,
            |endpoint| &layout.link(endpoint).protocol,
        );
        let request = kept.map_or(&[][..], |kept| &test.requests[kept].1);
        let frame = SeenFrame { protocol, unit, direction, bytes, request };
        for undeclared in test.undeclared.iter_mut().filter(|it| !it.was_seen && damage.is_none()) {
            undeclared.was_seen = frame.has(&undeclared.word);
        }
        // `damaged` means the port's input, unless the check names the other direction.
        let is_input = (direction == Direction::FromUnit) == layout.ports[port].faces_real_units;
        let is_meant = damage.is_none() || is_input || test.direction.is_some();
        let finding = match damage.is_some() == test.is_damaged && is_meant {
            true => test.judge(&frame, self.kind == CheckKind::Never),
            false => Finding::Absent,
        };

        let (evidence, is_judged) = (&mut self.evidence, matches!(finding, Finding::Judged(_)));
        evidence.frames_seen += 1;
        evidence.frames_judged += u64::from(is_judged);
        evidence.frames_incomparable += u64::from(finding == Finding::Incomparable);
        let is_closest = evidence.frames_judged == 0
            && (finding == Finding::Incomparable || evidence.frames_incomparable == 0);
        if is_judged || is_closest {
            evidence.frame = Some(Traffic { time, port, direction, content: Content::from(seen) });
            evidence.request = request.into();
        }
        match (self.kind, finding) {
            (CheckKind::Expect, Finding::Judged(true)) => self.decide(ProbeVerdict::Met, time),
            (CheckKind::Always, Finding::Judged(true)) => evidence.streak = 0,
            (CheckKind::Always, Finding::Judged(false)) | (CheckKind::Never, Finding::Judged(true)) => {
                self.decide(ProbeVerdict::Failed, time)
            }
            _ => {}
        }
    }
}
