//! Carrying frames between ports and units.

use flatbridge_models::{Address, Damage, Direction, Framer, Time, Wire};

use super::layout::Member;
use super::queue::Event;
use super::state::{Held, MOST_HELD_PER_UNIT};
use super::{Pass, Seen};

fn byte_count(wire: Wire) -> u64 {
    match wire {
        Wire::Bytes(bytes) => bytes.len() as u64,
        Wire::Can(frame) => frame.data.len() as u64,
    }
}

impl Pass<'_> {
    pub(super) fn receive(&mut self, port: usize, wire: Wire, framers: &mut [Box<dyn Framer>]) {
        let layout = &self.layout.ports[port];
        if !layout.paced {
            return self.split(port, wire, framers);
        }
        let start = self.wire_free_at(port);
        let state = &mut self.state.ports[port];
        let was_idle = state.inbound.first_due().is_none();
        state.counters.overflows += u64::from(!state.inbound.push(&layout.bus, start, wire, None));
        if was_idle {
            self.await_arrival(port);
        }
    }

    fn wire_free_at(&self, port: usize) -> Time {
        let state = &self.state.ports[port];
        match self.layout.ports[port].is_shared_wire() {
            true => self.state.now.max(state.inbound.busy_until()).max(state.outbound.busy_until()),
            false => self.state.now,
        }
    }

    fn await_arrival(&mut self, port: usize) {
        if let Some(due) = self.state.ports[port].inbound.first_due() {
            self.state.queue.schedule(due, Event::Arrive { port });
        }
    }

    fn await_departure(&mut self, port: usize) {
        if let Some(due) = self.state.ports[port].outbound.first_due() {
            self.state.queue.schedule(due, Event::Depart { port });
        }
    }

    pub(super) fn arrive(&mut self, port: usize, framers: &mut [Box<dyn Framer>]) {
        let Some(packet) = self.state.ports[port].inbound.pop() else { return };
        self.await_arrival(port);
        self.split(port, packet.wire(), framers);
    }

    fn split(&mut self, port: usize, wire: Wire, framers: &mut [Box<dyn Framer>]) {
        self.state.ports[port].counters.bytes_in += byte_count(wire);
        self.state.ports[port].busy[0] += self.layout.ports[port].bus.wire_time(wire);
        let mut claimed = false;
        self.out.saw(self.state.now, port, Direction::ToUnit, Seen::Wire(wire));
        for (channel, framer) in framers.iter_mut().enumerate() {
            claimed |= framer.feed(wire, &mut |bytes, damage| self.route(port, channel, bytes, damage));
        }
        if !claimed {
            self.out.saw(self.state.now, port, Direction::ToUnit, Seen::Foreign(wire));
        }
    }

    fn route(&mut self, port: usize, channel: usize, bytes: &[u8], damage: Option<Damage>) {
        let layout = self.layout;
        let listeners = &layout.ports[port].channels[channel];
        let to = listeners.protocol.address(bytes, Direction::ToUnit);
        let is_addressed = |&member: &Member| match (to, layout.link(member).address) {
            (Address::Unit(to), Some(own)) => to == own,
            _ => true,
        };
        let addressed =
            listeners.members.iter().copied().filter(|member| damage.is_none() && is_addressed(member));
        let member = addressed.clone().next();
        self.out.saw(self.state.now, port, Direction::ToUnit, Seen::Frame { channel, member, bytes, damage });
        if damage.is_some() {
            self.state.ports[port].counters.damaged += 1;
            return;
        }

        let mut taken = false;
        for member in addressed {
            if self.is_running(member.unit) {
                taken = true;
                self.state.units[member.unit].status.frames_in += 1;
                self.call(member.unit, |model, cx| model.receive(cx, member.link, bytes));
            }
        }
        let counters = &mut self.state.ports[port].counters;
        counters.frames_in += 1;
        counters.unanswered += u64::from(!taken);
        self.deliver_events();
    }

    /// Unprompted output.
    pub(super) fn send(&mut self, member: Member, frame: &[u8]) {
        if self.is_late {
            self.state.ports[self.layout.link(member).port].counters.late += 1;
        } else {
            self.emit(member, frame, false);
        }
    }

    pub(super) fn reply(&mut self, member: Member, frame: &[u8]) {
        let unit = member.unit;
        let delay = self.layout.units[unit].reply_delay();
        if delay.is_zero() {
            return self.emit(member, frame, true);
        }
        let state = &mut *self.state;
        match state
            .held
            .iter()
            .position(Option::is_none)
            .filter(|_| state.units[unit].held < MOST_HELD_PER_UNIT)
        {
            Some(slot) => {
                state.held[slot] = Some(Held { member, frame: frame.into() });
                state.units[unit].held += 1;
                state.queue.schedule(state.now + delay, Event::Release { unit, slot });
            }
            None => state.units[unit].status.overflows += 1,
        }
    }

    pub(super) fn release(&mut self, slot: usize) {
        let Some(held) = self.state.held[slot].take() else { return };
        self.state.units[held.member.unit].held -= 1;
        self.emit(held.member, &held.frame, true);
    }

    fn emit(&mut self, member: Member, bytes: &[u8], is_reply: bool) {
        let link = self.layout.link(member);
        let (port, layout) = (link.port, &self.layout.ports[link.port]);
        let sequence = self.state.ports[port].counters.frames_out;
        let start = self.wire_free_at(port);
        let lane = &mut self.state.ports[port].outbound;
        let queued_before = lane.len();

        if layout.paced {
            let mut fits = true;
            link.protocol.encode(bytes, Direction::FromUnit, sequence, &mut |wire| {
                fits &= lane.push(&layout.bus, start, wire, Some(member.unit));
            });
            if !fits {
                lane.truncate(queued_before);
                self.state.ports[port].counters.overflows += 1;
                return;
            }
            if is_reply {
                lane.mark_end_of_reply();
            }
            if queued_before == 0 {
                self.await_departure(port);
            }
        } else {
            link.protocol.encode(bytes, Direction::FromUnit, sequence, &mut |wire| self.transmit(port, wire));
            if is_reply {
                self.out.replied(self.state.now);
            }
        }
        self.state.ports[port].counters.frames_out += 1;
        self.state.units[member.unit].status.frames_out += 1;
        let seen = Seen::Frame { channel: link.channel, member: Some(member), bytes, damage: None };
        self.out.saw(self.state.now, port, Direction::FromUnit, seen);
    }

    pub(super) fn depart(&mut self, port: usize) {
        let Some(packet) = self.state.ports[port].outbound.pop() else { return };
        self.await_departure(port);
        self.transmit(port, packet.wire());
        if packet.ends_reply {
            self.out.replied(packet.due);
        }
    }

    fn transmit(&mut self, port: usize, wire: Wire) {
        if !self.is_active(port) {
            self.state.ports[port].counters.muted += 1;
            return;
        }
        self.out.transmit(port, wire);
        self.state.ports[port].busy[1] += self.layout.ports[port].bus.wire_time(wire);
        self.state.ports[port].counters.bytes_out += byte_count(wire);
        self.out.saw(self.state.now, port, Direction::FromUnit, Seen::Wire(wire));
    }

    /// Takes back all that a unit has not finished sending.
    pub(super) fn silence(&mut self, unit: usize) {
        self.drop_held(|member| member.unit == unit);
        for link in &self.layout.units[unit].links {
            self.state.ports[link.port].outbound.forget_sender(unit);
            self.state.queue.cancel(|event| event == Event::Depart { port: link.port });
            self.await_departure(link.port);
        }
    }

    /// What the client sent still takes effect, at once, but no answer to it may reach the next client.
    pub(super) fn hang_up(&mut self, port: usize, framers: &mut [Box<dyn Framer>]) {
        while let Some(packet) = self.state.ports[port].inbound.pop() {
            self.split(port, packet.wire(), framers);
        }
        let layout = self.layout;
        self.drop_held(|member| layout.link(member).port == port);
        self.state.ports[port].outbound.truncate(0);
        self.state.queue.cancel(|event| event == Event::Arrive { port } || event == Event::Depart { port });
    }

    fn drop_held(&mut self, is_unwanted: impl Fn(Member) -> bool) {
        let state = &mut *self.state;
        state.queue.cancel(|event| {
            let Event::Release { unit, slot } = event else { return false };
            let is_dropped = state.held[slot].take_if(|held| is_unwanted(held.member)).is_some();
            state.units[unit].held -= usize::from(is_dropped);
            is_dropped
        });
    }
}
