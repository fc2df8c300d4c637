//! A reaction wheel with the command set of the Sinclair RW4-12, and cubesat-sized defaults.
//!
//! ```text
//! NSP ──► mode, setpoint ──► motor torque ──► − friction ──► rotor speed ──► plant.wheel_momentum
//!                          (torque, speed limits)
//! ```
//!
//! Speed is relative to the body.

use alloc::sync::Arc;
use core::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use crate::protocols::nsp::{self, Message, Nsp};
use crate::protocols::nsp_wheel::{APPLICATION, Mode, decode_data, file, parse_control};
use crate::quantity::*;
use crate::{BusKind, Context, Frame, Intent, Link, Model, Mounting, Setup, Signal, Snapshot, Thermometer};

const BOOTLOADER_BANNER: &[u8] = b"Sinclair Interplanetary Bootloader 1.0.159 RW4-12 Reaction Wheel";
const APPLICATION_BANNER: &[u8] = b"Sinclair Interplanetary Application 1.0.159 RW4-12 Reaction Wheel";
const HALL_SEQUENCE: [f64; 6] = [1.0, 3.0, 2.0, 6.0, 4.0, 5.0];
const LOGIC_VOLTAGE: f64 = 3.3;

pub struct NspWheel {
    address: u8,
    inertia: f64,
    max_torque: f64,
    max_speed: f64,
    dry_friction: f64,
    viscous_friction: f64,
    response_time: f64,
    torque_constant: f64,
    resistance: f64,
    initial_speed: f64,
    initial_voltage: f64,

    in_application: Signal<bool>,
    mode: Signal<u32>,
    setpoint: Signal,
    speed: Signal,
    momentum: Signal,
    torque: Signal,
    current: Signal,
    voltage: Signal,
    temperature: Thermometer,
    extra_friction: Signal,
    seizure: Signal,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// Rotor angle in turns, from 0 to 1.
    angle: f64,
    /// The speed as it was last published, to tell which of speed and momentum someone else has written.
    speed: f64,
}

pub fn build(unit: &mut Setup) -> NspWheel {
    let mut address = 0;
    unit.link("port", &[BusKind::Uart], |params, _| {
        address = params.integer("address", "0x20", 1..=0xFF, "NSP address") as u8;
        (Arc::new(Nsp { decode_data }), Some(address.into()))
    });
    let electrical = unit.electrical("100 ms", "200 us", "0.25 W");
    let axis = Mounting::read_axis(unit.params, "Spin axis in the body frame");
    let p = &mut *unit.params;
    let wheel = NspWheel {
        address,
        inertia: p.quantity("inertia", "5e-5 kg m^2", INERTIA, 1e-9..=100.0, "Rotor inertia"),
        max_torque: p.quantity(
            "max_torque",
            "2 mN m",
            TORQUE,
            1e-9..=100.0,
            "Most torque that the motor gives",
        ),
        max_speed: p.quantity(
            "max_speed",
            "6000 rpm",
            ANGULAR_RATE,
            0.1..=1e5,
            "The motor drives it no faster",
        ),
        dry_friction: p.quantity("dry_friction", "5 uN m", TORQUE, 0.0..=100.0, "Friction at any speed"),
        viscous_friction: p.quantity(
            "viscous_friction",
            "2e-8 N m s/rad",
            DAMPING,
            0.0..=1.0,
            "Friction per speed",
        ),
        response_time: p.quantity(
            "response_time",
            "20 ms",
            TIME,
            1e-6..=100.0,
            "Time constant of the speed loop",
        ),
        torque_constant: p.quantity(
            "torque_constant",
            "6 mN m/A",
            TORQUE_CONSTANT,
            1e-6..=100.0,
            "Of the motor",
        ),
        resistance: p.quantity("resistance", "4 ohm", RESISTANCE, 0.0..=1e3, "Of the motor's winding"),
        initial_speed: p.quantity("speed", "0 rpm", ANGULAR_RATE, -1e5..=1e5, "Speed at the start"),
        initial_voltage: p.quantity("voltage", "5 V", VOLTAGE, 0.0..=100.0, "Bus voltage that it reports"),

        in_application: unit.flag("in_application", "Whether INIT has taken it out of the bootloader"),
        mode: unit.choice("mode", &Mode::NAMES, "Control mode"),
        setpoint: unit.real("setpoint", RATIO, "Last command: rad/s, N m s or N m, by mode"),
        speed: unit.real("speed", ANGULAR_RATE, "Rotor speed relative to the body"),
        momentum: unit.real("momentum", MOMENTUM, "Rotor momentum along the axis"),
        torque: unit.real("torque", TORQUE, "Net torque on the rotor; the body feels the opposite"),
        current: unit.real("current", CURRENT, "Motor current"),
        voltage: unit.real("voltage", VOLTAGE, "Bus voltage"),
        temperature: Thermometer::declare(unit, &electrical, "20 degC", -100.0..=200.0),
        extra_friction: unit.failure("friction", 5e-4, TORQUE, "Failure: this much more dry friction"),
        seizure: unit.failure("seizure", 1.0, RATIO, "Failure: the rotor locks"),
        state: State::default(),
    };
    unit.settable(wheel.speed, -1e5..=1e5);
    unit.settable(wheel.momentum, -1e7..=1e7);
    unit.settable(wheel.setpoint, -1e5..=1e5);
    unit.settable(wheel.voltage, 0.0..=100.0);
    unit.feed_along(wheel.momentum, "plant.wheel_momentum", axis);
    wheel
}

