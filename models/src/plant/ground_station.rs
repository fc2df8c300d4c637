//! A place on the Earth, and the spacecraft as it is seen from there.

use core::f64::consts::{FRAC_PI_2, PI, TAU};

use glam::DVec3;

use super::elements::is_in_flight;
use super::{SLOW_STEP, earth};
use crate::quantity::*;
use crate::{Context, Input, Model, Setup, Signal, Snapshot};

pub struct GroundStation {
    /// Earth-fixed.
    place: DVec3,
    north_east_down: [DVec3; 3],
    min_elevation: f64,
    position: [Input; 3],
    velocity: [Input; 3],

    visible: Signal<bool>,
    passes: Signal<u32>,
    elevation: Signal,
    azimuth: Signal,
    range: Signal,
    range_rate: Signal,

    state: (),
}

pub fn build(unit: &mut Setup) -> GroundStation {
    unit.steps_every(SLOW_STEP);
    let p = &mut *unit.params;
    let latitude =
        p.quantity("latitude", "0 deg", ANGLE, -FRAC_PI_2..=FRAC_PI_2, "Geodetic, north of the equator");
    let longitude = p.quantity("longitude", "0 deg", ANGLE, -PI..=TAU, "East of Greenwich");
    let altitude = p.quantity("altitude", "0 m", LENGTH, -1e3..=1e5, "Above the ellipsoid");
    GroundStation {
        place: earth::from_geodetic([latitude, longitude, altitude]),
        north_east_down: earth::north_east_down(latitude, longitude),
        min_elevation: p.quantity(
            "min_elevation",
            "10 deg",
            ANGLE,
            -FRAC_PI_2..=FRAC_PI_2,
            "Where a pass begins and ends",
        ),
        position: unit.plant_vector("fixed_position", LENGTH),
        velocity: unit.plant_vector("fixed_velocity", SPEED),

        visible: unit.flag("visible", "Whether the spacecraft is above `min_elevation`"),
        passes: unit.count("passes", "Passes that have begun"),
        elevation: unit.real("elevation", ANGLE, "Of the spacecraft, above the horizon"),
        azimuth: unit.real("azimuth", ANGLE, "From north, through east"),
        range: unit.real("range", LENGTH, "Distance to the spacecraft"),
        range_rate: unit.real("range_rate", SPEED, "How fast that grows"),
        state: (),
    }
}

impl Model for GroundStation {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.step(cx, 0.0);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        let position = cx.read_vector(self.position);
        let line_of_sight = position - self.place;
        let [north, east, down] = self.north_east_down.map(|axis| axis.dot(line_of_sight));
        let elevation = libm::atan2(-down, libm::hypot(north, east));
        cx.set(self.elevation, elevation);
        cx.set(self.azimuth, libm::atan2(-east, -north) + PI);
        cx.set(self.range, line_of_sight.length());
        cx.set(self.range_rate, line_of_sight.normalize_or_zero().dot(cx.read_vector(self.velocity)));

        let is_visible = is_in_flight(position) && elevation >= self.min_elevation;
        if is_visible && !cx.get(self.visible) {
            cx.set(self.passes, cx.get(self.passes).saturating_add(1));
        }
        cx.set(self.visible, is_visible);
    }
}
