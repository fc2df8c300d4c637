"""An FMI 2 or 3 co-simulation FMU as the plant, by a map of names."""

import contextlib
import math
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

try:
    import fmpy
    from fmpy.fmi1 import FMICallException
except ModuleNotFoundError as missing:
    missing.add_note("Install this package with its extra `fmi`: pip install './host/python[fmi]'")
    raise

from . import fmi_map, host
from ._connection import Closing
from .errors import FlatbridgeError
from .fmi_map import Binding
from .mirror import Frame

_NOT_NUMBERS = {"String", "Binary", "Clock"}
_DISCARD = 2


class Fmu(Closing):
    """An unpacked FMU and its checked map. Calling it with a bench's first frame makes an instance for that bench.

    With `step`, the FMU is only ever advanced by that many seconds at a time.
    """

    def __init__(self, fmu: str | Path, name_map: str | Path, step: float | None = None) -> None:
        try:
            self.description: Any = fmpy.read_model_description(str(fmu), validate=False)
        except Exception as error:
            raise FlatbridgeError(f"cannot read the FMU {fmu}: {error}") from error
        if self.description.coSimulation is None or self.description.fmiVersion.startswith("1"):
            raise FlatbridgeError(f"{fmu} is not for co-simulation with FMI 2 or 3; export it as that")
        self.variables = {v.name: v for v in self.description.modelVariables if v.type not in _NOT_NUMBERS}
        structural = {name for name, variable in self.variables.items() if variable.causality == "structuralParameter"}
        self.structure = fmi_map.read_constants(Path(name_map), structural)
        self.sizes = {name: math.prod(map(self._length, v.dimensions or ())) for name, v in self.variables.items()}
        self.names = fmi_map.read(Path(name_map), self.sizes)
        for binding in self.names.start + self.names.inputs:
            if binding.variable in structural:
                raise FlatbridgeError(f"{name_map}: `{binding.variable}` is structural; give it a number under [start]")
        if step is None and not self.description.coSimulation.canHandleVariableCommunicationStepSize:
            raise FlatbridgeError(f"{fmu} needs steps of one length; give it with --step")
        self.step = None if step is None else max(round(step * 1e9), 1)
        self.folder: str = fmpy.extract(str(fmu))

    def _length(self, dimension: Any) -> int:
        """An array's length along one dimension, which a structural parameter may give."""
        if dimension.start is not None:
            return int(dimension.start)
        return int(self.structure.get(dimension.variable.name, [dimension.variable.start])[0])

    def __call__(self, first: Frame) -> "Instance":
        return Instance(self, first)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Instance:
    """One bench's copy. Its time starts at 0, whatever the bench's is."""

    def __init__(self, fmu: Fmu, first: Frame) -> None:
        self._fmu, self._origin, self._elapsed, self._last = fmu, first.nanoseconds, 0, first
        self._is_fmi2 = fmu.description.fmiVersion.startswith("2")
        self._slave: Any = fmpy.instantiate_fmu(fmu.folder, fmu.description, "CoSimulation")
        self._has_failed = False
        with self._naming_failures("start"):
            self._initialise(first)

    def _initialise(self, first: Frame) -> None:
        names, structure = self._fmu.names, self._fmu.structure
        if structure:
            self._slave.enterConfigurationMode()
            for variable, values in structure.items():
                self._set(variable, values)
            self._slave.exitConfigurationMode()
        for variable, values in names.constants.items():
            if variable not in structure:
                self._set(variable, values)
        self._bind(names.start, first, math.inf)
        if self._is_fmi2:
            self._slave.setupExperiment(startTime=0.0)
        self._slave.enterInitializationMode()
        self._bind(names.inputs, first, math.inf)
        self._slave.exitInitializationMode()

    @contextlib.contextmanager
    def _naming_failures(self, action: str) -> Iterator[None]:
        try:
            yield
        except FMICallException as error:
            self._has_failed = True
            # FMI 2 asks to stop by discarding a step.
            verb = "has stopped" if error.status == _DISCARD else f"failed to {action}"
            raise FlatbridgeError(f"the FMU {verb} at {self._elapsed / 1e9:g} s: {error}") from error

    def _advance(self, length: int) -> None:
        outcome = self._slave.doStep(currentCommunicationPoint=self._elapsed / 1e9, communicationStepSize=length / 1e9)
        self._elapsed += length
        if not self._is_fmi2 and outcome[1]:
            raise FlatbridgeError(f"the FMU has asked to stop, at {self._elapsed / 1e9:g} s")

    def step(self, frame: Frame) -> dict[str, float]:
        with self._naming_failures("step"):
            return self._catch_up(frame)

    def _catch_up(self, frame: Frame) -> dict[str, float]:
        behind = frame.nanoseconds - self._origin - self._elapsed
        length = self._fmu.step or behind
        if count := behind and behind // length:
            self._bind(self._fmu.names.inputs, frame, count * length / 1e9)
            self._last = frame
        for _ in range(count):
            self._advance(length)
        spelling = {name.lower(): name for name in frame.link.ins}
        return {
            spelling.get(signal, signal): value / binding.scale
            for binding in self._fmu.names.outputs
            for signal, value in zip(binding.signals, self._get(binding.variable), strict=True)
        }

    def close(self) -> None:
        if not self._has_failed:
            with contextlib.suppress(FMICallException):
                self._slave.terminate()
        self._slave.freeInstance()

    def _bind(self, bindings: list[Binding], frame: Frame, seconds: float) -> None:
        spelling = {name.lower(): name for name in frame.values}
        for binding in bindings:
            names = [spelling.get(signal, signal) for signal in binding.signals]
            values = [(frame[name] - self._last[name]) / seconds if binding.is_rate else frame[name] for name in names]
            self._set(binding.variable, [value * binding.scale for value in values])

    def _locate(self, name: str) -> tuple[str, list[int]]:
        variable = self._fmu.variables[name]
        whole = "Integer" if self._is_fmi2 else "Int64"
        return whole if variable.type == "Enumeration" else variable.type, [variable.valueReference]

    def _set(self, name: str, values: list[float]) -> None:
        kind, reference = self._locate(name)
        is_real = kind.startswith(("Real", "Float"))
        getattr(self._slave, f"set{kind}")(reference, values if is_real else [round(value) for value in values])

    def _get(self, name: str) -> list[float]:
        kind, reference = self._locate(name)
        count = [] if self._is_fmi2 else [self._fmu.sizes[name]]
        return [float(value) for value in getattr(self._slave, f"get{kind}")(reference, *count)]


def _main() -> None:
    parser = host.arguments(__doc__)
    parser.add_argument("fmu", type=Path)
    parser.add_argument("map", type=Path, help="a TOML file of variables and their signals")
    parser.add_argument("--step", type=float, metavar="SECONDS", help="advance the FMU only by this much at a time")
    options = parser.parse_args()
    try:
        with Fmu(options.fmu, options.map, options.step) as fmu:
            host.main(options, fmu)
    except FlatbridgeError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main()
