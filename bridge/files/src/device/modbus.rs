//! Modbus RTU. A frame is an address, a function, data and a CRC.
//!
//! The standard ends a frame with a silence, which no pseudo-terminal or USB adapter keeps. Nor does one come in
//! lockstep. So a frame's length is worked out from its function, or else it ends where the input pauses after a right CRC.

use std::sync::Arc;

use crc::{CRC_16_MODBUS, Crc};
use flatbridge_models::protocols::clocked::{Names, name_of};
use flatbridge_models::{
    Address, Damage, Direction, Fields, Frame, Framer, Protocol, Value, Vocabulary, Wire,
};

use super::description::Description;
use super::message_protocol::NO_UNIT;
use super::splitters::{self, Ruler};

/// The register map holds four address spaces, at sums of these offsets. A bit takes a word there.
pub const INPUTS: usize = 1 << 17;
pub const BITS: usize = 1 << 18;
const MAX_READ: usize = 125;
const MAX_BITS_READ: usize = 2000;
const MAX_FRAME_LEN: usize = 256;

/// What one request reads or writes, as the register map holds it.
pub type Words = heapless::Vec<u8, { 2 * MAX_BITS_READ }>;

const READ_COILS: u8 = 1;
const READ_DISCRETE: u8 = 2;
const WRITE_COIL: u8 = 5;
const WRITE_COILS: u8 = 15;
const READ_HOLDING: u8 = 3;
const READ_INPUT: u8 = 4;
const WRITE_ONE: u8 = 6;
const WRITE_SEVERAL: u8 = 16;
const REFUSED: u8 = 0x80;
const FUNCTION_NAMES: Names = &[
    (READ_HOLDING, "READ"),
    (READ_INPUT, "READ_INPUT"),
    (WRITE_ONE, "WRITE"),
    (WRITE_SEVERAL, "WRITE"),
    (READ_COILS, "READ_COILS"),
    (READ_DISCRETE, "READ_DISCRETE"),
    (WRITE_COIL, "WRITE_COILS"),
    (WRITE_COILS, "WRITE_COILS"),
];

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);

#[derive(Clone, Copy)]
pub enum Exception {
    Function = 1,
    Address = 2,
    Value = 3,
}

pub enum Request<'a> {
    Read {
        at: usize,
        length: usize,
    },
    /// `data` is as the frame has it, so bits are packed.
    Write {
        at: usize,
        length: usize,
        data: &'a [u8],
    },
}

impl<'a> Request<'a> {
    pub fn parse(frame: &'a [u8]) -> Result<Self, Exception> {
        let &[_, function, a, b, c, d, ref rest @ .., _, _] = frame else { return Err(Exception::Function) };
        let [at, count] = [[a, b], [c, d]].map(|word| usize::from(u16::from_be_bytes(word)));
        match (function, count, rest) {
            (READ_HOLDING, 1..=MAX_READ, []) => Ok(Self::Read { at, length: 2 * count }),
            (READ_INPUT, 1..=MAX_READ, []) => Ok(Self::Read { at: at + INPUTS, length: 2 * count }),
            (WRITE_ONE, _, []) => Ok(Self::Write { at, length: 2, data: &frame[4..6] }),
            (WRITE_SEVERAL, 1..=123, [_, data @ ..]) if data.len() == 2 * count => {
                Ok(Self::Write { at, length: 2 * count, data })
            }
            (READ_COILS, 1..=MAX_BITS_READ, []) => Ok(Self::Read { at: at + BITS, length: 2 * count }),
            (READ_DISCRETE, 1..=MAX_BITS_READ, []) => {
                Ok(Self::Read { at: at + BITS + INPUTS, length: 2 * count })
            }
            (WRITE_COIL, 0 | 0xFF00, []) => Ok(Self::Write { at: at + BITS, length: 2, data: &frame[4..5] }),
            (WRITE_COILS, 1..=1968, [_, data @ ..]) if data.len() == count.div_ceil(8) => {
                Ok(Self::Write { at: at + BITS, length: 2 * count, data })
            }
            (READ_COILS..=WRITE_ONE | WRITE_COILS | WRITE_SEVERAL, ..) => Err(Exception::Value),
            _ => Err(Exception::Function),
        }
    }
}

/// Whether a request is for coils or discrete inputs.
pub fn is_for_bits(request: &[u8]) -> bool {
    matches!(request.get(1), Some(&(READ_COILS | READ_DISCRETE | WRITE_COIL | WRITE_COILS)))
}

