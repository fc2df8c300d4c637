//! SPI and I2C ports.
//!
//! A virtual target serves bytes as they are clocked. A real one cannot, since Linux must hold the reply before the
//! controller clocks it: the model publishes an image ahead, and learns of writes afterwards.

mod controller;
mod i2c_target;
mod piecewise;
pub mod protocol;
mod spi_target;
mod virtual_target;
mod worker;

use std::io;

use flatbridge_engine::{Layout, PortId};
use flatbridge_models::{Bus, Frame};
use spidev::{SpiModeFlags, Spidev, SpidevOptions};

pub use controller::Controller;
pub use i2c_target::{I2cTarget, remove_backends};
#[cfg(feature = "fuzzing")]
pub use protocol::encode_request;
pub use spi_target::SpiTarget;
pub use virtual_target::VirtualTarget;
pub use worker::{Worker, WorkerEndpoint};

/// The most bytes that one transaction writes and reads together.
pub const MAX_BYTES: usize = Frame::CAPACITY;

/// A unit's published image.
#[derive(Clone, Copy)]
pub struct Image {
    pub address: u32,
    pub length: usize,
}

pub fn images(layout: &Layout, port: PortId) -> Vec<Image> {
    let links = layout.ports[port].endpoints().map(|endpoint| layout.link(endpoint));
    links
        .filter_map(|link| Some(Image { address: link.address?, length: link.image?.min(MAX_BYTES) }))
        .collect()
}

pub fn open_spidev(node: &str, bus: &Bus, mode: u8) -> io::Result<Spidev> {
    let mut device = Spidev::open(node)?;
    let mode = SpiModeFlags::from_bits_truncate(mode.into());
    device.configure(&SpidevOptions::new().bits_per_word(8).max_speed_hz(bus.bit_rate).mode(mode).build())?;
    Ok(device)
}
