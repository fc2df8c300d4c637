//! One direction of the link: a delay, full-speed USB's rate, and spoiled bytes.

use std::collections::VecDeque;

use crate::US;

const PACKET_LEN: usize = 64;
const BYTE_TIME: u64 = US;

pub struct Cable {
    pub delay: u64,
    /// The chance that a packet has one bit flipped, and the chance that it is lost.
    pub spoil_rate: f64,
    pub rng: fastrand::Rng,
    packets: VecDeque<(u64, Vec<u8>)>,
    busy_until: u64,
}

impl Cable {
    pub fn new(delay: u64, seed: u64) -> Self {
        Self {
            delay,
            spoil_rate: 0.0,
            rng: fastrand::Rng::with_seed(seed),
            packets: VecDeque::new(),
            busy_until: 0,
        }
    }

    pub fn send(&mut self, bytes: &[u8], now: u64) {
        for mut packet in bytes.chunks(PACKET_LEN).map(Vec::from) {
            self.busy_until = self.busy_until.max(now + self.delay) + BYTE_TIME * packet.len() as u64;
            if self.rng.f64() < self.spoil_rate {
                let bit = self.rng.usize(..8 * packet.len());
                packet[bit / 8] ^= 1 << (bit % 8);
            }
            if self.rng.f64() >= self.spoil_rate {
                self.packets.push_back((self.busy_until, packet));
            }
        }
    }

    pub fn next_arrival(&self) -> u64 {
        self.packets.front().map_or(u64::MAX, |packet| packet.0)
    }

    /// Offers each packet that has arrived, until `take` refuses one.
    pub fn deliver(&mut self, now: u64, mut take: impl FnMut(&[u8]) -> bool) {
        while self.packets.pop_front_if(|packet| packet.0 <= now && take(&packet.1)).is_some() {}
    }
}
