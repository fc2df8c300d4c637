//! The text files that users write: their source, diagnostics that point into it, and TOML tables. Device, DBC
//! and EDS files are compiled and played here too.

#![forbid(unsafe_code)]

pub mod device;
mod source;
mod table;
pub mod text;

pub use source::{Diagnostics, FileError, Source, Span, has_extension};
pub use table::{SpannedText, Table, read_format};
