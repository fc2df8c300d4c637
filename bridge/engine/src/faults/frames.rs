//! Faults on frames. They are written once, for every protocol, model and real unit.

use std::time::Duration;

use flatbridge_models::{Damage, Direction, Field, Fields, Frame, Link, Protocol, Rng, Time, Value};

use super::{BitChange, Effect, Fate, FaultAct, FaultPhase, FrameFault, LiveFault, Pattern};
use crate::Pass;
use crate::layout::Endpoint;
use crate::queue::Task;
use crate::state::FrameStage;

const BABBLED_NOISE: usize = 16;

/// One frame after the faults: its bytes, how many times it is sent, and how late.
#[derive(Clone)]
pub struct FrameVerdict {
    pub frame: Frame,
    pub copies: u32,
    delay: Duration,
}

impl FrameVerdict {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { frame: bytes.into(), copies: 1, delay: Duration::ZERO }
    }
}

/// Which faults look at a frame.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    All,
    /// Only those that it may start, since it has crossed the wire already.
    Triggers,
}

impl Pattern {
    pub fn matches(&self, protocol: &dyn Protocol, frame: &[u8], direction: Direction) -> bool {
        self.matches_after(None, protocol, frame, direction)
    }

    /// `request` is the one that `frame` answers. Some protocols need it to decode a reply.
    pub(super) fn matches_after(
        &self,
        request: Option<&[u8]>,
        protocol: &dyn Protocol,
        frame: &[u8],
        direction: Direction,
    ) -> bool {
        match self {
            Self::Bytes(start) => {
                start.len() <= frame.len()
                    && start
                        .iter()
                        .zip(frame)
                        .all(|(wanted, &byte)| wanted.is_none_or(|wanted| wanted == byte))
            }
            Self::Word(wanted) => {
                let mut is_found = false;
                let mut look = |field: Field| {
                    is_found |= field.name.eq_ignore_ascii_case(wanted)
                        || matches!(field.value, Value::Word(word) if word.eq_ignore_ascii_case(wanted));
                };
                match request {
                    Some(request) => protocol.decode_reply(request, frame, &mut Fields(&mut look)),
                    None => protocol.decode(frame, direction, &mut Fields(&mut look)),
                }
                is_found
            }
        }
    }
}

/// Returns false if the fault leaves this frame alone.
pub(super) fn corrupt(kind: FrameFault, verdict: &mut FrameVerdict, rng: &mut Rng) -> bool {
    let frame = &mut verdict.frame;
    match kind {
        FrameFault::Drop => verdict.copies = 0,
        FrameFault::Duplicate => verdict.copies += 1,
        FrameFault::Delay(delay) => verdict.delay += delay,
        FrameFault::Jitter(most) => verdict.delay += most.mul_f64(rng.uniform()),
        FrameFault::Truncate(Some(length)) if length >= frame.len() => return false,
        FrameFault::Truncate(length) => frame.truncate(length.unwrap_or(frame.len() / 2)),
        FrameFault::Garbage => frame.fill_with(|| rng.next_u64() as u8),
        FrameFault::Bit { change, byte, bit, .. } => match (frame.get_mut(byte), change) {
            (None, _) => return false,
            (Some(byte), BitChange::Flip) => *byte ^= 1 << bit,
            (Some(byte), BitChange::Set) => *byte |= 1 << bit,
            (Some(byte), BitChange::Clear) => *byte &= !(1 << bit),
        },
        FrameFault::BitErrors { rate, .. } => {
            let errors = (0..8 * frame.len()).filter(|_| rng.uniform() < rate);
            return errors.map(|bit| frame[bit / 8] ^= 1 << (bit % 8)).count() > 0;
        }
        FrameFault::Reorder(_) | FrameFault::Babble(_) => {}
        FrameFault::Stretch(_) | FrameFault::Nack { .. } => return false,
    }
    true
}

