//! Devices on SPI or I2C, whose first byte is a register or a command. A frame is one direction of a transaction.

use alloc::boxed::Box;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Address, BusKind, Damage, Direction, Fields, Framer, Params, Protocol, Value, Vocabulary, Wire};

/// On SPI, set in the first byte of a register read.
pub const READ: u8 = 0x80;

pub type Names = &'static [(u8, &'static str)];

#[derive(Clone, Copy)]
pub enum Layout {
    Registers(Names),
    /// The registers of a chip that the poll configures, so that no write is passed on to a real one.
    PolledRegisters(Names),
    Commands {
        /// Whether this command changes the unit, and so must reach a real one.
        changes: fn(u8) -> bool,
        decode: fn(&[u8], Direction, &mut Fields),
        declare: super::Declare,
    },
}

pub struct Clocked {
    bus: BusKind,
    layout: Layout,
}

impl Clocked {
    /// Reads the unit's `address`, which on SPI is its chip select. Returns the protocol and that address.
    pub fn read(
        params: &mut Params,
        bus: BusKind,
        layout: Layout,
        on_i2c: &str,
    ) -> (Arc<dyn Protocol>, Option<u32>) {
        let address = match bus {
            BusKind::Spi => params.integer("address", "0", 0..=0xFF, "Its chip select"),
            _ => params.integer("address", on_i2c, 0x01..=0x77, "Its 7-bit address"),
        };
        (Arc::new(Self { bus, layout }), Some(address as u32))
    }
}

pub fn name_of(names: Names, code: u8) -> Value<'static> {
    names.iter().find(|known| known.0 == code).map_or(Value::Code(code.into()), |known| Value::Word(known.1))
}

/// An I2C chip's 16-bit, big-endian registers, behind a pointer that stays where it is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct WordPointer(pub u8);

impl WordPointer {
    /// Moves the pointer, and returns the word that is written there, if there is a whole one.
    pub fn write(&mut self, written: &[u8]) -> Option<u16> {
        self.0 = *written.first()?;
        written[1..].first_chunk().copied().map(u16::from_be_bytes)
    }

    /// Fills `read` with `word`, repeating it as the chip does when a read goes past a register's end.
    pub fn fill(read: &mut [u8], word: u16) {
        for (byte, half) in read.iter_mut().zip(word.to_be_bytes().into_iter().cycle()) {
            *byte = half;
        }
    }
}

/// A framer that takes each input as one frame, since the bus marks where a transaction begins and ends.
#[derive(Serialize, Deserialize)]
pub struct TransactionFramer;

impl Framer for TransactionFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        found(bytes, None);
        true
    }
}

/// A simpler way to implement [`Protocol`], for a bus that frames, addresses and pairs, and has no checksum.
pub trait Transactions: Send + Sync {
    fn bus(&self) -> BusKind;

    /// Whether writing this changes nothing in the unit.
    fn only_reads(&self, written: &[u8]) -> bool;

    fn describe(&self, frame: &[u8], direction: Direction, fields: &mut Fields);

    fn describe_reply(&self, _request: &[u8], reply: &[u8], fields: &mut Fields) {
        self.describe(reply, Direction::FromUnit, fields);
    }

    /// Declares all that describing a frame can give.
    fn declare(&self, direction: Direction, known: &mut Vocabulary);
}

impl<T: Transactions> Protocol for T {
    fn framing(&self) -> &str {
        self.bus().name()
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(TransactionFramer)
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        wire(Wire::Bytes(frame));
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    fn expects_reply(&self, written: &[u8]) -> bool {
        self.only_reads(written)
    }

    fn answers(&self, _: &[u8], _: &[u8]) -> bool {
        true
    }

    fn repair(&self, _: &mut [u8], _: Direction) {}

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        self.describe(frame, direction, fields);
    }

    fn decode_reply(&self, request: &[u8], reply: &[u8], fields: &mut Fields) {
        self.describe_reply(request, reply, fields);
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        self.declare(direction, &mut known);
        Some(known)
    }
}

impl Transactions for Clocked {
    fn bus(&self) -> BusKind {
        self.bus
    }

    fn only_reads(&self, written: &[u8]) -> bool {
        match (self.layout, written) {
            (_, []) | (Layout::Registers(_), [_]) | (Layout::PolledRegisters(_), _) => true,
            (Layout::Registers(_), [first, ..]) => self.bus == BusKind::Spi && first & READ != 0,
            (Layout::Commands { changes, .. }, &[command, ..]) => !changes(command),
        }
    }

    fn describe(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        match (self.layout, direction, frame) {
            (Layout::Commands { decode, .. }, ..) => decode(frame, direction, fields),
            (
                Layout::Registers(names) | Layout::PolledRegisters(names),
                Direction::ToUnit,
                &[first, ref data @ ..],
            ) => {
                let is_read = data.is_empty() || (self.bus == BusKind::Spi && first & READ != 0);
                fields.add("command", Value::Word(if is_read { "READ" } else { "WRITE" }));
                fields.add(
                    "register",
                    name_of(names, if self.bus == BusKind::Spi { first & !READ } else { first }),
                );
                fields.rest(if is_read { &[] } else { data });
            }
            _ => fields.rest(frame),
        }
    }

    fn declare(&self, direction: Direction, known: &mut Vocabulary) {
        match (self.layout, direction) {
            (Layout::Commands { declare, .. }, _) => declare(direction, known),
            (Layout::Registers(names) | Layout::PolledRegisters(names), Direction::ToUnit) => {
                known.words("command", ["READ", "WRITE"]).codes("register", names.iter().copied());
            }
            (_, Direction::FromUnit) => {}
        }
    }
}
