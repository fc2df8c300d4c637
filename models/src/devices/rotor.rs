//! What every reaction wheel has: a motor with a speed loop, a rotor, and friction.
//!
//! ```text
//! demand ──► motor torque ──► − friction ──► rotor speed, relative to the body ──► plant.wheel_momentum
//!        (torque, speed limits)
//! ```

use core::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use crate::quantity::*;
use crate::{Context, Mounting, Setup, Signal};

#[derive(Clone, Copy)]
pub enum Demand {
    Coast,
    Speed(f64),
    Torque(f64),
}

pub struct Rotor {
    pub inertia: f64,
    max_torque: f64,
    max_speed: f64,
    dry_friction: f64,
    viscous_friction: f64,
    response_time: f64,
    torque_constant: f64,
    resistance: f64,
    initial_speed: f64,
    initial_voltage: f64,

    pub speed: Signal,
    pub momentum: Signal,
    torque: Signal,
    pub current: Signal,
    pub voltage: Signal,
    extra_friction: Signal,
    seizure: Signal,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RotorState {
    /// The rotor's angle in turns, from 0 to 1.
    pub angle: f64,
    /// The speed as it was last published, to tell which of speed and momentum someone else has written.
    published_speed: f64,
}

impl Rotor {
    pub fn declare(unit: &mut Setup) -> Self {
        let axis = Mounting::read_axis(unit.params, "Spin axis in the body frame");
        let mut quantity =
            |key, default, dimension, range, doc| unit.params.quantity(key, default, dimension, range, doc);
        let rotor = Self {
            inertia: quantity("inertia", "5e-5 kg m^2", INERTIA, 1e-9..=100.0, "Rotor inertia"),
            max_torque: quantity(
                "max_torque",
                "2 mN m",
                TORQUE,
                1e-9..=100.0,
                "Most torque that the motor gives",
            ),
            max_speed: quantity(
                "max_speed",
                "6000 rpm",
                ANGULAR_RATE,
                0.1..=1e5,
                "The motor drives it no faster",
            ),
            dry_friction: quantity("dry_friction", "5 uN m", TORQUE, 0.0..=100.0, "Friction at any speed"),
            viscous_friction: quantity(
                "viscous_friction",
                "2e-8 N m s/rad",
                DAMPING,
                0.0..=1.0,
                "Friction per speed",
            ),
            response_time: quantity(
                "response_time",
                "20 ms",
                TIME,
                1e-6..=100.0,
                "Time constant of the speed loop",
            ),
            torque_constant: quantity(
                "torque_constant",
                "6 mN m/A",
                TORQUE_CONSTANT,
                1e-6..=100.0,
                "Of the motor",
            ),
            resistance: quantity("resistance", "4 ohm", RESISTANCE, 0.0..=1e3, "Of the motor's winding"),
            initial_speed: quantity("speed", "0 rpm", ANGULAR_RATE, -1e5..=1e5, "Speed at the start"),
            initial_voltage: quantity("voltage", "5 V", VOLTAGE, 0.0..=100.0, "Bus voltage that it reports"),

            speed: unit.real("speed", ANGULAR_RATE, "Rotor speed relative to the body"),
            momentum: unit.real("momentum", MOMENTUM, "Rotor momentum along the axis"),
            torque: unit.real("torque", TORQUE, "Net torque on the rotor; the body feels the opposite"),
            current: unit.real("current", CURRENT, "Motor current"),
            voltage: unit.real("voltage", VOLTAGE, "Bus voltage"),
            extra_friction: unit.failure("friction", 5e-4, TORQUE, "Failure: this much more dry friction"),
            seizure: unit.failure("seizure", 1.0, RATIO, "Failure: the rotor locks"),
        };
        unit.settable(rotor.speed, -1e5..=1e5);
        unit.settable(rotor.momentum, -1e7..=1e7);
        unit.settable(rotor.voltage, 0.0..=100.0);
        unit.feed_along(rotor.momentum, "plant.wheel_momentum", axis);
        rotor
    }

    pub fn start(&self, cx: &mut Context, state: &mut RotorState) {
        self.set_speed(cx, state, self.initial_speed);
        cx.set(self.voltage, self.initial_voltage);
    }

    pub fn step(&self, cx: &mut Context, state: &mut RotorState, demand: Demand, dt: f64) {
        let before = cx.get(self.speed);
        let motor = self.motor_torque(cx, demand, before, dt);
        // Friction can bring the rotor to rest but never turns it the other way.
        let driven = before + motor * dt / self.inertia;
        let braking = (self.coulomb_friction(cx) + self.viscous_friction * before.abs()) * dt / self.inertia;
        let is_held = driven.abs() <= braking || cx.get(self.seizure) != 0.0;
        let after = if is_held { 0.0 } else { driven - braking.copysign(driven) };

        self.set_speed(cx, state, after);
        cx.set(self.torque, self.inertia * (after - before) / dt);
        let angle = state.angle + (before + after) / 2.0 * dt / TAU;
        state.angle = angle - libm::floor(angle);

        let current = motor / self.torque_constant;
        cx.set(self.current, current);
        cx.draw(current * current * self.resistance + (motor * after).max(0.0));
    }

    pub fn adopt(&self, cx: &mut Context, state: &mut RotorState) {
        let (speed, momentum) = (cx.get(self.speed), cx.get(self.momentum));
        let has_new_momentum = speed == state.published_speed && momentum != self.inertia * speed;
        self.set_speed(cx, state, if has_new_momentum { momentum / self.inertia } else { speed });
        cx.set(self.momentum, if has_new_momentum { momentum } else { self.inertia * speed });
    }

    /// The torque that friction takes from a rotor turning at `speed`.
    fn friction(&self, cx: &Context, speed: f64) -> f64 {
        if speed == 0.0 {
            0.0
        } else {
            self.coulomb_friction(cx).copysign(speed) + self.viscous_friction * speed
        }
    }

    fn coulomb_friction(&self, cx: &Context) -> f64 {
        self.dry_friction + cx.get(self.extra_friction).max(0.0)
    }

    fn motor_torque(&self, cx: &Context, demand: Demand, speed: f64, dt: f64) -> f64 {
        let torque_to_reach = |goal: f64| {
            self.inertia * (goal - speed) / dt + self.friction(cx, if speed == 0.0 { goal } else { speed })
        };
        let wanted = match demand {
            Demand::Coast => 0.0,
            Demand::Speed(target) => {
                let error = target.clamp(-self.max_speed, self.max_speed) - speed;
                torque_to_reach(speed - error * libm::expm1(-dt / self.response_time))
            }
            Demand::Torque(torque) => {
                torque.min(torque_to_reach(self.max_speed)).max(torque_to_reach(-self.max_speed))
            }
        };
        wanted.clamp(-self.max_torque, self.max_torque)
    }

    fn set_speed(&self, cx: &mut Context, state: &mut RotorState, speed: f64) {
        state.published_speed = speed;
        cx.set(self.speed, speed);
        cx.set(self.momentum, self.inertia * speed);
    }
}
