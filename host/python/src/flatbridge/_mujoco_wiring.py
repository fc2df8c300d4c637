"""Which of a MuJoCo model's sensors, actuators and equalities stand for a bench's signals: those named BENCH/SIGNAL."""

import difflib
from collections.abc import Iterable
from typing import Any

import mujoco

from ._mujoco_craft import PLANT_SIGNALS
from .errors import FlatbridgeError
from .mirror import Link

_PARTS = {1: [""], 3: [".x", ".y", ".z"], 4: [".w", ".x", ".y", ".z"]}


def suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean `{near}`?)" for near in difflib.get_close_matches(name, list(known), n=1))


class Wiring:
    """Each table gives an index by signal: into `sensordata`, `ctrl` and `eq_active`."""

    def __init__(self, model: Any, bench: str) -> None:
        def named_for_bench(kind: Any, count: int) -> dict[str, int]:
            names = (mujoco.mj_id2name(model, kind, index) or "" for index in range(count))
            return {name.removeprefix(prefix): index for index, name in enumerate(names) if name.startswith(prefix)}

        prefix = f"{bench}/"
        self.actuators = named_for_bench(mujoco.mjtObj.mjOBJ_ACTUATOR, model.nu)
        self.equalities = named_for_bench(mujoco.mjtObj.mjOBJ_EQUALITY, model.neq)
        self.sensors: dict[str, int] = {}
        for signal, sensor in named_for_bench(mujoco.mjtObj.mjOBJ_SENSOR, model.nsensor).items():
            size = int(model.sensor_dim[sensor])
            for offset, part in enumerate(_PARTS.get(size) or [f".{index}" for index in range(size)]):
                self.sensors[signal + part] = int(model.sensor_adr[sensor]) + offset

    def check(self, link: Link) -> None:
        for signal in link.ins:
            if signal not in self.sensors and signal not in PLANT_SIGNALS:
                hint = suggestion(signal, [*self.sensors, *PLANT_SIGNALS])
                raise FlatbridgeError(
                    f"it wants `{signal}`, which the model does not give{hint}; "
                    f"add a sensor named {link.bench}/SIGNAL to the model, or change `in` under [host]"
                )
        for signal in (*self.actuators, *self.equalities):
            if signal not in link.outs:
                raise FlatbridgeError(
                    f"the model's `{link.bench}/{signal}` follows `{signal}`, which the bench does not send"
                    f"{suggestion(signal, link.outs)}; add it to `out` under [host]"
                )
