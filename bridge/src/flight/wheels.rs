//! A driver for NSP reaction wheels on one serial bus.

use std::io;

use flatbridge_files::text::say;

use super::{Uart, garbled};

const HOST: u8 = 0x11;
const POLL: u8 = 0x80;
const ACK: u8 = 0x20;
const INIT: u8 = 0x01;
const READ_FILE: u8 = 0x07;
const WRITE_FILE: u8 = 0x08;
const APPLICATION: u32 = 0x2005_0000;
const SPEED_FILE: u8 = 0x15;
const SPEED_MODE: u8 = 0x03;

/// After this many timeouts in a row, the driver tries the other bus.
const MAX_SILENCES: u32 = 2;

pub struct Wheels {
    bus: Uart,
    other_bus: Option<Uart>,
    silences: u32,
    recovers: bool,
}

/// The CRC of a message. It is zero over one that ends with its own CRC.
fn crc(bytes: &[u8]) -> u16 {
    let shift = |crc: u16, _| if crc & 1 == 1 { crc >> 1 ^ 0x8408 } else { crc >> 1 };
    bytes.iter().fold(0xFFFF, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift))
}

impl Wheels {
    pub fn new(bus: Uart, other_bus: Option<Uart>, recovers: bool) -> Self {
        Self { bus, other_bus: other_bus.filter(|_| recovers), silences: 0, recovers }
    }

    pub fn start_application(&mut self, address: u8) -> io::Result<()> {
        self.exchange(address, INIT, &APPLICATION.to_le_bytes()).map(drop)
    }

    pub fn speed(&mut self, address: u8) -> io::Result<f64> {
        match self.exchange(address, READ_FILE, &[SPEED_FILE])?[..] {
            [SPEED_FILE, a, b, c, d] => Ok(f32::from_le_bytes([a, b, c, d]).into()),
            _ => Err(garbled()),
        }
    }

    pub fn set_speed(&mut self, address: u8, speed: f64) -> io::Result<()> {
        self.exchange(address, WRITE_FILE, &[&[0, SPEED_MODE], &(speed as f32).to_le_bytes()[..]].concat())
            .map(drop)
    }

    fn exchange(&mut self, address: u8, command: u8, data: &[u8]) -> io::Result<Vec<u8>> {
        let reply = self.exchange_once(address, command, data);
        let is_silence = reply.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut);
        // A wheel is silent while it boots, and that says nothing about the bus.
        self.silences = if is_silence && command != INIT { self.silences + 1 } else { 0 };
        if let Some(other_bus) = self.other_bus.as_mut().filter(|_| self.silences == MAX_SILENCES) {
            say("the wheels are silent; moving to the other bus");
            std::mem::swap(&mut self.bus, other_bus);
            self.silences = 0;
        }
        reply
    }

    fn exchange_once(&mut self, address: u8, command: u8, data: &[u8]) -> io::Result<Vec<u8>> {
        let mut request = [&[address, HOST, POLL | command], data].concat();
        request.extend(crc(&request).to_le_bytes());
        let escaped = request.into_iter().flat_map(|byte| match byte {
            0xC0 => vec![0xDB, 0xDC],
            0xDB => vec![0xDB, 0xDD],
            plain => vec![plain],
        });
        self.bus.discard_input()?;
        self.bus.send(&[0xC0].into_iter().chain(escaped).chain([0xC0]).collect::<Vec<_>>())?;

        self.bus.read_until(0xC0)?;
        let mut bytes = self.bus.read_until(0xC0)?.into_iter();
        let mut reply = Vec::new();
        while let Some(byte) = bytes.next() {
            reply.push(if byte == 0xDB && bytes.next() == Some(0xDC) { 0xC0 } else { byte });
        }
        match reply.strip_prefix(&[HOST, address, POLL | ACK | command]) {
            Some([data @ .., _, _]) if crc(&reply) == 0 => Ok(data.to_vec()),
            Some(_) => Err(garbled()),
            // A NACK means that the wheel has been reset, and is back in its bootloader.
            None if command != INIT && self.recovers => self.start_application(address).and(Err(garbled())),
            None => Err(garbled()),
        }
    }
}
