//! A rigid body that carries wheels.
//!
//! The state is the attitude `q` and the total angular momentum `H` in the inertial frame. The rate follows
//! from them and from the wheels' momentum `h`:
//!
//! ```text
//! ω = I⁻¹ (q* H − h)        dq/dt = ½ q ω        (Runge-Kutta 4, with h linear over the step)
//! ```
//!
//! Wheels only trade momentum with the body, so no integration error can change `H`.

use glam::{DMat3, DQuat, DVec3};
use serde::{Deserialize, Serialize};

use crate::quantity::*;
use crate::{Context, Model, Params, Setup, Signal, Snapshot};

/// Steps are split so that the body turns no more than this in one, which keeps a slow tick accurate.
const MOST_TURN_PER_STEP: f64 = 0.02;
const MOST_SUBSTEPS: f64 = 64.0;
const RATE_LIMIT: f64 = 100.0;

pub struct RigidBody {
    inertia: DMat3,
    inverse_inertia: DMat3,
    initial_rate: DVec3,
    initial_acceleration: DVec3,
    inertial_field: DVec3,

    rate: [Signal; 3],
    attitude: [Signal; 4],
    momentum: [Signal; 3],
    wheel_momentum: [Signal; 3],
    acceleration: [Signal; 3],
    field: [Signal; 3],

    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    attitude: DQuat,
    momentum: DVec3,
    wheel_momentum: DVec3,
}

pub fn build(unit: &mut Setup) -> RigidBody {
    let p = &mut *unit.params;
    let inertia = read_inertia(p);
    let attitude = read_attitude(p);
    let field = r#"["20 uT", "-10 uT", "45 uT"]"#;
    let body = RigidBody {
        inertia,
        inverse_inertia: inertia.inverse(),
        initial_rate: p
            .array("rate", "[0, 0, 0]", ANGULAR_RATE, -RATE_LIMIT..=RATE_LIMIT, "Body rate at the start")
            .into(),
        initial_acceleration: p
            .array("acceleration", "[0, 0, 0]", ACCELERATION, -1e4..=1e4, "As accelerometers feel it")
            .into(),
        inertial_field: p
            .array("field", field, MAGNETIC_FIELD, -1.0..=1.0, "Magnetic field, inertial frame")
            .into(),

        rate: unit.vector("rate", ANGULAR_RATE, "Body rate, body frame"),
        attitude: ["attitude.w", "attitude.x", "attitude.y", "attitude.z"]
            .map(|name| unit.real(name, RATIO, "Quaternion that turns body vectors into inertial ones")),
        momentum: unit.vector("momentum", MOMENTUM, "Total angular momentum, inertial frame"),
        wheel_momentum: unit.vector("wheel_momentum", MOMENTUM, "Momentum of all wheels, body frame"),
        acceleration: unit.vector(
            "acceleration",
            ACCELERATION,
            "Acceleration other than gravity, body frame",
        ),
        field: unit.vector("field", MAGNETIC_FIELD, "Magnetic field, body frame"),
        state: State { attitude, momentum: DVec3::ZERO, wheel_momentum: DVec3::ZERO },
    };
    for axis in 0..3 {
        unit.settable(body.rate[axis], -RATE_LIMIT..=RATE_LIMIT);
        unit.settable(body.acceleration[axis], -1e4..=1e4);
        unit.sum(body.wheel_momentum[axis]);
    }
    body
}

