"""The magnetometer, on virtual SPI and I2C."""

import socket
import struct
import time

import pytest
from harness import wait_until
from wire import h

pytestmark = pytest.mark.quick

# (20, -10, 45) µT at 200 cycles, which is the plant's field unless told otherwise.
FIELD = h("00 05 DC FF FD 12 00 0D 2F")


def bench_on(kind, port=""):
    return f"""
[ports.drdy]
kind = "gpio"
direction = "out"
signal = "mag.data_ready"
[ports.sensors]
kind = "{kind}"
{port}
[units.mag]
model = "rm3100"
port = "sensors"
noise = 0
"""


def transact(bus, address, written, to_read=0):
    bus.sendall(struct.pack("<BxHH", address, len(written), to_read) + written)
    with bus.makefile("rb") as replies:
        status, length = struct.unpack("<BH", replies.read(3))
        return status, replies.read(length)


class Chip:
    def __init__(self, bench, kind):
        self.bench, self.bus, self.is_spi = bench, bench.socket("ports/sensors"), kind == "spi"

    def write(self, register, data):
        assert transact(self.bus, 0 if self.is_spi else 0x20, bytes([register, *data]))[0] == 0

    def read(self, register, count=1):
        if self.is_spi:
            return transact(self.bus, 0, bytes([0x80 | register]), count)[1][1:]
        return transact(self.bus, 0x20, bytes([register]), count)[1]

    def measurement(self):
        wait_until(lambda: self.read(0x34) == b"\x80")
        return self.read(0x24, 9)


@pytest.fixture(params=["spi", "i2c"])
def chip(request, start):
    return Chip(start(bench_on(request.param)).booted(), request.param)


def test_reset_values(chip):
    assert [chip.read(0x04, 6), chip.read(0x0B), chip.read(0x34), chip.read(0x36)] == [
        h("00C8") * 3,
        b"\x96",
        b"\0",
        b"\x22",
    ]


def test_a_polled_measurement_matches_the_vector_and_raises_drdy(chip):
    drdy = chip.bench.keep(chip.bench.socket("ports/drdy").makefile())
    assert drdy.readline()[0] == "0"
    chip.write(0x00, b"\x70")
    assert drdy.readline()[0] == "1"
    assert chip.measurement() == FIELD
    assert (drdy.readline()[0], chip.read(0x34)) == ("0", b"\0")


def test_cycle_counts_set_the_gain_in_continuous_mode(chip):
    chip.write(0x04, struct.pack(">3H", 50, 100, 200))
    chip.write(0x01, b"\x79")
    for _ in range(2):
        assert chip.measurement() == h("000190 FFFE84 000D2F")


def test_self_test_and_the_handshake(chip):
    chip.write(0x35, b"\x08")
    chip.write(0x33, b"\x8f")
    chip.write(0x00, b"\x70")
    chip.measurement()
    assert chip.read(0x33, 2) == b"\xff\x80"


def test_nobody_answers_at_another_address(chip):
    assert transact(chip.bus, 0x21, b"\x36", 1) == (1, b"\xff" * (1 + chip.is_spi))


def test_a_bad_request_ends_only_its_own_connection(chip):
    with chip.bench.socket("ports/sensors") as other:
        other.sendall(struct.pack("<BxHH", 0, 60000, 0))
        assert other.recv(10, socket.MSG_WAITALL) == b"\x02\0\0"
    assert chip.read(0x36) == b"\x22"


def test_requests_may_come_in_any_split_and_take_their_wire_time(start):
    bus = start(bench_on("i2c", 'clock = "1 kHz"')).booted().socket("ports/sensors")
    began = time.monotonic()
    for byte in (struct.pack("<BxHH", 0x20, 1, 1) + b"\x36") * 3:
        bus.sendall(bytes([byte]))
    with bus.makefile("rb") as replies:
        assert replies.read(12) == b"\0\1\0\x22" * 3
    assert time.monotonic() - began >= 3 * 4 * 9 / 1000


def test_transfer_on_this_bench_and_as_the_controller_of_another(start):
    unit = start(bench_on("i2c")).booted()
    assert unit.ctl("transfer", "sensors", "address=0x20", "04", "read=2").stdout == "00 C8\n"
    bench = start(f'[ports.real]\nkind = "i2c"\nrole = "controller"\ndevice = "{unit.path("sensors")}"')
    assert bench.json("transfer", "real", "address=0x20", "36", "read=1") == {"read": "22"}
    assert [
        bench.ctl("transfer", "real", *words).returncode for words in (["address=9"], ["36"], ["address=1", "3"])
    ] == [1, 2, 2]
