//! PCI cards in the assembly: the ports behind them, and their interrupts.

use flatbridge_models::Control;

use super::{Assembly, AssemblyError, Place};
use crate::layout::Listener;
use crate::{PortId, UnitId};

impl Assembly<'_> {
    pub(super) fn attach_card(&mut self, unit: UnitId) {
        let (plan, first) = (&self.bench.units[unit], self.layout.units[unit].wiring.first_signal);
        if plan.twin_of.is_some() {
            return;
        }
        for link in &plan.declaration.links {
            let (Some(port), Some(slot), Some(lines)) = (link.port.map(PortId), link.address, link.requests)
            else {
                continue;
            };
            let lines = lines.map(|line| line.id(first));
            lines.iter().for_each(|line| self.layout.listeners[line.0].push(Listener::Request { port }));
            self.layout.ports[port].cards.push((slot, lines));
        }
        for (index, control) in plan.declaration.controls.iter().enumerate() {
            let Some(port) = control.port.map(PortId) else { continue };
            let layout = &mut self.layout.ports[port];
            let (name, other) = (layout.name.clone(), layout.card.replace((unit, Control(index))));
            layout.paced = true;
            self.layout.units[unit].controls.push((port, control.protocol.clone()));
            let faces_real_units = self
                .bench
                .units
                .iter()
                .any(|it| it.real.as_ref().is_some_and(|real| real.port == Some(port)));
            let error = match other {
                Some((other, _)) => {
                    AssemblyError::BehindOtherCard { port: name, card: self.bench.units[other].name.clone() }
                }
                None if !self.bench.ports[port].is_virtual || faces_real_units => {
                    AssemblyError::RealPortBehindCard { port: name }
                }
                None => continue,
            };
            self.report(Place::Unit(unit), &control.key, error);
        }
    }
}
