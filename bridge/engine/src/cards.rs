//! PCI cards: units that take the flight computer's place on the ports behind them, and interrupt it for service.

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Control, Direction, Wire};

use super::layout::{Endpoint, Role};
use super::state::FrameStage;
use super::{Engine, Pass, PortId, UnitId};

impl Engine {
    /// A bit for each slot of a PCI port: those that assert their interrupt, and those that ask for DMA.
    pub fn requests(&self, port: PortId) -> [u16; 2] {
        let cards = self.layout.ports[port].cards.iter();
        [0, 1].map(|kind| {
            cards
                .clone()
                .fold(0, |mask, (slot, lines)| mask | u16::from(self.get(lines[kind]) != 0.0) << slot)
        })
    }

    pub fn is_interrupting(&self) -> bool {
        self.layout.ports.ids().any(|port| self.requests(port) != [0; 2])
    }

    /// Whether the `ready` line is active, on a port where the other end drives it.
    pub fn is_other_end_ready(&self, port: PortId) -> bool {
        matches!(self.layout.ports[port].role, Role::Target { ready_when: Some(line), .. } if self.get(line) != 0.0)
    }
}

impl Pass<'_> {
    pub(super) fn update_interrupt(&mut self, port: PortId) {
        let (layout, signals) = (&self.layout.ports[port], &mut self.state.signals);
        if let Role::Target { interrupt: Some(line), .. } = layout.role {
            let is_asked = layout.cards.iter().flat_map(|card| card.1).any(|line| signals.get(line) != 0.0);
            signals.set(line, is_asked.into());
        }
    }

    /// A port behind a card is always paced, so this only queues the frame, and no call to a model nests in another.
    pub(super) fn send_from_card(&mut self, unit: UnitId, control: Control, frame: &[u8]) {
        match self.layout.units[unit].controls.get(control.0) {
            Some((port, Some(protocol))) => {
                protocol.encode(frame, Direction::ToUnit, 0, &mut |wire| self.receive(*port, wire, &mut []))
            }
            Some((port, None)) => self.receive(*port, Wire::Bytes(frame), &mut []),
            None => {}
        }
    }

    pub(super) fn notify_card(&mut self, port: PortId, wire: Wire) {
        if let Some((unit, control)) = self.layout.ports[port].card.filter(|card| self.is_listening(card.0)) {
            self.call(unit, |model, cx| model.overhear(cx, control, wire));
        }
    }

    /// Passes a frame to the other units on the same wire, if its protocol says that it is for them.
    pub(super) fn deliver_to_peers(&mut self, speaker: Endpoint, frame: &[u8]) {
        let (layout, link) = (self.layout, self.layout.link(speaker));
        if !link.protocol.is_for_peers(frame) || self.state.ports[link.port].faults.is_cut {
            return;
        }
        let speaks_alike = |peer: &Endpoint| layout.link(*peer).protocol.framing() == link.protocol.framing();
        for peer in
            layout.ports[link.port].endpoints().filter(|peer| peer.unit != speaker.unit).filter(speaks_alike)
        {
            self.delay_frame(peer, FrameStage::Request, frame, std::time::Duration::from_nanos(1));
        }
    }
}
