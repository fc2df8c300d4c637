//! Integer time, so that no rate ever drifts.

use core::ops::{Add, Sub};
use core::time::Duration;

use serde::{Deserialize, Serialize};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Nanoseconds since the bench started. It lasts 584 years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// The moment the bench starts.
    pub const ZERO: Self = Self(0);

    /// Seconds since the bench started.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A period as an exact fraction of nanoseconds.
///
/// Deadlines are computed from the cycle number and not added up, so even 3 Hz stays in phase for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    nanos: u64,
    cycles: u64,
}

impl Period {
    /// The period of a rate, which is taken to the nearest microhertz.
    pub fn from_hertz(hertz: f64) -> Self {
        Self::reduced(NANOS_PER_SECOND * 1_000_000, libm::round(hertz * 1e6) as u64)
    }

    /// One cycle in each `span`.
    pub fn from_duration(span: Duration) -> Self {
        Self::reduced(nanos(span), 1)
    }

    fn reduced(nanos: u64, cycles: u64) -> Self {
        let (nanos, cycles) = (nanos.max(1), cycles.max(1));
        let (mut divisor, mut rest) = (nanos, cycles);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self { nanos: nanos / divisor, cycles: cycles / divisor }
    }

    /// How long `count` cycles take, rounded down to a nanosecond.
    pub fn times(self, count: u64) -> Duration {
        let total = u128::from(count) * u128::from(self.nanos) / u128::from(self.cycles);
        Duration::from_nanos(u64::try_from(total).unwrap_or(u64::MAX))
    }

    /// How many whole cycles fit in `span`.
    pub fn cycles_in(self, span: Duration) -> u64 {
        (span.as_nanos() * u128::from(self.cycles) / u128::from(self.nanos)) as u64
    }

    /// Cycles per second.
    pub fn hertz(self) -> f64 {
        self.cycles as f64 * 1e9 / self.nanos as f64
    }

    /// Seconds per cycle.
    pub fn seconds(self) -> f64 {
        self.nanos as f64 / self.cycles as f64 / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_exact_after_a_century() {
        let century = 100 * 365 * 86_400;
        for hertz in [3, 64, 1000, 1024, 30_000] {
            let period = Period::from_hertz(hertz as f64);
            assert_eq!(period.times(hertz * century), Duration::from_secs(century));
            assert_eq!(period.cycles_in(Duration::from_secs(century)), hertz * century);
        }
    }

    #[test]
    fn a_rate_and_its_period_are_the_same() {
        assert_eq!(Period::from_hertz(64.0), Period::from_duration(Duration::from_micros(15_625)));
    }
}
