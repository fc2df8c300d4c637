//! Reading bench and board files. Every mistake is reported with its file, line, cause and fix.

mod bench;
mod board;
mod harness;
mod partners;
mod port;
mod real;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod unit;

pub use bench::{Bench, Overrides, Settings, ShellPort};
pub use board::{BUILT_IN as BUILT_IN_BOARDS, Board};
pub use partners::{parse_address, parse_partner};
pub use port::{Backing, Bias, Line, Options, PortConfig, SpiTarget};
pub use source::{Invalid, Source};
pub use unit::describe_model;
