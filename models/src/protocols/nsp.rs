//! The Nanosatellite Protocol of Sinclair wheels and star trackers.
//!
//! ```text
//! C0 | destination | source | control | data ... | CRC-16, little endian | C0      escaped as SLIP
//!                             poll or final, B, ACK, 5-bit command
//! ```

use alloc::boxed::Box;

use crc::{CRC_16_MCRF4XX, Crc};
use serde::{Deserialize, Serialize};

use super::clocked::{Names, name_of};
use super::slip;
use crate::{
    Address, Context, Damage, Direction, FieldKind, Fields, Frame, Framer, Link, Protocol, Value, Vocabulary,
    Wire,
};

pub const PING: u8 = 0x00;
pub const INIT: u8 = 0x01;
pub const PEEK: u8 = 0x02;
pub const POKE: u8 = 0x03;
pub const DIAGNOSTIC: u8 = 0x04;
pub const MEMORY_CRC: u8 = 0x06;
pub const READ_FILE: u8 = 0x07;
pub const WRITE_FILE: u8 = 0x08;
pub const READ_EDAC: u8 = 0x09;
pub const WRITE_EDAC: u8 = 0x0A;

const COMMAND_NAMES: [&str; 11] = [
    "PING",
    "INIT",
    "PEEK",
    "POKE",
    "DIAGNOSTIC",
    "",
    "CRC",
    "READ_FILE",
    "WRITE_FILE",
    "READ_EDAC",
    "WRITE_EDAC",
];

const POLL_OR_FINAL: u8 = 0x80;
/// The address that flight computers use in every published driver.
const HOST: u8 = 0x11;
const B_BIT: u8 = 0x40;
const ACK: u8 = 0x20;
const COMMAND_MASK: u8 = 0x1F;

/// The most data that fits in a frame beside the header and the CRC.
pub const MAX_DATA_LEN: usize = Frame::CAPACITY - 5;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MCRF4XX);

pub struct Message<'a> {
    destination: u8,
    source: u8,
    control: u8,
    pub data: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let &[destination, source, control, ref data @ .., _, _] = frame else { return None };
        Some(Self { destination, source, control, data })
    }

    pub fn command(&self) -> u8 {
        self.control & COMMAND_MASK
    }

    pub fn polls(&self) -> bool {
        self.control & POLL_OR_FINAL != 0
    }

    /// INIT with no address restarts the bootloader.
    pub fn is_reset(&self) -> bool {
        self.command() == INIT && self.data.is_empty()
    }

    pub fn is_acknowledged(&self) -> bool {
        self.control & ACK != 0
    }

    /// The reply that carries `data`, or a refusal, which echoes the request's data.
    pub fn reply(&self, data: Option<&[u8]>) -> Frame {
        self.reply_part(data, true)
    }

    /// Replies if the request polls, with a refusal if there is no `data`. Then reboots if it was a reset.
    pub(crate) fn conclude(&self, cx: &mut Context, link: Link, data: Option<&[u8]>) {
        if self.polls() {
            cx.reply(link, &self.reply(data));
        }
        if self.is_reset() {
            cx.reboot_after_replying();
        }
    }

    /// One message of a reply that may have several.
    pub fn reply_part(&self, data: Option<&[u8]>, is_final: bool) -> Frame {
        let ack = if data.is_some() { ACK } else { 0 };
        let control = (POLL_OR_FINAL * u8::from(is_final)) | ack | self.control & (B_BIT | COMMAND_MASK);
        let mut frame = Frame::new();
        frame.put(&[self.source, self.destination, control]).put(data.unwrap_or(self.data)).put(&[0, 0]);
        seal(&mut frame);
        frame
    }
}

pub fn request(address: u8, command: u8, data: &[u8]) -> Frame {
    let mut frame = Frame::new();
    frame.put(&[address, HOST, POLL_OR_FINAL | command]).put(data).put(&[0, 0]);
    seal(&mut frame);
    frame
}

fn seal(frame: &mut [u8]) {
    if let Some((body, crc)) = frame.split_last_chunk_mut() {
        *crc = CRC.checksum(body).to_le_bytes();
    }
}

fn damage(frame: &[u8]) -> Option<Damage> {
    match frame.split_last_chunk() {
        Some((body, crc)) if body.len() >= 3 => {
            (CRC.checksum(body) != u16::from_le_bytes(*crc)).then_some(Damage::Checksum)
        }
        _ => Some(Damage::Malformed),
    }
}

#[derive(Default, Serialize, Deserialize)]
struct NspFramer(slip::Decoder);

impl Framer for NspFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        self.0.feed(bytes, |frame, slip_damage| found(frame, slip_damage.or_else(|| damage(frame))));
        true
    }
}

/// NSP, with one product's way of reading the data of its own commands.
pub struct Nsp {
    pub commands: Names,
    pub decode_data: fn(&Message, Direction, &mut Fields),
    pub declare: super::Declare,
}

impl Protocol for Nsp {
    fn framing(&self) -> &str {
        "nsp"
    }

    fn framer(&self, _: Direction) -> Box<dyn Framer> {
        Box::new(NspFramer::default())
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        slip::encode(frame, wire);
    }

