//! Discrete lines: one of a GPIO chip, or a socket that stands for one.

mod real;
mod socket;

pub use real::{RealLine, find_line};
pub use socket::VirtualLine;
