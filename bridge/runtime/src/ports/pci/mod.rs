//! PCI ports: accesses to cards, carried in frames over SPI or shared memory. docs/pci.md has the protocol.

mod shared_memory;
mod spi;
mod tunnel;

use std::io;
use std::path::Path;

use flatbridge_models::{Bus, BusKind};

use self::spi::{OverSpiController, OverSpiTarget};
use super::Driver;
use super::clocked::{Image, SpiTarget, VirtualTarget};
use crate::ports::Pci;

/// `paced` applies if there is no `device`.
pub fn open(
    pci: &Pci,
    (device, paced): (Option<&str>, bool),
    bus: &Bus,
    path: &Path,
    priority: u8,
) -> io::Result<Box<dyn Driver>> {
    let bus = Bus::new(BusKind::Spi, bus.bit_rate);
    let image = Image { address: 0, length: tunnel::FRAME };
    Ok(match device {
        None if !pci.is_virtual_spi => Box::new(shared_memory::SharedMemory::create(path)?),
        None => Box::new(OverSpiTarget::new(VirtualTarget::create(path, bus, paced)?.refusing_holds())),
        Some(node) if pci.is_controller => Box::new(OverSpiController::open(node, &bus, &pci.spi, priority)?),
        Some(node) => Box::new(OverSpiTarget::new(SpiTarget::open(node, &bus, &pci.spi, image, priority)?)),
    })
}

/// Pads `start` to a request with a valid CRC, as a client of a virtual SPI port would send it.
#[cfg(feature = "fuzzing")]
pub fn seal_request(start: &[u8]) -> Vec<u8> {
    let mut frame = start.to_vec();
    frame.resize(tunnel::FRAME - 4, 0);
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    super::clocked::encode_request(0, 0, &frame, 0)
}
