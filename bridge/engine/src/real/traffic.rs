//! What a real unit sends: whose it is, passing it on, and taking on the values in it.

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Address, Damage, Direction, Field, Fields, Frame, Link, SignalKind};

use super::stragglers::Recipient;
use super::{Pending, Phase, Straggler};
use crate::layout::Endpoint;
use crate::state::Mode;
use crate::{Event, Monitored, OutputRoute, Pass, PortId, UnitId};

impl Pass<'_> {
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
            let link = layout.link(endpoint);
            link.address.map_or(Address::Everyone, Address::Unit) == from
                || link.protocol.claims(bytes, Direction::FromUnit)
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
        if let (Some(endpoint), Some(_)) = (endpoint, damage) {
            self.count_damage(endpoint.unit);
        }
        match (endpoint, damage) {
            (Some(endpoint), None) => self.receive_from_real(endpoint, port, bytes),
            // What the real unit garbles, the flight computer must see garbled.
            (Some(endpoint), Some(damage))
                if self.mode(endpoint.unit).is_real()
                    && (damage == Damage::Checksum || from == Address::Everyone)
                    && !self.may_be_garbled_reply_to_us(endpoint) =>
            {
                self.emit(endpoint, bytes, false);
            }
            _ => {}
        }
    }

    fn may_be_garbled_reply_to_us(&self, endpoint: Endpoint) -> bool {
        let (state, real) = (&self.state.reals[endpoint.unit], self.real_side(endpoint.unit));
        let is_owed = real.and_then(|real| state.quiet_until(real)) > Some(self.state.now);
        is_owed
            || (state.job.is_active() && state.pending.iter().any(|it| it.is_own() && it.sent_at().is_some()))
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
        if is_flight_bus && (real.port.is_some() || (!is_real && !self.is_awaited(endpoint, bytes))) {
            return self.report_two_responders(unit, port);
        }

        self.note_heard(unit);
        let (state, has_version1_rules) =
            (&mut self.state.reals[unit], self.state.transient.has_version1_rules);
        if matches!(state.phase, Phase::Arriving { line_at, .. } if now >= line_at) {
            state.phase = Phase::Settled;
        }
        if state.untracked_replies.0 > 0 && now < state.untracked_replies.1 {
            state.untracked_replies.0 -= 1;
            return self.forward_from_real(endpoint, Some(&[]), bytes);
        }
        let recipient = match has_version1_rules {
            true => state.version1_recipient(&**protocol, bytes, now),
            false => state.recipient(real, &**protocol, bytes, now),
        };
        match recipient {
            Recipient::Pending(index) => match state.pending.remove(index) {
                Some(own) if own.is_own() => self.receive_own_reply(own, bytes),
                Some(pending) => self.receive_flight_reply(pending, bytes),
                None => {}
            },
            Recipient::Nobody => {}
            Recipient::Late => self.receive_unsolicited(endpoint, None, bytes),
            Recipient::Unsolicited => self.receive_unsolicited(endpoint, Some(port), bytes),
        }
        self.advance_real_side(unit);
    }

    fn receive_own_reply(&mut self, own: Pending, reply: &[u8]) {
        let (request, via, unit, now) = (&own.request, own.via, own.via.unit, self.state.now);
        if self.state.transient.has_version1_rules {
            self.state.units[unit].status.is_unconfirmed = false;
        } else {
            self.take_evidence(unit, request, reply);
            self.state.reals[unit].add_straggler(Straggler::unanswered(&own, now).answered(now));
        }
        let is_playing = self.mode(unit).is_real() && !self.state.reals[unit].phase.is_handing_over();
        self.adopt_reply(via, request, reply, is_playing);
    }

    fn receive_flight_reply(&mut self, pending: Pending, reply: &[u8]) {
        let (via, is_real) = (pending.via, self.mode(pending.via.unit).is_real());
        self.forward_from_real(via, Some(&pending.request), reply);
        self.compare_reply(&pending, reply);
        self.adopt_reply(via, &pending.request, reply, is_real);
        if !self.layout.link(via).protocol.is_refusal(reply) {
            self.deliver_to_model(OutputRoute::Muted, via, &pending.request);
        }
        self.state.reals[via.unit].settled = Some((pending.request, self.state.now, false));
    }

    /// `unexplained_on` is its port, unless it is known to be a late reply and so no sign of a second responder.
    fn receive_unsolicited(&mut self, endpoint: Endpoint, unexplained_on: Option<PortId>, bytes: &[u8]) {
        let (unit, link, is_real) =
            (endpoint.unit, self.layout.link(endpoint), self.mode(endpoint.unit).is_real());
        let timeout = self.real_side(unit).map(|real| real.reply_timeout).unwrap_or_default();
        let settled = self.state.reals[unit].settled.as_ref();
        match settled.filter(|(request, at, _)| {
            self.state.now - *at < timeout && link.protocol.answers(request, bytes)
        }) {
            // Too late: the model has answered in its place.
            Some((.., true)) => return,
            Some(_) => {
                if let (Some(_), Some(port)) = (link.address, unexplained_on) {
                    self.report_two_responders(unit, port);
                }
            }
            None => {}
        }
        if is_real {
            for link in (0..self.layout.units[unit].links.len()).map(Link) {
                self.forward_from_real(Endpoint { unit, link }, None, bytes);
            }
            self.compare_unsolicited(endpoint, bytes);
        }
        self.overhear_evidence(unit, bytes);
        self.adopt_reply(endpoint, &[], bytes, is_real);
    }

    pub(crate) fn report_two_responders(&mut self, unit: UnitId, port: PortId) {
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
        let Some((signal, value)) = self.layout.signal_value(unit, field) else { return };
        let spec = &self.layout.signals[signal.0];
        if !value.is_finite() || spec.settable.as_ref().is_some_and(|range| !range.contains(&value)) {
            return;
        }
        self.state.observed[signal] = Some((value, self.state.now));
        match spec.is_result || (spec.kind == SignalKind::Real && spec.settable.is_none()) {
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
        if let (Some(answer), Some(_)) = (answer, self.state.units[unit].deferred) {
            self.state.reals[unit].deferred_poll = answer.try_into().ok();
            return;
        }
        let answer = answer.filter(|_| !self.is_real_unit_hung(unit));
        self.state.reals[unit].answers_polls = answer.is_some();
        let Some(answer) = answer else {
            self.state.reals[unit].report.unanswered += u64::from(self.mode(unit) == Mode::Shadow);
            self.count_silence(unit);
            return self.advance_real_side(unit);
        };
        self.state.reals[unit].silences = 0;
        let status = &mut self.state.units[unit].status;
        (status.is_silent, status.is_unheard) = (false, false);
        self.compare_poll(unit, answer);
        self.with_model(unit, |pass, model| {
            model.interpret(answer, &mut Fields(&mut |field| pass.adopt_field(unit, field, true)));
        });
        self.call(unit, |model, cx| model.adopt(cx));
    }
}
