//! Frames: a header, a payload and a CRC-32, in COBS between two zeros.
//!
//! The framing, the CRC and the place of the version are the same in every version, so that each end can name the other's.

use crc::{CRC_32_ISO_HDLC, Crc};
use serde::Deserialize;

pub const VERSION: u8 = 1;
pub const MAX_PAYLOAD_LEN: usize = 320;

const HEADER_LEN: usize = 10;
const CRC_LEN: usize = 4;
const MAX_FRAME_LEN: usize = HEADER_LEN + MAX_PAYLOAD_LEN + CRC_LEN;
const MAX_WIRE_LEN: usize = cobs::max_encoding_length(MAX_FRAME_LEN) + 2;

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

const IS_NUMBERED: u8 = 1;
const IS_FROM_FRONT_END: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Bridge,
    FrontEnd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame<'a> {
    /// A terminal that is not yet raw echoes frames back to their sender.
    pub sender: End,
    pub session: u16,
    /// Whether it is sent again until it arrives. If not, `number` is that of the next frame that is.
    pub is_numbered: bool,
    pub number: u16,
    /// The number of the frame that the sender awaits.
    pub awaited: u16,
    /// How often the sender has asked for frames again, and how many of the receiver's requests it has heard.
    pub requests_made: u8,
    pub requests_heard: u8,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    Spoiled,
    /// An intact frame of this other version.
    Version(u8),
}

/// A frame as it goes on the wire.
pub struct Encoded {
    bytes: [u8; MAX_WIRE_LEN],
    unsent: core::ops::Range<usize>,
}

impl Encoded {
    pub const EMPTY: Self = Self { bytes: [0; MAX_WIRE_LEN], unsent: 0..0 };

    pub fn is_sent(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Moves its next bytes into `buffer`, and returns how many.
    pub fn take(&mut self, buffer: &mut [u8]) -> usize {
        let length = buffer.len().min(self.unsent.len());
        buffer[..length].copy_from_slice(&self.bytes[self.unsent.start..][..length]);
        self.unsent.start += length;
        length
    }

    pub fn set(&mut self, frame: &Frame) {
        let flags = (u8::from(frame.is_numbered) * IS_NUMBERED)
            | (u8::from(frame.sender == End::FrontEnd) * IS_FROM_FRONT_END);
        let [[a, b], [c, d], [e, f]] = [frame.session, frame.number, frame.awaited].map(u16::to_le_bytes);
        let header = [VERSION, flags, a, b, c, d, e, f, frame.requests_made, frame.requests_heard];
        let mut digest = CRC.digest();
        digest.update(&header);
        digest.update(frame.payload);
        // The zero in front ends whatever came before, so that noise costs no good frame.
        let mut encoder = cobs::CobsEncoder::new(&mut self.bytes[1..]);
        for part in [&header, frame.payload, &digest.finalize().to_le_bytes()] {
            encoder.push(part).ok();
        }
        let end = 1 + encoder.finalize();
        self.bytes[end] = 0;
        self.unsent = 0..end + 1;
    }
}

impl<'a> Frame<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let (body, crc) = bytes.split_last_chunk().ok_or(Damage::Spoiled)?;
        match body.first() {
            Some(_) if CRC.checksum(body) != u32::from_le_bytes(*crc) => return Err(Damage::Spoiled),
            Some(&version) if version != VERSION => return Err(Damage::Version(version)),
            _ => {}
        }
        let (&[_, flags, a, b, c, d, e, f, requests_made, requests_heard], payload) =
            body.split_first_chunk::<HEADER_LEN>().ok_or(Damage::Spoiled)?;
        Ok(Self {
            sender: if flags & IS_FROM_FRONT_END == 0 { End::Bridge } else { End::FrontEnd },
            session: u16::from_le_bytes([a, b]),
            is_numbered: flags & IS_NUMBERED != 0,
            number: u16::from_le_bytes([c, d]),
            awaited: u16::from_le_bytes([e, f]),
            requests_made,
            requests_heard,
            payload,
        })
    }

    /// `None` for a frame that only acknowledges.
    pub fn message<M: Deserialize<'a>>(&self) -> Option<M> {
        postcard::from_bytes(self.payload).ok()
    }
}

