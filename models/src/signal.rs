//! Named values that models share.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::{Index, IndexMut, RangeInclusive};

use serde::{Deserialize, Serialize};

/// A type that a signal can have. All are stored as `f64`, which holds each of them exactly.
pub trait Scalar: Copy {
    /// As stored.
    fn to_raw(self) -> f64;
    /// From the store.
    fn from_raw(raw: f64) -> Self;
}

impl Scalar for f64 {
    fn to_raw(self) -> f64 {
        self
    }
    fn from_raw(raw: f64) -> Self {
        raw
    }
}

impl Scalar for bool {
    fn to_raw(self) -> f64 {
        self.into()
    }
    fn from_raw(raw: f64) -> Self {
        raw != 0.0
    }
}

impl Scalar for u32 {
    fn to_raw(self) -> f64 {
        self.into()
    }
    fn from_raw(raw: f64) -> Self {
        raw as Self
    }
}

/// A model's handle on one of its own signals.
#[derive(Clone, Copy, Debug)]
pub struct Signal<T = f64>(pub(crate) usize, pub(crate) PhantomData<T>);

impl<T> Signal<T> {
    /// Where this signal is in the bench, given where its unit's first signal is.
    pub fn id(self, first: SignalId) -> SignalId {
        SignalId(first.0 + self.0)
    }
}

/// A signal's place in the whole bench. A checkpoint knows this type by name, and renumbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SignalId(pub usize);

/// One `T` for each signal of a bench. A checkpoint knows this type by name, and matches its items to signals by theirs.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PerSignal<T>(pub Vec<T>);

impl<T> Index<SignalId> for PerSignal<T> {
    type Output = T;

    fn index(&self, id: SignalId) -> &T {
        &self.0[id.0]
    }
}

impl<T> IndexMut<SignalId> for PerSignal<T> {
    fn index_mut(&mut self, id: SignalId) -> &mut T {
        &mut self.0[id.0]
    }
}

/// The type of a signal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SignalKind {
    /// A quantity.
    Real,
    /// A count.
    Integer,
    /// True or false.
    Bool,
    /// One of these words, stored as its index.
    Choice(Vec<String>),
}

/// Everything that is declared about a signal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignalSpec {
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: SignalKind,
    /// Its SI symbol, or empty.
    pub unit: String,
    /// What it means.
    pub doc: String,
    /// The values that a user may set it to, if any.
    pub settable: Option<RangeInclusive<f64>>,
    /// Whether the model rewrites it by itself, as a conversion does. A real unit's value is then held against that.
    pub is_result: bool,
    /// Whether it is the sum of what other units feed into it.
    pub is_sum: bool,
    /// For a sum: whether it holds the previous tick's total, and so may close a cycle.
    pub delayed: bool,
    /// If it is one of the model's own failure modes: its value while that is switched on, unless one is given.
    pub failure: Option<f64>,
    /// For a failure mode of a unit that needs no power: whether it is what `dead` does to that unit.
    pub means_dead: bool,
    /// Whether its unit may put its reported value on a wire.
    pub is_reported: bool,
    /// How far two sound units may differ in it, through noise.
    pub tolerance: f64,
    /// If it is part of a unit vector or a quaternion: how many parts that has. Otherwise zero.
    pub direction_parts: usize,
    /// Names for some of a quantity's values.
    pub labels: Vec<(String, f64)>,
}

