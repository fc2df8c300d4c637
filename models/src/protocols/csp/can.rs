//! CSP's fragmentation over CAN. Both versions use 29-bit identifiers:
//!
//! ```text
//! v1  source 5 | destination 5 | not first 1 | frames left 8 | packet counter 10
//!     first frame: header 4, length 2, up to 2 bytes
//! v2  priority 2 | destination 14 | sender 6 | packet counter 2 | frame counter 3 | begin 1 | end 1
//!     first frame: the header's last 4 bytes, up to 4 bytes
//! ```

use serde::{Deserialize, Serialize};

use super::{Header, Version, damage};
use crate::{CanFrame, Damage, Frame, Framer, Wire};

/// Packets that may be in flight at once. One more pushes out the oldest.
const MAX_PARTIAL: usize = 8;

const V1_NOT_FIRST: u32 = 1 << 18;
const V1_LEFT_SHIFT: u32 = 10;
const V2_BEGIN: u32 = 0b10;
const V2_END: u32 = 0b01;

pub fn fragment(version: Version, packet: &[u8], counter: u32, wire: &mut dyn FnMut(Wire)) {
    let Some(header) = Header::parse(version, packet) else { return };
    let (head, payload) = packet.split_at(version.header_length());
    let mut stream = heapless::Vec::<u8, { Frame::CAPACITY + 2 }>::new();
    let length = (payload.len() as u16).to_be_bytes();
    let parts: [&[u8]; 3] = match version {
        Version::V1 => [head, &length, payload],
        Version::V2 => [&head[2..], &[], payload],
    };
    stream.extend(parts.into_iter().flatten().copied().take(stream.capacity()));

    let (source, destination) = (u32::from(header.source), u32::from(header.destination));
    let last = stream.len().div_ceil(8) as u32 - 1;
    for (index, data) in (0..).zip(stream.chunks(8)) {
        let id = match version {
            Version::V1 => {
                let position = if index == 0 { 0 } else { V1_NOT_FIRST } | (last - index) << V1_LEFT_SHIFT;
                source << 24 | destination << 19 | position | counter & 0x3FF
            }
            Version::V2 => {
                let ends = if index == 0 { V2_BEGIN } else { 0 } | if index == last { V2_END } else { 0 };
                let route = u32::from(header.priority) << 27 | destination << 13 | (source & 0x3F) << 7;
                route | (counter & 3) << 5 | (index & 7) << 2 | ends
            }
        };
        wire(Wire::Can(&CanFrame {
            id,
            extended: true,
            data: data.iter().copied().collect(),
            ..CanFrame::default()
        }));
    }
}

/// What an identifier says about its frame's place in a packet.
struct Fragment {
    /// The bits of the identifier that every frame of one packet shares.
    packet: u32,
    is_first: bool,
    is_last: bool,
    position: u32,
    next_position: u32,
}

