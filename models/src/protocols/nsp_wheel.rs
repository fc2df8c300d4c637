//! The files and control modes of the RW4-12 reaction wheel.

use super::nsp::{Message, READ_FILE, WRITE_FILE};
use crate::quantity::{
    ANGULAR_RATE, CURRENT, Dimension, INERTIA, MOMENTUM, RATIO, TEMPERATURE, TORQUE, VOLTAGE,
};
use crate::{Direction, Fields, Number, Stored, Value, Vocabulary};

/// INIT with this address leaves the bootloader.
pub const APPLICATION: u32 = 0x2005_0000;

pub mod file {
    pub const CONTROL: u8 = 0x00;
    pub const BUS_VOLTAGE: u8 = 0x03;
    pub const LOGIC_VOLTAGE: u8 = 0x08;
    pub const FIRST_TEMPERATURE: u8 = 0x10;
    pub const LAST_TEMPERATURE: u8 = 0x13;
    pub const SPEED: u8 = 0x15;
    pub const MOMENTUM: u8 = 0x16;
    pub const HALL_STATE: u8 = 0x1B;
    pub const MOTOR_CURRENT: u8 = 0x1F;
    pub const INERTIA: u8 = 0x28;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Idle,
    Speed,
    Momentum,
    Torque,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Idle, Self::Speed, Self::Momentum, Self::Torque];
    pub const NAMES: [&str; 4] = ["idle", "speed", "momentum", "torque"];

    pub fn code(self) -> u8 {
        [0x00, 0x03, 0x11, 0x12][self as usize]
    }

    fn setpoint_dimension(self) -> &'static Dimension {
        [RATIO, ANGULAR_RATE, MOMENTUM, TORQUE][self as usize]
    }
}

/// The mode and setpoint in the contents of the control file.
pub fn parse_control(data: &[u8]) -> Option<(Mode, f32)> {
    let &[file::CONTROL, code, a, b, c, d] = data else { return None };
    Some((Mode::ALL.into_iter().find(|mode| mode.code() == code)?, f32::from_le_bytes([a, b, c, d])))
}

fn telemetry(number: u8) -> Option<(&'static str, &'static Dimension)> {
    Some(match number {
        file::BUS_VOLTAGE => ("voltage", VOLTAGE),
        file::LOGIC_VOLTAGE => ("logic_voltage", VOLTAGE),
        file::FIRST_TEMPERATURE..=file::LAST_TEMPERATURE => ("temperature", TEMPERATURE),
        file::SPEED => ("speed", ANGULAR_RATE),
        file::MOMENTUM => ("momentum", MOMENTUM),
        file::HALL_STATE => ("hall_state", RATIO),
        file::MOTOR_CURRENT => ("current", CURRENT),
        file::INERTIA => ("inertia", INERTIA),
        _ => return None,
    })
}

pub fn declare(direction: Direction, known: &mut Vocabulary) {
    let files = || (0..=u8::MAX).filter_map(|number| Some((number, telemetry(number)?)));
    match direction {
        Direction::ToUnit => known.codes("file", files().map(|(number, (name, _))| (number, name))),
        Direction::FromUnit => known.flags(&["in_application"]),
    };
    known.words("mode", Mode::NAMES);
    for mode in Mode::ALL {
        known.reals(&["setpoint"], mode.setpoint_dimension());
    }
    for (_, (name, dimension)) in files() {
        known.reals(&[name], dimension);
    }
}

pub fn decode_data(message: &Message, direction: Direction, fields: &mut Fields) {
    let mut data = message.data;
    match (message.command(), direction) {
        (READ_FILE, Direction::ToUnit) => {
            for &number in core::mem::take(&mut data) {
                fields.add(
                    "file",
                    telemetry(number).map_or(Value::Code(number.into()), |file| Value::Word(file.0)),
                );
            }
        }
        (READ_FILE | WRITE_FILE, _) => {
            if direction == Direction::FromUnit {
                // Only the application serves files, so this reply shows that it is running.
                fields.incidental("in_application", Value::Flag(true));
            }
            while let Some(rest) = decode_file(data, fields) {
                data = rest;
            }
        }
        _ => {}
    }
    fields.rest(data);
}

/// Decodes the file at the front of `data`, and returns what follows it.
fn decode_file<'a>(data: &'a [u8], fields: &mut Fields) -> Option<&'a [u8]> {
    if let Some((mode, setpoint)) = data.get(..6).and_then(parse_control) {
        fields.add("mode", Value::Word(Mode::NAMES[mode as usize]));
        fields.real("setpoint", setpoint, mode.setpoint_dimension());
        return Some(&data[6..]);
    }
    let &[number, _, _, _, _, ref rest @ ..] = data else { return None };
    let (name, dimension) = telemetry(number)?;
    match Stored::new(&data[1..], Number::F32Le, 1.0) {
        Some(state) if number == file::HALL_STATE => fields.incidental(name, Value::Real(state.read(), "")),
        stored => fields.stored(name, stored, dimension),
    }
    Some(rest)
}
