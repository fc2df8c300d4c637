//! The commands and housekeeping of the GomSpace P31u. Every value is big endian.

use core::ops::Range;

use super::clocked::Layout;
use crate::quantity::{CURRENT, TEMPERATURE, TIME, VOLTAGE};
use crate::{Direction, Fields, Number, Stored, Value, Vocabulary};

/// Six switched rails, then the battery heater's and the battery pack's switches.
pub const OUTPUTS: usize = 8;
pub const RAILS: usize = 6;
pub const OUTPUT_NAMES: [&str; OUTPUTS] = ["out0", "out1", "out2", "out3", "out4", "out5", "out6", "out7"];
pub const CURRENT_NAMES: [&str; RAILS] =
    ["out0.current", "out1.current", "out2.current", "out3.current", "out4.current", "out5.current"];
pub const BATTERY_MODES: [&str; 5] = ["initial", "critical", "safe", "normal", "full"];

pub mod port {
    pub const PING: u8 = 1;
    pub const REBOOT: u8 = 4;
    pub const RESET: u8 = 7;
    pub const HOUSEKEEPING: u8 = 8;
    pub const SET_OUTPUTS: u8 = 9;
    pub const SET_OUTPUT: u8 = 10;
    pub const SET_PANEL_VOLTAGES: u8 = 11;
    pub const SET_TRACKING: u8 = 12;
    pub const HEATER: u8 = 13;
    pub const RESET_COUNTERS: u8 = 15;
    pub const KICK_WATCHDOG: u8 = 16;
    pub const CONFIG_COMMAND: u8 = 17;
    pub const GET_CONFIG: u8 = 18;
    pub const SET_CONFIG: u8 = 19;
    pub const HARD_RESET: u8 = 20;
    pub const BATTERY_CONFIG_COMMAND: u8 = 21;
    pub const GET_BATTERY_CONFIG: u8 = 22;
    pub const SET_BATTERY_CONFIG: u8 = 23;
}

/// Byte offsets in the full housekeeping block.
pub mod at {
    pub const PANEL_MILLIVOLTS: usize = 0;
    pub const BATTERY_MILLIVOLTS: usize = 6;
    pub const PANEL_MILLIAMPS: usize = 8;
    pub const SOLAR_MILLIAMPS: usize = 14;
    pub const SYSTEM_MILLIAMPS: usize = 16;
    pub const OUTPUT_MILLIAMPS: usize = 20;
    pub const OUTPUT_STATES: usize = 32;
    pub const SECONDS_TO_ON: usize = 40;
    pub const SECONDS_TO_OFF: usize = 56;
    pub const LATCH_UPS: usize = 72;
    /// The watchdog fields each have a u32 for the I2C watchdog, and then one for the ground watchdog.
    pub const WATCHDOG_SECONDS: usize = 84;
    pub const WATCHDOG_RESETS: usize = 94;
    pub const BOOT_COUNT: usize = 110;
    pub const TEMPERATURES: usize = 114;
    pub const BOOT_CAUSE: usize = 126;
    pub const BATTERY_MODE: usize = 127;
    pub const TRACKING_MODE: usize = 128;
}

pub const HOUSEKEEPING_LENGTH: usize = 131;
/// The part of the block that each argument of a housekeeping request selects.
pub const HOUSEKEEPING_PARTS: [Range<usize>; 5] = [0..HOUSEKEEPING_LENGTH, 0..20, 20..84, 84..110, 110..131];

pub fn port_replies(number: u8) -> bool {
    matches!(number, port::HOUSEKEEPING | port::HEATER | port::GET_CONFIG | port::GET_BATTERY_CONFIG)
}

/// On I2C a request is the port and its arguments, and a reply is the port, an error code and the data.
pub const ON_I2C: Layout = Layout::Commands {
    changes: |number| {
        !matches!(number, port::PING | port::HOUSEKEEPING | port::GET_CONFIG | port::GET_BATTERY_CONFIG)
    },
    decode: |frame, direction, fields| match (direction, frame) {
        (Direction::ToUnit, &[number, ref payload @ ..])
        | (Direction::FromUnit, &[number, 0, ref payload @ ..]) => {
            decode_payload(number, payload, direction, fields)
        }
        _ => fields.rest(frame),
    },
    declare,
};

