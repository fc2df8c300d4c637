"""Units that are written in Python. docs/python-models.md is the manual.

The bridge carries its own copy of this module, so a model needs nothing installed.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol, TypeVar

__all__ = ["Model", "Param", "Signal", "every", "request", "takes_over", "timer", "when"]

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass
class Declared:
    """One entry of the device file that a class stands for, and the line that it came from."""

    section: str
    value: Any
    line: int


class Link(Protocol):
    """What a model reaches during a call."""

    time: float

    def get(self, name: str) -> Any: ...
    def set(self, name: str, value: Any) -> None: ...
    def set_timer(self, name: str, seconds: float) -> None: ...
    def random(self) -> Random: ...
    def unmodelled(self, what: str) -> None: ...
    def reboot(self) -> None: ...


def _declare(section: str, key: str, value: Any, keys: dict[str, Any]) -> Declared:
    if value is not None and keys:
        keys = {key: value, **keys}
    return Declared(section, keys if keys or value is None else value, sys._getframe(2).f_lineno)


def Param(default: Any = None, **keys: Any) -> Any:
    """A constant that the bench can set. It takes the keys of a device file's `[params]`, and `type="text"`."""
    return _declare("params", "default", default, keys)


def Signal(initial: Any = None, **keys: Any) -> Any:
    """A value that users can watch and set. It takes the keys of a device file's `[signals]`."""
    return _declare("signals", "initial", initial, keys)


def _handles(keys: dict[str, Any]) -> Callable[[Handler], Handler]:
    declared = Declared("messages", keys, sys._getframe(2).f_lineno)

    def mark(method: Handler) -> Handler:
        if "declared" in vars(method):
            raise TypeError(f"`{method.__name__}` has two decorators; give each message a method of its own")
        vars(method)["declared"] = declared
        return method

    return mark


def _needs_arguments(name: str, example: str, *given: object) -> None:
    if any(callable(argument) for argument in given):
        raise TypeError(f"`@{name}` needs brackets, as in @{name}({example})")


def request(*fields: str, **keys: Any) -> Callable[[Handler], Handler]:
    """The method takes requests with these fields. The keys are those of `[messages.NAME]`, such as `reply`."""
    _needs_arguments("request", '"01"', *fields)
    return _handles({"request": list(fields), **keys, "call": True})


def every(period: str | float, **keys: Any) -> Callable[[Handler], Handler]:
    """The method runs so often. With `send`, it sends a frame of those fields."""
    _needs_arguments("every", '"1 s"', period)
    return _handles({"every": period, **keys, "call": True})


def when(condition: str, **keys: Any) -> Callable[[Handler], Handler]:
    """The method runs each time that this expression becomes true."""
    _needs_arguments("when", '"armed"', condition)
    return _handles({"when": condition, **keys, "call": True})


def timer(*nothing: object, **keys: Any) -> Callable[[Handler], Handler]:
    """The method runs when the time given to `Model.after` is up."""
    _needs_arguments("timer", "", *nothing)
    return _handles({**keys, "call": "timer"})


def takes_over(*nothing: object, **keys: Any) -> Callable[[Handler], Handler]:
    """The method runs in place of the `do` of the borrowed file's message of the same name."""
    _needs_arguments("takes_over", "", *nothing)
    return _handles({**keys, "call": "instead"})


class Model:
    """Attributes are state, unless they begin with `_`: checkpoints keep them, and a loss of power undoes them."""

    _link: Link

    def __getitem__(self, signal: str) -> Any:
        """A signal whose name cannot be an attribute, such as `fault.stuck`."""
        return self._link.get(signal)

    def __setitem__(self, signal: str, value: Any) -> None:
        self._link.set(signal, value)

    @property
    def time(self) -> float:
        """Bench time, in seconds."""
        return self._link.time

    @property
    def random(self) -> Random:
        """Random numbers that follow from the bench's seed."""
        return self._link.random()

    def after(self, seconds: float, method: Callable[..., Any]) -> None:
        """Runs a `@timer()` method once, in place of whatever it was set to."""
        if isinstance(seconds, str) or not seconds >= 0:
            raise ValueError(f"a timer cannot be set to {seconds!r}; give a number of seconds, from 0")
        self._link.set_timer(method.__name__, seconds)

    def cancel(self, method: Callable[..., Any]) -> None:
        self._link.set_timer(method.__name__, -1)

    def unmodelled(self, what: str) -> None:
        """Tells users once that the unit has accepted something that it does not simulate."""
        self._link.unmodelled(what)

    def reboot(self) -> None:
        """Reboots the unit once its reply has gone."""
        self._link.reboot()
