//! The wall clock, and how well the loop keeps to it.

use std::time::Duration;

use flatbridge_models::Time;
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};

const MAX_RECORDED_TIME: Duration = Duration::from_secs(3600);

/// Bench time, read from the monotonic clock.
#[derive(Clone, Copy)]
pub struct Clock {
    /// A reading of the monotonic clock, and the bench time that goes with it.
    anchor: (Time, Time),
    is_held: bool,
}

pub fn monotonic() -> Time {
    Time::ZERO + Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

impl Clock {
    pub fn start(from: Time) -> Self {
        Self::anchored(monotonic(), from)
    }

    /// A clock that showed `time` at that reading of the monotonic clock.
    pub fn anchored(reading: Time, time: Time) -> Self {
        Self { anchor: (reading, time), is_held: false }
    }

    /// The monotonic clock's reading at bench time zero, in seconds.
    pub fn epoch(&self) -> f64 {
        self.anchor.0.seconds() - self.anchor.1.seconds()
    }

    /// Stops the clock at `time`, until it is started again.
    pub fn hold(&mut self, time: Time) {
        (self.anchor.1, self.is_held) = (time, true);
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn now(&self) -> Time {
        self.at(monotonic().0)
    }

    /// The bench time of a stamp that the kernel made.
    pub fn at(&self, monotonic_nanos: u64) -> Time {
        if self.is_held { self.anchor.1 } else { self.anchor.1 + (Time(monotonic_nanos) - self.anchor.0) }
    }

    pub fn monotonic_at(&self, time: Time) -> Time {
        self.anchor.0 + (time - self.anchor.1)
    }

    /// Shifts bench time, so that what was `from` is now `to`.
    pub fn jump(&mut self, from: Time, to: Time) {
        self.anchor = (self.monotonic_at(from), to);
    }

    /// Sets bench time back by `span` against the wall clock.
    pub fn slip(&mut self, span: Duration) {
        self.anchor.0 = self.anchor.0 + span;
    }
}

/// Distributions in nanoseconds, good to 1 %. Their bounds are fixed, so recording never allocates.
#[derive(Clone)]
pub struct Timing {
    /// From a tick's deadline to the loop waking for it.
    pub lateness: Histogram<u64>,
    /// From the loop waking to the end of the pass.
    pub cycle: Histogram<u64>,
    /// From when a reply was due to when its last byte was written.
    pub reply: Histogram<u64>,
    /// Ticks that had not begun when the next was due.
    pub overruns: u64,
    /// How often a front end's wires differed from the bench.
    pub stale: u64,
}

impl Default for Timing {
    fn default() -> Self {
        let empty = || {
            Histogram::new_with_max(MAX_RECORDED_TIME.as_nanos() as u64, 2).expect("these bounds are valid")
        };
        Self { lateness: empty(), cycle: empty(), reply: empty(), overruns: 0, stale: 0 }
    }
}

impl Timing {
    pub fn record_lateness(&mut self, span: Duration) {
        self.lateness.saturating_record(span.as_nanos() as u64);
    }

    pub fn record_cycle(&mut self, span: Duration) {
        self.cycle.saturating_record(span.as_nanos() as u64);
    }

    pub fn record_reply(&mut self, span: Duration) {
        self.reply.saturating_record(span.as_nanos() as u64);
    }

    pub fn merge(&mut self, other: &Self) {
        self.lateness += &other.lateness;
        self.cycle += &other.cycle;
        self.reply += &other.reply;
        self.overruns += other.overruns;
        self.stale += other.stale;
    }
}
