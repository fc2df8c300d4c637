//! A burst on a UART, in SLIP, or on CAN, in numbered fragments.

use serde::{Deserialize, Serialize};

use super::{BROADCAST, Burst, CRC, MAX_WORDS, flag};
use crate::protocols::slip;
use crate::{Bus, BusKind, CanFrame, Damage, Frame, Framer, Wire};

/// A sender's CAN identifier is this plus its address. The controller uses the broadcast address.
const FIRST_ID: u32 = 0x500;

#[derive(Clone, Copy)]
pub enum Carrier {
    Uart,
    Can,
    CanFd,
}

impl Carrier {
    pub fn of(bus: &Bus) -> Self {
        match (bus.kind, bus.data_bit_rate) {
            (BusKind::Can, None) => Self::Can,
            (BusKind::Can, Some(_)) => Self::CanFd,
            _ => Self::Uart,
        }
    }

    pub fn encode(self, frame: &[u8], wire: &mut dyn FnMut(Wire)) {
        let fd = match self {
            Self::Uart => return slip::encode(frame, wire),
            Self::Can => false,
            Self::CanFd => true,
        };
        let sender = match frame {
            &[flags, _, status, ..] if flags & flag::FROM_TERMINAL != 0 => status >> 3,
            _ => BROADCAST,
        };
        for (index, fragment) in frame.chunks(if fd { 63 } else { 7 }).enumerate() {
            let padded = [index as u8].into_iter().chain(fragment.iter().copied()).chain([0; 16]);
            let data = padded.take(CanFrame::length_for(1 + fragment.len())).collect();
            wire(Wire::Can(&CanFrame {
                id: FIRST_ID + u32::from(sender),
                fd,
                fast_data: fd,
                data,
                ..CanFrame::default()
            }));
        }
    }
}

/// The framer for both carriers. As on the real bus, two senders at once corrupt each other's bursts.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "Mil1553Framer")]
pub struct Receiver {
    slip_decoder: slip::Decoder,
    reassembled: Frame,
    /// The CAN identifier and the number of the next fragment.
    expected_fragment: (u32, u8),
}

fn damage(frame: &[u8]) -> Option<Damage> {
    match Burst::parse(frame) {
        None => Some(Damage::Malformed),
        Some(_) => (CRC.checksum(frame) != 0).then_some(Damage::Checksum),
    }
}

impl Framer for Receiver {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let frame = match wire {
            Wire::Bytes(bytes) => {
                self.slip_decoder.feed(bytes, |frame, broken| found(frame, broken.or_else(|| damage(frame))));
                return true;
            }
            Wire::Can(frame) if !frame.extended && !frame.remote && frame.id & !31 == FIRST_ID => frame,
            Wire::Can(_) => return false,
        };
        let (&index, fragment) = frame.data.split_first().unwrap_or((&u8::MAX, &[]));
        if !self.reassembled.is_empty() && self.expected_fragment != (frame.id, index) {
            found(&core::mem::take(&mut self.reassembled), Some(Damage::Malformed));
        }
        if self.reassembled.is_empty() && index != 0 {
            found(fragment, Some(Damage::Malformed));
            return true;
        }
        self.expected_fragment = (frame.id, index.wrapping_add(1));
        let length =
            self.reassembled.put(fragment).get(1).map(|&count| 4 + 2 * usize::from(count).min(MAX_WORDS));
        if let Some(whole) = length.and_then(|length| self.reassembled.get(..length)) {
            found(whole, damage(whole));
            self.reassembled.clear();
        }
        true
    }
}
