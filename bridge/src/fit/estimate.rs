//! Least squares over a model's parameters, and judging which of them the data determine.
//!
//! ```text
//! set noise to zero ─► find a step for each ─► coarse search ─► Levenberg-Marquardt ─► judge ─► noise from the rest
//! ```

use std::ops::RangeInclusive;

use rmpfit::{MPConfig, MPFitter, MPPar, MPResult};

use super::series::{difference, dot, peak, redundancy, rms, white_variance};
use super::trial::Field;

const ROUNDS: usize = 3;
/// The first step has no bound, or a parameter that starts at zero would only creep away from it.
const CONFIG: MPConfig =
    MPConfig { step_factor: 1e9, ftol: 1e-5, xtol: 1e-6, max_iter: 12, ..MPConfig::new() };
/// A value whose standard error is past this share of it is not known.
const MAX_RELATIVE_ERROR: f64 = 0.2;
/// Past this factor on its variance, a parameter's effect is that of others but for rounding.
const MAX_INFLATION: f64 = 2500.0;
/// A value within so many standard errors of its start is no reason to change that.
pub const SIGNIFICANCE: f64 = 3.0;
const MIN_NOISE_SAMPLES: usize = 30;
/// The model's noise is a sample too, so it is measured this many times.
const NOISE_SEEDS: u64 = 8;

/// One number to estimate.
pub struct Unknown {
    pub start: f64,
    pub range: RangeInclusive<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Value { value: f64, error: f64 },
    Unknown(Doubt),
}

/// Why the data do not determine a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    NoEffect,
    TooWeak,
    /// The other's place.
    TiedTo(usize),
    OneSided,
    AtLimit,
    NotWhite,
    NotConverged,
    Untimed,
}

/// The twin's values of each field, given the parameters and a seed. `None` if it then says other things, or does not load.
pub type Model<'a> = &'a dyn Fn(&[f64], u64) -> Option<Samples>;
pub type Samples = Vec<Vec<f64>>;

struct Problem<'a> {
    model: Model<'a>,
    unknowns: &'a [Unknown],
    fields: &'a [Field],
    values: Vec<f64>,
    /// The places of those that least squares may move, each with its step for derivatives.
    free: Vec<(usize, f64)>,
    limits: Vec<MPPar>,
    /// What each field's errors are divided by.
    spreads: Vec<f64>,
}

/// Also returns whether the values that were found hold with every other parameter at its start.
pub fn estimate(model: Model, unknowns: &[Unknown], fields: &[Field]) -> (Vec<Finding>, bool) {
    let values = unknowns.iter().map(|unknown| unknown.start).collect();
    let spreads = fields.iter().map(|field| spread(field, &field.model)).collect();
    let mut problem =
        Problem { model, unknowns, fields, values, free: Vec::new(), limits: Vec::new(), spreads };
    let mut findings = vec![Finding::Unknown(Doubt::NoEffect); unknowns.len()];

    let noises = problem.find_noises();
    for &(place, _) in &noises {
        problem.values[place] = unknowns[place].range.start().max(0.0);
    }
    let others: Vec<_> =
        (0..unknowns.len()).filter(|place| noises.iter().all(|noise| noise.0 != *place)).collect();
    problem.search_coarsely(&others);
    let mut covariance = Vec::new();
    for _ in 0..ROUNDS {
        covariance = problem.refine(&others).unwrap_or_default();
    }
    if let Some(best) = model(&problem.values, 0) {
        for index in (0..problem.free.len()).filter(|_| !covariance.is_empty()) {
            findings[problem.free[index].0] = problem.judge(index, &covariance, &best);
        }
        problem.estimate_noises(&noises, &best, &mut findings);
    }
    let stand_alone = problem.settle(&others, &mut findings);
    (findings, stand_alone)
}

/// The least difference in a field that is more than rounding.
fn grain(field: &Field) -> f64 {
    field.resolution.max(1e-6 * peak(&field.real)).max(1e-100)
}

