//! A coarse sun sensor: a photodiode whose voltage follows the cosine of the Sun's angle, and the Earth's albedo.

use core::f64::consts::FRAC_PI_2;

use glam::DVec3;

use crate::plant::light::Sky;
use crate::quantity::*;
use crate::{Context, Model, Mounting, Setup, Signal, Snapshot};

/// The flux that `full_voltage` is for.
const NOMINAL_FLUX: f64 = 1371.0;

pub struct SunSensor {
    normal: DVec3,
    volts_per_flux: f64,
    min_cosine: f64,
    noise: f64,
    sky: Sky,

    voltage: Signal,
    darkening: Signal,

    state: (),
}

pub fn build(unit: &mut Setup) -> SunSensor {
    let p = &mut *unit.params;
    let half_angle =
        p.quantity("half_angle", "90 deg", ANGLE, 0.0..=FRAC_PI_2, "How far off its normal it sees the Sun");
    let sensor = SunSensor {
        normal: Mounting::read_direction(p, "normal", "The way that it looks, body frame").into(),
        volts_per_flux: p.quantity("full_voltage", "3 V", VOLTAGE, 0.0..=100.0, "Facing the Sun")
            / NOMINAL_FLUX,
        min_cosine: libm::cos(half_angle),
        noise: p.quantity("noise", "2 mV", VOLTAGE, 0.0..=1.0, "Standard deviation"),
        sky: Sky::declare(unit),

        voltage: unit.real("voltage", VOLTAGE, "Its output, noise included"),
        darkening: unit.failure("darkening", 1.0, RATIO, "Failure: this share of the light is lost"),
        state: (),
    };
    unit.dies_of(sensor.darkening);
    sensor
}

impl Model for SunSensor {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.step(cx, 0.0);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        let [direct, reflected, _] = self.sky.fluxes(cx, self.normal);
        let is_in_view = self.normal.dot(cx.read_vector(self.sky.sun)) >= self.min_cosine;
        let light = (reflected + if is_in_view { direct } else { 0.0 })
            * (1.0 - cx.get(self.darkening).clamp(0.0, 1.0));
        let noise = self.noise * cx.rng().normal();
        cx.set(self.voltage, (light * self.volts_per_flux + noise).max(0.0));
    }
}
