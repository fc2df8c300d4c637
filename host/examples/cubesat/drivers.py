"""A driver for each unit of config/full.toml. They block as drivers on a real computer do, and know only the ports."""

import math
import os
import select
import struct
from datetime import datetime
from pathlib import Path

from flatbridge import Clock, I2c, Spi

TIMEOUT = 10
Vector = list[float]


class Uart:
    def __init__(self, path: Path) -> None:
        self._fd, self._received = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK), b""

    def write(self, data: bytes) -> None:
        os.write(self._fd, data)

    def read_waiting(self) -> bytes:
        try:
            data = os.read(self._fd, 8192)
        except BlockingIOError:
            data = b""
        data, self._received = self._received + data, b""
        return data

    def read_until(self, end: bytes) -> bytes:
        while end not in self._received:
            if not select.select([self._fd], [], [], TIMEOUT)[0]:
                raise TimeoutError("no reply")
            self._received = self.read_waiting()
        data, _, self._received = self._received.partition(end)
        return data


class Can:
    """On an slcan adapter."""

    def __init__(self, path: Path) -> None:
        self._uart = Uart(path)

    def send(self, identifier: int, data: bytes) -> None:
        head = f"T{identifier:08X}" if identifier > 0x7FF else f"t{identifier:03X}"
        self._uart.write(f"{head}{len(data)}{data.hex()}\r".encode())

    def receive(self) -> tuple[int, bytes]:
        while (line := self._uart.read_until(b"\r").decode())[:1] not in ("t", "T"):
            pass
        end = 4 if line[0] == "t" else 9
        return int(line[1:end], 16), bytes.fromhex(line[end + 1 :])


class Eps:
    """Node 2, from node 1, on CSP version 1."""

    def __init__(self, can: Can) -> None:
        self._can = can

    def switch(self, outputs: set[int]) -> None:
        header = 2 << 30 | 1 << 25 | 2 << 20 | 9 << 14 | 32 << 8
        self._can.send(1 << 24 | 2 << 19, struct.pack(">IHB", header, 1, sum(1 << output for output in outputs)))


class CanopenWheel:
    def __init__(self, can: Can, node: int) -> None:
        self._can, self._node = can, node

    def _sdo(self, command: int, index: int, value: bytes) -> None:
        self._can.send(0x600 + self._node, struct.pack("<BHB4s", command, index, 1, value))
        while (reply := self._can.receive())[0] != 0x580 + self._node:
            pass
        if reply[1][0] != 0x60:
            raise OSError(f"the wheel refused object {index:#x}")

    def start(self) -> None:
        self._sdo(0x2F, 0x4004, b"\x05")

    def set_speed(self, speed: float) -> None:
        self._sdo(0x23, 0x4005, struct.pack("<f", speed / math.tau))


def _nsp_crc(data: bytes) -> int:
    crc = 0xFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x8408 * (crc & 1)
    return crc


