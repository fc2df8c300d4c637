//! Stored state by name, so that a model can change without shutting out its old checkpoints.
//!
//! A [`Snapshot`](crate::Snapshot) is written by position, which is quick. A file keeps the [`Schema`] of those
//! bytes beside them. A later build reads them into a [`Value`], and matches that to its own types by name.

mod trace;
mod value;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
pub use value::{OldState, Value};

/// The layout of a serde type's bytes in postcard's encoding, with the names of its fields and variants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schema {
    /// No bytes at all.
    Unit,
    /// One byte, 0 or 1.
    Bool,
    /// One byte.
    U8,
    /// One byte, in two's complement.
    I8,
    /// Any wider unsigned integer, as a varint.
    Unsigned,
    /// Any wider signed integer, as a zigzag varint.
    Signed,
    /// Four bytes, little-endian.
    F32,
    /// Eight bytes, little-endian.
    F64,
    /// A string or a character: a length, then UTF-8.
    Text,
    /// A byte that says whether the value follows.
    Option(Box<Schema>),
    /// A length, then that many items. A map is a list of pairs.
    List(Box<Schema>),
    /// A tuple or an array: its items, with no length.
    Tuple(Vec<Schema>),
    /// Its fields in order.
    Struct(Vec<(String, Schema)>),
    /// The index of a variant, then that variant's contents.
    Enum(Vec<(String, Schema)>),
    /// A type under its serde name, which takes no bytes.
    Named(String, Box<Schema>),
}

impl Schema {
    /// How deeply types may nest. A recursive type has no schema.
    pub const MAX_DEPTH: usize = 32;

    /// The schema of `T`, unless `T` is recursive or refuses the made-up values with which it is explored.
    pub fn of<T: serde::de::DeserializeOwned>() -> Option<Self> {
        trace::trace::<T>()
    }
}
