//! Running the models: power, boot, ticks, timers and events.

use std::time::Duration;

use flatbridge_models::scheduler::{Host, MIN_DELAY, UnitMut};
use flatbridge_models::{Action, Context, Electrical, Model, Outbox, SignalId, Signals, Time};

use super::layout::{Listener, PortLayout, Role, Step};
use super::queue::Task;
use super::real::Phase;
use super::state::{Life, Mode};
use super::{OutputRoute, Pass, UnitId};

impl Pass<'_> {
    pub(super) fn start(&mut self) {
        for &unit in &self.layout.order {
            self.add_up_sums(unit);
            self.call(unit, |model, cx| model.start(cx));
            self.follow_supply(unit);
        }
        for unit in self.layout.units.ids().filter(|&unit| self.layout.units[unit].real.is_some()) {
            self.resume(unit, self.mode(unit));
        }
        for port in self.layout.ports.ids() {
            self.update_activity(port);
        }
        self.state.queue.schedule(self.layout.time_of_tick(self.state.ticks + 1), Task::Tick);
        self.deliver_events();
    }

    pub(super) fn tick(&mut self) {
        self.state.ticks += 1;
        let next = self.layout.time_of_tick(self.state.ticks + 1);
        self.state.queue.schedule(next, Task::Tick);
        self.is_late = self.is_overtaken(next);

        self.follow_host();
        let (tick_seconds, has_latches) = (self.layout.tick.seconds(), self.expire_latches());
        for &Step { unit, every, twin_of } in &self.layout.steps {
            if twin_of.is_none_or(|original| self.mode(original) == Mode::Shadow)
                && self.state.ticks.is_multiple_of(every)
                && !(has_latches && self.defer_step(unit, every))
            {
                self.step(unit, tick_seconds * every as f64);
                if let Some(original) = twin_of {
                    self.track_twin(original);
                }
            }
        }
        self.update_faults();
        self.update_port_signals();
    }

    #[inline]
    pub(super) fn step(&mut self, unit: UnitId, seconds: f64) {
        self.add_up_sums(unit);
        self.call(unit, |model, cx| model.step(cx, seconds));
    }

    fn add_up_sums(&mut self, unit: UnitId) {
        let signals = &mut self.state.signals;
        for sum in &self.layout.units[unit].sums {
            let total = sum.terms.iter().fold(0.0, |total, &(term, gain)| total + signals.get(term) * gain);
            signals.set(sum.total, total);
        }
    }

    pub(super) fn overwrite(&mut self, signal: SignalId, value: f64) {
        let is_its_level =
            |port: &PortLayout| matches!(port.role, Role::Input { level, .. } if level == signal);
        if let Some(port) = self.layout.ports.find(is_its_level) {
            return self.take_edge(port, value != 0.0);
        }
        self.state.signals.set(signal, value);
        if let Some(unit) = self.layout.owner(signal) {
            self.call(unit, |model, cx| model.adopt(cx));
        }
    }

    /// Tells listeners of each change, oldest first. The number is bounded, so that units which keep triggering each
    /// other cannot stall the engine. The rest are delivered after the next task.
    pub(super) fn deliver_events(&mut self) {
        for _ in 0..self.state.signals.most_events() {
            let Some((signal, value)) = self.state.signals.next_event() else { return };
            let level = value != 0.0;
            for &listener in &self.layout.listeners[signal.0] {
                match listener {
                    Listener::Supply { unit } => self.set_power(unit, level),
                    Listener::Line { unit, line } if self.is_running(unit) => {
                        self.call(unit, |model, cx| model.event(cx, line, level));
                    }
                    Listener::Line { .. } => {}
                    Listener::Reset { unit, is_inverted } => self.follow_reset(unit, level != is_inverted),
                    Listener::Activity { port } => self.update_activity(port),
                    Listener::Request { port } => self.update_interrupt(port),
                    Listener::Source { port } => self.follow_source(port, level),
                    Listener::Level { port } => self.follow_level(port, level),
                    Listener::OtherBoard => self.out.on_crossing_edge(signal, level),
                }
            }
        }
    }

    pub(super) fn is_running(&self, unit: UnitId) -> bool {
        self.state.units[unit].status.life == Life::Running
    }

    pub(super) fn is_supplied(&self, unit: UnitId) -> bool {
        let has_supply =
            self.layout.units[unit].supply().is_none_or(|supply| self.state.signals.get(supply) != 0.0);
        has_supply && !self.state.units[unit].faults.is_unpowered
    }

    pub(super) fn follow_supply(&mut self, unit: UnitId) {
        self.set_power(unit, self.is_supplied(unit));
    }

    fn set_power(&mut self, unit: UnitId, is_supplied: bool) {
        let state = &self.state.units[unit];
        let is_played = state.status.mode != Mode::Off || self.state.reals[unit].phase == Phase::Finishing;
        let is_on = is_supplied && is_played && !state.faults.is_unpowered;
        if !self.switch_power(unit, is_on) {
            return self.switch_real_power(unit);
        }
        if !is_on {
            self.end_hangs(unit);
        }
        self.switch_real_power(unit);
        for link in &self.layout.units[unit].links {
            self.update_activity(link.port);
        }
    }

    pub(super) fn reset(&mut self, unit: UnitId) {
        if self.mode(unit) == Mode::Virtual && self.state.units[unit].status.life != Life::Unpowered {
            self.reboot(unit, None);
            self.end_hangs(unit);
        }
    }

    pub(super) fn reboot_when_sent(&mut self, unit: UnitId, is_sent: bool) {
        if is_sent {
            return self.reboot(unit, None);
        }
        let queues = self.layout.units[unit]
            .links
            .iter()
            .map(|link| self.state.ports[link.port].outbound.busy_until());
        let sent_at = queues.fold(self.state.now, Time::max);
        self.state.queue.schedule(sent_at + MIN_DELAY, Task::Reboot { unit, is_sent: true });
    }

    /// Calls a model, then does what it asked for.
    pub(super) fn call_as(
        &mut self,
        route: OutputRoute,
        unit: UnitId,
        method: impl FnOnce(&mut dyn Model, &mut Context),
    ) {
        let is_frozen = self.state.transient.are_models_frozen && route != OutputRoute::ToReal;
        if is_frozen || self.layout.units[unit].remote.is_some() {
            return;
        }
        let running = self.is_running(unit);
        if let Some(meter) = &mut self.meter {
            meter(None);
        }
        let state = &mut *self.state;
        let mut outbox = self.outbox.take().expect("calls to models never nest");
        let (wiring, rng) = (&self.layout.units[unit].wiring, &mut state.units[unit].rng);
        method(
            &mut *self.models[unit],
            &mut Context::new(state.now, running, wiring, &mut state.signals, rng, &mut outbox),
        );

        if !self.state.faults.is_empty() {
            self.count_reported_faults(unit);
        }
        let reboot = if running || route == OutputRoute::ToReal {
            self.apply_actions(route, unit, &outbox)
        } else {
            None
        };
        self.state.units[unit].status.overflows += outbox.clear();
        *self.outbox = Some(outbox);
        if let Some(meter) = &mut self.meter {
            meter(Some(unit));
        }
        if let Some(time) = reboot {
            self.reboot(unit, time);
        }
    }

    /// Counts the faulty readings that a model has just sent. One that only follows a real unit sends none, except on
    /// SPI and I2C.
    fn count_reported_faults(&mut self, unit: UnitId) {
        if !self.mode(unit).is_real() || self.state.reals[unit].answers_polls {
            return self.count_signal_faults(unit);
        }
        for signal in self.layout.units[unit].signals() {
            self.state.signals.take_reported(signal);
        }
    }

    /// Returns a reboot in place of doing it, since it calls the model again and needs the outbox.
    fn apply_actions(
        &mut self,
        route: OutputRoute,
        unit: UnitId,
        outbox: &Outbox,
    ) -> Option<Option<Duration>> {
        let now = self.state.now;
        for action in outbox.actions() {
            match *action {
                Action::Send(link, ref bytes) => {
                    self.take_from_model(route, unit, link, outbox.frame(bytes.clone()), None)
                }
                Action::Reply(link, ref bytes, work) => self.take_from_model(
                    route,
                    unit,
                    link,
                    outbox.frame(bytes.clone()),
                    Some((self.layout.units[unit].reply_delay + work).saturating_sub(self.head_start)),
                ),
                Action::RebootAfterReplying => {
                    self.state
                        .queue
                        .cancel(|&task| matches!(task, Task::Reboot { unit: owner, .. } if owner == unit));
                    self.state.queue.schedule(
                        now + self.layout.units[unit].reply_delay,
                        Task::Reboot { unit, is_sent: false },
                    );
                }
                Action::Command(control, ref bytes) => {
                    self.send_from_card(unit, control, outbox.frame(bytes.clone()))
                }
                Action::Unmodelled(ref what, code) => {
                    self.report_unmodelled(unit, outbox.frame(what.clone()), code)
                }
                Action::Call(invocation, ref bytes) => {
                    self.invoke(route, unit, invocation, outbox.frame(bytes.clone()))
                }
                Action::SetBaud(baud) => self.request_baud(unit, baud),
                Action::Reboot(time) => return Some(time),
                _ => self.apply(unit, action),
            }
        }
        None
    }
}

