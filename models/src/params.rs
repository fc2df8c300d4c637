//! Reading a table of settings. Asking for a parameter is also what declares it.

use alloc::borrow::ToOwned;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::quantity::{Dimension, FREQUENCY, TIME};
use crate::suggest::advice;
use crate::time::Period;

/// A value as the user wrote it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Setting {
    /// `true` or `false`.
    Flag(bool),
    /// A whole number.
    Integer(i64),
    /// A number with a fraction or an exponent.
    Real(f64),
    /// Quoted text.
    Text(String),
    /// A list in brackets.
    List(Vec<Setting>),
    /// Something that no parameter takes, by description.
    Other(&'static str),
}

impl Setting {
    fn shown(&self) -> String {
        match self {
            Self::Flag(flag) => flag.to_string(),
            Self::Integer(integer) => integer.to_string(),
            Self::Real(real) => format!("{real:?}"),
            Self::Text(text) => text.trim().to_owned(),
            Self::List(_) => "[...]".into(),
            Self::Other(what) => (*what).into(),
        }
    }

    fn flattened(&self) -> Vec<&Self> {
        match self {
            Self::List(items) => items.iter().flat_map(Self::flattened).collect(),
            single => vec![single],
        }
    }
}

/// A parameter as the manual shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParamSpec {
    /// Its key in the file.
    pub key: String,
    /// Its default as a user would write it, or empty.
    pub default: String,
    /// What it means.
    pub doc: String,
    /// Its value, if that is a quantity or a list of them.
    pub numeric: Option<Numeric>,
}

/// The value that a numeric parameter has in one table.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Numeric {
    /// One, unless it is a list.
    pub values: Vec<f64>,
    /// Whether it is written in brackets.
    pub is_list: bool,
    /// The symbol of the unit that they are in.
    pub unit: String,
    /// What each may be.
    pub range: RangeInclusive<f64>,
}

/// Something wrong with a setting. The caller knows which line the key is on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The key at fault, which may be missing from the file.
    pub key: String,
    /// What is wrong.
    pub cause: String,
    /// How to put it right.
    pub fix: String,
}

/// One table of settings.
///
/// A getter never fails. It notes the problem and returns a usable value, so that one run reports every
/// mistake. Defaults are written as a user would write them, and the manual shows them so.
#[derive(Debug, Default)]
pub struct Params {
    given: Vec<(String, Setting)>,
    specs: Vec<ParamSpec>,
    problems: Vec<Problem>,
}

impl Params {
    /// Wraps the settings of one table. Keys are in lower case.
    pub fn new(given: Vec<(String, Setting)>) -> Self {
        Self { given, ..Self::default() }
    }

    /// Whether the user wrote this key.
    pub fn has(&self, key: &str) -> bool {
        self.given.iter().any(|entry| entry.0 == key)
    }

    /// Whether this key has been asked for.
    pub fn is_declared(&self, key: &str) -> bool {
        self.specs.iter().any(|spec| spec.key == key)
    }

    /// Notes a problem with `key`, unless it has one already.
    pub fn reject(&mut self, key: &str, cause: impl Into<String>, fix: impl Into<String>) {
        if !self.problems.iter().any(|problem| problem.key == key) {
            self.problems.push(Problem { key: key.into(), cause: cause.into(), fix: fix.into() });
        }
    }

    /// The parameters that were asked for, and every problem, unknown keys included.
    pub fn finish(mut self) -> (Vec<ParamSpec>, Vec<Problem>) {
        for (key, _) in core::mem::take(&mut self.given) {
            if !self.specs.iter().any(|spec| spec.key == key) {
                let fix = advice(&key, self.specs.iter().map(|spec| spec.key.as_str()));
                self.reject(&key, format!("unknown key `{key}`"), fix);
            }
        }
        (self.specs, self.problems)
    }

    /// The problems so far, for a table whose other keys cannot be judged.
    pub fn abandon(self) -> Vec<Problem> {
        self.problems
    }