impl Fragment {
    fn of(version: Version, id: u32) -> Self {
        match version {
            Version::V1 => {
                let left = id >> V1_LEFT_SHIFT & 0xFF;
                let (is_first, is_last) = (id & V1_NOT_FIRST == 0, left == 0);
                Self {
                    packet: id & 0x1FF8_03FF,
                    is_first,
                    is_last,
                    position: left,
                    next_position: left.wrapping_sub(1),
                }
            }
            Version::V2 => {
                let position = id >> 2 & 7;
                let (is_first, is_last) = (id & V2_BEGIN != 0, id & V2_END != 0);
                Self { packet: id & !0x1F, is_first, is_last, position, next_position: (position + 1) & 7 }
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Partial {
    packet: u32,
    expected_position: u32,
    /// Version 1 states the packet's length up front.
    length: Option<usize>,
    bytes: Frame,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "CspCanFramer")]
pub struct Reassembler {
    version: Version,
    partial: heapless::Vec<Partial, MAX_PARTIAL>,
}

impl Reassembler {
    pub fn new(version: Version) -> Self {
        Self { version, partial: heapless::Vec::new() }
    }

    fn begin(&self, frame: &CanFrame, fragment: &Fragment) -> Option<Partial> {
        let mut bytes = Frame::new();
        let length = match (self.version, &frame.data[..]) {
            (Version::V1, &[a, b, c, d, high, low, ref data @ ..]) => {
                bytes.put(&[a, b, c, d]).put(data);
                Some(4 + usize::from(u16::from_be_bytes([high, low])))
            }
            (Version::V2, data) if data.len() >= 4 => {
                bytes.put(&((frame.id >> 13) as u16).to_be_bytes()).put(data);
                None
            }
            _ => return None,
        };
        Some(Partial { packet: fragment.packet, expected_position: fragment.next_position, length, bytes })
    }

    /// The packet that `frame` begins or continues, with the frame's data added.
    fn extend(
        &self,
        earlier: Option<Partial>,
        frame: &CanFrame,
        fragment: &Fragment,
    ) -> Result<Partial, Damage> {
        if fragment.is_first {
            return self.begin(frame, fragment).ok_or(Damage::Malformed);
        }
        let mut partial = earlier
            .filter(|partial| partial.expected_position == fragment.position)
            .ok_or(Damage::Malformed)?;
        if frame.data.len() > partial.bytes.room() {
            return Err(Damage::TooLong);
        }
        partial.bytes.put(&frame.data);
        partial.expected_position = fragment.next_position;
        Ok(partial)
    }
}

impl Framer for Reassembler {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Can(frame @ CanFrame { extended: true, remote: false, fd: false, .. }) = wire else {
            return false;
        };
        let fragment = Fragment::of(self.version, frame.id);
        let slot = self.partial.iter().position(|partial| partial.packet == fragment.packet);
        if slot.is_none() && !fragment.is_first {
            // This frame continues no packet, so it may belong to another protocol.
            return false;
        }
        let earlier = slot.map(|slot| self.partial.remove(slot));
        if let Some(abandoned) = earlier.as_ref().filter(|_| fragment.is_first) {
            found(&abandoned.bytes, Some(Damage::Malformed));
        }
        match self.extend(earlier, frame, &fragment) {
            Err(damage) => found(&frame.data, Some(damage)),
            Ok(whole) if fragment.is_last => {
                let is_complete = whole.length.is_none_or(|length| length == whole.bytes.len());
                found(
                    &whole.bytes,
                    if is_complete { damage(self.version, &whole.bytes) } else { Some(Damage::Malformed) },
                );
            }
            Ok(partial) => {
                if self.partial.is_full() {
                    found(&self.partial.remove(0).bytes, Some(Damage::Malformed));
                }
                self.partial.push(partial).ok();
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{hex, seeded, split};

    /// A ping from node 1 to node 2, as KP Labs' client sends it.
    const PINGS: [(Version, &str, [&str; 2]); 2] = [
        (
            Version::V1,
            "82206000 00010203040506070809",
            ["01100400#82206000000A0001", "01140000#0203040506070809"],
        ),
        (
            Version::V2,
            "800200041800 00010203040506070809",
            ["10004082#0004180000010203", "10004085#040506070809"],
        ),
    ];

    fn can(id: u32, data: &[u8]) -> CanFrame {
        CanFrame { id, extended: true, data: data.iter().copied().collect(), ..CanFrame::default() }
    }

    fn parse(text: &str) -> CanFrame {
        let (id, data) = text.split_once('#').unwrap();
        can(u32::from_str_radix(id, 16).unwrap(), &hex(data))
    }

    fn fragments(version: Version, packet: &[u8], counter: u32) -> Vec<CanFrame> {
        let mut frames = Vec::new();
        fragment(version, packet, counter, &mut |wire| match wire {
            Wire::Can(frame) => frames.push(frame.clone()),
            Wire::Bytes(_) => panic!("CSP on CAN sends frames"),
        });
        frames
    }

    fn packets(version: Version, frames: &[CanFrame]) -> Vec<Vec<u8>> {
        split(&mut Reassembler::new(version), frames.iter().map(Wire::Can)).0
    }

    #[test]
    fn both_directions_match_an_independent_client() {
        for (version, packet, frames) in PINGS {
            assert_eq!(fragments(version, &hex(packet), 0), frames.map(parse));
            assert_eq!(packets(version, &frames.map(parse)), [hex(packet)]);
        }
    }

    #[test]
    fn interleaved_packets_both_arrive() {
        for (version, packet, _) in PINGS {
            let (a, b) = (fragments(version, &hex(packet), 0), fragments(version, &hex(packet), 1));
            assert_eq!(packets(version, &[&a[0], &b[0], &a[1], &b[1]].map(Clone::clone)).len(), 2);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_lost_frame_costs_only_its_own_packet(extra in vec(any::<u8>(), 0..300), lost in any::<usize>()) {
            for (version, packet, _) in PINGS {
                let packet = [hex(packet), extra.clone()].concat();
                let whole = fragments(version, &packet, 0);
                let mut frames = whole.clone();
                frames.remove(lost % whole.len());
                frames.extend(whole);
                prop_assert_eq!(packets(version, &frames), [packet]);
            }
        }

        #[test]
        fn noise_never_costs_the_next_packet(noise in vec((0..1u32 << 29, vec(any::<u8>(), 0..=8)), 0..60)) {
            for (version, packet, good) in PINGS {
                let frames: Vec<_> = noise.iter().map(|(id, data)| can(*id, data)).chain(good.map(parse)).collect();
                prop_assert_eq!(packets(version, &frames).pop(), Some(hex(packet)));
            }
        }
    }
}
