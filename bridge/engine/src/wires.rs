//! Traffic on a port: its wire time, and its way to and from the drivers.

use flatbridge_models::{Direction, Framer, Time, Wire};

use super::layout::Endpoint;
use super::queue::Task;
use super::state::FrameStage;
use super::{Monitored, Pass, PortId, UnitId};

impl Pass<'_> {
    pub(super) fn receive(&mut self, port: PortId, wire: Wire, framers: &mut [Box<dyn Framer>]) {
        let layout = &self.layout.ports[port];
        if self.state.ports[port].faults.is_cut {
            self.state.ports[port].counters.severed += 1;
            return;
        }
        if !layout.paced {
            return self.split(port, wire, framers);
        }
        let (start, bus) = (self.wire_free_at(port), self.bus(port));
        let state = &mut self.state.ports[port];
        let was_idle = state.inbound.first_due().is_none();
        state.counters.overflows += u64::from(!state.inbound.push(&bus, start, wire, None));
        if was_idle {
            self.await_arrival(port);
        }
    }

    fn wire_free_at(&self, port: PortId) -> Time {
        let state = &self.state.ports[port];
        match self.layout.ports[port].is_shared_wire() {
            true => self.state.now.max(state.inbound.busy_until()).max(state.outbound.busy_until()),
            false => self.state.now,
        }
    }

    fn await_arrival(&mut self, port: PortId) {
        if let Some(due) = self.state.ports[port].inbound.first_due() {
            self.state.queue.schedule(due, Task::Arrive { port });
        }
    }

    fn await_departure(&mut self, port: PortId) {
        if let Some(due) = self.state.ports[port].outbound.first_due() {
            self.state.queue.schedule(due, Task::Depart { port });
        }
    }

    pub(super) fn arrive(&mut self, port: PortId, framers: &mut [Box<dyn Framer>]) {
        let Some(packet) = self.state.ports[port].inbound.pop() else { return };
        self.await_arrival(port);
        self.split(port, packet.wire(), framers);
    }

    fn split(&mut self, port: PortId, wire: Wire, framers: &mut [Box<dyn Framer>]) {
        self.state.ports[port].counters.bytes_in += wire.payload().len() as u64;
        let wire_time = self.bus(port).wire_time(wire);
        self.state.ports[port].busy[0] += wire_time;
        let (direction, mut claimed) = (self.layout.ports[port].inward(), false);
        self.out.on_traffic(self.state.now, port, direction, Monitored::Wire(wire));
        let last_heard = std::mem::replace(&mut self.state.ports[port].last_heard, self.state.now);
        let silence = self.state.now - (last_heard + wire_time);
        for (channel, framer) in framers.iter_mut().enumerate() {
            let mut found = |bytes: &[u8], damage| match direction {
                Direction::ToUnit => self.route(port, channel, bytes, damage),
                Direction::FromUnit => self.route_from_real(port, channel, bytes, damage),
            };
            framer.rest(silence, &mut found);
            claimed |= framer.feed(wire, &mut found);
        }
        if !claimed {
            self.out.on_traffic(self.state.now, port, direction, Monitored::Foreign(wire));
        }
        self.deliver_events();
    }

    /// Returns false if the wire is too far backed up to take it.
    pub(super) fn put_on_wire(
        &mut self,
        port: PortId,
        endpoint: Endpoint,
        direction: Direction,
        bytes: &[u8],
        is_reply: bool,
    ) -> bool {
        let (layout, protocol) = (&self.layout.ports[port], &self.layout.link(endpoint).protocol);
        let (sequence, start) = (self.state.ports[port].counters.frames_out, self.wire_free_at(port));
        if layout.paced {
            // Only a model's own output has a sender, since only that is discarded when the unit stops.
            let sender = Some(endpoint.unit)
                .filter(|&unit| direction == Direction::FromUnit && !self.mode(unit).is_real());
            let bus = self.bus(port);
            let queue = &mut self.state.ports[port].outbound;
            let (queued_before, mut fits) = (queue.len(), true);
            protocol.encode(bytes, direction, sequence, &mut |wire| {
                fits &= queue.push(&bus, start, wire, sender)
            });
            if !fits {
                queue.truncate(queued_before);
                self.state.ports[port].counters.overflows += 1;
                return false;
            }
            if is_reply {
                queue.mark_end_of_reply();
            }
            if queued_before == 0 {
                self.await_departure(port);
            }
        } else {
            protocol.encode(bytes, direction, sequence, &mut |wire| self.transmit(port, wire));
            if is_reply {
                self.out.on_reply(self.state.now);
            }
        }
        self.state.ports[port].counters.frames_out += 1;
        let channel = layout
            .channels
            .iter()
            .position(|channel| channel.protocol.framing() == protocol.framing())
            .unwrap_or(0);
        let damage = self.damage_of(endpoint, direction, bytes);
        let frame = Monitored::Frame { channel, endpoint: Some(endpoint), bytes, damage };
        if self.state.ports[port].faults.is_cut {
            self.out.on_severed(self.state.now, port, direction, frame);
        } else {
            self.out.on_traffic(self.state.now, port, direction, frame);
        }
        true
    }

    pub(super) fn depart(&mut self, port: PortId) {
        let Some(packet) = self.state.ports[port].outbound.pop() else { return };
        self.await_departure(port);
        self.transmit(port, packet.wire());
        if packet.ends_reply {
            self.out.on_reply(packet.due);
        }
    }

    fn transmit(&mut self, port: PortId, wire: Wire) {
        if self.state.ports[port].faults.is_cut {
            self.state.ports[port].counters.severed += 1;
            return;
        }
        if !self.is_active(port) {
            self.state.ports[port].counters.muted += 1;
            return;
        }
        if self.layout.ports[port].card.is_none() {
            self.out.transmit(port, wire);
        }
        let wire_time = self.bus(port).wire_time(wire);
        self.state.ports[port].busy[1] += wire_time;
        self.state.ports[port].counters.bytes_out += wire.payload().len() as u64;
        let direction =
            if self.layout.ports[port].faces_real_units { Direction::ToUnit } else { Direction::FromUnit };
        self.out.on_traffic(self.state.now, port, direction, Monitored::Wire(wire));
        self.notify_card(port, wire);
    }

    /// Discards everything that a unit has not finished sending.
    pub(super) fn discard_output(&mut self, unit: UnitId) {
        self.drop_delayed(|delayed| delayed.endpoint.unit == unit && delayed.stage == FrameStage::ModelReply);
        for link in &self.layout.units[unit].links {
            self.state.ports[link.port].outbound.forget_sender(unit);
            self.state.queue.cancel(|&task| task == Task::Depart { port: link.port });
            self.await_departure(link.port);
        }
    }

    /// The client has left. Its input still takes effect, at once, but no reply to it may reach the next client.
    pub(super) fn hang_up(&mut self, port: PortId, framers: &mut [Box<dyn Framer>]) {
        while let Some(packet) = self.state.ports[port].inbound.pop() {
            self.split(port, packet.wire(), framers);
        }
        self.mute_calls(port);
        let layout = self.layout;
        self.drop_delayed(|delayed| {
            layout.link(delayed.endpoint).port == port
                && !matches!(delayed.stage, FrameStage::Request | FrameStage::CorruptedRequest)
        });
        self.state.ports[port].outbound.truncate(0);
        self.state.queue.cancel(|&task| task == Task::Arrive { port } || task == Task::Depart { port });
    }
}
