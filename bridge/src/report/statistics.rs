//! Whether a varied value goes with failure by more than chance.

use flatbridge_files::text::number;
use flatbridge_models::Rng;

use crate::scenario::results::Value;

/// The chance, over all of a scenario's varied values, of naming one that has no effect.
const SIGNIFICANCE: f64 = 0.01;

pub struct Influence<'a> {
    pub name: &'a str,
    /// Each run's value, and whether it failed.
    pub runs: Vec<(&'a Value, bool)>,
    pub finding: String,
    pub is_significant: bool,
}

/// A permutation test: how often the same number of failures, dealt out by chance, scores at least as high.
fn chance_of(failed: &[bool], score: impl Fn(&[bool]) -> f64) -> f64 {
    let (mut rng, mut dealt, actual) = (Rng::new(1, "shuffles"), failed.to_vec(), score(failed));
    let shuffles = (20_000_000 / failed.len()).clamp(4000, 40_000);
    let is_as_high = |_: &usize| {
        for place in 1..dealt.len() {
            dealt.swap(place, (rng.next_u64() % (place as u64 + 1)) as usize);
        }
        score(&dealt) >= actual - 1e-9
    };
    (1 + (0..shuffles).filter(is_as_high).count()) as f64 / (1 + shuffles) as f64
}

fn mean_if(values: &[f64], is_chosen: &[bool]) -> f64 {
    let chosen = || values.iter().zip(is_chosen).filter(|it| *it.1);
    chosen().map(|it| it.0).sum::<f64>() / chosen().count() as f64
}

/// `runs` are in the order of their values. Returns the chance, what failure goes with, and the figures.
fn of_numbers(runs: &[(&Value, bool)], failed: &[bool]) -> (f64, String, String) {
    // Ranks run from -1 to 1. Their mean tells high from low, and their mean size tells the ends from the middle.
    let ranks: Vec<f64> =
        (0..runs.len()).map(|place| 2.0 * place as f64 / (runs.len() - 1) as f64 - 1.0).collect();
    let sizes: Vec<f64> = ranks.iter().map(|rank| rank.abs()).collect();
    let middle = sizes.iter().sum::<f64>() / sizes.len() as f64;
    let shift = chance_of(failed, |dealt| mean_if(&ranks, dealt).abs());
    let spread = chance_of(failed, |dealt| (mean_if(&sizes, dealt) - middle).abs());
    let pattern = match (shift <= spread, mean_if(&ranks, failed) > 0.0, mean_if(&sizes, failed) > middle) {
        (true, true, _) => "high values",
        (true, false, _) => "low values",
        (false, _, true) => "both ends of its range",
        (false, _, false) => "the middle of its range",
    };
    let range = |has_failed: bool| {
        let texts: Vec<_> = runs.iter().filter(|run| run.1 == has_failed).map(|run| &*run.0.text).collect();
        if let [first, .., last] = texts[..] { format!("{first} to {last}") } else { texts.concat() }
    };
    (
        2.0 * shift.min(spread),
        pattern.into(),
        format!("It failed at {}, and passed at {}.", range(true), range(false)),
    )
}

fn of_choices(runs: &[(&Value, bool)], failed: &[bool]) -> (f64, String, String) {
    let groups: Vec<_> = runs.chunk_by(|one, next| one.0.text == next.0.text).collect();
    let failures = |mut dealt: &[bool]| -> Vec<f64> {
        let count = |group: &&[_]| {
            dealt.split_off(..group.len()).unwrap_or_default().iter().filter(|it| **it).count() as f64
        };
        groups.iter().map(count).collect()
    };
    // With the total fixed, this sum orders the outcomes as chi-squared does.
    let chance = chance_of(failed, |dealt| {
        failures(dealt).iter().zip(&groups).map(|(n, group)| n * n / group.len() as f64).sum()
    });
    let rates: Vec<_> =
        groups.iter().zip(failures(failed)).map(|(group, n)| (&group[0].0.text, n, group.len())).collect();
    let rate = |it: &(&String, f64, usize)| it.1 / it.2 as f64;
    let highest = rates.iter().map(rate).fold(0.0, f64::max);
    let worst: Vec<_> = rates.iter().filter(|it| rate(it) == highest).map(|it| it.0.as_str()).collect();
    let figures: Vec<_> =
        rates.iter().map(|(text, failed, all)| format!("{failed} of {all} at {text}")).collect();
    (chance, worst.join(" and "), format!("It failed in {}.", figures.join(", ")))
}

/// `among` is how many values were varied, since each is one more chance of a false lead.
pub fn influence<'a>(name: &'a str, mut runs: Vec<(&'a Value, bool)>, among: usize) -> Influence<'a> {
    let is_numeric = runs.iter().all(|run| run.0.number.is_some());
    runs.sort_by(|(one, _), (other, _)| match is_numeric {
        true => one.number.unwrap_or_default().total_cmp(&other.number.unwrap_or_default()),
        false => one.text.cmp(&other.text),
    });
    let failed: Vec<bool> = runs.iter().map(|run| run.1).collect();
    let (finding, is_significant) = match (failed.contains(&true), failed.contains(&false)) {
        (false, _) => ("No run failed.".into(), false),
        (_, false) => ("No run passed, so there is nothing to compare with.".into(), false),
        _ => match if is_numeric { of_numbers(&runs, &failed) } else { of_choices(&runs, &failed) } {
            (chance, pattern, figures) if chance * among as f64 <= SIGNIFICANCE => {
                let chance = number((chance * 1e3).ceil() / 1e3);
                (format!("Failure goes with {pattern} (p ≤ {chance}). {figures}"), true)
            }
            (.., figures) => {
                (format!("These runs show no link that chance would not explain. {figures}"), false)
            }
        },
    };
    Influence { name, runs, finding, is_significant }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(is_numeric: bool, fails: impl Fn(u32) -> bool) -> String {
        let value = |n: u32| Value {
            name: "a".into(),
            text: if is_numeric { n } else { n % 4 }.to_string(),
            number: is_numeric.then_some(n.into()),
        };
        let values: Vec<_> = (0..40).map(value).collect();
        influence("a", values.iter().zip((0..).map(fails)).collect(), 1).finding
    }

    #[test]
    fn it_names_a_pattern_only_where_chance_would_not_explain_it() {
        assert!(finding(true, |n| n >= 35).starts_with("Failure goes with high values"));
        assert!(finding(true, |n| n < 5).ends_with("It failed at 0 to 4, and passed at 5 to 39."));
        assert!(finding(true, |n| !(4..36).contains(&n)).contains("both ends"));
        assert!(finding(true, |n| (17..23).contains(&n)).contains("the middle"));
        assert!(finding(false, |n| n % 4 == 2).starts_with("Failure goes with 2 "));
        for by_chance in
            [finding(true, |n| n % 4 == 2), finding(true, |n| n == 39), finding(false, |n| n < 8)]
        {
            assert!(by_chance.contains("no link"), "{by_chance}");
        }
    }
}
