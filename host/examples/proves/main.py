"""Flight software for config/proves.toml: it slows the tumble, logs every sensor to the card, and answers the ground.

python -m flatbridge.circuitpython --dir run host/examples/proves/main.py
"""

import json
import math
import time

from hardware import Hardware

PERIOD = 1.0
LOG_EVERY = 10
BLOCK_SIZE = 512
# The coils are at full strength once the body turns across the field at this many rad/s.
FULL_DRIVE_RATE = math.radians(1)


def damping_dipole(rate: list[float], field: list[float]) -> list[float]:
    """The B-dot law, with the field's change taken from the gyro."""
    scale = 1 / (FULL_DRIVE_RATE * max(length(field), 1e-9))
    across = [rate[axis - 2] * field[axis - 1] - rate[axis - 1] * field[axis - 2] for axis in range(3)]
    return [max(-1, min(1, part * scale)) for part in across]


def length(vector: list[float]) -> float:
    return math.sqrt(sum(part * part for part in vector))


class Log:
    """A line of JSON in each block of the card, from block 1 on. Block 0 holds how many there are."""

    def __init__(self, hardware: Hardware) -> None:
        self._card, header = hardware.card, bytearray(BLOCK_SIZE)
        self._card.readblocks(0, header)
        self.length = int(header[4:].strip()) if header.startswith(b"LOG ") else 0

    def append(self, record: dict[str, object]) -> None:
        self._write(1 + self.length % (self._card.count() - 1), json.dumps(record))
        self.length += 1
        self._write(0, f"LOG {self.length}")

    def _write(self, block: int, text: str) -> None:
        line = text.encode() + b" " * (BLOCK_SIZE - 1 - len(text)) + b"\n"
        if self._card.writeblocks(block, line) != 0:
            raise OSError("the card did not take the block")


class Flight:
    def __init__(self) -> None:
        self.hardware = Hardware()
        self.log = Log(self.hardware)
        self.is_detumbling = True

    def answer(self, command: bytes) -> str:
        if command == b"PING":
            return "PONG"
        if command == b"STATUS":
            rate, volts = math.degrees(length(self.hardware.imu.gyro)), self.hardware.monitors["system"].bus_voltage
            return f"rate={rate:.2f} volts={volts:.2f} records={self.log.length}"
        if command in (b"DETUMBLE ON", b"DETUMBLE OFF"):
            self.is_detumbling = command.endswith(b"ON")
            return "OK"
        return "UNKNOWN"

    def cycle(self, number: int) -> None:
        hardware = self.hardware
        # The magnetometer takes a sample while the coils are off.
        hardware.drive_coils([0, 0, 0])
        time.sleep(0.11)
        if number % LOG_EVERY == 0:
            self.log.append({"time": round(time.monotonic(), 2), **hardware.read_everything()})
        if self.is_detumbling:
            hardware.drive_coils(damping_dipole(hardware.imu.gyro, hardware.magnetometer.magnetic))
        if hardware.radio.rx_done() and (command := hardware.radio.receive()):
            hardware.radio.send(self.answer(bytes(command)).encode(), keep_listening=True)

    def run(self) -> None:
        number, due = 0, time.monotonic()
        while True:
            self.cycle(number)
            number, due = number + 1, due + PERIOD
            time.sleep(max(due - time.monotonic(), 0))


Flight().run()
