//! The bench's end of `flatbridge exec`: a socket that carries the flight computer's lines, CAN frames, serial bytes
//! and power. SPI and I2C use their ports' own sockets.
//!
//! One ordered stream carries them all, and each request is answered after everything that it caused. So what a program
//! sees never depends on a race between two ports.

mod manifest;
mod message;
mod server;

pub use manifest::{Appearance, Device, File, FileText, LineWiring, Manifest};
pub use message::{Notice, Request, VERSION, encode, split_message};
pub use server::{ExecServer, PowerSignals};
