//! Every signal's recent past, for plots. The loop writes it on bench time, and any thread may read it without waiting.
//!
//! There are three rings of rows, each coarser and longer than the last. A row is a real sample, with the least and the
//! most that was sampled since the row before it. A reader checks afterwards that its rows were not overwritten.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use flatbridge_models::{SignalId, Signals, Time};

/// Each ring's time between rows, and how many it keeps: 30 s, 5 min and 100 min.
const RINGS: [(Duration, usize); 3] =
    [(Duration::from_millis(50), 600), (Duration::from_secs(1), 300), (Duration::from_secs(20), 300)];
/// A bench with more signals than this keeps fewer rows, further apart.
const SIGNALS_AT_FULL_RATE: usize = 1000;

/// The others are kept as their distance from the truth, which needs fewer bits.
#[derive(Default)]
struct Cell {
    truth: [AtomicU32; 2],
    distances: [AtomicU32; 3],
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub truth: f64,
    pub reported: f64,
    /// Of the truth and the reported value, since the row before.
    pub least: f64,
    pub most: f64,
}

impl Cell {
    fn store(&self, Reading { truth, reported, least, most }: Reading) {
        self.truth[0].store(truth.to_bits() as u32, Relaxed);
        self.truth[1].store((truth.to_bits() >> 32) as u32, Relaxed);
        for (distance, value) in self.distances.iter().zip([reported, least, most]) {
            distance.store(((value - truth) as f32).to_bits(), Relaxed);
        }
    }

    fn load(&self) -> Reading {
        let [low, high] = self.truth.each_ref().map(|half| u64::from(half.load(Relaxed)));
        let truth = f64::from_bits(high << 32 | low);
        let [reported, least, most] =
            self.distances.each_ref().map(|it| truth + f64::from(f32::from_bits(it.load(Relaxed))));
        Reading { truth, reported, least, most }
    }
}

struct Ring {
    period: Duration,
    times: Box<[AtomicU64]>,
    cells: Box<[Cell]>,
    /// How many rows were ever written, and the number of the first since the latest restore.
    written: AtomicU64,
    first: AtomicU64,
}

pub struct History {
    rings: [Ring; 3],
    signals: usize,
    restores: AtomicU64,
}

pub struct Row {
    pub time: Time,
    pub readings: Vec<Reading>,
}

impl Ring {
    /// The oldest row that is safe to read. The one before it may be in the middle of being overwritten.
    fn oldest(&self, written: u64) -> u64 {
        self.first.load(Relaxed).max((written + 1).saturating_sub(self.times.len() as u64))
    }

    fn read(&self, width: usize, chosen: &[SignalId], is_wanted: impl Fn(Time) -> bool) -> Vec<Row> {
        let written = self.written.load(Acquire);
        let read = |number: u64| {
            let slot = (number % self.times.len() as u64) as usize;
            let time = Some(Time(self.times[slot].load(Relaxed))).filter(|&time| is_wanted(time))?;
            Some((
                number,
                Row {
                    time,
                    readings: chosen.iter().map(|id| self.cells[slot * width + id.0].load()).collect(),
                },
            ))
        };
        let rows: Vec<_> = (self.oldest(written)..written).filter_map(read).collect();
        fence(Acquire);
        let oldest = self.oldest(self.written.load(Relaxed));
        rows.into_iter().filter(|row| row.0 >= oldest).map(|row| row.1).collect()
    }
}

impl History {
    pub fn new(signals: usize) -> (Arc<Self>, Writer) {
        let thinning = signals.div_ceil(SIGNALS_AT_FULL_RATE).clamp(1, 100);
        let rings = RINGS.map(|(period, rows)| {
            let rows = rows / thinning + 2;
            let cells: Box<[Cell]> = (0..rows * signals).map(|_| Cell::default()).collect();
            // Touches every page now, so that the real-time thread never faults on one.
            cells.iter().for_each(|cell| cell.truth[0].store(1, Relaxed));
            let times = (0..rows).map(|_| AtomicU64::new(0)).collect();
            Ring { period: period * thinning as u32, times, cells, written: 0.into(), first: 0.into() }
        });
        let history = Arc::new(Self { rings, signals, restores: 0.into() });
        let ranges = [(); 3].map(|()| vec![NO_RANGE; signals]);
        (history.clone(), Writer { history, due: [Time::ZERO; 3], ranges })
    }

    /// It goes up whenever the past is forgotten.
    pub fn restores(&self) -> u64 {
        self.restores.load(Acquire)
    }

    /// The rows after `since`, oldest first, each from the finest ring that reaches back to it.
    pub fn read(&self, chosen: &[SignalId], since: Option<Time>) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        for ring in &self.rings {
            let before = rows.first().map(|row| row.time);
            let is_wanted = |time| Some(time) > since && before.is_none_or(|before| time < before);
            rows.splice(..0, ring.read(self.signals, chosen, is_wanted));
        }
        rows
    }
}

const NO_RANGE: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);

pub struct Writer {
    history: Arc<History>,
    due: [Time; 3],
    /// For each ring and signal: the least and the most since its last row.
    ranges: [Vec<(f64, f64)>; 3],
}

impl Writer {
    pub fn sample(&mut self, time: Time, signals: &Signals) {
        if time < self.due[0] {
            return;
        }
        for ((ring, due), ranges) in self.history.rings.iter().zip(&mut self.due).zip(&mut self.ranges) {
            let values = |place| (signals.get(SignalId(place)), signals.reported(SignalId(place)));
            for (place, range) in ranges.iter_mut().enumerate() {
                let (truth, reported) = values(place);
                *range = (range.0.min(truth).min(reported), range.1.max(truth).max(reported));
            }
            if time < *due {
                continue;
            }
            let (number, period) = (ring.written.load(Relaxed), ring.period.as_nanos() as u64);
            let slot = (number % ring.times.len() as u64) as usize;
            fence(Release);
            ring.times[slot].store(time.0, Relaxed);
            for (place, (cell, range)) in ring.cells[slot * ranges.len()..].iter().zip(ranges).enumerate() {
                let ((truth, reported), (least, most)) = (values(place), std::mem::replace(range, NO_RANGE));
                cell.store(Reading { truth, reported, least, most });
            }
            ring.written.store(number + 1, Release);
            *due = Time((time.0 - time.0 % period).saturating_add(period));
        }
    }

    /// A checkpoint may be of another run, so nothing from before a restore is its past.
    pub fn begin_afresh(&mut self, time: Time, signals: &Signals) {
        for (ring, ranges) in self.history.rings.iter().zip(&mut self.ranges) {
            ring.first.store(ring.written.load(Relaxed), Relaxed);
            ranges.fill(NO_RANGE);
        }
        self.history.restores.fetch_add(1, Release);
        self.due = [Time::ZERO; 3];
        self.sample(time, signals);
    }
}
