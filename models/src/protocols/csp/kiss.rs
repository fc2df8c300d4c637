//! CSP on a serial line: `C0 00`, the packet, a CRC-32C of all past its header, `C0`, escaped as SLIP.

use serde::{Deserialize, Serialize};

use super::{CRC, Version};
use crate::protocols::slip;
use crate::{Damage, Frame, Framer, Wire};

const DATA_FRAME: u8 = 0x00;

pub fn encode(frame: &[u8], wire: &mut dyn FnMut(Wire)) {
    slip::encode(Frame::from(&[DATA_FRAME][..]).put(frame), wire);
}

pub fn seal(version: Version, frame: &mut [u8]) {
    if let Some((packet, crc)) = frame.split_last_chunk_mut() {
        *crc = CRC.checksum(packet.get(version.header_length()..).unwrap_or_default()).to_be_bytes();
    }
}

fn damage(version: Version, frame: &[u8]) -> Option<Damage> {
    let Some((packet, &crc)) =
        frame.split_last_chunk().filter(|split| split.0.len() >= version.header_length())
    else {
        return Some(Damage::Malformed);
    };
    // Recent libcsp may include the header in the CRC, so accept either form.
    let is_right = [&packet[version.header_length()..], packet]
        .iter()
        .any(|bytes| CRC.checksum(bytes).to_be_bytes() == crc);
    if is_right { super::damage(version, packet) } else { Some(Damage::Checksum) }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "KissFramer")]
pub struct Decoder(Version, slip::Decoder);

impl Decoder {
    pub fn new(version: Version) -> Self {
        Self(version, slip::Decoder::default())
    }
}

impl Framer for Decoder {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        self.1.feed(bytes, |escaped, slip_damage| match escaped {
            [DATA_FRAME, frame @ ..] => found(frame, slip_damage.or_else(|| damage(self.0, frame))),
            other => found(other, slip_damage.or(Some(Damage::Malformed))),
        });
        true
    }
}
