//! Injected faults: when each is active, and what that does to units, signals and ports.
//!
//! ```text
//! Waiting ──► Armed ──► Active ──► Done
//!  (`at`,      ▲ (`when`, a message,  │  (`for`, `count`)
//!   `after`)   │  or a chance)        │
//!              └──── it may fire again┘
//! ```

mod acts;
mod buses;
mod evidence;
mod frames;
mod permission;
mod spec;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Frame, Rng, SignalId, Time};
use serde::{Deserialize, Serialize};

use super::layout::Endpoint;
use super::queue::Task;
use super::state::Mode;
use super::{CommandError, Event, Pass};
use crate::{PortId, UnitId};

pub use acts::{Fate, FaultAct};
use evidence::Evidence;
pub use evidence::Obstacle;
pub use spec::*;

pub const MAX_FAULTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultPhase {
    Waiting,
    Armed,
    Active,
    Done,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FaultStatus {
    pub id: u32,
    pub phase: FaultPhase,
    /// In a [`View`](crate::View), how often it changed something. Within the engine, how often it acted.
    pub fired: u64,
    /// Only in a view: why it changes nothing.
    #[serde(skip)]
    pub obstacle: Option<Obstacle>,
}

#[derive(Serialize, Deserialize)]
pub struct LiveFault {
    pub status: FaultStatus,
    fault: Fault,
    rng: Rng,
    since: Time,
    /// Frames that have matched.
    matched: u64,
    /// For a signal: the stuck value or the next draw of noise, and whether the next reading is to be faulty.
    level: f64,
    is_due: bool,
    /// The frame that is being reordered or babbled, and whether it is a reply.
    stored_frame: Option<(Endpoint, Frame, bool)>,
    /// The latest request to its unit, if a word is to be matched in the reply.
    request: Option<Frame>,
    evidence: Evidence,
    /// The clock pulses that a unit which holds SDA has had.
    pulses: u16,
    split_frame: Option<buses::SplitFrame>,
}

/// What the active faults add up to for one unit.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct UnitFaults {
    pub is_unpowered: bool,
    pub is_hung: bool,
    pub extra_watts: f64,
}

/// What the active faults add up to for one port.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PortFaults {
    pub is_cut: bool,
    stuck: Option<bool>,
    is_inverted: bool,
}

impl PortFaults {
    /// A line's level after the faults.
    pub fn apply(self, level: bool) -> bool {
        self.stuck.unwrap_or(level) != self.is_inverted
    }
}

impl LiveFault {
    pub(crate) fn trigger_signal(&self) -> Option<SignalId> {
        self.fault.trigger.when.map(|when| when.signal)
    }

    fn is_active(&self) -> bool {
        self.status.phase == FaultPhase::Active
    }

    fn roll_chance(&mut self) -> bool {
        self.fault.trigger.rate.is_none_or(|rate| self.rng.uniform() < rate)
    }

    fn is_used_up(&self) -> bool {
        self.fault.trigger.count.is_some_and(|count| self.status.fired >= count)
    }

    /// A frame fault picks its own frames once it is active. Any other waits for one to start it.
    fn waits_for_message(&self) -> bool {
        let picks_frames =
            matches!(self.fault.effect, Effect::Frame(..)) && self.fault.effect.is_per_message();
        !picks_frames && (self.fault.trigger.nth.is_some() || self.fault.trigger.pattern.is_some())
    }
}

