"""CircuitPython's `board`, whose names come from the attached bench."""

from typing import Any

from . import _session, busio

board_id = "flatbridge"


def _shared_bus(bus: _session.BusPins) -> object:
    """As `board.I2C()` does, it gives the same object each time."""
    kind = {"i2c": busio.I2C, "spi": busio.SPI, "uart": busio.UART}[bus.kind]
    owner = _session.current().owners.get(bus.pins[0])
    return owner if isinstance(owner, kind) else kind(*bus.pins)


def __dir__() -> list[str]:
    return sorted(["board_id", *(_session.Session.active.names if _session.Session.active else [])])


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    meaning = _session.Session.active and _session.Session.active.names.get(name)
    if meaning is None:
        fix = f"give it one with `--pin {name}=OTHER`, or no wire with `--pin {name}=`"
        raise AttributeError(f"the bench has no pin `{name}`; {fix}. It has: {', '.join(__dir__())}")
    return (lambda: _shared_bus(meaning)) if isinstance(meaning, _session.BusPins) else meaning
