//! Statistics of a series of samples.

pub fn difference(one: &[f64], other: &[f64]) -> Vec<f64> {
    one.iter().zip(other).map(|(one, other)| one - other).collect()
}

pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}

pub fn rms(series: &[f64]) -> f64 {
    (dot(series, series) / series.len().max(1) as f64).sqrt()
}

pub fn peak(series: &[f64]) -> f64 {
    series.iter().fold(0.0, |peak, value| value.abs().max(peak))
}

/// The variance of its white part, from the steps between neighbours.
pub fn white_variance(series: &[f64]) -> f64 {
    rms(&difference(series, series.get(1..).unwrap_or_default())).powi(2) / 2.0
}

/// How many samples are worth one independent sample, if each error follows the one before.
pub fn redundancy(errors: &[f64]) -> f64 {
    let correlation = dot(errors, errors.get(1..).unwrap_or_default()) / dot(errors, errors);
    ((1.0 + correlation) / (1.0 - correlation)).max(1.0).min(errors.len().max(1) as f64)
}
