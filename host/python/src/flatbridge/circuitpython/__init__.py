"""CircuitPython's `board`, `busio`, `digitalio` and `time` on a bench. docs/circuitpython.md is the guide."""

import contextlib
import sys
import time as _host_time
from collections.abc import Iterator, Mapping
from types import ModuleType

from .._connection import Folder
from ..bench import Bench
from . import _asyncio, board, busio, digitalio, microcontroller, micropython, supervisor, time
from ._session import Session

__all__ = ["attach"]

_MODULES = [board, busio, digitalio, microcontroller, micropython, supervisor, time]
_TIME_FUNCTIONS = ["sleep", "monotonic", "monotonic_ns"]


def _rebind_loaded_drivers() -> None:
    """A driver that was imported earlier holds the host's `time`. Ours acts as that one outside a session."""
    ours = {id(getattr(_host_time, name)): getattr(time, name) for name in _TIME_FUNCTIONS} | {id(_host_time): time}
    for name, module in list(sys.modules.items()):
        if name.startswith("adafruit_"):
            names = getattr(module, "__dict__", {})
            names.update({key: ours[id(value)] for key, value in names.items() if id(value) in ours})


@contextlib.contextmanager
def _installed_modules() -> Iterator[None]:
    """Puts our modules ahead of the host's, and of Adafruit-Blinka's."""
    ours = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
    before = {name: sys.modules[name] for name in ours if name in sys.modules}
    sys.modules.update(ours)
    _rebind_loaded_drivers()
    try:
        yield
    finally:
        for name in ours:
            sys.modules.pop(name, None)
        sys.modules.update(before)


@contextlib.contextmanager
def attach(bench: Bench | Folder, pins: Mapping[str, str] | None = None) -> Iterator[ModuleType]:
    """Makes this thread the bench's CircuitPython board for the length of a `with` block, and gives `board`.

    Given a run folder it joins the lockstep, if there is one. Given a `Bench` it lets time pass with `Bench.wait`.
    `pins` adds names to `board`: each stands for another name there, or with "" for a pin that leads nowhere.
    """
    with Session(bench, pins or {}), _installed_modules(), _asyncio.on_bench_time():
        yield board
