//! Ties a front end's clock to bench time.
//!
//! A ping is taken to reach the bridge halfway through its round trip. The quickest of each few is the least disturbed,
//! and it steers the tie gently, so that the time between two edges stays the crystal's.

use std::time::Duration;

use flatbridge_models::Time;

const PINGS_KEPT: usize = 8;
const WINDOW: u32 = 16;
/// The share of an error that is taken out after each window. The rate's gain damps the loop critically.
const GAIN: f64 = 0.1;
const RATE_GAIN: f64 = GAIN * GAIN / 4.0;
/// Far beyond any crystal.
const MAX_RATE_ERROR: f64 = 1e-3;
/// An error of this many microseconds beyond the round trip means that bench time has jumped or stood still.
const JUMP: f64 = 2000.0;
const WRAP: f64 = (1u64 << 32) as f64;

/// One instant by both clocks. The chip's is in microseconds.
#[derive(Clone, Copy)]
struct Sample {
    bench: Time,
    chip: f64,
    round_trip: u32,
}

#[derive(Default)]
pub struct ClockTie {
    pings: [Option<(u8, Time)>; PINGS_KEPT],
    anchor: Option<Sample>,
    /// How much faster the chip's clock runs.
    rate: f64,
    quickest: Option<Sample>,
    samples: u32,
}

/// The same chip time, within half a wrap of zero.
fn wrapped(microseconds: f64) -> f64 {
    microseconds - WRAP * (microseconds / WRAP).round()
}

fn microseconds(from: Time, to: Time) -> f64 {
    to.0.wrapping_sub(from.0) as i64 as f64 / 1e3
}

impl ClockTie {
    pub fn note_ping(&mut self, ping: u8, now: Time) {
        self.pings[usize::from(ping) % PINGS_KEPT] = Some((ping, now));
    }

    pub fn take_sample(&mut self, ping: u8, sent_at: u32, answered_at: u32) {
        let Some((_, bench)) = self.pings[usize::from(ping) % PINGS_KEPT].take_if(|kept| kept.0 == ping)
        else {
            return;
        };
        let round_trip = answered_at.wrapping_sub(sent_at);
        // The chip's readings are rounded down, by about as much as they are late.
        let sample = Sample { bench, chip: f64::from(sent_at) + f64::from(round_trip) / 2.0, round_trip };
        let error_of = |tie: &Self, sample: Sample| Some(wrapped(sample.chip - tie.predict(sample.bench)?));
        if error_of(self, sample).is_none_or(|error| error.abs() > JUMP + f64::from(round_trip)) {
            (self.quickest, self.samples) = (None, 0);
        }
        let quickest = self.quickest.filter(|it| it.round_trip < round_trip).unwrap_or(sample);
        (self.quickest, self.samples) = (Some(quickest), self.samples.wrapping_add(1));
        if self.samples <= WINDOW {
            self.anchor = Some(quickest);
        }
        if self.samples.is_multiple_of(WINDOW) {
            let error = error_of(self, quickest).unwrap_or(0.0);
            let window = f64::from(WINDOW * flatbridge_link::PING_INTERVAL);
            self.rate = (self.rate + RATE_GAIN * error / window).clamp(-MAX_RATE_ERROR, MAX_RATE_ERROR);
            (self.anchor, self.quickest) =
                (Some(Sample { chip: quickest.chip - (1.0 - GAIN) * error, ..quickest }), None);
        }
    }

    fn predict(&self, time: Time) -> Option<f64> {
        self.anchor.map(|anchor| anchor.chip + microseconds(anchor.bench, time) * (1.0 + self.rate))
    }

    pub fn round_trip(&self) -> Duration {
        Duration::from_micros(self.anchor.map_or(0, |anchor| anchor.round_trip.into()))
    }

    pub fn chip_time(&self, time: Time) -> Option<u32> {
        Some(self.predict(time)?.round() as i64 as u32)
    }

    /// The bench time of a stamp that the chip made shortly before `now`.
    pub fn bench_time(&self, stamp: u32, now: Time) -> Option<Time> {
        let age = wrapped(self.predict(now)? - f64::from(stamp));
        Some(Time(now.0.saturating_sub((age * 1e3) as u64)))
    }
}

#[cfg(test)]
mod tests {
    use flatbridge_models::Rng;

    use super::*;

    /// A crystal that is 50 ppm fast, and whose count wraps around after a second.
    fn chip(microseconds: f64) -> u32 {
        (WRAP - 1e6 + microseconds * (1.0 + 50e-6)) as u64 as u32
    }

    /// Each way takes 200 µs, and up to `jitter` more. Returns the error in microseconds.
    fn error_after(tie: &mut ClockTie, pings: std::ops::Range<u64>, jitter: f64, bench_offset: u64) -> i32 {
        let (mut rng, end) = (Rng::new(1, "link"), pings.end * 5000);
        for ping in pings {
            let [out, back] = [0; 2].map(|_| 200.0 + jitter * rng.uniform());
            let sent = ping as f64 * 5000.0;
            tie.note_ping(ping as u8, Time(((sent + out) * 1e3) as u64 + bench_offset));
            tie.take_sample(ping as u8, chip(sent), chip(sent + out + back));
        }
        tie.chip_time(Time(end * 1000 + bench_offset)).unwrap().wrapping_sub(chip(end as f64)) as i32
    }

    #[test]
    fn it_follows_a_crystal_that_is_off_and_a_jump_in_bench_time() {
        let mut tie = ClockTie::default();
        assert_eq!(tie.chip_time(Time::ZERO), None);
        assert!(error_after(&mut tie, 0..4000, 0.0, 0).abs() <= 1);
        let stamped = tie.bench_time(chip(19_999_000.0), Time(20_000_000_000)).unwrap();
        assert!(stamped.0.abs_diff(19_999_000_000) <= 1500, "{stamped:?}");
        assert!(error_after(&mut tie, 4000..4002, 0.0, 7_000_000_000).abs() <= 1);
    }

    #[test]
    fn a_millisecond_of_jitter_leaves_a_tenth_of_that_as_error() {
        assert!(error_after(&mut ClockTie::default(), 0..4000, 1000.0, 0).abs() <= 100);
    }
}
