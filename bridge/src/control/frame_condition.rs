//! Reading a condition on frames, against the fields and words that their protocols declare.

use flatbridge_engine::{Layout, Pattern, UnitId, select_names};
use flatbridge_models::quantity;
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Direction, FieldKind, Frame, SignalKind, SignalSpec};
use flatbridge_runtime::realtime::probe::{
    Bound, CheckKind, Expected, FieldComparison, FrameTest, Shape, UndeclaredWord,
};
use wildmatch::WildMatch;

use super::ShellError;
use super::condition::{inside_bars, read_bound, split_comparison};
use super::dump::find_source;
use super::fault_syntax::read_pattern;
use super::signals::parse_value;
use super::vocabulary::{Declared, distinct};
use super::words::Words;

/// `words` are those after `frame`.
pub fn read_frames(
    layout: &Layout,
    kind: CheckKind,
    mut words: Words,
    every: Option<u64>,
) -> Result<FrameTest, ShellError> {
    let source = words
        .next()
        .ok_or_else(|| ShellError::usage("name the unit or the port, as in `frame wheel_x in`"))?;
    let (port, unit) = find_source(layout, &source)?;
    let directions = [("in", Direction::ToUnit), ("out", Direction::FromUnit)];
    let direction = directions.into_iter().find(|known| words.flag(known.0)).map(|known| known.1);
    let is_damaged = words.flag("damaged");
    if matches!(layout.ports[port].bus.kind, BusKind::Gpio | BusKind::Pwm)
        || layout.ports[port].channels.is_empty()
    {
        return Err(ShellError::usage(format!(
            "no unit reads frames on `{source}`; check the port's signals instead"
        )));
    }
    if is_damaged && unit.is_some() && direction != Some(Direction::FromUnit) {
        return Err(ShellError::usage(
            "damaged input is no unit's; write `frame PORT damaged`, or `frame UNIT out damaged` for what it sends",
        ));
    }
    let units =
        unit.map_or_else(|| layout.ports[port].endpoints().map(|end| end.unit).collect(), |it| vec![it]);
    let mut test = FrameTest {
        port,
        unit,
        direction,
        is_damaged,
        patterns: Vec::new(),
        clauses: Vec::new(),
        every,
        undeclared: Vec::new(),
        requests: units.into_iter().map(|unit| (unit, Frame::new())).collect(),
    };
    let declared = Declared::of(layout, port, unit, direction);
    for term in join_bytes(join_terms(words.0), &declared) {
        match split_comparison(&term) {
            Some((name, holds_if, typed)) => add_clause(&mut test, layout, &declared, name, holds_if, typed)?,
            None => add_pattern(&mut test, &declared, &term)?,
        }
    }
    if kind == CheckKind::Always && test.clauses.is_empty() && every.is_none() {
        return Err(ShellError::usage(
            "say what must always be so: `every TIME`, or a field like `speed<100`",
        ));
    }
    Ok(test)
}

/// Makes `speed > 100 rpm` one term, and leaves out `and`. All that follows a value belongs to it, up to the next
/// comparison, so a unit of measure may have several words.
fn join_terms(words: Vec<String>) -> Vec<String> {
    let is_sign = |c: char| "<>=!".contains(c);
    let mut terms = Vec::new();
    for part in words.split(|word| word.eq_ignore_ascii_case("and")) {
        let mut joined = part.to_vec();
        joined
            .dedup_by(|word, term| join_if(word.starts_with(is_sign) || term.ends_with(is_sign), term, word));
        joined.dedup_by(|word, term| {
            let is_of_value = term.contains(is_sign) && !word.contains(is_sign);
            join_if(is_of_value && !word.eq_ignore_ascii_case("or"), term, word)
        });
        terms.append(&mut joined);
    }
    terms
}

