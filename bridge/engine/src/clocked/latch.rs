//! A unit holds still while a front end sends its bytes, as a chip latches its registers for a read.
//!
//! Otherwise a sample or a flag that came between the preview and the report would be lost unread. The unit's steps, timers
//! and polls wait, and it catches up as soon as the read is over.

use std::time::Duration;

use flatbridge_models::scheduler::Host;
use serde::{Deserialize, Serialize};

use crate::{Pass, PortId, UnitId};

/// A controller that never ends its read must not stop a unit. The latch ends on the first tick after this.
const MAX_LATCH: Duration = Duration::from_millis(50);

/// The work that a latched unit has put off.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deferred {
    port: PortId,
    ticks: u64,
    /// A bit for each timer. Any beyond these fires on time.
    timers: u64,
}

fn bit_of(timer: usize) -> u64 {
    1u64.unbounded_shl(timer as u32)
}

impl Pass<'_> {
    pub(crate) fn latch(&mut self, port: PortId, address: u32) {
        self.state.ports[port].latched_until = Some(self.state.now + MAX_LATCH);
        for endpoint in self.layout.ports[port].endpoints() {
            if self.would_answer(port, endpoint, address) {
                self.state.units[endpoint.unit].deferred.get_or_insert(Deferred {
                    port,
                    ticks: 0,
                    timers: 0,
                });
            }
        }
    }

    pub(super) fn unlatch(&mut self, port: PortId) {
        if self.state.ports[port].latched_until.take().is_none() {
            return;
        }
        for endpoint in self.layout.ports[port].endpoints() {
            let unit = endpoint.unit;
            let Some(Deferred { ticks, .. }) = self.state.units[unit].deferred.filter(|it| it.port == port)
            else {
                continue;
            };
            if ticks > 0 {
                self.step(unit, self.layout.tick.seconds() * ticks as f64);
            }
            // One timer's call may cancel another.
            for timer in 0..self.state.units[unit].timers.len() {
                if self.take_deferred_timer(unit, timer) {
                    self.fire(unit, timer);
                }
            }
            self.state.units[unit].deferred = None;
            if let Some(answer) = self.state.reals[unit].deferred_poll.take() {
                self.take_poll(unit, Some(&answer));
            }
        }
    }

    /// Ends the latches that have lasted too long. Returns whether any is left.
    pub(crate) fn expire_latches(&mut self) -> bool {
        let mut is_any_left = false;
        for port in self.layout.ports.ids() {
            match self.state.ports[port].latched_until {
                Some(until) if until <= self.state.now => self.unlatch(port),
                latch => is_any_left |= latch.is_some(),
            }
        }
        is_any_left
    }

    /// Returns false if the unit is not latched.
    pub(crate) fn defer_step(&mut self, unit: UnitId, ticks: u64) -> bool {
        self.state.units[unit].deferred.as_mut().map(|deferred| deferred.ticks += ticks).is_some()
    }

    pub(crate) fn fire_or_defer(&mut self, unit: UnitId, timer: usize) {
        match &mut self.state.units[unit].deferred {
            Some(deferred) if bit_of(timer) != 0 => deferred.timers |= bit_of(timer),
            _ => self.fire(unit, timer),
        }
    }

    /// Returns whether the timer was waiting for the latch to end.
    pub(crate) fn take_deferred_timer(&mut self, unit: UnitId, timer: usize) -> bool {
        self.state.units[unit].deferred.as_mut().is_some_and(|deferred| {
            let waiting = deferred.timers & bit_of(timer);
            deferred.timers ^= waiting;
            waiting != 0
        })
    }
}
