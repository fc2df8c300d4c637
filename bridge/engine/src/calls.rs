//! Calls to the programs that play units from other processes.
//!
//! ```text
//! model ─► Action::Call ─► queue ─► next_call ─► program ─► take_answer ─► model ─► reply
//! ```
//!
//! A unit has one call out at a time. Requests that come meanwhile wait in the same queue, so they keep their order.

use std::collections::VecDeque;
use std::time::Duration;

use flatbridge_models::program::Invocation;
use flatbridge_models::scheduler::Host;
use flatbridge_models::{Context, Frame, Link, Time};
use serde::{Deserialize, Serialize};

use super::real::TrackedFrame;
use super::{Engine, Event, Input, Layout, Output, OutputRoute, Pass, PortId, UnitId, UnitLayout};

const MAX_WAITING: usize = 256;
/// How long after it was due a reply counts as slow.
const SLACK: Duration = Duration::from_millis(1);

/// A request that a model is to get.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub link: Link,
    pub is_damaged: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Work {
    Invoke(Invocation),
    Deliver(Delivery),
}

#[derive(Serialize, Deserialize)]
struct Call {
    work: Work,
    route: OutputRoute,
    frame: Frame,
    since: Time,
    /// For a twin: the real unit's reply, if that has come first.
    real_reply: Option<TrackedFrame>,
}

