//! Reading a condition on signals. Each side of a comparison is a name as `get` takes it, or a device file's expression.

use flatbridge_engine::Layout;
use flatbridge_files::device::Formula;
use flatbridge_models::{SignalId, SignalKind, SignalSpec};
use flatbridge_runtime::realtime::probe::{
    CheckKind, Combination, Comparison, Condition, Operand, Source, Test,
};
use wildmatch::WildMatch;

use super::ShellError;
use super::condition::{IS_EQUAL, inside_bars, read_bound, split_comparison, unit_of};
use super::signals::{parse_value, select};
use super::words::Words;

const MAX_DEPTH: usize = 32;
const TOLERANCE_SIGNS: [&str; 3] = ["+/-", "+-", "±"];

pub fn read_signals(layout: &Layout, kind: CheckKind, text: &str) -> Result<Test, ShellError> {
    let condition = Reader { layout, is_never: kind == CheckKind::Never }.condition(text, false, 0)?;
    let operands = condition.comparisons().into_iter().flat_map(|it| it.right.iter().chain([&it.left]));
    let owners = operands.flat_map(Operand::signals).filter_map(|signal| layout.owner(signal));
    let mut units: Vec<_> = owners.filter(|&unit| !layout.units[unit].links.is_empty()).collect();
    units.dedup();
    Ok(Test::Signals(condition, units))
}

/// Splits at each of these words that is outside all brackets. After an operator it is a value, and does not count.
fn split<'a>(text: &'a str, words: [&str; 2]) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0i32);
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '(') - i32::from(c == ')');
        let is_here = |word: &&&str| {
            text[at..].split_at_checked(word.len()).is_some_and(|(front, rest)| {
                front.eq_ignore_ascii_case(word) && (rest.is_empty() || rest.starts_with([' ', '(']))
            })
        };
        let follows_term = text[..at].ends_with([' ', ')']) && !text[..at].trim_end().ends_with('=');
        if let Some(word) = words.iter().find(is_here).filter(|_| depth == 0 && at >= start && follows_term) {
            parts.push(text[start..at].trim());
            start = at + word.len();
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// What is between the brackets, if one pair of them is around all of `text`.
fn inside_brackets(text: &str) -> Option<&str> {
    let inner = text.strip_prefix('(')?.strip_suffix(')')?;
    let depth_after = |depth: usize, c| (depth + usize::from(c == '(')).checked_sub((c == ')').into());
    (inner.chars().try_fold(0, depth_after)? == 0).then(|| inner.trim())
}

fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (front, rest) = text.split_at_checked(word.len())?;
    (front.eq_ignore_ascii_case(word) && rest.starts_with([' ', '('])).then(|| rest.trim())
}

/// Whether `text` has a name with a dot in it, as a signal's has.
fn names_a_signal(text: &str) -> bool {
    let is_name = |word: &str| word.starts_with(char::is_alphabetic) && word.contains('.');
    text.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).any(is_name)
}

/// The parts of an expression between its operators. A `-` or `/` with no spaces may be a sign, or part of a unit.
fn terms(text: &str) -> Vec<&str> {
    let parts =
        text.split(['(', ')', '*', ',']).flat_map(|it| it.split(" + ")).flat_map(|it| it.split(" - "));
    parts.flat_map(|it| it.split(" / ")).collect()
}

fn refuse_kelvins(text: &str) -> Result<(), ShellError> {
    let is_kelvins = |word: &str| word.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.') == "K";
    match text.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).any(is_kelvins) {
        true => Err(ShellError::usage(
            "in an expression, kelvins could be a temperature or a difference; write it in degC",
        )),
        false => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    layout: &'a Layout,
    is_never: bool,
}

