//! What travels on a bus, and how long it takes.

use core::ops::{Deref, DerefMut};
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// A kind of bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BusKind {
    /// Asynchronous serial.
    Uart,
    /// CAN, classic or FD.
    Can,
    /// SPI.
    Spi,
    /// I2C.
    I2c,
    /// One discrete line.
    Gpio,
    /// A square wave from a hardware timer.
    Pwm,
    /// Accesses to PCI cards, carried over SPI or shared memory.
    Pci,
    /// Whole packets on the air, between a radio and the ground. The radio takes their air time.
    Radio,
}

impl BusKind {
    /// Whether a controller clocks whole transactions on it, which a unit must answer as they happen.
    pub const fn is_clocked(self) -> bool {
        matches!(self, Self::Spi | Self::I2c | Self::Pci)
    }

    /// Its word in a bench file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Uart => "uart",
            Self::Can => "can",
            Self::Spi => "spi",
            Self::I2c => "i2c",
            Self::Gpio => "gpio",
            Self::Pwm => "pwm",
            Self::Pci => "pci",
            Self::Radio => "radio",
        }
    }
}

/// A UART's parity bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parity {
    /// No parity bit.
    None,
    /// Even parity.
    Even,
    /// Odd parity.
    Odd,
}

/// What a model may know about the bus that it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bus {
    /// Its kind.
    pub kind: BusKind,
    /// Bits per second.
    pub bit_rate: u32,
    /// CAN FD only: bits per second in the data phase.
    pub data_bit_rate: Option<u32>,
    /// UART only.
    pub parity: Parity,
    /// UART only.
    pub stop_bits: u8,
}

impl Bus {
    /// A bus with the usual framing: 8N1, or classic CAN.
    pub fn new(kind: BusKind, bit_rate: u32) -> Self {
        Self { kind, bit_rate, data_bit_rate: None, parity: Parity::None, stop_bits: 1 }
    }

    /// Bit times that one byte takes.
    pub fn bits_per_byte(&self) -> u64 {
        match self.kind {
            BusKind::Spi => 8,
            BusKind::I2c => 9,
            _ => 9 + u64::from(self.parity != Parity::None) + u64::from(self.stop_bits),
        }
    }

    /// How long `wire` occupies the bus. CAN stuff bits are left out, so that figure is up to a fifth low.
    pub fn wire_time(&self, wire: Wire) -> Duration {
        let time =
            |bits: u64, rate: u32| Duration::from_nanos((bits * 1_000_000_000).div_ceil(rate.max(1).into()));
        match wire {
            _ if self.kind == BusKind::Radio => Duration::ZERO,
            Wire::Bytes(bytes) => time(bytes.len() as u64 * self.bits_per_byte(), self.bit_rate),
            Wire::Can(frame) => {
                let data_bits = if frame.remote { 0 } else { 8 * frame.data.len() as u64 };
                let id_bits = if frame.extended { 31 } else { 11 };
                if !frame.fd {
                    return time(36 + id_bits + data_bits, self.bit_rate);
                }
                let crc_bits = if frame.data.len() > 16 { 21 } else { 17 };
                let fast = self.data_bit_rate.filter(|_| frame.fast_data).unwrap_or(self.bit_rate);
                time(18 + id_bits, self.bit_rate) + time(10 + data_bits + crc_bits, fast)
            }
        }
    }
}

/// One CAN frame, classic or FD.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanFrame {
    /// The identifier: 11 bits, or 29 if extended.
    pub id: u32,
    /// Whether the identifier has 29 bits.
    pub extended: bool,
    /// Whether it is a remote request. Its data is then zeros, of the length asked for.
    pub remote: bool,
    /// Whether it is an FD frame.
    pub fd: bool,
    /// FD only: whether the data phase uses the higher bit rate.
    pub fast_data: bool,
    /// The payload.
    pub data: heapless::Vec<u8, 64>,
}

impl CanFrame {
    /// The shortest length that a frame can have and that holds so many bytes, up to FD's 64.
    pub fn length_for(bytes: usize) -> usize {
        match bytes.min(64) {
            length @ ..=8 => length,
            length @ ..=24 => length.next_multiple_of(4),
            length => length.next_multiple_of(16),
        }
    }
}

/// A piece of traffic as a port carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire<'a> {
    /// Bytes of a stream, split anywhere.
    Bytes(&'a [u8]),
    /// One CAN frame.
    Can(&'a CanFrame),
}

impl<'a> Wire<'a> {
    /// The bytes, or the frame's data.
    pub fn payload(self) -> &'a [u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Can(frame) => &frame.data,
        }
    }
}

/// One whole message of a protocol, with its checksum, before escaping or fragmenting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame(heapless::Vec<u8, { Frame::CAPACITY }>);

impl Frame {
    /// The longest frame, in bytes.
    pub const CAPACITY: usize = 1024;

    /// An empty frame.
    pub const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    /// Appends as much of `bytes` as fits.
    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        let fitting = &bytes[..bytes.len().min(self.room())];
        self.0.extend_from_slice(fitting).ok();
        self
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        Self::CAPACITY - self.0.len()
    }

    /// Keeps the first `length` bytes.
    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Empties it.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl From<&[u8]> for Frame {
    fn from(bytes: &[u8]) -> Self {
        let mut frame = Self::new();
        frame.put(bytes);
        frame
    }
}

impl Deref for Frame {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Frame {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wire_times_match_the_bit_counts_of_the_standards() {
        let uart = Bus { parity: Parity::Even, stop_bits: 2, ..Bus::new(BusKind::Uart, 1200) };
        assert_eq!(uart.wire_time(Wire::Bytes(&[0; 100])), Duration::from_secs(1));

        let can = Bus::new(BusKind::Can, 1_000_000);
        let mut frame = CanFrame { data: [0; 8].into(), ..CanFrame::default() };
        assert_eq!(can.wire_time(Wire::Can(&frame)), Duration::from_micros(111));
        frame.extended = true;
        assert_eq!(can.wire_time(Wire::Can(&frame)), Duration::from_micros(131));
    }
}
