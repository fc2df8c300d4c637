//! Parses expressions.

use super::description::{Description, External, Kind, Variable};
use super::expression::{Binary, Expression, Leaf, Unary, is_near, two};
use super::functions;
use super::scanner::{Measure, ParseError, Parsed, Scanner, lone_measure, parse_error};
use super::slot::Slot;
use crate::Span;

pub const MAX_EXPRESSION_LEN: usize = 2000;
const MAX_DEPTH: usize = 32;

/// Binary operators with their precedence. A longer operator comes before any that is its prefix.
const OPERATORS: [(&str, u8, Binary); 21] = [
    ("or", 1, |a, b| (a != 0.0 || b != 0.0).into()),
    ("||", 1, |a, b| (a != 0.0 || b != 0.0).into()),
    ("and", 2, |a, b| (a != 0.0 && b != 0.0).into()),
    ("&&", 2, |a, b| (a != 0.0 && b != 0.0).into()),
    ("<<", 7, |a, b| (a as i64).checked_shl(b as u32).unwrap_or(0) as f64),
    (">>", 7, |a, b| (a as i64 >> (b as u32).min(63)) as f64),
    ("==", COMPARISON, |a, b| is_near(a, b).into()),
    ("!=", COMPARISON, |a, b| (!is_near(a, b)).into()),
    ("<=", COMPARISON, |a, b| (a < b || is_near(a, b)).into()),
    (">=", COMPARISON, |a, b| (a > b || is_near(a, b)).into()),
    ("<", COMPARISON, |a, b| (a < b && !is_near(a, b)).into()),
    (">", COMPARISON, |a, b| (a > b && !is_near(a, b)).into()),
    ("=", COMPARISON, |a, b| is_near(a, b).into()),
    ("|", 4, |a, b| (a as i64 | b as i64) as f64),
    ("xor", 5, |a, b| (a as i64 ^ b as i64) as f64),
    ("&", 6, |a, b| (a as i64 & b as i64) as f64),
    ("+", 8, |a, b| a + b),
    ("-", 8, |a, b| a - b),
    ("*", 9, |a, b| a * b),
    ("/", 9, |a, b| a / b),
    ("%", 9, |a, b| a - b * libm::floor(a / b)),
];
const COMPARISON: u8 = 3;

const BUILT_IN_NAMES: [(&str, Expression); 6] = [
    ("true", Expression::Number(1.0)),
    ("false", Expression::Number(0.0)),
    ("pi", Expression::Number(std::f64::consts::PI)),
    ("time", Expression::Leaf(Leaf::Time)),
    ("uptime", Expression::Leaf(Leaf::Uptime)),
    ("running", Expression::Leaf(Leaf::Running)),
];

/// The description being built, and what each name means at the current point in the file.
#[derive(Default)]
pub struct Scope {
    pub description: Description,
    pub constants: Vec<(String, f64)>,
    /// Parameters that are lists of numbers.
    pub lists: Vec<(String, Vec<f64>)>,
    /// Parameters that stand for another unit, or for one of its signals. One that the bench has left out is empty.
    pub aliases: Vec<(String, String)>,
    /// Those of them that may be one tick old, and so may close a loop between units.
    pub delayed: Vec<String>,
    /// Whether an expression has read one that was left out.
    pub has_read_nothing: bool,
    /// Units of measure that are not converted.
    pub own_units: Vec<String>,
    /// Whether other units' signals are declared as the device's own, so that it can be tested with no bench.
    pub is_standalone: bool,
    pub span: Span,
    /// The current request's fields, and the indices of those that an expression has read.
    pub fields: Vec<Slot>,
    pub used: Vec<usize>,
    /// Whether a name means the request's field rather than the signal, as it does before the request is accepted.
    pub prefers_fields: bool,
    /// Whether other units must be evaluated before what is being read.
    pub is_ordered: bool,
    pub index: Option<Expression>,
    /// The kind of the signal in context, which decides between ambiguous words and units.
    pub hint: Option<Kind>,
    pub depth: usize,
    pub is_in_arithmetic: bool,
}

