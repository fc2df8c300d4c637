//! The commands and results of the Sinclair ST-16 star tracker. Every value is little endian.

use core::ops::Range;

use super::clocked::Names;
use super::nsp::Message;
use crate::quantity::{ANGULAR_RATE, RATIO, TIME};
use crate::{Direction, Fields, Number, Stored, Value, Vocabulary};

/// INIT with this address leaves the bootloader.
pub const APPLICATION: u32 = 0x2000;
pub const GO: u8 = 0x0B;
pub const READ_RESULT: u8 = 0x0D;
pub const IMAGE: u8 = 0x10;
pub const COMBINATION: u8 = 0x12;
pub const COMMANDS: Names =
    &[(GO, "GO"), (READ_RESULT, "READ_RESULT"), (IMAGE, "IMAGE"), (COMBINATION, "COMBINATION")];

/// Where each part is in the result.
pub mod at {
    pub const SEQUENCE: usize = 0x00;
    pub const RETURN_CODE: usize = 0x04;
    pub const QUATERNION: usize = 0x08;
    pub const RATE: usize = 0x28;
    pub const EPOCH: usize = 0x40;
    pub const HARDWARE_TELEMETRY: usize = 0x48;
}

pub const RESULT_LENGTH: usize = 0x80 + 172;
/// With the telemetry of the images, the rolling shutter, the centroids and the matching.
pub const FULL_RESULT_LENGTH: usize = 0x948;
pub const SELF_TEST_LENGTH: usize = 652;
/// What each bit of COMBINATION's mask selects. The last is the result of a self-test, which takes the other's place.
pub const PARTS: [Range<usize>; 12] = [
    0..4,
    4..8,
    8..0x28,
    0x28..0x40,
    0x40..at::HARDWARE_TELEMETRY,
    at::HARDWARE_TELEMETRY..0x80,
    0x80..RESULT_LENGTH,
    0x130..0x440,
    0x440..0x4A8,
    0x4A8..0x7E8,
    0x7E8..FULL_RESULT_LENGTH,
    0..SELF_TEST_LENGTH,
];
/// Where the result of a self-test has its analog frames.
pub const SELF_TEST_FRAMES: [usize; 13] = [0, 32, 64, 96, 128, 160, 192, 224, 256, 288, 328, 416, 620];

/// Bits of GO's argument.
pub mod go {
    pub const ON: u8 = 0x01;
    pub const LOAD_NAND: u8 = 0x02;
    pub const COMMAND: u8 = 0x08;
    pub const TEST: u8 = 0x10;
}

/// Bits of the return code.
pub const IMAGES_TAKEN: u32 = 0x30;
pub const IMAGES_GOOD: u32 = 0x03;
pub const SOLVED: u32 = 0x4C;

const ATTITUDE_NAMES: [&str; 4] = ["attitude.w", "attitude.x", "attitude.y", "attitude.z"];
const RATE_NAMES: [&str; 3] = ["rate.x", "rate.y", "rate.z"];

pub fn declare(direction: Direction, known: &mut Vocabulary) {
    if direction == Direction::ToUnit {
        known.integers(&["go"]);
    } else {
        known.integers(&["sequence"]).flags(&["solved"]).reals(&["epoch"], TIME);
        known.reals(&ATTITUDE_NAMES, RATIO).reals(&RATE_NAMES, ANGULAR_RATE);
    }
}

pub fn decode_data(message: &Message, direction: Direction, fields: &mut Fields) {
    match (message.command(), direction, message.data) {
        (GO | COMBINATION, Direction::ToUnit, &[code, ref mask @ ..]) => {
            fields.add("go", Value::Code(code.into()));
            fields.rest(mask);
        }
        (READ_RESULT, Direction::FromUnit, &[low, high, ref bytes @ ..]) => {
            decode_result(u16::from_le_bytes([low, high]).into(), bytes, fields)
        }
        // A reply does not repeat its mask. It starts like the result if it is whole, or has a quaternion in its place.
        (COMBINATION, Direction::FromUnit, &[0, 0, ref bytes @ ..])
            if bytes.len() == RESULT_LENGTH
                || (bytes.len() >= at::RATE && has_quaternion(&bytes[at::QUATERNION..])) =>
        {
            decode_result(0, bytes, fields)
        }
        (READ_RESULT | COMBINATION | super::nsp::READ_EDAC, Direction::FromUnit, data) => {
            fields.incidental("data", Value::Bytes(data))
        }
        (.., data) => fields.rest(data),
    }
}

fn has_quaternion(bytes: &[u8]) -> bool {
    let parts = bytes.as_chunks().0.iter().take(4).map(|&part| f64::from_le_bytes(part));
    (parts.map(|part| part * part).sum::<f64>() - 1.0).abs() < 1e-3
}

fn decode_result(start: usize, bytes: &[u8], fields: &mut Fields) {
    let from =
        |offset: usize| offset.checked_sub(start).and_then(|skipped| bytes.get(skipped..)).unwrap_or(&[]);
    let word = |offset| from(offset).first_chunk().copied().map(u32::from_le_bytes);
    if let Some(sequence) = word(at::SEQUENCE) {
        fields.incidental("sequence", Value::Integer(sequence));
    }
    if let Some(code) = word(at::RETURN_CODE) {
        fields.add("solved", Value::Flag(code & SOLVED == SOLVED));
    }
    if has_quaternion(from(at::QUATERNION)) {
        fields.stored_row(&ATTITUDE_NAMES, from(at::QUATERNION), Number::F64Le, 1.0, RATIO);
        fields.stored_row(&RATE_NAMES, from(at::RATE), Number::F64Le, 1.0, ANGULAR_RATE);
    }
    if let Some(epoch) = Stored::new(from(at::EPOCH), Number::F64Le, 1.0) {
        fields.incidental("epoch", Value::Real(epoch.read(), "s"));
    }
}
