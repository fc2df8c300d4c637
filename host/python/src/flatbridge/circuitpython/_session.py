"""The bench that the modules stand for, and the names that its ports give to `board`."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from .._connection import Closing, Folder
from ..bench import Bench
from ..clock import Clock
from ..control import Control
from ..errors import BenchStoppedError, FlatbridgeError
from ..ports import Gpio, I2c, Spi
from ._pins import BenchInput, BenchOutput, ChipSelect, I2cClock, I2cData, Pin, SpiWires
from ._timeline import Timeline

_Client = TypeVar("_Client", bound=Closing)
_BUS_PINS = {"i2c": ("SCL", "SDA"), "spi": ("SCK", "MOSI", "MISO"), "uart": ("TX", "RX")}
_NVM_SIZE = 4096


class Reset(BaseException):
    """The program has asked to start again."""


class Peripheral(Protocol):
    def deinit(self) -> None: ...


class BusPins(NamedTuple):
    """What `board.I2C()` and its like are made from."""

    kind: str
    pins: tuple[Pin, ...]


def _board_name(name: str) -> str:
    return name.upper().replace("-", "_")


class Session:
    active: "Session | None" = None

    def __init__(self, bench: Bench | Folder, aliases: Mapping[str, str]) -> None:
        if Session.active is not None:
            raise FlatbridgeError("this process is attached to a bench already")
        self.folder = bench.folder if isinstance(bench, Bench) else Path(bench)
        self.thread = threading.current_thread()
        self.names: dict[str, Pin | BusPins] = {}
        self.i2c: dict[str, Callable[[], I2c]] = {}
        self.spi: dict[str, SpiWires] = {}
        self.owners: dict[Pin, Peripheral] = {}
        self.nvm = bytearray(b"\xff" * _NVM_SIZE)
        self._clients = contextlib.ExitStack()
        with Control(self.folder) as control:
            self._name_ports(control)
        self._add_aliases(aliases)
        self.timeline = Timeline(bench if isinstance(bench, Bench) else self._clients.enter_context(Clock(bench)))

    def _connector(self, kind: Callable[[Path, str], _Client], port: str) -> Callable[[], _Client]:
        """A port is opened when it is first used, since it serves only a few clients."""

        def connect() -> _Client:
            client = kind(self.folder, port)
            self._clients.callback(client.close)
            return client

        return cache(connect)

    def _name_ports(self, control: Control) -> None:
        ports = {name: port for name, port in control.command("ports").items() if self.path(name).exists()}
        signals, units = control.signals("port.*") if ports else {}, control.command("units")
        for name in (name for name, port in ports.items() if port["kind"] == "gpio"):
            line = BenchInput if f"port.{name}.changed_at" in signals else BenchOutput
            self.names[_board_name(name)] = line(_board_name(name), self._connector(Gpio, name))
        buses = {name: self._add_bus(name, port["kind"]) for name, port in ports.items() if port["kind"] in _BUS_PINS}
        for name, unit in units.items():
            if unit["port"] in self.spi:
                self._add_chip_select(name, unit)
        # The first port of each kind also has the names that most boards give to their default bus.
        for bus in buses.values():
            self.names.setdefault(bus.kind.upper(), bus)
            for pin in bus.pins:
                self.names.setdefault(pin.role, pin)

    def _add_bus(self, port: str, kind: str) -> BusPins:
        prefix = _board_name(port)
        pins = tuple(Pin(f"{prefix}_{role}", port, role) for role in _BUS_PINS[kind])
        if kind == "i2c":
            bus = self.i2c[port] = self._connector(I2c, port)
            pins = (I2cClock(pins[0].name, port, bus), I2cData(pins[1].name, port, bus))
        elif kind == "spi":
            self.spi[port] = SpiWires(self._connector(Spi, port))
        self.names.setdefault(prefix, BusPins(kind, pins))
        for pin in pins:
            self.names.setdefault(pin.name, pin)
        return BusPins(kind, pins)

    def _add_chip_select(self, name: str, unit: Mapping[str, Any]) -> None:
        number = unit["address"] or 0
        numbered = f"{_board_name(unit['port'])}_CS{number}"
        pin = self.names.setdefault(numbered, ChipSelect(numbered, self.spi[unit["port"]], number))
        self.names.setdefault(f"{_board_name(name)}_CS", pin)

    def _add_aliases(self, aliases: Mapping[str, str]) -> None:
        own = dict(self.names)
        for name, other in aliases.items():
            if other and _board_name(other) not in own:
                raise FlatbridgeError(f"`{name}` cannot stand for `{other}`; the bench has: {', '.join(sorted(own))}")
            self.names[name] = own[_board_name(other)] if other else Pin(name)

    def path(self, port: str) -> Path:
        return self.folder / "ports" / port

    def claim(self, owner: Peripheral, *pins: Pin) -> None:
        for pin in pins:
            if not isinstance(pin, Pin):
                raise TypeError(f"expected a pin of `board`, not {type(pin).__name__}")
            if pin in self.owners:
                raise ValueError(f"{pin.name} in use")
        self.owners.update(dict.fromkeys(pins, owner))

    def release(self, owner: Peripheral) -> None:
        self.owners = {pin: other for pin, other in self.owners.items() if other is not owner}

    def reset(self) -> None:
        """Lets go of every pin, and takes a moment, so that a program that only resets does not stop time."""
        for owner in list(self.owners.values()):
            owner.deinit()
        self.timeline.sleep(0.001)

    def __enter__(self) -> Self:
        Session.active = self
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        Session.active = None
        with contextlib.suppress(BenchStoppedError):
            for owner in list(self.owners.values()):
                owner.deinit()
        if isinstance(error, SystemExit) and not error.code:
            self._clients.close()
        else:
            self._clients.__exit__(kind, error, trace)


def current() -> Session:
    if Session.active is None:
        raise FlatbridgeError("no bench is attached; see flatbridge.circuitpython.attach")
    return Session.active


class Deinitable:
    """A peripheral that owns its pins until `deinit`, or the end of a `with` block."""

    def __init__(self, *pins: Pin) -> None:
        self._owning: Session | None = current()
        self._owning.claim(self, *pins)

    @property
    def _session(self) -> Session:
        if self._owning is None:
            raise ValueError("Object has been deinitialized and can no longer be used. Create a new object.")
        return self._owning

    def deinit(self) -> None:
        if self._owning is not None:
            self._owning.release(self)
            self._owning = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.deinit()
