//! How a rigid body that carries wheels turns.
//!
//! The state is the attitude `q` and the total angular momentum `H` in the inertial frame. The rate follows
//! from them and from the wheels' momentum `h`:
//!
//! ```text
//! ω = I⁻¹ (q* H − h)      dq/dt = ½ q ω      dH/dt = q τ      (Runge-Kutta 4, with h linear over the step)
//! ```
//!
//! Wheels only trade momentum with the body, so with no outside torque no integration error can change `H`.

use glam::{DMat3, DQuat, DVec3};
use serde::{Deserialize, Serialize};

use crate::Params;
use crate::quantity::*;

/// Steps are split so that the body turns no more than this in one, which keeps a slow tick accurate.
const MAX_TURN_PER_STEP: f64 = 0.02;
const MAX_SUBSTEPS: f64 = 64.0;
pub const MAX_INERTIA: f64 = 1e9;

#[derive(Clone, Serialize, Deserialize)]
pub struct Body {
    pub attitude: DQuat,
    pub momentum: DVec3,
    pub wheel_momentum: DVec3,
    inertia: DMat3,
    inverse_inertia: DMat3,
}

impl Body {
    pub fn read(params: &mut Params) -> Self {
        let (inertia, attitude) = (read_inertia(params), read_attitude(params));
        let (momentum, wheel_momentum) = (DVec3::ZERO, DVec3::ZERO);
        Self { attitude, momentum, wheel_momentum, inertia, inverse_inertia: inertia.inverse() }
    }

    pub fn inertia(&self) -> DMat3 {
        self.inertia
    }

    /// Does nothing if no body could have this tensor.
    pub fn set_inertia(&mut self, inertia: DMat3) {
        if is_valid_inertia(inertia) {
            (self.inertia, self.inverse_inertia) = (inertia, inertia.inverse());
        }
    }

    pub fn rate(&self) -> DVec3 {
        self.inverse_inertia * (self.attitude.conjugate() * self.momentum - self.wheel_momentum)
    }

    pub fn set_rate(&mut self, rate: DVec3) {
        self.momentum = self.attitude * (self.inertia * rate + self.wheel_momentum);
    }

    /// Turns for `dt`, at the end of which the wheels hold `wheels`. `torque` is in the body frame, and is told
    /// the attitude and how much of `dt` has gone.
    pub fn turn(&mut self, dt: f64, wheels: DVec3, torque: impl Fn(DQuat, f64) -> DVec3) {
        let slope = |(q, momentum): (DQuat, DVec3), progress: f64| {
            let (attitude, stored) = (q.normalize(), self.wheel_momentum.lerp(wheels, progress));
            let half = self.inverse_inertia * (attitude.conjugate() * momentum - stored) / 2.0;
            (q * DQuat::from_xyzw(half.x, half.y, half.z, 0.0), attitude * torque(attitude, progress))
        };
        let along = |from: (DQuat, DVec3), slope: (DQuat, DVec3), time: f64| {
            (from.0 + slope.0 * time, from.1 + slope.1 * time)
        };
        // The wheels' momentum makes the body nutate at about this rate, however slowly it turns.
        let fastest = self.rate().length() + (self.inverse_inertia * wheels).length();
        let substeps = libm::ceil(fastest * dt / MAX_TURN_PER_STEP).clamp(1.0, MAX_SUBSTEPS);
        let (h, mut state) = (dt / substeps, (self.attitude, self.momentum));
        for substep in 0..substeps as u32 {
            let progress = |part: f64| (f64::from(substep) + part) / substeps;
            let k1 = slope(state, progress(0.0));
            let k2 = slope(along(state, k1, h / 2.0), progress(0.5));
            let k3 = slope(along(state, k2, h / 2.0), progress(0.5));
            let k4 = slope(along(state, k3, h), progress(1.0));
            state = along(state, along(along(k1, k4, 1.0), along(k2, k3, 1.0), 2.0), h / 6.0);
            state.0 = state.0.normalize();
        }
        // Absurd inputs may overflow, and must not leave a state that nothing can set right.
        if state.0.is_normalized() && state.1.is_finite() {
            (self.attitude, self.momentum) = state;
        }
        self.wheel_momentum = wheels;
    }
}

fn is_valid_inertia(tensor: DMat3) -> bool {
    let (x, y) = (tensor.x_axis, tensor.y_axis);
    let is_positive = x.x > 1e-9 && x.x * y.y - x.y * y.x > 1e-18 && tensor.determinant() > 1e-27;
    is_positive && tensor.abs_diff_eq(tensor.transpose(), 1e-9 * x.x)
}

fn read_inertia(params: &mut Params) -> DMat3 {
    let doc = "Principal moments, or the 3 x 3 tensor, wheels included";
    let values = params.list("inertia", "[0.05, 0.04, 0.02]", INERTIA, -MAX_INERTIA..=MAX_INERTIA, doc);
    let tensor = match values[..] {
        [x, y, z] => DMat3::from_diagonal(DVec3::new(x, y, z)),
        _ => values.try_into().map_or(DMat3::ZERO, |rows| DMat3::from_cols_array(&rows)),
    };
    if is_valid_inertia(tensor) {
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
