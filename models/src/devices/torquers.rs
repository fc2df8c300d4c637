//! The field that the spacecraft's own magnetorquers make at a magnetometer.

use glam::DVec3;

use crate::quantity::{DIPOLE, LENGTH};
use crate::{Context, Input, Setup};

/// μ0 / 4π.
const COUPLING: f64 = 1e-7;

/// All the magnetorquers, taken as one point dipole.
pub struct Torquers {
    offset: DVec3,
    dipole: [Input; 3],
}

impl Torquers {
    pub fn declare(unit: &mut Setup, default_offset: &str) -> Self {
        let doc = "Its place from the magnetorquers, body frame";
        let offset = DVec3::from(unit.params.array("offset", default_offset, LENGTH, -1e3..=1e3, doc));
        if offset.length() < 1e-3 {
            unit.params.reject(
                "offset",
                "it cannot be inside the magnetorquers",
                "put it 1 mm or more from them",
            );
        }
        Self { offset, dipole: unit.plant_vector("dipole", DIPOLE) }
    }

    /// The torquers' field at the magnetometer, in the body frame.
    pub fn field(&self, cx: &Context) -> DVec3 {
        dipole_field(cx.read_vector(self.dipole), self.offset)
    }
}

pub fn dipole_field(dipole: DVec3, offset: DVec3) -> DVec3 {
    let (direction, distance) = offset.normalize_and_length();
    (direction * (3.0 * dipole.dot(direction)) - dipole) * (COUPLING / (distance * distance * distance))
}
