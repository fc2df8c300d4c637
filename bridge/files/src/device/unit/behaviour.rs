//! Signals, statements, modes and timers.

use std::time::Duration;

use flatbridge_models::Period;

use super::{Call, NO_REQUEST, Request, Values};
use crate::device::description::{Dynamics, PERIODS, Trigger};
use crate::device::expression::{Expression, index};
use crate::device::slot::Source;
use crate::device::statement::{Action, Statement};

/// The most mode changes in one call. A longer chain continues at the next tick.
const MAX_MODES_AT_ONCE: usize = 4;

/// Converts seconds to a period. A whole number of hertz is kept exact, so that it does not drift.
pub fn period(seconds: f64) -> Period {
    let (seconds, hertz) = (seconds.clamp(*PERIODS.start(), *PERIODS.end()), libm::round(1.0 / seconds));
    match (hertz * seconds - 1.0).abs() < 1e-12 {
        true => Period::from_hertz(hertz),
        false => Period::from_duration(span(seconds)),
    }
}

pub fn span(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(*PERIODS.end())).unwrap_or_default()
}

/// Adds a value to a hash.
pub fn mix(digest: u64, value: f64) -> u64 {
    (digest.rotate_left(29) ^ value.to_bits()).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Call<'_, '_> {
    pub fn evaluate(&self, expression: &Expression, request: Request) -> f64 {
        expression.evaluate(&|leaf| self.plan.read(self.state, self.cx, Values::True, request, leaf))
    }

    /// The low eight bits of a value.
    pub fn byte(&self, expression: &Expression, request: Request) -> u8 {
        libm::round(self.evaluate(expression, request)) as i64 as u8
    }

    pub fn holds(&self, guard: &Option<Expression>, request: Request) -> bool {
        guard.as_ref().is_none_or(|guard| self.evaluate(guard, request) != 0.0)
    }

    pub fn get(&self, signal: usize) -> f64 {
        self.cx.get(self.plan.signals[signal])
    }

    /// Sets a signal and draws its noise. A value that is not finite is ignored.
    pub fn set(&mut self, signal: usize, value: f64) {
        let variable = &self.device.variables[signal];
        if value.is_finite() {
            let error = if variable.noise > 0.0 { variable.noise * self.cx.rng().normal() } else { 0.0 };
            self.cx.set_measured(self.plan.signals[signal], variable.fit(value), error);
        }
    }

    pub fn start(&mut self) {
        for (signal, variable) in self.device.variables.iter().enumerate() {
            self.set(signal, variable.at_rest());
        }
        self.settle();
        for &signal in &self.plan.moving {
            let variable = &self.device.variables[signal];
            if let (Some(Dynamics::Follows { goal, .. }), None) = (&variable.dynamics, variable.initial) {
                self.set(signal, self.evaluate(goal, NO_REQUEST));
            }
        }
        self.settle();
    }

    pub fn boot(&mut self) {
        self.settle();
        for &message in &self.plan.triggered {
            if let Some(Trigger::SignalsChange(cell)) = self.device.messages[message].trigger {
                self.state.cells[cell] = self.digest(message);
            }
        }
        self.review();
    }

    pub fn restore_defaults(&mut self, even_retained: bool) {
        for (signal, variable) in self.device.variables.iter().enumerate() {
            if variable.is_written && (even_retained || !variable.is_retained) {
                self.set(signal, variable.at_rest());
            }
        }
        // A chip's reset does not wipe its non-volatile memory, so that takes a `clear`.
        for (buffer, plan) in self.device.buffers.iter().enumerate() {
            if plan.is_written && !plan.is_retained {
                self.state.buffers.clear(buffer);
            }
        }
    }

    pub fn integrate(&mut self, dt: f64) {
        for &signal in &self.plan.moving {
            let (before, value) = (self.get(signal), |it: &Expression| self.evaluate(it, NO_REQUEST));
            let change = match &self.device.variables[signal].dynamics {
                Some(Dynamics::ChangesBy(rate)) => value(rate) * dt,
                Some(Dynamics::Follows { goal, lag, slew }) => {
                    let share = lag.as_ref().map_or(1.0, |lag| -libm::expm1(-dt / value(lag).max(0.0)));
                    let max = slew.as_ref().map_or(f64::INFINITY, |slew| value(slew).abs() * dt);
                    let change = (value(goal) - before) * share;
                    if change.abs() > max { max.copysign(change) } else { change }
                }
                _ => 0.0,
            };
            self.set(signal, before + change);
        }
    }

    /// Recomputes the computed signals, in dependency order.
    pub fn settle(&mut self) {
        for &signal in &self.device.order {
            if let Some(Dynamics::Equals(value)) = &self.device.variables[signal].dynamics {
                self.set(signal, self.evaluate(value, NO_REQUEST));
            }
        }
    }

    /// Runs statements in order. Each sees the effects of those before it.
    pub fn run(&mut self, statements: &[Statement], request: Request) {
        self.settle();
        for statement in statements {
            match &statement.action {
                _ if !self.holds(&statement.guard, request) => continue,
                Action::Set { targets, index: place, value } => {
                    let Some(place) = index(self.evaluate(place, request), targets.len()) else { continue };
                    let signal = targets.start + place;
                    // Evaluating it would count a fault on what it reads as fired, though the result goes nowhere.
                    let value = if self.cx.is_pinned(self.plan.signals[signal]) {
                        0.0
                    } else {
                        self.evaluate(value, request)
                    };
                    self.set(signal, value);
                }
                Action::Store { buffer, place, value } => {
                    let (place, byte) = (self.evaluate(place, request), self.byte(value, request));
                    self.state.buffers.set(*buffer, place as usize, byte);
                }
                Action::Push { buffer, value } => {
                    let byte = self.byte(value, request);
                    self.state.buffers.write(*buffer, None, &[byte]);
                }
                Action::Pop { buffer, count } => {
                    let count = self.evaluate(count, request);
                    self.state.buffers.pop(*buffer, count as usize);
                }
                Action::Clear(buffer) => self.state.buffers.clear(*buffer),
                Action::Unmodelled(what) => self.cx.report_unmodelled(what, None),
                Action::Defaults => self.restore_defaults(true),
                Action::Reboot => self.state.progress.is_rebooting = true,
            }
            self.settle();
        }
    }

    /// Reacts to the signals' present values: changes mode, sends triggered messages, and updates timers and power.
    pub fn review(&mut self) {
        self.settle();
        if !self.cx.is_running() {
            return;
        }
        self.enter_modes();
        for &message in &self.plan.triggered {
            self.watch(message);
        }
        for (cycle, &timer) in self.device.cycles.iter().zip(&self.plan.timers) {
            let seconds =
                Some(self.evaluate(&cycle.seconds, NO_REQUEST)).filter(|it| it.is_finite() && *it > 0.0);
            let noted = seconds.map_or(0, f64::to_bits);
            match seconds {
                _ if std::mem::replace(&mut self.state.cells[cycle.cell], noted) == noted => {}
                Some(seconds) => self.cx.every(timer, period(seconds)),
                None => self.cx.cancel(timer),
            }
        }
        let watts =
            self.device.draw.as_ref().map_or(0.0, |draw| self.evaluate(draw, NO_REQUEST).clamp(0.0, 1e6));
        if watts.is_finite() && std::mem::replace(&mut self.state.progress.load, watts) != watts {
            self.cx.draw(watts);
        }
        if std::mem::take(&mut self.state.progress.is_rebooting) {
            self.cx.reboot_after_replying();
        }
    }

    fn enter_modes(&mut self) {
        let (Some(signal), Some(&timer)) = (self.device.mode, self.plan.timers.last()) else { return };
        for _ in 0..MAX_MODES_AT_ONCE {
            let wanted = index(self.get(signal), self.device.modes.len());
            let Some(entered) = wanted.filter(|_| wanted != self.state.progress.mode) else { return };
            let mode = &self.device.modes[entered];
            self.state.progress.mode = wanted;
            self.run(&mode.on_entry, NO_REQUEST);
            match &mode.next {
                Some((after, _)) => self.cx.after(timer, span(self.evaluate(after, NO_REQUEST))),
                None => self.cx.cancel(timer),
            }
        }
    }

    pub fn leave_mode(&mut self) {
        let next =
            self.state.progress.mode.take().and_then(|mode| self.device.modes.get(mode)?.next.as_ref());
        if let Some((signal, &(_, next))) = self.device.mode.zip(next) {
            self.set(signal, next as f64);
        }
    }

    fn watch(&mut self, place: usize) {
        let message = &self.device.messages[place];
        let (cell, now) = match message.trigger {
            Some(Trigger::GuardRises(cell)) => (cell, self.holds(&message.guard, NO_REQUEST).into()),
            Some(Trigger::SignalsChange(cell)) => (cell, self.digest(place)),
            None => return,
        };
        if std::mem::replace(&mut self.state.cells[cell], now) != now {
            self.send_unsolicited(place);
            // A rule that undoes its own condition is ready again at once.
            if matches!(message.trigger, Some(Trigger::GuardRises(_))) && now == 1 {
                self.state.cells[cell] = self.holds(&message.guard, NO_REQUEST).into();
            }
        }
    }

    /// A hash of the signals that a message carries, by which a change is detected.
    fn digest(&self, message: usize) -> u64 {
        let slots = self.device.messages[message].answer.iter().flat_map(|layout| &layout.slots);
        slots.fold(0, |digest: u64, slot| match slot.source {
            Source::Signal(signal) => mix(digest, self.get(signal)),
            _ => digest,
        })
    }
}
