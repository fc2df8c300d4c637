//! Reading bench and board files. Every mistake is reported with its file, line, cause and fix.

mod bench;
mod board;
mod harness;
mod partners;
mod port;
mod port_table;
mod real;
mod recipe;
mod source;
mod table;
mod telemetry;
#[cfg(test)]
mod tests;
mod unit;

pub use bench::{Bench, Settings, ShellPort};
pub use board::{BUILT_IN as BUILT_IN_BOARDS, Board};
pub use partners::{parse_address, parse_partner};
pub use port::{Backing, Bias, Line, Options, Pci, PortConfig, SpiTarget};
pub use port_table::wires_of;
pub use recipe::{BenchSources, Overrides};
pub use source::{Diagnostics, FileError, Source, Span, has_extension};
pub use table::{Table, Written};
pub use unit::{KEYS as UNIT_KEYS, describe_model};
