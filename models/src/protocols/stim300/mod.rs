//! The datagrams and commands of the Safran STIM300. Every value is big endian.
//!
//! ```text
//! id | gyro | [accel] | [inclinometer] | [their temperatures] | [PPS or AUX] | counter | latency | CRC-32 | [CR LF]
//! ```
//!
//! Service Mode and Utility Mode speak in lines of text, and each line is a frame.

mod framer;

use alloc::boxed::Box;
use core::f64::consts::PI;
use core::fmt;

use crc::{Algorithm, CRC_8_SMBUS, CRC_32_MPEG_2, Crc};
use framer::TailFramer;
use serde::{Deserialize, Serialize};

use crate::quantity::{ACCELERATION, ANGLE, ANGULAR_RATE, Dimension, STANDARD_GRAVITY, TEMPERATURE, TIME};
use crate::{
    Address, Direction, FieldKind, Fields, Frame, Framer, Number, Protocol, Stored, Value, Vocabulary, Wire,
};

pub const RATE_LSB: f64 = PI / 180.0 / (1 << 14) as f64;
pub const ANGLE_LSB: f64 = PI / 180.0 / (1 << 21) as f64;
pub const INCLINOMETER_LSB: f64 = STANDARD_GRAVITY / (1 << 22) as f64;
pub const TEMPERATURE_LSB: f64 = 1.0 / 256.0;
pub const AUX_LSB: f64 = 5.0 / (1 << 24) as f64;

const MAX_DATAGRAM_LEN: usize = 63;
pub const MAX_LINE_LEN: usize = 2 * MAX_DATAGRAM_LEN;
pub const PROMPT: &[u8] = b">";
pub const BACKSPACE: u8 = 0x08;
const TERMINATION: &[u8] = b"\r\n";
/// Follows a datagram that must have no termination, although the bench file asks for one. It is not sent.
const NO_TERMINATION: &[u8] = &[0];

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_MPEG_2);
pub static UTILITY_CRC: Crc<u8> = Crc::<u8>::new(&Algorithm { init: 0xFF, check: 0xFB, ..CRC_8_SMBUS });

/// Writes text into a frame as Latin-1, which has the signs for degrees and for plus or minus.
pub struct Text<'a>(pub &'a mut Frame);

impl fmt::Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            self.0.put(&[character as u8]);
        }
        Ok(())
    }
}

/// A datagram that is sent at start-up or on request.
#[derive(Clone, Copy, PartialEq)]
pub struct Special {
    command: u8,
    name: &'static str,
    /// Its identifier without and with CR LF.
    pub ids: [u8; 2],
    length: usize,
}

pub const PART_NUMBER: Special =
    Special { command: b'N', name: "PART_NUMBER", ids: [0xB1, 0xB3], length: 20 };
pub const SERIAL_NUMBER: Special =
    Special { command: b'I', name: "SERIAL_NUMBER", ids: [0xB5, 0xB7], length: 20 };
pub const CONFIGURATION: Special =
    Special { command: b'C', name: "CONFIGURATION", ids: [0xBC, 0xBD], length: 26 };
pub const BIAS_TRIM_OFFSET: Special =
    Special { command: b'T', name: "BIAS_TRIM_OFFSET", ids: [0xD1, 0xD2], length: 40 };
pub const EXTENDED_ERROR: Special =
    Special { command: b'E', name: "EXTENDED_ERROR", ids: [0xBE, 0xBF], length: 21 };
const SPECIALS: [Special; 5] = [PART_NUMBER, SERIAL_NUMBER, CONFIGURATION, BIAS_TRIM_OFFSET, EXTENDED_ERROR];

impl Special {
    fn of_id(id: u8) -> Option<Self> {
        SPECIALS.into_iter().find(|special| special.ids.contains(&id))
    }
}

/// A command of Normal Mode.
#[derive(Clone, Copy)]
pub enum Command {
    Special(Special),
    Reset,
    ServiceMode,
    UtilityMode,
}

impl Command {
    /// The command that a line ends with.
    pub fn ending(line: &[u8]) -> Option<Self> {
        match line {
            _ if line.ends_with(b"SERVICEMODE\r") => Some(Self::ServiceMode),
            _ if line.ends_with(b"UTILITYMODE\r") => Some(Self::UtilityMode),
            [.., b'R', b'\r'] => Some(Self::Reset),
            &[.., letter, b'\r'] => {
                SPECIALS.into_iter().find(|special| special.command == letter).map(Self::Special)
            }
            _ => None,
        }
    }

