//! A scenario's `vary` lines, and the values that a seed gives them.

use flatbridge_files::text::number;
use flatbridge_models::Rng;
use serde::{Deserialize, Serialize};

const MAX_CHOICES: usize = 1000;
const DEFAULT_DRAWS: u64 = 20;
const FORMS: &str =
    "write it like `vary wheel.inertia = 4e-5 .. 6e-5 kg m^2`, `= normal(5, 0.2 V)` or `= 10 Hz, 20 Hz`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Parameter,
    /// It is set before the first command.
    Signal,
    /// A name with no dot, which commands use as `$NAME`.
    Variable,
}

#[derive(Clone, Debug, PartialEq)]
enum Spread {
    List(Vec<String>),
    Uniform(f64, f64),
    LogUniform(f64, f64),
    Normal { mean: f64, deviation: f64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variation {
    pub name: String,
    pub target: Target,
    spread: Spread,
    unit: String,
}

/// What one run has for a variation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Value {
    pub name: String,
    /// Exactly as the bench was given it.
    pub text: String,
    /// If it is from a range or a distribution: in the unit that `text` has.
    pub number: Option<f64>,
}

#[derive(Debug, PartialEq)]
pub struct Mistake {
    pub cause: String,
    pub fix: &'static str,
}

fn mistake<T>(cause: impl Into<String>, fix: &'static str) -> Result<T, Mistake> {
    Err(Mistake { cause: cause.into(), fix })
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let read = |length| {
        Some((text.get(..length)?.parse().ok().filter(|it: &f64| it.is_finite())?, text[length..].trim()))
    };
    (1..=text.len().min(40)).rev().find_map(read)
}

/// Two numbers and their unit, which may be given with only one of them.
fn read_pair((first, second): (&str, &str)) -> Result<(f64, f64, String), Mistake> {
    match split_number(first).zip(split_number(second)) {
        Some(((first, one), (second, other))) if one == other || one.is_empty() || other.is_empty() => {
            Ok((first, second, one.max(other).into()))
        }
        Some(_) => mistake("these two numbers have different units", "give both in the same one"),
        None => mistake(format!("`{}` and `{}` are not two numbers", first.trim(), second.trim()), FORMS),
    }
}

/// Splits at the commas that are not within a vector's brackets.
fn read_list(text: &str) -> Result<Vec<String>, Mistake> {
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    };
    let mut items: Vec<String> = text.split(is_separator).map(|item| item.trim().into()).collect();
    // In `4, 5, 6 V` the unit goes for all.
    let unit = items.last().and_then(|last| split_number(last)).map_or(String::new(), |it| it.1.into());
    if !unit.is_empty() && items.iter().rev().skip(1).all(|item| item.parse::<f64>().is_ok()) {
        items.iter_mut().rev().skip(1).for_each(|item| *item += &format!(" {unit}"));
    }
    match items.len() {
        _ if items.iter().any(String::is_empty) => {
            mistake("this list has an empty place", "remove the comma")
        }
        1 => mistake("this is one value, so nothing varies", FORMS),
        ..=MAX_CHOICES => Ok(items),
        _ => mistake(format!("this list has more than {MAX_CHOICES} values"), "use a range"),
    }
}

impl Variation {
    /// `text` is what follows `vary`. A name with a dot is taken for a parameter.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        let Some((name, values)) =
            text.split_once('=').map(|(a, b)| (a.trim(), b.trim())).filter(|it| is_name(it.0))
        else {
            return mistake("this is not a name, `=` and its values", FORMS);
        };
        let call = values.strip_suffix(')').and_then(|it| it.split_once('('));
        let (kind, pair) = match (call, values.split_once("..")) {
            (Some((kind, pair)), _) => {
                (kind.trim().to_lowercase(), Some(pair.split_once(',').unwrap_or((pair, ""))))
            }
            (_, range) => (
                "uniform".into(),
                range.filter(|_| !values.contains(['/', ',']) || split_number(values).is_some()),
            ),
        };
        let (spread, unit) = match (&*kind.replace(['-', '_'], ""), pair.map(read_pair).transpose()?) {
            (_, None) => (Spread::List(read_list(values)?), String::new()),
            ("uniform" | "loguniform", Some((low, high, _))) if low >= high => {
                return mistake("this range is empty", "give the lower end first");
            }
            ("uniform", Some((low, high, unit))) => (Spread::Uniform(low, high), unit),
            ("loguniform", Some((low, high, unit))) if low > 0.0 => (Spread::LogUniform(low, high), unit),
            ("normal", Some((mean, deviation, unit))) if deviation > 0.0 => {
                (Spread::Normal { mean, deviation }, unit)
            }
            ("loguniform", _) => return mistake("this range is not above zero", "use `uniform`"),
            ("normal", _) => {
                return mistake("this standard deviation is not above zero", "give the mean, and then that");
            }
            _ => {
                return mistake(
                    format!("there is no distribution `{kind}`"),
                    "use uniform, log-uniform or normal",
                );
            }
        };
        let target = if name.contains('.') { Target::Parameter } else { Target::Variable };
        Ok(Self { name: name.to_lowercase(), target, spread, unit })
    }

    fn value(&self, drawn: f64) -> Value {
        // Six digits, unless the spread is too narrow for those.
        let width = match self.spread {
            Spread::Uniform(low, high) => high - low,
            Spread::Normal { deviation, .. } => deviation,
            _ => f64::INFINITY,
        };
        let text = if width < 1e-2 * drawn.abs() { drawn.to_string() } else { number(drawn) };
        Value {
            name: self.name.clone(),
            number: text.parse().ok(),
            text: format!("{text} {}", self.unit).trim().into(),
        }
    }

    fn choice(&self, text: &str) -> Value {
        Value { name: self.name.clone(), text: text.into(), number: None }
    }

    /// Values to try before any run, so that a wrong name or unit is found at once.
    pub fn examples(&self) -> Vec<Value> {
        match self.spread {
            Spread::List(ref items) => items.iter().map(|item| self.choice(item)).collect(),
            Spread::Uniform(low, high) | Spread::LogUniform(low, high) => {
                [low, high, low + 0.618_034 * (high - low)].map(|it| self.value(it)).into()
            }
            Spread::Normal { mean, deviation } => {
                [mean, mean + 0.618_034 * deviation].map(|it| self.value(it)).into()
            }
        }
    }
}

