//! `can_frame` and `canfd_frame`.

use flatbridge_models::CanFrame;
use libc::{CAN_EFF_FLAG, CAN_EFF_MASK, CAN_ERR_FLAG, CAN_MTU, CAN_RTR_FLAG, CAN_SFF_MASK, CANFD_MTU};
use rustix::io::{Errno, Result};

use crate::notes::unsupported;

const HEADER: usize = 8;
const FAST_DATA: u8 = 1;
const IS_FD: u8 = 4;

/// The identifier with its flags, as filters see it.
pub fn identifier(frame: &CanFrame) -> u32 {
    frame.id | if frame.extended { CAN_EFF_FLAG } else { 0 } | if frame.remote { CAN_RTR_FLAG } else { 0 }
}

pub fn encode(frame: &CanFrame) -> Vec<u8> {
    let flags = if frame.fd { IS_FD } else { 0 } | if frame.fast_data { FAST_DATA } else { 0 };
    let mut bytes =
        [&identifier(frame).to_ne_bytes(), &[frame.data.len() as u8, flags, 0, 0], &frame.data[..]].concat();
    bytes.resize(if frame.fd { CANFD_MTU } else { CAN_MTU }, 0);
    bytes
}

/// Takes the bytes of either structure. An FD frame grows to a length that the bus has.
pub fn decode(bytes: &[u8]) -> Result<CanFrame> {
    let (&[a, b, c, d, length, flags, ..], data) = bytes.split_first_chunk::<HEADER>().ok_or(Errno::INVAL)?;
    let (id, fd) = (u32::from_ne_bytes([a, b, c, d]), bytes.len() == CANFD_MTU);
    if usize::from(length) > data.len() {
        return Err(Errno::INVAL);
    }
    if id & CAN_ERR_FLAG != 0 {
        return unsupported("sending a CAN error frame", Errno::INVAL);
    }
    let (extended, remote) = (id & CAN_EFF_FLAG != 0, id & CAN_RTR_FLAG != 0 && !fd);
    let data =
        data.iter().take(CanFrame::length_for(length.into())).map(|&byte| if remote { 0 } else { byte });
    let id = id & if extended { CAN_EFF_MASK } else { CAN_SFF_MASK };
    Ok(CanFrame { id, extended, remote, fd, fast_data: fd && flags & FAST_DATA != 0, data: data.collect() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_give_a_frame_that_a_bus_can_carry_or_an_error(
            mut bytes in prop::collection::vec(any::<u8>(), CANFD_MTU),
            length in 0..70u8,
            is_fd: bool,
        ) {
            bytes.truncate(if is_fd { CANFD_MTU } else { CAN_MTU });
            (bytes[3], bytes[4]) = (bytes[3] & !0x20, length);
            let frame = decode(&bytes);
            prop_assert_eq!(frame.is_ok(), usize::from(length) <= bytes.len() - HEADER);
            if let Ok(frame) = frame {
                prop_assert!(frame.id <= CAN_SFF_MASK || (frame.extended && frame.id <= CAN_EFF_MASK));
                prop_assert_eq!(frame.data.len(), CanFrame::length_for(length.into()));
                prop_assert_eq!(decode(&encode(&frame)), Ok(frame));
            }
        }
    }
}
