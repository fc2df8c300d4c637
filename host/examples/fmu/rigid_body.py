"""The source of an example FMU: a rigid body that is told its wheels' torque.

pip install './host/python[fmi]' pythonfmu
pythonfmu build -f host/examples/fmu/rigid_body.py
python -m flatbridge.fmi RigidBody.fmu host/examples/fmu/map.toml
flatbridge demo --host 127.0.0.1:5555
"""

import math
from functools import partial
from typing import Any

from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, Real

MAX_STEP = 1e-3


class RigidBody(Fmi2Slave):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.inertia, self.torque, self.stored, self.rate = [1.0] * 3, [0.0] * 3, [0.0] * 3, [0.0] * 3
        self.attitude = [1.0, 0.0, 0.0, 0.0]
        fixed = {"causality": Fmi2Causality.parameter, "variability": Fmi2Variability.fixed}
        self.declare("I", "xyz", self.inertia, **fixed)
        self.declare("h0", "xyz", self.stored, **fixed)
        self.declare("w0", "xyz", self.rate, **fixed)
        self.declare("q0", "wxyz", self.attitude, **fixed)
        self.declare("T", "xyz", self.torque, causality=Fmi2Causality.input)
        self.declare("w", "xyz", self.rate, causality=Fmi2Causality.output)
        self.declare("q", "wxyz", self.attitude, causality=Fmi2Causality.output)

    def declare(self, name: str, parts: str, vector: list[float], **attributes: Any) -> None:
        for index, part in enumerate(parts):
            get, put = partial(vector.__getitem__, index), partial(vector.__setitem__, index)
            self.register_variable(Real(f"{name}_{part}", getter=get, setter=put, **attributes))

    def do_step(self, _: float, step: float) -> bool:
        count = math.ceil(step / MAX_STEP)
        for _ in range(count):
            self.advance(step / count)
        return True

    def advance(self, dt: float) -> None:
        w, (s, *v) = self.rate[:], self.attitude
        momentum = [self.inertia[i] * w[i] + self.stored[i] for i in range(3)]
        for i in range(3):
            gyroscopic = w[i - 2] * momentum[i - 1] - w[i - 1] * momentum[i - 2]
            self.rate[i] -= (self.torque[i] + gyroscopic) / self.inertia[i] * dt
            self.stored[i] += self.torque[i] * dt
        turned = [s - sum(v[i] * w[i] for i in range(3)) * dt / 2]
        turned += [v[i] + (s * w[i] + v[i - 2] * w[i - 1] - v[i - 1] * w[i - 2]) * dt / 2 for i in range(3)]
        self.attitude[:] = [part / math.hypot(*turned) for part in turned]
