//! What a u-blox receiver speaks: UBX messages and NMEA sentences, mixed on one line.
//!
//! ```text
//! B5 62 | class | id | length, u16 | payload ... | two Fletcher sums over class..payload       little endian
//! ```

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};

use super::nmea;
use crate::quantity::{ANGLE, LENGTH, SPEED};
use crate::{
    Address, Damage, Direction, FieldKind, Fields, Frame, Framer, Number, Protocol, Value, Vocabulary, Wire,
};

/// Class and id.
pub type Id = [u8; 2];

const SYNC: [u8; 2] = [0xB5, 0x62];
const OVERHEAD: usize = 8;
pub const CFG: u8 = 0x06;

macro_rules! messages {
    ($($name:ident = $class:literal $id:literal,)+) => {
        $(pub const $name: Id = [$class, $id];)+
        const NAMES: &[(Id, &str)] = &[$(($name, stringify!($name))),+];
    };
}

messages! {
    NAV_POSECEF = 0x01 0x01, NAV_DOP = 0x01 0x04, NAV_PVT = 0x01 0x07, NAV_VELECEF = 0x01 0x11,
    NAV_TIMEGPS = 0x01 0x20, NAV_EOE = 0x01 0x61, ACK_NAK = 0x05 0x00, ACK_ACK = 0x05 0x01,
    CFG_PRT = 0x06 0x00, CFG_MSG = 0x06 0x01, CFG_RST = 0x06 0x04, CFG_RATE = 0x06 0x08, CFG_CFG = 0x06 0x09,
    CFG_NAV5 = 0x06 0x24, CFG_VALSET = 0x06 0x8A, CFG_VALGET = 0x06 0x8B, MON_VER = 0x0A 0x04,
    NAV_POSLLH = 0x01 0x02, NAV_STATUS = 0x01 0x03, NAV_SOL = 0x01 0x06, NAV_VELNED = 0x01 0x12,
    NAV_TIMEUTC = 0x01 0x21, NAV_CLOCK = 0x01 0x22, NAV_SVINFO = 0x01 0x30, NAV_SAT = 0x01 0x35,
    CFG_VALDEL = 0x06 0x8C, MON_HW = 0x0A 0x09, MON_RF = 0x0A 0x38, TIM_TP = 0x0D 0x01,
}

const SENTENCES: [&str; 8] = ["GGA", "GLL", "GSA", "GST", "GSV", "RMC", "VTG", "ZDA"];
const POSITION_NAMES: [&str; 3] = ["position.x", "position.y", "position.z"];
const VELOCITY_NAMES: [&str; 3] = ["velocity.x", "velocity.y", "velocity.z"];

pub fn message(id: Id, payload: &[u8]) -> Frame {
    let mut frame = Frame::new();
    frame.put(&SYNC).put(&id).put(&(payload.len() as u16).to_le_bytes()).put(payload).put(&[0, 0]);
    seal(&mut frame);
    frame
}

pub fn parse(frame: &[u8]) -> Option<(Id, &[u8])> {
    let [0xB5, 0x62, class, id, _, _, ref payload @ .., _, _] = *frame else { return None };
    (stated_length(frame) == Some(frame.len())).then_some(([class, id], payload))
}

/// The length of the message that `bytes` begin, once its header is in.
fn stated_length(bytes: &[u8]) -> Option<usize> {
    let [0xB5, 0x62, _, _, low, high, ..] = *bytes else { return None };
    Some(OVERHEAD + usize::from(u16::from_le_bytes([low, high])))
}

fn checksum(frame: &[u8]) -> [u8; 2] {
    let add = |[a, b]: [u8; 2], &byte: &u8| [a.wrapping_add(byte), b.wrapping_add(a).wrapping_add(byte)];
    frame[2..frame.len() - 2].iter().fold([0, 0], add)
}

fn seal(frame: &mut [u8]) {
    if let (Some(sums), Some(tail)) = (parse(frame).map(|_| checksum(frame)), frame.last_chunk_mut()) {
        *tail = sums;
    }
}