impl NspWheel {
    fn mode(&self, cx: &Context) -> Mode {
        Mode::ALL.get(cx.get(self.mode) as usize).copied().unwrap_or(Mode::Idle)
    }

    /// The torque that friction takes from a rotor turning at `speed`.
    fn friction(&self, cx: &Context, speed: f64) -> f64 {
        if speed == 0.0 { 0.0 } else { self.grip(cx).copysign(speed) + self.viscous_friction * speed }
    }

    fn grip(&self, cx: &Context) -> f64 {
        self.dry_friction + cx.get(self.extra_friction).max(0.0)
    }

    fn motor_torque(&self, cx: &Context, speed: f64, dt: f64) -> f64 {
        let torque_to_reach = |goal: f64| {
            self.inertia * (goal - speed) / dt + self.friction(cx, if speed == 0.0 { goal } else { speed })
        };
        let track = |target: f64| {
            let error = target.clamp(-self.max_speed, self.max_speed) - speed;
            torque_to_reach(speed - error * libm::expm1(-dt / self.response_time))
        };
        let setpoint = cx.get(self.setpoint);
        let wanted = match self.mode(cx) {
            Mode::Idle => 0.0,
            Mode::Speed => track(setpoint),
            Mode::Momentum => track(setpoint / self.inertia),
            Mode::Torque => {
                setpoint.min(torque_to_reach(self.max_speed)).max(torque_to_reach(-self.max_speed))
            }
        };
        wanted.clamp(-self.max_torque, self.max_torque)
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
            (nsp::READ_FILE, files @ [_, ..]) if in_application && files.len() * 6 <= nsp::MOST_DATA => {
                for &number in files {
                    self.read_file(cx, number, data)?;
                }
            }
            (nsp::WRITE_FILE, contents) if in_application => {
                let (mode, setpoint) = parse_control(contents).filter(|control| control.1.is_finite())?;
                cx.set(self.mode, mode as u32);
                cx.set(self.setpoint, setpoint.into());
                data.put(contents);
            }
            _ => return None,
        }
        Some(())
    }

    fn read_file(&self, cx: &Context, number: u8, data: &mut Frame) -> Option<()> {
        data.put(&[number]);
        let value = match number {
            file::CONTROL => {
                data.put(&[self.mode(cx).code()]);
                cx.reported(self.setpoint)
            }
            file::BUS_VOLTAGE => cx.reported(self.voltage),
            file::LOGIC_VOLTAGE => LOGIC_VOLTAGE,
            file::FIRST_TEMPERATURE..=file::LAST_TEMPERATURE => cx.reported(self.temperature.signal),
            file::SPEED => cx.reported(self.speed),
            file::MOMENTUM => cx.reported(self.momentum),
            file::HALL_STATE => HALL_SEQUENCE[(self.state.angle * 6.0) as usize % 6],
            file::MOTOR_CURRENT => cx.reported(self.current),
            file::INERTIA => self.inertia,
            _ => return None,
        };
        data.put(&(value as f32).to_le_bytes());
        Some(())
    }

    fn set_speed(&mut self, cx: &mut Context, speed: f64) {
        self.state.speed = speed;
        cx.set(self.speed, speed);
        cx.set(self.momentum, self.inertia * speed);
    }
}

impl Model for NspWheel {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.set_speed(cx, self.initial_speed);
        cx.set(self.voltage, self.initial_voltage);
        self.temperature.start(cx);
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.in_application, false);
        cx.set(self.mode, Mode::Idle as u32);
        cx.set(self.setpoint, 0.0);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.temperature.step(cx);
        let before = cx.get(self.speed);
        let motor = self.motor_torque(cx, before, dt);
        // Friction can bring the rotor to rest but never turns it the other way.
        let driven = before + motor * dt / self.inertia;
        let braking = (self.grip(cx) + self.viscous_friction * before.abs()) * dt / self.inertia;
        let is_held = driven.abs() <= braking || cx.get(self.seizure) != 0.0;
        let after = if is_held { 0.0 } else { driven - braking.copysign(driven) };

        self.set_speed(cx, after);
        cx.set(self.torque, self.inertia * (after - before) / dt);
        let angle = self.state.angle + (before + after) / 2.0 * dt / TAU;
        self.state.angle = angle - libm::floor(angle);

        let current = motor / self.torque_constant;
        cx.set(self.current, current);
        cx.draw(current * current * self.resistance + (motor * after).max(0.0));
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        let Some(request) = Message::parse(frame) else { return };
        let mut data = Frame::new();
        let outcome = self.execute(cx, &request, &mut data);
        if request.polls() {
            cx.reply(link, &request.reply(outcome.map(|()| &*data)));
        }
        if request.command() == nsp::INIT && request.data.is_empty() {
            cx.reboot_after_replying();
        }
    }

    fn adopt(&mut self, cx: &mut Context) {
        let (speed, momentum) = (cx.get(self.speed), cx.get(self.momentum));
        let has_new_momentum = speed == self.state.speed && momentum != self.inertia * speed;
        self.set_speed(cx, if has_new_momentum { momentum / self.inertia } else { speed });
        cx.set(self.momentum, if has_new_momentum { momentum } else { self.inertia * speed });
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
}
