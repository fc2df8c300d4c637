//! A magnetorquer coil behind an H-bridge, with an input line for each direction.
//!
//! The drive is integrated between the lines' edges, so PWM faster than the tick gives the right mean.

use serde::{Deserialize, Serialize};

use crate::quantity::*;
use crate::{Context, Input, Model, Mounting, Setup, Signal, Snapshot, Time};

pub struct Coil {
    full_dipole: f64,
    full_power: f64,
    /// Forward and reverse.
    lines: [Input<bool>; 2],

    dipole: Signal,
    open_circuit: Signal,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    levels: [bool; 2],
    integrated_until: Time,
    /// Since the last step: seconds driven forward, less those in reverse.
    net_drive_time: f64,
}

pub fn build(unit: &mut Setup) -> Coil {
    unit.electrical("0 s", "0 s", "0 W");
    let p = &mut *unit.params;
    let axis = Mounting::read_axis(p, "Of its dipole when driven forward, body frame");
    let coil = Coil {
        full_dipole: p.quantity("dipole", "0.2 A m^2", DIPOLE, 0.0..=1e4, "While it is driven"),
        full_power: p.quantity("drive_power", "0.3 W", POWER, 0.0..=1e3, "Drawn while it is driven"),
        lines: [unit.line("forward", "The line that drives it"), unit.line("reverse", "And the other way")],

        dipole: unit.real("dipole", DIPOLE, "Its mean dipole over the last tick"),
        open_circuit: unit.failure("open_circuit", 1.0, RATIO, "Failure: no current flows"),
        state: State::default(),
    };
    unit.feed_along(coil.dipole, "plant.dipole", axis);
    coil
}

impl Coil {
    fn drive(&self, cx: &Context) -> f64 {
        let [forward, reverse] = self.state.levels.map(f64::from);
        if cx.get(self.open_circuit) == 0.0 { forward - reverse } else { 0.0 }
    }

    fn switch(&mut self, cx: &mut Context, levels: [bool; 2]) {
        self.state.net_drive_time += self.drive(cx) * (cx.now() - self.state.integrated_until).as_secs_f64();
        (self.state.levels, self.state.integrated_until) = (levels, cx.now());
        cx.draw(self.drive(cx).abs() * self.full_power);
    }
}

impl Model for Coil {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn boot(&mut self, cx: &mut Context) {
        self.switch(cx, self.lines.map(|line| cx.read(line)));
    }

    fn halt(&mut self, cx: &mut Context) {
        self.switch(cx, [false; 2]);
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        let mut levels = self.state.levels;
        levels[usize::from(line == self.lines[1])] = level;
        self.switch(cx, levels);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        self.switch(cx, self.state.levels);
        cx.set(self.dipole, self.full_dipole * core::mem::take(&mut self.state.net_drive_time) / dt);
    }
}