fn spread(field: &Field, model: &[f64]) -> f64 {
    rms(&difference(&field.real, model)).max(grain(field) / 2.0)
}

impl Problem<'_> {
    /// The model's samples with one parameter at `value`.
    fn with(&self, place: usize, value: f64, seed: u64) -> Option<Samples> {
        let mut values = self.values.clone();
        values[place] = Some(value).filter(|value| self.unknowns[place].range.contains(value))?;
        (self.model)(&values, seed)
    }

    /// The differences of two sets of samples, each in its field's spread.
    fn weighted(&self, one: &Samples, other: &Samples) -> Samples {
        let scaled = |((one, other), spread): ((&Vec<f64>, &Vec<f64>), &f64)| {
            difference(one, other).into_iter().map(|it| it / spread).collect()
        };
        one.iter().zip(other).zip(&self.spreads).map(scaled).collect()
    }

    fn real(&self) -> Samples {
        self.fields.iter().map(|field| field.real.clone()).collect()
    }

    /// A small change of a parameter that shows through the fields' rounding, or else the largest that shows at all.
    fn find_step(&self, place: usize, base: &Samples) -> Option<f64> {
        let (value, start) = (self.values[place], self.unknowns[place].start);
        let steps = match start == 0.0 {
            true => (-7..=2).map(|power| 100f64.powi(power)).collect(),
            false => [0.01, 0.05, 0.25].map(|share| share * value.abs().max(start.abs() / 10.0)).to_vec(),
        };
        let mut found = None;
        for step in steps {
            let Some(moved) = self.with(place, value + step, 0).or_else(|| self.with(place, value - step, 0))
            else {
                continue;
            };
            let sizes = moved
                .iter()
                .zip(base)
                .zip(self.fields)
                .map(|((moved, base), field)| peak(&difference(moved, base)) / grain(field));
            let size = sizes.fold(0.0, f64::max);
            found = found.filter(|_| size == 0.0).or((size > 0.0).then_some(step));
            if size >= 20.0 {
                break;
            }
        }
        found
    }

    /// The parameters whose effect is another with each seed, each with a value at which that shows.
    fn find_noises(&self) -> Vec<(usize, f64)> {
        let [Some(first), Some(second)] = [0, 1].map(|seed| (self.model)(&self.values, seed)) else {
            return Vec::new();
        };
        let probe = |place: usize| {
            let start = self.unknowns[place].start;
            let value = if start == 0.0 { self.find_step(place, &first)? } else { 2.0 * start };
            let one = self.weighted(&self.with(place, value, 0)?, &first).concat();
            let other = self.weighted(&self.with(place, value, 1)?, &second).concat();
            (dot(&one, &other) < 0.25 * (dot(&one, &one) + dot(&other, &other))).then_some((place, value))
        };
        (0..self.unknowns.len()).filter_map(probe).collect()
    }

    /// A limit that the model never reaches has no derivative, so this tries each parameter well away from its start.
    fn search_coarsely(&mut self, places: &[usize]) {
        let cost = |samples: Samples| -> f64 {
            self.fields
                .iter()
                .zip(&samples)
                .map(|(field, model)| model.len() as f64 * spread(field, model).ln())
                .sum()
        };
        let Some(mut best) = (self.model)(&self.values, 0).map(cost) else { return };
        let margin = 0.01 * self.fields.iter().map(|field| field.real.len()).sum::<usize>() as f64;
        for &place in places.iter().filter(|&&place| self.unknowns[place].start != 0.0) {
            for value in [0.6, 0.3, 2.0].map(|factor| factor * self.unknowns[place].start) {
                if let Some(cost) = self.with(place, value, 0).map(cost).filter(|&cost| cost < best - margin)
                {
                    (best, self.values[place]) = (cost, value);
                }
            }
        }
    }

    /// Weighs each field by its present errors, and minimises. Returns the covariance, in steps.
    fn refine(&mut self, places: &[usize]) -> Option<Vec<f64>> {
        let base = (self.model)(&self.values, 0)?;
        self.spreads = self.fields.iter().zip(&base).map(|(field, model)| spread(field, model)).collect();
        self.free = places.iter().filter_map(|&place| Some((place, self.find_step(place, &base)?))).collect();
        let limits = |&(place, step): &(usize, f64)| {
            let range = &self.unknowns[place].range;
            let [limit_low, limit_up] =
                [range.start(), range.end()].map(|limit| (limit / step).clamp(-1e150, 1e150));
            MPPar { limited_low: true, limited_up: true, limit_low, limit_up, step: 1.0, ..MPPar::new() }
        };
        self.limits = self.free.iter().map(limits).collect();
        self.free.first()?;
        let mut in_steps: Vec<_> = self.free.iter().map(|&(place, step)| self.values[place] / step).collect();
        let status = self.mpfit(&mut in_steps).ok()?;
        self.values = self.values_at(&in_steps);
        Some(status.covar)
    }

    fn values_at(&self, in_steps: &[f64]) -> Vec<f64> {
        let mut values = self.values.clone();
        for (&(place, step), count) in self.free.iter().zip(in_steps) {
            let range = &self.unknowns[place].range;
            values[place] = (count * step).clamp(*range.start(), *range.end());
        }
        values
    }

    fn judge(&self, index: usize, covariance: &[f64], best: &Samples) -> Finding {
        let ((place, step), count) = (self.free[index], self.free.len());
        let (value, start, at) =
            (self.values[place], self.unknowns[place].start, |row: usize, column: usize| {
                covariance[row * count + column]
            });
        let sides =
            [step, -step].map(|step| self.with(place, value + step, 0).map(|it| self.weighted(&it, best)));
        let sizes: Vec<_> = sides
            .iter()
            .flatten()
            .map(|side| side.iter().map(|field| dot(field, field)).sum::<f64>())
            .collect();
        let (least, most) =
            sizes.iter().fold((f64::MAX, 0.0f64), |(least, most), &size| (least.min(size), most.max(size)));
        let Some(effects) = sides.into_iter().flatten().next().filter(|_| most > 0.0) else {
            return Finding::Unknown(Doubt::NoEffect);
        };

        // Errors that follow each other say less than their number suggests. Each field counts by what it tells.
        let errors = self.weighted(&self.real(), best);
        let shares =
            effects.iter().zip(&errors).map(|(effect, errors)| (dot(effect, effect), redundancy(errors)));
        let (total, discounted) = shares.fold((0.0, 0.0), |(total, discounted), (share, factor)| {
            (total + share, discounted + share / factor)
        });
        let error = step * (at(index, index) * total / discounted).sqrt();
        let correlation =
            |&other: &usize| (at(index, other).powi(2) / (at(index, index) * at(other, other))).max(0.0);
        let partner = (0..count)
            .filter(|&other| other != index)
            .max_by(|one, other| correlation(one).total_cmp(&correlation(other)));
        let is_loose =
            error.is_nan() || (start != 0.0 && error > MAX_RELATIVE_ERROR * value.abs().max(start.abs()));
        Finding::Unknown(match partner {
            _ if least < most / 25.0 => Doubt::OneSided,
            _ if at(index, index) == 0.0 => Doubt::AtLimit,
            Some(other)
                if at(index, index) * least > MAX_INFLATION || (is_loose && correlation(&other) > 0.9) =>
            {
                Doubt::TiedTo(self.free[other].0)
            }
            _ if is_loose => Doubt::TooWeak,
            _ => match self.widen(place, error, step, &errors) {
                Some(error) => return Finding::Value { value, error },
                None => Doubt::NotConverged,
            },
        })
    }

    /// A derivative over a whole step misses a dead zone, so this checks that the fit really worsens within `error`.
    /// `None` if it is still clearly improving there.
    fn widen(&self, place: usize, mut error: f64, step: f64, errors: &Samples) -> Option<f64> {
        let cost = |errors: &Samples| errors.iter().map(|field| dot(field, field)).sum::<f64>();
        let rise = |by: f64| {
            let moved = self.with(place, self.values[place] + by, 0);
            moved.map_or(f64::INFINITY, |moved| cost(&self.weighted(&self.real(), &moved)) - cost(errors))
        };
        loop {
            let least = rise(SIGNIFICANCE * error).min(rise(-SIGNIFICANCE * error));
            if least < -SIGNIFICANCE.powi(2).max(0.01 * cost(errors)) {
                return None;
            } else if least > 1.0 || !(f64::MIN_POSITIVE..step).contains(&error) {
                return Some(error);
            }
            error *= 2.0;
        }
    }

    /// Only the values that are known to differ go into the bench. So this fits those again with the rest as they
    /// were, and keeps the result if that is within their errors. Returns whether it is.
    fn settle(&mut self, places: &[usize], findings: &mut [Finding]) -> bool {
        let mut changed = Vec::new();
        for &place in places {
            let start = self.unknowns[place].start;
            match findings[place] {
                Finding::Value { value, error } if (value - start).abs() > SIGNIFICANCE * error => {
                    changed.push(place)
                }
                _ => self.values[place] = start,
            }
        }
        self.refine(&changed);
        let agrees = |&place: &usize| matches!(findings[place], Finding::Value { value, error } if (self.values[place] - value).abs() <= SIGNIFICANCE * error);
        let is_kept = changed.iter().all(agrees);
        if is_kept {
            for place in changed {
                if let Finding::Value { value, .. } = &mut findings[place] {
                    *value = self.values[place];
                }
            }
        }
        is_kept
    }

    /// Scales each noise until it is as large as what least squares has left over.
    fn estimate_noises(&self, noises: &[(usize, f64)], best: &Samples, findings: &mut [Finding]) {
        let rounding = |field: usize| self.fields[field].resolution.powi(2) / 12.0;
        let mut owners = vec![None; self.fields.len()];
        for &(place, probe) in noises {
            let runs = (0..NOISE_SEEDS)
                .map(|seed| self.with(place, probe, seed).zip((self.model)(&self.values, seed)));
            let runs: Vec<_> = runs.flatten().filter(|(noisy, quiet)| noisy != quiet).collect();
            if runs.is_empty() {
                continue;
            }
            let (mut ratios, mut samples, mut doubt) = (0.0, 0, Doubt::NotWhite);
            for (field, owner) in owners.iter_mut().enumerate() {
                let added: Vec<_> =
                    runs.iter().flat_map(|(noisy, quiet)| difference(&noisy[field], &quiet[field])).collect();
                let white = white_variance(&added);
                if white <= rounding(field) || white < 0.5 * rms(&added).powi(2) {
                    continue;
                }
                let left =
                    white_variance(&difference(&self.fields[field].real, &best[field])) - rounding(field);
                doubt = Doubt::TooWeak;
                if let Some(other) = owner.replace(place) {
                    (findings[other], doubt, samples) =
                        (Finding::Unknown(Doubt::TiedTo(place)), Doubt::TiedTo(other), 0);
                    break;
                } else if left > rounding(field) {
                    ratios += best[field].len() as f64 * left / (white - rounding(field));
                    samples += best[field].len();
                }
            }
            let value = probe * (ratios / samples as f64).sqrt();
            findings[place] = match samples {
                ..MIN_NOISE_SAMPLES => Finding::Unknown(doubt),
                _ => Finding::Value {
                    value,
                    error: value * (0.75 * (1.0 + 1.0 / runs.len() as f64) / samples as f64).sqrt(),
                },
            };
        }
    }
}

