//! The two lines that any unit can have: `behind`, which puts it on its bus, and `reset`.

use flatbridge_models::SignalId;
use flatbridge_models::scheduler::Host;

use super::state::{Life, Mode};
use super::{Pass, UnitId};

/// A boolean signal, or its inverse.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub signal: SignalId,
    pub is_inverted: bool,
}

/// What a unit is behind.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub level: Level,
    /// The unit that publishes the signal. It passes nothing unless it runs.
    pub owner: Option<UnitId>,
    /// Whether the owner is on the same bus, and so passes nothing while it is cut off itself.
    pub is_in_series: bool,
}

impl Gate {
    /// The next unit on the way to the controller.
    pub fn upstream(self) -> Option<UnitId> {
        self.owner.filter(|_| self.is_in_series)
    }
}

impl Pass<'_> {
    fn holds(&self, level: Level) -> bool {
        (self.state.signals.get(level.signal) != 0.0) != level.is_inverted
    }

    /// Whether every multiplexer and isolator between the unit and its controller is open.
    pub(super) fn is_reachable(&self, unit: UnitId) -> bool {
        let gate_of = |unit: UnitId| self.layout.units[unit].behind;
        // Of a unit on another board, only its signals are known.
        let passes = |owner: UnitId| match &self.layout.units[owner] {
            layout if layout.remote.is_none() => self.is_running(owner),
            layout => layout.powered().is_none_or(|powered| self.state.signals.get(powered) != 0.0),
        };
        std::iter::successors(gate_of(unit), |gate| gate_of(gate.upstream()?))
            .all(|gate| self.holds(gate.level) && gate.owner.is_none_or(passes))
    }

    /// The unit stops when its reset line goes active, and boots from when it is released.
    pub(super) fn follow_reset(&mut self, unit: UnitId, is_active: bool) {
        match (self.state.units[unit].status.life, is_active) {
            (Life::Running | Life::Booting, true) if self.mode(unit) == Mode::Virtual => {
                self.stop(unit, Life::Booting);
                self.end_hangs(unit);
            }
            (Life::Booting, false) => self.reboot(unit, None),
            _ => {}
        }
    }

    pub(super) fn boot_unless_held(&mut self, unit: UnitId) {
        let is_held = self.layout.units[unit].reset.is_some_and(|level| self.holds(level));
        if !is_held || self.mode(unit) != Mode::Virtual {
            self.boot(unit);
        }
    }
}
