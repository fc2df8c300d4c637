//! Lumped temperatures, and the thermometer through which a unit reports one.
//!
//! ```text
//! C dT/dt = heat − σ radiator T⁴ + Σ G (T_neighbour − T)
//! ```
//!
//! A mass works out the flow to the one that it is fixed to, implicitly in its own temperature, and hands that over
//! as a running total. So no energy is lost between them, whatever their rate groups.

use alloc::format;
use core::ops::RangeInclusive;

use super::SLOW_STEP;
use crate::quantity::*;
use crate::{Context, Electrical, Input, Model, Setup, Signal, Snapshot};

const STEFAN_BOLTZMANN: f64 = 5.670_374_419e-8;
const TEMPERATURES: RangeInclusive<f64> = -273.0..=2000.0;

pub struct ThermalMass {
    capacity: f64,
    initial_temperature: f64,
    initial_heater: f64,
    mount: Option<Mount>,

    temperature: Signal,
    heat: Signal,
    heater: Signal,
    radiator: Signal,
    conductance: Signal,
    given: Signal,
    taken: Signal,
    load_conductance: Signal,
    time_constant: Signal,

    /// `taken` at the last step.
    state: f64,
}

/// The mass that another is fixed to.
struct Mount {
    conductance: f64,
    temperature: Input,
    time_constant: Input,
}

pub fn build(unit: &mut Setup) -> ThermalMass {
    unit.steps_every(SLOW_STEP);
    let p = &mut *unit.params;
    let mount = p.text("thermal", "Another thermal mass that it is fixed to");
    let conductance = p.quantity("conductance", "0.5 W/K", CONDUCTANCE, 0.0..=1e6, "To that one");
    let mass = ThermalMass {
        capacity: p.quantity("capacity", "3.6 kJ/K", HEAT_CAPACITY, 1e-3..=1e9, "Its heat capacity"),
        initial_temperature: p.quantity("temperature", "20 degC", TEMPERATURE, TEMPERATURES, "At the start"),
        initial_heater: p.quantity(
            "heater",
            "0 W",
            POWER,
            0.0..=1e6,
            "Heat from anything that is not a unit",
        ),
        mount: mount.as_ref().map(|name| Mount {
            conductance,
            temperature: read_temperature(unit, name),
            time_constant: unit.input_chosen("thermal", &format!("{name}.load.time_constant"), TIME),
        }),

        temperature: unit.real("temperature", TEMPERATURE, "Its temperature"),
        heat: unit.real("heat", POWER, "What its faces absorb and its units draw"),
        heater: unit.real("heater", POWER, "Heat from anything that is not a unit"),
        radiator: unit.real("radiator", AREA, "Area times emissivity, over its faces"),
        conductance: unit.real("conductance", CONDUCTANCE, "To the mass that it is fixed to"),
        given: unit.real("given", ENERGY, "Running total of the heat that has gone there"),
        taken: unit.real(
            "load.energy",
            ENERGY,
            "Running total of the heat from the masses that are fixed to it",
        ),
        load_conductance: unit.real("load.conductance", CONDUCTANCE, "To those"),
        time_constant: unit.real("load.time_constant", TIME, "Its capacity over that"),
        state: 0.0,
    };
    unit.settable(mass.temperature, TEMPERATURES);
    unit.settable(mass.heater, 0.0..=1e6);
    for sum in [mass.heat, mass.radiator, mass.load_conductance, mass.taken] {
        unit.delayed_sum(sum);
    }
    if let Some(name) = mount {
        unit.feed_chosen("thermal", mass.conductance, &format!("{name}.load.conductance"), 1.0);
        unit.feed_chosen("thermal", mass.given, &format!("{name}.load.energy"), 1.0);
    }
    mass
}

fn read_temperature(unit: &mut Setup, mass: &str) -> Input {
    unit.input_chosen("thermal", &format!("{mass}.temperature"), TEMPERATURE)
}

impl Model for ThermalMass {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        cx.set(self.temperature, self.initial_temperature);
        cx.set(self.heater, self.initial_heater);
        cx.set(self.conductance, self.mount.as_ref().map_or(0.0, |mount| mount.conductance));
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        let celsius = cx.get(self.temperature);
        let kelvin = celsius + ZERO_CELSIUS;
        let radiance = STEFAN_BOLTZMANN * cx.get(self.radiator) * kelvin * kelvin * kelvin;
        // Limits the conductance so that the other mass takes two steps or more to settle, or it would overshoot.
        let (conductance, drop) = self.mount.as_ref().map_or((0.0, 0.0), |mount| {
            let share = (cx.read(mount.time_constant) / (2.0 * dt)).min(1.0);
            (mount.conductance * share, celsius - cx.read(mount.temperature))
        });
        let power = cx.get(self.heat) + cx.get(self.heater) - conductance * drop - radiance * kelvin;
        let taken = cx.get(self.taken) - core::mem::replace(&mut self.state, cx.get(self.taken));
        let change = (power * dt + taken) / (self.capacity + (conductance + 4.0 * radiance) * dt);
        cx.set(self.given, cx.get(self.given) + conductance * (drop + change) * dt);
        cx.set(self.time_constant, self.capacity / cx.get(self.load_conductance).max(1e-12));
        cx.set(self.temperature, (celsius + change).clamp(*TEMPERATURES.start(), *TEMPERATURES.end()));
    }
}

/// A unit's `temperature`: fixed and settable, or that of the thermal mass which its power heats.
pub struct Thermometer {
    /// The unit's signal.
    pub signal: Signal,
    initial: f64,
    mass: Option<Input>,
}

impl Thermometer {
    /// Declares the parameters `temperature` and `thermal`, and the signal.
    pub fn declare(
        unit: &mut Setup,
        electrical: &Electrical,
        default: &str,
        range: RangeInclusive<f64>,
    ) -> Self {
        let initial =
            unit.params.quantity("temperature", default, TEMPERATURE, range.clone(), "As it reports");
        let mass =
            unit.params.text("thermal", "A thermal mass that it heats, and whose temperature it reports");
        let signal = unit.real("temperature", TEMPERATURE, "Temperature");
        match &mass {
            Some(name) => unit.feed_chosen("thermal", electrical.power_draw, &format!("{name}.heat"), 1.0),
            None => unit.settable(signal, range),
        }
        Self { signal, initial, mass: mass.map(|name| read_temperature(unit, &name)) }
    }

    /// Call it from [`Model::start`].
    pub fn start(&self, cx: &mut Context) {
        cx.set(self.signal, self.initial);
        self.step(cx);
    }

    /// Call it from [`Model::step`].
    pub fn step(&self, cx: &mut Context) {
        if let Some(mass) = self.mass {
            cx.set(self.signal, cx.read(mass));
        }
    }
}
