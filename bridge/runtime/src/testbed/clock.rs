//! How far a follower's clock is from the lead's.
//!
//! The lead's stamp was made somewhere within a round trip, so the middle is wrong by at most half of that. This bound
//! grows as the two crystals drift. A sample is taken if it is tighter, so a slow packet does no harm.

use std::time::Duration;

use flatbridge_models::Time;

/// The most that two crystals are taken to differ.
const DRIFT: f64 = 200e-6;

#[derive(Default)]
pub struct ClockEstimate {
    /// When the best sample came, by the monotonic clock, and its bound in seconds.
    best: Option<(Time, f64)>,
    /// How far that sample found this clock ahead, before it was corrected.
    pub offset: f64,
}

/// One round trip.
pub struct Exchange {
    /// When our packet left and the lead's came, by the monotonic clock.
    pub sent: Time,
    pub received: Time,
    /// How long the lead had ours.
    pub held: Duration,
    /// The lead's bench time as its packet left.
    pub stamp: Time,
}

impl ClockEstimate {
    /// In seconds. It is infinite before the first sample.
    pub fn uncertainty(&self, now: Time) -> f64 {
        self.best.map_or(f64::INFINITY, |(at, bound)| bound + (now - at).as_secs_f64() * DRIFT)
    }

    /// `own` is our bench time as the packet came. Returns what that should have been, if this sample knows better.
    pub fn take(&mut self, exchange: &Exchange, own: Time) -> Option<Time> {
        let span = exchange.received - exchange.sent;
        let half_trip = span.saturating_sub(exchange.held) / 2;
        let (bound, leads) =
            (half_trip.as_secs_f64() + span.as_secs_f64() * DRIFT, exchange.stamp + half_trip);
        let (offset, known) = (own.seconds() - leads.seconds(), self.uncertainty(exchange.received));
        // If the two cannot both be right, the lead's clock has slipped.
        (bound < known || offset.abs() > bound + known).then(|| {
            (self.best, self.offset) = (Some((exchange.received, bound)), offset);
            leads
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_true_offset_stays_within_the_stated_uncertainty(
            delays in prop::collection::vec((20u64..300_000, 20u64..300_000, 0u64..1000), 1..200),
            drift in -DRIFT * 0.99..DRIFT * 0.99,
        ) {
            let leads = |monotonic: Time| Time(7_000_000_000 + (monotonic.0 as f64 * (1.0 + drift)) as u64);
            let (mut estimate, mut now, mut correction) = (ClockEstimate::default(), Time::ZERO, 0);
            for (up, down, held) in delays {
                let [up, down, held] = [up, down, held].map(Duration::from_micros);
                let (sent, left) = (now, now + up + held);
                now = left + down;
                let exchange = Exchange { sent, received: now, held: leads(left) - leads(sent + up), stamp: leads(left) };
                if let Some(better) = estimate.take(&exchange, Time(now.0.wrapping_add(correction))) {
                    correction = better.0.wrapping_sub(now.0);
                }
                let error = Time(now.0.wrapping_add(correction)).seconds() - leads(now).seconds();
                prop_assert!(error.abs() <= estimate.uncertainty(now) + 1e-8);
            }
        }
    }

    #[test]
    fn a_slow_packet_is_ignored_and_a_slip_is_followed() {
        let ms = |count: u64| Time(count * 1_000_000);
        let trip = |sent, received, stamp| Exchange {
            sent: ms(sent),
            received: ms(received),
            held: Duration::ZERO,
            stamp: ms(stamp),
        };
        let mut estimate = ClockEstimate::default();
        assert_eq!(estimate.take(&trip(0, 2, 101), ms(2)), Some(ms(102)));
        assert_eq!(estimate.take(&trip(10, 210, 111), ms(310)), None);
        assert_eq!(estimate.take(&trip(300, 304, 352), ms(404)), Some(ms(354)));
    }
}