/// How many seeds to run if none are given: enough for every combination of the lists.
pub fn default_seeds(variations: &[Variation]) -> u64 {
    let length =
        |it: &Variation| if let Spread::List(items) = &it.spread { Some(items.len() as u64) } else { None };
    let combinations = variations.iter().filter_map(length).fold(1, u64::saturating_mul);
    combinations.max(if variations.iter().all(|it| length(it).is_some()) { 1 } else { DEFAULT_DRAWS })
}

/// Seeds from 1 go through every combination of the lists. Each distribution has a random stream of its own.
pub fn draw(variations: &[Variation], seed: u64) -> Vec<Value> {
    let mut turn = seed.wrapping_sub(1);
    let draw = |variation: &Variation| {
        let mut rng = Rng::new(seed, &format!("vary {}", variation.name));
        match variation.spread {
            Spread::List(ref items) => {
                let place = turn % items.len() as u64;
                turn /= items.len() as u64;
                variation.choice(&items[place as usize])
            }
            Spread::Uniform(low, high) => variation.value(low + rng.uniform() * (high - low)),
            Spread::LogUniform(low, high) => variation.value(low * libm::pow(high / low, rng.uniform())),
            Spread::Normal { mean, deviation } => variation.value(mean + deviation * rng.normal()),
        }
    };
    variations.iter().map(draw).collect()
}

/// Puts each variable's value in place of its `$NAME`.
pub fn fill_in(command: &str, values: &[Value]) -> String {
    let mut parts = command.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |filled, part| {
        let (name, rest) =
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        match values.iter().find(|value| value.name.eq_ignore_ascii_case(name)) {
            Some(value) => filled + &value.text + rest,
            None => filled + "$" + part,
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn texts(lines: &[&str], seed: u64) -> Vec<String> {
        let variations: Vec<_> = lines.iter().map(|line| Variation::parse(line).unwrap()).collect();
        draw(&variations, seed).into_iter().map(|value| value.text).collect()
    }

    #[test]
    fn seeds_go_through_every_combination_of_the_lists() {
        let lists = ["a.v = 4, 5 V", "a.axis = [1, 0, 0], [0, 1, 0]"];
        let all: Vec<_> = (1..=5).map(|seed| texts(&lists, seed).join(" ")).collect();
        assert_eq!(
            all,
            ["4 V [1, 0, 0]", "5 V [1, 0, 0]", "4 V [0, 1, 0]", "5 V [0, 1, 0]", "4 V [1, 0, 0]"]
        );
    }

    #[test]
    fn distributions_have_their_mean_and_spread() {
        for (line, mean, deviation) in [
            ("a = 2..4 deg/s", 3.0, 0.577),
            ("a = Normal(5 V, 0.5)", 5.0, 0.5),
            ("a = log-uniform(1, 10)", 3.909, 2.494),
        ] {
            let variation = [Variation::parse(line).unwrap()];
            let drawn: Vec<f64> = (1..=4000).map(|seed| draw(&variation, seed)[0].number.unwrap()).collect();
            let found = drawn.iter().sum::<f64>() / 4000.0;
            let spread = (drawn.iter().map(|it| (it - found).powi(2)).sum::<f64>() / 4000.0).sqrt();
            assert!(
                (found - mean).abs() < 0.06 * deviation && (spread / deviation - 1.0).abs() < 0.05,
                "{line}"
            );
        }
    }

    #[test]
    fn two_draws_are_independent() {
        let both = ["a = -1..1", "b = normal(0, 1)"].map(|line| Variation::parse(line).unwrap());
        let product = |seed| draw(&both, seed).iter().map(|value| value.number.unwrap()).product::<f64>();
        assert!((1..=4000).map(product).sum::<f64>().abs() / 4000.0 < 0.03);
    }

    #[test]
    fn another_line_does_not_change_a_draw() {
        assert_eq!(texts(&["a = 0..1"], 7)[0], texts(&["b = 0..1", "a = 0..1"], 7)[1]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_line_is_a_variation_or_a_mistake(line in r"a ?= ?(normal\(|\)|\.\.|,|\[|\]|-?1e308|5|V|é| ){0,8}", seed: u64) {
            match Variation::parse(&line) {
                Ok(variation) => prop_assert!(!draw(&[variation], seed)[0].text.is_empty()),
                Err(mistake) => prop_assert!(!mistake.cause.is_empty()),
            }
        }
    }
}
