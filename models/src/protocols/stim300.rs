//! The datagrams and commands of the Safran STIM300. Every value is big endian.
//!
//! ```text
//! id | gyro | [accel] | [inclinometer] | [their temperatures] | [PPS or AUX] | counter | latency | CRC-32 | [CR LF]
//! ```

use alloc::boxed::Box;
use core::f64::consts::PI;

use crc::{CRC_32_MPEG_2, Crc};
use serde::{Deserialize, Serialize};

use crate::quantity::{ACCELERATION, ANGLE, ANGULAR_RATE, Dimension, STANDARD_GRAVITY, TEMPERATURE, TIME};
use crate::{
    Address, Damage, Direction, FieldKind, Fields, Frame, Framer, Number, Protocol, Stored, Value,
    Vocabulary, Wire,
};

pub const RATE_LSB: f64 = PI / 180.0 / (1 << 14) as f64;
pub const ANGLE_LSB: f64 = PI / 180.0 / (1 << 21) as f64;
pub const INCLINOMETER_LSB: f64 = STANDARD_GRAVITY / (1 << 22) as f64;
pub const TEMPERATURE_LSB: f64 = 1.0 / 256.0;
pub const AUX_LSB: f64 = 5.0 / (1 << 24) as f64;

const MAX_DATAGRAM_LEN: usize = 63;
const RESET: u8 = b'R';

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_MPEG_2);

/// A datagram that is sent at start-up and on request.
#[derive(Clone, Copy)]
pub struct Special {
    pub command: u8,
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
pub const SPECIALS: [Special; 3] = [PART_NUMBER, SERIAL_NUMBER, CONFIGURATION];

impl Special {
    fn of_id(id: u8) -> Option<Self> {
        SPECIALS.into_iter().find(|special| special.ids.contains(&id))
    }