fn command_name(number: u8) -> &'static str {
    match number {
        port::PING => "PING",
        port::REBOOT => "REBOOT",
        port::RESET => "RESET",
        port::HOUSEKEEPING => "HOUSEKEEPING",
        port::SET_OUTPUTS => "SET_OUTPUTS",
        port::SET_OUTPUT => "SET_OUTPUT",
        port::SET_PANEL_VOLTAGES => "SET_PANEL_VOLTAGES",
        port::SET_TRACKING => "SET_TRACKING",
        port::HEATER => "HEATER",
        port::RESET_COUNTERS => "RESET_COUNTERS",
        port::KICK_WATCHDOG => "KICK_WATCHDOG",
        port::CONFIG_COMMAND => "CONFIG_COMMAND",
        port::GET_CONFIG => "GET_CONFIG",
        port::SET_CONFIG => "SET_CONFIG",
        port::HARD_RESET => "HARD_RESET",
        port::BATTERY_CONFIG_COMMAND => "BATTERY_CONFIG_COMMAND",
        port::GET_BATTERY_CONFIG => "GET_BATTERY_CONFIG",
        port::SET_BATTERY_CONFIG => "SET_BATTERY_CONFIG",
        _ => "UNKNOWN",
    }
}

pub fn declare(direction: Direction, known: &mut Vocabulary) {
    known.words("command", (0..=port::SET_BATTERY_CONFIG).map(command_name)).flags(&OUTPUT_NAMES);
    if direction == Direction::ToUnit {
        known.integers(&["part", "output"]).flags(&["on"]).reals(&["delay"], TIME);
    } else {
        known.reals(&["battery.voltage"], VOLTAGE).words("battery.mode", BATTERY_MODES);
        known.reals(&["solar.current", "system.current"], CURRENT).reals(&CURRENT_NAMES, CURRENT);
        known
            .reals(&["ground_watchdog"], TIME)
            .integers(&["boot_count"])
            .reals(&["temperature"], TEMPERATURE);
    }
}

pub fn decode_payload(number: u8, payload: &[u8], direction: Direction, fields: &mut Fields) {
    fields.add("command", Value::Word(command_name(number)));
    match (number, direction, payload) {
        (port::HOUSEKEEPING, Direction::ToUnit, &[part]) => fields.add("part", Value::Integer(part.into())),
        (port::HOUSEKEEPING, Direction::FromUnit, _) => decode_housekeeping(payload, fields),
        (port::SET_OUTPUTS, Direction::ToUnit, &[mask]) => {
            for (output, name) in OUTPUT_NAMES.into_iter().enumerate() {
                fields.add(name, Value::Flag(mask >> output & 1 == 1));
            }
        }
        (port::SET_OUTPUT, Direction::ToUnit, &[output @ 0..8, on, high, low]) => {
            match i16::from_be_bytes([high, low]) {
                ..=0 => fields.add(OUTPUT_NAMES[usize::from(output)], Value::Flag(on != 0)),
                delay => {
                    fields.add("output", Value::Integer(output.into()));
                    fields.add("on", Value::Flag(on != 0));
                    fields.real("delay", delay, TIME);
                }
            }
        }
        _ => fields.rest(payload),
    }
}

/// Decodes a housekeeping reply. It does not say which part it is, but each part has a unique length.
pub fn decode_housekeeping(payload: &[u8], fields: &mut Fields) {
    let Some(part) = HOUSEKEEPING_PARTS.iter().find(|part| part.len() == payload.len()) else {
        return fields.rest(payload);
    };
    let from =
        |offset: usize| offset.checked_sub(part.start).and_then(|start| payload.get(start..)).unwrap_or(&[]);
    let mut thousandths = |name, offset, dimension| {
        fields.stored(name, Stored::new(from(offset), Number::U16Be, 1e-3), dimension)
    };
    thousandths("battery.voltage", at::BATTERY_MILLIVOLTS, VOLTAGE);
    thousandths("solar.current", at::SOLAR_MILLIAMPS, CURRENT);
    thousandths("system.current", at::SYSTEM_MILLIAMPS, CURRENT);
    for (rail, name) in CURRENT_NAMES.into_iter().enumerate() {
        thousandths(name, at::OUTPUT_MILLIAMPS + 2 * rail, CURRENT);
    }
    for (output, name) in OUTPUT_NAMES.into_iter().enumerate() {
        fields.stored_flag(name, from(at::OUTPUT_STATES + output));
    }
    if let Some(&bytes) = from(at::WATCHDOG_SECONDS + 4).first_chunk() {
        fields.incidental("ground_watchdog", Value::Real(u32::from_be_bytes(bytes).into(), TIME.si()));
    }
    if let Some(&bytes) = from(at::BOOT_COUNT).first_chunk() {
        fields.incidental("boot_count", Value::Integer(u32::from_be_bytes(bytes)));
    }
    fields.stored("temperature", Stored::new(from(at::TEMPERATURES), Number::I16Be, 1.0), TEMPERATURE);
    if let Some(mode) = from(at::BATTERY_MODE).first().and_then(|&mode| BATTERY_MODES.get(usize::from(mode)))
    {
        fields.add("battery.mode", Value::Word(mode));
    }
}