fn read_inertia(params: &mut Params) -> DMat3 {
    let doc = "Principal moments, or the 3 x 3 tensor, wheels included";
    let values = params.list("inertia", "[0.05, 0.04, 0.02]", INERTIA, -1e9..=1e9, doc);
    let tensor = match values[..] {
        [x, y, z] => DMat3::from_diagonal(DVec3::new(x, y, z)),
        _ => values.try_into().map_or(DMat3::ZERO, |rows| DMat3::from_cols_array(&rows)),
    };
    let (x, y) = (tensor.x_axis, tensor.y_axis);
    let is_positive = x.x > 1e-9 && x.x * y.y - x.y * y.x > 1e-18 && tensor.determinant() > 1e-27;
    if is_positive && tensor.abs_diff_eq(tensor.transpose(), 1e-9 * x.x) {
        return tensor;
    }
    let fix =
        "give three positive moments like [0.05, 0.04, 0.02], or a symmetric, positive definite 3 x 3 tensor";
    params.reject("inertia", "no body has this `inertia`", fix);
    DMat3::IDENTITY
}

fn read_attitude(params: &mut Params) -> DQuat {
    let [w, x, y, z] =
        params.array("attitude", "[1, 0, 0, 0]", RATIO, -1.0..=1.0, "At the start: w, x, y, z");
    let attitude = DQuat::from_xyzw(x, y, z, w);
    if (attitude.length() - 1.0).abs() < 0.05 {
        return attitude.normalize();
    }
    params.reject("attitude", "`attitude` is not a unit quaternion", "give w, x, y, z with a length of 1");
    DQuat::IDENTITY
}

impl RigidBody {
    fn rate_at(&self, attitude: DQuat, wheel_momentum: DVec3) -> DVec3 {
        self.inverse_inertia * (attitude.normalize().conjugate() * self.state.momentum - wheel_momentum)
    }

    fn turned(&self, q: DQuat, wheels_before: DVec3, wheels_after: DVec3, dt: f64) -> DQuat {
        let slope = |q: DQuat, wheels: DVec3| {
            let half = self.rate_at(q, wheels) / 2.0;
            q * DQuat::from_xyzw(half.x, half.y, half.z, 0.0)
        };
        let wheels_midway = wheels_before.midpoint(wheels_after);
        let k1 = slope(q, wheels_before);
        let k2 = slope(q + k1 * (dt / 2.0), wheels_midway);
        let k3 = slope(q + k2 * (dt / 2.0), wheels_midway);
        let k4 = slope(q + k3 * dt, wheels_after);
        (q + (k1 + (k2 + k3) * 2.0 + k4) * (dt / 6.0)).normalize()
    }

    fn publish(&self, cx: &mut Context) {
        let q = self.state.attitude;
        for (signal, value) in self.attitude.into_iter().zip([q.w, q.x, q.y, q.z]) {
            cx.set(signal, value);
        }
        cx.set_vector(self.momentum, self.state.momentum);
        cx.set_vector(self.field, q.conjugate() * self.inertial_field);
    }
}

impl Model for RigidBody {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.state.wheel_momentum = cx.get_vector(self.wheel_momentum);
        cx.set_vector(self.rate, self.initial_rate);
        cx.set_vector(self.acceleration, self.initial_acceleration);
        self.adopt(cx);
    }

    fn step(&mut self, cx: &mut Context, dt: f64) {
        let (before, after) = (self.state.wheel_momentum, cx.get_vector(self.wheel_momentum));
        // Stored momentum makes the body nod at about this rate, however slowly it turns.
        let fastest = cx.get_vector(self.rate).length() + (self.inverse_inertia * after).length();
        let substeps = libm::ceil(fastest * dt / MOST_TURN_PER_STEP).clamp(1.0, MOST_SUBSTEPS);
        for substep in 0..substeps as u32 {
            let wheels = |edge: u32| before.lerp(after, f64::from(edge) / substeps);
            self.state.attitude =
                self.turned(self.state.attitude, wheels(substep), wheels(substep + 1), dt / substeps);
        }
        self.state.wheel_momentum = after;
        cx.set_vector(self.rate, self.rate_at(self.state.attitude, after));
        self.publish(cx);
    }

    fn adopt(&mut self, cx: &mut Context) {
        let in_body = self.inertia * cx.get_vector(self.rate) + self.state.wheel_momentum;
        self.state.momentum = self.state.attitude * in_body;
        self.publish(cx);
    }
}
