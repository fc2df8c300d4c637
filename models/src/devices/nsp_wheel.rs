//! A reaction wheel with the command set of the Sinclair RW4-12, and cubesat-sized defaults.

use alloc::sync::Arc;
use core::array::from_fn;

use serde::{Deserialize, Serialize};

use super::nsp_memory::NspMemory;
use super::rotor::{Demand, Rotor, RotorState};
use crate::protocols::nsp::{self, Message, Nsp};
use crate::protocols::nsp_wheel::{APPLICATION, Mode, declare, decode_data, file, parse_control};
use crate::quantity::RATIO;
use crate::schema::OldState;
use crate::{
    BusKind, Context, Direction, Fields, Frame, Intent, Link, Model, Setup, Signal, Snapshot, Thermometer,
    Value,
};

const BOOTLOADER_BANNER: &[u8] = b"Sinclair Interplanetary Bootloader 1.0.159 RW4-12 Reaction Wheel";
const APPLICATION_BANNER: &[u8] = b"Sinclair Interplanetary Application 1.0.159 RW4-12 Reaction Wheel";
const HALL_SEQUENCE: [f64; 6] = [1.0, 3.0, 2.0, 6.0, 4.0, 5.0];
const LOGIC_VOLTAGE: f64 = 3.3;
const LAST_FILE: u8 = 0x7F;

pub struct NspWheel {
    address: u8,
    rotor: Rotor,

    in_application: Signal<bool>,
    mode: Signal<u32>,
    setpoint: Signal,
    temperature: Thermometer,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    rotor: RotorState,
    memory: NspMemory,
}

/// Where a file's four bytes are in the EDAC memory.
fn file_address(number: u8) -> u16 {
    4 * u16::from(number)
}

pub fn build(unit: &mut Setup) -> NspWheel {
    let mut address = 0;
    unit.link("port", &[BusKind::Uart], |params, _| {
        address = params.integer("address", "0x20", 1..=0xFF, "NSP address") as u8;
        (Arc::new(Nsp { commands: &[], decode_data, declare }), Some(address.into()))
    });
    let electrical = unit.electrical("100 ms", "200 us", "0.25 W");
    unit.reports(&["setpoint", "speed", "momentum", "current", "voltage", "temperature"]);
    let wheel = NspWheel {
        address,

        in_application: unit.flag("in_application", "Whether INIT has taken it out of the bootloader"),
        mode: unit.choice("mode", &Mode::NAMES, "Control mode"),
        setpoint: unit.real("setpoint", RATIO, "Last command: rad/s, N m s or N m, by mode"),
        rotor: Rotor::declare(unit),
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        state: State::default(),
    };
    unit.settable(wheel.setpoint, -1e5..=1e5);
    wheel
}

impl NspWheel {
    fn mode(&self, cx: &Context) -> Mode {
        Mode::ALL.get(cx.get(self.mode) as usize).copied().unwrap_or(Mode::Idle)
    }

    /// Carries out a request and fills in the reply's data. `None` is a refusal.
    fn execute(&mut self, cx: &mut Context, request: &Message, data: &mut Frame) -> Option<()> {
        let in_application = cx.get(self.in_application);
        match (request.command(), request.data) {
            (nsp::PING, _) => {
                data.put(if in_application { APPLICATION_BANNER } else { BOOTLOADER_BANNER });
            }
            (nsp::INIT, []) => {}
            (nsp::INIT, start) if start == APPLICATION.to_le_bytes() => {
                cx.set(self.in_application, true);
                data.put(start);
            }
            (nsp::READ_FILE, files @ [_, ..]) if in_application && files.len() * 6 <= nsp::MAX_DATA_LEN => {
                for &number in files {
                    self.read_file(cx, number, data)?;
                }
            }
            (nsp::WRITE_FILE, &[number @ 1..=LAST_FILE, a, b, c, d]) if in_application => {
                cx.report_unmodelled("writing file", Some(number.into()));
                self.state.memory.write_edac(file_address(number), &[a, b, c, d]);
                data.put(request.data);
            }
            (nsp::WRITE_FILE, contents) if in_application => {
                let (mode, setpoint) = parse_control(contents).filter(|control| control.1.is_finite())?;
                cx.set(self.mode, mode as u32);
                cx.set(self.setpoint, setpoint.into());
                data.put(contents);
            }
            (nsp::READ_EDAC | nsp::WRITE_EDAC, _) if !in_application => return None,
            _ => self.state.memory.serve(cx, request, data)?,
        }
        Some(())
    }

