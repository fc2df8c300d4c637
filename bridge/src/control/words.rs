//! The words of a command line.

use std::time::Duration;

use flatbridge_files::text::parse_hex;
use flatbridge_models::quantity::{Dimension, QuantityError, TIME};

use super::ShellError;

/// The arguments that have not been taken yet.
pub struct Words(pub Vec<String>);

impl Words {
    /// Splits at spaces. Quotes keep a word whole.
    pub fn split(line: &str) -> Self {
        let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
        for c in line.chars() {
            match (c, quote) {
                ('"' | '\'', None) => quote = Some(c),
                _ if Some(c) == quote => quote = None,
                (_, None) if c.is_whitespace() => words.push(std::mem::take(&mut word)),
                _ => word.push(c),
            }
        }
        words.push(word);
        words.retain(|word| !word.is_empty());
        Self(words)
    }

    pub fn next(&mut self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.remove(0))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        let found = self.0.iter().position(|word| word.eq_ignore_ascii_case(name));
        found.map(|index| self.0.remove(index)).is_some()
    }

    /// The value of `key=value`.
    pub fn option(&mut self, key: &str) -> Option<String> {
        let index = self
            .0
            .iter()
            .position(|word| word.split_once('=').is_some_and(|pair| pair.0.eq_ignore_ascii_case(key)))?;
        Some(self.0.remove(index).split_off(key.len() + 1))
    }

    /// The value of `key=N`, in decimal or `0x` hexadecimal.
    pub fn integer<T: TryFrom<u64>>(&mut self, key: &str) -> Result<Option<T>, ShellError> {
        let Some(typed) = self.option(key) else { return Ok(None) };
        let value = typed
            .to_lowercase()
            .strip_prefix("0x")
            .map_or(typed.parse(), |digits| u64::from_str_radix(digits, 16));
        let value = value.ok().and_then(|value| value.try_into().ok());
        value.map(Some).ok_or_else(|| {
            ShellError::usage(format!("`{key}` cannot be `{typed}`; use a whole number that fits"))
        })
    }

    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>, ShellError> {
        self.option(key).map(|typed| parse_duration(&typed).map_err(ShellError::usage)).transpose()
    }

    /// The value of `key=QUANTITY`, in its SI unit. Flags and masks may be in `0x` hexadecimal.
    pub fn quantity(&mut self, key: &str, dimension: &Dimension) -> Result<Option<f64>, ShellError> {
        let read = |typed: String| match typed
            .strip_prefix("0x")
            .and_then(|digits| u32::from_str_radix(digits, 16).ok())
        {
            Some(bits) => Ok(bits.into()),
            None => dimension
                .parse(&typed)
                .map_err(|error| ShellError::usage(format!("{}; {}", error.cause, error.fix))),
        };
        self.option(key).map(read).transpose()
    }

    /// Joins `for=5 s` into one word. Use it only for a command in which nothing but options follow an option.
    pub fn join_units_of_measure(&mut self) {
        self.0.dedup_by(|word, option| {
            let is_its_unit =
                option.contains('=') && !word.contains('=') && option.ends_with(|c: char| c.is_ascii_digit());
            if is_its_unit {
                option.extend([" ", word]);
            }
            is_its_unit
        });
    }

    /// Takes all remaining words as pairs of hexadecimal digits.
    pub fn bytes(&mut self) -> Result<Vec<u8>, ShellError> {
        let mut bytes = Vec::new();
        for word in std::mem::take(&mut self.0) {
            bytes.extend(
                parse_hex(&word).ok_or_else(|| {
                    ShellError::usage(format!("`{word}` is not bytes; write them like A4 00"))
                })?,
            );
        }
        Ok(bytes)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DurationError {
    #[error("{}; {}", .0.cause, .0.fix)]
    NotATime(QuantityError),
    #[error("`{0}` is not a time that can pass")]
    OutOfRange(String),
}

pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let seconds = TIME.parse(text).map_err(DurationError::NotATime)?;
    Duration::try_from_secs_f64(seconds).map_err(|_| DurationError::OutOfRange(text.into()))
}