    fn address(&self, frame: &[u8], direction: Direction) -> Address {
        let byte = frame.get(usize::from(direction == Direction::FromUnit));
        byte.map_or(Address::Everyone, |&address| Address::Unit(address.into()))
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        Message::parse(request).is_some_and(|request| request.polls())
    }

    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        Message::parse(request).zip(Message::parse(reply)).is_some_and(|(request, reply)| {
            (request.source, request.destination, request.command())
                == (reply.destination, reply.source, reply.command())
                && reply.polls()
        })
    }

    /// A write and a refusal echo the request's data, and a read begins with the number of its file.
    fn rules_out(&self, request: &[u8], reply: &[u8]) -> bool {
        Message::parse(request).zip(Message::parse(reply)).is_some_and(|(request, reply)| {
            match reply.command() {
                _ if reply.data.is_empty() => false,
                READ_FILE => reply.data.first() != request.data.first(),
                command => (command == WRITE_FILE || !reply.is_acknowledged()) && reply.data != request.data,
            }
        })
    }

    fn is_refusal(&self, reply: &[u8]) -> bool {
        Message::parse(reply).is_some_and(|reply| !reply.is_acknowledged())
    }

    fn repair(&self, frame: &mut [u8], _: Direction) {
        seal(frame);
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let Some(message) = Message::parse(frame) else { return fields.rest(frame) };
        match COMMAND_NAMES.get(usize::from(message.command())).filter(|name| !name.is_empty()) {
            Some(name) => fields.add("command", Value::Word(name)),
            None => fields.add("command", name_of(self.commands, message.command())),
        }
        fields.add("from", Value::Code(message.source.into()));
        fields.add("to", Value::Code(message.destination.into()));
        match direction {
            Direction::ToUnit => fields.add("poll", Value::Flag(message.polls())),
            Direction::FromUnit => fields.add("ack", Value::Flag(message.is_acknowledged())),
        }
        match (message.command(), message.data) {
            (_, data) if direction == Direction::FromUnit && !message.is_acknowledged() => fields.rest(data),
            (PING, text) if direction == Direction::FromUnit => fields.add("text", Value::Text(text)),
            (INIT, &[a, b, c, d]) => fields.add("start", Value::Code(u32::from_le_bytes([a, b, c, d]))),
            _ => (self.decode_data)(&message, direction, fields),
        }
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        let common = (0..).zip(COMMAND_NAMES).filter(|(_, name)| !name.is_empty());
        known
            .codes("command", common.chain(self.commands.iter().copied()))
            .integers(&["from", "to", "start"]);
        match direction {
            Direction::ToUnit => known.flags(&["poll"]),
            Direction::FromUnit => known.flags(&["ack"]).add(&["text"], FieldKind::Text),
        };
        (self.declare)(direction, &mut known);
        Some(known)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{hex, seeded, split};

    const SET_SPEED: &str = "C0 20 11 88 00 03 00 00 00 DB DC D7 E0 C0";
    const SET_SPEED_FRAME: &str = "20 11 88 00 03 00 00 00 C0 D7 E0";

    fn frames(bytes: &[u8], chunk: usize) -> (Vec<Vec<u8>>, Vec<Damage>) {
        split(&mut NspFramer::default(), bytes.chunks(chunk).map(Wire::Bytes))
    }

    #[test]
    fn refusal_matches_the_capture_from_a_real_wheel() {
        let request = hex("20 11 88 00 00 00 00 00 00 17 3B");
        let reply = Message::parse(&request).unwrap().reply(None);
        assert_eq!(*reply, hex("11 20 88 00 00 00 00 00 00 70 12"));

        let nsp = Nsp { commands: &[], decode_data: |_, _, _| {}, declare: |_, _| {} };
        assert!(nsp.expects_reply(&request) && nsp.answers(&request, &reply));
        assert!(!nsp.answers(&hex("20 11 80 49 32"), &reply));
        assert_eq!(nsp.address(&reply, Direction::FromUnit), Address::Unit(0x20));
    }

    #[test]
    fn escapes_match_the_vector() {
        slip::encode(&hex(SET_SPEED_FRAME), &mut |wire| assert_eq!(wire, Wire::Bytes(&hex(SET_SPEED))));
    }

    #[test]
    fn frames_may_share_a_delimiter() {
        assert_eq!(frames(&hex("C0 20 11 80 49 32 C0 20 11 80 49 32 C0"), 99).0.len(), 2);
    }

    #[test]
    fn damage_is_named() {
        assert_eq!(frames(&hex("C0 20 11 80 49 33 C0 20 C0"), 1).1, [Damage::Checksum, Damage::Malformed]);
        assert_eq!(frames(&[vec![1; 5000], vec![0xC0]].concat(), 7).1, [Damage::TooLong]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn noise_or_a_lost_byte_never_costs_the_next_frame(
            noise in vec(any::<u8>(), 0..1500), lost in 0..14usize, chunk in 1..40usize,
        ) {
            let mut maimed = hex(SET_SPEED);
            maimed.remove(lost);
            for before in [noise, maimed] {
                let (found, _) = frames(&[before, hex("C0 20 11 80 49 32 C0")].concat(), chunk);
                prop_assert_eq!(found.last(), Some(&hex("20 11 80 49 32")));
            }
        }
    }
}