/// The `length` bytes of the register map from the address `at` that a frame's `data` stands for.
pub fn unpack(at: usize, length: usize, data: &[u8]) -> Words {
    let bits = data.iter().flat_map(|byte| (0..8).flat_map(move |bit| [0, byte >> bit & 1]));
    if at < BITS { data.iter().copied().collect() } else { bits.take(length).collect() }
}

pub fn pack(at: usize, words: &[u8]) -> Frame {
    if at < BITS {
        return words.into();
    }
    let mut packed = Frame::new();
    for eight in words.chunks(16) {
        packed.put(&[eight.iter().skip(1).step_by(2).rev().fold(0, |byte, bit| byte << 1 | bit & 1)]);
    }
    packed
}

fn packed_length(at: usize, length: usize) -> usize {
    if at < BITS { length } else { length.div_ceil(16) }
}

fn seal(frame: &mut [u8]) {
    if let Some((covered, crc)) = frame.split_last_chunk_mut() {
        *crc = CRC.checksum(covered).to_le_bytes();
    }
}

/// Builds the reply to `request`. `outcome` holds the data read, which is empty for a write.
pub fn reply(request: &[u8], outcome: Result<Frame, Exception>) -> Frame {
    let mut frame = Frame::new();
    match outcome {
        Ok(data) if data.is_empty() => frame.put(&request[..6]),
        Ok(data) => frame.put(&request[..2]).put(&[data.len() as u8]).put(&data),
        Err(exception) => frame.put(&[request[0], request[1] | REFUSED, exception as u8]),
    };
    seal(frame.put(&[0; 2]));
    frame
}

pub fn write_request(address: u8, at: usize, words: &[u8]) -> Frame {
    let mut frame = Frame::from(&[address, if at < BITS { WRITE_SEVERAL } else { WRITE_COILS }][..]);
    let data = pack(at, words);
    frame.put(&(at as u16).to_be_bytes()).put(&[0, words.len() as u8 / 2, data.len() as u8]).put(&data);
    seal(frame.put(&[0; 2]));
    frame
}

/// A request for `count` holding registers or coils.
pub fn read_request(address: u8, at: usize, count: usize) -> Frame {
    let mut frame = Frame::from(&[address, if at < BITS { READ_HOLDING } else { READ_COILS }][..]);
    seal(frame.put(&(at as u16).to_be_bytes()).put(&(count as u16).to_be_bytes()).put(&[0; 2]));
    frame
}

/// The length of the frame that begins with `front`. `None` means that no frame begins so, and `Some(None)` that more
/// bytes are needed.
fn length(front: &[u8], direction: Direction) -> Option<Option<usize>> {
    let Some(&function) = front.get(1) else { return Some(None) };
    let counted_at = |place: usize| front.get(place).map(|&count| place + 3 + usize::from(count));
    Some(match (direction, function) {
        (Direction::ToUnit, 1..=6 | 8) | (Direction::FromUnit, 5 | 6 | 8 | 11 | 15 | 16) => Some(8),
        (Direction::ToUnit, 7 | 11 | 12 | 17) => Some(4),
        (Direction::ToUnit, 15 | 16) => counted_at(6),
        (Direction::ToUnit, 23) => counted_at(10),
        (Direction::ToUnit, 24) => Some(6),
        (Direction::ToUnit, 43) => Some(7),
        (Direction::FromUnit, 7 | 0x81..=0xFF) => Some(5),
        (Direction::FromUnit, 1..=4 | 12 | 17 | 23) | (_, 20 | 21) => counted_at(2),
        (_, 22) => Some(10),
        _ => return None,
    })
}

#[derive(Clone)]
pub struct Modbus(pub Arc<Description>);

impl Modbus {
    fn decode_data(&self, at: usize, length: usize, is_write: bool, data: &[u8], fields: &mut Fields) {
        match at < BITS {
            true => self.0.registers.decode(at, is_write, data, fields),
            false => self.0.registers.decode(at, is_write, &unpack(at, length, data), fields),
        }
    }
}

