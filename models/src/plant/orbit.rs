//! The orbit, and the Sun, the field and the Earth's rotation along it.
//!
//! This is the plant's slow rate group. Once a second it works out the next knot, and ticks interpolate:
//!
//! ```text
//! ──●───┬───┬───┬───●──      ● orbit, frames, Sun and IGRF      ┬ a cubic in position, and lines in the rest
//! ```
//!
//! The displacement and delta-v from thrust between two knots are accumulated, and added to the orbit at the second.

use glam::{DQuat, DVec3};
use serde::{Deserialize, Serialize};

use super::earth::{self, Frames};
use super::elements::{Elements, is_in_flight};
use super::igrf::Igrf;
use super::{calendar, sun};

const KNOT_SPACING: f64 = 1.0;

/// The spacecraft's state and surroundings at one time. Vectors are in the inertial frame.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct OrbitPoint {
    pub position: DVec3,
    pub velocity: DVec3,
    /// The Sun's position, from the Earth's centre.
    pub sun: DVec3,
    /// The magnetic field, or zero unless [`is_in_flight`].
    pub field: DVec3,
    /// Turns Earth-fixed vectors into inertial ones.
    pub earth_rotation: DQuat,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trajectory {
    /// UTC at bench time zero.
    pub epoch: f64,
    pub leap_seconds: f64,
    /// The bench time of the last step, which is what the signals describe.
    pub now: f64,
    follows_tle: bool,
    /// The bench time of the first knot.
    first_knot_time: f64,
    knots: [OrbitPoint; 2],
    pending_displacement: DVec3,
    pending_delta_v: DVec3,
}

pub struct Orbit {
    elements: Elements,
    igrf: Igrf,
}

impl Orbit {
    pub fn new(elements: Elements) -> Self {
        Self { elements, igrf: Igrf::new() }
    }

    pub fn begin(&self) -> Trajectory {
        let Elements { epoch, start, .. } = self.elements;
        let mut trajectory =
            Trajectory { epoch, follows_tle: self.elements.tle.is_some(), ..Trajectory::default() };
        self.restart(&mut trajectory, start.unwrap_or_default());
        trajectory
    }

    /// Flies on from another position and velocity, which no TLE describes.
    pub fn divert(&self, trajectory: &mut Trajectory, state: (DVec3, DVec3)) {
        trajectory.follows_tle = false;
        self.restart(trajectory, state);
    }

    /// Starts afresh from `state`, or from where the TLE says.
    pub fn restart(&self, trajectory: &mut Trajectory, state: (DVec3, DVec3)) {
        trajectory.leap_seconds = calendar::leap_seconds(trajectory.utc());
        (trajectory.pending_displacement, trajectory.pending_delta_v) = (DVec3::ZERO, DVec3::ZERO);
        let first = self.knot(trajectory, trajectory.now, state);
        self.compute_next_knot(trajectory, trajectory.now, first);
    }

    /// Moves on to `now`, having gained `delta_v` in the last `dt`.
    pub fn advance(&self, trajectory: &mut Trajectory, now: f64, dt: f64, delta_v: DVec3) {
        trajectory.now = now;
        trajectory.pending_displacement += (trajectory.pending_delta_v + delta_v / 2.0) * dt;
        trajectory.pending_delta_v += delta_v;
        while now >= trajectory.first_knot_time + KNOT_SPACING {
            let (time, mut reached) = (trajectory.first_knot_time + KNOT_SPACING, trajectory.knots[1]);
            let (pending_displacement, pending_delta_v) = (
                core::mem::take(&mut trajectory.pending_displacement),
                core::mem::take(&mut trajectory.pending_delta_v),
            );
            if (pending_displacement, pending_delta_v) != (DVec3::ZERO, DVec3::ZERO)
                && is_in_flight(reached.position)
            {
                reached.position += pending_displacement - pending_delta_v * (now - time);
                reached.velocity += pending_delta_v;
                trajectory.follows_tle = false;
            }
            self.compute_next_knot(trajectory, time, reached);
        }
    }

    fn compute_next_knot(&self, trajectory: &mut Trajectory, time: f64, first: OrbitPoint) {
        let (r, v) = (first.position, first.velocity);
        let state = if is_in_flight(r) { self.coast(r, v, first.earth_rotation * DVec3::Z) } else { (r, v) };
        (trajectory.first_knot_time, trajectory.knots) =
            (time, [first, self.knot(trajectory, time + KNOT_SPACING, state)]);
    }

    /// One step of Runge-Kutta-Nyström 4.
    fn coast(&self, r: DVec3, v: DVec3, pole: DVec3) -> (DVec3, DVec3) {
        let (h, gravity) = (KNOT_SPACING, |at| earth::gravity(at, pole, self.elements.j2));
        let early = gravity(r);
        let middle = gravity(r + v * (h / 2.0) + early * (h * h / 8.0));
        let late = gravity(r + v * h + middle * (h * h / 2.0));
        (r + v * h + (early + middle * 2.0) * (h * h / 6.0), v + (early + middle * 4.0 + late) * (h / 6.0))
    }

    fn knot(&self, trajectory: &mut Trajectory, time: f64, coasted: (DVec3, DVec3)) -> OrbitPoint {
        let utc = trajectory.epoch + time;
        let frames = Frames::at(utc);
        let predicted =
            self.elements.tle.as_ref().filter(|_| trajectory.follows_tle).and_then(|tle| tle.state(utc));
        trajectory.follows_tle = predicted.is_some();
        let (position, velocity) = predicted.map_or(coasted, |(r, v)| (frames.teme * r, frames.teme * v));
        let field = match is_in_flight(position) {
            true => frames.fixed * self.igrf.field(utc, frames.fixed.conjugate() * position),
            false => DVec3::ZERO,
        };
        let sun = sun::position(calendar::centuries(utc), &frames);
        OrbitPoint { position, velocity, sun, field, earth_rotation: frames.fixed }
    }
}

impl Trajectory {
    pub fn utc(&self) -> f64 {
        self.epoch + self.now
    }

    pub fn point(&self) -> OrbitPoint {
        let ([from, to], elapsed) = (&self.knots, self.now - self.first_knot_time);
        let s = elapsed / KNOT_SPACING;
        // The Earth turns so little between knots that the small-angle approximation holds.
        let spin = DQuat::from_xyzw(0.0, 0.0, earth::ROTATION_RATE * elapsed / 2.0, 1.0).normalize();
        let grounded =
            OrbitPoint { sun: from.sun.lerp(to.sun, s), earth_rotation: from.earth_rotation * spin, ..*from };
        if !is_in_flight(from.position) {
            return grounded;
        }
        let bend = (from.velocity * (1.0 - s) - to.velocity * s) * (s * (1.0 - s) * KNOT_SPACING);
        OrbitPoint {
            position: from.position
                + (to.position - from.position) * (s * s * (3.0 - 2.0 * s))
                + bend
                + self.pending_displacement,
            velocity: from.velocity.lerp(to.velocity, s) + self.pending_delta_v,
            field: from.field.lerp(to.field, s),
            ..grounded
        }
    }
}
