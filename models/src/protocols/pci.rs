//! One access to a PCI card, as a transaction. Numbers are little endian.
//!
//! | Access | Written | Read |
//! |---|---|---|
//! | configuration or memory read | operation, address | value |
//! | configuration or memory write | operation, address, value | |
//! | fetching its next DMA burst | operation | [`Burst`], and data if they are for the host |
//! | giving it a burst that it asked for | operation, data | |

use super::clocked::Transactions;
use crate::{BusKind, Direction, Fields, Value, Vocabulary};

pub const CONFIG_READ: u8 = 1;
pub const CONFIG_WRITE: u8 = 2;
pub const READ: u8 = 3;
pub const WRITE: u8 = 4;
pub const DMA_FETCH: u8 = 5;
pub const DMA_DELIVER: u8 = 6;
const OPERATION_NAMES: [&str; 6] = ["CONFIG_READ", "CONFIG_WRITE", "READ", "WRITE", "DMA_FETCH", "DMA_GIVE"];

/// The size of a card's one memory window, in bytes.
pub const BAR_SIZE: u32 = 0x1000;
pub const SLOTS: u64 = 16;
pub const MAX_BURST_LEN: usize = 64;

/// A DMA transfer that a card asks for.
#[derive(Clone, Copy, Default)]
pub struct Burst {
    pub is_to_host: bool,
    /// Zero if the card has nothing to move.
    pub length: usize,
    pub address: u32,
}

impl Burst {
    pub const SIZE: usize = 6;

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let [a, b, c, d] = self.address.to_le_bytes();
        [self.is_to_host.into(), self.length as u8, a, b, c, d]
    }

    /// Reads a burst's header, and the data that follow if they are for the host.
    pub fn parse(read: &[u8]) -> Option<(Self, &[u8])> {
        let &[to_host @ 0..=1, length, a, b, c, d, ref rest @ ..] = read else { return None };
        let burst = Self {
            is_to_host: to_host == 1,
            length: length.into(),
            address: u32::from_le_bytes([a, b, c, d]),
        };
        Some((burst, rest.get(..if burst.is_to_host { burst.length } else { 0 })?))
    }
}

pub fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_le_bytes)
}

/// The protocol of one card. The function gives the name of the register at an address.
pub struct Pci(pub fn(u32) -> Option<&'static str>);

impl Transactions for Pci {
    fn bus(&self) -> BusKind {
        BusKind::Pci
    }

    fn only_reads(&self, written: &[u8]) -> bool {
        matches!(written.first(), Some(&(CONFIG_READ | READ | DMA_FETCH)))
    }

    fn describe(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        match (direction, frame, Burst::parse(frame)) {
            (Direction::ToUnit, &[operation @ CONFIG_READ..=DMA_DELIVER, ref rest @ ..], _) => {
                fields.add("command", Value::Word(OPERATION_NAMES[usize::from(operation - 1)]));
                let Some(address) = word(rest).filter(|_| operation <= WRITE) else {
                    return fields.rest(rest);
                };
                let name = self.0(address).filter(|_| operation >= READ);
                fields.add("register", name.map_or(Value::Code(address), Value::Word));
                if let Some(value) = word(&rest[4..]) {
                    fields.add("value", Value::Code(value));
                }
            }
            (Direction::FromUnit, &[a, b, c, d], _) => {
                fields.add("value", Value::Code(u32::from_le_bytes([a, b, c, d])))
            }
            (Direction::FromUnit, _, Some((burst, data))) => {
                fields.add("address", Value::Code(burst.address));
                fields.add(
                    if burst.is_to_host { "gives" } else { "wants" },
                    Value::Integer(burst.length as u32),
                );
                fields.rest(data);
            }
            _ => fields.rest(frame),
        }
    }

    fn declare(&self, direction: Direction, known: &mut Vocabulary) {
        let registers = (0..BAR_SIZE).step_by(4).filter_map(|address| Some((address, self.0(address)?)));
        match direction {
            Direction::ToUnit => known.words("command", OPERATION_NAMES).codes("register", registers),
            Direction::FromUnit => known.integers(&["address", "gives", "wants"]),
        };
        known.integers(&["value"]);
    }
}