/// Makes `20 11 ?? 15`, as `dump` shows bytes, one term. As four terms, each would be held against the first byte.
fn join_bytes(mut terms: Vec<String>, declared: &Declared) -> Vec<String> {
    let is_bytes = |term: &str| {
        let is_hex = term.chars().all(|c| c.is_ascii_hexdigit() || "? ".contains(c));
        is_hex && term.split(' ').all(|group| group.len() % 2 == 0) && !is_declared_word(declared, term)
    };
    // A pattern such as `??11` already says where its bytes are.
    let is_placed = |term: &str| term.starts_with("??") && !term.trim_start_matches('?').is_empty();
    terms.dedup_by(|next, term| join_if(is_bytes(term) && is_bytes(next) && !is_placed(next), term, next));
    terms
}

/// A declared word such as `ADC0` would otherwise be read as two bytes.
fn is_declared_word(declared: &Declared, term: &str) -> bool {
    declared.has(term) && term.contains(|c: char| c.is_ascii_alphabetic())
}

fn join_if(is_joined: bool, term: &mut String, word: &str) -> bool {
    if is_joined {
        term.extend([" ", word]);
    }
    is_joined
}

fn add_pattern(test: &mut FrameTest, declared: &Declared, term: &str) -> Result<(), ShellError> {
    if term.eq_ignore_ascii_case("or") {
        return Err(ShellError::usage("a check on frames has no `or`; write two checks"));
    }
    let pattern = match term.try_into() {
        Ok(word) if is_declared_word(declared, term) => Pattern::Word(word),
        _ => read_pattern(term)?,
    };
    if matches!(pattern, Pattern::Word(_)) && !declared.has(term) {
        if declared.is_complete() && term.to_lowercase().starts_with("0x") {
            return Err(ShellError::usage(format!(
                "`{term}` is neither a word nor bytes; write a frame's first bytes without `0x`, or name a field"
            )));
        }
        declared.check_word(term)?;
        test.undeclared.push(UndeclaredWord::new(term));
    }
    test.patterns.push(pattern);
    Ok(())
}

/// Adds one comparison for each field, or vector of fields, that `name` stands for.
fn add_clause(
    test: &mut FrameTest,
    layout: &Layout,
    declared: &Declared,
    name: &str,
    holds_if: [bool; 3],
    typed: &str,
) -> Result<(), ShellError> {
    let inner = inside_bars(name);
    let pattern = inner.unwrap_or(name);
    let chosen = select_fields(layout, declared, pattern);
    if chosen.is_empty() {
        let is_of_plant = pattern.starts_with("plant.") && layout.signals.iter().any(|it| it.name == pattern);
        if is_of_plant && declared.is_complete() {
            return Err(ShellError::usage(format!(
                "`{pattern}` is a signal, and no field of these frames; give it a check of its own"
            )));
        }
        if declared.is_complete() || pattern.contains(['*', '?']) {
            return Err(declared.unknown("field", pattern, declared.fields().map(|(_, name, _)| name)));
        }
        return add_undeclared_clause(test, layout, pattern, inner.is_some(), holds_if, typed);
    }
    let vector_of = |field: &ChosenField| {
        let (vector, _) = field.name.rsplit_once('.').filter(|_| inner.is_some() && !field.is_named_whole)?;
        Some((field.unit, vector.to_owned()))
    };
    let compare = |fields: &[ChosenField]| {
        let is_chosen = |&(unit, name, _): &(UnitId, &str, &FieldKind)| {
            fields.iter().any(|field| field.name == name && field.unit.is_none_or(|it| it == unit))
        };
        let kinds: Vec<_> = declared.fields().filter(is_chosen).map(|(.., kind)| kind).collect();
        let (name, shape) = match vector_of(&fields[0]) {
            Some(_)
                if kinds.iter().any(|&kind| {
                    kind != kinds[0] || !matches!(kind, FieldKind::Real(_) | FieldKind::Integer)
                }) =>
            {
                return Err(ShellError::usage(format!(
                    "`{pattern}` is not a vector; name one, as in |rate|"
                )));
            }
            Some((_, vector)) => (vector, Shape::Vector { parts: fields.len() }),
            None => (fields[0].name.into(), if inner.is_some() { Shape::Absolute } else { Shape::Plain }),
        };
        let expected = read_expected(&name, &kinds, shape, holds_if, typed)?;
        Ok(FieldComparison { unit: fields[0].unit, name, shape, expected })
    };
    let groups = chosen.chunk_by(|one, next| vector_of(one).is_some() && vector_of(one) == vector_of(next));
    test.clauses.push(groups.map(compare).collect::<Result<_, _>>()?);
    Ok(())
}

