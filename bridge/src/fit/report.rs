//! What `fit` prints.

use flatbridge_files::text::{headed_table, number, quantity, table};
use serde::Serialize;

use super::Parameter;
use super::estimate::{Doubt, Finding, SIGNIFICANCE, Samples};
use super::series::{difference, rms};
use super::trial::Field;
use crate::control::ByName;

const WITHHELD: &str = "There are no lines for the bench: these values hold only if one that it cannot tell changes too.\n\
    Name the parameters to fit, with only one of any two that it cannot tell apart.";

#[derive(Serialize)]
pub struct Fit {
    unit: String,
    parameters: ByName<Estimate>,
    errors: Vec<FieldError>,
    /// For the unit's table in the bench file.
    lines: Vec<String>,
    /// Whether there are none, because the values hold only along with others that are not known.
    lines_withheld: bool,
}

#[derive(Serialize)]
struct Estimate {
    bench: f64,
    value: Option<f64>,
    uncertainty: Option<f64>,
    unit: String,
    /// Why there is no value.
    cannot_tell: Option<String>,
    /// By how many standard errors it must differ from the bench's to get a line.
    #[serde(skip)]
    threshold: f64,
}

/// The root mean square of the real unit's values less the model's.
#[derive(Serialize)]
struct FieldError {
    field: String,
    unit: String,
    samples: usize,
    before: f64,
    after: Option<f64>,
}

impl Estimate {
    fn change(&self) -> Option<f64> {
        let is_significant =
            |value: &f64| (value - self.bench).abs() > self.threshold * self.uncertainty.unwrap_or(0.0);
        self.value.filter(is_significant).filter(|&value| number(value) != number(self.bench))
    }

    fn proposed(&self) -> f64 {
        self.change().unwrap_or(self.bench)
    }
}

fn explain(doubt: Doubt, names: &[String]) -> String {
    match doubt {
        Doubt::NoEffect => "it has no effect on what was recorded".into(),
        Doubt::TooWeak => "its effect is lost in the noise or the rounding".into(),
        Doubt::TiedTo(other) => format!("its effect cannot be told from that of `{}`", names[other]),
        Doubt::OneSided => "the recording bounds it on one side only".into(),
        Doubt::AtLimit => "the best fit is at the end of its range".into(),
        Doubt::Untimed => "some replies took no longer than their wire time, as in lockstep".into(),
        Doubt::NotConverged => "the search did not settle; start it from a nearer value".into(),
        Doubt::NotWhite => "it is a slow random drift, which `fit` does not measure".into(),
    }
}

impl Fit {
    /// `findings` has each parameter's in turn. With `go_together`, even a small change gets a line.
    pub fn new(unit: &str, parameters: &[Parameter], findings: &[Finding], go_together: bool) -> Self {
        let threshold = if go_together { 0.0 } else { SIGNIFICANCE };
        let names_of = |(key, numeric): &Parameter| match numeric.is_list {
            true => (0..numeric.values.len()).map(|place| format!("{key}[{place}]")).collect(),
            false => vec![key.clone()],
        };
        let names: Vec<_> = parameters.iter().flat_map(names_of).collect();
        let (mut findings, mut estimates, mut lines) = (findings.iter(), Vec::new(), Vec::new());
        for (key, numeric) in parameters {
            let estimate = |(&bench, finding): (&f64, &Finding)| {
                let (value, uncertainty, cannot_tell) = match *finding {
                    Finding::Value { value, error } => (Some(value), Some(error), None),
                    Finding::Unknown(doubt) => (None, None, Some(explain(doubt, &names))),
                };
                Estimate { bench, value, uncertainty, unit: numeric.unit.clone(), cannot_tell, threshold }
            };
            let own: Vec<_> = numeric.values.iter().zip(&mut findings).map(estimate).collect();
            if own.iter().any(|estimate| estimate.change().is_some()) {
                let items: Vec<_> =
                    own.iter().map(|it| format!("\"{}\"", quantity(it.proposed(), &it.unit))).collect();
                let items = items.join(", ");
                lines.push(if numeric.is_list {
                    format!("{key} = [{items}]")
                } else {
                    format!("{key} = {items}")
                });
            }
            estimates.extend(own);
        }
        Self {
            unit: unit.into(),
            parameters: ByName(names.into_iter().zip(estimates).collect()),
            errors: Vec::new(),
            lines,
            lines_withheld: false,
        }
    }

    pub fn withhold_lines(&mut self) {
        (self.lines, self.lines_withheld) = (Vec::new(), true);
    }

    /// Each value as it will be once the lines are in the bench file.
    pub fn proposed_values(&self) -> Vec<f64> {
        self.parameters
            .0
            .iter()
            .map(|(_, it)| if self.lines_withheld { it.bench } else { it.proposed() })
            .collect()
    }

    pub fn compare(&mut self, before: &[Field], after: Option<Samples>) {
        let error = |(place, field): (usize, &Field)| FieldError {
            field: field.name.clone(),
            unit: field.unit.clone(),
            samples: field.real.len(),
            before: rms(&difference(&field.real, &field.model)),
            after: after.as_ref().map(|after| rms(&difference(&field.real, &after[place]))),
        };
        self.errors = before.iter().enumerate().map(error).collect();
        // Addresses and flags, which always agree, would bury the rest.
        self.errors.retain(|error| error.before != 0.0 || error.after != Some(0.0));
    }

    pub fn text(&self) -> String {
        let rough = |value: f64, unit: &str| quantity(format!("{value:.1e}").parse().unwrap_or(value), unit);
        let fitted = |(name, it): &(String, Estimate)| {
            Some([
                name.clone(),
                quantity(it.bench, &it.unit),
                quantity(it.value?, &it.unit),
                rough(it.uncertainty?, &it.unit),
            ])
        };
        let error = |it: &FieldError| {
            let after = it.after.map_or("not known".into(), |after| rough(after, &it.unit));
            [it.field.clone(), it.samples.to_string(), rough(it.before, &it.unit), after]
        };
        let doubt = |(name, it): &(String, Estimate)| Some([format!("  {name}"), it.cannot_tell.clone()?]);
        let (fitted, doubts): (Vec<_>, Vec<_>) = (
            self.parameters.0.iter().filter_map(fitted).collect(),
            self.parameters.0.iter().filter_map(doubt).collect(),
        );
        let (has_values, has_doubts) = (!fitted.is_empty(), !doubts.is_empty());
        let parts = [
            has_values.then(|| headed_table(["PARAMETER", "BENCH", "FITTED", "UNCERTAINTY"], fitted)),
            has_doubts.then(|| format!("It cannot tell:\n{}", table(doubts))),
            (!self.errors.is_empty()).then(|| {
                headed_table(["FIELD", "SAMPLES", "ERROR BEFORE", "AFTER"], self.errors.iter().map(error))
            }),
            match self.lines.is_empty() {
                _ if self.lines_withheld => Some(WITHHELD.into()),
                true => has_values
                    .then(|| "No fitted value differs from the bench's by enough to change it.".into()),
                false => Some(format!("For [units.{}]:\n{}", self.unit, self.lines.join("\n"))),
            },
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    }
}
