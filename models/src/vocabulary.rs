//! What a protocol's frames can say, declared ahead so that a mistyped check or fault is refused.

use alloc::string::String;
use alloc::vec::Vec;

use crate::field::{Field, Value};
use crate::quantity::Dimension;

/// One kind of value that a field can hold.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FieldKind {
    /// A quantity, with its SI symbol.
    Real(String),
    /// A count, an address, a code or a mask.
    Integer,
    /// True or false.
    Flag,
    /// This word. If the field also holds numbers, the word has the number that it is shown in place of.
    Word(String, Option<f64>),
    /// Text from the wire.
    Text,
    /// Bytes with no known meaning.
    Bytes,
}

/// Every field that a protocol decodes in one direction. A field may have several kinds, such as one for each word.
#[derive(Clone, Debug)]
pub struct Vocabulary(Vec<(String, FieldKind)>);

impl Default for Vocabulary {
    /// Has only `data`, which [`Fields::rest`](crate::Fields::rest) adds.
    fn default() -> Self {
        Self(alloc::vec![("data".into(), FieldKind::Bytes)])
    }
}

impl Vocabulary {
    /// Declares that each of `names` can hold this kind of value.
    pub fn add(&mut self, names: &[&str], kind: FieldKind) -> &mut Self {
        self.0.extend(names.iter().map(|&name| (name.into(), kind.clone())));
        self
    }

    /// Declares quantities.
    pub fn reals(&mut self, names: &[&str], dimension: &Dimension) -> &mut Self {
        self.add(names, FieldKind::Real(dimension.si().into()))
    }

    /// Declares counts, addresses, codes or masks.
    pub fn integers(&mut self, names: &[&str]) -> &mut Self {
        self.add(names, FieldKind::Integer)
    }

    /// Declares flags.
    pub fn flags(&mut self, names: &[&str]) -> &mut Self {
        self.add(names, FieldKind::Flag)
    }

    /// Declares a field that holds one of `words`.
    pub fn words<'a>(&mut self, name: &str, words: impl IntoIterator<Item = &'a str>) -> &mut Self {
        self.0.extend(words.into_iter().map(|word| (name.into(), FieldKind::Word(word.into(), None))));
        self
    }

    /// Declares a field that holds a code, which is decoded as a word if it is one of `named`.
    pub fn codes<'a, C: Into<u32>>(
        &mut self,
        name: &str,
        named: impl IntoIterator<Item = (C, &'a str)>,
    ) -> &mut Self {
        for (code, word) in named {
            self.add(&[name], FieldKind::Word(word.into(), Some(code.into().into())));
        }
        self.integers(&[name])
    }

    /// Declares all that `other` does.
    pub fn include(&mut self, other: &Self) -> &mut Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    /// Each field's name, once for each kind that it has.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &FieldKind)> {
        self.0.iter().map(|(name, kind)| (name.as_str(), kind))
    }

    /// Whether a decoded field was declared. A protocol's tests can ask this of all that it decodes.
    pub fn covers(&self, field: &Field) -> bool {
        self.iter().filter(|(name, _)| *name == field.name).any(|(_, kind)| match (kind, field.value) {
            (FieldKind::Real(declared), Value::Real(_, unit)) => declared == unit,
            (FieldKind::Word(declared, _), Value::Word(word)) => declared == word,
            (FieldKind::Integer, Value::Integer(_) | Value::Code(_))
            | (FieldKind::Flag, Value::Flag(_))
            | (FieldKind::Text, Value::Text(_))
            | (FieldKind::Bytes, Value::Bytes(_)) => true,
            _ => false,
        })
    }
}
