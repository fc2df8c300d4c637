//! What a fault has really changed, and what keeps it from changing anything.
//!
//! A fault acts on its schedule whether or not that has an effect, and its `count` goes by those acts. Users are shown
//! only the acts that had one. Nothing here alters what the bench does, so recordings replay as they were made.

use flatbridge_models::SignalKind;
use serde::{Deserialize, Serialize};

use super::{
    Effect, Fault, FaultPhase, FaultStatus, FrameFault, LiveFault, PortFault, SignalFault, UnitFault,
};
use crate::layout::Role;
use crate::state::{Life, Mode};
use crate::{Layout, Pass, UnitId};

/// Why a fault can change nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// Its unit needs no power and does not boot.
    NoElectronics,
    /// Its unit is on no bus.
    NoFrames,
    /// Neither a frame nor a tachometer carries its signal.
    NotReported,
    /// Its port is the controller of real units, whose transfers do not pass the engine.
    ControllerPort,
    /// Its size or its chance is zero.
    Zero,
    /// Its unit is real, and wired so that the bridge cannot do this to it.
    OutOfReach,
    /// Every frame so far has ended before the place that it would change.
    FramesTooShort,
    /// Every stretch so far was within the controller's timeout, and took no time since time stood still.
    StretchUnfelt,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// Acts that changed nothing.
    vain_acts: u64,
    /// Whether the latest start is among those, and may yet have an effect.
    is_pending: bool,
    /// Whether it has changed a tachometer's frequency, which no frame counts.
    has_moved_tachometer: bool,
    pub(super) has_met_short_frame: bool,
    pub(super) has_stretched_unfelt: bool,
}

impl Evidence {
    pub(super) fn note_act(&mut self, has_effect: bool) {
        self.vain_acts += u64::from(!has_effect);
    }

    pub(super) fn note_start(&mut self) {
        self.note_act(false);
        self.is_pending = true;
    }

    /// The latest start has had an effect.
    pub(super) fn note_effect(&mut self) {
        self.vain_acts = self.vain_acts.saturating_sub(std::mem::take(&mut self.is_pending).into());
    }
}

impl Fault {
    /// What keeps this fault from changing anything on this bench, whatever happens there.
    pub fn obstacle(&self, layout: &Layout) -> Option<Obstacle> {
        let has_no_frames = |unit: UnitId| layout.units[unit].links.is_empty();
        let awaits_frame = self.trigger.nth.is_some() || self.trigger.pattern.is_some();
        match self.effect {
            Effect::Unit(unit, kind)
                if layout.units[unit].electrical.is_none()
                    && !matches!(
                        kind,
                        UnitFault::Own { .. }
                            | UnitFault::Hang
                            | UnitFault::StuckSda { .. }
                            | UnitFault::StuckMiso { .. }
                    ) =>
            {
                Some(Obstacle::NoElectronics)
            }
            Effect::Unit(unit, kind) if has_no_frames(unit) && (awaits_frame || kind == UnitFault::Hang) => {
                Some(Obstacle::NoFrames)
            }
            Effect::Signal(_, signal, _) if !layout.is_reported(signal) => Some(Obstacle::NotReported),
            Effect::Port(port, _) if matches!(layout.ports[port].role, Role::Controller) => {
                Some(Obstacle::ControllerPort)
            }
            _ => self.is_zero(layout).then_some(Obstacle::Zero),
        }
    }

    fn is_zero(&self, layout: &Layout) -> bool {
        let has_no_size = match self.effect {
            Effect::Unit(_, UnitFault::Own { value: size, .. })
            | Effect::Signal(
                ..,
                SignalFault::Bias(size) | SignalFault::Drift(size) | SignalFault::Noise(size),
            )
            | Effect::Frame(_, FrameFault::BitErrors { rate: size, .. }) => size == 0.0,
            Effect::Signal(_, signal, SignalFault::Scale(factor)) => {
                factor == 1.0 || (factor != 0.0 && layout.signals[signal.0].kind == SignalKind::Bool)
            }
            _ => false,
        };
        has_no_size || self.trigger.rate == Some(0.0)
    }

