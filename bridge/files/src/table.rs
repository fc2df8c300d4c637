//! TOML tables that remember where each key was written.

use std::collections::BTreeMap;

use flatbridge_models::suggest::advice;
use flatbridge_models::{Params, Problem, Setting};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::{Diagnostics, FileError, Span};

/// The newest version of the bench, board and device formats.
const FORMAT: u64 = 1;
const MAX_NAME_LEN: usize = 48;
const MAX_KEYS: usize = 8192;

#[derive(Clone, Default)]
pub struct Table {
    /// The table's name, in the case that the user wrote it in.
    pub name: String,
    pub span: Span,
    entries: Vec<Entry>,
    children: Vec<Table>,
}

#[derive(Clone)]
struct Entry {
    key: String,
    span: Span,
    setting: Setting,
    /// The key, in the case that it was written in.
    name: String,
    /// The value, or each item of a list, as text.
    items: Vec<SpannedText>,
    /// The tables in a list.
    rows: Vec<Table>,
}

/// A value as text, and where it is.
#[derive(Clone)]
pub struct SpannedText {
    pub text: String,
    pub span: Span,
}

impl Entry {
    fn gather(&mut self, value: &Spanned<DeValue>, diagnostics: &mut Diagnostics) {
        let text = match (value.get_ref(), &self.setting) {
            (DeValue::Array(items), _) => {
                for item in items.iter() {
                    self.gather(item, diagnostics);
                }
                return;
            }
            (DeValue::Table(row), Setting::List(_)) => {
                return self.rows.push(Table::new(self.name.clone(), value.span(), row, diagnostics));
            }
            (DeValue::Table(_), _) => return,
            (DeValue::String(text), _) => text.to_string(),
            _ => diagnostics.source.text.get(value.span()).unwrap_or_default().into(),
        };
        self.items.push(SpannedText { text, span: value.span() });
    }
}

