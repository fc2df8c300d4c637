//! Judging one frame against a condition. It is decoded as `dump` decodes it, and nothing is allocated.

use flatbridge_engine::{Pattern, PortId, UnitId};
use flatbridge_models::{Direction, Field, Fields, Frame, Protocol, Value};

use super::Bound;

pub struct FrameTest {
    pub port: PortId,
    /// Matches this unit's frames on any of its ports, in place of `port`.
    pub unit: Option<UnitId>,
    pub direction: Option<Direction>,
    pub is_damaged: bool,
    pub patterns: Vec<Pattern>,
    /// Every clause must hold. A clause is the fields of one glob: all that the frame has must pass, or for `never` any.
    pub clauses: Vec<Vec<FieldComparison>>,
    /// For `always`: the most ticks between two such frames.
    pub every: Option<u64>,
    pub undeclared: Vec<UndeclaredWord>,
    /// The latest request to each unit that the test covers. Some protocols need it to decode a reply.
    pub requests: Vec<(UnitId, Frame)>,
}

/// A word or a field's name that could not be checked ahead, since its protocol declares none.
pub struct UndeclaredWord {
    pub word: String,
    pub was_seen: bool,
}

impl UndeclaredWord {
    pub fn new(word: &str) -> Self {
        Self { word: word.into(), was_seen: false }
    }
}

pub struct FieldComparison {
    /// If given, only this unit's frames have the field.
    pub unit: Option<UnitId>,
    /// The field's name, or what the names of a vector's parts begin with.
    pub name: String,
    pub shape: Shape,
    pub expected: Expected,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Plain,
    Absolute,
    /// The length of a vector, in a frame that has at least this many of its parts.
    Vector {
        parts: usize,
    },
}

#[derive(Clone)]
pub enum Expected {
    Word {
        word: String,
        holds_if_same: bool,
    },
    Number {
        /// A bound for each SI symbol that the field may have. One with `None` goes for any.
        bounds: Vec<(Option<String>, Bound)>,
        /// Whether each word passes that the field shows in place of a number.
        words: Vec<(String, bool)>,
    },
}

/// What a frame means for a test, from the least telling to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Finding {
    /// The frame lacks one of the words or fields.
    Absent,
    /// It has the field, but with another dimension or kind of value.
    Incomparable,
    Judged(bool),
}

impl Finding {
    /// Merges the findings for two fields of one clause. One that is judged `decisive` settles it.
    fn merge(self, other: Self, decisive: bool) -> Self {
        if self == Self::Judged(decisive) || other != Self::Judged(decisive) && self > other {
            self
        } else {
            other
        }
    }
}

/// A frame, with all that is needed to decode it.
#[derive(Clone, Copy)]
pub struct SeenFrame<'a> {
    pub protocol: &'a dyn Protocol,
    pub unit: Option<UnitId>,
    pub direction: Direction,
    pub bytes: &'a [u8],
    /// The latest request to the same unit, or empty.
    pub request: &'a [u8],
}

impl SeenFrame<'_> {
    fn decode(&self, mut each: impl FnMut(Field)) {
        let fields = &mut Fields(&mut each);
        match self.direction {
            Direction::ToUnit => self.protocol.decode(self.bytes, self.direction, fields),
            Direction::FromUnit => self.protocol.decode_reply(self.request, self.bytes, fields),
        }
    }

    /// Whether it has a field or a vector of this name, or a field that holds this word.
    pub fn has(&self, word: &str) -> bool {
        let mut is_found = false;
        self.decode(|field| {
            is_found |= field.name.eq_ignore_ascii_case(word)
                || is_part_of(field.name, word)
                || is_word(field.value, word);
        });
        is_found
    }
}

fn is_part_of(name: &str, vector: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(front, _)| front.eq_ignore_ascii_case(vector))
}

fn is_word(value: Value, wanted: &str) -> bool {
    match value {
        Value::Word(word) => word.eq_ignore_ascii_case(wanted),
        Value::Text(text) => text == wanted.as_bytes(),
        _ => false,
    }
}

