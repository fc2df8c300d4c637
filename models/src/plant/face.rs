//! A flat outside surface, which may carry solar cells. Faces do not shade each other.
//!
//! ```text
//! Sun + albedo ─┬─► cells ──► power ──► EPS.solar.power
//! Earth infrared┴─► the rest ► heat ──► NODE.heat
//! ```

use alloc::format;

use glam::DVec3;

use super::SLOW_STEP;
use super::light::Sky;
use crate::quantity::*;
use crate::{Context, Model, Mounting, Setup, Signal, Snapshot};

pub struct Face {
    normal: DVec3,
    area: f64,
    absorptivity: f64,
    emissivity: f64,
    /// The share of the light on the face that becomes electric power.
    conversion: f64,

    sky: Sky,

    /// The flux of direct sunlight, of albedo and of infrared.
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

        sky: Sky::declare(unit),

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
    unit.dies_of(face.shading);
    if let Some(supply) = supply {
        unit.feed_chosen("charges", face.power, &format!("{supply}.solar.power"), 1.0);
    }
    if let Some(node) = node {
        unit.feed_chosen("thermal", face.heat, &format!("{node}.heat"), 1.0);
        unit.feed_chosen("thermal", face.radiator, &format!("{node}.radiator"), 1.0);
    }
    face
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
        let [direct, reflected, infrared] = self.sky.fluxes(cx, self.normal);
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