impl Table {
    pub fn parse(diagnostics: &mut Diagnostics) -> Result<Self, FileError> {
        let source = diagnostics.source;
        let root = DeTable::parse(&source.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = source.text.lines().nth(source.line_number(&span) - 1).unwrap_or("");
            diagnostics.add(span, error.message(), syntax_advice(error.message(), line));
            diagnostics.error()
        })?;
        let table = Self::new(String::new(), 0..0, root.get_ref(), diagnostics);
        diagnostics.checkpoint()?;
        Ok(table)
    }

    fn new(name: String, span: Span, toml: &DeTable, diagnostics: &mut Diagnostics) -> Self {
        let mut table = Self { name, span, ..Self::default() };
        if toml.len() > MAX_KEYS {
            diagnostics.add(
                table.span.clone(),
                format!("this table has more than {MAX_KEYS} entries"),
                "split the bench",
            );
            return table;
        }
        let mut items: Vec<_> = toml.iter().collect();
        items.sort_by_key(|(key, _)| key.span().start);
        let mut seen = std::collections::HashSet::new();
        for (key, value) in items {
            let folded = key.get_ref().to_lowercase();
            if !seen.insert(folded.clone()) {
                diagnostics.add(
                    key.span(),
                    format!("`{key}` appears twice, since case is ignored"),
                    "remove or rename one",
                );
            }
            if let DeValue::Table(child) = value.get_ref() {
                table.children.push(Self::new(key.get_ref().to_string(), key.span(), child, diagnostics));
            }
            let span = key.span().start..value.span().end.max(key.span().end);
            let (name, items, rows) = (key.get_ref().to_string(), Vec::new(), Vec::new());
            let mut entry = Entry { key: folded, span, setting: setting(value), name, items, rows };
            entry.gather(value, diagnostics);
            table.entries.push(entry);
        }
        table
    }

    pub fn remove(&mut self, key: &str) {
        self.entries.retain(|entry| !entry.key.eq_ignore_ascii_case(key));
        self.children.retain(|child| !child.name.eq_ignore_ascii_case(key));
    }

    /// Moves every span on by `offset`.
    pub fn shift(&mut self, offset: usize) {
        let shift = |span: &mut Span| *span = span.start + offset..span.end + offset;
        shift(&mut self.span);
        for entry in &mut self.entries {
            shift(&mut entry.span);
            entry.items.iter_mut().for_each(|item| shift(&mut item.span));
            entry.rows.iter_mut().for_each(|row| row.shift(offset));
        }
        self.children.iter_mut().for_each(|child| child.shift(offset));
    }

    /// Lays `over` on this table. New keys come first, and others take the place of their namesakes. Two tables of one
    /// name are merged for `depth` levels, and below that if `merges` says so.
    pub fn overlay(
        &mut self,
        mut over: Self,
        depth: usize,
        merges: &mut dyn FnMut(&mut Self, &Self) -> bool,
    ) {
        let mut added = 0;
        for entry in over.entries {
            let is_it = |table: &Self| table.name.eq_ignore_ascii_case(&entry.key);
            let child = over.children.iter().position(is_it).map(|place| over.children.remove(place));
            let under = self.children.iter().position(is_it).map(|place| self.children.remove(place));
            self.children.extend(match (under, child) {
                (Some(mut under), Some(child)) => Some(if depth > 0 || merges(&mut under, &child) {
                    under.overlay(child, depth.saturating_sub(1), merges);
                    under
                } else {
                    child
                }),
                (_, child) => child,
            });
            match self.entries.iter_mut().find(|known| known.key == entry.key) {
                Some(known) => *known = entry,
                None => {
                    self.entries.insert(added, entry);
                    added += 1;
                }
            }
        }
    }

    pub fn params(&self) -> Params {
        Params::new(self.entries.iter().map(|entry| (entry.key.clone(), entry.setting.clone())).collect())
    }

    /// Every value in the table and below it, by its path in lower case, to compare two files.
    pub fn values(&self) -> BTreeMap<Vec<String>, Vec<String>> {
        let own = self.entries.iter().filter(|entry| !self.has_section(&entry.key));
        let texts = |entry: &Entry| entry.items.iter().map(|item| item.text.clone()).collect();
        let mut values: BTreeMap<_, _> = own.map(|entry| (vec![entry.key.clone()], texts(entry))).collect();
        for child in &self.children {
            let prefixed =
                |(path, value): (Vec<String>, _)| ([vec![child.name.to_lowercase()], path].concat(), value);
            values.extend(child.values().into_iter().map(prefixed));
        }
        values
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key.eq_ignore_ascii_case(key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// The keys, in the case that they were written in.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// The items of the list under `key`. A single value counts as a list of one.
    pub fn list(&self, key: &str) -> &[SpannedText] {
        self.entry(key).map_or(&[], |entry| &entry.items)
    }

    /// The `[[key]]` tables.
    pub fn rows(&self, key: &str) -> &[Self] {
        self.entry(key).map_or(&[], |entry| &entry.rows)
    }

    /// Where `key` is, or else where the table begins.
    pub fn locate(&self, key: &str) -> Span {
        self.entry(key).map_or(&self.span, |entry| &entry.span).clone()
    }

    pub fn report(&self, problems: Vec<Problem>, diagnostics: &mut Diagnostics) {
        for problem in problems {
            diagnostics.add(self.locate(&problem.key), problem.cause, problem.fix);
        }
    }

    /// Reads this table, and reports its problems and unknown keys.
    pub fn read<T>(&self, diagnostics: &mut Diagnostics, read: impl FnOnce(&mut Params) -> T) -> T {
        let mut params = self.params();
        let value = read(&mut params);
        self.report(params.finish().1, diagnostics);
        value
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.children.iter().any(|child| child.name.eq_ignore_ascii_case(name))
    }

    /// The table under `name`, which is empty if there is none.
    pub fn section(&self, name: &str) -> &Self {
        static EMPTY: Table =
            Table { name: String::new(), span: 0..0, entries: Vec::new(), children: Vec::new() };
        self.children.iter().find(|child| child.name.eq_ignore_ascii_case(name)).unwrap_or(&EMPTY)
    }

    /// Splits a file into its top-level tables, which are empty where the file has none.
    pub fn sections<const N: usize>(mut self, names: [&str; N], diagnostics: &mut Diagnostics) -> [Self; N] {
        for entry in &self.entries {
            let key = &entry.key;
            match (names.contains(&key.as_str()), self.has_section(key)) {
                (true, true) => {}
                (true, false) => {
                    let fix = format!("write `[{key}]` or `[{key}.NAME]`, with single brackets");
                    diagnostics.add(entry.span.clone(), format!("`{key}` must be a table"), fix);
                }
                (false, true) => {
                    diagnostics.add(entry.span.clone(), format!("unknown table `{key}`"), advice(key, names))
                }
                (false, false) => {
                    let fix = format!("move it under a heading such as `[{}]`", names[0]);
                    diagnostics.add(entry.span.clone(), format!("`{key}` is outside any table"), fix);
                }
            }
        }
        names.map(|name| {
            let found = self.children.iter().position(|child| child.name.eq_ignore_ascii_case(name));
            found.map(|index| self.children.remove(index)).unwrap_or_default()
        })
    }

    /// The `[self.NAME]` tables. Their names end up in paths and commands, so they are plain.
    pub fn named_children(self, max: usize, reserved: &[&str], diagnostics: &mut Diagnostics) -> Vec<Self> {
        let section = &self.name;
        for entry in self.entries.iter().filter(|entry| entry.setting != TABLE) {
            let fix = format!("put it under a heading such as `[{section}.NAME]`");
            diagnostics.add(entry.span.clone(), format!("`{}` belongs to no named table", entry.key), fix);
        }
        if let Some(extra) = self.children.get(max) {
            diagnostics.add(
                extra.span.clone(),
                format!("there are more than {max} {section}"),
                "split the bench",
            );
            return Vec::new();
        }
        for Self { name, span, .. } in &self.children {
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            if !is_plain || name.starts_with('-') || !(1..=MAX_NAME_LEN).contains(&name.len()) {
                let fix = format!("use up to {MAX_NAME_LEN} letters, digits, `_` and `-`");
                diagnostics.add(span.clone(), format!("`{name}` cannot be a name"), fix);
            } else if reserved.iter().any(|word| word.eq_ignore_ascii_case(name)) {
                diagnostics.add(span.clone(), format!("the name `{name}` is reserved"), "choose another");
            }
        }
        self.children
    }

    /// Refuses a file from a later release before its unknown keys can mislead.
    pub fn check_format(&self, diagnostics: &mut Diagnostics) -> Result<(), FileError> {
        let mut params = self.params();
        let format = read_format(&mut params);
        if format > FORMAT {
            let cause = format!("this file is in format {format}, and this flatbridge reads up to {FORMAT}");
            diagnostics.add(self.locate("format"), cause, "upgrade flatbridge");
            return Err(diagnostics.error());
        }
        Ok(())
    }
}

pub fn read_format(params: &mut Params) -> u64 {
    params.integer("format", "1", 1..=u64::MAX, "Version of the file format")
}

const TABLE: Setting = Setting::Other("{a table}");

fn setting(value: &Spanned<DeValue>) -> Setting {
    match value.get_ref() {
        DeValue::String(text) => Setting::Text(text.to_string()),
        DeValue::Boolean(flag) => Setting::Flag(*flag),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(integer) => Setting::Integer(integer),
            Err(_) => Setting::Text(number.to_string()),
        },
        DeValue::Float(number) => Setting::Real(number.as_str().parse().unwrap_or(f64::NAN)),
        DeValue::Array(items) => Setting::List(items.iter().map(setting).collect()),
        DeValue::Table(_) => TABLE,
        DeValue::Datetime(date) => Setting::Text(date.to_string()),
    }
}

fn syntax_advice(message: &str, line: &str) -> &'static str {
    if message.contains("duplicate") {
        "this name is used twice: remove or rename one"
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.trim_start().starts_with('[') {
        "write a heading like [units.wheel_x]"
    } else {
        "write `key = value`, with text and quantities in double quotes, like tick = \"1 kHz\""
    }
}
