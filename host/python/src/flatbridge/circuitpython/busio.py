"""CircuitPython's `busio`. It fails as the RP2040 port does, so that a program's handlers meet what they expect."""

import contextlib
import errno
import os
import select
import termios
import tty
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

from ..errors import BenchStoppedError, BusStuckError, BusTimeoutError, NackError, NoAnswerError
from ..ports import MOST_BYTES
from ._pins import Pin
from ._session import Deinitable
from ._timeline import CALL_TIME

Buffer = Any
"""Anything with the buffer protocol, for which Python 3.11 has no type."""

_ERRNOS = {
    NoAnswerError: errno.ENODEV,
    NackError: errno.EIO,
    BusStuckError: errno.ETIMEDOUT,
    BusTimeoutError: errno.ETIMEDOUT,
}
_UART_POLL_TIME = 0.001


def _view(buffer: Buffer, start: int, end: int | None) -> memoryview:
    return memoryview(buffer)[start:end].cast("B")


def _bytes(buffer: Buffer, start: int = 0, end: int | None = None) -> bytes:
    """CircuitPython takes text for bytes, and drivers that were tried only on Blinka pass lists."""
    if isinstance(buffer, str | list | tuple):
        return (buffer.encode() if isinstance(buffer, str) else bytes(buffer))[start:end]
    return bytes(_view(buffer, start, end))


class _Bus(Deinitable):
    def __init__(self, **roles: Pin | None) -> None:
        pins = {role: pin for role, pin in roles.items() if pin is not None}
        ports = {getattr(pin, "port", "") for pin in pins.values()}
        if len(ports) != 1 or any(getattr(pin, "role", "") != role for role, pin in pins.items()):
            raise ValueError(f"Invalid pins: {list(pins.values())} are not {', '.join(pins)} of one port of the bench")
        super().__init__(*pins.values())
        self._port = ports.pop()


class _LockableBus(_Bus):
    _is_locked = False

    def try_lock(self) -> bool:
        self._session.timeline.spend(CALL_TIME)
        was_locked, self._is_locked = self._is_locked, True
        return not was_locked

    def unlock(self) -> None:
        self._is_locked = False

    def _begin(self, bits: int, frequency: int) -> None:
        if not self._is_locked:
            raise RuntimeError("Function requires lock")
        self._session.timeline.spend(CALL_TIME + bits / frequency)


class I2C(_LockableBus):
    def __init__(self, scl: Pin, sda: Pin, *, frequency: int = 100_000, timeout: int = 255) -> None:
        super().__init__(SCL=scl, SDA=sda)
        self._bus, self._frequency = self._session.i2c[self._port](), frequency
        self._session.timeline.spend(CALL_TIME)
        if not self._bus.recover(0):
            self.deinit()
            raise RuntimeError("No pull up found on SDA or SCL; check your wiring")

    def scan(self) -> list[int]:
        return [address for address in range(0x08, 0x78) if self.probe(address)]

    def probe(self, address: int) -> bool:
        try:
            self.writeto(address, b"")
        except OSError:
            return False
        return True

    def writeto(self, address: int, buffer: Buffer, *, start: int = 0, end: int | None = None) -> None:
        self._transfer(address, _bytes(buffer, start, end), 0)

    def readfrom_into(self, address: int, buffer: Buffer, *, start: int = 0, end: int | None = None) -> None:
        self.writeto_then_readfrom(address, b"", buffer, in_start=start, in_end=end)

    def writeto_then_readfrom(
        self,
        address: int,
        out_buffer: Buffer,
        in_buffer: Buffer,
        *,
        out_start: int = 0,
        out_end: int | None = None,
        in_start: int = 0,
        in_end: int | None = None,
    ) -> None:
        into = _view(in_buffer, in_start, in_end)
        into[:] = self._transfer(address, _bytes(out_buffer, out_start, out_end), len(into))

    def _transfer(self, address: int, data: bytes, length: int) -> bytes:
        if not 0 <= address <= 0x7F:
            raise ValueError("address must be 0-127")
        self._begin(9 * (1 + len(data) + bool(data and length) + length), self._frequency)
        try:
            return b"".join(self._pieces(address, data, length))
        except (NoAnswerError, NackError, BusStuckError, BusTimeoutError) as error:
            raise OSError(_ERRNOS[type(error)], str(error)) from None

    def _pieces(self, address: int, data: bytes, length: int) -> Iterator[bytes]:
        """Splits a transfer that is too long for one request."""
        is_first = True
        while is_first or data or length:
            written, data = data[:MOST_BYTES], data[MOST_BYTES:]
            to_read = min(length, MOST_BYTES - len(written))
            length -= to_read
            yield self._bus.write_read(address, written, to_read, start=is_first, stop=not (data or length))
            is_first = False


