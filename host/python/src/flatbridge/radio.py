"""The ground's end of a radio port."""

import socket
from pathlib import Path

from ._connection import Closing, Folder
from .errors import BenchStoppedError, FlatbridgeError

_MAX_PACKET_LEN = 256


class Radio(Closing):
    """Sends and receives the packets of a `radio` port that uses UDP and has no `peer`."""

    def __init__(self, folder: Folder, port: str) -> None:
        path = Path(folder) / "ports" / port
        if not path.is_file():
            raise BenchStoppedError(f"there is no radio port at {path}; is the bench running?")
        transport, address = path.read_text().split()
        if transport != "udp":
            raise FlatbridgeError(f"port `{port}` speaks KISS; connect a KISS client to {address}")
        host, _, number = address.rpartition(":")
        self._socket = socket.socket(socket.AF_INET6 if "[" in host else socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect((host.strip("[]"), int(number)))
        # An empty datagram is no packet, but tells the bench where the downlink goes.
        self.send(b"")

    def send(self, packet: bytes) -> None:
        if len(packet) > _MAX_PACKET_LEN:
            raise ValueError(f"a packet is at most {_MAX_PACKET_LEN} bytes, and this is {len(packet)}")
        try:
            self._socket.send(packet)
        except ConnectionError as error:
            raise BenchStoppedError("the bench has stopped") from error

    def receive(self, timeout: float | None = None) -> bytes | None:
        """The next packet, or `None` after `timeout` seconds of the wall clock."""
        self._socket.settimeout(timeout)
        try:
            return self._socket.recv(_MAX_PACKET_LEN)
        except (TimeoutError, BlockingIOError):
            return None
        except ConnectionError as error:
            raise BenchStoppedError("the bench has stopped") from error

    def close(self) -> None:
        self._socket.close()