fn is_intact(frame: &[u8]) -> bool {
    (parse(frame).is_some() && frame.ends_with(&checksum(frame))) || nmea::is_intact(frame)
}

/// Looks for a frame that ends at each byte, wherever it began. So a corrupt length delays no frame.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "UbxFramer")]
struct MixedFramer {
    bytes: Frame,
    /// The offsets of the bytes that could begin a frame, oldest first.
    starts: heapless::Vec<u16, 8>,
}

impl MixedFramer {
    fn take(&mut self, byte: u8, found: &mut dyn FnMut(&[u8], Option<Damage>)) {
        if self.bytes.room() == 0 {
            let keep =
                self.starts.iter().map(|&start| start.into()).find(|&start| start > Frame::CAPACITY / 2);
            self.discard(keep.unwrap_or(Frame::CAPACITY), Damage::TooLong, found);
        }
        if byte == SYNC[0] || byte == b'$' {
            if self.starts.is_full() {
                // Keep the oldest start, since it may be a long message whose payload holds the others.
                self.starts.remove(
                    self.starts.iter().position(|&start| !self.may_become_frame(start.into())).unwrap_or(1),
                );
            }
            self.starts.push(self.bytes.len() as u16).ok();
        }
        self.bytes.put(&[byte]);
        let mut starts = self.starts.iter().map(|&start| usize::from(start));
        if let Some(start) = starts.find(|&start| is_intact(&self.bytes[start..])) {
            self.discard(start, Damage::Malformed, found);
            found(&self.bytes, None);
            self.bytes.clear();
            self.starts.clear();
        } else if self.has_bad_checksum() {
            let next = self
                .starts
                .iter()
                .map(|&start| start.into())
                .find(|&start| start > 0 && self.may_become_frame(start));
            self.discard(next.unwrap_or(self.bytes.len()), Damage::Checksum, found);
        }
    }

    /// Whether the buffer is one whole frame, with the wrong checksum.
    fn has_bad_checksum(&self) -> bool {
        parse(&self.bytes).is_some() || nmea::body(&self.bytes).is_some()
    }

    /// Whether what starts here could still become a frame.
    fn may_become_frame(&self, start: usize) -> bool {
        match &self.bytes[start..] {
            [b'$', text @ ..] => text.iter().all(|byte| byte.is_ascii_graphic() || b" \r".contains(byte)),
            begun => begun.get(1).is_none_or(|&second| second == SYNC[1]),
        }
    }

    fn discard(&mut self, length: usize, damage: Damage, found: &mut dyn FnMut(&[u8], Option<Damage>)) {
        if length > 0 {
            found(&self.bytes[..length], Some(damage));
            self.bytes = self.bytes[length..].into();
            self.starts.retain(|&start| usize::from(start) >= length);
            for start in &mut self.starts {
                *start -= length as u16;
            }
        }
    }
}

impl Framer for MixedFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        for &byte in bytes {
            self.take(byte, found);
        }
        true
    }
}

pub struct Ublox;

impl Protocol for Ublox {
    fn framing(&self) -> &str {
        "ubx"
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(MixedFramer::default())
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        wire(Wire::Bytes(frame));
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        parse(request).is_some_and(|(id, _)| (id[0] == CFG && id != CFG_RST) || id == MON_VER)
    }