impl Host for Pass<'_> {
    type Unit = UnitId;

    fn now(&self) -> Time {
        self.state.now
    }

    fn signals_mut(&mut self) -> &mut Signals {
        &mut self.state.signals
    }

    fn unit_mut(&mut self, unit: UnitId) -> UnitMut<'_> {
        let state = &mut self.state.units[unit];
        UnitMut { life: &mut state.status.life, timers: &mut state.timers, load: &mut state.load }
    }

    fn electrical(&self, unit: UnitId) -> Option<(&Electrical, SignalId)> {
        let layout = &self.layout.units[unit];
        Some((layout.electrical.as_ref()?, layout.wiring.first_signal))
    }

    fn call(&mut self, unit: UnitId, method: impl FnOnce(&mut dyn Model, &mut Context)) {
        self.call_as(OutputRoute::Own, unit, method);
    }

    fn schedule_boot(&mut self, unit: UnitId, due: Time) {
        self.state.queue.schedule(due, Task::Booted { unit });
    }

    fn schedule_timer(&mut self, unit: UnitId, timer: usize, due: Time) {
        self.state.queue.schedule(due, Task::Timer { unit, timer });
    }

    fn cancel_timer(&mut self, unit: UnitId, timer: usize) {
        self.state.queue.cancel(|&task| task == Task::Timer { unit, timer });
        self.take_deferred_timer(unit, timer);
    }

    fn cancel_pending(&mut self, unit: UnitId) {
        self.state.queue.cancel(|&task| match task {
            Task::Booted { unit: owner }
            | Task::Timer { unit: owner, .. }
            | Task::Reboot { unit: owner, .. } => owner == unit,
            _ => false,
        });
        let own = &mut self.state.units[unit];
        (own.selected_on, own.status.has_failed) = (None, false);
        own.calls.clear();
        for timer in 0..self.state.units[unit].timers.len() {
            self.take_deferred_timer(unit, timer);
        }
        self.discard_output(unit);
    }

    fn extra_watts(&self, unit: UnitId) -> f64 {
        self.state.units[unit].faults.extra_watts
    }

    fn on_repeat(&mut self, next_due: Time) {
        self.is_late = self.is_overtaken(next_due);
    }
}