impl MPFitter for Problem<'_> {
    fn eval(&mut self, in_steps: &[f64], deviates: &mut [f64]) -> MPResult<()> {
        let values = self.values_at(in_steps);
        let Some(samples) = (self.model)(&values, 0) else {
            deviates.fill(1e6);
            return Ok(());
        };
        // A weak pull towards the start keeps parameters that only act together from wandering off.
        let pull = |&(place, step): &(usize, f64)| {
            let start = self.unknowns[place].start;
            (values[place] - start)
                / if start == 0.0 { 1e6 * step } else { 10.0 * start.abs().max(self.values[place].abs()) }
        };
        let all =
            self.weighted(&self.real(), &samples).into_iter().flatten().chain(self.free.iter().map(pull));
        for (deviate, value) in deviates.iter_mut().zip(all) {
            *deviate = value;
        }
        Ok(())
    }

    fn number_of_points(&self) -> usize {
        self.free.len() + self.fields.iter().map(|field| field.real.len()).sum::<usize>()
    }

    fn config(&self) -> &MPConfig {
        &CONFIG
    }

    fn parameters(&self) -> &[MPPar] {
        &self.limits
    }
}

#[cfg(test)]
mod tests {
    use flatbridge_models::Rng;

    use super::*;

    /// Fits `curve(parameters, x, noise)`, whose truth is read with a seed that the model never has.
    fn fit(curve: fn(&[f64], f64, f64) -> f64, truth: &[f64], starts: &[f64], seed: u64) -> Vec<Finding> {
        let read = |values: &[f64], seed| {
            let mut rng = Rng::new(seed, "");
            (0..500).map(|at| curve(values, f64::from(at) / 50.0, rng.normal())).collect::<Vec<_>>()
        };
        let (name, unit) = Default::default();
        let field =
            Field { name, unit, resolution: 0.0, real: read(truth, seed + 2), model: read(starts, 0) };
        let unknowns: Vec<_> = starts.iter().map(|&start| Unknown { start, range: -1e3..=1e3 }).collect();
        estimate(&|values, seed| Some(vec![read(values, seed)]), &unknowns, &[field]).0
    }

