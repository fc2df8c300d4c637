//! Judging the signals against a condition, and measuring by how much it holds. Nothing is allocated.

use flatbridge_files::device::Formula;
use flatbridge_models::{SignalId, Signals, Time};

use super::Bound;

/// One side of a comparison.
#[derive(Clone)]
pub struct Operand {
    /// As messages show it.
    pub name: String,
    pub source: Source,
    /// A signal of the same type and unit, if those are known.
    pub like: Option<SignalId>,
    pub latest: f64,
}

#[derive(Clone)]
pub enum Source {
    /// One signal, or with `is_magnitude` the parts of a vector.
    Signals {
        parts: Vec<SignalId>,
        is_magnitude: bool,
        is_reported: bool,
    },
    Formula(Formula),
}

impl Operand {
    fn read(&mut self, time: Time, signals: &Signals) -> f64 {
        self.latest = match &self.source {
            Source::Formula(formula) => formula.evaluate(time, signals),
            Source::Signals { parts, is_magnitude, is_reported } => {
                let values =
                    parts.iter().map(|&id| if *is_reported { signals.reported(id) } else { signals.get(id) });
                if *is_magnitude {
                    values.map(|value| value * value).sum::<f64>().sqrt()
                } else {
                    values.sum()
                }
            }
        };
        self.latest
    }

    pub fn signals(&self) -> Vec<SignalId> {
        match &self.source {
            Source::Signals { parts, .. } => parts.clone(),
            Source::Formula(formula) => formula.signals(),
        }
    }
}

pub struct Comparison {
    pub left: Operand,
    /// If there is one, `bound` is on the left less the right.
    pub right: Option<Operand>,
    pub bound: Bound,
    /// Whether its values are flags or words, between which there is no distance.
    pub is_discrete: bool,
    /// If the value was typed in another unit than the SI one: its symbol, its zero and its size.
    pub typed_unit: Option<(String, f64, f64)>,
}

pub struct Condition {
    pub shape: Combination,
    /// As of the latest tick.
    pub holds: bool,
}

pub enum Combination {
    Compare(Box<Comparison>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// The signals of one glob, of which all must pass or any. One of them is enough to explain the result.
    Each {
        parts: Vec<Condition>,
        wants_all: bool,
    },
}

impl From<Combination> for Condition {
    fn from(shape: Combination) -> Self {
        Self { shape, holds: false }
    }
}

impl Bound {
    /// How far `actual` could move before the comparison no longer held. It is negative if it does not hold.
    fn margin(&self, actual: f64) -> f64 {
        let (beyond, [below, at, above]) = (actual - self.value, self.holds_if);
        let edge = if at { self.tolerance } else { -self.tolerance };
        match (below, above) {
            (true, false) => edge - beyond,
            (false, true) => edge + beyond,
            (true, true) => beyond.abs() - self.tolerance,
            (false, false) => self.tolerance - beyond.abs(),
        }
    }
}

impl Condition {
    /// Sets `holds`, and returns the margin. That is infinite where flags, words or a NaN decide.
    pub(super) fn judge(&mut self, time: Time, signals: &Signals, is_never: bool) -> f64 {
        let (parts, wants_all) = match &mut self.shape {
            Combination::All(parts) => (parts, true),
            Combination::Any(parts) => (parts, false),
            Combination::Each { parts, wants_all } => (parts, *wants_all),
            Combination::Compare(it) => {
                let actual =
                    it.left.read(time, signals) - it.right.as_mut().map_or(0.0, |it| it.read(time, signals));
                self.holds = it.bound.judge(actual, is_never);
                let certain = if self.holds { f64::INFINITY } else { f64::NEG_INFINITY };
                return if it.is_discrete || !actual.is_finite() { certain } else { it.bound.margin(actual) };
            }
        };
        let margins = parts.iter_mut().map(|part| part.judge(time, signals, is_never));
        let margin = margins.reduce(if wants_all { f64::min } else { f64::max });
        self.holds =
            if wants_all { parts.iter().all(|it| it.holds) } else { parts.iter().any(|it| it.holds) };
        margin.unwrap_or(f64::NAN)
    }

    pub fn comparisons(&self) -> Vec<&Comparison> {
        match &self.shape {
            Combination::Compare(comparison) => vec![comparison],
            Combination::All(parts) | Combination::Any(parts) | Combination::Each { parts, .. } => {
                parts.iter().flat_map(Self::comparisons).collect()
            }
        }
    }

    /// The comparisons that explain the latest result.
    pub fn reasons(&self) -> Vec<&Comparison> {
        let part = match &self.shape {
            Combination::Compare(comparison) => return vec![comparison],
            Combination::Any(parts) if !self.holds => return parts.iter().flat_map(Self::reasons).collect(),
            Combination::All(parts) if self.holds => parts.last(),
            Combination::All(parts) | Combination::Any(parts) | Combination::Each { parts, .. } => {
                parts.iter().find(|part| part.holds == self.holds)
            }
        };
        part.map(Self::reasons).unwrap_or_default()
    }
}
