//! `behind` and `reset` in the assembly.

use super::{Assembly, AssemblyError, Place};
use crate::UnitId;
use crate::gates::{Gate, Level};
use crate::layout::Listener;

impl Assembly<'_> {
    /// Finds a boolean signal, which may have `not` before it.
    fn find_level(&mut self, unit: UnitId, key: &str, text: &str) -> Option<Level> {
        let inverted = text.split_once(' ').filter(|(word, _)| word.eq_ignore_ascii_case("not"));
        let name = inverted.map_or(text, |(_, name)| name.trim());
        let signal = self.find_signal(Place::Unit(unit), key, name, None)?;
        Some(Level { signal, is_inverted: inverted.is_some() })
    }

    /// Call it for every unit before any is put on a port, since who may share an address depends on it.
    pub(super) fn connect_gates(&mut self, unit: UnitId) {
        let units = &self.bench.units;
        if let Some(level) = units[unit].reset.as_ref().and_then(|text| self.find_level(unit, "reset", text))
        {
            self.layout.listeners[level.signal.0]
                .push(Listener::Reset { unit, is_inverted: level.is_inverted });
            self.layout.units[unit].reset = Some(level);
        }
        let Some(level) = units[unit].behind.as_ref().and_then(|text| self.find_level(unit, "behind", text))
        else {
            return;
        };
        let ports_of = |unit: UnitId| units[unit].declaration.links.iter().filter_map(|link| link.port);
        let owner = self.layout.owner(level.signal);
        let is_in_series =
            owner.is_some_and(|owner| ports_of(owner).any(|port| ports_of(unit).any(|own| own == port)));
        let gate = Gate { level, owner, is_in_series };

        // The gates so far have no cycle, so this walk ends.
        let upstream =
            std::iter::successors(gate.upstream(), |&next| self.layout.units[next].behind?.upstream());
        if upstream.clone().any(|next| next == unit) {
            let names = [unit].into_iter().chain(upstream).map(|unit| units[unit].name.clone()).collect();
            return self.report(Place::Unit(unit), "behind", AssemblyError::Cycle(names));
        }
        self.layout.units[unit].behind = Some(gate);
    }

    /// Whether one of the two can be off the bus while the other is on it.
    pub(super) fn can_be_told_apart(&self, one: UnitId, other: UnitId) -> bool {
        let [one, other] = [one, other].map(|unit| self.layout.units[unit].behind.map(|gate| gate.level));
        one != other
    }
}