impl Call {
    fn is_request(&self) -> bool {
        !matches!(self.work, Work::Invoke(Invocation { is_request: false, .. }))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Calls {
    /// The first is never a delivery.
    queue: VecDeque<Call>,
    /// The first call's number. An answer with another is to a call that was dropped.
    serial: u32,
}

impl Calls {
    pub fn has_request(&self) -> bool {
        self.queue.iter().any(Call::is_request)
    }

    /// Whether what was restored could have come from this unit.
    pub fn fits(&self, layout: &Layout, unit: UnitId) -> bool {
        let is_own = |call: &Call| match call.route {
            OutputRoute::Reply(via) => via.unit == unit && via.link.0 < layout.units[unit].links.len(),
            OutputRoute::Own | OutputRoute::Muted => true,
            OutputRoute::ToReal => false,
        };
        self.queue.len() <= MAX_WAITING && self.queue.iter().all(is_own)
    }

    /// Makes room, and drops the calls if an edited program has lost a handler that one of them needs.
    pub fn prepare(&mut self, unit: &UnitLayout) {
        let Some(program) = &unit.program else { return self.clear() };
        self.queue.reserve(MAX_WAITING - self.queue.len());
        let is_possible = |(place, call): (usize, &Call)| match call.work {
            Work::Invoke(invocation) => program.handlers.contains(&invocation.handler),
            Work::Deliver(_) => place > 0,
        };
        if !self.queue.iter().enumerate().all(is_possible) {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.serial = self.serial.wrapping_add((!self.queue.is_empty()).into());
        self.queue.clear();
    }
}

/// How far a controller on SPI or I2C can go with a unit whose requests a program serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delegation {
    /// It must wait for an answer.
    pub is_busy: bool,
    /// On SPI: the next byte may make it so.
    pub may_call: bool,
}

impl Engine {
    pub fn has_call(&self, unit: UnitId) -> bool {
        !self.state.units[unit].calls.queue.is_empty() && !self.state.transient.are_models_frozen
    }

    /// Writes the unit's first call into `packet`, as of now. It stays first until it is answered.
    pub fn write_call(&mut self, unit: UnitId, packet: &mut Vec<u8>) {
        let (state, wiring) = (&mut self.state, &self.layout.units[unit].wiring);
        let own = &mut state.units[unit];
        packet.clear();
        packet.extend(own.calls.serial.to_le_bytes());
        if let (Some(Call { work: Work::Invoke(invocation), frame, .. }), Some(model), Some(outbox)) =
            (own.calls.queue.front(), self.models[unit].delegator(), &mut self.outbox)
        {
            let cx = Context::new(state.now, true, wiring, &mut state.signals, &mut own.rng, outbox);
            model.write_call(&cx, invocation.handler, frame, packet);
        }
    }

    pub fn take_answer(&mut self, unit: UnitId, packet: &[u8], out: &mut dyn Output) {
        let (mut pass, _) = self.pass(Time::ZERO, out);
        pass.take_answer(unit, packet);
        pass.deliver_events();
        out.on_input(&Input::Answer { unit, packet: packet.into() });
    }

    /// The unit's program is gone, for this reason.
    pub fn lose_program(&mut self, unit: UnitId, cause: &str, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.fail_unit(unit, cause);
        out.on_input(&Input::ProgramLost { unit, cause: cause.into() });
    }

    /// `None` if no program serves requests at that address.
    pub fn delegation(&mut self, port: PortId, address: u32) -> Option<Delegation> {
        let mut found: Option<Delegation> = None;
        for unit in self.layout.delegators_at(port, address) {
            let all = found.get_or_insert(Delegation { is_busy: false, may_call: false });
            all.is_busy |= self.state.units[unit].calls.has_request() && self.has_call(unit);
            all.may_call |= self.models[unit].delegator().is_some_and(|model| model.may_call());
        }
        found
    }

    /// On I2C: the controller is about to read from `address` after a repeated start.
    pub fn end_write(&mut self, port: PortId, address: u32, out: &mut dyn Output) {
        let (mut pass, _) = self.pass(Time::ZERO, out);
        for unit in pass.layout.delegators_at(port, address) {
            if pass.state.units[unit].selected_on == Some(port) {
                pass.call(unit, |model, cx| model.delegator().map_or((), |model| model.end_write(cx)));
            }
        }
        pass.deliver_events();
        out.on_input(&Input::EndWrite { port, address });
    }
}

impl Layout {
    fn delegators_at(&self, port: PortId, address: u32) -> impl Iterator<Item = UnitId> {
        let addressed = self.ports[port].endpoints().filter(move |&it| self.link(it).answers_at(address));
        let takes_requests =
            |unit: &UnitId| self.units[*unit].program.as_ref().is_some_and(|it| it.takes_requests);
        addressed.map(|endpoint| endpoint.unit).filter(takes_requests)
    }
}

impl Pass<'_> {
    /// Gives a model a request, unless an earlier one still waits for its program.
    pub(crate) fn request_model(
        &mut self,
        route: OutputRoute,
        unit: UnitId,
        delivery: Delivery,
        frame: &[u8],
    ) {
        if self.state.units[unit].calls.has_request() {
            return self.queue_call(route, unit, Work::Deliver(delivery), frame);
        }
        self.deliver_now(route, unit, delivery, frame);
    }

    fn deliver_now(&mut self, route: OutputRoute, unit: UnitId, delivery: Delivery, frame: &[u8]) {
        self.call_as(route, unit, |model, cx| match delivery.is_damaged {
            true => model.receive_damaged(cx, delivery.link, frame),
            false => model.receive(cx, delivery.link, frame),
        });
    }

    pub(crate) fn invoke(&mut self, route: OutputRoute, unit: UnitId, invocation: Invocation, frame: &[u8]) {
        if invocation.is_request {
            return self.queue_call(route, unit, Work::Invoke(invocation), frame);
        }
        // A program that cannot keep up with a timer misses turns, and does not fall ever further behind.
        let own = &mut self.state.units[unit];
        let is_same = |call: &Call| matches!(call.work, Work::Invoke(other) if other == invocation);
        match own.calls.queue.iter().skip(1).any(is_same) {
            true => own.status.slow_replies += 1,
            false => self.queue_call(OutputRoute::Own, unit, Work::Invoke(invocation), frame),
        }
    }

    fn queue_call(&mut self, route: OutputRoute, unit: UnitId, work: Work, frame: &[u8]) {
        let (since, own) = (self.state.now, &mut self.state.units[unit]);
        if own.calls.queue.len() == MAX_WAITING {
            own.status.overflows += 1;
        } else if !own.status.has_failed {
            own.calls.queue.push_back(Call { work, route, frame: frame.into(), since, real_reply: None });
            self.out.on_call();
        }
    }

    fn take_answer(&mut self, unit: UnitId, packet: &[u8]) {
        let own = &mut self.state.units[unit];
        let Some(actions) = packet.strip_prefix(&own.calls.serial.to_le_bytes()) else { return };
        let Some(call @ Call { work: Work::Invoke(invocation), .. }) = own.calls.queue.pop_front() else {
            return;
        };
        own.calls.serial = own.calls.serial.wrapping_add(1);
        let allowed = self.layout.units[unit].reply_delay + invocation.work + SLACK;
        own.status.slow_replies += u64::from(invocation.is_request && self.state.now - call.since > allowed);

        let mut outcome = Ok(());
        self.resume_call(unit, &call, |pass| {
            pass.call_as(call.route, unit, |model, cx| {
                if let Some(model) = model.delegator() {
                    outcome = model.take_answer(cx, invocation.handler, &call.frame, actions);
                }
            })
        });
        if let Err(cause) = outcome {
            return self.fail_unit(unit, cause);
        }
        self.conclude_call(unit, &call);
        self.deliver_waiting(unit);
    }

    /// Delivers the requests at the front, until one needs the program.
    fn deliver_waiting(&mut self, unit: UnitId) {
        let is_delivery = |call: &mut Call| matches!(call.work, Work::Deliver(_));
        while let Some(call @ Call { work: Work::Deliver(delivery), .. }) =
            self.state.units[unit].calls.queue.pop_front_if(is_delivery)
        {
            let waiting = self.state.units[unit].calls.queue.len();
            self.resume_call(unit, &call, |pass| pass.deliver_now(call.route, unit, delivery, &call.frame));
            let queue = &mut self.state.units[unit].calls.queue;
            let place = (waiting..queue.len()).find(|&place| queue[place].is_request());
            match place.and_then(|place| queue.remove(place)) {
                Some(invoked) => queue.push_front(Call { work: invoked.work, ..call }),
                None => self.conclude_call(unit, &call),
            }
        }
    }

    /// The time that a request has waited counts towards its reply's delay.
    fn resume_call(&mut self, unit: UnitId, call: &Call, work: impl FnOnce(&mut Self)) {
        if let Some(original) = self.layout.units[unit].twin_of {
            self.forget_twin_reply(original);
        }
        self.head_start = self.state.now - call.since;
        work(self);
        self.head_start = Duration::ZERO;
    }

    fn conclude_call(&mut self, unit: UnitId, call: &Call) {
        if let (Some(original), true) = (self.layout.units[unit].twin_of, call.is_request()) {
            self.take_late_twin_reply(original, &call.frame, call.real_reply.as_deref());
        }
    }

    /// Keeps a real unit's reply until its twin has answered the same request. Returns false if that is not waiting.
    pub(crate) fn hold_for_twin(&mut self, twin: UnitId, request: &[u8], reply: &[u8]) -> bool {
        let mut calls = self.state.units[twin].calls.queue.iter_mut();
        let call =
            calls.find(|call| call.is_request() && call.real_reply.is_none() && *call.frame == *request);
        call.zip(TrackedFrame::from_slice(reply).ok())
            .map(|(call, reply)| call.real_reply = Some(reply))
            .is_some()
    }

    /// The port's client has left, so the replies that are still to be made must not reach the next.
    pub(crate) fn mute_calls(&mut self, port: PortId) {
        for endpoint in self.layout.ports[port].endpoints() {
            let calls = self.state.units[endpoint.unit].calls.queue.iter_mut();
            for call in calls.filter(|call| call.route == OutputRoute::Reply(endpoint)) {
                call.route = OutputRoute::Muted;
            }
        }
    }

    /// The unit is dead until it is reset, loses power or is reloaded.
    fn fail_unit(&mut self, unit: UnitId, cause: &str) {
        let own = &mut self.state.units[unit];
        own.calls.clear();
        if !std::mem::replace(&mut own.status.has_failed, true) {
            let cause = cause[..cause.floor_char_boundary(160)].try_into().unwrap_or_default();
            self.out.on_event(self.state.now, Event::ModelFailed { unit, cause });
        }
    }
}
