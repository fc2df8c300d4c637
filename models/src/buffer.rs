//! Bytes that users put in a unit from outside its buses, with `send`.

use alloc::string::String;

use serde::{Deserialize, Serialize};

/// A model's handle on one of its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer(pub usize);

/// A declared buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferSpec {
    /// Its name, without the unit's.
    pub name: String,
    /// The most bytes that one `send` may bring.
    pub capacity: usize,
    /// What it is for.
    pub doc: String,
    /// The file that fills it when the bench starts, as the bench file names it.
    pub file: Option<String>,
    /// Whether it [stands for the air](crate::Setup::air_buffer).
    pub is_air: bool,
}

/// A piece of what a user sends. The pieces come in order, and none follows one that was refused.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// Where the piece begins in the whole.
    pub offset: usize,
    /// The length of the whole, which is within the buffer's capacity.
    pub total: usize,
    /// The piece. A whole of up to [`MAX_LEN`](Self::MAX_LEN) bytes is one piece.
    pub bytes: &'a [u8],
}

impl Chunk<'_> {
    /// The most bytes in a piece.
    pub const MAX_LEN: usize = 256;
}

/// Why a buffer does not take what is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It has room for only this many more bytes.
    Full {
        /// In bytes.
        room: usize,
    },
    /// The unit cannot take bytes now. The text follows its name, as in "is not receiving".
    Unable(&'static str),
}
