//! What the bridge and its front end share: the link between them, the board's pins and the image's layout.
//!
//! ```text
//! message ─postcard─► payload ─Channel─► numbered, and kept until acknowledged ─frame─► CRC-32, COBS ─► USB serial
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod cells;
mod channel;
mod frame;
pub mod image;
mod message;
pub mod pins;
pub mod plan;

pub use channel::Channel;
pub use frame::{Damage, Deframer, End, Frame, MAX_PAYLOAD_LEN, VERSION};
pub use message::*;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
