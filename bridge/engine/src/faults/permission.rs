//! Which faults can reach a real unit, and which need `allow_real_faults` to.
//!
//! No match here has a wildcard, so a new kind of fault does not compile until its effect on a real unit is decided.

#![deny(clippy::wildcard_enum_match_arm)]

use flatbridge_models::Direction;

use super::{Effect, Fault, FaultPhase, FrameFault, UnitFault};
use crate::layout::Role;
use crate::state::{FrameStage, Mode};
use crate::{CommandError, Layout, Pass, UnitId};

impl Pass<'_> {
    /// Checks the existing faults before a swap, or adding a fault first would be a way round the permission.
    pub(crate) fn check_faults_before_real(&self, unit: UnitId) -> Result<(), CommandError> {
        let mut live = self.state.faults.iter().filter(|live| live.status.phase != FaultPhase::Done);
        let forbidden = live.find(|live| live.fault.is_forbidden(self.layout, unit));
        forbidden.map_or(Ok(()), |live| Err(CommandError::NotAllowed { unit, fault: Some(live.status.id) }))
    }

    /// Drops requests that a fault is still delaying: they were meant for the model, and not for the real unit.
    pub(crate) fn drop_corrupted_requests(&mut self, unit: UnitId) {
        if self.real_side(unit).is_some_and(|real| !real.allows_faults) {
            self.drop_delayed(|delayed| {
                delayed.endpoint.unit == unit
                    && matches!(delayed.stage, FrameStage::Request | FrameStage::CorruptedRequest)
            });
            for live in
                self.state.faults.iter_mut().filter(|live| live.fault.trigger.direction == Direction::ToUnit)
            {
                live.stored_frame.take_if(|stored_frame| stored_frame.0.unit == unit);
            }
        }
    }
}

impl Fault {
    /// Whether the fault may be added while the units are in these modes.
    pub fn check_permission(
        &self,
        layout: &Layout,
        mode_of: impl Fn(UnitId) -> Mode,
    ) -> Result<(), CommandError> {
        if let Some(unit) = self.unreachable_unit(layout, &mode_of) {
            return Err(CommandError::OutOfReach { unit });
        }
        let mut real_units = layout.units.ids().filter(|&unit| mode_of(unit).is_real());
        real_units
            .find(|&unit| self.is_forbidden(layout, unit))
            .map_or(Ok(()), |unit| Err(CommandError::NotAllowed { unit, fault: None }))
    }

    /// Its unit, if that is real and out of its reach.
    pub(super) fn unreachable_unit(
        &self,
        layout: &Layout,
        mode_of: impl Fn(UnitId) -> Mode,
    ) -> Option<UnitId> {
        self.effect.unit().filter(|&unit| mode_of(unit).is_real() && !self.can_reach(layout, unit))
    }

    /// Whether a frame of `other`, once its address is corrupted, could pass for a command to `unit`.
    fn could_stray(&self, layout: &Layout, other: UnitId, unit: UnitId) -> bool {
        if !can_change_address(self.effect) {
            return false;
        }
        let (links, port_of) = (
            |unit: UnitId| layout.units[unit].links.iter(),
            |unit: UnitId| layout.units[unit].real.as_ref().and_then(|real| real.port),
        );
        match (self.trigger.direction, port_of(unit)) {
            (Direction::ToUnit, Some(port)) => port_of(other) == Some(port),
            (Direction::FromUnit, None) => {
                other != unit && links(other).any(|theirs| links(unit).any(|ours| ours.port == theirs.port))
            }
            (Direction::ToUnit, None) | (Direction::FromUnit, Some(_)) => false,
        }
    }

    fn can_reach(&self, layout: &Layout, unit: UnitId) -> bool {
        let Some(real) = layout.units[unit].real.as_ref() else { return false };
        match self.effect {
            Effect::Unit(_, UnitFault::Own { .. } | UnitFault::Reset) => false,
            Effect::Unit(_, UnitFault::Overcurrent { .. }) => true,
            Effect::Unit(_, UnitFault::Unpowered) => real.port.is_some() || real.power.is_some(),
            Effect::Unit(_, UnitFault::Hang | UnitFault::StuckSda { .. } | UnitFault::StuckMiso { .. })
            | Effect::Signal(..)
            | Effect::Frame(..)
            | Effect::Port(..) => real.port.is_some(),
        }
    }

    /// Whether the fault would alter commands to the unit or move its power line, without `allow_real_faults`.
    fn is_forbidden(&self, layout: &Layout, unit: UnitId) -> bool {
        let Some(real) = layout.units[unit].real.as_ref().filter(|real| !real.allows_faults) else {
            return false;
        };
        if self.effect.unit().is_some_and(|other| self.could_stray(layout, other, unit)) {
            return true;
        }
        let alters_commands_or_power = |target: UnitId| match self.effect {
            Effect::Unit(of, UnitFault::Unpowered | UnitFault::Hang | UnitFault::Reset) => of == target,
            Effect::Unit(
                _,
                UnitFault::Overcurrent { .. } | UnitFault::Own { .. } | UnitFault::StuckMiso { .. },
            ) => false,
            Effect::Unit(of, UnitFault::StuckSda { .. }) => {
                let ports_of = |unit: UnitId| layout.units[unit].links.iter().map(|link| link.port);
                ports_of(of).any(|port| ports_of(target).any(|its| its == port))
            }
            Effect::Frame(of, _) => of == target && self.trigger.direction == Direction::ToUnit,
            Effect::Port(port, _) => layout.units[target].links.iter().any(|link| link.port == port),
            Effect::Signal(..) => false,
        };
        // With a power line, whatever can switch a supply upstream moves that line.
        let supplies = std::iter::successors(layout.units[unit].supply(), |&supply| {
            layout.units[layout.owner(supply)?].supply()
        });
        let mut upstream = supplies.filter(|_| real.power.is_some());
        if let Effect::Port(port, _) = self.effect {
            let is_in_the_way = match layout.ports[port].role {
                Role::Output { source, .. } => source.is_some() && source == real.power,
                Role::Input { level, drives, .. } => {
                    upstream.clone().any(|supply| supply == level || Some(supply) == drives)
                }
                Role::Traffic { .. } | Role::Target { .. } | Role::Controller | Role::Tachometer { .. } => {
                    real.port == Some(port)
                }
            };
            if is_in_the_way {
                return true;
            }
        }
        alters_commands_or_power(unit)
            || upstream.any(|supply| layout.owner(supply).is_some_and(alters_commands_or_power))
    }
}

fn can_change_address(effect: Effect) -> bool {
    match effect {
        Effect::Frame(_, kind) => match kind {
            FrameFault::Garbage | FrameFault::Bit { .. } | FrameFault::BitErrors { .. } => true,
            FrameFault::Drop
            | FrameFault::Delay(_)
            | FrameFault::Jitter(_)
            | FrameFault::Duplicate
            | FrameFault::Reorder(_)
            | FrameFault::Truncate(_)
            | FrameFault::Babble(_)
            | FrameFault::Stretch(_)
            | FrameFault::Nack { .. } => false,
        },
        Effect::Unit(..) | Effect::Signal(..) | Effect::Port(..) => false,
    }
}