impl Scope {
    pub fn expression(&mut self, text: &str, hint: Option<Kind>) -> Parsed<Expression> {
        if text.len() > MAX_EXPRESSION_LEN {
            return parse_error(
                format!("this is longer than {MAX_EXPRESSION_LEN} characters"),
                "split it among signals",
            );
        }
        let wanted = hint.as_ref().map_or("", Kind::unit);
        if let Some(given) = lone_measure(text, wanted, &self.own_units)
            .filter(|given| given.si != wanted && !wanted.is_empty())
        {
            return parse_error(
                format!("`{text}` cannot be turned into {wanted}"),
                format!("it is in {}; give a value in {wanted}", given.si),
            );
        }
        let mut scanner = Scanner::new(text);
        (self.hint, self.depth) = (hint, 0);
        let expression = match self.lone_word(&mut scanner) {
            Some(word) => word,
            None => self.conditional(&mut scanner)?,
        };
        match scanner.rest().starts_with('^') {
            true => scanner.unexpected("write `pow(a, b)` for a power, or `a xor b`"),
            false => scanner.finish("check the operator, the brackets or the unit, whose case counts"),
        }?;
        Ok(expression)
    }

    pub fn constant(&mut self, text: &str, hint: Option<Kind>) -> Parsed<f64> {
        match self.expression(text, hint)?.constant().filter(|value| value.is_finite()) {
            Some(value) => Ok(value),
            None => {
                parse_error(format!("`{text}` is not a fixed number"), "use only numbers and parameters here")
            }
        }
    }

    pub fn subscript(&mut self, scanner: &mut Scanner, count: usize) -> Parsed<Expression> {
        scanner.expect("[")?;
        let index = self.conditional(scanner)?;
        if index.constant().is_some_and(|index| !(0.0..count as f64).contains(&index)) {
            return parse_error(format!("it has only {count} parts"), "count them from 0");
        }
        scanner.expect("]").map(|()| index)
    }

    /// Parses a word of the signal in context. It wins over a signal of that name, unless an operator follows.
    fn lone_word(&self, scanner: &mut Scanner) -> Option<Expression> {
        let mut ahead = *scanner;
        let value = self.hint.as_ref()?.value_of(ahead.name()?)?;
        let is_lone = !ahead.rest().starts_with(['+', '-', '*', '/', '<', '>', '=', '!', '(', '[']);
        if !is_lone {
            return None;
        }
        *scanner = ahead;
        Some(Expression::Number(value))
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Parsed<Expression>) -> Parsed<Expression> {
        if self.depth >= MAX_DEPTH {
            return parse_error(
                format!("this is nested more than {MAX_DEPTH} deep"),
                "split it among signals",
            );
        }
        self.depth += 1;
        let expression = read(self);
        self.depth -= 1;
        expression
    }

    pub fn conditional(&mut self, scanner: &mut Scanner) -> Parsed<Expression> {
        self.nested(|scope| {
            let hint = scope.hint.clone();
            let condition = scope.binary(scanner, 0)?;
            if !scanner.eat("?") {
                return Ok(condition);
            }
            scope.hint = hint;
            let then = scope.conditional(scanner)?;
            scanner.expect(":")?;
            let is_false = Expression::One(|a| (a == 0.0).into(), condition.into()).folded();
            Ok(Expression::Pick(vec![is_false, then, scope.conditional(scanner)?]).folded())
        })
    }

    fn binary(&mut self, scanner: &mut Scanner, above: u8) -> Parsed<Expression> {
        self.is_in_arithmetic = above > COMPARISON;
        let (mut left, mut has_compared) = (self.operand(scanner)?, false);
        loop {
            let mut ahead = *scanner;
            let Some(&(_, level, function)) =
                OPERATORS.iter().find(|operator| ahead.eat(operator.0)).filter(|operator| operator.1 > above)
            else {
                return Ok(left);
            };
            if level == COMPARISON && std::mem::replace(&mut has_compared, true) {
                return parse_error("comparisons cannot be chained", "join them with `and`");
            }
            *scanner = ahead;
            let compared = match left {
                Expression::Leaf(Leaf::Signal(signal)) => Some(&self.description.variables[signal].kind),
                Expression::Leaf(Leaf::Field(field)) => Some(&self.fields[field].kind),
                _ => None,
            };
            let word = compared.filter(|_| level == COMPARISON).cloned().and_then(|kind| {
                self.hint = Some(kind);
                self.lone_word(scanner)
            });
            let right = word.map_or_else(|| self.binary(scanner, level), Ok)?;
            left = two(function, left, right);
        }
    }