struct ChosenField<'a> {
    /// Given if the pattern began with a unit's name.
    unit: Option<UnitId>,
    name: &'a str,
    /// False if the pattern named only the vector or group that the field is in.
    is_named_whole: bool,
}

/// The fields that `pattern` names as `get` would: by their own names, or else with their unit's name in front.
fn select_fields<'a>(layout: &Layout, declared: &'a Declared, pattern: &str) -> Vec<ChosenField<'a>> {
    let glob = WildMatch::new_case_insensitive(pattern);
    let select = |with_unit: bool| {
        let fields = distinct(declared.fields().map(|(unit, name, _)| (with_unit.then_some(unit), name)));
        let full_name = |&(unit, name): &(Option<UnitId>, &str)| {
            unit.map_or(name.into(), |unit| format!("{}.{name}", layout.units[unit].name))
        };
        let names: Vec<String> = fields.iter().map(full_name).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let field = |place: usize| {
            let (unit, name) = fields[place];
            ChosenField { unit, name, is_named_whole: glob.matches(names[place]) }
        };
        Some(select_names(&names, &[pattern.into()], |_, _| true).ok()?.into_iter().map(field).collect())
    };
    select(false).or_else(|| select(true)).unwrap_or_default()
}

fn is_equality(holds_if: [bool; 3]) -> bool {
    holds_if[0] == holds_if[2]
}

/// Reads the value that a field with these `kinds` is compared with.
fn read_expected(
    name: &str,
    kinds: &[&FieldKind],
    shape: Shape,
    holds_if: [bool; 3],
    typed: &str,
) -> Result<Expected, ShellError> {
    let words: Vec<(&str, Option<f64>)> = kinds
        .iter()
        .filter_map(|kind| if let FieldKind::Word(word, code) = kind { Some((&**word, *code)) } else { None })
        .collect();
    let named = words.iter().find(|word| word.0.eq_ignore_ascii_case(typed));
    let is_text = words.is_empty() && kinds.contains(&&FieldKind::Text);
    if (named.is_some() || is_text) && is_equality(holds_if) && shape == Shape::Plain {
        return Ok(Expected::Word { word: typed.into(), holds_if_same: holds_if[1] });
    }
    let read = |kind: &&FieldKind| {
        let (kind, unit) = match kind {
            FieldKind::Real(unit) => (SignalKind::Real, unit.as_str()),
            FieldKind::Integer => (SignalKind::Real, ""),
            FieldKind::Flag => (SignalKind::Bool, ""),
            _ => return None,
        };
        let mut spec = SignalSpec::new(name, kind, unit, "");
        spec.labels.extend(named.and_then(|&(word, code)| Some((word.into(), code?))));
        Some(read_bound(holds_if, typed, |text| read_number(&spec, text)).map(|it| (Some(unit.into()), it)))
    };
    let (bounds, errors): (Vec<_>, Vec<_>) = kinds.iter().filter_map(read).partition(Result::is_ok);
    let bounds: Vec<(Option<String>, Bound)> = bounds.into_iter().flatten().collect();
    if let Some((_, bound)) = bounds.first() {
        let words = judge_words(name, &words, shape, bound)?;
        return Ok(Expected::Number { bounds, words });
    }
    let is_number = typed.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    Err(match errors.into_iter().find_map(Result::err) {
        Some(error) if is_number || words.is_empty() => error,
        _ if named.is_some() || is_text => {
            ShellError::usage(format!("`{name}` is not a number; compare it with `=` or `!=`, and no bars"))
        }
        _ if words.is_empty() => ShellError::usage(format!(
            "`{name}` holds raw bytes; match the frame's first bytes instead, like 2011??15"
        )),
        _ => {
            let fix = advice(typed, distinct(words.iter().map(|word| word.0)));
            ShellError::usage(format!("`{name}` cannot be `{typed}`; {fix}"))
        }
    })
}

