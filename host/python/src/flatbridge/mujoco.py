"""MuJoCo as the plant of several benches, each of which flies a free body of one model."""

import copy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

try:
    import mujoco
except ModuleNotFoundError as missing:
    _FIX = "Install this package with its extra `mujoco`: pip install './host/python[mujoco]'"
    if __name__ == "__main__":
        sys.exit(f"error: {missing}. {_FIX}")
    missing.add_note(_FIX)
    raise

from . import host
from ._mujoco_craft import Craft
from ._mujoco_welds import Welds
from ._mujoco_wiring import Wiring, suggestion
from ._shared_world import SharedWorld
from .errors import FlatbridgeError
from .mirror import Frame, Link, Mirror


def _load(path: Path) -> Any:
    if not path.is_file():
        raise FlatbridgeError(f"there is no file {path}; give the path of an MJCF model")
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    except (ValueError, mujoco.FatalError) as error:
        raise FlatbridgeError(f"MuJoCo cannot load {path}; correct the model: {str(error).strip()}") from error


def _free_body(model: Any, name: str) -> int:
    free = {model.body(body).name: int(body) for body in model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]}
    if name in free:
        return free[name]
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name) >= 0:
        raise FlatbridgeError(f"body `{name}` is not free; put it directly in <worldbody>, with a <freejoint/>")
    raise FlatbridgeError(f"the model has no body `{name}`{suggestion(name, free)}; name a free body as BENCH=BODY")


class MujocoWorld:
    """The model in the file `path`. `bodies` names each bench's free body."""

    def __init__(self, path: Path, bodies: Mapping[str, str]) -> None:
        # MuJoCo would otherwise write its warnings to a file in the working folder.
        self._warnings: list[str] = []
        mujoco.set_mju_user_warning(self._warnings.append)
        self._pristine = _load(path)
        self._bodies = {bench: _free_body(self._pristine, body) for bench, body in bodies.items()}
        self._wiring = {bench: Wiring(self._pristine, bench) for bench in bodies}
        self._step_length = round(self._pristine.opt.timestep * 1e9)
        if self._step_length < 1:
            raise FlatbridgeError(f"{path} has a timestep below 1 ns; raise it in <option>")
        if self._pristine.opt.gravity.any():
            self._warnings.append(f'{path} has gravity, so its bodies fall; for orbit, add <option gravity="0 0 0"/>')
        self._print_warnings()

    def _print_warnings(self) -> None:
        while self._warnings:
            print(f"warning: {self._warnings.pop(0).strip()}", file=sys.stderr, flush=True)

    def check(self, first: Frame) -> None:
        self._wiring[first.link.bench].check(first.link)

    def start(self, firsts: Sequence[Frame]) -> None:
        # A run changes the model's masses and welds, so each run has a copy.
        self._model = model = copy.copy(self._pristine)
        self._data, self._scratch = mujoco.MjData(model), mujoco.MjData(model)
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, self._data, 0)
        self._steps = 0
        self._welds = Welds(model, self._data, list(self._bodies.values()))
        self._crafts: dict[str, Craft] = {}
        for first in firsts:
            body = self._bodies[first.link.bench]
            self._crafts[first.link.bench] = Craft(model, self._data, body, self._welds.cargo(body), first)

    def push(self, frame: Frame, until: int) -> None:
        self._crafts[frame.link.bench].push(frame, until // self._step_length)

    def release(self, bench: str) -> None:
        self._crafts[bench].release()

    def advance(self, until: int, commands: Sequence[Frame]) -> None:
        try:
            while self._steps < until // self._step_length:
                self._step()
            self._apply(commands)
            # A step leaves the sensors and the bodies' frames as they were before it.
            mujoco.mj_forward(self._model, self._data)
        except mujoco.FatalError as error:
            raise FlatbridgeError(f"MuJoCo has failed: {error}") from error
        self._raise_if_unstable()

    def _step(self) -> None:
        for craft in self._crafts.values():
            craft.load(self._steps, self._model.opt.timestep)
        mujoco.mj_step(self._model, self._data)
        self._steps += 1
        self._raise_if_unstable()

    def _raise_if_unstable(self) -> None:
        """MuJoCo only warns, and then resets the world or drops contacts. No bench should take that for truth."""
        if self._warnings and self._data.warning.number.any():
            cause = self._warnings[0].strip()
            self._warnings.clear()
            raise FlatbridgeError(f"MuJoCo says: {cause} Try a shorter timestep, or softer actuators and constraints")
        self._print_warnings()

    def _apply(self, commands: Sequence[Frame]) -> None:
        has_switched = has_new_mass = False
        for frame in commands:
            wiring = self._wiring[frame.link.bench]
            for signal, actuator in wiring.actuators.items():
                self._data.ctrl[actuator] = frame[signal]
            for signal, equality in wiring.equalities.items():
                has_switched |= self._welds.switch(equality, frame[signal] != 0)
            has_new_mass |= self._crafts[frame.link.bench].take_propellant(frame)
        if has_switched:
            self._welds.update_cargo()
        if has_new_mass:
            # This overwrites the state that it is given, hence the scratch copy.
            mujoco.mj_setConst(self._model, self._scratch)

    def truth(self, link: Link) -> dict[str, float]:
        craft, readings = self._crafts[link.bench], self._data.sensordata.tolist()
        sensed = {signal: readings[index] for signal, index in self._wiring[link.bench].sensors.items()}
        return craft.motion() | craft.mass_properties(self._welds.cargo(craft.body)) | sensed


def _bodies_by_bench(words: Sequence[str]) -> dict[str, str]:
    bodies: dict[str, str] = {}
    for word in words:
        bench, _, body = word.partition("=")
        if not bench:
            raise FlatbridgeError(f"`{word}` names no bench; write BENCH or BENCH=BODY")
        if bench in bodies or (body or bench) in bodies.values():
            raise FlatbridgeError(f"`{word}` repeats a bench or a body; give each bench a body of its own")
        bodies[bench] = body or bench
    return bodies


def _main() -> None:
    parser = host.arguments(__doc__)
    parser.add_argument("model", type=Path, help="an MJCF file")
    parser.add_argument(
        "bench", nargs="+", metavar="BENCH[=BODY]", help="a bench, and its body if that is named otherwise"
    )
    options = parser.parse_intermixed_args()
    try:
        bodies = _bodies_by_bench(options.bench)
        world = MujocoWorld(options.model, bodies)
        with Mirror(options.listen) as mirror:
            print(f"ready: listening at {mirror.address}", flush=True)
            if SharedWorld(mirror, world, list(bodies)).serve(options.benches):
                sys.exit(1)
    except FlatbridgeError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    _main()
