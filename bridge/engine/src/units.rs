//! Running the models: power, boot, ticks, timers and events.

use std::time::Duration;

use flatbridge_models::{Action, Context, Model, Outbox, SignalId, Time, Timer};

use super::layout::{Listener, PortLayout, Role};
use super::queue::QueueEvent;
use super::real::Phase;
use super::state::{Life, Mode, TimerState};
use super::{OutputRoute, Pass, UnitId};

/// No timer fires sooner than this, so a model that re-arms one at once cannot stop time.
const MIN_TIMER_DELAY: Duration = Duration::from_micros(1);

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
        self.layout.ports.ids().for_each(|port| self.review_activity(port));
        self.state.queue.schedule(self.layout.time_of_tick(1), QueueEvent::Tick);
        self.deliver_events();
    }

    pub(super) fn tick(&mut self) {
        self.state.ticks += 1;
        let next = self.layout.time_of_tick(self.state.ticks + 1);
        self.state.queue.schedule(next, QueueEvent::Tick);
        self.is_late = self.is_overtaken(next);

        self.follow_host();
        let tick_seconds = self.layout.tick.seconds();
        for &unit in &self.layout.order {
            let (every, twin_of) = (self.layout.units[unit].step_every, self.layout.units[unit].twin_of);
            if self.state.ticks.is_multiple_of(every)
                && twin_of.is_none_or(|original| self.mode(original) == Mode::Shadow)
            {
                self.add_up_sums(unit);
                self.call(unit, |model, cx| model.step(cx, tick_seconds * every as f64));
                twin_of.inspect(|&original| self.track_twin(original));
            }
        }
        self.review_faults();
        self.update_port_signals();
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

    /// Tells listeners of each change, oldest first. Units that keep answering each other are cut short, and
    /// carry on after the next event.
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
                    Listener::Activity { port } => self.review_activity(port),
                    Listener::Request { port } => self.review_requests(port),
                    Listener::Source { port } => self.follow_source(port, level),
                    Listener::Level { port } => self.follow_level(port, level),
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
        match (state.status.life, is_supplied && is_played && !state.faults.is_unpowered) {
            (Life::Unpowered, true) => self.reboot(unit, None),
            (Life::Booting | Life::Running, false) => {
                self.stop(unit, Life::Unpowered);
                self.cure_hangs(unit);
            }
            _ => return self.switch_real_power(unit),
        }
        self.switch_real_power(unit);
        self.layout.units[unit].links.iter().for_each(|link| self.review_activity(link.port));
    }

    pub(super) fn reset(&mut self, unit: UnitId) {
        if self.mode(unit) == Mode::Virtual && self.state.units[unit].status.life != Life::Unpowered {
            self.reboot(unit, None);
            self.cure_hangs(unit);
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
        self.state.queue.schedule(sent_at + MIN_TIMER_DELAY, QueueEvent::Reboot { unit, is_sent: true });
    }

    fn reboot(&mut self, unit: UnitId, time: Option<Duration>) {
        let soonest = if self.is_running(unit) { MIN_TIMER_DELAY } else { Duration::ZERO };
        self.stop(unit, Life::Booting);
        let usual = self.layout.units[unit].electrical.map(|electrical| electrical.boot_time);
        let delay = time.or(usual).unwrap_or_default().max(soonest);
        self.state.queue.schedule(self.state.now + delay, QueueEvent::Booted { unit });
    }

    /// Ends whatever the unit was doing, down to the bytes that it had on the wire.
    pub(super) fn stop(&mut self, unit: UnitId, next: Life) {
        let before = std::mem::replace(&mut self.state.units[unit].status.life, next);
        if before == Life::Running {
            self.call(unit, |model, cx| model.halt(cx));
        }
        if before != Life::Unpowered {
            self.state.units[unit].timers.fill(TimerState::Idle);
            self.state.queue.cancel(|event| match event {
                QueueEvent::Booted { unit: owner }
                | QueueEvent::Timer { unit: owner, .. }
                | QueueEvent::Reboot { unit: owner, .. } => owner == unit,
                _ => false,
            });
            self.silence(unit);
        }
        self.state.units[unit].load = 0.0;
        self.publish_draw(unit);
    }

    pub(super) fn boot(&mut self, unit: UnitId) {
        self.state.units[unit].status.life = Life::Running;
        self.call(unit, |model, cx| model.boot(cx));
    }

    pub(super) fn publish_draw(&mut self, unit: UnitId) {
        let layout = &self.layout.units[unit];
        let Some(electrical) = &layout.electrical else { return };
        let state = &self.state.units[unit];
        let has_power = state.status.life != Life::Unpowered;
        let draw =
            if has_power { electrical.idle_power + state.load + state.faults.extra_watts } else { 0.0 };
        self.state.signals.set(electrical.powered.id(layout.wiring.first_signal), has_power.into());
        self.state.signals.set(electrical.power_draw.id(layout.wiring.first_signal), draw);
    }

    pub(super) fn fire(&mut self, unit: UnitId, timer: usize) {
        if let TimerState::Repeating { period, since, cycle } =
            std::mem::take(&mut self.state.units[unit].timers[timer])
        {
            self.arm(unit, timer, TimerState::Repeating { period, since, cycle: cycle + 1 });
            self.is_late = self.is_overtaken(since + period.times(cycle + 1));
        }
        self.call(unit, |model, cx| model.timer(cx, Timer(timer)));
    }

    pub(super) fn arm(&mut self, unit: UnitId, timer: usize, state: TimerState) {
        if !matches!(std::mem::replace(&mut self.state.units[unit].timers[timer], state), TimerState::Idle) {
            self.state.queue.cancel(|event| event == QueueEvent::Timer { unit, timer });
        }
        let due = match state {
            TimerState::Idle => return,
            TimerState::Once(due) => due,
            TimerState::Repeating { period, since, cycle } => since + period.times(cycle),
        };
        self.state
            .queue
            .schedule(due.max(self.state.now + MIN_TIMER_DELAY), QueueEvent::Timer { unit, timer });
    }

    pub(super) fn call(&mut self, unit: UnitId, method: impl FnOnce(&mut dyn Model, &mut Context)) {
        self.call_as(OutputRoute::Own, unit, method);
    }

    /// Calls a model, then does what it asked for.
    pub(super) fn call_as(
        &mut self,
        route: OutputRoute,
        unit: UnitId,
        method: impl FnOnce(&mut dyn Model, &mut Context),
    ) {
        let running = self.is_running(unit);
        self.meter.iter_mut().for_each(|meter| meter(None));
        let state = &mut *self.state;
        let mut outbox = self.outbox.take().expect("calls to models never nest");
        let (wiring, rng) = (&self.layout.units[unit].wiring, &mut state.units[unit].rng);
        method(
            &mut *self.models[unit],
            &mut Context::new(state.now, running, wiring, &mut state.signals, rng, &mut outbox),
        );

        if !self.state.faults.is_empty() {
            self.settle_reports(unit);
        }
        let reboot =
            if running || route == OutputRoute::ToReal { self.act(route, unit, &outbox) } else { None };
        self.state.units[unit].status.overflows += outbox.clear();
        *self.outbox = Some(outbox);
        self.meter.iter_mut().for_each(|meter| meter(Some(unit)));
        if let Some(time) = reboot {
            self.reboot(unit, time);
        }
    }

    /// What a model reads while it only follows a real unit goes nowhere, except on SPI and I2C.
    fn settle_reports(&mut self, unit: UnitId) {
        if !self.mode(unit).is_real() || self.state.reals[unit].answers_polls {
            return self.count_signal_faults(unit);
        }
        self.layout.units[unit].signals().for_each(|signal| _ = self.state.signals.take_reported(signal));
    }

    /// A reboot calls the model again, so it is handed back for when the outbox is free.
    fn act(&mut self, route: OutputRoute, unit: UnitId, outbox: &Outbox) -> Option<Option<Duration>> {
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
                    Some(self.layout.units[unit].reply_delay + work),
                ),
                Action::After(Timer(timer), delay) => self.arm(unit, timer, TimerState::Once(now + delay)),
                Action::Every(Timer(timer), period) => {
                    self.arm(unit, timer, TimerState::Repeating { period, since: now, cycle: 1 })
                }
                Action::Cancel(Timer(timer)) => self.arm(unit, timer, TimerState::Idle),
                Action::Draw(watts) => {
                    self.state.units[unit].load = watts;
                    self.publish_draw(unit);
                }
                Action::RebootAfterReplying => {
                    self.state.queue.cancel(
                        |event| matches!(event, QueueEvent::Reboot { unit: owner, .. } if owner == unit),
                    );
                    self.state.queue.schedule(
                        now + self.layout.units[unit].reply_delay,
                        QueueEvent::Reboot { unit, is_sent: false },
                    );
                }
                Action::Command(control, ref bytes) => {
                    self.send_from_card(unit, control, outbox.frame(bytes.clone()))
                }
                Action::Reboot(time) => return Some(time),
                _ => {}
            }
        }
        None
    }
}
