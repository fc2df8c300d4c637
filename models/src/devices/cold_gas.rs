//! A tank of cold gas, and the thrusters that draw on it.
//!
//! ```text
//! tank: pressure = k × mass ──► thruster: thrust = area × pressure while the valve is open ──► plant.impulse
//!          ▲                                 │
//!          └─── spent = impulse / exhaust speed, one tick later
//! ```
//!
//! Thrust is integrated between the valve's edges, so a pulse is as long as it was on the wire, whatever the tick.

use alloc::format;

use glam::DVec3;
use serde::{Deserialize, Serialize};

use crate::quantity::*;
use crate::{Context, Input, Model, Mounting, Setup, Signal, Snapshot, Time};

pub struct Tank {
    initial_mass: f64,
    pressure_per_mass: f64,

    mass: Signal,
    pressure: Signal,
    spent: Signal,
    leak: Signal,

    /// `spent` at the last step.
    state: f64,
}

pub fn build_tank(unit: &mut Setup) -> Tank {
    let p = &mut *unit.params;
    let tank = Tank {
        initial_mass: p.quantity("mass", "1 kg", MASS, 0.0..=1e5, "Gas at the start"),
        pressure_per_mass: p.quantity(
            "pressure_per_mass",
            "1e5 Pa/kg",
            PRESSURE_PER_MASS,
            0.0..=1e12,
            "Of the gas",
        ),

        mass: unit.real("mass", MASS, "Gas that is left"),
        pressure: unit.real("pressure", PRESSURE, "Its pressure"),
        spent: unit.real("spent", MASS, "Running total that its thrusters have used"),
        leak: unit.failure("leak", 1e-3, MASS_FLOW, "Failure: gas escapes at this rate, with no thrust"),
        state: 0.0,
    };
    unit.settable(tank.mass, 0.0..=1e5);
    unit.delayed_sum(tank.spent);
    unit.feed(tank.mass, "plant.propellant", 1.0);
    tank
}

impl Model for Tank {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        cx.set(self.mass, self.initial_mass);
        self.adopt(cx);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        let drawn = cx.get(self.spent) - core::mem::replace(&mut self.state, cx.get(self.spent));
        cx.set(self.mass, (cx.get(self.mass) - drawn - cx.get(self.leak).max(0.0) * dt).max(0.0));
        self.adopt(cx);
    }

    fn adopt(&mut self, cx: &mut Context) {
        cx.set(self.pressure, self.pressure_per_mass * cx.get(self.mass));
    }
}

pub struct Thruster {
    area: f64,
    exhaust_speed: f64,
    valve_power: f64,
    valve: Input<bool>,
    pressure: Input,

    open: Signal<bool>,
    thrust: Signal,
    impulse: Signal,
    stuck_open: Signal,
    stuck_closed: Signal,
    leak: Signal,

    state: Valve,
}

#[derive(Default, Serialize, Deserialize)]
struct Valve {
    is_commanded: bool,
    integrated_until: Time,
}

pub fn build_thruster(unit: &mut Setup) -> Thruster {
    unit.electrical("0 s", "0 s", "0 W");
    let p = &mut *unit.params;
    let tank = p.text_or("tank", "tank", "The tank that it draws on");
    let axis = DVec3::from(Mounting::read_axis(p, "The way that it pushes the body"));
    let arm = DVec3::from(p.array("position", "[0, 0, 0]", LENGTH, -1e3..=1e3, "From the centre of mass"));
    let thruster = Thruster {
        area: p.quantity("area", "1.2345e-6 m^2", AREA, 0.0..=1.0, "Thrust per pressure"),
        exhaust_speed: p.quantity("exhaust_speed", "300 m/s", SPEED, 1.0..=1e5, "Impulse per mass"),
        valve_power: p.quantity("valve_power", "1 W", POWER, 0.0..=1e3, "Drawn while it is commanded open"),
        valve: unit.line("valve", "The line that opens it, such as a GPIO input"),
        pressure: unit.input_chosen("tank", &format!("{tank}.pressure"), PRESSURE),

        open: unit.flag("open", "Whether the valve is open"),
        thrust: unit.real("thrust", FORCE, "Its thrust"),
        impulse: unit.real("impulse", IMPULSE, "Running total of that"),
        stuck_open: unit.failure("stuck_open", 1.0, RATIO, "Failure: the valve will not close"),
        stuck_closed: unit.failure("stuck_closed", 1.0, RATIO, "Failure: the valve will not open"),
        leak: unit.failure("leak", 0.01, RATIO, "Failure: this share of the flow passes the closed valve"),
        state: Valve::default(),
    };
    unit.feed_chosen("tank", thruster.impulse, &format!("{tank}.spent"), 1.0 / thruster.exhaust_speed);
    unit.feed_along(thruster.impulse, "plant.impulse", axis.into());
    unit.feed_along(thruster.impulse, "plant.angular_impulse", arm.cross(axis).into());
    thruster
}

impl Thruster {
    /// Integrates the thrust up to now, and works out what it is from here on.
    fn command(&mut self, cx: &mut Context, is_commanded: bool) {
        let elapsed = cx.now() - core::mem::replace(&mut self.state.integrated_until, cx.now());
        cx.set(self.impulse, cx.get(self.impulse) + cx.get(self.thrust) * elapsed.as_secs_f64());
        if core::mem::replace(&mut self.state.is_commanded, is_commanded) != is_commanded {
            cx.draw(if is_commanded { self.valve_power } else { 0.0 });
        }
        let is_open = cx.get(self.stuck_open) != 0.0 || (is_commanded && cx.get(self.stuck_closed) == 0.0);
        let share = if is_open { 1.0 } else { cx.get(self.leak).clamp(0.0, 1.0) };
        cx.set(self.open, is_open);
        cx.set(self.thrust, share * self.area * cx.read(self.pressure));
    }
}

impl Model for Thruster {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn boot(&mut self, cx: &mut Context) {
        self.command(cx, cx.read(self.valve));
    }

    fn halt(&mut self, cx: &mut Context) {
        self.command(cx, false);
    }

    fn event(&mut self, cx: &mut Context, _: Input<bool>, level: bool) {
        self.command(cx, level);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        self.command(cx, self.state.is_commanded);
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.command(cx, self.state.is_commanded);
    }
}
