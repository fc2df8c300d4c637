//! How a bench file gives the date and the orbit: Kepler elements, or those of SGP4.

use alloc::boxed::Box;
use alloc::format;
use core::f64::consts::{PI, TAU};

use glam::{DQuat, DVec3};

use super::calendar;
use super::earth::{self, MU};
use super::tle::Tle;
use crate::Params;
use crate::quantity::{ANGLE, LENGTH, RATIO};

const KEPLER_KEYS: [&str; 8] = [
    "altitude",
    "semi_major_axis",
    "eccentricity",
    "inclination",
    "raan",
    "arg_perigee",
    "true_anomaly",
    "mean_anomaly",
];
/// Past this many metres from the Earth the Moon's and the Sun's gravity dominate, and neither is modelled.
pub const MAX_DISTANCE: f64 = 1e9;

pub struct Elements {
    /// UTC when the bench starts.
    pub epoch: f64,
    /// Inertial position and velocity then, if Kepler elements gave them.
    pub start: Option<(DVec3, DVec3)>,
    pub tle: Option<Box<Tle>>,
    pub j2: f64,
}

impl Elements {
    pub fn read(params: &mut Params) -> Self {
        let written =
            params.text_or("epoch", "2026-01-01T00:00:00Z", "UTC at the start; with a TLE, its own");
        let mut epoch =
            calendar::parse(&written).filter(|utc| calendar::ERA.contains(utc)).unwrap_or_else(|| {
                let fix = "write a date from 2000 to 2099, like \"2026-03-20T12:00:00Z\"";
                params.reject("epoch", format!("`epoch` cannot be `{written}`"), fix);
                *calendar::ERA.start()
            });
        let (start, tle) = (read_kepler(params), Tle::read(params));
        if let Some(tle) = &tle {
            let source = if params.has("tle") { "tle" } else { "omm" };
            epoch = if params.has("epoch") { epoch } else { tle.epoch };
            if let Some(key) =
                KEPLER_KEYS.into_iter().chain(["omm"]).find(|&key| key != source && params.has(key))
            {
                params.reject(key, format!("`{key}` and `{source}` both give the orbit"), "remove one");
            } else if !calendar::ERA.contains(&epoch) || tle.state(epoch).is_none() {
                let fix =
                    "use elements from 2000 or later, and an `epoch` near their own, while it still flies";
                params.reject(
                    source,
                    format!("this {} gives no orbit on that date", source.to_uppercase()),
                    fix,
                );
            }
        }
        let j2 = params.choice("gravity", &[("j2", earth::J2), ("two-body", 0.0)], "Without a TLE");
        Self { epoch, start, tle, j2 }
    }
}

fn read_kepler(params: &mut Params) -> Option<(DVec3, DVec3)> {
    let doc = "Semi-major axis less the Earth's radius. Any element gives an orbit";
    let altitude = params.quantity("altitude", "500 km", LENGTH, 0.0..=MAX_DISTANCE / 4.0, doc);
    let axis = params
        .optional_quantity("semi_major_axis", LENGTH, 0.0..=MAX_DISTANCE / 2.0, "In place of `altitude`")
        .unwrap_or(earth::RADIUS + altitude);
    let eccentricity = params.quantity("eccentricity", "0", RATIO, 0.0..=0.99, "Of the orbit");
    let inclination = params.quantity("inclination", "0 deg", ANGLE, 0.0..=PI, "To the equator of J2000");
    let mut angle = |key, doc| params.quantity(key, "0 deg", ANGLE, -TAU..=TAU, doc);
    let (node, perigee) =
        (angle("raan", "Right ascension of the node"), angle("arg_perigee", "From the node"));
    let (mut anomaly, mean) =
        (angle("true_anomaly", "At the start"), angle("mean_anomaly", "In place of it"));
    for [key, other] in [["semi_major_axis", "altitude"], ["mean_anomaly", "true_anomaly"]] {
        if params.has(key) && params.has(other) {
            params.reject(key, format!("`{key}` and `{other}` say the same thing"), "remove one");
        }
    }
    if params.has("mean_anomaly") {
        anomaly = true_anomaly(mean, eccentricity);
    }
    let first_key = KEPLER_KEYS.into_iter().find(|key| params.has(key))?;
    let lowest = axis * (1.0 - eccentricity) - earth::RADIUS;
    if lowest < 80e3 {
        let fix = "raise it past 80 km; a bare number is in metres, so write a length like \"500 km\"";
        params.reject(first_key, format!("this orbit comes down to {:.1} km", lowest / 1e3), fix);
        return None;
    }

    let plane =
        DQuat::from_rotation_z(node) * DQuat::from_rotation_x(inclination) * DQuat::from_rotation_z(perigee);
    let ((sin, cos), latus) = (libm::sincos(anomaly), axis * (1.0 - eccentricity * eccentricity));
    Some((
        plane * DVec3::new(cos, sin, 0.0) * (latus / (1.0 + eccentricity * cos)),
        plane * DVec3::new(-sin, eccentricity + cos, 0.0) * libm::sqrt(MU / latus),
    ))
}

/// Newton's method on Kepler's equation, which always converges from half a turn.
fn true_anomaly(mean: f64, e: f64) -> f64 {
    let mean = if mean < 0.0 { mean + TAU } else { mean };
    let eccentric =
        (0..30).fold(PI, |at, _| at - (at - e * libm::sin(at) - mean) / (1.0 - e * libm::cos(at)));
    libm::atan2(libm::sqrt(1.0 - e * e) * libm::sin(eccentric), libm::cos(eccentric) - e)
}

/// Whether this position is above the ground and within [`MAX_DISTANCE`], so that it can be propagated.
pub fn is_in_flight(position: DVec3) -> bool {
    (earth::POLAR_RADIUS..=MAX_DISTANCE).contains(&position.length())
}