    fn read_file(&self, cx: &mut Context, number: u8, data: &mut Frame) -> Option<()> {
        data.put(&[number]);
        let written = || from_fn(|index| self.state.memory.edac(file_address(number) + index as u16));
        let value = match number {
            file::CONTROL => {
                data.put(&[self.mode(cx).code()]);
                cx.reported(self.setpoint)
            }
            file::BUS_VOLTAGE => cx.reported(self.rotor.voltage),
            file::LOGIC_VOLTAGE => LOGIC_VOLTAGE,
            file::FIRST_TEMPERATURE..=file::LAST_TEMPERATURE => cx.reported(self.temperature.signal),
            file::SPEED => cx.reported(self.rotor.speed),
            file::MOMENTUM => cx.reported(self.rotor.momentum),
            file::HALL_STATE => HALL_SEQUENCE[(self.state.rotor.angle * 6.0) as usize % 6],
            file::MOTOR_CURRENT => cx.reported(self.rotor.current),
            file::INERTIA if written() == [None; 4] => self.rotor.inertia,
            _ if number <= LAST_FILE => {
                cx.report_unmodelled("file", Some(number.into()));
                data.put(&written().map(Option::unwrap_or_default));
                return Some(());
            }
            _ => return None,
        };
        data.put(&(value as f32).to_le_bytes());
        Some(())
    }
}

impl Model for NspWheel {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn migrate(&self, old: &mut OldState) {
        if old.version < 2 {
            old.state.insert("rotor", old.state.clone());
        }
    }

    fn start(&mut self, cx: &mut Context) {
        self.rotor.start(cx, &mut self.state.rotor);
        self.temperature.start(cx);
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.in_application, false);
        cx.set(self.mode, Mode::Idle as u32);
        cx.set(self.setpoint, 0.0);
        self.state.memory.clear();
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        let demand = match (self.mode(cx), cx.get(self.setpoint)) {
            (Mode::Idle, _) => Demand::Coast,
            (Mode::Speed, speed) => Demand::Speed(speed),
            (Mode::Momentum, momentum) => Demand::Speed(momentum / self.rotor.inertia),
            (Mode::Torque, torque) => Demand::Torque(torque),
        };
        self.rotor.step(cx, &mut self.state.rotor, demand, dt);
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        let Some(request) = Message::parse(frame) else { return };
        let mut data = Frame::new();
        let outcome = self.execute(cx, &request, &mut data);
        request.conclude(cx, link, outcome.map(|()| &*data));
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.rotor.adopt(cx, &mut self.state.rotor);
        if !cx.is_running() {
            self.halt(cx);
        }
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        let (mode, setpoint) = match intent {
            Intent::Match if cx.get(self.in_application) => {
                cx.send(link, &nsp::request(self.address, nsp::INIT, &APPLICATION.to_le_bytes()));
                (self.mode(cx), cx.get(self.setpoint) as f32)
            }
            _ => (Mode::Idle, 0.0),
        };
        let [a, b, c, d] = setpoint.to_le_bytes();
        cx.send(
            link,
            &nsp::request(self.address, nsp::WRITE_FILE, &[file::CONTROL, mode.code(), a, b, c, d]),
        );
    }

    /// The bootloader refuses every file, but drives no motor. Its banner shows which is running.
    fn read_real(&self, cx: &mut Context, link: Link, _: Intent, was_refused: bool) {
        cx.send(link, &nsp::request(self.address, nsp::READ_FILE, &[file::CONTROL]));
        if was_refused {
            cx.send(link, &nsp::request(self.address, nsp::PING, &[]));
        }
    }

    fn infer_real(&self, frame: &[u8], direction: Direction, fields: &mut Fields) {
        let Some(message) = Message::parse(frame) else { return };
        match (direction, message.command()) {
            (Direction::ToUnit, nsp::INIT) => fields.add("in_application", Value::Flag(true)),
            (Direction::FromUnit, nsp::READ_FILE) => {
                if let (&[file::CONTROL, code, ..], None) = (message.data, parse_control(message.data)) {
                    fields.add("mode", Value::Code(code.into()));
                }
            }
            (Direction::FromUnit, nsp::PING)
                if message.data.windows(10).any(|word| word == b"Bootloader") =>
            {
                fields.add("in_application", Value::Flag(false));
                fields.add("mode", Value::Word(Mode::NAMES[Mode::Idle as usize]));
                fields.real("setpoint", 0.0, RATIO);
            }
            _ => {}
        }
    }
}
