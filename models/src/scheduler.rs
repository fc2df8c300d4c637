//! The event queue, and the rules for power, boot and timers that every host of a model follows.
//!
//! The bridge's engine and the `hal` rig each implement [`Host`], so a model behaves alike in both. Recordings
//! replay byte for byte only while the order of the side effects here stays the same.

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;
use core::mem;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Action, Context, Electrical, Model, Period, SignalId, Signals, Time, Timer};

/// No timer fires sooner than this, so a model that re-arms one at once cannot stop time.
pub const MIN_DELAY: Duration = Duration::from_micros(1);

/// What a [`Queue`] holds.
pub trait Task: Ord {
    fn is_tick(&self) -> bool;
}

/// Events in order of time. At one instant the tick comes first, so that all else sees fresh state; the rest
/// keep the order in which they were scheduled.
#[derive(Serialize, Deserialize)]
pub struct Queue<E: Task> {
    heap: BinaryHeap<Reverse<(Time, u64, E)>>,
    scheduled: u64,
}

impl<E: Task> Default for Queue<E> {
    fn default() -> Self {
        Self { heap: BinaryHeap::new(), scheduled: 0 }
    }
}

impl<E: Task> Queue<E> {
    /// Makes room for this many more events, so that scheduling them does not allocate.
    pub fn reserve(&mut self, events: usize) {
        self.heap.reserve(events);
    }

    pub fn schedule(&mut self, time: Time, event: E) {
        self.scheduled += 1;
        let sequence = if event.is_tick() { 0 } else { self.scheduled };
        self.heap.push(Reverse((time, sequence, event)));
    }

    pub fn cancel(&mut self, mut is_unwanted: impl FnMut(&E) -> bool) {
        self.heap.retain(|Reverse((_, _, event))| !is_unwanted(event));
    }

    pub fn next_time(&self) -> Option<Time> {
        self.heap.peek().map(|Reverse((time, ..))| *time)
    }

    /// Takes the next event, if it is due at or before `until`.
    pub fn pop_due(&mut self, until: Time) -> Option<(Time, E)> {
        if self.next_time()? > until {
            return None;
        }
        self.heap.pop().map(|Reverse((time, _, event))| (time, event))
    }
}

/// A unit's place in the state diagram of [`Model`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    Unpowered,
    Booting,
    Running,
}

impl Life {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unpowered => "unpowered",
            Self::Booting => "booting",
            Self::Running => "running",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum TimerState {
    #[default]
    Idle,
    Once(Time),
    /// Due `cycle` periods after `since`.
    Repeating {
        period: Period,
        since: Time,
        cycle: u64,
    },
}

/// The parts of a unit's state that the scheduler changes, wherever the host keeps them.
pub struct UnitMut<'a> {
    pub life: &'a mut Life,
    pub timers: &'a mut [TimerState],
    /// Watts that the model draws above idle.
    pub load: &'a mut f64,
}

/// Whatever runs models. It supplies the methods down to [`on_repeat`](Self::on_repeat), and gets the rest,
/// none of which allocates.
pub trait Host {
    /// Identifies one of the host's units.
    type Unit: Copy;

    fn now(&self) -> Time;

    fn signals_mut(&mut self) -> &mut Signals;

    fn unit_mut(&mut self, unit: Self::Unit) -> UnitMut<'_>;

    /// The unit's electrical declaration and its first signal, unless it is pure physics.
    fn electrical(&self, unit: Self::Unit) -> Option<(&Electrical, SignalId)>;

    /// Calls the unit's model, then does what it asked for.
    fn call(&mut self, unit: Self::Unit, method: impl FnOnce(&mut dyn Model, &mut Context));

    /// Queues an event, on which the host must call [`boot`](Self::boot).
    fn schedule_boot(&mut self, unit: Self::Unit, due: Time);

    /// Queues an event, on which the host must call [`fire`](Self::fire).
    fn schedule_timer(&mut self, unit: Self::Unit, timer: usize, due: Time);

    /// Removes that event from the queue.
    fn cancel_timer(&mut self, unit: Self::Unit, timer: usize);

    /// Removes the unit's boot, timer and reboot events, and drops whatever it has not yet sent.
    fn cancel_pending(&mut self, unit: Self::Unit);

    /// Watts that a fault adds to the unit's draw.
    fn extra_watts(&self, _unit: Self::Unit) -> f64 {
        0.0
    }

    /// A repeating timer is about to fire, and is next due at this time.
    fn on_repeat(&mut self, _next_due: Time) {}

    /// Switches the unit on or off, and returns whether that was a change.
    fn switch_power(&mut self, unit: Self::Unit, is_on: bool) -> bool {
        match (*self.unit_mut(unit).life, is_on) {
            (Life::Unpowered, true) => self.reboot(unit, None),
            (Life::Booting | Life::Running, false) => self.stop(unit, Life::Unpowered),
            (Life::Unpowered, false) | (Life::Booting | Life::Running, true) => return false,
        }
        true
    }