    /// The same, with the units in these modes.
    fn obstacle_now(&self, layout: &Layout, mode_of: impl Fn(UnitId) -> Mode) -> Option<Obstacle> {
        self.obstacle(layout).or(self.unreachable_unit(layout, mode_of).map(|_| Obstacle::OutOfReach))
    }
}

impl LiveFault {
    /// The number of its acts that changed something.
    fn firings(&self) -> u64 {
        let Evidence { vain_acts, has_moved_tachometer, .. } = self.evidence;
        self.status.fired.saturating_sub(vain_acts).max(has_moved_tachometer.into())
    }

    /// Its status as users see it. A fault that can change nothing is not active.
    pub(crate) fn report(&self, layout: &Layout, mode_of: impl Fn(UnitId) -> Mode) -> FaultStatus {
        let (FaultStatus { id, phase, .. }, fired) = (self.status, self.firings());
        let is_too_far = self.evidence.has_met_short_frame && self.status.fired == 0;
        let obstacle = self
            .fault
            .obstacle_now(layout, mode_of)
            .or(is_too_far.then_some(Obstacle::FramesTooShort))
            .or((self.evidence.has_stretched_unfelt && fired == 0).then_some(Obstacle::StretchUnfelt))
            .filter(|_| phase != FaultPhase::Done || fired == 0);
        let phase = if phase == FaultPhase::Active && obstacle.is_some() { FaultPhase::Armed } else { phase };
        FaultStatus { id, phase, fired, obstacle }
    }
}

impl Pass<'_> {
    pub(super) fn is_obstructed(&self, index: usize) -> bool {
        self.state.faults[index].fault.obstacle_now(self.layout, |unit| self.mode(unit)).is_some()
    }

    /// Notes the effect of an active fault that no frame counts. Call it before the fault is applied, and on each tick.
    pub(super) fn look_for_effect(&mut self, index: usize) {
        let live = &self.state.faults[index];
        if !live.is_active() {
            return;
        }
        if let Effect::Signal(_, signal, _) = live.fault.effect {
            let moves_tachometer = live.firings() == 0
                && live.is_due
                && self.layout.has_tachometer(signal)
                && self.state.signals.is_distorted(signal)
                && live.fault.obstacle(self.layout).is_none();
            self.state.faults[index].evidence.has_moved_tachometer |= moves_tachometer;
        } else if live.evidence.is_pending && self.takes_hold(live) && !self.is_obstructed(index) {
            self.state.faults[index].evidence.note_effect();
        }
    }

    /// Whether a fault on a unit or a port now puts it in another state than it would be in.
    fn takes_hold(&self, live: &LiveFault) -> bool {
        let has_power = |unit: UnitId| self.state.units[unit].status.life != Life::Unpowered;
        match live.fault.effect {
            Effect::Unit(unit, UnitFault::Unpowered) => {
                let supply = self.layout.units[unit].supply();
                self.mode(unit) != Mode::Off
                    && supply.is_none_or(|supply| self.state.signals.get(supply) != 0.0)
            }
            Effect::Unit(unit, UnitFault::Reset) => has_power(unit) && live.since == self.state.now,
            Effect::Unit(unit, UnitFault::Hang | UnitFault::Overcurrent { .. }) => has_power(unit),
            Effect::Unit(unit, UnitFault::Own { .. }) => self.mode(unit) == Mode::Virtual,
            Effect::Port(port, kind) => {
                let is_input = matches!(self.layout.ports[port].role, Role::Input { .. });
                self.is_active(port) || (is_input && kind != PortFault::Cut)
            }
            // These are noted when a controller meets them.
            Effect::Unit(_, UnitFault::StuckSda { .. } | UnitFault::StuckMiso { .. }) => false,
            Effect::Signal(..) | Effect::Frame(..) => false,
        }
    }
}
