"""One bench's spacecraft in a MuJoCo world: the loads on its free body, and the plant's signals that come back."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from .host import named
from .mirror import Frame

Array = NDArray[np.float64]

_INERTIA_PARTS = ("xx", "yy", "zz", "xy", "xz", "yz")
_INERTIA_INDICES = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])
PLANT_SIGNALS = {
    "plant.mass",
    *(f"plant.{vector}.{part}" for vector in ("rate", "acceleration") for part in "xyz"),
    *(f"plant.attitude.{part}" for part in "wxyz"),
    *(f"plant.inertia.{part}" for part in _INERTIA_PARTS),
}


def _totals(frame: Frame) -> Array:
    """Rows of impulse, outside angular impulse and wheel momentum, in body axes."""
    turning = np.add(frame.optional_vector("plant.angular_impulse"), frame.optional_vector("plant.magnetic_impulse"))
    return np.array([frame.optional_vector("plant.impulse"), turning, frame.optional_vector("plant.wheel_momentum")])


def _rotation(attitude: Array) -> Array:
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, attitude)
    return matrix.reshape(3, 3)


def free_state(model: Any, data: Any, body: int) -> tuple[Array, Array, Array, Array]:
    """Views of a free body's position, attitude, velocity in world axes, and rate in its own."""
    joint = model.body_jntadr[body]
    pose, speeds = data.qpos[model.jnt_qposadr[joint] :], data.qvel[model.jnt_dofadr[joint] :]
    return pose[:3], pose[3:7], speeds[:3], speeds[3:6]


class Craft:
    """`cargo` is the free bodies that are welded to it at the start. They take up the bench's attitude and rate too."""

    def __init__(self, model: Any, data: Any, body: int, cargo: Sequence[int], first: Frame) -> None:
        self._model, self._data, self.body = model, data, body
        self._position, self._attitude, self._velocity, self._rate = free_state(model, data, body)
        self._take_initial_state(first, cargo)
        self._dry_mass = float(model.body_mass[body])
        self._target, self._applied, self._due_step = _totals(first), _totals(first), 0
        self._disturbance = np.zeros(3)
        self._wheels_in_world = _rotation(self._attitude) @ self._applied[2]
        self._sampled_at, self._sampled_velocity = data.time, self._centre_velocity()
        self._acceleration = np.zeros(3)

    def _take_initial_state(self, first: Frame, cargo: Sequence[int]) -> None:
        """A bench that sets no attitude or rate leaves the model's as they are."""
        attitude = np.array([first.values.get(f"plant.attitude.{part}", 0.0) for part in "wxyz"])
        rate = np.array(first.optional_vector("plant.rate"))
        states = [free_state(self._model, self._data, body) for body in (self.body, *cargo)]
        if attitude[1:].any():
            turn = np.empty(4)
            mujoco.mju_mulQuat(turn, attitude, self._attitude * [1, -1, -1, -1])
            for position, its_attitude, _, _ in states:
                position[:] = self._position + _rotation(turn) @ (position - self._position)
                mujoco.mju_mulQuat(its_attitude, turn, its_attitude.copy())
        if rate.any():
            spin = _rotation(self._attitude) @ rate
            for position, its_attitude, velocity, its_rate in states:
                velocity[:] = self._velocity + np.cross(spin, position - self._position)
                its_rate[:] = spin @ _rotation(its_attitude)

    def push(self, frame: Frame, due_step: int) -> None:
        self._target, self._due_step = _totals(frame), due_step
        self._disturbance = np.array(frame.optional_vector("plant.disturbance"))

    def release(self) -> None:
        self._disturbance = np.zeros(3)

    def take_propellant(self, frame: Frame) -> bool:
        """Adds the propellant to the body's mass, and returns whether that has changed."""
        before = self._model.body_mass[self.body]
        self._model.body_mass[self.body] = self._dry_mass + frame.values.get("plant.propellant", 0.0)
        return bool(self._model.body_mass[self.body] != before)

    def load(self, step: int, seconds: float) -> None:
        """Sets the force and torque for one step: an even share of what the totals still owe."""
        share = (self._target - self._applied) / max(self._due_step - step, 1)
        self._applied += share
        midway, after = self._rotation_in(seconds / 2), self._rotation_in(seconds)
        # The wheels' momentum is differenced in world axes. That includes the gyroscopic term, and cannot drift.
        wheels = after @ self._applied[2]
        turning = midway @ (share[1] + self._disturbance * seconds) - (wheels - self._wheels_in_world)
        self._wheels_in_world = wheels
        self._data.xfrc_applied[self.body, :3] = midway @ share[0] / seconds
        self._data.xfrc_applied[self.body, 3:] = turning / seconds

    def _rotation_in(self, seconds: float) -> Array:
        attitude = self._attitude.copy()
        mujoco.mju_quatIntegrate(attitude, self._rate, seconds)
        return _rotation(attitude)

    def _centre_velocity(self) -> Array:
        swing = np.empty(3)
        mujoco.mju_cross(swing, self._rate, self._model.body_ipos[self.body])
        return self._velocity + _rotation(self._attitude) @ swing

    def motion(self) -> dict[str, float]:
        """The acceleration is the mean since the last call, so that a short impact is not missed."""
        if (elapsed := self._data.time - self._sampled_at) > 0:
            velocity = self._centre_velocity()
            felt = (velocity - self._sampled_velocity) / elapsed - self._model.opt.gravity
            self._acceleration = felt @ _rotation(self._attitude)
            self._sampled_at, self._sampled_velocity = self._data.time, velocity
        attitude = named("plant.attitude", self._attitude, "wxyz")
        return attitude | named("plant.rate", self._rate) | named("plant.acceleration", self._acceleration)

    def mass_properties(self, cargo: Sequence[int]) -> dict[str, float]:
        """Of the body, all that is jointed to it and its cargo: without propellant, about their centre of mass."""
        model, data = self._model, self._data
        bodies = np.flatnonzero((model.body_rootid[:, None] == [self.body, *cargo]).any(axis=1))
        masses = np.where(bodies == self.body, self._dry_mass, model.body_mass[bodies])
        to_body = _rotation(self._attitude).T
        offsets = (data.xipos[bodies] - masses @ data.xipos[bodies] / masses.sum()) @ to_body.T
        axes = to_body @ data.ximat[bodies].reshape(-1, 3, 3)
        spread = (offsets.T * masses) @ offsets
        inertia = np.einsum("bij,bj,bkj->ik", axes, model.body_inertia[bodies], axes)
        inertia += np.trace(spread) * np.eye(3) - spread
        elements = zip(_INERTIA_PARTS, inertia[_INERTIA_INDICES].tolist(), strict=True)
        return {"plant.mass": float(masses.sum())} | {f"plant.inertia.{part}": value for part, value in elements}