class NspUnit:
    def __init__(self, uart: Uart, address: int, application: int) -> None:
        self._uart, self._address, self._application = uart, address, application

    def ask(self, command: int, data: bytes) -> bytes:
        message = bytes([self._address, 0x11, 0x80 | command]) + data
        message += struct.pack("<H", _nsp_crc(message))
        self._uart.write(b"\xc0" + message.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0")
        self._uart.read_until(b"\xc0")
        reply = self._uart.read_until(b"\xc0").replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")
        if _nsp_crc(reply) or not reply[2] & 0x20:
            raise OSError(f"unit {self._address:#x} refused command {command:#x}")
        return reply[3:-2]

    def start(self) -> None:
        self.ask(0x01, struct.pack("<I", self._application))


class NspWheel(NspUnit):
    def __init__(self, uart: Uart, address: int) -> None:
        super().__init__(uart, address, 0x2005_0000)

    def set_speed(self, speed: float) -> None:
        self.ask(0x08, struct.pack("<BBf", 0, 0x03, speed))


class StarTracker(NspUnit):
    def __init__(self, uart: Uart) -> None:
        super().__init__(uart, 0x0E, 0x2000)

    def attitude(self) -> Vector | None:
        _, _, code, *quaternion = struct.unpack("<HII4d", self.ask(0x12, b"\x0b\x07\x00\x00"))
        return quaternion if code & 0x40 else None


class Imu:
    """Takes the mean of the last few datagrams of kind 0x91."""

    def __init__(self, uart: Uart) -> None:
        self._uart = uart

    def rate(self) -> Vector:
        data = self._uart.read_waiting()
        datagrams = [data[start : start + 28] for start in range(len(data) - 28 * 8, len(data), 28)]
        if not all(datagram[:1] == b"\x91" and datagram[10] == 0 for datagram in datagrams):
            raise OSError("the IMU is not ready")
        counts = [sum(int.from_bytes(d[at : at + 3], "big", signed=True) for d in datagrams) for at in (1, 4, 7)]
        return [math.radians(count / 8 / 16384) for count in counts]

    def discard(self) -> None:
        self._uart.read_waiting()


class Gnss:
    def __init__(self, uart: Uart) -> None:
        self._uart = uart
        self.place: tuple[float, float] | None = None
        """Latitude and longitude, in degrees."""
        self.time: datetime | None = None

    def only_rmc(self) -> None:
        for name in ["GGA", "VTG", "GSA", "GSV", "GLL"]:
            body, checksum = f"PUBX,40,{name},0,0,0,0,0,0", 0
            for byte in body.encode():
                checksum ^= byte
            self._uart.write(f"${body}*{checksum:02X}\r\n".encode())

    def listen(self) -> None:
        def degrees(text: str, hemisphere: str) -> float:
            whole, minutes = divmod(float(text), 100)
            return (whole + minutes / 60) * (-1 if hemisphere in "SW" else 1)

        for line in self._uart.read_waiting().decode().splitlines():
            if (fields := line.split(","))[:3:2] == ["$GPRMC", "A"]:
                self.place = degrees(*fields[3:5]), degrees(*fields[5:7])
                self.time = datetime.strptime(fields[9] + fields[1][:6], "%d%m%y%H%M%S")


class Magnetometer:
    def __init__(self, spi: Spi) -> None:
        self._spi = spi

    def measure(self) -> None:
        self._spi.transfer(b"\x00\x70")

    def field(self) -> Vector:
        data = self._spi.transfer(b"\xa4" + bytes(9))
        return [int.from_bytes(data[at : at + 3], "big", signed=True) / 75e6 for at in (1, 4, 7)]


class Torquers:
    MOST = 0.2

    def __init__(self, i2c: I2c) -> None:
        self._i2c = i2c

    def drive(self, dipole: Vector, seconds: float) -> None:
        scale = 1e4 / max(1, max(map(abs, dipole)) / self.MOST)
        self._i2c.write(0x10, struct.pack("<B3hH", 0x06, *(round(part * scale) for part in dipole), int(seconds * 1e3)))


class SunSensors:
    """One ADC has the three sensors that face along the axes, and the other those that face against them."""

    ADDRESSES = (0x48, 0x49)

    def __init__(self, i2c: I2c, clock: Clock) -> None:
        self._i2c, self._clock = i2c, clock

    def direction(self) -> Vector | None:
        """None in eclipse."""
        volts = []
        for channel in range(3):
            for address in self.ADDRESSES:
                self._i2c.write(address, bytes([0x01, 0xC3 | channel << 4, 0xE3]))
            self._clock.sleep(0.002)
            along, against = (struct.unpack(">h", self._i2c.write_read(at, b"\x00", 2))[0] for at in self.ADDRESSES)
            volts.append((along - against) * 125e-6)
        length = math.hypot(*volts)
        return [part / length for part in volts] if length > 1.5 else None


class PowerMonitor:
    SHUNT = 0.01

    def __init__(self, i2c: I2c) -> None:
        self._i2c = i2c

    def read(self) -> tuple[float, float]:
        """Volts and amperes."""
        shunt, bus = (struct.unpack(">h", self._i2c.write_read(0x40, bytes([register]), 2))[0] for register in (1, 2))
        return bus * 1.25e-3, shunt * 2.5e-6 / self.SHUNT


class Log:
    """Lines of 128 bytes, from the start of the flash."""

    LINE = 128

    def __init__(self, spi: Spi, clock: Clock) -> None:
        self._spi, self._clock, self._address = spi, clock, 0

    def _write(self, command: int, data: bytes) -> None:
        self._spi.transfer(b"\x06", chip_select=1)
        self._spi.transfer(bytes([command]) + self._address.to_bytes(3, "big") + data, chip_select=1)
        while self._spi.transfer(b"\x05\x00", chip_select=1)[1] & 1:
            self._clock.sleep(0.025)

    def append(self, line: str) -> None:
        if self._address % 4096 == 0:
            self._write(0x20, b"")
        self._write(0x02, line.encode().ljust(self.LINE - 1)[: self.LINE - 1] + b"\n")
        self._address = (self._address + self.LINE) % (4 << 20)