    pub fn operand(&mut self, scanner: &mut Scanner) -> Parsed<Expression> {
        let signs: [(&str, u8, Unary); 5] = [
            ("+", u8::MAX, |a| a),
            ("-", u8::MAX, |a| -a),
            ("~", u8::MAX, |a| !(a as i64) as f64),
            ("!", u8::MAX, |a| (a == 0.0).into()),
            ("not", COMPARISON - 1, |a| (a == 0.0).into()),
        ];
        if let Some(&(_, level, function)) = signs.iter().find(|sign| scanner.eat(sign.0)) {
            return Ok(
                Expression::One(function, self.nested(|scope| scope.binary(scanner, level))?.into()).folded()
            );
        }
        if let Some(number) = scanner.number() {
            let measure = scanner.measure(self.hint.as_ref().map_or("", Kind::unit), &self.own_units);
            // Kelvins that are added or multiplied are a difference.
            let is_difference = self.is_in_arithmetic || scanner.rest().starts_with(['*', '/']);
            let convert = |unit: Measure| number * unit.size + if is_difference { 0.0 } else { unit.zero };
            return Ok(Expression::Number(measure.map_or(number, convert)));
        }
        if scanner.eat("(") {
            let inside = self.conditional(scanner)?;
            return scanner.expect(")").map(|()| inside);
        }
        if let Some(word) = scanner.quoted() {
            return self.word(word);
        }
        match scanner.name() {
            Some(name) if scanner.eat("(") => self.call(name, scanner),
            Some(name) => self.named(name, scanner),
            None => scanner.unexpected("put a number or a name there"),
        }
    }

    fn call(&mut self, name: &str, scanner: &mut Scanner) -> Parsed<Expression> {
        let mut parts = vec![self.conditional(scanner)?];
        while scanner.eat(",") {
            parts.push(self.conditional(scanner)?);
        }
        scanner.expect(")")?;
        let call = functions::call(name, parts)?;
        if let Expression::Leaf(Leaf::Reported(signal)) = call {
            self.description.sampled.push(signal);
        }
        Ok(call)
    }

    /// Whether a parameter or a buffer has this name.
    pub fn is_taken(&self, name: &str) -> bool {
        let constants = self.constants.iter().map(|it| &it.0).chain(self.lists.iter().map(|it| &it.0));
        constants.chain(self.aliases.iter().map(|it| &it.0)).any(|it| it.eq_ignore_ascii_case(name))
            || self.description.buffer(name).is_some()
    }

