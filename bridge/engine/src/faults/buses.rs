//! Faults of SPI and I2C: on their wires, on the handshake, and on a frame that comes in pieces.

use std::time::Duration;

use flatbridge_models::{Direction, Frame, Rng};
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::frames::{FrameVerdict, Scope, corrupt};
use super::{Effect, Fate, FaultAct, FaultPhase, FrameFault, LiveFault, MAX_FAULTS, UnitFault};
use crate::clocked::{StretchPolicy, StuckSda};
use crate::layout::Endpoint;
use crate::state::Life;
use crate::{Pass, PortId, UnitId};

/// What a fault has done to a frame that is not over yet.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SplitFrame {
    is_picked: bool,
    has_acted: bool,
    has_changed_it: bool,
}

/// A fault that leaves this byte of a write unacknowledged, if the unit gets that far.
#[derive(Clone, Copy)]
pub struct PlannedNack {
    pub byte: usize,
    fault: usize,
    unit: UnitId,
}

/// All that picking and spoiling a frame changes in each fault.
pub struct Draws(heapless::Vec<(u64, Rng, Option<SplitFrame>, Evidence), MAX_FAULTS>);

impl LiveFault {
    /// Counts a frame that matches, and returns whether `nth` and `rate` pick it.
    fn picks_frame(&mut self) -> bool {
        self.matched += 1;
        self.matched >= self.fault.trigger.nth.unwrap_or(0) && self.roll_chance()
    }
}