    fn of_command(command: u8) -> Option<Self> {
        SPECIALS.into_iter().find(|special| special.command == command)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extra {
    Pps,
    Aux,
}

/// What a measurement datagram holds beside the gyro.
#[derive(Clone, Copy, Debug)]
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
        Some(Self { accelerometer: id & 1 != 0, inclinometer: id & 2 != 0, temperature: id & 4 != 0, extra })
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

pub fn append_crc(datagram: &mut Frame) {
    let crc = checksum(datagram);
    datagram.put(&crc);
}

/// Finds frames by how they end, so that noise before one neither hides nor delays it.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Stim300Framer")]
struct TailFramer {
    direction: Direction,
    recent: heapless::Vec<u8, { 2 * MAX_DATAGRAM_LEN }>,
}

impl TailFramer {
    /// Where the frame starts that the latest byte completes.
    fn frame_start(&self) -> Option<usize> {
        let length = self.recent.len();
        match (self.direction, &self.recent[..]) {
            (Direction::ToUnit, &[.., command, b'\r']) => {
                (command == RESET || Special::of_command(command).is_some()).then(|| length - 2)
            }
            (Direction::ToUnit, _) => None,
            (Direction::FromUnit, recent) => (0..length).find(|&start| {
                datagram_length(recent[start]) == Some(length - start)
                    && recent[start..].split_last_chunk().is_some_and(|(body, crc)| checksum(body) == *crc)
            }),
        }
    }
}

fn noise_damage(noise: &[u8]) -> Damage {
    if datagram_length(noise[0]) == Some(noise.len()) { Damage::Checksum } else { Damage::Malformed }
}

impl Framer for TailFramer {
    fn feed(&mut self, wire: Wire, found: &mut dyn FnMut(&[u8], Option<Damage>)) -> bool {
        let Wire::Bytes(bytes) = wire else { return false };
        for &byte in bytes {
            if self.recent.is_empty() && matches!(byte, b'\r' | b'\n') {
                continue;
            }
            if self.recent.is_full() {
                found(&self.recent[..MAX_DATAGRAM_LEN], Some(Damage::Malformed));
                self.recent.drain(..MAX_DATAGRAM_LEN);
            }
            self.recent.push(byte).ok();
            let ends_line = self.direction == Direction::ToUnit && byte == b'\r';
            if let Some(start) = self.frame_start().or(ends_line.then_some(self.recent.len())) {
                let (noise, frame) = self.recent.split_at(start);
                if !noise.is_empty() {
                    found(noise, Some(noise_damage(noise)));
                }
                if !frame.is_empty() {
                    found(frame, None);
                }
                self.recent.clear();
            }
        }
        true
    }
}

/// The settings that a reader needs, since a measurement datagram does not carry them.
#[derive(Clone, Copy)]
pub struct Stim300Protocol {
    pub crlf: bool,
    pub gyro_gives_angle: bool,
    pub accelerometer_lsb: f64,
}

impl Stim300Protocol {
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
        Box::new(TailFramer { direction, recent: heapless::Vec::new() })
    }

    fn encode(&self, frame: &[u8], direction: Direction, _: u64, wire: &mut dyn FnMut(Wire)) {
        let ending: &[u8] = if self.crlf && direction == Direction::FromUnit { b"\r\n" } else { b"" };
        wire(Wire::Bytes(Frame::from(frame).put(ending)));
    }

    fn address(&self, _: &[u8], _: Direction) -> Address {
        Address::Everyone
    }

    fn expects_reply(&self, request: &[u8]) -> bool {
        request.first().is_some_and(|&command| Special::of_command(command).is_some())
    }

    fn answers(&self, request: &[u8], reply: &[u8]) -> bool {
        reply
            .first()
            .and_then(|&id| Special::of_id(id))
            .is_some_and(|special| request.starts_with(&[special.command]))
    }

    fn repair(&self, frame: &mut [u8], direction: Direction) {
        if let (Direction::FromUnit, Some((body, crc))) = (direction, frame.split_last_chunk_mut()) {
            *crc = checksum(body);
        }
    }

    fn decode(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let Some((&first, body)) = frame.split_first() else { return };
        if direction == Direction::ToUnit {
            let name = Special::of_command(first)
                .map(|special| special.name)
                .or((first == RESET).then_some("RESET"));
            fields.add("command", name.map_or(Value::Text(frame), Value::Word));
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
            known.words("command", ["RESET"]).add(&["command"], FieldKind::Text);
            return Some(known);
        }
        for (names, _, dimension) in self.sensors() {
            known.reals(&names, dimension);
        }
        known
            .integers(&["id", "status", "counter"])
            .reals(&["temperature"], TEMPERATURE)
            .reals(&["latency"], TIME);
        Some(known)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{field, hex, seeded, split};

    /// (1, -2, 0.5) °/s and (0, 0, 1) g, as pystim300 encodes them.
    const DATAGRAM: &str =
        "91 00 40 00 FF 80 00 00 20 00 00 00 00 00 00 00 00 08 00 00 00 10 01 F4 44 F9 F8 72";
    const PROTOCOL: Stim300Protocol = Stim300Protocol {
        crlf: false,
        gyro_gives_angle: false,
        accelerometer_lsb: STANDARD_GRAVITY / (1 << 19) as f64,
    };

    fn last_frame(direction: Direction, bytes: &[u8], chunk: usize) -> Option<Vec<u8>> {
        split(&mut *PROTOCOL.framer(direction), bytes.chunks(chunk).map(Wire::Bytes)).0.pop()
    }

    #[test]
    fn decodes_the_vector() {
        let value = |name| field(&PROTOCOL, &hex(DATAGRAM), Direction::FromUnit, name).unwrap();
        assert!((value("rate.y").to_degrees() + 2.0).abs() < 1e-12);
        assert_eq!(
            [value("acceleration.z"), value("counter"), value("latency")],
            [STANDARD_GRAVITY, 16.0, 500e-6]
        );
    }

    #[test]
    fn repair_restores_the_checksum() {
        let mut datagram = hex(DATAGRAM);
        datagram[27] ^= 1;
        PROTOCOL.repair(&mut datagram, Direction::FromUnit);
        assert_eq!(datagram, hex(DATAGRAM));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn noise_or_a_lost_byte_never_costs_the_next_frame(
            noise in vec(any::<u8>(), 0..400), lost in 0..28usize, chunk in 1..40usize,
        ) {
            let mut maimed = hex(DATAGRAM);
            maimed.remove(lost);
            for before in [noise, maimed] {
                for (direction, frame) in [(Direction::FromUnit, hex(DATAGRAM)), (Direction::ToUnit, b"C\r".to_vec())] {
                    prop_assert_eq!(last_frame(direction, &[&before[..], &frame].concat(), chunk), Some(frame));
                }
            }
        }
    }
}