impl Ruler for Modbus {
    /// On the flight computer's wire there may also be the replies of real units.
    fn lengths(&self, front: &[u8], direction: Direction, each: &mut dyn FnMut(Option<usize>) -> bool) {
        let request = length(front, Direction::ToUnit).filter(|_| direction == Direction::ToUnit);
        let reply = length(front, Direction::FromUnit);
        // Try the shorter length first. But a short reply and a zero also pass for a request, so a plausible request
        // wins.
        let is_sensible = matches!(front, [_, READ_COILS..=READ_INPUT, _, _, 0, 1..=125, ..])
            || matches!(front, [_, WRITE_SEVERAL, _, _, 0, count, bytes, ..] if count.checked_mul(2) == Some(*bytes));
        let is_reply_first =
            !is_sensible && reply.flatten().is_some_and(|it| it > 5 && Some(it) < request.flatten());
        let order = if is_reply_first { [reply, request] } else { [request, reply] };
        order.into_iter().flatten().any(each);
    }

    fn damage(&self, frame: &[u8], _: Direction) -> Option<Damage> {
        (frame.len() < 4 || CRC.checksum(frame) != 0).then_some(Damage::Checksum)
    }

    fn longest_unmistakable(&self, _: Direction) -> usize {
        32
    }

    /// Diagnostics, tunnels, and every function that the standard leaves to makers or keeps back.
    fn is_open_ended(&self, front: &[u8]) -> bool {
        front.len() <= MAX_FRAME_LEN && matches!(front, [..=247, 8..=10 | 13 | 14 | 18 | 19 | 25..=0x7F, ..])
    }
}

impl Protocol for Modbus {
    fn framing(&self) -> &str {
        "modbus"
    }

    fn framer(&self, direction: Direction) -> Box<dyn Framer> {
        splitters::measured(self.clone(), direction, self.0.format.gap)
    }

    fn encode(&self, frame: &[u8], _: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        wire(Wire::Bytes(frame));
    }

    fn address(&self, frame: &[u8], direction: Direction) -> Address {
        match (length(frame, direction) == Some(Some(frame.len())) || self.is_open_ended(frame), frame) {
            (true, [0, ..]) => Address::Everyone,
            (true, &[address, ..]) => Address::Unit(address.into()),
            _ => NO_UNIT,
        }
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        request.first() != Some(&0)
    }

    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        matches!((request, reply), ([to, asked, ..], [from, done, ..]) if to == from && *asked == done & !REFUSED)
    }

    fn rules_out(&self, request: &[u8], reply: &[u8]) -> bool {
        match Request::parse(request) {
            _ if self.is_refusal(reply) => false,
            Ok(Request::Read { at, length }) => reply.len() != packed_length(at, length) + 5,
            Ok(Request::Write { .. }) => request.get(2..6) != reply.get(2..6),
            Err(_) => false,
        }
    }

    fn is_refusal(&self, reply: &[u8]) -> bool {
        reply.get(1).is_some_and(|function| function & REFUSED != 0)
    }

    fn repair(&self, frame: &mut [u8], _: Direction) {
        seal(frame);
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let (map, [_, function, data @ .., _, _]) = (&self.0.registers, frame) else {
            return fields.rest(frame);
        };
        fields.add("command", name_of(FUNCTION_NAMES, function & !REFUSED));
        match (Request::parse(frame), direction, data) {
            (Ok(Request::Read { at, length }), Direction::ToUnit, _) => {
                fields.add("register", map.name_at(at, false));
                fields.add("count", Value::Integer(length as u32 / 2));
            }
            (Ok(Request::Write { at, length, data }), Direction::ToUnit, _) => {
                fields.add("register", map.name_at(at, true));
                self.decode_data(at, length, true, data, fields);
            }
            (.., &[code]) if self.is_refusal(frame) => fields.add("exception", Value::Integer(code.into())),
            _ => fields.rest(data),
        }
    }

    fn decode_reply(&self, request: &[u8], reply: &[u8], fields: &mut Fields) {
        match (Request::parse(request), reply) {
            (Ok(Request::Read { at, length }), [_, _, _, data @ .., _, _])
                if data.len() == packed_length(at, length) =>
            {
                self.decode(&reply[..4], Direction::FromUnit, fields);
                self.decode_data(at, length, false, data, fields);
            }
            _ => self.decode(reply, Direction::FromUnit, fields),
        }
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        known.codes("command", FUNCTION_NAMES.iter().copied()).integers(&["exception"]);
        if direction == Direction::ToUnit {
            known.integers(&["count"]);
        }
        self.0.registers.declare(direction, &mut known);
        Some(known)
    }
}