impl Pass<'_> {
    pub(crate) fn save_draws(&self) -> Draws {
        let draw = |live: &LiveFault| (live.matched, live.rng.clone(), live.split_frame, live.evidence);
        Draws(self.state.faults.iter().map(draw).collect())
    }

    pub(crate) fn restore_draws(&mut self, draws: &Draws) {
        for (live, draw) in self.state.faults.iter_mut().zip(&draws.0) {
            (live.matched, live.rng, live.split_frame, live.evidence) = draw.clone();
        }
    }

    /// Whether a fault may keep the unit from acknowledging, or have it stretch the clock.
    pub(crate) fn has_handshake_fault(&self, unit: UnitId) -> bool {
        let acts = |live: &LiveFault| match live.fault.effect {
            Effect::Frame(own, FrameFault::Drop) => {
                own == unit && live.fault.trigger.direction == Direction::ToUnit
            }
            Effect::Frame(own, kind) => own == unit && kind.is_on_handshake(),
            _ => false,
        };
        self.state.faults.iter().any(|live| live.status.phase != FaultPhase::Done && acts(live))
    }

    /// Of the faults that hold SDA low, the one that takes the most pulses to free.
    pub(crate) fn stuck_sda(&self, port: PortId) -> Option<StuckSda> {
        let holding = self.state.faults.iter().enumerate().filter_map(|(index, live)| {
            let UnitFault::StuckSda { clocks } = self.wire_fault(index, port)? else { return None };
            Some(StuckSda { occasion: (live.status.id, live.status.fired), pulses: clocks })
        });
        holding.max_by_key(|stuck| stuck.pulses.map_or(u32::MAX, u32::from))
    }

    /// Whether the unit's pins are on the port's wires, with power behind them.
    fn can_drive(&self, unit: UnitId, port: PortId) -> bool {
        self.layout.units[unit].links.iter().any(|link| link.port == port)
            && self.state.units[unit].status.life != Life::Unpowered
            && self.is_reachable(unit)
    }

    /// The fault at `index`, if it is active on a unit that can drive the port.
    fn wire_fault(&self, index: usize, port: PortId) -> Option<UnitFault> {
        let live = &self.state.faults[index];
        let Effect::Unit(unit, kind) = live.fault.effect else { return None };
        (live.is_active() && self.can_drive(unit, port)).then_some(kind)
    }

    /// The controller looks at SDA, and pulses SCL so many times. Returns whether SDA is still low.
    pub(crate) fn meets_stuck_sda(&mut self, port: PortId, pulses: u16) -> bool {
        let mut is_stuck = false;
        for index in 0..self.state.faults.len() {
            let Some(UnitFault::StuckSda { clocks }) = self.wire_fault(index, port) else { continue };
            let live = &mut self.state.faults[index];
            live.evidence.note_effect();
            live.pulses = live.pulses.saturating_add(pulses);
            if clocks.is_some_and(|needed| live.pulses >= needed) {
                let (id, can_repeat) =
                    (live.status.id, live.fault.trigger.count.is_some() && !live.is_used_up());
                self.end_fault(id, if can_repeat { FaultPhase::Armed } else { FaultPhase::Done });
            } else {
                is_stuck = true;
            }
        }
        is_stuck
    }

    pub(crate) fn stuck_miso(&self, port: PortId) -> Option<bool> {
        (0..self.state.faults.len()).rev().find_map(|index| match self.wire_fault(index, port)? {
            UnitFault::StuckMiso { is_high } => Some(is_high),
            _ => None,
        })
    }

    pub(crate) fn apply_stuck_miso(&mut self, port: PortId, read: &mut [u8]) {
        for index in 0..self.state.faults.len() {
            let Some(UnitFault::StuckMiso { is_high }) = self.wire_fault(index, port) else { continue };
            let stuck = if is_high { 0xFF } else { 0 };
            if read.iter().any(|&byte| byte != stuck) {
                self.state.faults[index].evidence.note_effect();
            }
            read.fill(stuck);
        }
    }

    /// The frame fault at `index`, if it is active on this unit.
    fn frame_fault(&self, index: usize, endpoint: Endpoint) -> Option<FrameFault> {
        let live = &self.state.faults[index];
        let Effect::Frame(unit, kind) = live.fault.effect else { return None };
        (unit == endpoint.unit && live.is_active()).then_some(kind)
    }

    fn picks_write(&mut self, index: usize, endpoint: Endpoint, written: &[u8]) -> bool {
        let (protocol, live) = (&*self.layout.link(endpoint).protocol, &mut self.state.faults[index]);
        let pattern = live.fault.trigger.pattern.as_ref();
        pattern.is_none_or(|pattern| pattern.matches(protocol, written, Direction::ToUnit))
            && live.picks_frame()
    }

    /// How long the unit holds SCL low after its address.
    pub(crate) fn stretch_clock(
        &mut self,
        endpoint: Endpoint,
        written: &[u8],
        policy: StretchPolicy,
    ) -> Duration {
        let mut longest = Duration::ZERO;
        for index in 0..self.state.faults.len() {
            if let Some(FrameFault::Stretch(time)) = self.frame_fault(index, endpoint)
                && self.picks_write(index, endpoint, written)
            {
                let is_felt = policy.is_delayed || time > policy.timeout;
                self.state.faults[index].evidence.has_stretched_unfelt |= !is_felt;
                self.count_act(index, is_felt, FaultAct::Stretch(endpoint.unit, time));
                longest = longest.max(time);
            }
        }
        longest
    }

    /// The same, but the faults are not counted as having acted.
    pub(crate) fn pick_stretch(&mut self, endpoint: Endpoint, written: &[u8]) -> Duration {
        let picked =
            (0..self.state.faults.len()).filter_map(|index| match self.frame_fault(index, endpoint)? {
                FrameFault::Stretch(time) => self.picks_write(index, endpoint, written).then_some(time),
                _ => None,
            });
        picked.max().unwrap_or_default()
    }

    pub(crate) fn find_nack(&mut self, endpoint: Endpoint, written: &[u8]) -> Option<PlannedNack> {
        let mut earliest: Option<PlannedNack> = None;
        for fault in 0..self.state.faults.len() {
            let Some(FrameFault::Nack { byte }) = self.frame_fault(fault, endpoint) else { continue };
            if byte >= written.len() {
                self.state.faults[fault].evidence.has_met_short_frame = true;
            } else if self.picks_write(fault, endpoint, written) && earliest.is_none_or(|it| byte < it.byte) {
                earliest = Some(PlannedNack { byte, fault, unit: endpoint.unit });
            }
        }
        earliest
    }

    pub(crate) fn count_nack(&mut self, nack: PlannedNack) {
        self.count_act(nack.fault, true, FaultAct::Nack(nack.unit, nack.byte));
    }

    /// Applies the faults to the next piece of a frame. `so_far` is the frame's beginning and its length until now.
    /// Returns false if the piece is dropped.
    ///
    /// A fault picks the frame once enough of it has come to match, and is counted when the frame ends. One that would
    /// repair the checksum is left out, since that needs the whole frame.
    pub(crate) fn spoil_piece(
        &mut self,
        endpoint: Endpoint,
        direction: Direction,
        request: &[u8],
        (beginning, offset): (&[u8], usize),
        piece: &mut [u8],
    ) -> bool {
        let (protocol, mut is_delivered) = (&*self.layout.link(endpoint).protocol, true);
        for index in 0..self.state.faults.len() {
            let kind = match self.frame_fault(index, endpoint) {
                Some(FrameFault::Bit { change, byte, bit, repairs: false }) => FrameFault::Bit {
                    change,
                    byte: byte.checked_sub(offset).unwrap_or(usize::MAX),
                    bit,
                    repairs: false,
                },
                Some(
                    kind @ (FrameFault::Drop
                    | FrameFault::Garbage
                    | FrameFault::BitErrors { repairs: false, .. }),
                ) => kind,
                _ => continue,
            };
            let live = &mut self.state.faults[index];
            if live.fault.trigger.direction != direction {
                continue;
            }
            if live.split_frame.is_none() {
                let mut frame = Frame::from(beginning);
                frame.put(piece);
                let request = Some(request).filter(|_| direction == Direction::FromUnit);
                let pattern = live.fault.trigger.pattern.as_ref();
                if pattern.is_none_or(|pattern| pattern.matches_after(request, protocol, &frame, direction)) {
                    live.split_frame =
                        Some(SplitFrame { is_picked: live.picks_frame(), ..SplitFrame::default() });
                }
            }
            let Some(split) = live.split_frame.as_mut().filter(|split| split.is_picked) else { continue };
            let mut verdict = FrameVerdict::of(piece);
            split.has_acted |= corrupt(kind, &mut verdict, &mut live.rng);
            if verdict.copies == 0 {
                verdict.frame.fill(0xFF);
                split.has_changed_it |= direction == Direction::ToUnit;
                is_delivered = false;
            }
            split.has_changed_it |= *verdict.frame != *piece;
            for (byte, &spoiled) in piece.iter_mut().zip(verdict.frame.iter()) {
                *byte = spoiled;
            }
        }
        is_delivered
    }

    /// Frames that came in pieces are over: counts what was done to them, and starts the faults that awaited them.
    pub(crate) fn settle_split_frames(&mut self, endpoint: Endpoint, written: &[u8], read: &[u8]) {
        for index in 0..self.state.faults.len() {
            let live = &mut self.state.faults[index];
            let is_its_unit = live.fault.effect.unit() == Some(endpoint.unit);
            match live.split_frame.take_if(|_| is_its_unit).filter(|split| split.is_picked) {
                Some(split) if split.has_acted => {
                    let direction = live.fault.trigger.direction;
                    let bytes = if direction == Direction::ToUnit { written } else { read };
                    let is_drop = matches!(live.fault.effect, Effect::Frame(_, FrameFault::Drop));
                    let fate = if is_drop { Fate::Dropped } else { Fate::ChangedInPieces };
                    self.count_act(
                        index,
                        split.has_changed_it,
                        FaultAct::Frame { endpoint, direction, bytes, fate },
                    );
                }
                Some(_) => {
                    live.evidence.has_met_short_frame |=
                        matches!(live.fault.effect, Effect::Frame(_, FrameFault::Bit { .. }))
                }
                None => {}
            }
        }
        self.show_frame_to_faults(endpoint, Direction::ToUnit, written, false, Scope::Triggers);
        if !read.is_empty() {
            self.show_frame_to_faults(endpoint, Direction::FromUnit, read, true, Scope::Triggers);
        }
    }
}
