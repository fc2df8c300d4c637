//! How a unit sits in the spacecraft.

use glam::{DMat3, DQuat, DVec3};

use crate::params::Params;
use crate::quantity::RATIO;

/// The rotation from the body frame to a sensor's own frame.
#[derive(Clone, Copy, Debug)]
pub struct Mounting(DMat3);

impl Mounting {
    /// Reads the `mounting` parameter.
    pub fn read(params: &mut Params) -> Self {
        Self::read_rotation(params, "mounting", "The sensor's x, y and z axes, each in the body frame")
    }

    /// The same, from a parameter of any name.
    pub fn read_rotation(params: &mut Params, key: &str, doc: &str) -> Self {
        let rows = params.array(key, "[[1, 0, 0], [0, 1, 0], [0, 0, 1]]", RATIO, -1.0..=1.0, doc);
        let matrix = DMat3::from_cols_array(&rows).transpose();
        // Loose enough for cosines typed to two places, and for a misalignment given on purpose.
        if !(matrix * matrix.transpose()).abs_diff_eq(DMat3::IDENTITY, 0.05) || matrix.determinant() < 0.0 {
            let fix = "give three unit vectors at right angles that form a right-handed set";
            params.reject(key, alloc::format!("`{key}` is not a rotation"), fix);
        }
        Self(matrix)
    }

    /// Reads the `axis` parameter of an actuator, and scales it to unit length.
    pub fn read_axis(params: &mut Params, doc: &str) -> [f64; 3] {
        Self::read_direction(params, "axis", doc)
    }

    /// Reads a direction, and scales it to unit length.
    pub fn read_direction(params: &mut Params, key: &str, doc: &str) -> [f64; 3] {
        let given = DVec3::from(params.array(key, "[1, 0, 0]", RATIO, -1e6..=1e6, doc));
        let direction = given.try_normalize().unwrap_or_else(|| {
            let fix = "give a vector that is not zero, like [0, 0, 1]";
            params.reject(key, alloc::format!("`{key}` has no direction"), fix);
            DVec3::X
        });
        direction.into()
    }

    /// The unit's own x, y and z axes, in the body frame.
    pub fn axes(&self) -> [[f64; 3]; 3] {
        self.0.transpose().to_cols_array_2d()
    }

    /// Turns the unit's vectors into body ones.
    pub(crate) fn rotation(&self) -> DQuat {
        DQuat::from_mat3(&self.0.transpose()).normalize()
    }

    /// A vector of the body frame, as the sensor sees it.
    pub fn sense(&self, body: impl Into<[f64; 3]>) -> [f64; 3] {
        (self.0 * DVec3::from(body.into())).into()
    }
}
