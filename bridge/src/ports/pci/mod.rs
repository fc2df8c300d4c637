//! PCI ports: accesses to boards, carried in frames over SPI or shared memory. docs/pci.md has the protocol.

mod shared_memory;
mod spi;
mod tunnel;

use std::io;
use std::path::Path;

use flatbridge_models::{Bus, BusKind};

use self::spi::{Clocking, OverSpi};
use super::Driver;
use super::clocked::{Image, SpiTarget, VirtualTarget};
use crate::config::{Backing, Pci};

pub fn open(
    pci: &Pci,
    backing: &Backing,
    bus: &Bus,
    path: &Path,
    priority: u8,
) -> io::Result<Box<dyn Driver>> {
    let bus = Bus::new(BusKind::Spi, bus.bit_rate);
    let image = Image { address: 0, length: tunnel::FRAME };
    Ok(match *backing {
        Backing::Virtual { .. } if !pci.is_spi_on_a_desk => {
            Box::new(shared_memory::SharedMemory::create(path)?)
        }
        Backing::Virtual { paced } => Box::new(OverSpi::new(VirtualTarget::create(path, bus, paced)?)),
        Backing::Device(ref node) if pci.is_controller => {
            Box::new(Clocking::open(node, &bus, &pci.spi, priority)?)
        }
        Backing::Device(ref node) => {
            Box::new(OverSpi::new(SpiTarget::open(node, &bus, &pci.spi, image, priority)?))
        }
    })
}
