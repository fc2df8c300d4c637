//! What a client of a virtual UART has set its end to, and what a wire would make of a wrong baud rate.

use std::os::fd::AsFd;

use rustix::termios::{ControlModes, tcgetattr};

use super::READ_BUDGET;
use super::stream::MAX_MESSAGE_LEN;

/// Two ends further apart than this miss each other's last bits.
const TOLERANCE: f64 = 0.03;
/// A start bit, eight of data and a stop bit.
const WORD_BITS: usize = 10;

/// A pseudo-terminal keeps no parity and no length of word, so those cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct LineSetting {
    pub baud: u32,
    pub stop_bits: u8,
}

pub fn are_near(baud: u32, wanted: u32) -> bool {
    f64::from(baud.abs_diff(wanted)) <= TOLERANCE * f64::from(wanted)
}

impl LineSetting {
    pub fn of(terminal: impl AsFd) -> Option<Self> {
        let settings = tcgetattr(terminal).ok()?;
        let stop_bits = 1 + u8::from(settings.control_modes.contains(ControlModes::CSTOPB));
        Some(Self { baud: settings.output_speed(), stop_bits })
    }
}

/// A client's setting, and the port's that it differs from.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Mismatch {
    pub client: LineSetting,
    pub port: LineSetting,
    garbles: bool,
}

type Garbled = heapless::Vec<u8, MAX_MESSAGE_LEN>;

impl Mismatch {
    pub fn between(client: LineSetting, port: LineSetting, may_garble: bool) -> Option<Self> {
        let is_wrong_rate = !are_near(client.baud, port.baud);
        let garbles = may_garble && is_wrong_rate;
        (is_wrong_rate || client.stop_bits != port.stop_bits).then_some(Self { client, port, garbles })
    }

    /// What the units hear of a client's bytes, if that is something else.
    pub fn garble_input(self, bytes: &[u8]) -> Option<Garbled> {
        self.garbles.then(|| resample(bytes, self.client.baud, self.port.baud).take(READ_BUDGET).collect())
    }

    pub fn garble_output(self, bytes: &[u8]) -> Option<Garbled> {
        self.garbles
            .then(|| resample(bytes, self.port.baud, self.client.baud).take(MAX_MESSAGE_LEN).collect())
    }
}

/// What a UART at the rate `heard_at` reads of bytes that were sent back to back at `sent_at`.
fn resample(bytes: &[u8], sent_at: u32, heard_at: u32) -> impl Iterator<Item = u8> {
    // Time is counted in the sender's bits. The line idles high.
    let level = |time: f64| {
        let (word, bit) = (time as usize / WORD_BITS, time as usize % WORD_BITS);
        bytes.get(word).is_none_or(|&byte| (0x200 | u16::from(byte) << 1) >> bit & 1 == 1)
    };
    let (own_bit, mut from) = (f64::from(sent_at) / f64::from(heard_at.max(1)), 0);
    std::iter::from_fn(move || {
        let falls = |&bit: &usize| !level(bit as f64) && (bit == 0 || level(bit as f64 - 1.0));
        let start = (from..WORD_BITS * bytes.len()).find(falls)? as f64;
        from = ((start + 9.5 * own_bit).ceil() as usize).max(start as usize + 1);
        Some((0..8).map(|bit| u8::from(level(start + (1.5 + f64::from(bit)) * own_bit)) << bit).sum())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn twice_the_rate_reads_each_bit_twice() {
        // 0F is low for a bit, high for four, low for four and then high.
        assert_eq!(resample(&[0x0F], 9600, 19_200).collect::<Vec<_>>(), [0xFE, 0x80]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_rate_within_the_tolerance_changes_nothing(bytes in prop::collection::vec(any::<u8>(), 0..64), baud in 9312..=9888u32) {
            prop_assert!(are_near(baud, 9600));
            prop_assert_eq!(resample(&bytes, 9600, baud).collect::<Vec<_>>(), bytes);
        }
    }
}
