//! Runs the firmware that ships in a cycle-accurate emulator, joined to the real bridge in virtual time.
//!
//! ```text
//! driver ─► Controller or Spi ─ pins ─► Chip ─ mailbox ─► Cable ─ pseudo-terminal ─► flatbridge run --lockstep flight
//! ```
//!
//! `FLATBRIDGE` names the bridge's binary, and `FLATBRIDGE_FIRMWARE` the UF2 file. Times are nanoseconds.

mod bridge;
mod cable;
mod chip;
mod i2c;
mod rig;
mod spi;
mod terminal;
mod waveform;

pub use bridge::{Bridge, flatbridge};
pub use chip::{Chip, Pin};
pub use i2c::{BusError, Controller};
pub use rig::Rig;
pub use spi::Spi;
pub use terminal::Terminal;
pub use waveform::Waveform;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