/// A value as a number and its SI symbol.
fn number(value: Value<'_>) -> Option<(f64, &str)> {
    match value {
        Value::Real(real, unit) => Some((real, unit)),
        Value::Integer(integer) | Value::Code(integer) => Some((integer.into(), "")),
        Value::Flag(flag) => Some((flag.into(), "")),
        _ => None,
    }
}

impl Expected {
    fn bound(&self, unit: &str) -> Option<&Bound> {
        let Self::Number { bounds, .. } = self else { return None };
        bounds.iter().find(|(symbol, _)| symbol.as_ref().is_none_or(|it| it == unit)).map(|(_, bound)| bound)
    }

    fn judge(&self, value: Value, is_absolute: bool, is_never: bool) -> Finding {
        let holds = match (self, number(value)) {
            (Self::Word { word, holds_if_same }, _) => Some(is_word(value, word) == *holds_if_same),
            (_, Some((number, unit))) => self
                .bound(unit)
                .map(|bound| bound.judge(if is_absolute { number.abs() } else { number }, is_never)),
            (Self::Number { words, .. }, None) => {
                words.iter().find(|(word, _)| is_word(value, word)).map(|(_, holds)| *holds)
            }
        };
        holds.map_or(Finding::Incomparable, Finding::Judged)
    }
}

impl FieldComparison {
    fn judge(&self, frame: &SeenFrame, is_never: bool) -> Finding {
        if self.unit.is_some_and(|unit| frame.unit != Some(unit)) {
            return Finding::Absent;
        }
        if let Shape::Vector { parts } = self.shape {
            return self.judge_vector(frame, parts, is_never);
        }
        // A device file's frame may have `command` twice, as its message's name and as a number from its header. Only
        // the one of the expected kind counts then.
        let wants_number = matches!(self.expected, Expected::Number { .. });
        let (mut finding, mut fallback) = (Finding::Absent, Finding::Absent);
        frame.decode(|field| {
            if field.name.eq_ignore_ascii_case(&self.name) {
                let is_fallback = field.name == "command" && number(field.value).is_some() != wants_number;
                let so_far = if is_fallback { &mut fallback } else { &mut finding };
                let next = self.expected.judge(field.value, self.shape == Shape::Absolute, is_never);
                *so_far = so_far.merge(next, is_never);
            }
        });
        if finding == Finding::Absent { fallback } else { finding }
    }

    fn judge_vector(&self, frame: &SeenFrame, parts: usize, is_never: bool) -> Finding {
        let (mut found, mut squares, mut bound) = (0, 0.0, None);
        frame.decode(|field| {
            if let Some((part, unit)) = number(field.value).filter(|_| is_part_of(field.name, &self.name)) {
                (found, squares, bound) = (found + 1, squares + part * part, self.expected.bound(unit));
            }
        });
        match bound {
            _ if found < parts => Finding::Absent,
            Some(bound) => Finding::Judged(bound.judge(squares.sqrt(), is_never)),
            None => Finding::Incomparable,
        }
    }
}

impl FrameTest {
    /// One field that passes settles a clause of a `never`, and one that fails settles any other.
    pub(super) fn judge(&self, frame: &SeenFrame, is_never: bool) -> Finding {
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Word(word) => frame.has(word),
            Pattern::Bytes(_) => pattern.matches(frame.protocol, frame.bytes, frame.direction),
        };
        if !self.patterns.iter().all(matches) {
            return Finding::Absent;
        }
        let judge_clause = |clause: &Vec<FieldComparison>| {
            clause
                .iter()
                .fold(Finding::Absent, |so_far, it| so_far.merge(it.judge(frame, is_never), is_never))
        };
        let least = |so_far: Finding, next: Finding| if next < so_far { next } else { so_far };
        self.clauses.iter().map(judge_clause).fold(Finding::Judged(true), least)
    }
}
