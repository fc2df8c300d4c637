//! The path through space, and what is met along it.
//!
//! This is the plant's slow rate group. Once a second it works out the next knot, and ticks interpolate:
//!
//! ```text
//! ──●───┬───┬───┬───●──      ● orbit, frames, Sun and IGRF      ┬ a cubic in position, and lines in the rest
//! ```
//!
//! What thrust adds between two knots is kept aside, and joins the orbit at the second.

use glam::{DQuat, DVec3};
use serde::{Deserialize, Serialize};

use super::earth::{self, Frames};
use super::elements::{Elements, is_aloft};
use super::igrf::Igrf;
use super::{calendar, sun};

const KNOT_SPACING: f64 = 1.0;

/// Vectors are inertial.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Place {
    pub position: DVec3,
    pub velocity: DVec3,
    /// From the Earth's centre.
    pub sun: DVec3,
    /// Zero unless it is aloft.
    pub field: DVec3,
    /// Turns Earth-fixed vectors into inertial ones.
    pub earth: DQuat,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Path {
    /// UTC at bench time zero.
    pub epoch: f64,
    pub leap_seconds: f64,
    /// The bench time of the last step, which is what the signals describe.
    pub now: f64,
    follows_tle: bool,
    /// The bench time of the first knot.
    since: f64,
    knots: [Place; 2],
    shift: DVec3,
    kick: DVec3,
}

pub struct Orbit {
    elements: Elements,
    igrf: Igrf,
}

impl Orbit {
    pub fn new(elements: Elements) -> Self {
        Self { elements, igrf: Igrf::new() }
    }

    pub fn begin(&self) -> Path {
        let Elements { epoch, start, .. } = self.elements;
        let mut path = Path { epoch, follows_tle: self.elements.tle.is_some(), ..Path::default() };
        self.restart(&mut path, start.unwrap_or_default());
        path
    }

    /// Flies on from another position and velocity, which no TLE describes.
    pub fn divert(&self, path: &mut Path, state: (DVec3, DVec3)) {
        path.follows_tle = false;
        self.restart(path, state);
    }

    /// Starts afresh from `state`, or from where the TLE says.
    pub fn restart(&self, path: &mut Path, state: (DVec3, DVec3)) {
        path.leap_seconds = calendar::leap_seconds(path.utc());
        (path.shift, path.kick) = (DVec3::ZERO, DVec3::ZERO);
        let first = self.knot(path, path.now, state);
        self.lay_next(path, path.now, first);
    }

    /// Moves on to `now`, having gained `delta_v` in the last `dt`.
    pub fn advance(&self, path: &mut Path, now: f64, dt: f64, delta_v: DVec3) {
        path.now = now;
        path.shift += (path.kick + delta_v / 2.0) * dt;
        path.kick += delta_v;
        while now >= path.since + KNOT_SPACING {
            let (time, mut reached) = (path.since + KNOT_SPACING, path.knots[1]);
            let (shift, kick) = (core::mem::take(&mut path.shift), core::mem::take(&mut path.kick));
            if (shift, kick) != (DVec3::ZERO, DVec3::ZERO) && is_aloft(reached.position) {
                reached.position += shift - kick * (now - time);
                reached.velocity += kick;
                path.follows_tle = false;
            }
            self.lay_next(path, time, reached);
        }
    }

    fn lay_next(&self, path: &mut Path, time: f64, first: Place) {
        let (r, v) = (first.position, first.velocity);
        let state = if is_aloft(r) { self.coast(r, v, first.earth * DVec3::Z) } else { (r, v) };
        (path.since, path.knots) = (time, [first, self.knot(path, time + KNOT_SPACING, state)]);
    }

    /// One step of Runge-Kutta-Nyström 4.
    fn coast(&self, r: DVec3, v: DVec3, pole: DVec3) -> (DVec3, DVec3) {
        let (h, pull) = (KNOT_SPACING, |at| earth::gravity(at, pole, self.elements.j2));
        let early = pull(r);
        let middle = pull(r + v * (h / 2.0) + early * (h * h / 8.0));
        let late = pull(r + v * h + middle * (h * h / 2.0));
        (r + v * h + (early + middle * 2.0) * (h * h / 6.0), v + (early + middle * 4.0 + late) * (h / 6.0))
    }

    fn knot(&self, path: &mut Path, time: f64, coasted: (DVec3, DVec3)) -> Place {
        let utc = path.epoch + time;
        let frames = Frames::at(utc);
        let predicted =
            self.elements.tle.as_ref().filter(|_| path.follows_tle).and_then(|tle| tle.state(utc));
        path.follows_tle = predicted.is_some();
        let (position, velocity) = predicted.map_or(coasted, |(r, v)| (frames.teme * r, frames.teme * v));
        let field = match is_aloft(position) {
            true => frames.fixed * self.igrf.field(utc, frames.fixed.conjugate() * position),
            false => DVec3::ZERO,
        };
        let sun = sun::position(calendar::centuries(utc), &frames);
        Place { position, velocity, sun, field, earth: frames.fixed }
    }
}

impl Path {
    pub fn utc(&self) -> f64 {
        self.epoch + self.now
    }

    pub fn place(&self) -> Place {
        let ([from, to], elapsed) = (&self.knots, self.now - self.since);
        let s = elapsed / KNOT_SPACING;
        // So small a turn is its own sine.
        let spin = DQuat::from_xyzw(0.0, 0.0, earth::SPIN * elapsed / 2.0, 1.0).normalize();
        let grounded = Place { sun: from.sun.lerp(to.sun, s), earth: from.earth * spin, ..*from };
        if !is_aloft(from.position) {
            return grounded;
        }
        let bend = (from.velocity * (1.0 - s) - to.velocity * s) * (s * (1.0 - s) * KNOT_SPACING);
        Place {
            position: from.position
                + (to.position - from.position) * (s * s * (3.0 - 2.0 * s))
                + bend
                + self.shift,
            velocity: from.velocity.lerp(to.velocity, s) + self.kick,
            field: from.field.lerp(to.field, s),
            ..grounded
        }
    }
}