impl Reader<'_> {
    /// A `not` is carried down to the comparisons, so that a NaN passes none of them, and each signal of a glob must.
    fn condition(self, text: &str, is_negated: bool, depth: usize) -> Result<Condition, ShellError> {
        if depth > MAX_DEPTH {
            return Err(ShellError::usage(format!(
                "this is nested more than {MAX_DEPTH} deep; write several checks"
            )));
        }
        for (words, wants_all) in [(["or", "||"], false), (["and", "&&"], true)] {
            if let parts @ [_, _, ..] = &split(text, words)[..] {
                let parts = parts
                    .iter()
                    .map(|part| self.condition(part, is_negated, depth + 1))
                    .collect::<Result<_, _>>()?;
                return Ok(if wants_all != is_negated {
                    Combination::All(parts)
                } else {
                    Combination::Any(parts)
                }
                .into());
            }
        }
        match (inside_brackets(text), after_word(text, "not").and_then(inside_brackets)) {
            (Some(inner), _) => self.condition(inner, is_negated, depth + 1),
            (_, Some(inner)) => self.condition(inner, !is_negated, depth + 1),
            _ if text.is_empty() => {
                Err(ShellError::usage("a condition is missing; put one on each side of `and` and `or`"))
            }
            _ if text.matches('(').count() != text.matches(')').count() => {
                Err(ShellError::usage(format!("the brackets in `{text}` do not pair up; add or remove one")))
            }
            _ if after_word(text, "frame").is_some() => {
                Err(ShellError::usage("a check is on signals or on frames; write two checks"))
            }
            _ => self.clause(text, is_negated),
        }
    }

    fn clause(self, text: &str, is_negated: bool) -> Result<Condition, ShellError> {
        let mut words = Words::split(text);
        let is_flipped = words.flag("not") != is_negated;
        let text = words.0.join(" ");
        let (left, holds_if, typed) = split_comparison(&text).unwrap_or((&text, IS_EQUAL, "true"));
        let holds_if = holds_if.map(|holds| holds != is_flipped);

        let mut words = Words::split(typed);
        let (value, tolerance) =
            typed.split_at(TOLERANCE_SIGNS.iter().find_map(|it| typed.find(it)).unwrap_or(typed.len()));
        let lefts = match names_a_signal(value) {
            true => self.operands(left)?,
            // With one signal in the clause, `reported` may stand anywhere.
            false if words.flag("reported") | words.flag("--reported") => {
                self.operands(&format!("reported {left}"))?
            }
            false => self.operands(left)?,
        };
        let is_word = |text: &str| {
            lefts[0].like.is_some_and(|id| parse_value(&self.layout.signals[id.0], text).is_ok())
        };
        let right = (names_a_signal(value) && !is_word(value.trim()))
            .then(|| self.one_operand(value.trim()))
            .transpose()?;
        let typed = if right.is_some() { format!("0 {tolerance}") } else { words.0.join(" ") };
        let compare = |left: Operand| {
            if split_comparison(&text).is_none() && self.spec_of(&left).kind != SignalKind::Bool {
                let cause = format!("`{}` is not true or false; compare it, as in `{text} > 0`", left.name);
                return Err(ShellError::usage(cause));
            }
            let comparison = self.comparison(left, right.clone(), holds_if, typed.trim())?;
            Ok(Combination::Compare(comparison.into()).into())
        };
        let parts = lefts.into_iter().map(compare).collect::<Result<_, _>>()?;
        Ok(Combination::Each { parts, wants_all: !self.is_never }.into())
    }

    fn spec_of(self, operand: &Operand) -> SignalSpec {
        let plain = || SignalSpec::new(&operand.name, SignalKind::Real, "", "");
        operand.like.map_or_else(plain, |id| self.layout.signals[id.0].clone())
    }

    fn comparison(
        self,
        left: Operand,
        right: Option<Operand>,
        holds_if: [bool; 3],
        typed: &str,
    ) -> Result<Comparison, ShellError> {
        let mut spec = self.spec_of(&left);
        let is_discrete = matches!(spec.kind, SignalKind::Bool | SignalKind::Choice(_));
        if let Some(right) = &right {
            let other = self.spec_of(right);
            let is_alike = spec.unit == other.unit
                && (spec.kind == other.kind || !matches!(spec.kind, SignalKind::Choice(_)));
            if !is_alike && left.like.is_some() && right.like.is_some() {
                let cause = format!("`{}` and `{}` are not the same kind of thing", left.name, right.name);
                return Err(ShellError::usage(format!("{cause}; `signals` gives their units")));
            }
            spec = SignalSpec::new(
                &left.name,
                SignalKind::Real,
                if spec.unit.is_empty() { &other.unit } else { &spec.unit },
                "",
            );
        }
        if matches!(left.source, Source::Formula(_)) && right.is_none() {
            refuse_kelvins(typed)?;
        }
        let is_foreign = |term: &str| !unit_of(term).is_empty() && parse_value(&spec, term.trim()).is_err();
        let read = |text: &str| match parse_value(&spec, text.trim()) {
            // What a product or a function gives has no known unit, so any will do.
            Err(_) if left.like.is_none() && spec.unit.is_empty() => self.constant(text),
            Err(_) if !is_discrete && terms(text).len() > 1 && !terms(text).into_iter().any(is_foreign) => {
                self.constant(text)
            }
            value => value.map_err(ShellError::usage),
        };
        let mut bound = read_bound(holds_if, typed, read)?;
        if right.is_some() {
            bound.value = 0.0;
        }
        let symbol = Some(unit_of(typed)).filter(|&symbol| !symbol.is_empty() && symbol != spec.unit);
        let typed_unit = symbol.and_then(|symbol| {
            let [zero, one] = [0, 1].map(|number| read(&format!("{number} {symbol}")).ok());
            Some((symbol.into(), zero?, one? - zero?))
        });
        Ok(Comparison { left, right, bound, is_discrete, typed_unit })
    }

    fn formula(self, text: &str) -> Result<Formula, ShellError> {
        refuse_kelvins(text)?;
        Formula::parse(text, &self.layout.signals)
            .map_err(|it| ShellError::usage(format!("{}; {}", it.cause, it.fix)))
    }

    fn constant(self, text: &str) -> Result<f64, ShellError> {
        self.formula(text)?
            .constant()
            .ok_or_else(|| ShellError::usage(format!("`{text}` is not a fixed number; put it on the left")))
    }

    fn one_operand(self, text: &str) -> Result<Operand, ShellError> {
        let [operand] = self.operands(text)?.try_into().map_err(|_| {
            ShellError::usage(format!("`{text}` is several signals; only the left of a comparison may be"))
        })?;
        Ok(operand)
    }

    /// One for each signal or vector that a glob names, or else one for an expression.
    fn operands(self, text: &str) -> Result<Vec<Operand>, ShellError> {
        let mut words = Words::split(text);
        let is_reported = words.flag("reported") | words.flag("--reported");
        let name = words.0.join(" ");
        let inner = inside_bars(&name);
        let pattern = inner.unwrap_or(&name);
        let is_name = pattern.chars().all(|c| c.is_alphanumeric() || "_.*?-".contains(c))
            && !pattern.eq_ignore_ascii_case("time");
        match select(self.layout, &[pattern.into()]) {
            Ok(chosen) if is_name => self.named(&chosen, pattern, inner.is_some(), is_reported),
            // `a.x-b.x` and `2*a.x` look like names too.
            Err(error) if is_name => self.expression(&name).map(|it| vec![it]).map_err(|_| error),
            _ if is_reported => Err(ShellError::usage(
                "`reported` stands before a lone signal; in an expression write `reported(NAME)`",
            )),
            _ => Ok(vec![self.expression(&name)?]),
        }
    }

    /// Writes each `|...|` as a function. A bar that follows a value is the operator.
    fn without_bars(self, mut text: &str) -> String {
        let mut plain = String::new();
        while let Some((before, after)) = text.split_once('|') {
            plain += before;
            let is_opening = plain.trim_end().chars().last().is_none_or(|c| "(+-*/,".contains(c));
            let Some((inner, rest)) = after.split_once('|').filter(|_| is_opening) else {
                (plain, text) = (plain + "|", after);
                continue;
            };
            let parts = ["x", "y", "z", "w"].map(|axis| format!("{}.{axis}", inner.trim()));
            let parts: Vec<_> =
                parts.into_iter().filter(|part| self.layout.find_signal(part).is_some()).collect();
            plain += &if parts.len() > 1 {
                format!("hypot({})", parts.join(", "))
            } else {
                format!("abs({inner})")
            };
            text = rest;
        }
        plain + text
    }

    fn expression(self, text: &str) -> Result<Operand, ShellError> {
        let plain = self.without_bars(text);
        let formula = self.formula(&plain)?;
        if formula.constant().is_some() {
            return Err(ShellError::usage(format!("`{text}` reads no signal; put a signal on the left")));
        }
        // Only sums and the like are sure to have the unit of their parts.
        let rest = ["abs(", "min(", "max(", "hypot(", "reported("]
            .iter()
            .fold(plain.to_lowercase(), |text, it| text.replace(it, " ("));
        let is_call = |at: usize| rest[..at].ends_with(char::is_alphanumeric);
        let keeps_unit =
            !rest.contains(['*', '/', '%', '?', '&']) && !rest.match_indices('(').any(|it| is_call(it.0));
        let (signals, spec) = (formula.signals(), |id: &SignalId| &self.layout.signals[id.0]);
        let first = signals.first().filter(|_| keeps_unit);
        if let Some((one, other)) =
            first.and_then(|one| Some((one, signals.iter().find(|it| spec(it).unit != spec(one).unit)?)))
        {
            let cause =
                format!("`{}` and `{}` are not the same kind of thing", spec(one).name, spec(other).name);
            return Err(ShellError::usage(format!("{cause}; `signals` gives their units")));
        }
        let like = formula.lone_signal().or(first.copied().filter(|id| spec(id).kind == SignalKind::Real));
        Ok(Operand { name: text.into(), source: Source::Formula(formula), like, latest: f64::NAN })
    }

    fn named(
        self,
        chosen: &[SignalId],
        pattern: &str,
        has_bars: bool,
        is_reported: bool,
    ) -> Result<Vec<Operand>, ShellError> {
        let (spec, glob) =
            (|id: &SignalId| &self.layout.signals[id.0], WildMatch::new_case_insensitive(pattern));
        let vector_of = |id: &SignalId| {
            let name = &spec(id).name;
            name.rsplit_once('.').filter(|_| has_bars && !glob.matches(name)).map(|split| split.0)
        };
        let operand = |parts: &[SignalId]| {
            if parts.iter().any(|id| spec(id).unit != spec(&parts[0]).unit) {
                return Err(ShellError::usage(format!(
                    "`{pattern}` is not a vector; name one, as in |plant.rate|"
                )));
            }
            let (prefix, bar) = (if is_reported { "reported " } else { "" }, if has_bars { "|" } else { "" });
            Ok(Operand {
                name: format!("{prefix}{bar}{}{bar}", vector_of(&parts[0]).unwrap_or(&spec(&parts[0]).name)),
                source: Source::Signals { parts: parts.into(), is_magnitude: has_bars, is_reported },
                like: Some(parts[0]),
                latest: f64::NAN,
            })
        };
        chosen
            .chunk_by(|one, next| vector_of(one).is_some() && vector_of(one) == vector_of(next))
            .map(operand)
            .collect()
    }
}
