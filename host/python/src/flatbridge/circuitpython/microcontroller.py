"""The part of CircuitPython's `microcontroller` that a bench can give."""

from typing import Any, NoReturn

from . import _session, time
from ._pins import Pin

__all__ = ["Pin", "delay_us", "reset"]


def delay_us(delay: int) -> None:
    time.sleep(delay / 1e6)


def reset() -> NoReturn:
    raise _session.Reset


def __getattr__(name: str) -> Any:
    if name == "nvm":
        return _session.current().nvm
    raise AttributeError(f"the bench has no `microcontroller.{name}`")
