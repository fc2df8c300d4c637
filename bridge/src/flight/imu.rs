//! A driver for a STIM300 that streams datagram 0x91.

use std::io::{self, Read};

use super::{Uart, garbled};

const ID: u8 = 0x91;
const LENGTH: usize = 28;
/// Two seconds of datagrams, which is longer than the IMU takes to warm up.
const MAX_READS: usize = 250;

pub struct Imu {
    port: Uart,
    received: Vec<u8>,
}

/// The CRC of a datagram. It is zero over one that ends with its own CRC.
fn crc(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| if crc >> 31 == 1 { crc << 1 ^ 0x04C1_1DB7 } else { crc << 1 };
    bytes.iter().fold(u32::MAX, |crc, &byte| (0..8).fold(crc ^ u32::from(byte) << 24, shift))
}

impl Imu {
    pub fn new(port: Uart) -> Self {
        Self { port, received: Vec::new() }
    }

    /// The newest rate that the unit calls valid, in rad/s.
    pub fn latest_rate(&mut self) -> io::Result<[f64; 3]> {
        for _ in 0..MAX_READS {
            let mut fresh = vec![0; LENGTH.max(self.port.waiting()?)];
            self.port.read_exact(&mut fresh)?;
            self.received.drain(..self.received.len().saturating_sub(LENGTH - 1));
            self.received.extend(fresh);

            let is_valid = |datagram: &&[u8]| datagram[0] == ID && datagram[10] == 0 && crc(datagram) == 0;
            if let Some(datagram) = self.received.windows(LENGTH).rev().find(is_valid) {
                let counts = |at: usize| {
                    i32::from_be_bytes([datagram[at], datagram[at + 1], datagram[at + 2], 0]) >> 8
                };
                return Ok([1, 4, 7].map(|at| (f64::from(counts(at)) / 16384.0).to_radians()));
            }
        }
        Err(garbled())
    }
}
