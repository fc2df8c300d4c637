//! The plant's signals of time and place: the date, the orbit, the Sun, the Earth and the field.

use glam::{DQuat, DVec3};

use super::elements::{Elements, MAX_DISTANCE, is_in_flight};
use super::orbit::{Orbit, OrbitPoint, Trajectory};
use super::{calendar, earth, sun};
use crate::quantity::*;
use crate::setup::AXES;
use crate::{Context, Mounting, Setup, Signal};

/// A host's date within this many seconds of the plant's does not restart the orbit's interpolation.
const DATE_TOLERANCE: f64 = 1e-3;

pub struct Surroundings {
    pub orbit: Orbit,
    fixed_field: DVec3,
    is_field_fixed: bool,
    fixed_sun: Option<DVec3>,
    initial_radiation: [f64; 3],

    utc: Signal,
    gps_week: Signal<u32>,
    gps_seconds: Signal,
    position: [Signal; 3],
    velocity: [Signal; 3],
    fixed_position: [Signal; 3],
    fixed_velocity: [Signal; 3],
    geodetic: [Signal; 3],
    pub field: [Signal; 3],
    sun: [Signal; 3],
    nadir: [Signal; 3],
    sunlight: Signal,
    eclipse: Signal<bool>,
    /// Solar flux, albedo and Earth infrared.
    radiation: [Signal; 3],
}

impl Surroundings {
    pub fn declare(unit: &mut Setup) -> Self {
        let (p, field) = (&mut *unit.params, r#"["20 uT", "-10 uT", "45 uT"]"#);
        let orbit = Orbit::new(Elements::read(p));
        let field_doc = "A fixed inertial field. In orbit it is IGRF-14, unless this is given";
        let sun = Mounting::read_direction(p, "sun", "If given, a fixed inertial direction of the Sun");
        let this = Self {
            orbit,
            fixed_field: p.array("field", field, MAGNETIC_FIELD, -1.0..=1.0, field_doc).into(),
            is_field_fixed: p.has("field"),
            fixed_sun: p.has("sun").then(|| sun.into()),
            initial_radiation: [
                p.quantity("solar_flux", "1371 W/m^2", FLUX, 0.0..=1e5, "Of direct sunlight"),
                p.quantity("albedo", "30 %", RATIO, 0.0..=1.0, "The share of it that the Earth reflects"),
                p.quantity(
                    "earth_infrared",
                    "250 W/m^2",
                    FLUX,
                    0.0..=1e5,
                    "What the Earth's surface radiates",
                ),
            ],

            utc: unit.real("utc", TIME, "UTC, in Unix seconds"),
            gps_week: unit.count("gps.week", "GPS week, with no rollover"),
            gps_seconds: unit.real("gps.seconds", TIME, "GPS time of week"),
            position: unit.vector("position", LENGTH, "Position, inertial frame; zero with no orbit"),
            velocity: unit.vector("velocity", SPEED, "Velocity, inertial frame"),
            fixed_position: unit.vector("fixed_position", LENGTH, "Position, Earth-fixed frame"),
            fixed_velocity: unit.vector(
                "fixed_velocity",
                SPEED,
                "Velocity over the Earth, Earth-fixed frame",
            ),
            geodetic: [
                unit.real("latitude", ANGLE, "Geodetic latitude"),
                unit.real("longitude", ANGLE, "Longitude, east of Greenwich"),
                unit.real("altitude", LENGTH, "Height above the ellipsoid"),
            ],
            field: unit.vector("field", MAGNETIC_FIELD, "Magnetic field, body frame"),
            sun: unit.direction("sun", AXES, "Direction of the Sun, body frame"),
            nadir: unit.direction(
                "nadir",
                AXES,
                "Direction of the Earth's centre, body frame; zero with no orbit",
            ),
            sunlight: unit.real("sunlight", RATIO, "Share of the Sun's disc that shows, 0 to 1"),
            eclipse: unit.flag("eclipse", "Whether more than half of it is hidden"),
            radiation: [
                unit.real("solar_flux", FLUX, "Of direct sunlight"),
                unit.real("albedo", RATIO, "The share of it that the Earth reflects"),
                unit.real("earth_infrared", FLUX, "What the Earth's surface radiates"),
            ],
        };
        unit.settable(this.utc, calendar::ERA);
        for axis in 0..3 {
            unit.settable(this.position[axis], -MAX_DISTANCE..=MAX_DISTANCE);
            unit.settable(this.velocity[axis], -1e5..=1e5);
            unit.settable(this.radiation[axis], 0.0..=[1e5, 1.0, 1e5][axis]);
        }
        this
    }

    pub fn start(&self, cx: &mut Context) {
        cx.set_vector(self.radiation, self.initial_radiation.into());
    }

    /// Follows the date, position and velocity, if someone else has written them.
    pub fn adopt(&self, cx: &Context, trajectory: &mut Trajectory) {
        let (own, written) =
            (trajectory.point(), (cx.get_vector(self.position), cx.get_vector(self.velocity)));
        let date_change = cx.get(self.utc) - trajectory.utc();
        trajectory.epoch += date_change;
        if written != (own.position, own.velocity) {
            self.orbit.divert(trajectory, written);
        } else if date_change.abs() > DATE_TOLERANCE {
            self.orbit.restart(trajectory, written);
        }
    }

    /// The current point of the orbit, with any field that the bench file has fixed.
    pub fn point(&self, trajectory: &Trajectory) -> OrbitPoint {
        let point = trajectory.point();
        let is_modelled = !self.is_field_fixed && is_in_flight(point.position);
        OrbitPoint { field: if is_modelled { point.field } else { self.fixed_field }, ..point }
    }

    /// Each value follows from the signals before it, which a host may be holding at values of its own.
    pub fn publish(&self, cx: &mut Context, trajectory: &Trajectory, point: &OrbitPoint, attitude: DQuat) {
        cx.set(self.utc, trajectory.utc());
        let (week, seconds) = calendar::gps_time(cx.get(self.utc), trajectory.leap_seconds);
        cx.set(self.gps_week, week);
        cx.set(self.gps_seconds, seconds);
        cx.set_vector(self.position, point.position);
        cx.set_vector(self.velocity, point.velocity);

        let (position, to_body) = (cx.get_vector(self.position), attitude.conjugate());
        let to_sun = self.fixed_sun.unwrap_or_else(|| (point.sun - position).normalize());
        cx.set_vector(self.field, to_body * point.field);
        cx.set_vector(self.sun, to_body * to_sun);
        cx.set_vector(self.nadir, to_body * -position.normalize_or_zero());
        cx.set(
            self.sunlight,
            if is_in_flight(position) { sun::visible_share(position, to_sun) } else { 1.0 },
        );
        cx.set(self.eclipse, cx.get(self.sunlight) < 0.5);

        let fixed = point.earth_rotation.conjugate() * position;
        let carried = DVec3::Z.cross(fixed) * earth::ROTATION_RATE;
        cx.set_vector(self.fixed_position, fixed);
        cx.set_vector(
            self.fixed_velocity,
            point.earth_rotation.conjugate() * cx.get_vector(self.velocity) - carried,
        );
        cx.set_vector(
            self.geodetic,
            if is_in_flight(position) { earth::geodetic(fixed).into() } else { DVec3::ZERO },
        );
    }
}
