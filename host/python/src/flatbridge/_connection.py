"""A connection to one of the Unix sockets in a run folder."""

import fcntl
import os
import select
import socket
import termios
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from .errors import BenchStoppedError

Folder = str | os.PathLike[str]


def _connect(client: socket.socket, path: Path) -> None:
    """A socket's address holds only about a hundred bytes, so this reaches it through its open folder."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        client.connect(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)


class Connection:
    """A buffered stream socket. A read that times out loses nothing, so it may be tried again."""

    def __init__(self, path: Path, timeout: float | None) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._received = bytearray()
        try:
            _connect(self._socket, path)
        except OSError as error:
            self._socket.close()
            raise BenchStoppedError(f"cannot reach {path}: {error.strerror}; is the bench running?") from error
        self._socket.settimeout(timeout)

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except ConnectionError as error:
            raise BenchStoppedError("the bench has hung up") from error

    def wait_until_taken(self) -> None:
        """Returns once the bench has read all that was sent."""
        timeout, began = self._socket.gettimeout(), time.monotonic()
        while any(fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))):
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError("the bench does not read this port")
            time.sleep(20e-6)

    def has_input(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(self._received or poll.poll(0))

    def read(self, length: int) -> bytes:
        while len(self._received) < length:
            self._receive()
        data = bytes(self._received[:length])
        del self._received[:length]
        return data

    def read_line(self) -> str:
        while (end := self._received.find(b"\n")) < 0:
            self._receive()
        return self.read(end + 1).decode().rstrip("\n")

    def _receive(self) -> None:
        try:
            data = self._socket.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            raise BenchStoppedError("the bench has hung up")
        self._received += data

    def close(self) -> None:
        self._socket.close()


class Closing(ABC):
    """A base for objects that a `with` block closes."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()
