//! Carrying frames between ports and units.
//!
//! ```text
//! port ─► framer ─► route ─► faults ─► deliver ─┬─► model ─► reply delay ─┬─► faults ─► emit ─► port
//!                                               └─► real unit ────────────┘
//! ```

use std::time::Duration;

use flatbridge_models::{Address, BusKind, Damage, Direction, Frame, Link};

use super::calls::Delivery;
use super::layout::Endpoint;
use super::queue::Task;
use super::state::{DelayedFrame, FrameStage, MAX_DELAYED_PER_UNIT, Mode};
use super::{Monitored, OutputRoute, Pass, PortId, UnitId};

impl Pass<'_> {
    /// `to` is the address in `frame`.
    fn is_addressed(&self, endpoint: Endpoint, to: Address, frame: &[u8]) -> bool {
        let link = self.layout.link(endpoint);
        !matches!((to, link.address), (Address::Unit(to), Some(own)) if to != own)
            || link.protocol.claims(frame, Direction::ToUnit)
    }

    fn is_recipient(&self, endpoint: Endpoint, to: Address, frame: &[u8]) -> bool {
        self.is_addressed(endpoint, to, frame) || self.layout.link(endpoint).protocol.overhears(frame)
    }

    /// A frame, or damage, on a port that faces the flight computer.
    pub(super) fn route(&mut self, port: PortId, channel: usize, bytes: &[u8], damage: Option<Damage>) {
        let layout = self.layout;
        let (protocol, endpoints) =
            (&layout.ports[port].channels[channel].protocol, &layout.ports[port].channels[channel].endpoints);
        let (to, from) =
            (protocol.address(bytes, Direction::ToUnit), protocol.address(bytes, Direction::FromUnit));
        // Where requests and replies carry the same address, only an open request tells them apart.
        let is_sender = |&endpoint: &Endpoint| {
            let link = layout.link(endpoint);
            let has_address = link.address.map(Address::Unit) == Some(from);
            damage.is_none()
                && (has_address && (from != to || self.is_awaited(endpoint, bytes))
                    || link.protocol.claims(bytes, Direction::FromUnit))
        };
        let sender = endpoints.iter().copied().find(is_sender);
        let mut addressed =
            endpoints.iter().copied().filter(|&endpoint| self.is_addressed(endpoint, to, bytes));
        let receiver =
            addressed.clone().find(|endpoint| self.is_reachable(endpoint.unit)).or(addressed.next());

        let (direction, endpoint) =
            if sender.is_some() { (Direction::FromUnit, sender) } else { (Direction::ToUnit, receiver) };
        self.out.on_traffic(
            self.state.now,
            port,
            direction,
            Monitored::Frame { channel, endpoint: endpoint.filter(|_| damage.is_none()), bytes, damage },
        );
        if let Some(damage) = damage {
            self.state.ports[port].counters.damaged += 1;
            // A real unit gets the damaged frame, as it would with no bridge between.
            if let Some(endpoint) = receiver.filter(|endpoint| {
                self.mode(endpoint.unit).is_real()
                    && self.is_reachable(endpoint.unit)
                    && (damage == Damage::Checksum || to == Address::Everyone)
            }) {
                self.forward_to_real(endpoint.unit, bytes);
            }
            for &endpoint in endpoints.iter().filter(|_| damage == Damage::Checksum) {
                self.deliver_damaged(endpoint, bytes);
            }
            return;
        }

        let mut is_taken = sender.is_some();
        if let Some(sender) = sender {
            self.receive_from_real(sender, port, bytes);
        }
        for &endpoint in endpoints {
            if Some(endpoint) == sender || !self.is_recipient(endpoint, to, bytes) {
                continue;
            }
            if self.hears(endpoint) {
                is_taken = true;
                self.pass_frame(endpoint, Direction::ToUnit, bytes, false);
            } else if self.is_real_unit_hung(endpoint.unit) {
                self.await_hung_unit(endpoint, bytes);
            }
        }
        let counters = &mut self.state.ports[port].counters;
        counters.frames_in += 1;
        counters.unanswered += u64::from(!is_taken);
        self.deliver_events();
    }

    /// Whether the model or the real unit would receive a request now.
    pub(super) fn is_listening(&self, unit: UnitId) -> bool {
        self.is_awake(unit) && self.is_reachable(unit)
    }

    fn hears(&self, endpoint: Endpoint) -> bool {
        self.is_awake(endpoint.unit) && self.is_on_its_port(endpoint)
    }

    /// No multiplexer stands between a radio and the air.
    fn is_on_its_port(&self, endpoint: Endpoint) -> bool {
        self.is_reachable(endpoint.unit)
            || self.layout.ports[self.layout.link(endpoint).port].bus.kind == BusKind::Radio
    }

    fn is_awake(&self, unit: UnitId) -> bool {
        let state = &self.state.units[unit];
        let is_played = match state.status.mode {
            Mode::Virtual => self.is_running(unit) && !state.status.has_failed,
            Mode::Real | Mode::Shadow => !state.is_released,
            Mode::Off => false,
        };
        is_played && !state.faults.is_hung && !state.faults.is_unpowered
    }

    fn deliver(&mut self, endpoint: Endpoint, request: &[u8]) {
        if !self.hears(endpoint) {
            return;
        }
        self.state.units[endpoint.unit].status.frames_in += 1;
        match self.mode(endpoint.unit).is_real() {
            true => self.request_real(endpoint, request),
            false => self.deliver_to_model(OutputRoute::Reply(endpoint), endpoint, request),
        }
    }

    /// A fault has changed the request, so it must get past the unit's own checks again.
    fn deliver_corrupted(&mut self, endpoint: Endpoint, request: &[u8]) {
        let (protocol, mut repaired) = (&self.layout.link(endpoint).protocol, Frame::from(request));
        protocol.repair(&mut repaired, Direction::ToUnit);
        if *repaired == *request
            && self.is_recipient(endpoint, protocol.address(request, Direction::ToUnit), request)
        {
            self.deliver(endpoint, request);
        } else if self.mode(endpoint.unit).is_real() {
            self.forward_to_real(endpoint.unit, request);
        } else if *repaired != *request {
            self.deliver_damaged(endpoint, request);
        }
    }

    /// A model may answer a wrong checksum, if the frame still has its address.
    fn deliver_damaged(&mut self, endpoint: Endpoint, frame: &[u8]) {
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint));
        if self.mode(unit) == Mode::Virtual
            && self.is_listening(unit)
            && self.is_addressed(endpoint, link.protocol.address(frame, Direction::ToUnit), frame)
        {
            let delivery = Delivery { link: link.model_link, is_damaged: true };
            self.request_model(OutputRoute::Reply(endpoint), unit, delivery, frame);
        }
    }

    pub(super) fn deliver_to_model(&mut self, route: OutputRoute, via: Endpoint, request: &[u8]) {
        let link = self.layout.link(via).model_link;
        if self.is_running(via.unit) {
            self.request_model(route, via.unit, Delivery { link, is_damaged: false }, request);
        }
    }

    /// Routes a frame that a model has sent: unsolicited, or as a reply after `delay`.
    pub(super) fn take_from_model(
        &mut self,
        route: OutputRoute,
        unit: UnitId,
        link: Link,
        frame: &[u8],
        delay: Option<Duration>,
    ) {
        let layout = &self.layout.units[unit];
        match (route, layout.twin_of, delay) {
            (OutputRoute::Muted, ..) => {}
            (OutputRoute::ToReal, ..) => self.take_own_request(Endpoint { unit, link }, frame),
            _ if self.state.units[unit].status.has_failed => {}
            (_, Some(original), _) => self.note_twin_output(original, frame, delay.is_some()),
            (OutputRoute::Reply(via), _, Some(delay)) => {
                self.delay_frame(via, FrameStage::ModelReply, frame, delay)
            }
            _ if self.mode(unit) != Mode::Virtual => {}
            _ => {
                // On the primary bus and on the backup.
                for (index, wired) in
                    layout.links.iter().enumerate().filter(|(_, wired)| wired.model_link == link)
                {
                    let endpoint = Endpoint { unit, link: Link(index) };
                    match delay {
                        Some(delay) => self.delay_frame(endpoint, FrameStage::ModelReply, frame, delay),
                        None if self.is_late => self.state.ports[wired.port].counters.late += 1,
                        None => self.send_from_unit(endpoint, frame, false),
                    }
                }
            }
        }
    }

    /// A frame leaves a unit, real or virtual.
    pub(super) fn send_from_unit(&mut self, endpoint: Endpoint, frame: &[u8], is_reply: bool) {
        let faults = self.state.units[endpoint.unit].faults;
        if !faults.is_hung && !faults.is_unpowered && self.is_on_its_port(endpoint) {
            self.pass_frame(endpoint, Direction::FromUnit, frame, is_reply);
        }
    }

    pub(super) fn emit(&mut self, endpoint: Endpoint, frame: &[u8], is_reply: bool) {
        let is_sent =
            self.put_on_wire(self.layout.link(endpoint).port, endpoint, Direction::FromUnit, frame, is_reply);
        self.state.units[endpoint.unit].status.frames_out += u64::from(is_sent);
        self.deliver_to_peers(endpoint, frame);
    }

    pub(super) fn finish_frame(&mut self, endpoint: Endpoint, stage: FrameStage, frame: &[u8]) {
        match stage {
            FrameStage::ModelReply => self.send_from_unit(endpoint, frame, true),
            FrameStage::Reply | FrameStage::Unsolicited => {
                self.emit(endpoint, frame, stage == FrameStage::Reply)
            }
            FrameStage::Request => self.deliver(endpoint, frame),
            FrameStage::CorruptedRequest => self.deliver_corrupted(endpoint, frame),
        }
    }

    pub(super) fn delay_frame(
        &mut self,
        endpoint: Endpoint,
        stage: FrameStage,
        frame: &[u8],
        delay: Duration,
    ) {
        if delay.is_zero() {
            return self.finish_frame(endpoint, stage, frame);
        }
        let (state, unit) = (&mut *self.state, endpoint.unit);
        let slot = state.delayed.iter().position(Option::is_none);
        let Some(slot) = slot.filter(|_| state.units[unit].delayed < MAX_DELAYED_PER_UNIT) else {
            state.units[unit].status.overflows += 1;
            return;
        };
        state.delayed[slot] = Some(DelayedFrame { endpoint, stage, frame: frame.into() });
        state.units[unit].delayed += 1;
        state.queue.schedule(state.now + delay, Task::Release { unit, slot });
    }

    pub(super) fn release(&mut self, slot: usize) {
        let Some(delayed) = self.state.delayed[slot].take() else { return };
        self.state.units[delayed.endpoint.unit].delayed -= 1;
        self.finish_frame(delayed.endpoint, delayed.stage, &delayed.frame);
    }

    pub(super) fn drop_delayed(&mut self, is_unwanted: impl Fn(&DelayedFrame) -> bool) {
        let state = &mut *self.state;
        state.queue.cancel(|&task| {
            let Task::Release { unit, slot } = task else { return false };
            let is_dropped = state.delayed[slot].take_if(|delayed| is_unwanted(delayed)).is_some();
            state.units[unit].delayed -= usize::from(is_dropped);
            is_dropped
        });
    }

    /// Whether the model has a reply still to send, or bytes on a wire.
    pub(super) fn is_sending(&self, unit: UnitId) -> bool {
        let is_reply =
            |delayed: &DelayedFrame| delayed.endpoint.unit == unit && delayed.stage == FrameStage::ModelReply;
        let mut queues =
            self.layout.units[unit].links.iter().map(|link| &self.state.ports[link.port].outbound);
        self.state.units[unit].calls.has_request()
            || self.state.delayed.iter().flatten().any(is_reply)
            || queues.any(|queue| queue.has_sender(unit))
    }
}
