//! The built-in plant: a [`Body`] in its [`Surroundings`], and the forces and torques between them.
//!
//! ```text
//! wheels ───► wheel_momentum ───────────────┐
//! thrusters ► angular_impulse ──────────────┼─► body ──► attitude, rate
//! torquers ─► dipole × field ─┬─────────────┘              │
//!        gravity gradient ────┴──◄── orbit ◄── impulse ◄───┘
//! ```
//!
//! Wheels and thrusters feed running totals, so that a pulse shorter than a tick counts in full.

use glam::{DMat3, DQuat, DVec3};
use serde::{Deserialize, Serialize};

use super::body::{Body, MAX_INERTIA};
use super::earth::MU;
use super::elements::is_in_flight;
use super::orbit::{OrbitPoint, Trajectory};
use super::surroundings::Surroundings;
use crate::quantity::*;
use crate::{Context, Model, Setup, Signal, Snapshot};

const RATE_LIMIT: f64 = 100.0;
const MASSES: core::ops::RangeInclusive<f64> = 1e-3..=1e7;

pub struct Spacecraft {
    surroundings: Surroundings,
    feels_gravity_gradient: bool,
    keeps_rate: bool,
    initial_rate: DVec3,
    initial_mass: f64,
    initial_disturbance: DVec3,
    residual_dipole: DVec3,

    rate: [Signal; 3],
    attitude: [Signal; 4],
    momentum: [Signal; 3],
    acceleration: [Signal; 3],
    mass: Signal,
    propellant: Signal,
    shows_gravity_gradient: Signal<bool>,
    /// xx, yy, zz, then xy, xz, yz.
    inertia: [Signal; 6],
    wheel_momentum: [Signal; 3],
    impulse: [Signal; 3],
    angular_impulse: [Signal; 3],
    dipole: [Signal; 3],
    magnetic_impulse: [Signal; 3],
    disturbance: [Signal; 3],
    torque: [Signal; 3],

    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    body: Body,
    trajectory: Trajectory,
    /// The thrusters' totals at the last step.
    impulse: DVec3,
    angular_impulse: DVec3,
    /// Accelerometers sense the sum of these two.
    steady_acceleration: DVec3,
    thrust_acceleration: DVec3,
}

pub fn build(unit: &mut Setup) -> Spacecraft {
    let p = &mut *unit.params;
    let body = Body::read(p);
    let mut vector =
        |key, dimension, max: f64, doc| DVec3::from(p.array(key, "[0, 0, 0]", dimension, -max..=max, doc));
    let initial_rate = vector("rate", ANGULAR_RATE, RATE_LIMIT, "Body rate at the start");
    let steady_acceleration =
        vector("acceleration", ACCELERATION, 1e4, "What accelerometers feel besides thrust");
    let initial_disturbance = vector("disturbance", TORQUE, 1e4, "A steady outside torque, body frame");
    let residual_dipole = vector("residual_dipole", DIPOLE, 1e4, "The body's own magnetism");
    let initial_mass = p.quantity("mass", "4 kg", MASS, MASSES, "Without propellant");
    let keeps_rate = p.choice(
        "inertia_change",
        &[("keep-rate", true), ("keep-momentum", false)],
        "When the inertia is set",
    );
    let feels_gravity_gradient = p.flag("gravity_gradient", true, "Whether that torque acts in orbit");

    let rate = unit.vector("rate", ANGULAR_RATE, "Body rate, body frame");
    let attitude = unit.direction(
        "attitude",
        ["w", "x", "y", "z"],
        "Quaternion that turns body vectors into inertial ones",
    );
    let surroundings = Surroundings::declare(unit);
    let craft = Spacecraft {
        state: State {
            body,
            trajectory: surroundings.orbit.begin(),
            impulse: DVec3::ZERO,
            angular_impulse: DVec3::ZERO,
            steady_acceleration,
            thrust_acceleration: DVec3::ZERO,
        },
        surroundings,
        feels_gravity_gradient,
        keeps_rate,
        initial_rate,
        initial_mass,
        initial_disturbance,
        residual_dipole,

        rate,
        attitude,
        momentum: unit.vector("momentum", MOMENTUM, "Total angular momentum, inertial frame"),
        acceleration: unit.vector(
            "acceleration",
            ACCELERATION,
            "Acceleration other than gravity, body frame",
        ),
        mass: unit.real("mass", MASS, "Mass without propellant"),
        propellant: unit.real("propellant", MASS, "Mass in all tanks"),
        shows_gravity_gradient: unit.flag("gravity_gradient", "Whether that torque acts in orbit"),
        inertia: ["xx", "yy", "zz", "xy", "xz", "yz"].map(|part| {
            unit.real(&alloc::format!("inertia.{part}"), INERTIA, "Element of the inertia tensor")
        }),
        wheel_momentum: unit.vector("wheel_momentum", MOMENTUM, "Momentum of all wheels, body frame"),
        impulse: unit.vector("impulse", IMPULSE, "Running total of thrust, body frame"),
        angular_impulse: unit.vector("angular_impulse", MOMENTUM, "Running total of its torque, body frame"),
        dipole: unit.vector("dipole", DIPOLE, "Dipole of all magnetorquers, body frame"),
        magnetic_impulse: unit.vector(
            "magnetic_impulse",
            MOMENTUM,
            "Running total of magnetic torque, body frame",
        ),
        disturbance: unit.vector("disturbance", TORQUE, "A steady outside torque, body frame"),
        torque: unit.vector("torque", TORQUE, "All outside torques, body frame"),
    };
    for axis in 0..3 {
        unit.settable(craft.rate[axis], -RATE_LIMIT..=RATE_LIMIT);
        unit.settable(craft.acceleration[axis], -1e4..=1e4);
        unit.settable(craft.disturbance[axis], -1e4..=1e4);
        unit.settable(craft.inertia[axis], 1e-9..=MAX_INERTIA);
        unit.settable(craft.inertia[3 + axis], -MAX_INERTIA..=MAX_INERTIA);
        for sum in [craft.wheel_momentum, craft.impulse, craft.angular_impulse, craft.dipole] {
            unit.sum(sum[axis]);
        }
    }
    unit.settable(craft.mass, MASSES);
    unit.sum(craft.propellant);
    craft
}

