//! Compiles `[params]`.

use flatbridge_models::{Mounting, Params};

use super::Compiler;
use crate::Table;
use crate::device::UNIT_KEYS;
use crate::device::scanner::{ParseError, parse_error};

impl Compiler<'_> {
    pub(super) fn read_params(&mut self, all: &Table, params: &mut Params) {
        for name in self.names(all, 256) {
            let (key, table) = (name.to_lowercase(), all.section(name));
            if UNIT_KEYS.contains(&key.as_str()) {
                self.reject(
                    all,
                    name,
                    format!("every unit has a key `{key}` already"),
                    "choose another name",
                );
                continue;
            }
            self.allow(table, &["default", "unit", "min", "max", "source", "delayed", "type", "about"]);
            let about = self.text(table, "about").unwrap_or_else(|| "From its device file".into());
            if table.has("delayed") && !table.has("source") {
                self.reject(table, "delayed", "only a `source` can be delayed", "remove it");
            }
            if let Some(source) = self.text(table, "source") {
                if self.flag(table, "delayed") == Some(true) {
                    self.scope.delayed.push(key.clone());
                }
                self.scope.aliases.push((key.clone(), params.text_or(&key, &source, &about)));
                continue;
            }
            if self.program.is_some() && matches!(table.list("type"), [kind] if kind.text == "text") {
                self.allow(table, &["type", "default", "about"]);
                let default = self.text(table, "default").unwrap_or_default();
                self.texts.push((key.clone(), params.text_or(&key, &default, &about)));
                continue;
            }
            if table.has("type") {
                self.read_geometry(table, key, &about, params);
                continue;
            }
            let default =
                if all.has_section(name) { self.one(table, "default") } else { self.one(all, name) };
            let Some(default) = default else {
                self.reject(
                    all,
                    name,
                    format!("`{name}` has no default"),
                    format!("write it like {name} = \"5 V\""),
                );
                continue;
            };
            let kind = self.quantity_kind(table, Some(default));
            let [min, max] = ["min", "max"].map(|limit| self.constant(table, limit, &kind));
            let (min, max) = (min.unwrap_or(f64::MIN), max.unwrap_or(f64::MAX));
            let read =
                |compiler: &mut Self, text: &str| match compiler.scope.constant(text, Some(kind.clone()))? {
                    value if value < min => parse_error(
                        format!("`{key}` cannot be `{text}`"),
                        format!("the least is {min} {}", kind.unit()),
                    ),
                    value if value > max => parse_error(
                        format!("`{key}` cannot be `{text}`"),
                        format!("the most is {max} {}", kind.unit()),
                    ),
                    value => Ok(value),
                };
            let fallback = self.attempt(&default.span, |compiler| read(compiler, &default.text));
            let given = read(self, &params.written(&key, &default.text, &about));
            let value =
                given.map_err(|ParseError { cause, fix }| params.reject(&key, cause, fix)).ok().or(fallback);
            params.note_number(value.unwrap_or(1.0), kind.unit(), min..=max);
            if kind.unit() == "Hz" {
                self.rates.push(key.clone());
            }
            self.scope.constants.push((key, value.unwrap_or(1.0)));
        }
    }

    /// A direction or a rotation, which the bench gives as it does for a model in Rust.
    fn read_geometry(&mut self, table: &Table, key: String, about: &str, params: &mut Params) {
        self.allow(table, &["type", "about"]);
        let list = match self.choice(table, "type", &[("direction", false), ("rotation", true)]) {
            Some(true) => Mounting::read_rotation(params, &key, about).axes().concat(),
            _ => Mounting::read_direction(params, &key, about).into(),
        };
        self.scope.lists.push((key, list));
    }
}
