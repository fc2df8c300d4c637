//! Two runs' signals, at the times at which both have a sample.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::{Moment, Parting};
use crate::manifest::Manifest;
use crate::topics::read_signals;

#[derive(Serialize)]
pub struct SignalDifference {
    pub name: String,
    pub unit: String,
    /// When it first differs.
    pub from: f64,
    /// For a number: B less A where that is largest, and the time of that.
    pub largest: Option<f64>,
    pub at: Option<f64>,
    /// In how many samples it differs, and in how many it was compared.
    pub differing: u64,
    pub samples: u64,
}

#[derive(Default)]
struct Tally {
    first: Option<(Moment, [Value; 2])>,
    largest: Option<(f64, Moment)>,
    differing: u64,
    samples: u64,
}

type Sample = (Moment, Vec<u8>);

#[derive(Default)]
pub struct SignalDiff {
    /// For each unit, each side's latest sample, if the other has not come to it.
    waiting: HashMap<String, [Option<Sample>; 2]>,
    tallies: BTreeMap<String, Tally>,
    pub samples: u64,
    latest: Option<Moment>,
}

impl SignalDiff {
    pub fn add(&mut self, side: usize, at: Moment, unit: &str, json: &[u8]) {
        let waiting = self.waiting.entry(unit.into()).or_default();
        let Some((_, other)) = waiting[1 - side].take_if(|other| other.0 == at) else {
            waiting[side] = Some((at, json.into()));
            return;
        };
        self.samples += u64::from(self.latest.replace(at) != Some(at));
        let [a, b] = if side == 0 { [json, &other] } else { [&other, json] };
        let mut of_b: HashMap<_, _> = read_signals(unit, b).collect();
        for (name, a) in read_signals(unit, a) {
            // A value that is not finite is left out of a sample.
            let b = of_b.remove(&name).unwrap_or_default();
            self.tallies.entry(name).or_default().add(at, a, b);
        }
        for (name, b) in of_b {
            self.tallies.entry(name).or_default().add(at, Value::Null, b);
        }
    }

    /// Leaves out the signals that only one run recorded.
    pub fn keep_only(&mut self, is_shared: impl Fn(&str) -> bool) {
        self.tallies.retain(|name, _| is_shared(name));
    }

    pub fn count(&self) -> usize {
        self.tallies.len()
    }

    pub fn parting(&self) -> Option<Parting> {
        let firsts = self.tallies.iter().filter_map(|(name, tally)| Some((name, tally.first.as_ref()?)));
        let (name, (at, values)) = firsts.min_by_key(|(_, first)| first.0)?;
        Some(Parting::new(*at, format!("signal {name}"), values.each_ref().map(Value::to_string)))
    }

    /// The earliest first.
    pub fn differences(&self, manifest: &Manifest) -> Vec<SignalDifference> {
        let mut found: Vec<_> = (manifest.signals.iter())
            .filter_map(|signal| {
                let &Tally { ref first, largest, differing, samples } = self.tallies.get(&signal.name)?;
                let (name, unit, from) = (signal.name.clone(), signal.unit.clone(), first.as_ref()?.0);
                let (largest, at) = largest.map(|(size, at)| (size, at.time.seconds())).unzip();
                Some((
                    from,
                    SignalDifference {
                        name,
                        unit,
                        from: from.time.seconds(),
                        largest,
                        at,
                        differing,
                        samples,
                    },
                ))
            })
            .collect();
        found.sort_by_key(|it| it.0);
        found.into_iter().map(|it| it.1).collect()
    }
}

impl Tally {
    fn add(&mut self, at: Moment, a: Value, b: Value) {
        self.samples += 1;
        if a == b {
            return;
        }
        self.differing += 1;
        if let Some(difference) = b.as_f64().zip(a.as_f64()).map(|(b, a)| b - a)
            && self.largest.is_none_or(|largest| difference.abs() > largest.0.abs())
        {
            self.largest = Some((difference, at));
        }
        self.first.get_or_insert((at, [a, b]));
    }
}
