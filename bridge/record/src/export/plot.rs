//! What a plot is drawn from, and the scripts that draw it, in the run's page and the dashboard alike.
//!
//! Every point is a real sample. Where samples are left out, the range that they covered is kept, and drawn as a band.

use serde::Serialize;

pub const UPLOT_SCRIPT: &str = include_str!("page/uplot/uPlot.iife.min.js");
pub const UPLOT_STYLE: &str = include_str!("page/uplot/uPlot.min.css");
pub const UPLOT_LICENCE: &str = include_str!("page/uplot/LICENSE");
pub const CHART_SCRIPT: &str = include_str!("page/chart.js");
pub const CHART_STYLE: &str = include_str!("page/chart.css");

/// One signal, with an entry for each row. A NaN is a null in JSON, and a list that says nothing is left out.
#[derive(Clone, Default, Serialize)]
pub struct Trace {
    pub truth: Vec<f64>,
    /// Where it differs from the truth.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reported: Vec<f64>,
    /// Of both, since the row before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub least: Vec<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub most: Vec<f64>,
    /// Its twin's value, in shadow mode.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model: Vec<f64>,
}

impl Trace {
    pub fn push(&mut self, truth: f64, reported: f64, (least, most): (f64, f64)) {
        self.truth.push(truth);
        self.reported.push(if reported == truth { f64::NAN } else { reported });
        self.least.push(least.min(truth).min(reported));
        self.most.push(most.max(truth).max(reported));
    }

    /// Of the truth and the reported value. Both are NaN if it has no value.
    pub fn range(&self) -> (f64, f64) {
        let all = || [&self.truth, &self.reported, &self.least, &self.most].into_iter().flatten().copied();
        (all().fold(f64::NAN, f64::min), all().fold(f64::NAN, f64::max))
    }

    /// Leaves out what says nothing, and the digits that no plot could show.
    pub fn tidied(mut self) -> Self {
        let (least, most) = self.range();
        // The dashboard's history keeps a range less exactly than a sample.
        let slack = (most - least) * 1e-6;
        let is_within_row = |row: usize| {
            let (truth, reported) = (self.truth[row], self.reported[row]);
            truth.is_nan()
                || (self.least[row] >= truth.min(reported) - slack
                    && self.most[row] <= truth.max(reported) + slack)
        };
        if (0..self.truth.len()).all(is_within_row) {
            (self.least, self.most) = Default::default();
        }
        let digits =
            (7.0 + (least.abs().max(most.abs()) / (most - least)).log10().max(0.0)).min(16.0) as usize;
        for values in [&mut self.truth, &mut self.reported, &mut self.least, &mut self.most, &mut self.model]
        {
            for value in values.iter_mut().filter(|value| value.fract() != 0.0) {
                *value = format!("{value:.digits$e}").parse().unwrap_or(*value);
            }
        }
        for values in [&mut self.reported, &mut self.model] {
            if values.iter().all(|value| value.is_nan()) {
                values.clear();
            }
        }
        self
    }
}

/// The most rows that a run's page has, however long the run.
const MAX_ROWS: usize = 1500;

/// A run's samples, of which every so many make a row. That number doubles whenever the rows are full.
pub(super) struct Rows {
    pub time: Vec<f64>,
    pub traces: Vec<Trace>,
    pub samples_in_a_row: usize,
    /// In the last row so far.
    samples: usize,
}

impl Rows {
    pub fn new(signals: usize) -> Self {
        Self { time: Vec::new(), traces: vec![Trace::default(); signals], samples_in_a_row: 1, samples: 0 }
    }

    /// Adds a sample, with the true and the reported value of each signal.
    pub fn add(&mut self, time: f64, values: &[[f64; 2]]) {
        self.time.push(time);
        for (trace, &[truth, reported]) in self.traces.iter_mut().zip(values) {
            trace.push(truth, if reported.is_nan() { truth } else { reported }, (f64::NAN, f64::NAN));
        }
        let last = self.time.len() - 1;
        if self.samples > 0 {
            self.merge_into_next(last - 1..last, |_| true);
        }
        // The first sample keeps a row of its own, so that the plot begins where the run does.
        self.samples = if last == 0 { 0 } else { (self.samples + 1) % self.samples_in_a_row };
        if self.time.len() >= MAX_ROWS && self.samples == 0 {
            self.merge_into_next(1..self.time.len() - 1, |row| row % 2 == 1);
            self.samples_in_a_row *= 2;
        }
    }

    /// Ends the lines here, since what came next was not recorded.
    pub fn add_gap(&mut self) {
        let Some(&last) = self.time.last() else { return };
        self.time.push(last);
        self.traces.iter_mut().for_each(|trace| trace.push(f64::NAN, f64::NAN, (f64::NAN, f64::NAN)));
        self.samples = 0;
    }

    /// Removes the chosen ones of these rows, and gives each one's range to the row after it. A gap and its edges stay.
    fn merge_into_next(&mut self, rows: std::ops::Range<usize>, is_chosen: impl Fn(usize) -> bool) {
        let is_gap = |row: usize| row > 0 && self.time[row] == self.time[row - 1];
        let gone: Vec<_> =
            rows.filter(|&row| is_chosen(row) && !(row.saturating_sub(1)..=row + 1).any(is_gap)).collect();
        for &row in gone.iter().rev() {
            self.time.remove(row);
            for Trace { truth, reported, least, most, .. } in &mut self.traces {
                (least[row + 1], most[row + 1]) =
                    (least[row + 1].min(least[row]), most[row + 1].max(most[row]));
                for values in [truth, reported, least, most] {
                    values.remove(row);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_real_samples_every_spike_and_its_gap() {
        let (mut rows, value) =
            (Rows::new(1), |step: u32| if step == 7777 { 9.0 } else { f64::from(step).sin() });
        for step in (0..20_000).chain(30_000..50_001) {
            if step == 30_000 {
                rows.add_gap();
            }
            rows.add(step.into(), &[[value(step), if step == 41_001 { -9.0 } else { f64::NAN }]]);
        }
        let trace = &rows.traces[0];
        assert!((MAX_ROWS / 2..=MAX_ROWS).contains(&rows.time.len()));
        assert_eq!((trace.range(), rows.time[0], rows.time.last()), ((-9.0, 9.0), 0.0, Some(&50_000.0)));
        let gap = trace.truth.iter().position(|it| it.is_nan()).unwrap();
        assert_eq!(rows.time[gap - 1..=gap + 1], [19_999.0, 19_999.0, 30_000.0]);
        let samples = rows.time.iter().zip(&trace.truth).enumerate().filter(|it| it.0 != gap);
        assert!(
            samples.clone().count() > 700
                && samples.into_iter().all(|(_, (&time, &truth))| truth == value(time as u32))
        );
    }
}