impl Pass<'_> {
    fn fault(&mut self, id: u32) -> Option<&mut LiveFault> {
        self.state.faults.iter_mut().find(|live| live.status.id == id)
    }

    fn active_effects(&self) -> impl Iterator<Item = (Effect, &LiveFault)> {
        self.state.faults.iter().filter(|live| live.is_active()).map(|live| (live.fault.effect, live))
    }

    pub(super) fn add_fault(&mut self, fault: Fault) -> Result<u32, CommandError> {
        fault.check_permission(self.layout, |unit| self.mode(unit))?;
        if self.state.faults.len() == MAX_FAULTS {
            let done = self.state.faults.iter().find(|live| live.status.phase == FaultPhase::Done);
            self.clear_fault(done.ok_or(CommandError::TooManyFaults)?.status.id)?;
        }
        self.state.faults_added += 1;
        let (id, now) = (self.state.faults_added, self.state.now);
        let start = now.max(fault.trigger.at) + fault.trigger.after;
        let rng = Rng::new(Rng::new(self.layout.seed, "faults").next_u64() ^ u64::from(id), "fault");
        let status = FaultStatus { id, phase: FaultPhase::Waiting, fired: 0, obstacle: None };
        self.state.faults.push(LiveFault {
            status,
            fault,
            rng,
            since: now,
            matched: 0,
            level: 0.0,
            is_due: false,
            stored_frame: None,
            request: None,
            evidence: Evidence::default(),
            pulses: 0,
            split_frame: None,
        });
        if start > now {
            self.state.queue.schedule(start, Task::FaultPhase { id })
        } else {
            self.end_fault_phase(id)
        }
        Ok(id)
    }

    pub(super) fn clear_fault(&mut self, id: u32) -> Result<(), CommandError> {
        self.fault(id).ok_or(CommandError::NoSuchFault)?;
        self.end_fault(id, FaultPhase::Done);
        self.release_stored_frame(id);
        self.state
            .queue
            .cancel(|&task| task == Task::FaultFrame { id } || task == Task::FaultTriggered { id });
        self.state.faults.retain(|live| live.status.id != id);
        Ok(())
    }

    pub(super) fn clear_all_faults(&mut self) {
        while let Some(id) = self.state.faults.first().map(|live| live.status.id) {
            self.clear_fault(id).ok();
        }
    }

    /// The fault's start time has come, or its duration has passed.
    pub(super) fn end_fault_phase(&mut self, id: u32) {
        let Some(live) = self.fault(id) else { return };
        if live.status.phase == FaultPhase::Waiting {
            live.status.phase = FaultPhase::Armed;
            return self.update_fault(id);
        }
        let can_repeat =
            !live.fault.effect.is_per_message() && live.fault.trigger.count.is_some() && !live.is_used_up();
        self.end_fault(id, if can_repeat { FaultPhase::Armed } else { FaultPhase::Done });
    }

    /// Checks each fault's condition and moves drifts on. It runs on each tick.
    pub(super) fn update_faults(&mut self) {
        for index in 0..self.state.faults.len() {
            let (id, effect) = (self.state.faults[index].status.id, self.state.faults[index].fault.effect);
            self.update_fault(id);
            if let Effect::Signal(_, signal, SignalFault::Drift(_)) = effect {
                self.refresh_signal_faults(signal);
            }
            self.look_for_effect(index);
        }
    }

    fn condition_holds(&self, trigger: &Trigger) -> bool {
        trigger.when.is_none_or(|when| when.holds(self.state.signals.get(when.signal)))
    }

    fn update_fault(&mut self, id: u32) {
        let Some(index) = self.state.faults.iter().position(|live| live.status.id == id) else { return };
        let holds = self.condition_holds(&self.state.faults[index].fault.trigger);
        let live = &mut self.state.faults[index];
        match live.status.phase {
            FaultPhase::Armed if holds && !live.waits_for_message() => {
                let starts = live.fault.effect.is_per_message() || live.roll_chance();
                if starts {
                    self.start_fault(id);
                }
            }
            FaultPhase::Active if !holds && live.fault.trigger.duration.is_none() => {
                let next = if live.is_used_up() { FaultPhase::Done } else { FaultPhase::Armed };
                self.end_fault(id, next);
            }
            _ => {}
        }
    }

    pub(super) fn start_fault(&mut self, id: u32) {
        let now = self.state.now;
        let Some(index) = self.state.faults.iter().position(|live| live.status.id == id) else { return };
        let live = &mut self.state.faults[index];
        let effect = live.fault.effect;
        (live.status.phase, live.since, live.pulses) = (FaultPhase::Active, now, 0);
        if !effect.is_per_message() {
            live.status.fired += 1;
            live.evidence.note_start();
        }
        if let Effect::Signal(_, signal, kind) = effect {
            self.state.signals.take_reported(signal);
            live.level = if let SignalFault::Noise(_) = kind {
                live.rng.normal()
            } else {
                self.state.signals.reported(signal)
            };
            live.is_due = live.roll_chance();
        }
        if let Some(duration) = live.fault.trigger.duration {
            self.state.queue.schedule(now + duration, Task::FaultPhase { id });
        }
        if !effect.is_per_message() {
            self.look_for_effect(index);
        }
        self.out.on_event(now, Event::FaultStarted { id });
        match effect {
            Effect::Unit(unit, UnitFault::Reset) => self.reset(unit),
            Effect::Frame(_, FrameFault::Babble(_)) => self.plan_fault_frame(id, now),
            _ => self.refresh_faults(effect),
        }
    }

    fn end_fault(&mut self, id: u32, next: FaultPhase) {
        let Some(live) = self.fault(id) else { return };
        let (was_active, effect) = (live.is_active(), live.fault.effect);
        live.status.phase = next;
        self.state.queue.cancel(|&task| task == Task::FaultPhase { id });
        if was_active {
            self.out.on_event(self.state.now, Event::FaultEnded { id });
            self.refresh_faults(effect);
        }
    }

    /// Counts one frame or reading that the fault has acted on, and ends the fault at its `count`.
    fn count_act(&mut self, index: usize, has_changed_it: bool, act: FaultAct) {
        let has_effect = has_changed_it && !self.is_obstructed(index);
        let live = &mut self.state.faults[index];
        if has_effect {
            self.out.on_fault_act(self.state.now, live.status.id, act);
        }
        live.status.fired += 1;
        live.evidence.note_act(has_effect);
        if let (id, true) = (live.status.id, live.is_used_up()) {
            self.end_fault(id, FaultPhase::Done);
        }
    }

    /// A power cycle or a reset ends a unit's hangs, and its hold on SDA.
    pub(super) fn end_hangs(&mut self, unit: UnitId) {
        while let Some(id) = self.find_hang(unit) {
            self.end_fault(id, FaultPhase::Done);
        }
    }

    fn find_hang(&self, unit: UnitId) -> Option<u32> {
        let is_hang = |effect| matches!(effect, Effect::Unit(of, UnitFault::Hang | UnitFault::StuckSda { .. }) if of == unit);
        self.active_effects().find(|active| is_hang(active.0)).map(|active| active.1.status.id)
    }

    fn refresh_faults(&mut self, effect: Effect) {
        match effect {
            Effect::Unit(unit, _) => self.refresh_unit_faults(unit),
            Effect::Signal(_, signal, _) => self.refresh_signal_faults(signal),
            Effect::Port(port, _) => self.refresh_port_faults(port),
            Effect::Frame(..) => {}
        }
    }

    pub(super) fn refresh_unit_faults(&mut self, unit: UnitId) {
        let mut total = UnitFaults::default();
        for signal in
            self.layout.units[unit].signals().filter(|signal| self.layout.signals[signal.0].failure.is_some())
        {
            self.state.signals.set(signal, 0.0);
        }
        let is_virtual = self.mode(unit) == Mode::Virtual;
        for live in self.state.faults.iter().filter(|live| live.is_active()) {
            match live.fault.effect {
                Effect::Unit(target, _) if target != unit => {}
                Effect::Unit(_, UnitFault::Unpowered) => total.is_unpowered = true,
                Effect::Unit(_, UnitFault::Hang) => total.is_hung = true,
                Effect::Unit(_, UnitFault::Overcurrent { watts }) => total.extra_watts += watts,
                Effect::Unit(_, UnitFault::Own { signal, value }) if is_virtual => {
                    self.state.signals.set(signal, value)
                }
                Effect::Unit(
                    _,
                    UnitFault::Own { .. }
                    | UnitFault::Reset
                    | UnitFault::StuckSda { .. }
                    | UnitFault::StuckMiso { .. },
                )
                | Effect::Signal(..)
                | Effect::Frame(..)
                | Effect::Port(..) => {}
            }
        }
        self.state.units[unit].faults = total;
        self.follow_supply(unit);
        self.publish_draw(unit);
    }

    /// Every signal fault is a gain and an offset. They apply in the order added.
    fn refresh_signal_faults(&mut self, signal: SignalId) {
        let (mut gain, mut offset) = (1.0, 0.0);
        for (effect, live) in self.active_effects().filter(|active| active.1.is_due) {
            let (by, plus) = match effect {
                Effect::Signal(_, target, _) if target != signal => continue,
                Effect::Signal(.., SignalFault::Stuck(value)) => (0.0, value.unwrap_or(live.level)),
                Effect::Signal(.., SignalFault::Bias(bias)) => (1.0, bias),
                Effect::Signal(.., SignalFault::Drift(slope)) => {
                    (1.0, slope * (self.state.now - live.since).as_secs_f64())
                }
                Effect::Signal(.., SignalFault::Scale(factor)) => (factor, 0.0),
                Effect::Signal(.., SignalFault::Noise(deviation)) => (1.0, deviation * live.level),
                Effect::Unit(..) | Effect::Frame(..) | Effect::Port(..) => continue,
            };
            (gain, offset) = (gain * by, offset * by + plus);
        }
        self.state.signals.distort(signal, gain, offset);
    }

    pub(super) fn has_signal_faults(&self, unit: UnitId) -> bool {
        self.active_effects()
            .any(|(effect, _)| matches!(effect, Effect::Signal(target, ..) if target == unit))
    }

    /// After the unit has reported some signals: counts the faulty readings, and draws the next.
    pub(super) fn count_signal_faults(&mut self, unit: UnitId) {
        for first in 0..self.state.faults.len() {
            let Effect::Signal(target, signal, _) = self.state.faults[first].fault.effect else { continue };
            if target != unit || !self.state.signals.take_reported(signal) {
                continue;
            }
            // A hung unit still composes its stream, but sends none of it.
            let is_changed =
                self.state.signals.is_distorted(signal) && !self.state.units[unit].faults.is_hung;
            for index in first..self.state.faults.len() {
                let live = &mut self.state.faults[index];
                let (Effect::Signal(_, target, kind), true) = (live.fault.effect, live.is_active()) else {
                    continue;
                };
                if target != signal {
                    continue;
                }
                if let SignalFault::Noise(_) = kind {
                    live.level = live.rng.normal();
                }
                let is_due_next = live.roll_chance();
                if std::mem::replace(&mut live.is_due, is_due_next) {
                    self.count_act(index, is_changed, FaultAct::Reading(signal));
                }
            }
            self.refresh_signal_faults(signal);
        }
    }

    fn refresh_port_faults(&mut self, port: PortId) {
        let mut total = PortFaults::default();
        for (effect, _) in self.active_effects() {
            match effect {
                Effect::Port(target, _) if target != port => {}
                Effect::Port(_, PortFault::Cut) => total.is_cut = true,
                Effect::Port(_, PortFault::Stuck(level)) => total.stuck = Some(level),
                Effect::Port(_, PortFault::Invert) => total.is_inverted = true,
                Effect::Unit(..) | Effect::Signal(..) | Effect::Frame(..) => {}
            }
        }
        self.state.ports[port].faults = total;
        self.update_activity(port);
    }
}