    /// The answer to a poll of the configuration comes ahead of its acknowledgement, which ends the exchange.
    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        parse(request).zip(parse(reply)).is_some_and(|((asked, _), (id, payload))| match id {
            ACK_ACK | ACK_NAK => payload == asked,
            _ => id == asked && id[0] != CFG,
        })
    }

    fn is_refusal(&self, reply: &[u8]) -> bool {
        matches!(parse(reply), Some((ACK_NAK, _)))
    }

    /// The first six bytes hold a message's class, id and length, or a sentence's name.
    fn is_same_kind(&self, one: &[u8], other: &[u8]) -> bool {
        one.get(..6) == other.get(..6)
    }

    fn repair(&self, frame: &mut [u8], _: Direction) {
        seal(frame);
        nmea::seal(frame);
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        if let Some(body) = nmea::body(frame) {
            return decode_sentence(body, fields);
        }
        let Some((id, payload)) = parse(frame) else { return fields.rest(frame) };
        let name = NAMES.iter().find(|known| known.0 == id).map(|known| Value::Word(known.1));
        let name = name.unwrap_or(Value::Code(u16::from_be_bytes(id).into()));
        fields.add("command", name);
        match (id, payload.len(), direction) {
            (NAV_POSECEF, 20, _) => {
                fields.stored_row(&POSITION_NAMES, &payload[4..], Number::I32Le, 0.01, LENGTH)
            }
            (NAV_VELECEF, 20, _) => {
                fields.stored_row(&VELOCITY_NAMES, &payload[4..], Number::I32Le, 0.01, SPEED)
            }
            (NAV_PVT, 92, _) => {
                fields.add("has_fix", Value::Flag(payload[21] & 1 == 1));
                fields.stored_row(
                    &["longitude", "latitude"],
                    &payload[24..],
                    Number::I32Le,
                    1e-7f64.to_radians(),
                    ANGLE,
                );
                fields.stored_row(&["altitude"], &payload[32..], Number::I32Le, 1e-3, LENGTH);
            }
            (ACK_ACK | ACK_NAK, ..) | (.., Direction::ToUnit) => fields.rest(payload),
            _ => fields.incidental("data", Value::Bytes(payload)),
        }
    }

    fn vocabulary(&self, _: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        known.codes("command", NAMES.iter().map(|&(id, name)| (u16::from_be_bytes(id), name)));
        known.words("command", SENTENCES).words("command", ["NMEA"]).add(&["text"], FieldKind::Text);
        known.reals(&POSITION_NAMES, LENGTH).reals(&VELOCITY_NAMES, SPEED).flags(&["has_fix"]);
        known.reals(&["longitude", "latitude"], ANGLE).reals(&["altitude"], LENGTH);
        Some(known)
    }
}

fn decode_sentence(body: &[u8], fields: &mut Fields) {
    let kind = SENTENCES.into_iter().find(|kind| body.get(2..5) == Some(kind.as_bytes()));
    fields.add("command", Value::Word(kind.unwrap_or("NMEA")));
    if kind == Some("GGA") {
        let field = |index| nmea::fields(body).nth(index).unwrap_or_default();
        fields.add("has_fix", Value::Flag(field(6) != b"0"));
        for (name, index) in [("latitude", 2), ("longitude", 4)] {
            if let Some(angle) = nmea::angle(field(index), field(index + 1)) {
                fields.real(name, angle, ANGLE);
            }
        }
        if let Some((above_sea, sea)) = nmea::number(field(9)).zip(nmea::number(field(11))) {
            fields.real("altitude", above_sea + sea, LENGTH);
        }
    }
    fields.incidental("text", Value::Text(body));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{field, hex, seeded, split};

    const POSITION: &str =
        "B5 62 01 01 14 00 00 70 99 14 44 34 FF 28 00 00 00 00 00 00 00 00 F4 01 00 00 C7 66";

    #[test]
    fn messages_that_pyubx2_made() {
        assert_eq!(*message(ACK_ACK, &CFG_RATE), hex("B5 62 05 01 02 00 06 08 16 3F"));
        assert_eq!(field(&Ublox, &hex(POSITION), Direction::FromUnit, "position.x"), Some(6_878_137.0));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn noise_never_costs_the_next_frame(
            noise in prop::collection::vec(prop::sample::select(&b"\xB5\x62$*\r\n\x00\x01\x03G"[..]), 0..2100),
            is_sentence: bool,
        ) {
            let frame = if is_sentence { nmea::sentence(format_args!("GPZDA,,,,,,")).to_vec() } else { hex(POSITION) };
            let (frames, _) = split(&mut MixedFramer::default(), [Wire::Bytes(&noise), Wire::Bytes(&frame)]);
            prop_assert_eq!(frames.last(), Some(&frame));
        }
    }
}
