//! Reading bench and board files. Every mistake is reported with its file, line, cause and fix.

mod bench;
mod board;
mod port;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod unit;

pub use bench::{Bench, Settings, ShellPort};
pub use board::Board;
pub use port::{Backing, PortConfig};
pub use source::{Invalid, Source};
pub use unit::describe_model;
