//! Parses expressions and statements.

use std::ops::Range;

use flatbridge_models::suggest::advice;

use super::description::{Action, Description, External, Kind, Statement, Variable};
use super::expression::{Expression, Leaf, is_near};
use super::scanner::{Measure, ParseError, Parsed, Scanner, lone_measure, parse_error};
use super::slot::Slot;
use crate::Span;

const MAX_EXPRESSION_LEN: usize = 2000;
const MAX_DEPTH: usize = 32;

type Binary = fn(f64, f64) -> f64;
type Unary = fn(f64) -> f64;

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

const UNARY_FUNCTIONS: [(&str, Unary); 16] = [
    ("abs", f64::abs),
    ("sign", |a| f64::from(a > 0.0) - f64::from(a < 0.0)),
    ("round", libm::round),
    ("floor", libm::floor),
    ("ceil", libm::ceil),
    ("trunc", libm::trunc),
    ("sqrt", libm::sqrt),
    ("exp", libm::exp),
    ("ln", libm::log),
    ("log10", libm::log10),
    ("sin", libm::sin),
    ("cos", libm::cos),
    ("tan", libm::tan),
    ("asin", libm::asin),
    ("acos", libm::acos),
    ("atan", libm::atan),
];
const BINARY_FUNCTIONS: [(&str, Binary); 5] = [
    ("min", libm::fmin),
    ("max", libm::fmax),
    ("hypot", libm::hypot),
    ("pow", libm::pow),
    ("atan2", libm::atan2),
];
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
    /// Parameters that stand for another unit, or for one of its signals.
    pub aliases: Vec<(String, String)>,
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

fn two(function: Binary, a: Expression, b: Expression) -> Expression {
    Expression::Two(function, Box::new([a, b])).folded()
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

    /// `[if CONDITION:] NAME = VALUE`, or `reboot` or `defaults` in place of the assignment.
    pub fn statement(&mut self, text: &str) -> Parsed<Statement> {
        let (mut scanner, mut guard) = (Scanner::new(text), None);
        if text.len() <= MAX_EXPRESSION_LEN && scanner.eat("if") {
            guard = Some(self.conditional(&mut scanner)?);
            scanner.expect(":")?;
        }
        let action = match scanner.name() {
            Some(word) if scanner.rest().is_empty() && word.eq_ignore_ascii_case("reboot") => Action::Reboot,
            Some(word) if scanner.rest().is_empty() && word.eq_ignore_ascii_case("defaults") => {
                Action::Defaults
            }
            Some(name) if text.len() <= MAX_EXPRESSION_LEN => {
                let (targets, index) = self.target(name, &mut scanner)?;
                scanner.expect("=")?;
                for target in targets.clone() {
                    self.description.mark_written(target)?;
                }
                let kind = self.description.variables[targets.start].kind.clone();
                Action::Set { targets, index, value: self.expression(scanner.rest(), Some(kind))? }
            }
            _ => return scanner.unexpected("write `SIGNAL = VALUE`, `reboot` or `defaults`"),
        };
        Ok(Statement { guard, action })
    }

    fn target(&mut self, name: &str, scanner: &mut Scanner) -> Parsed<(Range<usize>, Expression)> {
        match (self.description.array(name), self.description.find(name)) {
            (Some(parts), _) => Ok((parts.clone(), self.subscript(scanner, parts.len())?)),
            (_, Some(signal)) => Ok((signal..signal + 1, Expression::Number(0.0))),
            _ => Err(self.unknown(name)),
        }
    }

    fn subscript(&mut self, scanner: &mut Scanner, count: usize) -> Parsed<Expression> {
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

    fn conditional(&mut self, scanner: &mut Scanner) -> Parsed<Expression> {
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
        let (name, count) = (&*name.to_lowercase(), parts.len());
        let unary = UNARY_FUNCTIONS.iter().find(|known| known.0 == name).map(|known| known.1);
        let binary = BINARY_FUNCTIONS.iter().find(|known| known.0 == name).map(|known| known.1);
        Ok(match (name, unary, binary, count) {
            (_, Some(function), _, 1) => Expression::One(function, parts.remove(0).into()).folded(),
            (_, _, Some(function), 2) | ("min" | "max" | "hypot", _, Some(function), 3..) => {
                let first = parts.remove(0);
                parts.into_iter().fold(first, |a, b| two(function, a, b))
            }
            ("clamp", .., 3) => {
                let raised = two(libm::fmax, parts.remove(0), parts.remove(0));
                two(libm::fmin, raised, parts.remove(0))
            }
            ("pick", .., 2..) => Expression::Pick(parts).folded(),
            ("interpolate", .., 5..) if count % 2 == 1 => Expression::Interpolate(parts).folded(),
            ("clamp" | "pick" | "interpolate", ..) | (_, Some(_), ..) | (_, _, Some(_), _) => {
                return parse_error(
                    format!("`{name}` cannot take {count} values"),
                    "see the manual's list of functions",
                );
            }
            _ => {
                let known = UNARY_FUNCTIONS
                    .iter()
                    .map(|known| known.0)
                    .chain(BINARY_FUNCTIONS.iter().map(|known| known.0));
                let fix = advice(name, known.chain(["clamp", "pick", "interpolate"]));
                return parse_error(format!("there is no function `{name}`"), fix);
            }
        })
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
            return Ok(self.external(&(meant + rest), Some(param)));
        }
        match name.split_once('.') {
            Some((owner, _)) if owner != "fault" && self.description.array(owner).is_none() => {
                Ok(self.external(name, None))
            }
            _ => self.word(name),
        }
    }

    fn external(&mut self, name: &str, param: Option<String>) -> Expression {
        let all = &mut self.description.externals;
        let place = all.iter().position(|known| known.name.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
            all.push(External { name: name.into(), is_ordered: false, param, span: self.span.clone() });
            all.len() - 1
        });
        all[place].is_ordered |= self.is_ordered;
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
            ("interpolate(15, 0, 0, 10, 1, 20, 3)", 2.0),
        ] {
            let value = Scope::default().constant(text, None).unwrap();
            assert!((value - expected).abs() < 1e-9, "{text} is {value}");
        }
    }
}
