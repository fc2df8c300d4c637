//! Readers for single keys. Each reports its own errors, and then returns nothing.

use std::ops::RangeInclusive;

use flatbridge_models::suggest::advice;

use super::Compiler;
use crate::device::description::Kind;
use crate::device::expression::Expression;
use crate::device::scanner::{ParseError, Parsed, Scanner, bytes, parse_error};
use crate::device::statement::Statement;
use crate::{Span, SpannedText, Table};

const MAX_NAME_LEN: usize = 48;

impl Compiler<'_> {
    pub fn attempt<T>(&mut self, span: &Span, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Option<T> {
        self.scope.span = span.clone();
        read(self).map_err(|ParseError { cause, fix }| self.diagnostics.add(span.clone(), cause, fix)).ok()
    }

    pub fn reject(&mut self, table: &Table, key: &str, cause: impl Into<String>, fix: impl Into<String>) {
        self.diagnostics.add(table.locate(key), cause, fix);
    }

    pub fn allow(&mut self, table: &Table, known: &[&str]) {
        for key in table.keys().filter(|key| !known.iter().any(|known| known.eq_ignore_ascii_case(key))) {
            self.reject(table, key, format!("unknown key `{key}`"), advice(key, known.iter().copied()));
        }
    }

    pub(super) fn section<'t>(&mut self, table: &'t Table, name: &str) -> &'t Table {
        if table.has(name) && !table.has_section(name) {
            let path = if table.name.is_empty() { name.into() } else { format!("{}.{name}", table.name) };
            self.reject(
                table,
                name,
                format!("`{name}` must be a table"),
                format!("write it under `[{path}]`, with single brackets"),
            );
        }
        table.section(name)
    }

    /// The valid keys of a table whose keys are names, such as `[signals]`.
    pub(super) fn names<'t>(&mut self, table: &'t Table, max: usize) -> Vec<&'t str> {
        if let Some(extra) = table.keys().nth(max) {
            self.reject(
                table,
                extra,
                format!("there are more than {max} {}", table.name),
                "split the device",
            );
            return Vec::new();
        }
        table
            .keys()
            .filter(|name| self.attempt(&table.locate(name), |_| check_name(name)).is_some())
            .collect()
    }

    pub fn one<'t>(&mut self, table: &'t Table, key: &str) -> Option<&'t SpannedText> {
        match table.list(key) {
            [one] => return Some(one),
            _ if table.has(key) => self.reject(
                table,
                key,
                format!("`{key}` takes one value"),
                format!("write `{key} = \"...\"`"),
            ),
            _ => {}
        }
        None
    }

    /// The items of the list under `key`. A single value counts as a list of one.
    pub fn list<'t>(&mut self, table: &'t Table, key: &str) -> &'t [SpannedText] {
        if table.has_section(key) || !table.rows(key).is_empty() {
            self.reject(
                table,
                key,
                format!("`{key}` takes texts, not tables"),
                format!("write `{key} = [\"...\", \"...\"]`"),
            );
        }
        table.list(key)
    }

    pub fn read<T>(
        &mut self,
        table: &Table,
        key: &str,
        read: impl FnOnce(&mut Self, &str) -> Parsed<T>,
    ) -> Option<T> {
        let written = self.one(table, key)?;
        self.attempt(&written.span, |compiler| read(compiler, written.text.trim()))
    }

    pub(super) fn text(&mut self, table: &Table, key: &str) -> Option<String> {
        self.read(table, key, |_, text| Ok(text.replace(char::is_control, " ")))
    }

    pub(super) fn expression(&mut self, table: &Table, key: &str, unit: &str) -> Option<Expression> {
        self.read(table, key, |compiler, text| compiler.scope.expression(text, Some(Kind::real(unit))))
    }

    pub fn constant(&mut self, table: &Table, key: &str, kind: &Kind) -> Option<f64> {
        self.read(table, key, |compiler, text| compiler.scope.constant(text, Some(kind.clone())))
    }

    pub fn integer(&mut self, table: &Table, key: &str, range: RangeInclusive<u64>) -> Option<u64> {
        self.read(table, key, |compiler, text| compiler.integer_in(text, range))
    }

    pub(super) fn integer_in(&mut self, text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
        // Try an integer literal first, since a float would round a 64-bit polynomial.
        let mut scanner = Scanner::new(text);
        let value = match scanner.integer().filter(|_| scanner.rest().is_empty()) {
            None => Some(self.scope.constant(text, None)?)
                .filter(|it| it.fract() == 0.0 && *it >= 0.0)
                .map(|it| it as u64),
            exact => exact,
        };
        let fix = format!("use a whole number from {} to {}", range.start(), range.end());
        value
            .filter(|value| range.contains(value))
            .ok_or_else(|| ParseError::new(format!("`{text}` is out of range"), fix))
    }

    pub fn flag(&mut self, table: &Table, key: &str) -> Option<bool> {
        self.choice(table, key, &[("true", true), ("false", false)])
    }

    pub(super) fn choice<T: Clone>(&mut self, table: &Table, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.read(table, key, |_, text| choose(text, choices))
    }

    pub(super) fn bytes(&mut self, table: &Table, key: &str) -> Option<Vec<u8>> {
        self.read(table, key, |_, text| match bytes(text)? {
            bytes if bytes.len() > 16 => {
                parse_error(format!("`{key}` is longer than 16 bytes"), "move the rest into the messages")
            }
            bytes => Ok(bytes),
        })
    }

    pub(super) fn statements(&mut self, table: &Table, key: &str) -> Vec<Statement> {
        let read =
            |line: &SpannedText| self.attempt(&line.span, |compiler| compiler.scope.statement(&line.text));
        let statements = table.list(key).iter().filter_map(read).collect();
        self.list(table, key);
        statements
    }
}

pub fn choose<T: Clone>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let plain = |word: &str| word.to_lowercase().replace(['-', '_', ' ', '/'], "");
    match choices.iter().find(|choice| plain(choice.0) == plain(text)) {
        Some(choice) => Ok(choice.1.clone()),
        None => parse_error(
            format!("`{text}` is not known here"),
            advice(text, choices.iter().map(|choice| choice.0)),
        ),
    }
}

pub fn check_name(name: &str) -> Parsed<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match is_plain && name.len() <= MAX_NAME_LEN && name.starts_with(|c: char| !c.is_ascii_digit()) {
        true => Ok(()),
        false => parse_error(
            format!("`{name}` cannot be a name"),
            format!("use up to {MAX_NAME_LEN} letters, digits and `_`, with no digit first"),
        ),
    }
}
