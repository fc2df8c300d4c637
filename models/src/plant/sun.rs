//! Where the Sun is, and how much of it the Earth hides.

use core::f64::consts::PI;

use glam::DVec3;

use super::earth::{self, Frames};

const ASTRONOMICAL_UNIT: f64 = 1.495_978_707e11;
const RADIUS: f64 = 6.957e8;
/// The annual aberration, in degrees.
const ABERRATION: f64 = 0.005_69;

/// The Sun's apparent position from the Earth's centre, in the inertial frame.
pub fn position(centuries: f64, frames: &Frames) -> DVec3 {
    let anomaly = (357.529_11 + 35_999.050_29 * centuries).to_radians();
    let centre = (1.914_602 - 0.004_817 * centuries) * libm::sin(anomaly)
        + 0.019_993 * libm::sin(2.0 * anomaly)
        + 0.000_289 * libm::sin(3.0 * anomaly);
    let longitude = 280.466_46 + 36_000.769_83 * centuries + centre - ABERRATION;
    let distance = 1.000_14 - 0.016_71 * libm::cos(anomaly) - 0.000_14 * libm::cos(2.0 * anomaly);
    let (sin, cos) = libm::sincos(longitude.to_radians());
    frames.ecliptic * DVec3::new(cos, sin, 0.0) * (distance * ASTRONOMICAL_UNIT)
}

/// The share of the Sun's disc that shows from `position`, which is above the ground. The Earth looks so much
/// larger that its limb counts as straight.
pub fn visible_share(position: DVec3, to_sun: DVec3) -> f64 {
    if position.dot(to_sun) > 0.0 {
        return 1.0;
    }
    let limb = libm::asin((earth::RADIUS / position.length()).min(1.0));
    let apart = libm::acos(to_sun.dot(-position.normalize()).min(1.0));
    let height = ((apart - limb) / (RADIUS / ASTRONOMICAL_UNIT)).clamp(-1.0, 1.0);
    0.5 + (libm::asin(height) + height * libm::sqrt(1.0 - height * height)) / PI
}
