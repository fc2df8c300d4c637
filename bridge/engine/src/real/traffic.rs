//! Requests to a real unit, and its replies.

use std::time::Duration;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Address, Damage, Direction, Field, Fields, Frame, Link, SignalKind, Time, Value};

use super::{MAX_PENDING, Pending, Phase, RealState, Stage, TrackedFrame};
use crate::layout::Endpoint;
use crate::state::Mode;
use crate::{Event, Monitored, OutputRoute, Pass, PortId, UnitId};

const MAX_OWN_ATTEMPTS: u8 = 3;
/// However slow a unit may be, a command that is to make it safe is repeated this soon.
const MAX_OWN_TIMEOUT: Duration = Duration::from_secs(1);

impl Pass<'_> {
    /// A request from the flight computer for a unit that is real.
    pub(crate) fn request_real(&mut self, via: Endpoint, bytes: &[u8]) {
        let (unit, now) = (via.unit, self.state.now);
        let Ok(request) = TrackedFrame::from_slice(bytes) else { return self.forward_to_real(unit, bytes) };
        let is_split = self.real_side(unit).is_some_and(|real| real.port.is_some());
        let phase = self.state.reals[unit].phase;
        let stage = match phase {
            Phase::Leaving { .. } if is_split => Stage::Deferred,
            Phase::Breaking { until, .. } if now >= until => Stage::Deferred,
            _ => Stage::Queued,
        };
        let has_line = self.real_side(unit).is_some_and(|real| real.power.is_some());
        let is_covered = has_line && !matches!(phase, Phase::Settled | Phase::Leaving { .. });
        let expected = self.request_twin(unit, bytes);
        self.track_request(Pending { request, via, stage, own_attempts: None, is_covered, expected });
        self.advance_real_side(unit);
    }

    /// A request of the bridge's own, which the model has just composed.
    pub(crate) fn queue_own_request(&mut self, via: Endpoint, bytes: &[u8]) {
        if let Ok(request) = TrackedFrame::from_slice(bytes) {
            self.track_request(Pending {
                request,
                via,
                stage: Stage::Queued,
                own_attempts: Some(0),
                is_covered: false,
                expected: None,
            });
        }
    }

    /// When there is no room, the oldest request that has gone out is only counted. Our own always find room.
    fn track_request(&mut self, pending: Pending) {
        let unit = pending.via.unit;
        let timeout = self.real_side(unit).map(|real| real.reply_timeout).unwrap_or_default();
        let state = &mut self.state.reals[unit];
        if state.pending.len() == MAX_PENDING {
            let can_go = |other: &Pending| {
                other.own_attempts.is_none() && (other.sent_at().is_some() || pending.own_attempts.is_some())
            };
            let crowded_out =
                state.pending.iter().position(can_go).and_then(|index| state.pending.remove(index));
            match crowded_out.and_then(|old| old.sent_at()) {
                Some(sent) => {
                    state.untracked_replies = (
                        1 + if self.state.now < state.untracked_replies.1 {
                            state.untracked_replies.0
                        } else {
                            0
                        },
                        sent + timeout,
                    )
                }
                None => self.state.units[unit].status.overflows += 1,
            }
        }
        if state.pending.len() < MAX_PENDING {
            state.pending.push_back(pending);
        }
    }

    /// Sends a frame on a split bus. On a shared bus the real unit has received it already.
    pub(crate) fn forward_to_real(&mut self, unit: UnitId, bytes: &[u8]) {
        if let Some(port) = self.real_side(unit).and_then(|real| real.port) {
            self.put_on_wire(port, Endpoint { unit, link: Link(0) }, Direction::ToUnit, bytes, false);
        }
    }

    /// Sends what may be sent, and returns when the first request in flight times out. A command of our own
    /// has the line to itself, since a reply to it must not be taken for the flight computer's.
    pub(super) fn send_requests(&mut self, unit: UnitId) -> Option<Time> {
        let real = self.real_side(unit)?;
        let mut index = 0;
        while let Some(pending) = self.state.reals[unit].pending.get(index) {
            let is_own = pending.own_attempts.is_some();
            let is_heard_already = !is_own && real.port.is_none();
            let mut ahead = self.state.reals[unit].pending.range(..index);
            let must_wait =
                ahead.any(|other| other.stage != Stage::Deferred && (is_own || other.own_attempts.is_some()));
            if pending.stage != Stage::Queued || (must_wait && !is_heard_already) {
                index += 1;
                continue;
            }
            let Pending { request, via, is_covered, .. } = pending.clone();
            let link = self.layout.link(via);
            if !is_heard_already {
                self.put_on_wire(real.port.unwrap_or(link.port), via, Direction::ToUnit, &request, false);
            }
            if link.protocol.expects_reply(&request) {
                self.state.reals[unit].pending[index].stage = Stage::Sent(self.state.now);
                continue;
            }
            self.state.reals[unit].pending.remove(index);
            if !is_own {
                self.deliver_to_model(
                    if is_covered { OutputRoute::Reply(via) } else { OutputRoute::Muted },
                    via,
                    &request,
                );
            }
        }
        self.state.reals[unit].pending.iter().filter_map(|pending| pending.due(real.reply_timeout)).min()
    }

    pub(super) fn expire_requests(&mut self, unit: UnitId) {
        let (Some(real), now) = (self.real_side(unit), self.state.now) else { return };
        let is_overdue = |pending: &Pending| pending.due(real.reply_timeout).is_some_and(|due| due <= now);
        while let Some(index) = self.state.reals[unit].pending.iter().position(is_overdue) {
            let RealState { pending: queue, overdue, .. } = &mut self.state.reals[unit];
            if queue[index].own_attempts.is_some() {
                if overdue.is_full() {
                    overdue.pop_front();
                }
                overdue
                    .push_back((
                        queue[index].request.clone(),
                        now + real.reply_timeout * MAX_OWN_ATTEMPTS.into(),
                    ))
                    .ok();
            }
            if let Some(attempts) =
                queue[index].own_attempts.filter(|&attempts| attempts + 1 < MAX_OWN_ATTEMPTS)
            {
                (queue[index].own_attempts, queue[index].stage) = (Some(attempts + 1), Stage::Queued);
                continue;
            }
            let Some(pending) = queue.remove(index) else { return };
            if pending.own_attempts.is_some() {
                self.state.units[unit].status.is_unconfirmed = true;
                self.out.on_event(now, Event::Unconfirmed { unit });
                continue;
            }
            if pending.expected.is_some() && !pending.is_covered {
                self.state.reals[unit].report.unanswered += 1;
            }
            if pending.is_covered || self.count_silence(unit) {
                self.deliver_to_model(OutputRoute::Reply(pending.via), pending.via, &pending.request);
                self.state.reals[unit].settled = Some((pending.request, now, true));
            }
        }
    }

    /// Returns whether the model has now taken over. Silence from a unit that should be off does not count.
    fn count_silence(&mut self, unit: UnitId) -> bool {
        if !self.is_running(unit)
            || !self.mode(unit).is_real()
            || self.state.reals[unit].phase != Phase::Settled
        {
            return false;
        }
        self.state.reals[unit].silences += 1;
        let has_failed = self
            .real_side(unit)
            .and_then(|real| real.failover)
            .is_some_and(|limit| self.state.reals[unit].silences >= limit);
        if has_failed {
            self.fail_over(unit);
        }
        has_failed
    }

    /// A frame on a port that faces real units.
    pub(crate) fn route_from_real(
        &mut self,
        port: PortId,
        channel: usize,
        bytes: &[u8],
        damage: Option<Damage>,
    ) {
        let layout = self.layout;
        let speakers = &layout.ports[port].channels[channel];
        let from = speakers.protocol.address(bytes, Direction::FromUnit);
        let is_sender = |&endpoint: &Endpoint| {
            layout.link(endpoint).address.map_or(Address::Everyone, Address::Unit) == from
        };
        let endpoint = speakers.endpoints.iter().copied().find(is_sender);
        self.out.on_traffic(
            self.state.now,
            port,
            Direction::FromUnit,
            Monitored::Frame { channel, endpoint, bytes, damage },
        );
        let counters = &mut self.state.ports[port].counters;
        *(if damage.is_some() { &mut counters.damaged } else { &mut counters.frames_in }) += 1;
        match (endpoint, damage) {
            (Some(endpoint), None) => self.receive_from_real(endpoint, port, bytes),
            // What the real unit garbles, the flight computer must see garbled.
            (Some(endpoint), Some(damage))
                if self.mode(endpoint.unit).is_real()
                    && (damage == Damage::Checksum || from == Address::Everyone) =>
            {
                self.emit(endpoint, bytes, false);
            }
            _ => {}
        }
    }

    /// Whether this frame answers a request that a real unit has been sent.
    pub(crate) fn is_awaited(&self, endpoint: Endpoint, bytes: &[u8]) -> bool {
        let protocol = &self.layout.link(endpoint).protocol;
        let mut pending = self.state.reals[endpoint.unit].pending.iter();
        pending.any(|pending| pending.sent_at().is_some() && protocol.answers(&pending.request, bytes))
    }

    /// Handles a frame with a unit's address that did not come from its model.
    pub(crate) fn receive_from_real(&mut self, endpoint: Endpoint, port: PortId, bytes: &[u8]) {
        let (unit, now, protocol) = (endpoint.unit, self.state.now, &self.layout.link(endpoint).protocol);
        let Some(real) = self.real_side(unit) else { return };
        let (is_real, is_flight_bus) = (self.mode(unit).is_real(), real.port != Some(port));
        let state = &mut self.state.reals[unit];
        let found = state
            .pending
            .iter()
            .position(|pending| pending.sent_at().is_some() && protocol.answers(&pending.request, bytes));
        if is_flight_bus && (real.port.is_some() || (!is_real && found.is_none())) {
            return self.report_two_responders(unit, port);
        }

        (state.silences, state.last_heard) = (0, now);
        if matches!(state.phase, Phase::Arriving { line_at, .. } if now >= line_at) {
            state.phase = Phase::Settled;
        }
        if state.untracked_replies.0 > 0 && now < state.untracked_replies.1 {
            state.untracked_replies.0 -= 1;
            return self.forward_from_real(endpoint, Some(&[]), bytes);
        }
        match found.and_then(|index| state.pending.remove(index)) {
            Some(Pending { own_attempts: Some(_), request, .. }) => {
                self.state.units[unit].status.is_unconfirmed = false;
                let is_playing = is_real && !state.phase.is_handing_over();
                self.adopt_reply(endpoint, &request, bytes, is_playing);
            }
            Some(pending) => {
                self.forward_from_real(pending.via, Some(&pending.request), bytes);
                self.compare_reply(&pending, bytes);
                self.adopt_reply(endpoint, &pending.request, bytes, is_real);
                if !protocol.is_refusal(bytes) {
                    self.deliver_to_model(OutputRoute::Muted, pending.via, &pending.request);
                }
                self.state.reals[unit].settled = Some((pending.request, now, false));
            }
            None => self.receive_unsolicited(endpoint, port, bytes),
        }
        self.advance_real_side(unit);
    }

    fn receive_unsolicited(&mut self, endpoint: Endpoint, port: PortId, bytes: &[u8]) {
        let (unit, link, is_real) =
            (endpoint.unit, self.layout.link(endpoint), self.mode(endpoint.unit).is_real());
        let timeout = self.real_side(unit).map(|real| real.reply_timeout).unwrap_or_default();
        let is_for_us = |(request, until): &(TrackedFrame, Time)| {
            self.state.now < *until && link.protocol.answers(request, bytes)
        };
        if self.state.reals[unit].overdue.iter().any(is_for_us) {
            return;
        }
        let settled = self.state.reals[unit].settled.as_ref();
        match settled.filter(|(request, at, _)| {
            self.state.now - *at < timeout && link.protocol.answers(request, bytes)
        }) {
            // Too late: the model has answered in its place.
            Some((.., true)) => return,
            Some(_) if link.address.is_some() => self.report_two_responders(unit, port),
            _ => {}
        }
        if is_real {
            for link in (0..self.layout.units[unit].links.len()).map(Link) {
                self.forward_from_real(Endpoint { unit, link }, None, bytes);
            }
            self.compare_unsolicited(endpoint, bytes);
        }
        self.adopt_reply(endpoint, &[], bytes, is_real);
    }

    fn report_two_responders(&mut self, unit: UnitId, port: PortId) {
        let conflicts = &mut self.state.units[unit].status.conflicts;
        *conflicts += 1;
        // Ever more rarely, so that a standing conflict does not bury everything else.
        if conflicts.is_power_of_two() {
            self.out.on_event(self.state.now, Event::TwoResponders { unit, port, times: *conflicts });
        }
    }

    /// Passes a frame on to the flight computer, with any faulty signals written into it. A reply comes with
    /// its request, which is empty if that was not kept.
    fn forward_from_real(&mut self, via: Endpoint, request: Option<&[u8]>, bytes: &[u8]) {
        let (layout, unit, is_reply) = (self.layout, via.unit, request.is_some());
        if self.real_side(unit).is_none_or(|real| real.port.is_none()) {
            return;
        }
        if !self.has_signal_faults(unit) {
            return self.send_from_unit(via, bytes, is_reply);
        }
        let (signals, mut copy, protocol) =
            (&self.state.signals, Frame::from(bytes), &layout.link(via).protocol);
        let mut distort = |field: Field| {
            if let (Some(stored), Some(signal)) = (field.stored, layout.signal_of(unit, field.name)) {
                signals.note_reported(signal);
                stored.rewrite(signals.distorted(signal, stored.read()), bytes, &mut copy);
            }
        };
        protocol.decode_reply(request.unwrap_or_default(), bytes, &mut Fields(&mut distort));
        if *copy != *bytes {
            protocol.repair(&mut copy, Direction::FromUnit);
        }
        self.count_signal_faults(unit);
        self.send_from_unit(via, &copy, is_reply);
    }

    fn adopt_reply(&mut self, endpoint: Endpoint, request: &[u8], bytes: &[u8], is_playing: bool) {
        let protocol = &self.layout.link(endpoint).protocol;
        protocol.decode_reply(
            request,
            bytes,
            &mut Fields(&mut |field| self.adopt_field(endpoint.unit, field, is_playing)),
        );
        if is_playing {
            self.call(endpoint.unit, |model, cx| model.adopt(cx));
        }
    }

    /// Writes a real unit's field to its signal. A computed quantity is pinned, or the model's next step would overwrite it.
    fn adopt_field(&mut self, unit: UnitId, field: Field, is_playing: bool) {
        let Some(signal) = self.layout.signal_of(unit, field.name) else { return };
        let spec = &self.layout.signals[signal.0];
        let value = match (field.value, &spec.kind) {
            (Value::Real(value, _), SignalKind::Real) => Some(value),
            (Value::Integer(value), SignalKind::Integer) => Some(value.into()),
            (Value::Flag(value), SignalKind::Bool) => Some(value.into()),
            (Value::Word(word), SignalKind::Choice(words)) => {
                words.iter().position(|known| known == word).map(|index| index as f64)
            }
            (Value::Word(word), _) => spec.labels.iter().find(|label| label.0 == word).map(|label| label.1),
            _ => None,
        };
        let is_possible = |value: &f64| {
            value.is_finite() && spec.settable.as_ref().is_none_or(|range| range.contains(value))
        };
        let Some(value) = value.filter(is_possible) else { return };
        self.state.observed[signal] = Some((value, self.state.now));
        match spec.kind == SignalKind::Real && spec.settable.is_none() {
            _ if !is_playing => {}
            true => self.state.signals.pin(signal, Some(value)),
            false => self.state.signals.set(signal, value),
        }
    }

    /// The outcome of polling a real unit on SPI or I2C. Its model then serves those values.
    pub(crate) fn take_poll(&mut self, unit: UnitId, answer: Option<&[u8]>) {
        if !self.mode(unit).is_real() {
            return;
        }
        self.state.reals[unit].answers_polls = answer.is_some();
        let Some(answer) = answer else {
            self.state.reals[unit].report.unanswered += u64::from(self.mode(unit) == Mode::Shadow);
            self.count_silence(unit);
            return self.advance_real_side(unit);
        };
        self.state.reals[unit].silences = 0;
        self.compare_poll(unit, answer);
        // The models are taken out for the call, because `adopt_field` borrows the rest of the engine.
        let models = std::mem::take(self.models);
        models[unit].interpret(answer, &mut Fields(&mut |field| self.adopt_field(unit, field, true)));
        *self.models = models;
        self.call(unit, |model, cx| model.adopt(cx));
    }
}

impl Pending {
    fn due(&self, timeout: Duration) -> Option<Time> {
        Some(
            self.sent_at()?
                + if self.own_attempts.is_some() { timeout.min(MAX_OWN_TIMEOUT) } else { timeout },
        )
    }

    pub(super) fn sent_at(&self) -> Option<Time> {
        if let Stage::Sent(time) = self.stage { Some(time) } else { None }
    }
}
