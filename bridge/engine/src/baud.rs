//! A unit that changes its UART's rate takes its port along.

use flatbridge_models::scheduler::MIN_DELAY;
use flatbridge_models::{Bus, BusKind, Time};

use super::queue::Task;
use super::{Engine, Event, Pass, PortId, UnitId};

impl Engine {
    /// The rate that a unit has changed a port to, while that is not the bench file's.
    pub fn changed_baud(&self, port: PortId) -> Option<u32> {
        self.state.ports[port].baud
    }
}

impl<'a> Pass<'a> {
    /// A port's bus, at its present rate.
    pub(super) fn bus(&self, port: PortId) -> Bus {
        let mut bus = self.layout.ports[port].bus;
        bus.bit_rate = self.state.ports[port].baud.unwrap_or(bus.bit_rate);
        bus
    }

    /// The unit's UARTs: towards the flight computer, and towards the real unit.
    fn uarts(&self, unit: UnitId) -> impl Iterator<Item = PortId> + use<'a> {
        let (ports, unit) = (&self.layout.ports, &self.layout.units[unit]);
        let own = unit.links.iter().map(|link| link.port).chain(unit.real.as_ref().and_then(|it| it.port));
        own.filter(|&port| ports[port].bus.kind == BusKind::Uart)
    }

    pub(super) fn request_baud(&mut self, unit: UnitId, baud: u32) {
        if self.layout.units[unit].twin_of.is_some() || baud == 0 {
            return;
        }
        self.state.queue.cancel(|&task| matches!(task, Task::Baud { unit: owner, .. } if owner == unit));
        if self.uarts(unit).any(|port| self.bus(port).bit_rate != baud) {
            let due = self.state.now + self.layout.units[unit].reply_delay;
            self.state.queue.schedule(due, Task::Baud { unit, baud, is_sent: false });
        }
    }

    pub(super) fn change_baud_when_sent(&mut self, unit: UnitId, baud: u32, is_sent: bool) {
        if !is_sent {
            let queues = self.uarts(unit).map(|port| self.state.ports[port].outbound.busy_until());
            let due = queues.fold(self.state.now, Time::max) + MIN_DELAY;
            return self.state.queue.schedule(due, Task::Baud { unit, baud, is_sent: true });
        }
        for port in self.uarts(unit) {
            let layout = &self.layout.ports[port];
            if layout.endpoints().any(|endpoint| endpoint.unit != unit) {
                self.report_unmodelled(unit, b"a new baud rate on a shared port", None);
            } else if self.bus(port).bit_rate != baud {
                self.state.ports[port].baud = Some(baud).filter(|&baud| baud != layout.bus.bit_rate);
                self.out.on_event(self.state.now, Event::BaudChanged { unit, port, baud });
            }
        }
    }
}
