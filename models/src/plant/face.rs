//! A flat outside surface, which may carry solar cells. Faces do not shade each other.
//!
//! ```text
//! Sun + albedo ─┬─► cells ──► power ──► EPS.solar.power
//! Earth infrared┴─► the rest ► heat ──► NODE.heat
//! ```

use alloc::format;
use core::f64::consts::PI;

use glam::DVec3;

use super::{SLOW_STEP, earth};
use crate::quantity::*;
use crate::{Context, Input, Model, Mounting, Setup, Signal, Snapshot};

pub struct Face {
    normal: DVec3,
    area: f64,
    absorptivity: f64,
    emissivity: f64,
    /// The share of the light on the face that becomes electric power.
    conversion: f64,

    sun: [Input; 3],
    nadir: [Input; 3],
    sunlight: Input,
    altitude: Input,
    solar_flux: Input,
    albedo: Input,
    earth_infrared: Input,

    /// Direct, reflected and infrared.
    fluxes: [Signal; 3],
    power: Signal,
    heat: Signal,
    radiator: Signal,
    shading: Signal,

    state: (),
}

pub fn build(unit: &mut Setup) -> Face {
    unit.steps_every(SLOW_STEP);
    let p = &mut *unit.params;
    let normal = Mounting::read_direction(p, "normal", "Outward direction, body frame").into();
    let area = p.quantity("area", "300 cm^2", AREA, 1e-6..=1e4, "Its area");
    let supply = p.text("charges", "The power system that its cells feed, such as `eps`");
    let mut share = |key, default, doc| p.quantity(key, default, RATIO, 0.0..=1.0, doc);
    let cells = share("cells", "60 %", "With `charges`: how much of it is solar cells");
    let efficiency = share("efficiency", "28 %", "Of the cells");
    let absorptivity = share("absorptivity", "85 %", "The share of sunlight that it takes in");
    let emissivity = share("emissivity", "80 %", "In the infrared");
    let node = p.text("thermal", "The thermal mass that it heats and cools");
    let face = Face {
        normal,
        area,
        absorptivity,
        emissivity,
        conversion: if supply.is_some() || p.has("cells") { cells * efficiency } else { 0.0 },

        sun: unit.plant_vector("sun", RATIO),
        nadir: unit.plant_vector("nadir", RATIO),
        sunlight: unit.plant_input("sunlight", RATIO),
        altitude: unit.plant_input("altitude", LENGTH),
        solar_flux: unit.plant_input("solar_flux", FLUX),
        albedo: unit.plant_input("albedo", RATIO),
        earth_infrared: unit.plant_input("earth_infrared", FLUX),

        fluxes: [
            unit.real("flux.sun", FLUX, "Direct sunlight that falls on it"),
            unit.real("flux.albedo", FLUX, "Sunlight that the Earth reflects onto it"),
            unit.real("flux.infrared", FLUX, "The Earth's own radiation that falls on it"),
        ],
        power: unit.real("power", POWER, "Electric power from its cells"),
        heat: unit.real("heat", POWER, "What it absorbs, less that power"),
        radiator: unit.real("radiator", AREA, "Its area times its emissivity"),
        shading: unit.failure("cell_loss", 1.0, RATIO, "Failure: this share of its cells gives nothing"),
        state: (),
    };
    if let Some(supply) = supply {
        unit.feed_chosen("charges", face.power, &format!("{supply}.solar.power"), 1.0);
    }
    if let Some(node) = node {
        unit.feed_chosen("thermal", face.heat, &format!("{node}.heat"), 1.0);
        unit.feed_chosen("thermal", face.radiator, &format!("{node}.radiator"), 1.0);
    }
    face
}

/// The view factor from a plate to a sphere, `distance` radii from its centre. `cos` is of the angle from the
/// plate's normal to that centre.
fn view_factor(distance: f64, cos: f64) -> f64 {
    let square = distance * distance;
    if cos.abs() * distance >= 1.0 {
        return cos.max(0.0) / square;
    }
    let (tangent, sin) = (libm::sqrt(square - 1.0), libm::sqrt(1.0 - cos * cos));
    let cut = cos * libm::acos((-tangent * cos / sin).clamp(-1.0, 1.0))
        - tangent * libm::sqrt(1.0 - square * cos * cos);
    0.5 - libm::asin((tangent / (distance * sin)).min(1.0)) / PI + cut / (PI * square)
}

impl Model for Face {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        cx.set(self.radiator, self.area * self.emissivity);
        self.step(cx, 0.0);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        let (sun, nadir, flux) =
            (cx.read_vector(self.sun), cx.read_vector(self.nadir), cx.read(self.solar_flux));
        let distance = 1.0 + cx.read(self.altitude).max(0.0) / earth::RADIUS;
        let earth_view =
            if nadir == DVec3::ZERO { 0.0 } else { view_factor(distance, self.normal.dot(nadir)) };
        let direct = flux * cx.read(self.sunlight) * self.normal.dot(sun).max(0.0);
        // All the Earth in view counts as lit like the point below.
        let reflected = flux * cx.read(self.albedo) * (-nadir.dot(sun)).max(0.0) * earth_view;
        let infrared = cx.read(self.earth_infrared) * earth_view;
        cx.set_vector(self.fluxes, DVec3::new(direct, reflected, infrared));

        let light = (direct + reflected) * self.area;
        let power = light * self.conversion * (1.0 - cx.get(self.shading).clamp(0.0, 1.0));
        cx.set(self.power, power);
        cx.set(
            self.heat,
            (light * self.absorptivity - power).max(0.0) + infrared * self.area * self.emissivity,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_view_factor_is_the_sum_over_the_sky() {
        let (steps, distance) = (400, 1.08f64);
        let (ring, sector) = ((1.0 / distance).asin() / f64::from(steps), 2.0 * PI / f64::from(steps));
        for tilt in [0.0f64, 0.3, 0.9, 1.57, 2.2, 2.9] {
            let patches = (0..steps * steps).map(|index| {
                let (off, around) =
                    ((f64::from(index / steps) + 0.5) * ring, f64::from(index % steps) * sector);
                let facing = tilt.cos() * off.cos() + tilt.sin() * off.sin() * around.cos();
                facing.max(0.0) * off.sin() * ring * sector / PI
            });
            assert!((view_factor(distance, tilt.cos()) - patches.sum::<f64>()).abs() < 1e-5, "{tilt}");
        }
    }
}