    fn declare(&mut self, key: &str, default: &str, doc: &str) -> Option<Setting> {
        self.specs.push(ParamSpec {
            key: key.into(),
            default: default.into(),
            doc: doc.into(),
            numeric: None,
        });
        self.given.iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone())
    }

    /// Gives `key` a setting in place of the one that the user wrote.
    pub fn replace(&mut self, key: &str, setting: Setting) {
        self.given.retain(|entry| entry.0 != key);
        self.given.push((key.into(), setting));
    }

    /// Says that the parameter which was asked for last is a number with this value, so that it can be fitted.
    pub fn note_number(&mut self, value: f64, unit: &str, range: RangeInclusive<f64>) {
        self.note(Numeric { values: vec![value], is_list: false, unit: unit.into(), range });
    }

    fn note(&mut self, numeric: Numeric) {
        if let Some(spec) = self.specs.last_mut() {
            spec.numeric = Some(numeric);
        }
    }

    /// Text with no default.
    pub fn text(&mut self, key: &str, doc: &str) -> Option<String> {
        Some(self.text_or(key, "", doc)).filter(|text| !text.is_empty())
    }

    /// Text.
    pub fn text_or(&mut self, key: &str, default: &str, doc: &str) -> String {
        match self.declare(key, default, doc) {
            Some(Setting::Text(text)) if !text.trim().is_empty() => return text.trim().into(),
            Some(Setting::Text(_)) => {
                self.reject(key, format!("`{key}` is empty"), "fill it in or remove it")
            }
            Some(_) => self.reject(key, format!("`{key}` must be text"), "put it in double quotes"),
            None => {}
        }
        default.into()
    }

    /// Any single value as text, for a model that reads it in a way of its own.
    pub fn written(&mut self, key: &str, default: &str, doc: &str) -> String {
        self.declare(key, default, doc).map_or_else(|| default.into(), |given| given.shown())
    }

    /// A list of texts. A single text counts as a list of one.
    pub fn texts(&mut self, key: &str, doc: &str) -> Vec<String> {
        let given = self.declare(key, "", doc);
        given.iter().flat_map(Setting::flattened).map(Setting::shown).collect()
    }

    /// `true` or `false`.
    pub fn flag(&mut self, key: &str, default: bool, doc: &str) -> bool {
        let Some(given) = self.declare(key, &default.to_string(), doc) else { return default };
        given.shown().to_lowercase().parse().unwrap_or_else(|_| {
            self.reject(key, format!("`{}` is not true or false", given.shown()), "write true or false");
            default
        })
    }

    /// One of several words, in any case. The first is the default.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)], doc: &str) -> T {
        let words: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        let doc = format!("{doc}: {}", words.join(", "));
        let Some(given) = self.declare(key, words[0], &doc) else { return choices[0].1 };
        let plain = |word: &str| word.to_lowercase().replace(['-', '_', ' '], "");
        let typed = given.shown();
        let index = words.iter().position(|word| plain(word) == plain(&typed)).unwrap_or_else(|| {
            self.reject(key, format!("`{key}` cannot be `{typed}`"), advice(&typed, words.iter().copied()));
            0
        });
        choices[index].1
    }

    /// A whole number, in decimal or `0x` hexadecimal. An empty `default` makes it optional.
    pub fn optional_integer(
        &mut self,
        key: &str,
        default: &str,
        range: RangeInclusive<u64>,
        doc: &str,
    ) -> Option<u64> {
        let typed = match self.declare(key, default, doc) {
            Some(given) => given.shown(),
            None if default.is_empty() => return None,
            None => default.into(),
        };
        let value = match typed.to_lowercase().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => typed.strip_suffix(".0").unwrap_or(&typed).parse().ok(),
        };
        value.filter(|value| range.contains(value)).or_else(|| {
            let fix = format!("use a whole number from {} to {}", range.start(), range.end());
            self.reject(key, format!("`{key}` cannot be `{typed}`"), fix);
            Some(*range.start())
        })
    }

    /// A whole number, in decimal or `0x` hexadecimal.
    pub fn integer(&mut self, key: &str, default: &str, range: RangeInclusive<u64>, doc: &str) -> u64 {
        self.optional_integer(key, default, range.clone(), doc).unwrap_or(*range.start())
    }

    /// A quantity, in its SI unit.
    pub fn quantity(
        &mut self,
        key: &str,
        default: &str,
        dimension: &Dimension,
        range: RangeInclusive<f64>,
        doc: &str,
    ) -> f64 {
        let given = self.declare(key, default, doc);
        let read = given.and_then(|given| self.parse_quantity(key, &given.shown(), dimension, &range));
        let value =
            read.or_else(|| self.parse_quantity(key, default, dimension, &range)).unwrap_or(*range.start());
        self.note_number(value, dimension.si(), range);
        value
    }

    /// A quantity with no default.
    pub fn optional_quantity(
        &mut self,
        key: &str,
        dimension: &Dimension,
        range: RangeInclusive<f64>,
        doc: &str,
    ) -> Option<f64> {
        let given = self.declare(key, "", doc)?;
        let value = self.parse_quantity(key, &given.shown(), dimension, &range)?;
        self.note_number(value, dimension.si(), range);
        Some(value)
    }

    /// A list of quantities. Nested lists are read row by row.
    pub fn list(
        &mut self,
        key: &str,
        default: &str,
        dimension: &Dimension,
        range: RangeInclusive<f64>,
        doc: &str,
    ) -> Vec<f64> {
        let given = self.declare(key, default, doc);
        let read = given.and_then(|given| {
            let items = given.flattened().into_iter();
            items.map(|item| self.parse_quantity(key, &item.shown(), dimension, &range)).collect()
        });
        let values: Vec<f64> = read.unwrap_or_else(|| default_list(default, dimension));
        self.note(Numeric { values: values.clone(), is_list: true, unit: dimension.si().into(), range });
        values
    }

    /// A list of exactly `N` quantities.
    pub fn array<const N: usize>(
        &mut self,
        key: &str,
        default: &str,
        dimension: &Dimension,
        range: RangeInclusive<f64>,
        doc: &str,
    ) -> [f64; N] {
        self.list(key, default, dimension, range, doc).try_into().unwrap_or_else(|list: Vec<f64>| {
            let cause = format!("`{key}` needs {N} values, not {}", list.len());
            self.reject(key, cause, format!("write it like {default}"));
            default_list(default, dimension).try_into().unwrap_or([0.0; N])
        })
    }

    /// A span of time, from zero to a day.
    pub fn duration(&mut self, key: &str, default: &str, doc: &str) -> Duration {
        Duration::from_secs_f64(self.quantity(key, default, TIME, 0.0..=86_400.0, doc))
    }

    /// A rate, written as a frequency or as a period. A bare number is in hertz.
    pub fn period(&mut self, key: &str, default: &str, hertz: RangeInclusive<f64>, doc: &str) -> Period {
        let typed = self.written(key, default, doc);
        let usable = |period: &Period| hertz.contains(&period.hertz());
        Period::parse(&typed).filter(usable).unwrap_or_else(|| {
            let cause = match FREQUENCY.parse(&typed) {
                Err(error) if TIME.parse(&typed).is_err() => error.cause,
                _ => format!("`{key}` cannot be `{typed}`"),
            };
            let (slowest, fastest) = (hertz.start(), hertz.end());
            let fix =
                format!("write a rate from {slowest} Hz to {fastest} Hz, or its period, like \"{default}\"");
            self.reject(key, cause, fix);
            Period::parse(default).unwrap_or(Period::from_hertz(*slowest))
        })
    }

    fn parse_quantity(
        &mut self,
        key: &str,
        typed: &str,
        dimension: &Dimension,
        range: &RangeInclusive<f64>,
    ) -> Option<f64> {
        match dimension.parse(typed) {
            // A unit's factor can round a value that was typed at a limit to just beyond it.
            Ok(value)
                if (value.clamp(*range.start(), *range.end()) - value).abs()
                    <= 1e-12 * value.abs().min(f64::MAX) =>
            {
                return Some(value.clamp(*range.start(), *range.end()));
            }
            Ok(_) => {
                let fix = format!("use a value from {} to {} {}", range.start(), range.end(), dimension.si());
                self.reject(key, format!("`{key}` cannot be `{typed}`"), fix.trim_end());
            }
            Err(error) => self.reject(key, error.cause, error.fix),
        }
        None
    }
}

fn default_list(default: &str, dimension: &Dimension) -> Vec<f64> {
    default.split(['[', ']', ',', '"']).filter_map(|item| dimension.parse(item).ok()).collect()
}

impl Period {
    /// A rate written as a frequency or as a period. A bare number is in hertz.
    pub fn parse(text: &str) -> Option<Self> {
        match FREQUENCY.parse(text) {
            Ok(hertz) => (hertz > 0.0).then(|| Self::from_hertz(hertz)),
            Err(_) => Duration::try_from_secs_f64(TIME.parse(text).ok()?).ok().map(Self::from_duration),
        }
    }
}
