//! State that has been read with no knowledge of its Rust type.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

/// What some bytes hold, going by their [`Schema`](super::Schema). A newtype is the value that it wraps.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    /// `()`, or the contents of a variant that has none.
    #[default]
    Unit,
    /// True or false.
    Bool(bool),
    /// An integer of any width.
    Integer(i128),
    /// A float of either width.
    Real(f64),
    /// A string or a character.
    Text(String),
    /// An `Option`.
    Option(Option<Box<Value>>),
    /// A list, an array or a tuple.
    List(Vec<Value>),
    /// Fields under their names.
    Struct(Vec<(String, Value)>),
    /// An enum's variant, and its contents.
    Variant(String, Box<Value>),
}

impl Value {
    /// A struct's field.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find(|field| field.0 == name).map(|field| &field.1)
    }

    /// A struct's field, to change.
    pub fn field_mut(&mut self, name: &str) -> Option<&mut Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter_mut().find(|field| field.0 == name).map(|field| &mut field.1)
    }

    /// Takes a field out of a struct.
    pub fn remove(&mut self, name: &str) -> Option<Self> {
        let Self::Struct(fields) = self else { return None };
        let index = fields.iter().position(|field| field.0 == name)?;
        Some(fields.remove(index).1)
    }

    /// Adds or replaces a field. Any value but a struct is replaced by a struct with that one field.
    pub fn insert(&mut self, name: &str, value: Self) {
        self.remove(name);
        match self {
            Self::Struct(fields) => fields.push((name.into(), value)),
            _ => *self = Self::Struct(alloc::vec![(name.into(), value)]),
        }
    }
}

/// A unit as an earlier version of its model stored it. See [`Model::migrate`](crate::Model::migrate).
#[derive(Debug)]
#[non_exhaustive]
pub struct OldState {
    /// The version of the model that stored it.
    pub version: u32,
    /// What [`Model::state`](crate::Model::state) held.
    pub state: Value,
    /// Pairs of an old name and a new one, without the unit's prefix.
    pub renamed_signals: Vec<(String, String)>,
}

impl OldState {
    /// For hosts: the state as it was read.
    pub fn new(version: u32, state: Value) -> Self {
        Self { version, state, renamed_signals: Vec::new() }
    }

    /// Says that the signal which was called `old` is now called `new`.
    pub fn rename_signal(&mut self, old: &str, new: &str) {
        self.renamed_signals.push((old.into(), new.into()));
    }
}