impl Spacecraft {
    fn written_attitude(&self, cx: &Context) -> DQuat {
        let [w, x, y, z] = self.attitude.map(|part| cx.get(part));
        glam::dvec4(x, y, z, w).try_normalize().map_or(self.state.body.attitude, DQuat::from_vec4)
    }

    fn gravity_gradient(&self, inertia: DMat3, attitude: DQuat, position: DVec3) -> DVec3 {
        if !self.feels_gravity_gradient || !is_in_flight(position) {
            return DVec3::ZERO;
        }
        let (up, square) = (attitude.conjugate() * position, position.length_squared());
        up.cross(inertia * up) * (3.0 * MU / (square * square * libm::sqrt(square)))
    }

    fn publish_inertia(&self, cx: &mut Context) {
        let [xx, xy, xz, _, yy, yz, _, _, zz] = self.state.body.inertia().to_cols_array();
        for (signal, value) in self.inertia.into_iter().zip([xx, yy, zz, xy, xz, yz]) {
            cx.set(signal, value);
        }
    }

    fn publish(&self, cx: &mut Context, point: &OrbitPoint) {
        let (state, q) = (&self.state, self.state.body.attitude);
        for (signal, value) in self.attitude.into_iter().zip([q.w, q.x, q.y, q.z]) {
            cx.set(signal, value);
        }
        cx.set_vector(self.momentum, state.body.momentum);
        self.surroundings.publish(cx, &state.trajectory, point, self.written_attitude(cx));
    }
}

impl Model for Spacecraft {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.state.body.wheel_momentum = cx.get_vector(self.wheel_momentum);
        self.state.body.set_rate(self.initial_rate);
        cx.set_vector(self.rate, self.initial_rate);
        cx.set_vector(self.acceleration, self.state.steady_acceleration);
        cx.set_vector(self.disturbance, self.initial_disturbance);
        cx.set(self.mass, self.initial_mass);
        cx.set(self.shows_gravity_gradient, self.feels_gravity_gradient);
        self.surroundings.start(cx);
        self.publish_inertia(cx);
        self.publish(cx, &self.surroundings.point(&self.state.trajectory));
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        let gained = |total: &mut DVec3, signals| {
            cx.get_vector(signals) - core::mem::replace(total, cx.get_vector(signals))
        };
        let (now, state) = (cx.now().seconds(), &mut self.state);
        let delta_v =
            gained(&mut state.impulse, self.impulse) / (cx.get(self.mass) + cx.get(self.propellant));
        let steady =
            gained(&mut state.angular_impulse, self.angular_impulse) / dt + cx.get_vector(self.disturbance);
        state.thrust_acceleration = delta_v / dt;

        let before = self.surroundings.point(&state.trajectory);
        self.surroundings.orbit.advance(&mut state.trajectory, now, dt, state.body.attitude * delta_v);
        let after = self.surroundings.point(&state.trajectory);

        let (dipole, inertia) = (cx.get_vector(self.dipole) + self.residual_dipole, state.body.inertia());
        let torque = |attitude: DQuat, progress: f64| {
            let field = attitude.conjugate() * before.field.lerp(after.field, progress);
            let position = before.position.lerp(after.position, progress);
            steady + dipole.cross(field) + self.gravity_gradient(inertia, attitude, position)
        };
        let mut body = self.state.body.clone();
        body.turn(dt, cx.get_vector(self.wheel_momentum), torque);
        cx.set_vector(self.torque, torque(body.attitude, 1.0));
        cx.set_vector(self.rate, body.rate());
        cx.set_vector(self.acceleration, self.state.steady_acceleration + self.state.thrust_acceleration);
        self.state.body = body;

        let field_before = cx.get_vector(self.surroundings.field);
        self.publish(cx, &after);
        let magnetic = dipole.cross(field_before.midpoint(cx.get_vector(self.surroundings.field)));
        cx.set_vector(self.magnetic_impulse, cx.get_vector(self.magnetic_impulse) + magnetic * dt);
    }

    fn adopt(&mut self, cx: &mut Context) {
        let ([xx, yy, zz, xy, xz, yz], attitude) =
            (self.inertia.map(|part| cx.get(part)), self.written_attitude(cx));
        let State { body, trajectory, steady_acceleration, thrust_acceleration, .. } = &mut self.state;
        let inertia_before = body.inertia();
        body.set_inertia(DMat3::from_cols_array(&[xx, xy, xz, xy, yy, yz, xz, yz, zz]));
        body.attitude = attitude;
        if self.keeps_rate || body.inertia() == inertia_before {
            body.set_rate(cx.get_vector(self.rate));
        } else {
            cx.set_vector(self.rate, body.rate());
        }
        if cx.get_vector(self.acceleration) != *steady_acceleration + *thrust_acceleration {
            *steady_acceleration = cx.get_vector(self.acceleration) - *thrust_acceleration;
        }
        self.surroundings.adopt(cx, trajectory);
        self.publish_inertia(cx);
        self.publish(cx, &self.surroundings.point(&self.state.trajectory));
    }
}