impl Pass<'_> {
    /// Applies the faults to a frame. `None` if none of them touches it.
    pub(crate) fn apply_frame_faults(
        &mut self,
        endpoint: Endpoint,
        direction: Direction,
        bytes: &[u8],
        is_reply: bool,
    ) -> Option<FrameVerdict> {
        self.show_frame_to_faults(endpoint, direction, bytes, is_reply, Scope::All)
    }

    pub(super) fn show_frame_to_faults(
        &mut self,
        endpoint: Endpoint,
        direction: Direction,
        bytes: &[u8],
        is_reply: bool,
        scope: Scope,
    ) -> Option<FrameVerdict> {
        let protocol = &*self.layout.link(endpoint).protocol;
        let mut verdict: Option<FrameVerdict> = None;
        for index in 0..self.state.faults.len() {
            let holds = self.condition_holds(&self.state.faults[index].fault.trigger);
            let live = &mut self.state.faults[index];
            let (id, effect, trigger) = (live.status.id, live.fault.effect, &live.fault.trigger);
            if effect.unit() != Some(endpoint.unit) {
                continue;
            }
            if trigger.direction != direction {
                let needs_request =
                    trigger.reads_requests && matches!(trigger.pattern, Some(Pattern::Word(_)));
                if needs_request && direction == Direction::ToUnit && !bytes.is_empty() {
                    live.request = Some(bytes.into());
                }
                continue;
            }
            match effect {
                Effect::Frame(_, FrameFault::Babble(_)) => {
                    live.stored_frame = Some((endpoint, bytes.into(), false))
                }
                Effect::Frame(_, FrameFault::Reorder(_)) if live.stored_frame.is_some() => {
                    self.plan_fault_frame(id, self.state.now);
                    continue;
                }
                _ => {}
            }
            let is_starter = live.waits_for_message() && live.status.phase == FaultPhase::Armed && holds;
            let is_spoiler = live.is_active()
                && scope == Scope::All
                && effect.is_per_message()
                && matches!(effect, Effect::Frame(_, kind) if !kind.is_on_handshake());
            if !(is_starter || is_spoiler)
                || trigger.pattern.as_ref().is_some_and(|pattern| {
                    !pattern.matches_after(live.request.as_deref(), protocol, bytes, direction)
                })
            {
                continue;
            }
            live.matched += 1;
            if live.matched < trigger.nth.unwrap_or(0)
                || !((is_starter && effect.is_per_message()) || live.roll_chance())
            {
                continue;
            }
            let (Effect::Frame(_, kind), true) = (effect, is_spoiler) else {
                // A model may be in mid-call, so it starts as the next event.
                live.status.phase = FaultPhase::Waiting;
                self.state.queue.schedule(self.state.now, Task::FaultTriggered { id });
                continue;
            };
            let verdict = verdict.get_or_insert_with(|| FrameVerdict::of(bytes));
            if verdict.copies == 0 {
                continue;
            }
            let before = verdict.clone();
            if !corrupt(kind, verdict, &mut live.rng) {
                live.evidence.has_met_short_frame |= !matches!(kind, FrameFault::BitErrors { .. });
                continue;
            }
            match kind {
                FrameFault::Bit { repairs: true, .. } | FrameFault::BitErrors { repairs: true, .. } => {
                    protocol.repair(&mut verdict.frame, direction)
                }
                FrameFault::Reorder(timeout) => {
                    (live.stored_frame, verdict.copies) =
                        (Some((endpoint, verdict.frame.clone(), is_reply)), 0);
                    self.plan_fault_frame(id, self.state.now + timeout);
                }
                _ => {}
            }
            let is_same = *verdict.frame == *before.frame
                && (verdict.copies, verdict.delay) == (before.copies, before.delay);
            let fate = match kind {
                FrameFault::Drop => Fate::Dropped,
                FrameFault::Duplicate => Fate::Duplicated,
                FrameFault::Reorder(_) => Fate::Reordered,
                FrameFault::Delay(_) | FrameFault::Jitter(_) => Fate::Delayed(verdict.delay - before.delay),
                _ => Fate::Changed(&verdict.frame),
            };
            self.count_act(
                index,
                !is_same,
                FaultAct::Frame { endpoint, direction, bytes: &before.frame, fate },
            );
        }
        verdict
    }

    /// Applies the faults to a frame on its way between the flight computer and a unit, real or virtual.
    pub(crate) fn pass_frame(
        &mut self,
        endpoint: Endpoint,
        direction: Direction,
        bytes: &[u8],
        is_reply: bool,
    ) {
        let Some(verdict) = self.apply_frame_faults(endpoint, direction, bytes, is_reply) else {
            return self.finish_frame(endpoint, FrameStage::of(direction, is_reply), bytes);
        };
        let stage = if direction == Direction::ToUnit && *verdict.frame != *bytes {
            FrameStage::CorruptedRequest
        } else {
            FrameStage::of(direction, is_reply)
        };
        for _ in 0..verdict.copies {
            self.delay_frame(endpoint, stage, &verdict.frame, verdict.delay);
        }
    }

    /// For monitors: what is wrong with a frame that the bridge puts on a wire. A model's own frames are sound, so it
    /// looks only if a fault may have spoiled them, or if it passes on a real unit's traffic.
    pub(crate) fn damage_of(&self, endpoint: Endpoint, direction: Direction, bytes: &[u8]) -> Option<Damage> {
        let may_spoil = |live: &LiveFault| matches!(live.fault.effect, Effect::Frame(unit, kind) if unit == endpoint.unit && kind.changes_bytes());
        let is_faulted = self.state.faults.iter().any(may_spoil);
        if !is_faulted && !self.mode(endpoint.unit).is_real() {
            return None;
        }
        let mut repaired = Frame::from(bytes);
        self.layout.link(endpoint).protocol.repair(&mut repaired, direction);
        // A real unit may write a checksum in text with small letters.
        let is_sound = *repaired == *bytes || (bytes.is_ascii() && repaired.eq_ignore_ascii_case(bytes));
        (!is_sound).then_some(Damage::Checksum)
    }

    pub(super) fn plan_fault_frame(&mut self, id: u32, time: Time) {
        self.state.queue.cancel(|&task| task == Task::FaultFrame { id });
        self.state.queue.schedule(time, Task::FaultFrame { id });
    }

    /// A reordered frame has waited long enough, or a babbling unit is due to send.
    pub(crate) fn send_fault_frame(&mut self, id: u32) {
        let now = self.state.now;
        let Some(live) = self.fault(id) else { return };
        let Effect::Frame(unit, FrameFault::Babble(period)) = live.fault.effect else {
            return self.release_stored_frame(id);
        };
        if !live.is_active() {
            return;
        }
        let (endpoint, frame, _) = live.stored_frame.clone().unwrap_or_else(|| {
            let noise: [u8; BABBLED_NOISE] = std::array::from_fn(|_| live.rng.next_u64() as u8);
            (Endpoint { unit, link: Link(0) }, noise[..].into(), false)
        });
        let stage = if live.fault.trigger.direction == Direction::ToUnit {
            FrameStage::CorruptedRequest
        } else {
            FrameStage::Unsolicited
        };
        self.plan_fault_frame(id, now + period);
        if !self.is_overtaken(now + period) && self.is_listening(unit) {
            if let Some(index) = self.state.faults.iter().position(|live| live.status.id == id)
                && !self.is_obstructed(index)
            {
                self.state.faults[index].evidence.note_effect();
            }
            self.finish_frame(endpoint, stage, &frame);
        }
    }

    pub(super) fn release_stored_frame(&mut self, id: u32) {
        let Some(live) = self
            .fault(id)
            .filter(|live| matches!(live.fault.effect, Effect::Frame(_, FrameFault::Reorder(_))))
        else {
            return;
        };
        if let (Some((endpoint, frame, is_reply)), direction) =
            (live.stored_frame.take(), live.fault.trigger.direction)
        {
            self.finish_frame(endpoint, FrameStage::of(direction, is_reply), &frame);
        }
    }
}