    /// Stops the unit, and boots it after `boot_time`, or else its declared boot time.
    fn reboot(&mut self, unit: Self::Unit, boot_time: Option<Duration>) {
        // A model that reboots as soon as it has booted must not stop time.
        let min_delay = if *self.unit_mut(unit).life == Life::Running { MIN_DELAY } else { Duration::ZERO };
        self.stop(unit, Life::Booting);
        let declared = self.electrical(unit).map(|(electrical, _)| electrical.boot_time);
        let delay = boot_time.or(declared).unwrap_or_default().max(min_delay);
        self.schedule_boot(unit, self.now() + delay);
    }

    /// Ends whatever the unit was doing, and leaves it in the state `next`.
    fn stop(&mut self, unit: Self::Unit, next: Life) {
        let before = mem::replace(self.unit_mut(unit).life, next);
        if before == Life::Running {
            self.call(unit, |model, cx| model.halt(cx));
        }
        if before != Life::Unpowered {
            self.unit_mut(unit).timers.fill(TimerState::Idle);
            self.cancel_pending(unit);
        }
        self.set_load(unit, 0.0);
    }

    /// The unit's boot time has passed.
    fn boot(&mut self, unit: Self::Unit) {
        *self.unit_mut(unit).life = Life::Running;
        self.call(unit, |model, cx| model.boot(cx));
    }

    /// Has the unit draw `watts` above idle.
    fn set_load(&mut self, unit: Self::Unit, watts: f64) {
        *self.unit_mut(unit).load = watts;
        self.publish_draw(unit);
    }

    /// Updates the unit's `powered` and `power_draw` signals.
    fn publish_draw(&mut self, unit: Self::Unit) {
        let Some((&electrical, first_signal)) = self.electrical(unit) else { return };
        let state = self.unit_mut(unit);
        let (has_power, load) = (*state.life != Life::Unpowered, *state.load);
        let draw = if has_power { electrical.idle_power + load + self.extra_watts(unit) } else { 0.0 };
        let signals = self.signals_mut();
        signals.set(electrical.powered.id(first_signal), has_power.into());
        signals.set(electrical.power_draw.id(first_signal), draw);
    }

    /// The timer is due. A repeating one is re-armed before the call, so that the model can cancel it.
    fn fire(&mut self, unit: Self::Unit, timer: usize) {
        let state = mem::take(&mut self.unit_mut(unit).timers[timer]);
        if let TimerState::Repeating { period, since, cycle } = state {
            self.arm(unit, timer, TimerState::Repeating { period, since, cycle: cycle + 1 });
            self.on_repeat(since + period.times(cycle + 1));
        }
        self.call(unit, |model, cx| model.timer(cx, Timer(timer)));
    }

    /// Sets the timer, in place of whatever it was set to.
    fn arm(&mut self, unit: Self::Unit, timer: usize, state: TimerState) {
        let before = mem::replace(&mut self.unit_mut(unit).timers[timer], state);
        if !matches!(before, TimerState::Idle) {
            self.cancel_timer(unit, timer);
        }
        let due = match state {
            TimerState::Idle => return,
            TimerState::Once(due) => due,
            TimerState::Repeating { period, since, cycle } => since + period.times(cycle),
        };
        self.schedule_timer(unit, timer, due.max(self.now() + MIN_DELAY));
    }

    /// Carries out an action on a timer or on the power draw. Frames and reboots are left to the host.
    fn apply(&mut self, unit: Self::Unit, action: &Action) {
        let now = self.now();
        match *action {
            Action::After(Timer(timer), delay) => self.arm(unit, timer, TimerState::Once(now + delay)),
            Action::Every(Timer(timer), period) => {
                self.arm(unit, timer, TimerState::Repeating { period, since: now, cycle: 1 })
            }
            Action::Cancel(Timer(timer)) => self.arm(unit, timer, TimerState::Idle),
            Action::Draw(watts) => self.set_load(unit, watts),
            Action::Send(..)
            | Action::Reply(..)
            | Action::Command(..)
            | Action::Unmodelled(..)
            | Action::SetBaud(_)
            | Action::Call(..)
            | Action::Reboot(_)
            | Action::RebootAfterReplying => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: char = 't';

    impl Task for char {
        fn is_tick(&self) -> bool {
            *self == TICK
        }
    }

    #[test]
    fn ties_go_to_the_tick_and_then_to_the_earliest_scheduled() {
        let mut queue = Queue::default();
        for event in ['b', 'a', TICK] {
            queue.schedule(Time(5), event);
        }
        queue.schedule(Time(6), 'c');
        let due: Vec<_> = core::iter::from_fn(|| queue.pop_due(Time(5))).map(|due| due.1).collect();
        assert_eq!(due, [TICK, 'b', 'a']);
    }
}
