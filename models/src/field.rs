//! What a frame says, field by field.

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
    /// Whether two sound units may well differ in it, as in a counter.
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

/// A number's place and form in a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stored<'a> {
    bytes: &'a [u8],
    number: Number,
    scale: f64,
}

impl<'a> Stored<'a> {
    /// The number at the front of `bytes`, which are part of a frame, in counts of `scale`.
    pub fn new(bytes: &'a [u8], number: Number, scale: f64) -> Option<Self> {
        let width = match number {
            Number::U8 => 1,
            Number::U16Be | Number::I16Be | Number::I16Le => 2,
            Number::I24Be => 3,
            Number::F32Le | Number::I32Le => 4,
            Number::F64Le => 8,
        };
        Some(Self { bytes: bytes.get(..width)?, number, scale })
    }

    /// Its value.
    pub fn read(&self) -> f64 {
        let counts = match (self.number, self.bytes) {
            (Number::I16Be, &[a, b]) => i16::from_be_bytes([a, b]).into(),
            (Number::I24Be, &[a, b, c]) => (i32::from_be_bytes([a, b, c, 0]) >> 8).into(),
            (Number::F32Le, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
            (Number::I16Le, &[a, b]) => i16::from_le_bytes([a, b]).into(),
            (Number::I32Le, &[a, b, c, d]) => i32::from_le_bytes([a, b, c, d]).into(),
            (Number::F64Le, bytes) => bytes.try_into().map_or(0.0, f64::from_le_bytes),
            (_, unsigned) => unsigned.iter().fold(0.0, |value, &byte| value * 256.0 + f64::from(byte)),
        };
        counts * self.scale
    }

    /// The smallest step between two of its values, or zero for floating point.
    pub fn resolution(&self) -> f64 {
        if matches!(self.number, Number::F32Le | Number::F64Le) { 0.0 } else { self.scale }
    }

    /// Writes `value`, or the nearest that fits, into `copy` at the place that this number has in `frame`.
    pub fn rewrite(&self, value: f64, frame: &[u8], copy: &mut [u8]) {
        let (exact, width) = (value / self.scale, self.bytes.len());
        let whole = |least: i32, most: i32| (libm::round(exact) as i32).clamp(least, most) as u64;
        let bits = match self.number {
            Number::U8 => whole(0, 0xFF),
            Number::U16Be => whole(0, 0xFFFF),
            Number::I16Be | Number::I16Le => whole(-0x8000, 0x7FFF),
            Number::I24Be => whole(-0x80_0000, 0x7F_FFFF),
            Number::I32Le => whole(i32::MIN, i32::MAX),
            Number::F32Le => (exact as f32).to_bits().into(),
            Number::F64Le => exact.to_bits(),
        };
        let place = frame.element_offset(&self.bytes[0]).and_then(|start| copy.get_mut(start..start + width));
        if let Some(place) = place {
            place.copy_from_slice(&bits.to_le_bytes()[..width]);
            if matches!(self.number, Number::U16Be | Number::I16Be | Number::I24Be) {
                place.reverse();
            }
        }
    }
}

/// Receives the fields of a frame.
pub struct Fields<'a>(pub &'a mut dyn FnMut(Field));

impl Fields<'_> {
    /// Adds a field.
    pub fn add(&mut self, name: &str, value: Value) {
        (self.0)(Field { name, value, stored: None, is_incidental: false });
    }

    /// Adds a field in which two sound units may well differ.
    pub fn incidental(&mut self, name: &str, value: Value) {
        (self.0)(Field { name, value, stored: None, is_incidental: true });
    }

    /// Adds a quantity, given in its SI unit.
    pub fn real(&mut self, name: &str, value: impl Into<f64>, dimension: &Dimension) {
        self.add(name, Value::Real(value.into(), dimension.si()));
    }

    /// Adds a quantity straight from the frame, if the frame is long enough. Faults can then change it in
    /// a real unit's traffic.
    pub fn stored(&mut self, name: &str, stored: Option<Stored>, dimension: &Dimension) {
        if let Some(number) = stored {
            (self.0)(Field {
                name,
                value: Value::Real(number.read(), dimension.si()),
                stored,
                is_incidental: false,
            });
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
            (self.0)(Field { name, value: Value::Flag(number.read() != 0.0), stored, is_incidental: false });
        }
    }

    /// Adds bytes that nothing explains, if there are any.
    pub fn rest(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.add("data", Value::Bytes(bytes));
        }
    }
}
