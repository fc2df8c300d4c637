"""Virtual SPI, I2C and GPIO ports. UART and CAN ports are terminals, which pyserial and python-can open."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ._connection import Closing, Connection, Folder
from .errors import BusError, BusStuckError, BusTimeoutError, FlatbridgeError, NackError, NoAnswerError

MOST_BYTES = 1024
_HOLD, _CONTINUE, _RECOVER = 1, 2, 4
_DONE, _NO_ANSWER, _MALFORMED, _NACK, _STUCK, _TIMED_OUT, _TOO_LONG = range(7)
_LEVELS = {"0": False, "1": True, "z": None}


class _Port(Closing):
    def __init__(self, folder: Folder, port: str, timeout: float | None = 10) -> None:
        path = Path(folder) / "ports" / port
        # A bench opens its control socket after its ports.
        if Path(folder, "control.sock").exists() and not path.is_socket():
            known = ", ".join(sorted(other.name for other in path.parent.glob("*") if other.is_socket())) or "none"
            raise FlatbridgeError(f"the bench has no virtual SPI, I2C or GPIO port `{port}`; its sockets are: {known}")
        self._connection = Connection(path, timeout)

    def close(self) -> None:
        self._connection.close()


def _error(status: int, address: int) -> BusError:
    errors = {
        _NO_ANSWER: NoAnswerError(f"nobody answers at {address:#04x}"),
        _MALFORMED: BusError("the bench has refused the request; is the port of this kind?"),
        _NACK: NackError(f"the unit at {address:#04x} did not acknowledge a byte"),
        _STUCK: BusStuckError("the bus is stuck, with SDA held low"),
        _TIMED_OUT: BusTimeoutError(f"the unit at {address:#04x} stretched the clock past the port's timeout"),
        _TOO_LONG: BusError(f"the unit at {address:#04x} takes at most 8,192 bytes in one transfer"),
    }
    return errors.get(status, BusError(f"the bench gave status {status}"))


class _ClockedPort(_Port):
    _held_at: int | None = None

    def _request(self, address: int, flags: int, written: bytes, to_read: int) -> tuple[int, bytes]:
        if not 0 <= to_read <= MOST_BYTES - len(written):
            raise ValueError(f"a transaction is at most {MOST_BYTES} bytes")
        self._connection.send(struct.pack("<BBHH", address, flags, len(written), to_read) + bytes(written))
        status, length = struct.unpack("<BH", self._connection.read(3))
        self._held_at = address if flags & _HOLD and status <= _NO_ANSWER else None
        return status, self._connection.read(length)

    def release(self) -> None:
        """Lets go of the bus, if it is held: chip select goes inactive, or I2C gets a stop. Closing does so too."""
        if self._held_at is not None:
            self._request(self._held_at, _CONTINUE, b"", 0)


class Spi(_ClockedPort):
    """The controller of the SPI port `port`, in the run folder `folder`."""

    _selected: int | None = None

    def transfer(self, data: bytes, chip_select: int | None = None, hold: bool = False) -> bytes:
        """Returns a byte for each one sent. As on a wire, they are all FF if no unit answers.

        `chip_select` is 0 unless another is held. With `hold` it stays active, and the next call goes on from here.
        """
        if chip_select is None:
            chip_select = self._held_at or 0
        flags = _HOLD if hold or chip_select == self._selected else 0
        status, read = self._request(chip_select, flags, data, 0)
        if status > _NO_ANSWER:
            raise _error(status, chip_select)
        return read

    @contextlib.contextmanager
    def selected(self, chip_select: int = 0) -> Iterator["Spi"]:
        """Holds the chip select for the length of a `with` block."""
        self.transfer(b"", chip_select, hold=True)
        self._selected = chip_select
        try:
            yield self
        finally:
            self._selected = None
            self.release()


class I2c(_ClockedPort):
    """The controller of the I2C port `port`, in the run folder `folder`.

    With `stop=False` the bus stays held, and the next call begins with a repeated start. With `start=False` that call
    goes on with the same message instead, if it has the same address and direction.
    """

    def write_read(self, address: int, data: bytes, length: int, *, start: bool = True, stop: bool = True) -> bytes:
        """Writes, then reads after a repeated start."""
        status, read = self._request(address, (0 if stop else _HOLD) | (0 if start else _CONTINUE), data, length)
        if status != _DONE:
            self._held_at = None
            raise _error(status, address)
        return read

    def write(self, address: int, data: bytes, *, start: bool = True, stop: bool = True) -> None:
        self.write_read(address, data, 0, start=start, stop=stop)

    def read(self, address: int, length: int, *, start: bool = True, stop: bool = True) -> bytes:
        return self.write_read(address, b"", length, start=start, stop=stop)

    def recover(self, pulses: int = 9) -> bool:
        """Pulses the clock and sends a stop. Returns whether SDA is then free. With no pulses it only looks."""
        status, _ = self._request(0, _RECOVER, b"", pulses)
        if status not in (_DONE, _STUCK):
            raise _error(status, 0)
        return status == _DONE


class Edge(NamedTuple):
    level: bool | None
    """The voltage, or None if the line is not driven."""
    time: float
    """Bench time, in seconds."""


class Gpio(_Port):
    """The far end of the line `port`, in the run folder `folder`."""

    _latest: Edge | None = None

    def drive(self, level: bool | None, wait: bool = False) -> None:
        """For an input of the bridge. None lets go of the line.

        With `wait` it returns once the bench has the edge, so that nothing sent to another port can overtake it.
        """
        self._connection.send(b"z" if level is None else b"1" if level else b"0")
        if wait:
            self._connection.wait_until_taken()

    def next_edge(self) -> Edge:
        """For an output of the bridge. The first call gives its present level."""
        level, nanoseconds = self._connection.read_line().split()
        self._latest = Edge(_LEVELS[level], int(nanoseconds) / 1e9)
        return self._latest

    def level(self) -> bool | None:
        """For an output of the bridge: its present level. This skips the edges that `next_edge` has not yet given."""
        edge = self._latest or self.next_edge()
        while self._connection.has_input():
            edge = self.next_edge()
        return edge.level