    pub fn field(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|slot| slot.name.eq_ignore_ascii_case(name))
    }

    fn named(&mut self, name: &str, scanner: &mut Scanner) -> Parsed<Expression> {
        let signal = self.description.find(name);
        if let Some(field) = self.field(name).filter(|_| self.prefers_fields || signal.is_none()) {
            self.used.push(field);
            return Ok(Expression::Leaf(Leaf::Field(field)));
        }
        if let Some(signal) = signal {
            return Ok(Expression::Leaf(Leaf::Signal(signal)));
        }
        if let Some(parts) = self.description.array(name) {
            let parts = parts.map(|part| Expression::Leaf(Leaf::Signal(part)));
            let mut all: Vec<_> = [self.subscript(scanner, parts.len())?].into_iter().chain(parts).collect();
            let fixed = all[0].constant().and_then(|chosen| super::expression::index(chosen, all.len() - 1));
            return Ok(match fixed {
                Some(chosen) => all.swap_remove(1 + chosen),
                None => Expression::Pick(all),
            });
        }
        if let Some(buffer) = self.description.buffer(name) {
            let place = self.subscript(scanner, self.description.buffers[buffer].size)?;
            return Ok(Expression::Byte(buffer, place.into()));
        }
        if let Some((_, list)) = self.lists.iter().find(|list| list.0.eq_ignore_ascii_case(name)).cloned() {
            let chosen = self.subscript(scanner, list.len())?;
            let parts = [chosen].into_iter().chain(list.into_iter().map(Expression::Number));
            return Ok(Expression::Pick(parts.collect()).folded());
        }
        if name.eq_ignore_ascii_case("selected") && !self.description.other_addresses.is_empty() {
            return Ok(Expression::Leaf(Leaf::Selected));
        }
        let constants =
            self.constants.iter().map(|(name, value)| (name.as_str(), Expression::Number(*value)));
        let index = self.index.iter().map(|index| ("index", index.clone()));
        if let Some((_, known)) =
            constants.chain(index).chain(BUILT_IN_NAMES).find(|known| known.0.eq_ignore_ascii_case(name))
        {
            return Ok(known);
        }
        let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
        if let Some((param, meant)) =
            self.aliases.iter().find(|alias| alias.0.eq_ignore_ascii_case(first)).cloned()
        {
            self.has_read_nothing |= meant.is_empty();
            return Ok(match meant.is_empty() {
                true => Expression::Number(0.0),
                false => self.external(&(meant + rest), Some(param)),
            });
        }
        match name.split_once('.') {
            Some(_) if scanner.rest().starts_with('[') && self.description.find(first).is_none() => {
                parse_error(
                    "another unit's signal has no parts to count through",
                    format!("name each, like `{name}.x`, in a list with a value for each part"),
                )
            }
            Some((owner, _)) if owner != "fault" && self.description.array(owner).is_none() => {
                Ok(self.external(name, None))
            }
            _ => self.word(name),
        }
    }

    fn external(&mut self, name: &str, param: Option<String>) -> Expression {
        let is_delayed = param.as_ref().is_some_and(|param| self.delayed.contains(param));
        let all = &mut self.description.externals;
        let place = all.iter().position(|known| known.name.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
            all.push(External { name: name.into(), is_ordered: false, param, span: self.span.clone() });
            all.len() - 1
        });
        all[place].is_ordered |= self.is_ordered && !is_delayed;
        Expression::Leaf(match self.is_standalone {
            true => Leaf::Signal(self.description.find(name).unwrap_or_else(|| {
                self.description.add(Variable::new(name, Kind::default(), self.span.clone()))
            })),
            false => Leaf::External(place),
        })
    }

    fn word(&self, word: &str) -> Parsed<Expression> {
        let mut values =
            self.description.variables.iter().filter_map(|variable| variable.kind.value_of(word));
        match (self.hint.as_ref().and_then(|kind| kind.value_of(word)), values.next()) {
            (Some(value), _) => Ok(Expression::Number(value)),
            (_, Some(value)) if values.all(|other| other == value) => Ok(Expression::Number(value)),
            (_, Some(_)) => {
                parse_error(format!("several signals have the word `{word}`"), "write `SIGNAL == WORD`")
            }
            _ => Err(self.unknown(word)),
        }
    }

    pub fn unknown(&self, name: &str) -> ParseError {
        let signals = self.description.variables.iter().map(|variable| &*variable.name);
        let others =
            self.fields.iter().map(|slot| &*slot.name).chain(self.constants.iter().map(|known| &*known.0));
        let others = others.chain(self.description.buffers.iter().map(|buffer| &*buffer.name));
        let words = self.hint.iter().flat_map(Kind::words).map(|word| &*word.0);
        let known: Vec<&str> = words.chain(signals).chain(others).filter(|name| !name.is_empty()).collect();
        let fix = flatbridge_models::suggest::nearest(name, known.iter().copied()).map_or_else(
            || "add it under [signals] or [params]".into(),
            |near| format!("did you mean `{near}`?"),
        );
        let fix = if Measure::known(name, "").is_some() {
            "if it is part of a unit, that unit is not known: write the value in SI".into()
        } else {
            fix
        };
        ParseError::new(format!("nothing is called `{name}`"), fix)
    }
}

#[cfg(test)]
mod tests {
    use super::Scope;

    #[test]
    fn expressions_bind_as_the_manual_says() {
        for (text, expected) in [
            ("1 + 2 * 3 - 4 / 8", 6.5),
            ("-2 * -3 % 4", 2.0),
            ("-1 % 4", 3.0),
            ("0x10 | 1 << 2 == 20", 1.0),
            ("not 1 == 2 and 0b11 xor 1 == 2", 1.0),
            ("0 ? 1 : 0 ? 2 : 3", 3.0),
            ("10 % + 2 min", 120.1),
            ("300 K + 5 K - 2 K * 3", 25.85),
            ("3 * 0.1 V <= 0.3 V", 1.0),
            ("7 % 4", 3.0),
            ("clamp(9, 1, 5) + max(1, 2, 3) + pick(1, 10, 20)", 28.0),
            ("bcd(59) + from_bcd(0x1234)", 89.0 + 1234.0),
            // As `date -u` gives them.
            ("date(2024, 2, 29, 12, 0, 0)", 1_709_208_000.0),
            ("date(2023, 13, 32) - date(2024, 2, 1)", 0.0),
            ("year(951782400) * 10000 + month(951782400) * 100 + day(951782400)", 20_000_229.0),
            ("hour(86399.9) * 10000 + minute(86399.9) * 100 + second(86399.9)", 235_959.0),
            ("weekday(0)", 4.0),
            ("interpolate(15, 0, 0, 10, 1, 20, 3)", 2.0),
        ] {
            let value = Scope::default().constant(text, None).unwrap();
            assert!((value - expected).abs() < 1e-9, "{text} is {value}");
        }
    }
}
