//! Chips on SPI or I2C whose first byte selects a register. A frame is one direction of a transaction.

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};

use crate::{Address, BusKind, Damage, Direction, Fields, Framer, Protocol, Value, Wire};

/// On SPI, set in the first byte of a read.
pub const READ: u8 = 0x80;

pub struct Registers {
    pub bus: BusKind,
    pub names: &'static [(u8, &'static str)],
}

/// The bus itself marks where a transaction begins and ends.
#[derive(Serialize, Deserialize)]
struct Whole;

impl Framer for Whole {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        found(bytes, None);
        true
    }
}

impl Protocol for Registers {
    fn framing(&self) -> &str {
        self.bus.name()
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(Whole)
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        wire(Wire::Bytes(frame));
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    fn expects_reply(&self, written: &[u8]) -> bool {
        written.len() <= 1 || (self.bus == BusKind::Spi && written[0] & READ != 0)
    }

    fn answers(&self, _: &[u8], _: &[u8]) -> bool {
        true
    }

    fn repair(&self, _: &mut [u8], _: Direction) {}

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let (Direction::ToUnit, [first, data @ ..]) = (direction, frame) else { return fields.rest(frame) };
        let is_read = self.expects_reply(frame);
        let register = first & !READ;
        let name = self.names.iter().find(|known| known.0 == register);
        fields.add("command", Value::Word(if is_read { "READ" } else { "WRITE" }));
        fields.add("register", name.map_or(Value::Code(register.into()), |known| Value::Word(known.1)));
        fields.rest(if is_read { &[] } else { data });
    }
}
