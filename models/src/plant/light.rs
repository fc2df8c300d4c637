//! What falls on a flat surface from the Sun and the Earth.

use core::f64::consts::PI;

use glam::DVec3;

use super::earth;
use crate::quantity::*;
use crate::{Context, Input, Setup};

/// The plant's signals that say where the Sun and the Earth are, and how bright.
pub struct Sky {
    pub sun: [Input; 3],
    pub nadir: [Input; 3],
    pub sunlight: Input,
    altitude: Input,
    solar_flux: Input,
    albedo: Input,
    earth_infrared: Input,
}

impl Sky {
    pub fn declare(unit: &mut Setup) -> Self {
        Self {
            sun: unit.plant_vector("sun", RATIO),
            nadir: unit.plant_vector("nadir", RATIO),
            sunlight: unit.plant_input("sunlight", RATIO),
            altitude: unit.plant_input("altitude", LENGTH),
            solar_flux: unit.plant_input("solar_flux", FLUX),
            albedo: unit.plant_input("albedo", RATIO),
            earth_infrared: unit.plant_input("earth_infrared", FLUX),
        }
    }

    /// The distance from the Earth's centre, in Earth radii.
    pub fn distance(&self, cx: &Context) -> f64 {
        1.0 + cx.read(self.altitude).max(0.0) / earth::RADIUS
    }

    /// Direct sunlight, albedo and infrared, in W/m².
    pub fn fluxes(&self, cx: &Context, normal: DVec3) -> [f64; 3] {
        let (sun, nadir, flux) =
            (cx.read_vector(self.sun), cx.read_vector(self.nadir), cx.read(self.solar_flux));
        let earth_view =
            if nadir == DVec3::ZERO { 0.0 } else { view_factor(self.distance(cx), normal.dot(nadir)) };
        [
            flux * cx.read(self.sunlight) * normal.dot(sun).max(0.0),
            // All the Earth in view counts as lit like the point below.
            flux * cx.read(self.albedo) * (-nadir.dot(sun)).max(0.0) * earth_view,
            cx.read(self.earth_infrared) * earth_view,
        ]
    }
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