class SPI(_LockableBus):
    def __init__(self, clock: Pin, MOSI: Pin | None = None, MISO: Pin | None = None, half_duplex: bool = False) -> None:
        if half_duplex:
            raise NotImplementedError("Half duplex SPI is not implemented")
        super().__init__(SCK=clock, MOSI=MOSI, MISO=MISO)
        self._wires, self._frequency = self._session.spi[self._port], 250_000

    @property
    def frequency(self) -> int:
        return self._frequency

    def configure(self, *, baudrate: int = 100_000, polarity: int = 0, phase: int = 0, bits: int = 8) -> None:
        if not self._is_locked:
            raise RuntimeError("Function requires lock")
        if bits != 8 or baudrate <= 0 or {polarity, phase} - {0, 1}:
            raise ValueError("the bench takes 8 bits, a baudrate above 0, and a polarity and a phase of 0 or 1")
        self._frequency = baudrate

    def write(self, buffer: Buffer, *, start: int = 0, end: int | None = None) -> None:
        self._transfer(_bytes(buffer, start, end))

    def readinto(self, buffer: Buffer, *, start: int = 0, end: int | None = None, write_value: int = 0) -> None:
        into = _view(buffer, start, end)
        into[:] = self._transfer(bytes([write_value]) * len(into))

    def write_readinto(
        self,
        out_buffer: Buffer,
        in_buffer: Buffer,
        *,
        out_start: int = 0,
        out_end: int | None = None,
        in_start: int = 0,
        in_end: int | None = None,
    ) -> None:
        data, into = _bytes(out_buffer, out_start, out_end), _view(in_buffer, in_start, in_end)
        if len(data) != len(into):
            raise ValueError("buffer slices must be of equal length")
        into[:] = self._transfer(data)

    def _transfer(self, data: bytes) -> bytes:
        self._begin(8 * len(data), self._frequency)
        return self._wires.transfer(data)


class Parity(Enum):
    ODD = "odd"
    EVEN = "even"


class UART(_Bus):
    """The port's own settings count, and not those given here. Nothing that is received is lost to a small buffer."""

    Parity = Parity

    def __init__(
        self,
        tx: Pin | None = None,
        rx: Pin | None = None,
        *,
        baudrate: int = 9600,
        bits: int = 8,
        parity: object = None,
        stop: int = 1,
        timeout: float = 1,
        receiver_buffer_size: int = 64,
    ) -> None:
        super().__init__(TX=tx, RX=rx)
        self.baudrate, self.timeout, self._received = baudrate, timeout, bytearray()
        self._terminal = os.open(self._session.path(self._port), os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        tty.setraw(self._terminal, termios.TCSANOW)
        self._session.timeline.settle()

    def deinit(self) -> None:
        if self._owning is not None:
            os.close(self._terminal)
        super().deinit()

    @property
    def in_waiting(self) -> int:
        self._receive()
        return len(self._received)

    def reset_input_buffer(self) -> None:
        self._receive()
        self._received.clear()

    def write(self, buffer: Buffer) -> int:
        timeline = self._session.timeline
        data = rest = _bytes(buffer)
        while rest:
            try:
                rest = rest[os.write(self._terminal, rest) :]
            except BlockingIOError:
                timeline.sleep(_UART_POLL_TIME)
        timeline.spend(CALL_TIME + 10 * len(data) / self.baudrate)
        timeline.settle()
        return len(data)

    def read(self, nbytes: int | None = None) -> bytes | None:
        self._wait_for(lambda: nbytes is not None and len(self._received) >= nbytes)
        return self._take(nbytes)

    def readinto(self, buffer: Buffer) -> int | None:
        into = _view(buffer, 0, None)
        data = self.read(len(into)) or b""
        into[: len(data)] = data
        return len(data) or None

    def readline(self) -> bytes | None:
        self._wait_for(lambda: b"\n" in self._received)
        return self._take(self._received.find(b"\n") + 1 or None)

    def _take(self, length: int | None) -> bytes | None:
        data = bytes(self._received[:length])
        del self._received[:length]
        return data or None

    def _receive(self) -> None:
        self._session.timeline.spend(CALL_TIME)
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._terminal, 4096):
                self._received += data
            raise BenchStoppedError("the bench has hung up")

    def _wait_for(self, is_complete: Callable[[], bool]) -> None:
        """The timeout starts again with each byte that comes."""
        timeline, known, deadline = self._session.timeline, -1, 0.0
        while True:
            if self.in_waiting > known:
                known, deadline = len(self._received), timeline.now_ns() + self.timeout * 1e9
            if is_complete() or timeline.now_ns() >= deadline:
                return
            timeline.sleep(_UART_POLL_TIME)
            if not timeline.is_lockstep:
                # Only lockstep waits for the kernel to hand a terminal's bytes on.
                select.select([self._terminal], [], [], _UART_POLL_TIME)
