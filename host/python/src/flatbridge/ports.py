"""Virtual SPI, I2C and GPIO ports. UART and CAN ports are terminals, which pyserial and python-can open."""

import struct
from pathlib import Path
from typing import NamedTuple

from ._connection import Closing, Connection, Folder
from .errors import FlatbridgeError, NoAnswerError

MOST_BYTES = 1024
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


class _ClockedPort(_Port):
    def _transact(self, address: int, written: bytes, to_read: int) -> tuple[bool, bytes]:
        if not 0 <= to_read <= MOST_BYTES - len(written):
            raise ValueError(f"a transaction is at most {MOST_BYTES} bytes")
        self._connection.send(struct.pack("<BxHH", address, len(written), to_read) + bytes(written))
        status, length = struct.unpack("<BH", self._connection.read(3))
        return status == 0, self._connection.read(length)


class Spi(_ClockedPort):
    """The controller of the SPI port `port`, in the run folder `folder`."""

    def transfer(self, data: bytes, chip_select: int = 0) -> bytes:
        """Returns a byte for each one sent. As on a wire, they are all FF if no unit answers."""
        return self._transact(chip_select, data, 0)[1]


class I2c(_ClockedPort):
    """The controller of the I2C port `port`, in the run folder `folder`."""

    def write_read(self, address: int, data: bytes, length: int) -> bytes:
        """Writes, then reads after a repeated start."""
        is_answered, read = self._transact(address, data, length)
        if not is_answered:
            raise NoAnswerError(f"nobody answers at {address:#04x}")
        return read

    def write(self, address: int, data: bytes) -> None:
        self.write_read(address, data, 0)

    def read(self, address: int, length: int) -> bytes:
        return self.write_read(address, b"", length)


class Edge(NamedTuple):
    level: bool | None
    """The voltage, or None if the line is not driven."""
    time: float
    """Bench time, in seconds."""


class Gpio(_Port):
    """The far end of the line `port`, in the run folder `folder`."""

    def drive(self, level: bool | None) -> None:
        """For an input of the bridge. None lets go of the line."""
        self._connection.send(b"z" if level is None else b"1" if level else b"0")

    def next_edge(self) -> Edge:
        """For an output of the bridge. The first call gives its present level."""
        level, nanoseconds = self._connection.read_line().split()
        return Edge(_LEVELS[level], int(nanoseconds) / 1e9)