/// Finds frames in a stream of bytes. It undoes COBS as they come, since a second pass would stretch each I2C read by 8 µs.
pub struct Deframer {
    bytes: [u8; MAX_FRAME_LEN],
    /// It counts on past the end of `bytes`.
    length: usize,
    /// The code of the COBS block under way, or 0 between frames, and how many of its bytes are still to come.
    code: u8,
    left: u8,
}

impl Deframer {
    pub const EMPTY: Self = Self { bytes: [0; MAX_FRAME_LEN], length: 0, code: 0, left: 0 };

    /// Takes bytes from the front of `input`, up to the end of the next frame. `None` once `input` is empty.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Result<Frame<'_>, Damage>> {
        let Self { mut length, mut code, mut left, .. } = *self;
        while let Some(&byte) = input.split_off_first() {
            let decoded = match (byte, left) {
                (0, _) if code == 0 => continue,
                (0, _) => {
                    (self.length, self.code, self.left) = (0, 0, 0);
                    return Some(Frame::parse(
                        self.bytes.get(..length).filter(|_| left == 0).unwrap_or_default(),
                    ));
                }
                (_, 0) => {
                    left = byte - 1;
                    // Each block but the longest stands for its bytes and then a zero.
                    let 1..=0xFE = core::mem::replace(&mut code, byte) else { continue };
                    0
                }
                _ => {
                    left -= 1;
                    byte
                }
            };
            if let Some(slot) = self.bytes.get_mut(length) {
                *slot = decoded;
            }
            length = (length + 1).min(MAX_FRAME_LEN + 1);
        }
        (self.length, self.code, self.left) = (length, code, left);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Frame = Frame {
        sender: End::FrontEnd,
        session: 0x1234,
        is_numbered: true,
        number: 5,
        awaited: 0x0106,
        requests_made: 7,
        requests_heard: 8,
        payload: &[0, 9],
    };

    /// The CRC is what Python's `zlib.crc32` gives.
    const WIRE: [u8; 19] = [0, 6, 1, 3, 0x34, 0x12, 5, 5, 6, 1, 7, 8, 6, 9, 0xD8, 0xB1, 0x7D, 0xD3, 0];

    #[test]
    fn a_frame_has_the_bytes_of_version_1() {
        let (mut encoded, mut wire) = (Encoded::EMPTY, [0; 64]);
        encoded.set(&FRAME);
        let length = encoded.take(&mut wire);
        assert_eq!(wire[..length], WIRE);
        let mut deframer = Deframer::EMPTY;
        assert_eq!(deframer.next(&mut &WIRE[..]), Some(Ok(FRAME)));
    }

    #[test]
    fn any_flipped_bit_spoils_its_frame_and_not_the_next() {
        for bit in 0..8 * WIRE.len() {
            let mut wire = [WIRE, WIRE].concat();
            wire[bit / 8] ^= 1 << (bit % 8);
            let (mut deframer, mut input, mut found) = (Deframer::EMPTY, &wire[..], Vec::new());
            while let Some(frame) = deframer.next(&mut input) {
                found.push(frame.map(|frame| frame == FRAME));
            }
            assert_eq!(found.pop(), Some(Ok(true)));
            assert!(!found.is_empty() && found.iter().all(|frame| *frame == Err(Damage::Spoiled)), "{bit}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_payload_arrives_in_pieces_of_any_length(
            runs in proptest::collection::vec(0..300usize, 0..4), piece_len in 1..70usize
        ) {
            let mut payload = runs.iter().map(|&length| vec![7; length]).collect::<Vec<_>>().join(&0);
            payload.truncate(MAX_PAYLOAD_LEN);
            let (frame, mut encoded, mut deframer) = (Frame { payload: &payload, ..FRAME }, Encoded::EMPTY, Deframer::EMPTY);
            encoded.set(&frame);
            while !encoded.is_sent() {
                let mut piece = vec![0; piece_len];
                let length = encoded.take(&mut piece);
                assert_eq!(deframer.next(&mut &piece[..length]), encoded.is_sent().then_some(Ok(frame)));
            }
        }
    }

    #[test]
    fn another_version_is_named() {
        let frame = [&[2, 9][..], &CRC.checksum(&[2, 9]).to_le_bytes()].concat();
        assert_eq!(Frame::parse(&frame), Err(Damage::Version(2)));
    }
}
