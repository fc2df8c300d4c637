//! What a frame says, field by field.

use crate::bits::{Bits, Encoding};
use crate::quantity::Dimension;

/// One thing that a frame says.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Field<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its value.
    pub value: Value<'a>,
    /// Where it is in the frame, if it can be rewritten there.
    pub stored: Option<Stored<'a>>,
    /// Whether two healthy units may well differ in it, as in a counter.
    pub is_incidental: bool,
}

/// The value of a [`Field`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A quantity and its SI symbol.
    Real(f64, &'a str),
    /// A count.
    Integer(u32),
    /// An address, code or mask, best read in hexadecimal.
    Code(u32),
    /// True or false.
    Flag(bool),
    /// A word of the protocol, such as a command.
    Word(&'a str),
    /// Text from the wire, which may hold any byte.
    Text(&'a [u8]),
    /// Bytes with no known meaning.
    Bytes(&'a [u8]),
}

/// How a number is laid out in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Number {
    /// One byte.
    U8,
    /// 16 bits, big endian.
    U16Be,
    /// 16 bits, signed, big endian.
    I16Be,
    /// 24 bits, signed, big endian.
    I24Be,
    /// IEEE single precision, little endian.
    F32Le,
    /// 16 bits, signed, little endian.
    I16Le,
    /// 32 bits, signed, little endian.
    I32Le,
    /// IEEE double precision, little endian.
    F64Le,
}

impl Number {
    fn bits(self) -> Bits {
        let (width, encoding, is_big_endian) = match self {
            Self::U8 => (8, Encoding::Unsigned, true),
            Self::U16Be => (16, Encoding::Unsigned, true),
            Self::I16Be => (16, Encoding::Signed, true),
            Self::I24Be => (24, Encoding::Signed, true),
            Self::I16Le => (16, Encoding::Signed, false),
            Self::I32Le => (32, Encoding::Signed, false),
            Self::F32Le => (32, Encoding::Float, false),
            Self::F64Le => (64, Encoding::Float, false),
        };
        Bits { width, encoding, is_big_endian }
    }
}

/// A number's place and form in a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stored<'a> {
    /// The bytes that the number touches. `bit_offset` is within the first of them.
    bytes: &'a [u8],
    bit_offset: usize,
    bits: Bits,
    scale: f64,
    offset: f64,
}

impl<'a> Stored<'a> {
    /// The number at the front of `bytes`, which are part of a frame, in counts of `scale`.
    pub fn new(bytes: &'a [u8], number: Number, scale: f64) -> Option<Self> {
        Self::at(bytes, 0, number.bits(), scale, 0.0)
    }

    /// The number at any bit of `bytes`, in counts of `scale` above `offset`.
    pub fn at(bytes: &'a [u8], bit_offset: usize, bits: Bits, scale: f64, offset: f64) -> Option<Self> {
        let bytes = bytes.get(bit_offset / 8..(bit_offset + bits.width).div_ceil(8))?;
        Some(Self { bytes, bit_offset: bit_offset % 8, bits, scale, offset })
    }

    /// Its value.
    pub fn read(&self) -> f64 {
        self.bits.value(self.bits.get(self.bytes, self.bit_offset).unwrap_or(0)) * self.scale + self.offset
    }

    /// The smallest step between two of its values, or zero for floating point.
    pub fn resolution(&self) -> f64 {
        if self.bits.encoding == Encoding::Float { 0.0 } else { self.scale.abs() }
    }

    /// Writes `value`, or the nearest that fits, into `copy` at the place that this number has in `frame`.
    pub fn rewrite(&self, value: f64, frame: &[u8], copy: &mut [u8]) {
        if let Some(start) = frame.element_offset(&self.bytes[0]) {
            self.bits.put(
                copy,
                8 * start + self.bit_offset,
                self.bits.raw((value - self.offset) / self.scale),
            );
        }
    }
}

/// Receives the fields of a frame.
pub struct Fields<'a>(pub &'a mut dyn FnMut(Field));

impl Fields<'_> {
    /// Adds a field.
    pub fn add(&mut self, name: &str, value: Value) {
        self.located(name, value, None);
    }

    /// Adds a field in which two healthy units may well differ.
    pub fn incidental(&mut self, name: &str, value: Value) {
        (self.0)(Field { name, value, stored: None, is_incidental: true });
    }

    /// Adds a field that faults can change in a real unit's traffic, if it is known where it is stored.
    pub fn located(&mut self, name: &str, value: Value, stored: Option<Stored>) {
        (self.0)(Field { name, value, stored, is_incidental: false });
    }

    /// Adds a quantity, given in its SI unit.
    pub fn real(&mut self, name: &str, value: impl Into<f64>, dimension: &Dimension) {
        self.add(name, Value::Real(value.into(), dimension.si()));
    }

    /// Adds a quantity straight from the frame, if the frame is long enough. Faults can then change it in
    /// a real unit's traffic.
    pub fn stored(&mut self, name: &str, stored: Option<Stored>, dimension: &Dimension) {
        if let Some(number) = stored {
            self.located(name, Value::Real(number.read(), dimension.si()), stored);
        }
    }

    /// Adds a quantity for each of `names`, from numbers that follow each other at the front of `bytes`.
    pub fn stored_row(
        &mut self,
        names: &[&str],
        mut bytes: &[u8],
        number: Number,
        scale: f64,
        dimension: &Dimension,
    ) {
        for name in names {
            let stored = Stored::new(bytes, number, scale);
            bytes = stored.map_or(&[], |stored| &bytes[stored.bytes.len()..]);
            self.stored(name, stored, dimension);
        }
    }

    /// Adds a flag that is the first of `bytes`, if there is one.
    pub fn stored_flag(&mut self, name: &str, bytes: &[u8]) {
        if let stored @ Some(number) = Stored::new(bytes, Number::U8, 1.0) {
            self.located(name, Value::Flag(number.read() != 0.0), stored);
        }
    }

    /// Adds bytes that nothing explains, if there are any.
    pub fn rest(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.add("data", Value::Bytes(bytes));
        }
    }
}