impl SignalSpec {
    /// A plain, read-only signal.
    pub fn new(name: &str, kind: SignalKind, unit: &str, doc: &str) -> Self {
        let (name, unit, doc) = (name.into(), unit.into(), doc.into());
        Self {
            name,
            kind,
            unit,
            doc,
            settable: None,
            is_result: false,
            is_sum: false,
            delayed: false,
            failure: None,
            means_dead: false,
            is_reported: true,
            tolerance: 0.0,
            direction_parts: 0,
            labels: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Values {
    truth: f64,
    measured: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Flags {
    #[serde(skip)]
    watched: bool,
    pinned: bool,
    was_reported: Cell<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Distortion {
    gain: f64,
    offset: f64,
}

/// The value of every signal in a bench.
///
/// Each has a true value, which physics uses, and a reported one, which goes on the wire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signals {
    // Three tables, since a tick touches every value but few distortions, and a large bench must fit in the cache.
    values: PerSignal<Values>,
    flags: PerSignal<Flags>,
    distortions: PerSignal<Distortion>,
    events: VecDeque<(SignalId, f64)>,
    lost_events: u64,
}

impl Signals {
    /// `count` signals, all zero.
    pub fn new(count: usize) -> Self {
        let mut signals = Self {
            values: PerSignal(vec![Values::default(); count]),
            flags: PerSignal(vec![Flags::default(); count]),
            distortions: PerSignal(vec![Distortion { gain: 1.0, offset: 0.0 }; count]),
            events: VecDeque::new(),
            lost_events: 0,
        };
        signals.reserve();
        signals
    }

    /// How many signals there are.
    pub fn count(&self) -> usize {
        self.values.0.len()
    }

    /// Makes room for the most events that may wait. Call it, and `watch`, again after a restore.
    pub fn reserve(&mut self) {
        self.events.reserve(self.most_events());
    }

    /// How many events may wait, and so how many one cause may lead to.
    pub fn most_events(&self) -> usize {
        256 + self.values.0.len()
    }

    /// The true value.
    pub fn get(&self, id: SignalId) -> f64 {
        self.values[id].truth
    }

    /// The value as its unit tells it to the flight computer.
    pub fn reported(&self, id: SignalId) -> f64 {
        self.distorted(id, self.values[id].measured)
    }

    /// What a measurement of this signal would be reported as.
    pub fn distorted(&self, id: SignalId, measured: f64) -> f64 {
        measured * self.distortions[id].gain + self.distortions[id].offset
    }

    /// Whether a fault makes the reported value differ from the measured one.
    pub fn is_distorted(&self, id: SignalId) -> bool {
        self.reported(id) != self.values[id].measured
    }

    /// Notes that the reported value has gone on a wire.
    pub fn note_reported(&self, id: SignalId) {
        self.flags[id].was_reported.set(true);
    }

    /// Whether the reported value has gone on a wire since the last call.
    pub fn take_reported(&mut self, id: SignalId) -> bool {
        self.flags[id].was_reported.take()
    }

    /// Holds a signal at `value`, whatever its model sets, or with `None` lets it go.
    pub fn pin(&mut self, id: SignalId, value: Option<f64>) {
        self.flags[id].pinned = false;
        if let Some(value) = value {
            self.set(id, value);
            self.flags[id].pinned = true;
        }
    }

    /// Holds a signal at a true and a measured value, whatever its model sets.
    pub fn pin_measured(&mut self, id: SignalId, truth: f64, measured: f64) {
        self.flags[id].pinned = false;
        self.set_measured(id, truth, measured);
        self.flags[id].pinned = true;
    }

    /// Whether a host holds its value, so that setting it does nothing.
    pub fn is_pinned(&self, id: SignalId) -> bool {
        self.flags[id].pinned
    }

    /// Sets a value that is measured without error.
    pub fn set(&mut self, id: SignalId, value: f64) {
        self.set_measured(id, value, value);
    }

    /// Sets the true value, and what the sensor makes of it.
    pub fn set_measured(&mut self, id: SignalId, truth: f64, measured: f64) {
        let (values, flags) = (&mut self.values[id], &self.flags[id]);
        if flags.pinned {
            return;
        }
        let is_event = flags.watched && values.truth != truth;
        *values = Values { truth, measured };
        if is_event && self.events.len() < self.most_events() {
            self.events.push_back((id, truth));
        } else if is_event {
            self.lost_events += 1;
        }
    }

    /// From now on reports `measured * gain + offset`, without the model's knowing.
    pub fn distort(&mut self, id: SignalId, gain: f64, offset: f64) {
        self.distortions[id] = Distortion { gain, offset };
    }

    /// Gives a signal the values and the distortion that it has in `other`, with no event.
    pub fn copy_from(&mut self, other: &Self, id: SignalId) {
        self.values[id] = other.values[id].clone();
        self.distortions[id] = other.distortions[id].clone();
        self.flags[id].pinned = other.flags[id].pinned;
    }

    /// Makes each change of this signal an event.
    pub fn watch(&mut self, id: SignalId) {
        self.flags[id].watched = true;
    }

    /// The oldest change not yet delivered.
    pub fn next_event(&mut self) -> Option<(SignalId, f64)> {
        self.events.pop_front()
    }

    /// How many events found the queue full.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distortion_leaves_the_truth_alone() {
        let (mut signals, id) = (Signals::new(1), SignalId(0));
        signals.set_measured(id, 10.0, 10.5);
        signals.distort(id, 2.0, 1.0);
        assert_eq!((signals.get(id), signals.reported(id)), (10.0, 22.0));
    }

    #[test]
    fn events_keep_their_order_and_a_pulse_is_not_merged() {
        let (mut signals, a, b) = (Signals::new(2), SignalId(0), SignalId(1));
        signals.watch(a);
        signals.watch(b);
        for (id, value) in [(b, 1.0), (a, 1.0), (a, 1.0), (b, 0.0)] {
            signals.set(id, value);
        }
        let events: Vec<_> = core::iter::from_fn(|| signals.next_event()).collect();
        assert_eq!(events, [(b, 1.0), (a, 1.0), (b, 0.0)]);
    }
}