    /// The command that is the whole of a frame.
    fn of_frame(frame: &[u8]) -> Option<Self> {
        Self::ending(frame).filter(|command| command.length() == frame.len())
    }

    /// With its CR.
    fn length(self) -> usize {
        match self {
            Self::Special(_) | Self::Reset => 2,
            Self::ServiceMode | Self::UtilityMode => self.name().len() + 1,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Special(special) => special.name,
            Self::Reset => "RESET",
            Self::ServiceMode => "SERVICEMODE",
            Self::UtilityMode => "UTILITYMODE",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Extra {
    Pps,
    Aux,
}

impl Extra {
    /// How commands name the eight datagrams without this input, and the eight with it.
    pub fn format_codes(self) -> &'static str {
        match self {
            Self::Pps => "01234567lmnpqrst",
            Self::Aux => "0123456789abcdef",
        }
    }
}

/// What a measurement datagram holds beside the gyro.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub accelerometer: bool,
    pub inclinometer: bool,
    pub temperature: bool,
    pub extra: Option<Extra>,
}

impl Content {
    pub fn of_id(id: u8) -> Option<Self> {
        let extra = match id {
            0x90..=0x94 | 0xA5..=0xA7 => None,
            0x98..=0x9C | 0xAD..=0xAF => Some(Extra::Aux),
            0xF0..=0xF7 => Some(Extra::Pps),
            _ => return None,
        };
        Some(Self::of_bits(id, extra))
    }

    /// From the low three bits of an identifier.
    pub fn of_bits(bits: u8, extra: Option<Extra>) -> Self {
        Self { accelerometer: bits & 1 != 0, inclinometer: bits & 2 != 0, temperature: bits & 4 != 0, extra }
    }

    pub fn bits(self) -> u8 {
        u8::from(self.accelerometer) | u8::from(self.inclinometer) << 1 | u8::from(self.temperature) << 2
    }

    pub fn id(self) -> u8 {
        let plain = if self.bits() <= 4 { 0x90 } else { 0xA0 };
        self.bits()
            | match self.extra {
                None => plain,
                Some(Extra::Aux) => plain | 0x08,
                Some(Extra::Pps) => 0xF0,
            }
    }

    pub fn sensors(self) -> usize {
        1 + usize::from(self.accelerometer) + usize::from(self.inclinometer)
    }

    pub fn length(self) -> usize {
        let per_sensor = if self.temperature { 17 } else { 10 };
        1 + self.sensors() * per_sensor + self.extra.map_or(0, |_| 4) + 3 + 4
    }
}

fn datagram_length(id: u8) -> Option<usize> {
    Content::of_id(id).map(Content::length).or_else(|| Some(Special::of_id(id)?.length))
}

/// The CRC covers zeros up to a multiple of four bytes, which are not sent.
fn checksum(body: &[u8]) -> [u8; 4] {
    let mut digest = CRC.digest();
    digest.update(body);
    digest.update(&[0; 3][..body.len().next_multiple_of(4) - body.len()]);
    digest.finalize().to_be_bytes()
}

/// The length of the datagram that a frame begins with, without any termination. `None` for text.
fn datagram_end(frame: &[u8]) -> Option<usize> {
    let length = datagram_length(*frame.first()?)?;
    Some(if matches!(frame.get(length..), Some(TERMINATION | NO_TERMINATION)) { length } else { frame.len() })
}

/// The settings that a reader needs, since a measurement datagram does not carry them.
#[derive(Clone, Copy)]
pub struct Stim300Protocol {
    pub crlf: bool,
    pub gyro_gives_angle: bool,
    pub accelerometer_lsb: f64,
}

impl Stim300Protocol {
    /// Appends the CRC. If a command has changed the termination from the bench file's, the frame then says so too.
    pub fn finish(&self, datagram: &mut Frame, crlf: bool) {
        let crc = checksum(datagram);
        datagram.put(&crc);
        if crlf != self.crlf {
            datagram.put(if crlf { TERMINATION } else { NO_TERMINATION });
        }
    }

