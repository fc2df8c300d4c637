//! Traffic of no known protocol. A frame is whatever one read of a UART brings, or a CAN frame:
//!
//! ```text
//! id, u32, big endian | flags | data
//! ```

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};

use crate::{
    Address, BusKind, CanFrame, Damage, Direction, Fields, Frame, Framer, Protocol, Value, Vocabulary, Wire,
};

pub struct Raw(pub BusKind);

#[derive(Serialize, Deserialize)]
struct RawFramer;

impl Framer for RawFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        match wire {
            Wire::Bytes(bytes) => bytes.chunks(Frame::CAPACITY).for_each(|chunk| found(chunk, None)),
            Wire::Can(can) => {
                let flags = [can.extended, can.remote, can.fd, can.fast_data];
                let flags = flags.into_iter().rev().fold(0, |byte, flag| byte << 1 | u8::from(flag));
                found(Frame::new().put(&can.id.to_be_bytes()).put(&[flags]).put(&can.data), None);
            }
        }
        true
    }
}

/// A fault may have changed any byte, so the result is made a frame that can exist.
fn can_frame(frame: &[u8]) -> Option<CanFrame> {
    let (&id, [flags, data @ ..]) = frame.split_first_chunk()? else { return None };
    let [extended, remote, fd, fast_data] = [0, 1, 2, 3].map(|bit| flags >> bit & 1 == 1);
    let length = if fd { CanFrame::length_for(data.len()) } else { data.len().min(8) };
    Some(CanFrame {
        id: u32::from_be_bytes(id) & if extended { 0x1FFF_FFFF } else { 0x7FF },
        extended,
        remote: remote && !fd,
        fd,
        fast_data: fast_data && fd,
        data: data.iter().copied().chain([0; 16]).take(length).collect(),
    })
}

impl Protocol for Raw {
    fn framing(&self) -> &str {
        "raw"
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(RawFramer)
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        if self.0 != BusKind::Can {
            wire(Wire::Bytes(frame));
        } else if let Some(frame) = can_frame(frame) {
            wire(Wire::Can(&frame));
        }
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    fn expects_reply(&self, _: &[u8]) -> bool {
        false
    }

    fn answers(&self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn repair(&self, _: &mut [u8], _: Direction) {}

    fn decode(&self, frame: &[u8], _: Direction, fields: &mut Fields) {
        let Some(can) = can_frame(frame).filter(|_| self.0 == BusKind::Can) else {
            return fields.rest(frame);
        };
        fields.add("id", Value::Code(can.id));
        fields.rest(&frame[5..]);
    }

    fn vocabulary(&self, _: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        known.integers(if self.0 == BusKind::Can { &["id"] } else { &[] });
        Some(known)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, split};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_make_a_possible_can_frame_which_then_passes_unchanged(
            bytes in prop::collection::vec(any::<u8>(), 5..80),
        ) {
            let frame = can_frame(&bytes).unwrap();
            prop_assert!(frame.id >> 29 == 0 && (frame.extended || frame.id >> 11 == 0));
            prop_assert!(!(frame.fd && frame.remote) && (frame.fd || (frame.data.len() <= 8 && !frame.fast_data)));
            let (flat, _) = split(&mut RawFramer, [Wire::Can(&frame)]);
            prop_assert_eq!(can_frame(&flat[0]), Some(frame));
        }
    }
}
