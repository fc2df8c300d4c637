//! The flags and statuses on the socket of a virtual SPI or I2C bus. docs/ports.md describes the protocol.

use flatbridge_engine::BusStatus;

pub const HEADER: usize = 6;

pub const HOLD: u8 = 1;
pub const CONTINUE: u8 = 2;
pub const RECOVER: u8 = 4;

pub const ANSWERED: u8 = 0;
pub const NO_ANSWER: u8 = 1;
pub const MALFORMED: u8 = 2;
pub const NACK: u8 = 3;
pub const STUCK: u8 = 4;
pub const TIMED_OUT: u8 = 5;
pub const TOO_LONG: u8 = 6;

pub fn encode_request(address: u8, flags: u8, written: &[u8], to_read: usize) -> Vec<u8> {
    [&[address, flags], &(written.len() as u16).to_le_bytes(), &(to_read as u16).to_le_bytes(), written]
        .concat()
}

/// What a status means, if it is an error of the bus and not only a missing unit.
pub fn describe_bus_error(status: u8) -> Option<&'static str> {
    match status {
        NACK => Some("a byte was not acknowledged"),
        STUCK => Some("the bus is stuck, with SDA held low"),
        TIMED_OUT => Some("the clock was stretched past the port's timeout"),
        _ => None,
    }
}

pub fn status_code(status: BusStatus) -> u8 {
    match status {
        BusStatus::Done => ANSWERED,
        BusStatus::NoAnswer => NO_ANSWER,
        BusStatus::Nack => NACK,
        BusStatus::Stuck => STUCK,
        BusStatus::TimedOut => TIMED_OUT,
        BusStatus::TooLong => TOO_LONG,
    }
}