    /// The fields, the size of a count and the dimension of the gyro, the accelerometer and the inclinometer.
    fn sensors(&self) -> [([&'static str; 3], f64, &'static Dimension); 3] {
        let gyro = match self.gyro_gives_angle {
            false => (["rate.x", "rate.y", "rate.z"], RATE_LSB, ANGULAR_RATE),
            true => (["angle.x", "angle.y", "angle.z"], ANGLE_LSB, ANGLE),
        };
        let accelerometer =
            (["acceleration.x", "acceleration.y", "acceleration.z"], self.accelerometer_lsb, ACCELERATION);
        let inclinometer =
            (["inclination.x", "inclination.y", "inclination.z"], INCLINOMETER_LSB, ACCELERATION);
        [gyro, accelerometer, inclinometer]
    }

    fn decode_measurement(&self, content: Content, mut body: &[u8], fields: &mut Fields) -> Option<()> {
        let [gyro, accelerometer, inclinometer] = self.sensors();
        let sensors = [
            Some(gyro),
            content.accelerometer.then_some(accelerometer),
            content.inclinometer.then_some(inclinometer),
        ];

        let mut status = 0;
        for (names, lsb, dimension) in sensors.into_iter().flatten() {
            let group = body.split_off(..10)?;
            for (name, bytes) in names.into_iter().zip(group.chunks(3)) {
                fields.stored(name, Stored::new(bytes, Number::I24Be, lsb), dimension);
            }
            status |= group[9];
        }
        if content.temperature {
            fields.stored("temperature", Stored::new(body, Number::I16Be, TEMPERATURE_LSB), TEMPERATURE);
        }
        let &[.., counter, high, low, _, _, _, _] = body else { return None };
        fields.add("status", Value::Code(status.into()));
        fields.incidental("counter", Value::Integer(counter.into()));
        fields
            .incidental("latency", Value::Real(f64::from(u16::from_be_bytes([high, low])) / 1e6, TIME.si()));
        Some(())
    }
}

impl Protocol for Stim300Protocol {
    fn framing(&self) -> &str {
        "stim300"
    }

    fn framer(&self, direction: Direction) -> Box<dyn Framer> {
        Box::new(TailFramer::new(direction))
    }

    fn encode(&self, frame: &[u8], direction: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        let (body, ending) = match datagram_end(frame).map(|end| frame.split_at(end)) {
            _ if direction == Direction::ToUnit => (frame, &[][..]),
            Some((datagram, NO_TERMINATION)) => (datagram, &[][..]),
            Some((datagram, [])) if self.crlf => (datagram, TERMINATION),
            _ => (frame, &[][..]),
        };
        wire(Wire::Bytes(Frame::from(body).put(ending)));
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        request.starts_with(b"$")
            || matches!(Command::of_frame(request), Some(Command::Special(_) | Command::UtilityMode))
    }

    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        match Command::of_frame(request) {
            Some(Command::Special(special)) => reply.first().is_some_and(|id| special.ids.contains(id)),
            _ => self.expects_reply(request) && reply.starts_with(b"#"),
        }
    }

    fn repair(&self, frame: &mut [u8], direction: Direction) {
        let end = datagram_end(frame).or((!framer::is_text(frame)).then_some(frame.len())).unwrap_or(0);
        if let (Direction::FromUnit, Some((body, crc))) = (direction, frame[..end].split_last_chunk_mut()) {
            *crc = checksum(body);
        }
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let Some((&first, body)) = frame[..datagram_end(frame).unwrap_or(frame.len())].split_first() else {
            return;
        };
        let text = Value::Text(frame.trim_ascii_end());
        if direction == Direction::ToUnit {
            fields
                .add("command", Command::of_frame(frame).map_or(text, |command| Value::Word(command.name())));
        } else if first.is_ascii() && framer::is_text(frame) {
            fields.add("text", text);
        } else if let Some(special) = Special::of_id(first) {
            fields.add("command", Value::Word(special.name));
            fields.rest(&body[..body.len().saturating_sub(4)]);
        } else {
            fields.add("id", Value::Code(first.into()));
            if Content::of_id(first)
                .and_then(|content| self.decode_measurement(content, body, fields))
                .is_none()
            {
                fields.rest(body);
            }
        }
    }

    fn vocabulary(&self, direction: Direction) -> Option<Vocabulary> {
        let mut known = Vocabulary::default();
        known.words("command", SPECIALS.map(|special| special.name));
        if direction == Direction::ToUnit {
            known
                .words(
                    "command",
                    [Command::Reset, Command::ServiceMode, Command::UtilityMode].map(Command::name),
                )
                .add(&["command"], FieldKind::Text);
            return Some(known);
        }
        for (names, _, dimension) in self.sensors() {
            known.reals(&names, dimension);
        }
        known
            .add(&["text"], FieldKind::Text)
            .integers(&["id", "status", "counter"])
            .reals(&["temperature"], TEMPERATURE)
            .reals(&["latency"], TIME);
        Some(known)
    }
}

#[cfg(test)]
mod tests;
