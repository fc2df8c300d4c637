"""CircuitPython's `micropython`: hints to its compiler, which change no result."""

from typing import TypeVar

_T = TypeVar("_T")


def const(value: _T) -> _T:
    return value


native = viper = const
