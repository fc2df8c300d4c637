//! One field of a frame: its form on the wire, and what it means.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use flatbridge_models::{Bits, Encoding, FieldKind, Fields, Stored, Value, Vocabulary};

use super::checksum::Checksum;
use super::description::Kind;
use super::expression::{Expression, Leaf, Reader, index, is_near};
use super::functions::{from_bcd, to_bcd};

#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub form: Form,
    /// The field's first bit, unless that depends on earlier fields.
    pub place: Option<usize>,
    pub scale: f64,
    pub offset: f64,
    pub kind: Kind,
    pub source: Source,
    /// For a multiplexed field: the multiplexor's slot, and the raw values for which this field is present.
    pub gate: Option<(usize, Vec<RangeInclusive<u64>>)>,
    /// Whether a value that does not fit wraps around, rather than saturating.
    pub wraps: bool,
    /// Whether the number is in binary-coded decimal.
    pub is_bcd: bool,
    pub is_shown: bool,
    pub is_incidental: bool,
}

#[derive(Clone)]
pub enum Form {
    Literal(Vec<u8>),
    Number(Bits),
    Run {
        item: Bits,
        count: Count,
        is_text: bool,
    },
    /// A number as text, of at least `width` characters and with `places` after the point.
    Decimal {
        width: usize,
        places: usize,
    },
    Hex {
        width: usize,
    },
    Word,
}

#[derive(Clone)]
pub enum Count {
    Fixed(usize),
    /// The value of this earlier slot.
    Slot(usize),
    /// Computed when the frame is written. When it is read, the run takes the rest of the frame.
    Computed(Expression),
    Rest,
}

/// Where a field's value comes from when it is written, and so what it means when it is read.
#[derive(Clone)]
pub enum Source {
    /// Matches any value, and is written as this one.
    Free(f64),
    /// Matches only this value, and so identifies the message.
    Constant(f64),
    Signal(usize),
    Formula(Expression),
    /// A copy of this slot of the request.
    Echo(usize),
    /// A counter that cycles through these raw values.
    Counter {
        cell: usize,
        values: Vec<RangeInclusive<u64>>,
    },
    Checksum(Arc<Checksum>),
    Length,
    Address(u32),
    Buffer(Window),
    /// The bytes that a program returns, of which so many fit.
    Returned {
        room: usize,
    },
    ReturnedCount,
}

/// The part of a buffer that a run of bytes comes from, or goes to.
#[derive(Clone)]
pub struct Window {
    pub buffer: usize,
    pub start: Option<Expression>,
    /// Whether it is a queue's front, so that what is read is gone.
    pub pops: bool,
    /// Whether its bytes go on for as long as the controller clocks them, and so are no part of a frame.
    pub is_streamed: bool,
}

impl Window {
    pub fn start(&self, read: Reader) -> Option<usize> {
        self.start.as_ref().map(|start| start.evaluate(read) as usize)
    }
}

impl Slot {
    pub fn new(name: &str, form: Form, source: Source) -> Self {
        Self {
            name: name.into(),
            form,
            place: None,
            scale: 1.0,
            offset: 0.0,
            kind: Kind::default(),
            source,
            gate: None,
            wraps: false,
            is_bcd: false,
            is_shown: !name.is_empty() && !name.starts_with('_'),
            is_incidental: false,
        }
    }

    /// The field's width in bits, if that is fixed.
    pub fn width(&self) -> Option<usize> {
        match &self.form {
            Form::Literal(bytes) => Some(8 * bytes.len()),
            Form::Number(bits) => Some(bits.width),
            Form::Hex { width: digits @ 1.. } => Some(8 * digits),
            Form::Run { item, count: Count::Fixed(count), .. } => Some(item.width * count),
            _ => None,
        }
    }

    /// The encoding and first bit of a binary number at a fixed position.
    pub fn fixed(&self) -> Option<(Bits, usize)> {
        if let Form::Number(bits) = self.form { Some((bits, self.place?)) } else { None }
    }

    pub fn formula(&self) -> Option<&Expression> {
        if let Source::Formula(formula) = &self.source { Some(formula) } else { None }
    }

    /// What goes into the field when it is written.
    pub fn leaves(&self) -> Vec<Leaf> {
        let mut leaves = match &self.source {
            Source::Signal(signal) => vec![Leaf::Signal(*signal)],
            Source::Formula(formula) | Source::Buffer(Window { start: Some(formula), .. }) => {
                formula.leaves()
            }
            _ => Vec::new(),
        };
        if let Form::Run { count: Count::Computed(count), .. } = &self.form {
            leaves.extend(count.leaves());
        }
        leaves
    }

    pub fn raw_in(&self, frame: &[u8]) -> Option<u64> {
        self.fixed().and_then(|(bits, place)| bits.get(frame, place))
    }

    pub fn value_in(&self, frame: &[u8]) -> Option<f64> {
        self.read(frame, self.place?..self.place? + self.width()?)
    }

    /// The number on the wire that stands for `value`.
    pub fn counts(&self, value: f64) -> f64 {
        let code = match &self.kind {
            Kind::Words(words) => index(value, words.len()).map_or(0.0, |word| words[word].1),
            _ => value,
        };
        (code - self.offset) / self.scale
    }

