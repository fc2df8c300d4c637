"""Drivers for both flight programs. Every unit streams or only listens, so no driver waits for a reply."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flatbridge import Clock

Vector = NDArray[np.float64]
CYCLE = 0.1
FLIGHT_TIME = 40.0


def cycles(clock: Clock) -> Iterator[None]:
    """Yields once in each control cycle, until the flight is over."""
    for cycle in range(1, round(FLIGHT_TIME / CYCLE) + 1):
        clock.sleep_until(cycle * CYCLE)
        yield


def report(clock: Clock, who: str, text: str) -> None:
    print(f"{clock.now:5.1f} s  {who}: {text}", flush=True)


class Uart:
    def __init__(self, folder: Path, port: str) -> None:
        self._fd = os.open(folder / "ports" / port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        self._unread = b""

    def write(self, data: bytes) -> None:
        os.write(self._fd, data)

    def _receive(self) -> None:
        try:
            while data := os.read(self._fd, 4096):
                self._unread += data
        except BlockingIOError:
            pass


class TextUnit(Uart):
    """A unit whose lines are a keyword and some numbers."""

    def send(self, keyword: str, *numbers: float) -> None:
        self.write(" ".join([keyword, *(f"{number:.5f}" for number in numbers)]).encode() + b"\r\n")

    def newest(self, keyword: str) -> list[float] | None:
        """The numbers of the last such line since the previous call."""
        self._receive()
        *lines, self._unread = self._unread.split(b"\r\n")
        for line in reversed(lines):
            if line.startswith(f"{keyword} ".encode()):
                return [float(word) for word in line.split()[1:]]
        return None


class Motion(NamedTuple):
    rate: Vector
    acceleration: Vector


def _crc32_mpeg2(data: bytes) -> int:
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ 0x1_04C1_1DB7 * (crc >> 31)
    return crc


class Imu(Uart):
    """One bus of a STIM300 that sends datagram 0x91."""

    _ID, _LENGTH = 0x91, 28
    _GYRO_STATUS, _ACCELEROMETER_STATUS = 10, 20
    _FIELDS = (1, 4, 7, 11, 14, 17)
    _RATE_PER_COUNT, _ACCELERATION_PER_COUNT = np.radians(2.0**-14), 9.80665 * 2.0**-19

    def read(self) -> Motion | None:
        """The mean of the healthy samples since the previous call."""
        samples = [
            [int.from_bytes(datagram[at : at + 3], signed=True) for at in self._FIELDS]
            for datagram in self._datagrams()
            if datagram[self._GYRO_STATUS] == datagram[self._ACCELEROMETER_STATUS] == 0
        ]
        if not samples:
            return None
        mean = np.mean(samples, axis=0)
        return Motion(mean[:3] * self._RATE_PER_COUNT, mean[3:] * self._ACCELERATION_PER_COUNT)

    def discard(self) -> None:
        self._receive()
        self._unread = b""

    def _datagrams(self) -> Iterator[bytes]:
        self._receive()
        while len(datagram := self._unread[: self._LENGTH]) == self._LENGTH:
            is_intact = datagram[0] == self._ID and _crc32_mpeg2(datagram) == 0
            self._unread = self._unread[self._LENGTH if is_intact else 1 :]
            if is_intact:
                yield datagram


class Thrusters(Uart):
    """The twelve thrusters of servicer.toml, through their valve driver."""

    _THRUST, _LEVER, _PULSE_STEP = 2.0, 0.25, 0.01

    def fire(self, force: Vector, torque: Vector) -> None:
        """Gives this mean force and torque over one cycle, or as much of both as the thrusters can."""
        # The pairs that push along one axis sit along the next, and so turn the body about the third.
        couple = np.roll(torque, -2) / self._LEVER
        duties = np.column_stack([force - couple, force + couple]).ravel() / (2 * self._THRUST)
        steps = np.rint(duties / max(1.0, np.abs(duties).max()) * CYCLE / self._PULSE_STEP)
        pulses = bytes(max(int(sign * step), 0) for step in steps for sign in (1, -1))
        self.write(b"V" + pulses + bytes([sum(pulses) % 256]))
