//! Compiles `[signals]` and `[modes]`. All are declared before any expression is read, so their order is free.

use flatbridge_models::quantity::ALL as DIMENSIONS;

use super::Compiler;
use super::keys::{check_name, choose};
use crate::device::description::{Dynamics, Kind, Mode, Variable};
use crate::device::expression::{Expression, Leaf, two};
use crate::device::scanner::{Measure, Parsed, after_number, lone_measure, parse_error};
use crate::{SpannedText, Table};

const MAX_SIGNALS: usize = 4096;
const MAX_SUPPLIES: usize = 64;
const KEYS: [&str; 16] = [
    "unit", "type", "words", "parts", "initial", "value", "lag", "slew", "rate", "noise", "min", "max",
    "retained", "adds_to", "supplies", "about",
];
const RESERVED: [&str; 5] = ["powered", "power_draw", "real_power", "fault", "model"];

impl Compiler<'_> {
    /// A quantity, in the `unit` that the table states or else in that of `example`.
    pub(super) fn quantity_kind(&mut self, table: &Table, example: Option<&SpannedText>) -> Kind {
        let stated = self.read(table, "unit", |compiler, symbol| match Measure::known(symbol, symbol) {
            Some(measure) if (measure.size, measure.zero) == (1.0, 0.0) => Ok(measure.si),
            Some(measure) => parse_error(
                format!("a signal is kept in its SI unit, which `{symbol}` is not"),
                format!("write unit = \"{}\"; values and scales may still be in {symbol}", measure.si),
            ),
            None => compiler.own_unit(symbol),
        });
        let implied = example.filter(|_| stated.is_none()).and_then(|example| {
            let mut scanner = after_number(&example.text)?;
            let symbol = scanner.rest();
            let is_one_word =
                symbol.starts_with(char::is_alphabetic) && !symbol.contains([' ', '*', '+', '(']);
            match scanner.measure("", &self.scope.own_units) {
                Some(measure) if scanner.rest().is_empty() => Some(measure.si),
                _ if is_one_word => self.attempt(&example.span, |compiler| compiler.own_unit(symbol)),
                _ => None,
            }
        });
        Kind::real(&stated.or(implied).unwrap_or_default())
    }

    pub(super) fn own_unit(&mut self, symbol: &str) -> Parsed<String> {
        let mut known = DIMENSIONS.iter().flat_map(|dimension| dimension.symbols());
        match known.find(|known| known.eq_ignore_ascii_case(symbol)) {
            Some(known) if known == symbol => {
                parse_error(format!("`{symbol}` has two meanings"), "add `unit` with its SI unit")
            }
            Some(known) => parse_error(
                format!("there is no unit `{symbol}`"),
                format!("did you mean `{known}`? Case counts"),
            ),
            None if symbol.len() > 16 || symbol.contains(char::is_control) => {
                parse_error(format!("`{symbol}` cannot be a unit"), "use up to 16 characters")
            }
            None => {
                if !symbol.is_empty() {
                    self.scope.own_units.push(symbol.into());
                }
                Ok(symbol.into())
            }
        }
    }

    fn words(&mut self, table: &Table) -> Kind {
        let coded = table.section("words");
        let mut words: Vec<(String, f64)> =
            (0..).zip(table.list("words")).map(|(code, word)| (word.text.clone(), code.into())).collect();
        words.extend(
            coded
                .keys()
                .map(|word| (word.into(), self.constant(coded, word, &Kind::default()).unwrap_or(f64::NAN))),
        );
        self.checked_words(words, table, "words")
    }

    fn checked_words(&mut self, words: Vec<(String, f64)>, table: &Table, key: &str) -> Kind {
        let repeats = |&(place, word): &(usize, &(String, f64))| {
            words[..place]
                .iter()
                .any(|earlier| earlier.0.eq_ignore_ascii_case(&word.0) || earlier.1 == word.1)
        };
        let is_odd =
            |word: &str| word.is_empty() || word.contains(|c: char| c.is_whitespace() || c.is_control());
        if !(1..=256).contains(&words.len()) || words.iter().any(|word| is_odd(&word.0)) {
            self.reject(
                table,
                key,
                "these cannot be a signal's words",
                "list from 1 to 256 words, with no spaces in them",
            );
        } else if let Some((_, word)) = words.iter().enumerate().find(repeats) {
            self.reject(
                table,
                key,
                format!("`{}` repeats an earlier word, or its code", word.0),
                "give each its own",
            );
        }
        Kind::Words(words)
    }

    fn parts(&mut self, table: &Table) -> Vec<String> {
        match self.list(table, "parts") {
            [] => Vec::new(),
            [_] => (0..self.integer(table, "parts", 1..=1024).unwrap_or(1))
                .map(|part| part.to_string())
                .collect(),
            names => names
                .iter()
                .filter_map(|it| self.attempt(&it.span, |_| check_name(&it.text).map(|()| it.text.clone())))
                .collect(),
        }
    }

    pub(super) fn declare_signals(&mut self, all: &Table) {
        for name in self.names(all, MAX_SIGNALS) {
            let table = all.section(name);
            self.allow(table, &KEYS);
            let example = match all.has_section(name) {
                true => ["initial", "value", "max", "min"].iter().find_map(|key| table.list(key).first()),
                false => self.one(all, name),
            };
            let is_flag =
                example.is_some_and(|it| ["true", "false"].contains(&it.text.trim().to_lowercase().as_str()));
            let kind = match self.choice(
                table,
                "type",
                &[("number", None), ("count", Some(Kind::Count)), ("flag", Some(Kind::Flag))],
            ) {
                _ if table.has("words") => self.words(table),
                Some(Some(kind)) => kind,
                None if is_flag => Kind::Flag,
                _ => self.quantity_kind(table, example),
            };
            let (parts, first) = (self.parts(table), self.scope.description.variables.len());
            if RESERVED.contains(&name.to_lowercase().as_str())
                || self.scope.is_taken(name)
                || self.scope.description.find(name).is_some()
            {
                self.reject(all, name, format!("the name `{name}` is taken"), "choose another");
            } else if first + parts.len() > MAX_SIGNALS {
                return self.reject(
                    all,
                    name,
                    format!("there are more than {MAX_SIGNALS} signals"),
                    "split the device",
                );
            }
            let measure =
                example.and_then(|example| lone_measure(&example.text, kind.unit(), &self.scope.own_units));
            let is_converted = measure.is_some_and(|measure| (measure.size, measure.zero) != (1.0, 0.0));
            let variable =
                |name: &str| Variable { is_converted, ..Variable::new(name, kind.clone(), all.locate(name)) };
            let supplies = self.flag(table, "supplies") == Some(true);
            if supplies
                && self.scope.description.variables.iter().filter(|it| it.is_load).count() >= MAX_SUPPLIES
            {
                self.reject(
                    table,
                    "supplies",
                    format!("more than {MAX_SUPPLIES} flags power other units"),
                    "split the device",
                );
            } else if supplies && (kind != Kind::Flag || !parts.is_empty()) {
                self.reject(
                    table,
                    "supplies",
                    "only a single flag can power other units",
                    "remove `supplies`",
                );
            }
            let device = &mut self.scope.description;
            if parts.is_empty() {
                device.add(variable(name));
                if supplies {
                    let load = Variable::new(&format!("{name}.load"), Kind::real("W"), all.locate(name));
                    device.add(Variable {
                        is_load: true,
                        about: "Drawn by the units that it powers".into(),
                        ..load
                    });
                }
                continue;
            }
            device.arrays.push((name.into(), first..first + parts.len()));
            for part in parts.iter() {
                device.add(variable(&format!("{name}.{part}")));
            }
        }
    }

    pub(super) fn read_dynamics(&mut self, all: &Table) {
        // A device that adds to the plant is evaluated before it, and so must read the plant as it was a tick ago.
        let feeds = all.keys().any(|name| all.section(name).has("adds_to"));
        for name in all.keys() {
            let (device, table) = (&self.scope.description, all.section(name));
            let array = device.array(name);
            let signals =
                array.clone().or(device.find(name).map(|signal| signal..signal + 1)).unwrap_or_default();
            let starts_by_itself =
                table.has("initial") && ["lag", "slew", "rate"].iter().any(|key| table.has(key));
            self.scope.is_ordered = !feeds && !starts_by_itself;
            for (part, signal) in signals.clone().enumerate() {
                self.scope.index = array.as_ref().map(|_| Expression::Number(part as f64));
                match all.has_section(name) {
                    true => self.read_signal(table, signal, part, signals.len()),
                    false => self.read_shorthand(all, name, signal),
                }
            }
        }
        (self.scope.index, self.scope.is_ordered) = (None, false);
        if let Err(cycle) = self.scope.description.sort() {
            let variables = &self.scope.description.variables;
            let names: Vec<&str> = cycle.iter().map(|&signal| &*variables[signal].name).collect();
            let cause = format!("these signals depend on each other: {}", names.join(" -> "));
            self.diagnostics.add(
                variables[cycle[0]].span.clone(),
                cause,
                "give one of them a `lag`, or take out a link",
            );
        }
    }

    fn read_shorthand(&mut self, all: &Table, name: &str, signal: usize) {
        let kind = self.scope.description.variables[signal].kind.clone();
        let value = self.read(all, name, |compiler, text| compiler.scope.expression(text, Some(kind)));
        let variable = &mut self.scope.description.variables[signal];
        match value {
            Some(Expression::Number(initial)) => variable.initial = Some(initial).filter(|it| it.is_finite()),
            other => variable.dynamics = other.map(Dynamics::Equals),
        }
    }

    fn read_signal(&mut self, table: &Table, signal: usize, part: usize, parts: usize) {
        let kind = self.scope.description.variables[signal].kind.clone();
        // A list has a value for each part.
        let mut of_part = |key: &str| match self.list(table, key) {
            list if list.len() <= 1 || list.len() == parts => list.get(part).or(list.first()),
            _ => {
                self.reject(
                    table,
                    key,
                    format!("`{key}` needs one value, or one for each part"),
                    "check `parts`",
                );
                None
            }
        };
        let [initial, min, max, noise] = ["initial", "min", "max", "noise"].map(&mut of_part);
        let [value, lag, slew, rate, adds_to] = ["value", "lag", "slew", "rate", "adds_to"].map(&mut of_part);
        let is_converted = self.scope.description.variables[signal].is_converted;
        let [initial, min, max, noise] =
            [(initial, ""), (min, ""), (max, ""), (noise, "+")].map(|(written, sign)| {
                let SpannedText { text, span } = written?;
                self.attempt(span, |compiler| match text.trim().parse::<f64>() {
                    Ok(bare) if is_converted && bare != 0.0 => {
                        parse_error(format!("`{text}` has no unit"), "give one, as its other values have")
                    }
                    // The `+` before `noise` makes a temperature a difference, which gets no offset.
                    _ => compiler.scope.constant(&format!("{sign}{text}"), Some(kind.clone())),
                })
            });
        let hints = [kind.clone(), Kind::real("s"), Kind::default(), Kind::default()];
        let mut hints = hints.into_iter();
        let [value, lag, slew, rate] = [value, lag, slew, rate].map(|written| {
            let (hint, written) = (hints.next(), written?);
            self.scope.has_read_nothing = false;
            let expression =
                self.attempt(&written.span, |compiler| compiler.scope.expression(&written.text, hint));
            // With no source to follow, the signal is the user's to set.
            expression.filter(|_| !self.scope.has_read_nothing)
        });

        let misuse = match ["lag", "slew", "rate", "noise"].into_iter().find(|key| table.has(key)) {
            Some(key) if !matches!(kind, Kind::Real { .. }) => {
                Some((key, "is only for a number", "remove it, or the type"))
            }
            Some(key @ ("lag" | "slew")) if !table.has("value") => {
                Some((key, "needs a `value` to follow", "add one"))
            }
            _ if table.has("rate") && table.has("value") => {
                Some(("rate", "cannot go with `value`", "use `slew` to limit a rate"))
            }
            _ if noise.is_some_and(|noise| noise < 0.0) => {
                Some(("noise", "is below zero", "give its standard deviation"))
            }
            _ if min.zip(max).is_some_and(|(min, max)| min > max) => {
                Some(("min", "is above `max`", "swap them"))
            }
            _ => None,
        };
        if let Some((key, cause, fix)) = misuse {
            return self.reject(table, key, format!("`{key}` {cause}"), fix);
        }
        let (about, is_retained) = (self.text(table, "about"), self.flag(table, "retained"));
        let is_standalone = self.scope.is_standalone;
        let variable = &mut self.scope.description.variables[signal];
        let within = |limit: f64| limit.clamp(*variable.limits.start(), *variable.limits.end());
        variable.limits = within(min.unwrap_or(f64::MIN))..=within(max.unwrap_or(f64::MAX));
        (variable.initial, variable.noise) = (initial, noise.unwrap_or(0.0));
        (variable.about, variable.is_retained) = (about.unwrap_or_default(), is_retained.unwrap_or(false));
        variable.adds_to =
            adds_to.filter(|_| !is_standalone).map(|sum| match variable.name.split_once('.') {
                Some((_, part)) if table.list("adds_to").len() == 1 => {
                    let axis = part.parse().ok().and_then(|part: usize| ["x", "y", "z"].get(part).copied());
                    format!("{}.{}", sum.text.trim(), axis.unwrap_or(part))
                }
                _ => sum.text.trim().into(),
            });
        variable.dynamics = match (value, lag.is_some() || slew.is_some()) {
            (Some(goal), true) => Some(Dynamics::Follows { goal, lag, slew }),
            (value, _) => value.map(Dynamics::Equals).or(rate.map(Dynamics::ChangesBy)),
        };
        if initial.is_some_and(|initial| !variable.allows(initial)) {
            self.reject(
                table,
                "initial",
                "this is outside the signal's limits",
                "change it, or `min` and `max`",
            );
        }
    }

    /// The device's own `draw`, and the loads of the flags that it `supplies`.
    pub(super) fn read_draw(&mut self, device: &Table) -> Option<Expression> {
        let own = self.expression(device, "draw", "W");
        let loads = self.scope.description.variables.iter().enumerate().filter(|(_, it)| it.is_load);
        let loads = loads.map(|(signal, _)| Expression::Leaf(Leaf::Signal(signal)));
        own.into_iter().chain(loads).reduce(|sum, load| two(|a, b| a + b, sum, load))
    }

    pub(super) fn declare_modes(&mut self, all: &Table) {
        let names = self.names(all, 256);
        if names.is_empty() {
            return;
        }
        let code = |(place, name): (u32, &str)| {
            let table = self.section(all, name);
            (name.into(), self.constant(table, "code", &Kind::default()).unwrap_or(place.into()))
        };
        let words = (0..).zip(names).map(code).collect();
        let kind = self.checked_words(words, all, "");
        let mode = Variable {
            about: "The mode that it is in".into(),
            is_written: true,
            ..Variable::new("mode", kind, all.span.clone())
        };
        self.scope.description.mode = Some(self.scope.description.add(mode));
    }

    pub(super) fn read_modes(&mut self, all: &Table) {
        let names: Vec<(&str, usize)> = all.keys().zip(0..).collect();
        for (name, _) in &names {
            let table = all.section(name);
            self.allow(table, &["code", "do", "after", "next", "about"]);
            if table.has("after") != table.has("next") {
                self.reject(
                    all,
                    name,
                    "`after` and `next` go together",
                    "say after how long it goes on to which mode",
                );
            }
            let next = self
                .expression(table, "after", "s")
                .zip(self.read(table, "next", |_, next| choose(next, &names)));
            let on_entry = self.statements(table, "do");
            self.scope.description.modes.push(Mode { on_entry, next });
        }
    }
}
