//! Carrying frames between ports and units.
//!
//! ```text
//! port ─► framer ─► route ─► faults ─► deliver ─┬─► model ─► reply delay ─┬─► speak ─► faults ─► emit ─► port
//!                                               └─► real unit ────────────┘
//! ```

use std::time::Duration;

use flatbridge_models::{Address, Damage, Direction, Frame, Link};

use super::layout::Member;
use super::queue::Event;
use super::state::{Held, MOST_HELD_PER_UNIT, Mode, Purpose};
use super::{Pass, Seen, Voice};

impl Pass<'_> {
    fn is_addressed(&self, member: Member, to: Address) -> bool {
        !matches!((to, self.layout.link(member).address), (Address::Unit(to), Some(own)) if to != own)
    }

    /// A frame, or damage, on a port that faces the flight computer.
    pub(super) fn route(&mut self, port: usize, channel: usize, bytes: &[u8], damage: Option<Damage>) {
        let layout = self.layout;
        let (protocol, members) =
            (&layout.ports[port].channels[channel].protocol, &layout.ports[port].channels[channel].members);
        let (to, from) =
            (protocol.address(bytes, Direction::ToUnit), protocol.address(bytes, Direction::FromUnit));
        // Where requests and replies carry the same address, only an open request tells them apart.
        let is_sender = |&member: &Member| {
            damage.is_none()
                && layout.link(member).address.map(Address::Unit) == Some(from)
                && (from != to || self.is_awaited(member, bytes))
        };
        let sender = members.iter().copied().find(is_sender);
        let receiver = members.iter().copied().find(|&member| self.is_addressed(member, to));

        let (direction, member) =
            if sender.is_some() { (Direction::FromUnit, sender) } else { (Direction::ToUnit, receiver) };
        self.out.saw(
            self.state.now,
            port,
            direction,
            Seen::Frame { channel, member: member.filter(|_| damage.is_none()), bytes, damage },
        );
        if let Some(damage) = damage {
            self.state.ports[port].counters.damaged += 1;
            // It is for the real unit to make what it can of this.
            if let Some(member) = receiver.filter(|member| {
                self.mode(member.unit).is_real() && (damage == Damage::Checksum || to == Address::Everyone)
            }) {
                self.forward_to_real(member.unit, bytes);
            }
            return;
        }

        let mut is_taken = sender.is_some();
        sender.inspect(|&sender| self.hear_real(sender, port, bytes));
        for &member in members {
            if Some(member) != sender && self.is_addressed(member, to) && self.is_listening(member.unit) {
                is_taken = true;
                self.pass_frame(member, Direction::ToUnit, bytes, false);
            }
        }
        let counters = &mut self.state.ports[port].counters;
        counters.frames_in += 1;
        counters.unanswered += u64::from(!is_taken);
        self.deliver_events();
    }

    /// Whether anyone, model or real unit, is there for the flight computer.
    pub(super) fn is_listening(&self, unit: usize) -> bool {
        let state = &self.state.units[unit];
        let is_played = match state.status.mode {
            Mode::Virtual => self.is_running(unit),
            Mode::Real | Mode::Shadow => !state.is_released,
            Mode::Off => false,
        };
        is_played && !state.faults.is_hung && !state.faults.is_unpowered
    }

    fn deliver(&mut self, member: Member, request: &[u8]) {
        if !self.is_listening(member.unit) {
            return;
        }
        self.state.units[member.unit].status.frames_in += 1;
        match self.mode(member.unit).is_real() {
            true => self.ask_real(member, request),
            false => self.tell_model(Voice::Reply(member), member, request),
        }
    }

    /// A fault has changed the request, so it must get past the unit's own checks again.
    fn deliver_spoiled(&mut self, member: Member, request: &[u8]) {
        let (protocol, mut repaired) = (&self.layout.link(member).protocol, Frame::from(request));
        protocol.repair(&mut repaired, Direction::ToUnit);
        if *repaired == *request && self.is_addressed(member, protocol.address(request, Direction::ToUnit)) {
            self.deliver(member, request);
        } else if self.mode(member.unit).is_real() {
            self.forward_to_real(member.unit, request);
        }
    }

    pub(super) fn tell_model(&mut self, voice: Voice, via: Member, request: &[u8]) {
        let link = self.layout.link(via).model_link;
        if self.is_running(via.unit) {
            self.call_as(voice, via.unit, |model, cx| model.receive(cx, link, request));
        }
    }

    /// Something that a model has sent, unprompted or as a reply after `delay`.
    pub(super) fn take_from_model(
        &mut self,
        voice: Voice,
        unit: usize,
        link: Link,
        frame: &[u8],
        delay: Option<Duration>,
    ) {
        let layout = &self.layout.units[unit];
        match (voice, layout.twin_of, delay) {
            (Voice::Muted, ..) => {}
            (Voice::ToReal, ..) if self.layout.ports[layout.links[link.0].port].bus.kind.is_clocked() => {
                self.write_to_real(unit, frame)
            }
            (Voice::ToReal, ..) => self.queue_own_request(Member { unit, link }, frame),
            (_, Some(original), _) => self.note_twin_said(original, frame, delay.is_some()),
            (Voice::Reply(via), _, Some(delay)) => self.hold(via, Purpose::ModelReply, frame, delay),
            _ if self.mode(unit) != Mode::Virtual => {}
            _ => {
                // On the primary bus and on the backup.
                for (index, wired) in
                    layout.links.iter().enumerate().filter(|(_, wired)| wired.model_link == link)
                {
                    let member = Member { unit, link: Link(index) };
                    match delay {
                        Some(delay) => self.hold(member, Purpose::ModelReply, frame, delay),
                        None if self.is_late => self.state.ports[wired.port].counters.late += 1,
                        None => self.speak(member, frame, false),
                    }
                }
            }
        }
    }

    /// A frame leaves a unit, real or virtual.
    pub(super) fn speak(&mut self, member: Member, frame: &[u8], is_reply: bool) {
        let faults = self.state.units[member.unit].faults;
        if !faults.is_hung && !faults.is_unpowered {
            self.pass_frame(member, Direction::FromUnit, frame, is_reply);
        }
    }

    pub(super) fn emit(&mut self, member: Member, frame: &[u8], is_reply: bool) {
        let is_sent =
            self.put_on_wire(self.layout.link(member).port, member, Direction::FromUnit, frame, is_reply);
        self.state.units[member.unit].status.frames_out += u64::from(is_sent);
        self.tell_peers(member, frame);
    }

    pub(super) fn finish_frame(&mut self, member: Member, purpose: Purpose, frame: &[u8]) {
        match purpose {
            Purpose::ModelReply => self.speak(member, frame, true),
            Purpose::Reply | Purpose::Unprompted => self.emit(member, frame, purpose == Purpose::Reply),
            Purpose::Request => self.deliver(member, frame),
            Purpose::SpoiledRequest => self.deliver_spoiled(member, frame),
        }
    }

    pub(super) fn hold(&mut self, member: Member, purpose: Purpose, frame: &[u8], delay: Duration) {
        if delay.is_zero() {
            return self.finish_frame(member, purpose, frame);
        }
        let (state, unit) = (&mut *self.state, member.unit);
        let slot = state.held.iter().position(Option::is_none);
        let Some(slot) = slot.filter(|_| state.units[unit].held < MOST_HELD_PER_UNIT) else {
            state.units[unit].status.overflows += 1;
            return;
        };
        state.held[slot] = Some(Held { member, purpose, frame: frame.into() });
        state.units[unit].held += 1;
        state.queue.schedule(state.now + delay, Event::Release { unit, slot });
    }

    pub(super) fn release(&mut self, slot: usize) {
        let Some(held) = self.state.held[slot].take() else { return };
        self.state.units[held.member.unit].held -= 1;
        self.finish_frame(held.member, held.purpose, &held.frame);
    }

    pub(super) fn drop_held(&mut self, is_unwanted: impl Fn(&Held) -> bool) {
        let state = &mut *self.state;
        state.queue.cancel(|event| {
            let Event::Release { unit, slot } = event else { return false };
            let is_dropped = state.held[slot].take_if(|held| is_unwanted(held)).is_some();
            state.units[unit].held -= usize::from(is_dropped);
            is_dropped
        });
    }

    /// Whether the model has a reply still to send, or bytes on a wire.
    pub(super) fn is_sending(&self, unit: usize) -> bool {
        let is_reply = |held: &Held| held.member.unit == unit && held.purpose == Purpose::ModelReply;
        let mut lanes =
            self.layout.units[unit].links.iter().map(|link| &self.state.ports[link.port].outbound);
        self.state.held.iter().flatten().any(is_reply) || lanes.any(|lane| lane.has_sender(unit))
    }
}