    pub fn raw(&self, bits: Bits, value: f64) -> u64 {
        if self.is_bcd {
            return to_bcd(libm::round(self.counts(value)) as u64) & bits.mask();
        }
        match self.wraps && bits.encoding != Encoding::Float {
            true => libm::round(self.counts(value)) as i64 as u64 & bits.mask(),
            false => bits.raw(self.counts(value)),
        }
    }

    /// The number that these bits on the wire stand for, before the scale.
    pub fn counts_in(&self, bits: Bits, raw: u64) -> f64 {
        if self.is_bcd { from_bcd(raw) as f64 } else { bits.value(raw) }
    }

    /// Decodes the field from the bits `at`. Returns `None` if they are not a valid value.
    pub fn read(&self, frame: &[u8], at: Range<usize>) -> Option<f64> {
        let text = || str::from_utf8(frame.get(at.start / 8..at.end / 8)?).ok();
        let counts = match self.form {
            Form::Literal(_) => return Some(0.0),
            Form::Run { item, .. } => return Some((at.len() / item.width) as f64),
            Form::Word => return self.kind.value_of(text()?),
            Form::Number(bits) => self.counts_in(bits, bits.get(frame, at.start)?),
            Form::Decimal { .. } => text()?.trim_start().parse().ok()?,
            Form::Hex { .. } => u64::from_str_radix(text()?, 16).ok()? as f64,
        };
        let value = counts * self.scale + self.offset;
        match &self.kind {
            Kind::Words(words) => words.iter().position(|word| word.1 == value).map(|word| word as f64),
            _ => Some(value),
        }
    }

    pub fn accepts(&self, frame: &[u8], at: Range<usize>) -> bool {
        match (&self.source, &self.form) {
            (&Source::Constant(value), &Form::Number(bits)) => {
                bits.get(frame, at.start) == Some(self.raw(bits, value))
            }
            (&Source::Constant(value), _) => self.read(frame, at).is_some_and(|read| is_near(read, value)),
            _ => self.read(frame, at).is_some(),
        }
    }

    /// Whether the field is a plain whole number, with no scale and no signal behind it.
    fn is_count(&self) -> bool {
        matches!(self.form, Form::Number(Bits { width: ..=32, encoding: Encoding::Unsigned, .. }))
            && (self.scale, self.offset, self.kind.unit()) == (1.0, 0.0, "")
            && !matches!(self.source, Source::Signal(_))
    }

    /// Declares all that [`Self::decode`] can give.
    pub fn declare(&self, known: &mut Vocabulary) {
        if !self.is_shown {
            return;
        }
        let name = &[self.name.as_str()];
        match (&self.form, &self.kind) {
            (Form::Literal(_) | Form::Run { is_text: true, .. }, _) => known.add(name, FieldKind::Text),
            (Form::Run { .. }, _) => known.add(name, FieldKind::Bytes),
            (_, Kind::Words(words)) => known.words(&self.name, words.iter().map(|word| word.0.as_str())),
            (_, Kind::Flag) => known.flags(name),
            (_, Kind::Count) => known.integers(name),
            (_, Kind::Real { unit, labels }) => {
                for (label, value) in labels {
                    known.add(name, FieldKind::Word(label.clone(), Some(*value)));
                }
                known.add(
                    name,
                    if self.is_count() { FieldKind::Integer } else { FieldKind::Real(unit.clone()) },
                )
            }
        };
    }

    pub fn decode(&self, frame: &[u8], at: Range<usize>, fields: &mut Fields) {
        let (Some(number), true) = (self.read(frame, at.clone()), self.is_shown) else { return };
        let bytes = &frame[at.start / 8..at.end.div_ceil(8)];
        let is_count = self.is_count();
        let label = self.kind.words().iter().find(|label| label.1 == number);
        let value = match (&self.form, &self.kind, label) {
            (Form::Literal(_) | Form::Run { is_text: true, .. }, ..) => {
                Value::Text(&bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)])
            }
            (Form::Run { .. }, ..) => Value::Bytes(bytes),
            (_, Kind::Words(words), _) => Value::Word(&words[number as usize].0),
            (_, Kind::Flag, _) => Value::Flag(number != 0.0),
            (_, _, Some(label)) => Value::Word(&label.0),
            _ if is_count && matches!(self.source, Source::Address(_)) => Value::Code(number as u32),
            _ if is_count || self.kind == Kind::Count => Value::Integer(number as u32),
            _ => Value::Real(number, self.kind.unit()),
        };
        match (self.is_incidental, &self.form, &self.kind) {
            (true, ..) => fields.incidental(&self.name, value),
            (_, &Form::Number(bits), Kind::Real { .. } | Kind::Count | Kind::Flag) if !self.is_bcd => {
                fields.located(&self.name, value, Stored::at(frame, at.start, bits, self.scale, self.offset));
            }
            _ => fields.add(&self.name, value),
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        matches!((&self.form, &other.form), (Form::Number(a), Form::Number(b)) if a == b)
            && (self.scale, self.offset, self.is_bcd) == (other.scale, other.offset, other.is_bcd)
    }
}