    #[test]
    fn the_errors_are_as_large_as_it_says() {
        let (truth, mut scores) = ([0.3, 1.07, 0.05], [const { Vec::new() }; 3]);
        for seed in 0..60 {
            let findings = fit(|p, x, noise| p[0] + p[1] * x + p[2] * noise, &truth, &[0.0, 1.0, 0.01], seed);
            for ((finding, truth), scores) in findings.iter().zip(truth).zip(&mut scores) {
                let Finding::Value { value, error } = finding else { panic!("{findings:?}") };
                scores.push((value - truth) / error);
            }
        }
        assert!(
            scores.iter().all(|scores| (0.6..1.4).contains(&rms(scores))),
            "{:?}",
            scores.map(|it| rms(&it))
        );
    }

    #[test]
    fn a_bias_is_found_from_zero_whatever_its_size() {
        for bias in [1e-4, 0.5, -300.0] {
            let findings = fit(|p, x, noise| p[0] + 1e-3 * x + 1e-5 * noise, &[bias], &[0.0], 0);
            assert!(
                matches!(findings[0], Finding::Value { value, .. } if (value / bias - 1.0).abs() < 0.02),
                "{findings:?}"
            );
        }
    }

    #[test]
    fn what_the_data_cannot_determine_gets_no_value() {
        let curve =
            |p: &[f64], x: f64, noise| (p[0] * p[1] * x).min(p[2]) + 1e-7 * p[3] * x * x + 0.01 * noise;
        let findings = fit(curve, &[2.0, 1.5, 90.0, 1.0, 7.0], &[2.0, 1.4, 35.0, 1.0, 1.0], 0);
        assert_eq!(findings[..2], [Doubt::TiedTo(1), Doubt::TiedTo(0)].map(Finding::Unknown));
        assert!(findings[2..].iter().all(|finding| matches!(finding, Finding::Unknown(_))), "{findings:?}");
    }
}
