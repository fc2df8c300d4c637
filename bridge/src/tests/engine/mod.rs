//! The engine in virtual time, built from bench files as users write them.

mod baud;
mod buses;
mod canopen_node;
mod conformance;
mod device_files;
mod drivers;
mod environment;
mod faults;
mod lines;
mod parts;
mod physics;
pub mod purity;
mod swapping;
mod timing;
mod units;
mod unruly_wheel;

use std::time::Duration;

use flatbridge_engine::{Command, Drive, Engine, Output, PortId, SnapshotBuffer, UnitId, View};
use flatbridge_files::Source;
use flatbridge_models::{CanFrame, Registry, Time, Wire};

use crate::config::Bench;

const CUBESAT: &str = include_str!("../../../../config/cubesat.toml");

/// A wheel at 0x20 on port 0. Lines added after it go to the wheel.
const WHEEL: &str = "[ports.wheels]\nkind = 'uart'\n[units.wheel]\nmodel = 'nsp-wheel'\nport = 'wheels'\n";
/// An IMU on port 0. Lines added after it go to the IMU.
const IMU: &str = "[ports.imu]\nkind = 'uart'\nbaud = 1843200\npacing = false\n[units.imu]\nmodel = 'stim300'\nport = 'imu'\n";

const PING: &[u8] = &[0xC0, 0x20, 0x11, 0x80, 0x49, 0x32, 0xC0];

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn engine(bench: &str) -> Engine {
    Bench::parse(&Source::new("test.toml", bench), &Default::default(), &Registry::built_in())
        .unwrap_or_else(|invalid| panic!("{invalid}"))
        .engine
}

/// An NSP request from 0x11 with the poll bit.
fn nsp(address: u8, command: u8, data: &[u8]) -> Vec<u8> {
    nsp_between(address, 0x11, command, data)
}

fn nsp_between(to: u8, from: u8, command: u8, data: &[u8]) -> Vec<u8> {
    let mut message = [&[to, from, 0x80 | command], data].concat();
    let shift = |crc: u16, _| (crc >> 1) ^ (0x8408 * (crc & 1));
    message.extend(
        message.iter().fold(0xFFFF, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift)).to_le_bytes(),
    );
    let escaped = message.into_iter().flat_map(|byte| match byte {
        0xC0 => vec![0xDB, 0xDC],
        0xDB => vec![0xDB, 0xDD],
        plain => vec![plain],
    });
    [0xC0].into_iter().chain(escaped).chain([0xC0]).collect()
}

fn wheel_init(address: u8) -> Vec<u8> {
    nsp(address, 0x01, &0x2005_0000u32.to_le_bytes())
}

const SPEED: u8 = 0x03;
const MOMENTUM: u8 = 0x11;
const TORQUE: u8 = 0x12;

fn wheel_command(address: u8, mode: u8, setpoint: f32) -> Vec<u8> {
    nsp(address, 0x08, &[&[0, mode], &setpoint.to_le_bytes()[..]].concat())
}

/// A CSP version 1 request from node 1 to node 2, with up to two bytes of payload.
fn csp(port: u8, payload: &[u8]) -> CanFrame {
    let header = (0x8220_2000 | u32::from(port) << 14).to_be_bytes();
    let data = header.into_iter().chain([0, payload.len() as u8]).chain(payload.iter().copied()).collect();
    CanFrame { id: 0x0110_0000, extended: true, data, ..CanFrame::default() }
}

/// All that was transmitted: the port, and the bytes or a CAN frame's id and data.
#[derive(Debug, Default, PartialEq)]
struct Sent(Vec<(usize, Vec<u8>)>);

impl Output for Sent {
    fn drive(&mut self, port: PortId, drive: Drive, _: Time) {
        self.0.push((port.0, vec![drive as u8]));
    }

    fn transmit(&mut self, port: PortId, wire: Wire) {
        self.0.push(match wire {
            Wire::Bytes(bytes) => (port.0, bytes.to_vec()),
            Wire::Can(frame) => (port.0, [&frame.id.to_be_bytes()[..], &frame.data].concat()),
        });
    }
}

struct Rig {
    engine: Engine,
    sent: Sent,
}

impl Rig {
    fn new(bench: &str) -> Self {
        Self { engine: engine(bench), sent: Sent::default() }
    }

    /// A bench whose wheel at 0x20 on port 0 takes commands.
    fn with_started_wheel(bench: &str) -> Self {
        let mut rig = Self::new(bench);
        rig.wait(ms(200)).write(0, &wheel_init(0x20)).wait(ms(100)).take(0);
        rig
    }

    fn wait(&mut self, span: Duration) -> &mut Self {
        self.until(self.engine.now() + span)
    }

    fn until(&mut self, time: Time) -> &mut Self {
        self.engine.advance(time, &mut self.sent);
        self
    }

    fn write(&mut self, port: usize, bytes: &[u8]) -> &mut Self {
        self.engine.receive(PortId(port), Wire::Bytes(bytes), &mut self.sent);
        self
    }

    fn write_can(&mut self, port: usize, frame: &CanFrame) -> &mut Self {
        self.engine.receive(PortId(port), Wire::Can(frame), &mut self.sent);
        self
    }

    /// The pieces that a port has sent since the last time.
    fn take(&mut self, port: usize) -> Vec<Vec<u8>> {
        self.sent.0.extract_if(.., |wire| wire.0 == port).map(|wire| wire.1).collect()
    }

    fn get(&self, name: &str) -> f64 {
        self.engine.get(self.engine.layout().find_signal(name).unwrap_or_else(|| panic!("no signal {name}")))
    }

    fn vector(&self, name: &str) -> [f64; 3] {
        ["x", "y", "z"].map(|axis| self.get(&format!("{name}.{axis}")))
    }

    fn length(&self, name: &str) -> f64 {
        self.vector(name).iter().map(|part| part * part).sum::<f64>().sqrt()
    }

    fn set(&mut self, name: &str, value: f64) -> &mut Self {
        let signal = self.engine.layout().find_signal(name).unwrap();
        self.engine.execute(Command::Set(signal, value), &mut self.sent).ok();
        self
    }

    fn view(&self) -> View {
        let mut view = View::new(self.engine.layout());
        self.engine.observe(&mut view);
        view
    }
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not within {tolerance} of {expected}");
}