/// For a field that shows some numbers as words: whether each word passes `bound`.
fn judge_words(
    name: &str,
    words: &[(&str, Option<f64>)],
    shape: Shape,
    bound: &Bound,
) -> Result<Vec<(String, bool)>, ShellError> {
    let mut verdicts: Vec<(String, bool)> = Vec::new();
    for &(word, code) in words {
        let holds = match code {
            Some(code) => bound.holds(if shape == Shape::Plain { code } else { code.abs() }),
            None if is_equality(bound.holds_if) => bound.holds_if[0],
            None => continue,
        };
        if verdicts.iter().any(|known| known.0 == word && known.1 != holds) {
            return Err(ShellError::usage(format!(
                "`{word}` stands for several numbers, which this would tell apart; write `{name} = {word}`"
            )));
        }
        verdicts.push((word.into(), holds));
    }
    Ok(verdicts)
}

/// Reads a value as a signal's is read. One with no unit of measure may also be in hexadecimal.
fn read_number(spec: &SignalSpec, typed: &str) -> Result<f64, ShellError> {
    let word = typed.trim().to_lowercase();
    match word.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
        Some(code) if spec.unit.is_empty() => Ok(code.into()),
        _ => parse_value(spec, typed.trim()).map_err(ShellError::usage),
    }
}

/// Adds a clause for a protocol that declares nothing. The field's dimension is known only once a frame has come, so
/// the value is read in every dimension that takes it.
fn add_undeclared_clause(
    test: &mut FrameTest,
    layout: &Layout,
    pattern: &str,
    has_bars: bool,
    holds_if: [bool; 3],
    typed: &str,
) -> Result<(), ShellError> {
    let (unit, name) = pattern
        .split_once('.')
        .and_then(|(unit, name)| Some((Some(layout.find_unit(unit)?), name)))
        .filter(|(unit, _)| test.requests.iter().any(|known| Some(known.0) == *unit))
        .unwrap_or((None, pattern));
    let read = |kind, unit: &str| {
        let spec = SignalSpec::new(name, kind, unit, "");
        read_bound(holds_if, typed, |text| read_number(&spec, text))
    };
    let bounds: Vec<_> = match read(SignalKind::Bool, "").or_else(|_| read(SignalKind::Real, "")) {
        Ok(bare) if !typed.contains('%') => vec![(None, bare)],
        _ => quantity::ALL
            .iter()
            .filter_map(|it| Some((Some(it.si().into()), read(SignalKind::Real, it.si()).ok()?)))
            .collect(),
    };
    test.undeclared.push(UndeclaredWord::new(name));
    let expected = if !bounds.is_empty() {
        // `on` or `12` may as well be a word of this protocol.
        let words = is_equality(holds_if).then(|| (typed.into(), holds_if[1]));
        Expected::Number { bounds, words: words.into_iter().collect() }
    } else if is_equality(holds_if) && !has_bars && !typed.starts_with(|c: char| c.is_ascii_digit()) {
        test.undeclared.push(UndeclaredWord::new(typed));
        Expected::Word { word: typed.into(), holds_if_same: holds_if[1] }
    } else {
        return Err(ShellError::usage(format!("`{typed}` is not a quantity; write it like `100 rpm`")));
    };
    let shapes: &[Shape] =
        if has_bars { &[Shape::Absolute, Shape::Vector { parts: 1 }] } else { &[Shape::Plain] };
    let compare =
        |&shape: &Shape| FieldComparison { unit, name: name.into(), shape, expected: expected.clone() };
    test.clauses.push(shapes.iter().map(compare).collect());
    Ok(())
}
