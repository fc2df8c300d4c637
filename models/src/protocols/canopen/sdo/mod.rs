//! The parts of an SDO message, the abort codes of CiA 301, and a server.

mod server;
#[cfg(test)]
mod tests;

pub use server::{Objects, Server};

/// A client's commands, in the top three bits of the first byte.
pub const DOWNLOAD_SEGMENT: u8 = 0;
pub const DOWNLOAD: u8 = 1;
pub const UPLOAD: u8 = 2;
pub const UPLOAD_SEGMENT: u8 = 3;
pub const ABORT: u8 = 4;
pub const BLOCK_UPLOAD: u8 = 5;
pub const BLOCK_DOWNLOAD: u8 = 6;

/// Flags in that byte.
pub const EXPEDITED: u8 = 0x02;
pub const SIZE_GIVEN: u8 = 0x01;
pub const TOGGLE: u8 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abort {
    Toggle = 0x0503_0000,
    Timeout = 0x0504_0000,
    UnknownCommand = 0x0504_0001,
    BlockSize = 0x0504_0002,
    SequenceNumber = 0x0504_0003,
    Crc = 0x0504_0004,
    UnsupportedAccess = 0x0601_0000,
    WriteOnly = 0x0601_0001,
    ReadOnly = 0x0601_0002,
    NoObject = 0x0602_0000,
    NotMappable = 0x0604_0041,
    PdoTooLong = 0x0604_0042,
    WrongLength = 0x0607_0010,
    TooLong = 0x0607_0012,
    TooShort = 0x0607_0013,
    NoSubindex = 0x0609_0011,
    OutOfRange = 0x0609_0030,
    TooHigh = 0x0609_0031,
    TooLow = 0x0609_0032,
    CannotStore = 0x0800_0020,
    WrongDeviceState = 0x0800_0022,
    NoData = 0x0800_0024,
}

/// A message, padded with zeros.
pub fn message(command: u8, body: impl IntoIterator<Item = u8>) -> [u8; 8] {
    let mut bytes = [command, 0, 0, 0, 0, 0, 0, 0];
    for (slot, byte) in bytes[1..].iter_mut().zip(body) {
        *slot = byte;
    }
    bytes
}
