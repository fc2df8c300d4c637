"""The part of CircuitPython's `supervisor` that a bench can give."""

from typing import NoReturn

from . import _session, time

_TICKS_PERIOD = 1 << 29
_FIRST_WRAP_MS = 65_536


def ticks_ms() -> int:
    """As on a board, the count first wraps after about 65 s, so that a program which cannot bear that fails early."""
    return (time.monotonic_ns() // 1_000_000 - _FIRST_WRAP_MS) % _TICKS_PERIOD


def reload() -> NoReturn:
    raise _session.Reset
