"""Basilisk as the plant: a spacecraft that starts from the bench's state, with its actuators."""

import math
from collections.abc import Callable
from typing import Any

try:
    from Basilisk.architecture import messaging
    from Basilisk.simulation import GravityGradientEffector, extForceTorque, reactionWheelStateEffector, spacecraft
    from Basilisk.utilities import RigidBodyKinematics, SimulationBaseClass, simIncludeGravBody, simIncludeRW
except ModuleNotFoundError as missing:
    missing.add_note("Install this package with its extra `basilisk`: pip install './host/python[basilisk]'")
    raise

from . import host
from .mirror import Frame

_AXES = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
_TOTALS = ["plant.impulse", "plant.angular_impulse", "plant.magnetic_impulse"]


class Basilisk:
    """`customize` is called before the simulation is initialised, to add effectors or change the state.

    `step` is the integrator's longest step, in seconds.
    """

    task = "dynamics"

    def __init__(self, first: Frame, customize: Callable[["Basilisk"], None] | None = None, step: float = 0.01) -> None:
        # Basilisk stops only on whole steps, so a whole number of them should lie between two frames.
        period = max(first.period, 1e-6)
        self._step = int(period * 1e9 + 0.5) // math.ceil(period / step - 1e-6)
        self._origin, self._elapsed = first.nanoseconds, 0
        self._totals = {name: first.optional_vector(name) for name in _TOTALS}
        self._models: list[Any] = []
        self.simulation: Any = SimulationBaseClass.SimBaseClass()
        self.simulation.CreateNewProcess("plant").addTask(self.simulation.CreateNewTask(self.task, self._step))

        self.spacecraft: Any = spacecraft.Spacecraft()
        hub, inertia = self.spacecraft.hub, host.inertia_of(first)
        # Only the wheels' total momentum crosses the link, so three rotors of any size can carry it. Basilisk counts
        # their spin inertia as part of the hub's, so adding it there leaves the body as it was.
        self._rotor, self._body = inertia[0][0], _body_of(first)
        self._shape_hub()
        hub.omega_BN_BInit = first.vector("plant.rate")
        hub.sigma_BNInit = RigidBodyKinematics.EP2MRP(first.vector("plant.attitude", "wxyz"))
        self._momentum = first.optional_vector("plant.wheel_momentum")
        self._add_wheels(self._rotor, first.vector("plant.rate"))
        self._thrust = self.add_effector(extForceTorque.ExtForceTorque())
        self._in_orbit = any(first.optional_vector("plant.position"))
        if self._in_orbit:
            self._add_earth(first)
        if customize is not None:
            customize(self)
        self.simulation.AddModelToTask(self.task, self.spacecraft)
        self.simulation.InitializeSimulation()
        self._run(0)

    def add_model(self, model: Any) -> Any:
        """Puts a module in the task, ahead of the spacecraft."""
        self.simulation.AddModelToTask(self.task, model)
        # Basilisk holds only a pointer to it.
        self._models.append(model)
        return model

    def add_effector(self, effector: Any) -> Any:
        """Puts a dynamic effector on the spacecraft and in the task."""
        self.spacecraft.addDynamicEffector(effector)
        return self.add_model(effector)

    def _shape_hub(self) -> None:
        hub, (mass, inertia) = self.spacecraft.hub, self._body
        hub.mHub = mass
        hub.IHubPntBc_B = [[inertia[i][j] + self._rotor * _AXES[i][j] for j in range(3)] for i in range(3)]

    def _add_wheels(self, rotor: float, rate: list[float]) -> None:
        factory = simIncludeRW.rwFactory()
        for axis, stored, turning in zip(_AXES, self._momentum, rate, strict=True):
            factory.create("custom", axis, Js=rotor, useMaxTorque=False).Omega = stored / rotor - turning
        self._wheels = reactionWheelStateEffector.ReactionWheelStateEffector()
        factory.addToSpacecraft("wheels", self._wheels, self.spacecraft)
        self._motors = messaging.ArrayMotorTorqueMsg().write(messaging.ArrayMotorTorqueMsgPayload())
        self._wheels.rwMotorCmdInMsg.subscribeTo(self._motors)
        self.add_model(self._wheels)
        self._models.append(factory)

    def _add_earth(self, first: Frame) -> None:
        self.gravity: Any = simIncludeGravBody.gravBodyFactory()
        earth = self.gravity.createEarth()
        earth.isCentralBody = True
        self.gravity.addBodiesTo(self.spacecraft)
        self.spacecraft.hub.r_CN_NInit = first.vector("plant.position")
        self.spacecraft.hub.v_CN_NInit = first.vector("plant.velocity")
        if first.values.get("plant.gravity_gradient", True):
            self.add_effector(GravityGradientEffector.GravityGradientEffector()).addPlanetName(earth.planetName)

    def _run(self, nanoseconds: int) -> None:
        self._elapsed += nanoseconds
        self.simulation.ConfigureStopTime(self._elapsed)
        self.simulation.ExecuteSimulation()

    def _apply(self, frame: Frame, seconds: float) -> None:
        """Spreads what each running total has gained over the time to come."""

        def rates(before: list[float], after: list[float]) -> list[float]:
            return [(new - old) / seconds for old, new in zip(before, after, strict=True)]

        totals = {name: frame.optional_vector(name) for name in _TOTALS}
        force, thrust, magnetic = (rates(self._totals[name], totals[name]) for name in _TOTALS)
        steady = frame.optional_vector("plant.disturbance")
        self._thrust.extForce_B = force
        self._thrust.extTorquePntB_B = list(map(sum, zip(thrust, magnetic, steady, strict=True)))
        command, momentum = messaging.ArrayMotorTorqueMsgPayload(), frame.optional_vector("plant.wheel_momentum")
        command.motorTorque = rates(self._momentum, momentum)
        self._motors.write(command)
        self._totals, self._momentum = totals, momentum

    def step(self, frame: Frame) -> dict[str, float]:
        if span := (frame.nanoseconds - self._origin - self._elapsed) // self._step * self._step:
            # Only a change is written, so that what `customize` has set stands until then.
            if (body := _body_of(frame)) != self._body:
                self._body = body
                self._shape_hub()
            self._apply(frame, span / 1e9)
            self._run(span)
        state = self.spacecraft.scStateOutMsg.read()
        truth = host.named("plant.rate", state.omega_BN_B) | host.named("plant.attitude", _quaternion(state), "wxyz")
        if self._in_orbit:
            truth |= host.named("plant.position", state.r_BN_N) | host.named("plant.velocity", state.v_BN_N)
        return truth


def _body_of(frame: Frame) -> tuple[float, list[list[float]]]:
    return frame["plant.mass"] + frame.values.get("plant.propellant", 0.0), host.inertia_of(frame)


def _quaternion(state: Any) -> list[float]:
    square = math.fsum(part * part for part in state.sigma_BN)
    return [(1 - square) / (1 + square), *(2 * part / (1 + square) for part in state.sigma_BN)]


if __name__ == "__main__":
    host.main(host.arguments(__doc__).parse_args(), Basilisk)
