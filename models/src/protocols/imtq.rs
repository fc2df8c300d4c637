//! The commands of the ISIS iMTQ. Every value is little endian, and a reply is: command, status, data.

use super::clocked::{Layout, Names, name_of};
use crate::quantity::{CURRENT, DIPOLE, MAGNETIC_FIELD, TIME};
use crate::{Direction, Fields, Number, Value, Vocabulary};

pub const NO_OP: u8 = 0x02;
pub const CANCEL: u8 = 0x03;
pub const MEASURE: u8 = 0x04;
pub const ACTUATE_CURRENT: u8 = 0x05;
pub const ACTUATE_DIPOLE: u8 = 0x06;
pub const ACTUATE_PWM: u8 = 0x07;
pub const SELF_TEST: u8 = 0x08;
pub const DETUMBLE: u8 = 0x09;
pub const GET_STATE: u8 = 0x41;
pub const GET_RAW_FIELD: u8 = 0x42;
pub const GET_FIELD: u8 = 0x43;
pub const GET_CURRENT: u8 = 0x44;
pub const GET_TEMPERATURES: u8 = 0x45;
pub const GET_DIPOLE: u8 = 0x46;
pub const GET_TEST: u8 = 0x47;
pub const GET_DETUMBLE: u8 = 0x48;
pub const GET_RAW_HOUSEKEEPING: u8 = 0x49;
pub const GET_HOUSEKEEPING: u8 = 0x4A;
pub const GET_PARAMETER: u8 = 0x81;
pub const SET_PARAMETER: u8 = 0x82;
pub const RESET_PARAMETER: u8 = 0x83;
pub const RESET: u8 = 0xAA;
pub const RESET_KEY: u8 = 0xA5;

const NAMES: Names = &[
    (NO_OP, "NO_OP"),
    (CANCEL, "CANCEL"),
    (MEASURE, "MEASURE"),
    (ACTUATE_CURRENT, "ACTUATE_CURRENT"),
    (ACTUATE_DIPOLE, "ACTUATE_DIPOLE"),
    (ACTUATE_PWM, "ACTUATE_PWM"),
    (SELF_TEST, "SELF_TEST"),
    (DETUMBLE, "DETUMBLE"),
    (GET_STATE, "GET_STATE"),
    (GET_RAW_FIELD, "GET_RAW_FIELD"),
    (GET_FIELD, "GET_FIELD"),
    (GET_CURRENT, "GET_CURRENT"),
    (GET_TEMPERATURES, "GET_TEMPERATURES"),
    (GET_DIPOLE, "GET_DIPOLE"),
    (GET_TEST, "GET_TEST"),
    (GET_DETUMBLE, "GET_DETUMBLE"),
    (GET_RAW_HOUSEKEEPING, "GET_RAW_HOUSEKEEPING"),
    (GET_HOUSEKEEPING, "GET_HOUSEKEEPING"),
    (GET_PARAMETER, "GET_PARAMETER"),
    (SET_PARAMETER, "SET_PARAMETER"),
    (RESET_PARAMETER, "RESET_PARAMETER"),
    (RESET, "RESET"),
];

/// Set in the status until the reply has been read once.
pub const FRESH: u8 = 0x80;
/// One count of a current in amperes, and of a dipole in A m².
pub const STEP: f64 = 1e-4;
pub const FIELD_STEP: f64 = 1e-9;
pub const RAW_FIELD_STEP: f64 = 7.5e-9;
/// Bytes that each step of a self-test takes in the reply to GET_TEST.
pub const TEST_STEP_LENGTH: usize = 40;

/// Why a command failed: the low bits of the status.
#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    Rejected = 1,
    BadCommand = 2,
    ParameterMissing = 3,
    BadParameter = 4,
    WrongMode = 5,
}

pub const LAYOUT: Layout = Layout::Commands {
    changes: |command| {
        matches!(command, CANCEL | ACTUATE_CURRENT..=DETUMBLE | SET_PARAMETER | RESET_PARAMETER | RESET)
    },
    decode,
    declare,
};

const DIPOLE_NAMES: [&str; 3] = ["dipole.x", "dipole.y", "dipole.z"];
const FIELD_NAMES: [&str; 3] = ["field.x", "field.y", "field.z"];
const CURRENT_NAMES: [&str; 3] = ["current.x", "current.y", "current.z"];

fn declare(direction: Direction, known: &mut Vocabulary) {
    known.codes("command", NAMES.iter().copied());
    match direction {
        Direction::ToUnit => known.reals(&DIPOLE_NAMES, DIPOLE).reals(&["for"], TIME),
        Direction::FromUnit => {
            known.integers(&["status"]).reals(&FIELD_NAMES, MAGNETIC_FIELD).reals(&CURRENT_NAMES, CURRENT)
        }
    };
}

pub fn decode(frame: &[u8], direction: Direction, fields: &mut Fields) {
    let Some((&command, rest)) = frame.split_first().filter(|first| *first.0 != 0xFF) else {
        return fields.rest(frame);
    };
    fields.add("command", name_of(NAMES, command));
    match (direction, command, rest) {
        (Direction::ToUnit, ACTUATE_DIPOLE, &[.., low, high]) if rest.len() == 8 => {
            fields.stored_row(&DIPOLE_NAMES, rest, Number::I16Le, STEP, DIPOLE);
            fields.real("for", f64::from(u16::from_le_bytes([low, high])) / 1e3, TIME);
        }
        (Direction::FromUnit, _, &[status, ref data @ ..]) => {
            fields.incidental("status", Value::Code(status.into()));
            decode_data(if status & 0x0F == 0 { command } else { 0 }, data, fields);
        }
        _ => fields.rest(rest),
    }
}

pub fn decode_data(command: u8, data: &[u8], fields: &mut Fields) {
    match command {
        GET_FIELD => fields.stored_row(&FIELD_NAMES, data, Number::I32Le, FIELD_STEP, MAGNETIC_FIELD),
        GET_RAW_FIELD => fields.stored_row(&FIELD_NAMES, data, Number::I32Le, RAW_FIELD_STEP, MAGNETIC_FIELD),
        GET_CURRENT => fields.stored_row(&CURRENT_NAMES, data, Number::I16Le, STEP, CURRENT),
        _ => fields.rest(data),
    }
}
