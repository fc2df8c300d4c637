//! Discrete lines, and the signals that every port publishes about itself.

use std::time::Duration;

use flatbridge_models::scheduler::TimerState;
use flatbridge_models::{Context, SignalId, Time};
use serde::{Deserialize, Serialize};

use super::layout::{Endpoint, Role};
use super::queue::Task;
use super::state::{Life, Mode};
use super::{Pass, PortId};

const LOAD_WINDOW: Duration = Duration::from_millis(250);
/// Edges that may be waiting for the engine to reach their time, on one line.
pub const MAX_PENDING_EDGES: usize = 128;

/// What an output line does. The driver knows which voltage is active.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Drive {
    Inactive,
    Active,
    Released,
}

/// A bus controller's state, in CAN's words. Other buses are only ever active or down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BusState {
    #[default]
    Active,
    Warning,
    Passive,
    BusOff,
    Down,
}

impl BusState {
    pub const NAMES: [&str; 5] = ["active", "warning", "passive", "bus-off", "down"];
}

impl Pass<'_> {
    fn is_true(&self, signal: SignalId) -> bool {
        self.state.signals.get(signal) != 0.0
    }

    pub(super) fn is_active(&self, port: PortId) -> bool {
        self.is_true(self.layout.ports[port].active)
    }

    /// Updates whether a port is driven, which needs power for both the flight computer and a unit on the port.
    pub(super) fn update_activity(&mut self, port: PortId) {
        let layout = &self.layout.ports[port];
        if layout.remote.is_some() {
            return;
        }
        // A real unit with no address talks straight to the flight computer on a shared bus, so we must let go of it.
        let needs_port =
            |endpoint: Endpoint| match (self.mode(endpoint.unit).is_real(), self.real_side(endpoint.unit)) {
                (true, Some(real)) => {
                    real.port.is_some()
                        || self.layout.link(endpoint).address.is_some()
                        || self.is_sending(endpoint.unit)
                }
                _ => self.state.units[endpoint.unit].status.life != Life::Unpowered,
            };
        let has_users =
            layout.faces_real_units || layout.channels.is_empty() || layout.endpoints().any(needs_port);
        let has_power = has_users && layout.unit_powered.is_none_or(|powered| self.is_true(powered));
        let is_active = has_power && layout.sense.is_none_or(|sense| self.is_true(sense));
        self.state.signals.set(layout.active, is_active.into());
        match layout.role {
            Role::Input { .. } => self.take_edge(port, self.state.ports[port].input_level),
            Role::Output { level, .. } => self.drive(port, self.is_true(level)),
            Role::Traffic { .. } | Role::Target { .. } | Role::Controller | Role::Tachometer { .. } => {}
        }
    }

    pub(super) fn schedule_edge(&mut self, port: PortId, level: bool, time: Time) {
        let state = &mut self.state.ports[port];
        if state.pending_edges == MAX_PENDING_EDGES {
            state.counters.overflows += 1;
            return;
        }
        state.pending_edges += 1;
        state.last_edge = time.max(self.state.now).max(state.last_edge);
        self.state.queue.schedule(state.last_edge, Task::Edge { port, level });
    }

    pub(super) fn reach_edge(&mut self, port: PortId, level: bool) {
        self.state.ports[port].pending_edges -= 1;
        self.take_edge(port, level);
    }

    /// A line from a flight computer that is off means nothing, and reads as inactive.
    pub(super) fn take_edge(&mut self, port: PortId, sensed: bool) {
        let Role::Input { level, changed_at, drives } = self.layout.ports[port].role else { return };
        self.state.ports[port].input_level = sensed;
        let faults = self.state.ports[port].faults;
        let value = faults.apply(sensed && self.is_active(port) && !faults.is_cut);
        if value != self.is_true(level) {
            self.state.ports[port].counters.frames_in += 1;
            self.state.signals.set(changed_at, self.state.now.seconds());
            self.state.signals.set(level, value.into());
            if let Some(follower) = drives {
                self.overwrite(follower, value.into());
            }
        }
    }

    /// Takes an edge now, though it came at `time`.
    pub(super) fn take_past_edge(&mut self, port: PortId, sensed: bool, time: Time) {
        let Role::Input { level, changed_at, .. } = self.layout.ports[port].role else { return };
        let before = self.is_true(level);
        self.take_edge(port, sensed);
        if self.is_true(level) != before {
            self.state.signals.set(changed_at, time.min(self.state.now).seconds());
        }
        self.deliver_events();
    }

    /// When an output line will next go active and for how long, if its unit can foresee that and no fault is on the line.
    pub(super) fn next_pulse(&mut self, port: PortId) -> Option<(Time, Duration)> {
        let Role::Output { source: Some(source), pulse, .. } = self.layout.ports[port].role else {
            return None;
        };
        let unit = self.layout.owner(source).filter(|&unit| self.mode(unit) == Mode::Virtual)?;
        let faults = self.state.ports[port].faults;
        let is_sound = !faults.is_cut && faults.apply(true) && !faults.apply(false);
        if !is_sound
            || !self.is_active(port)
            || self.state.signals.is_pinned(source)
            || self.state.transient.are_models_frozen
        {
            return None;
        }
        let (state, wiring, mut found) = (&mut *self.state, &self.layout.units[unit].wiring, None);
        let rng = &mut state.units[unit].rng;
        let cx = Context::new(state.now, true, wiring, &mut state.signals, rng, self.outbox.as_mut()?);
        self.models[unit].pulses(&cx, &mut |own| {
            found = found.or((own.signal.id(wiring.first_signal) == source).then_some(own));
        });
        let due = match *state.units[unit].timers.get(found?.timer.0)? {
            TimerState::Idle => return None,
            TimerState::Once(due) => due,
            TimerState::Repeating { period, since, cycle } => since + period.times(cycle),
        };
        Some((due, pulse.unwrap_or(found?.width)))
    }

    pub(super) fn follow_source(&mut self, port: PortId, value: bool) {
        let Role::Output { level, pulse, .. } = self.layout.ports[port].role else { return };
        if value || pulse.is_none() {
            self.state.signals.set(level, value.into());
        }
    }

    pub(super) fn follow_level(&mut self, port: PortId, value: bool) {
        if let (Role::Output { pulse: Some(width), .. }, true) = (&self.layout.ports[port].role, value) {
            self.state.queue.cancel(|&task| task == Task::PulseEnd { port });
            self.state.queue.schedule(self.state.now + *width, Task::PulseEnd { port });
        }
        self.drive(port, value);
    }

    pub(super) fn end_pulse(&mut self, port: PortId) {
        if let Role::Output { level, .. } = self.layout.ports[port].role {
            self.state.signals.set(level, 0.0);
        }
    }

    fn drive(&mut self, port: PortId, value: bool) {
        let faults = self.state.ports[port].faults;
        let wanted = match (self.is_active(port) && !faults.is_cut, faults.apply(value)) {
            (false, _) => Drive::Released,
            (true, true) => Drive::Active,
            (true, false) => Drive::Inactive,
        };
        let state = &mut self.state.ports[port];
        if state.driven == Some(wanted) {
            return;
        }
        // Missed interrupts must not arrive in a burst. A level that still holds is driven once we have caught up.
        if self.is_late && wanted == Drive::Active {
            state.counters.late += 1;
            self.state.has_deferred_lines = true;
            return;
        }
        state.driven = Some(wanted);
        state.counters.frames_out += 1;
        self.out.drive(port, wanted, self.state.now);
    }

    pub(super) fn drive_deferred_lines(&mut self) {
        if std::mem::take(&mut self.state.has_deferred_lines) {
            (self.is_late, self.was_behind) = (false, true);
            for port in self.layout.ports.ids() {
                self.update_activity(port);
            }
        }
    }

    pub(super) fn publish_condition(&mut self, port: PortId, bus_state: BusState, error_count: u64) {
        if let Role::Traffic { state, errors, .. } = self.layout.ports[port].role {
            self.state.signals.set(state, (bus_state as u8).into());
            self.state.signals.set(errors, error_count as f64);
        }
    }

    /// Runs on each tick, after the units.
    pub(super) fn update_port_signals(&mut self) {
        let window = self.state.now - self.state.load_since;
        if window >= LOAD_WINDOW {
            self.state.load_since = self.state.now;
        }
        for (port, layout) in self.layout.ports.entries() {
            match layout.role {
                Role::Traffic { load, .. } if window >= LOAD_WINDOW => {
                    let [inward, outward] = std::mem::take(&mut self.state.ports[port].busy);
                    let busy = if layout.is_shared_wire() { inward + outward } else { inward.max(outward) };
                    self.state.signals.set(load, busy.div_duration_f64(window).min(1.0));
                }
                Role::Tachometer { frequency, speed, pulses_per_radian } => {
                    let hertz = self.state.signals.reported(speed).abs() * pulses_per_radian;
                    self.state.signals.set(frequency, if self.is_active(port) { hertz } else { 0.0 });
                }
                Role::Traffic { .. }
                | Role::Target { .. }
                | Role::Controller
                | Role::Input { .. }
                | Role::Output { .. } => {}
            }
        }
    }
}
