"""Held transfers, bus recovery and bus faults on the sockets of virtual SPI and I2C ports."""

import select
import socket
import struct
import time

import pytest
from harness import ROOT, flatbridge, wait_until

from flatbridge import BusError, BusStuckError, BusTimeoutError, Control, I2c, NackError, Spi

pytestmark = pytest.mark.quick

BENCH = """
[ports]
sensors = { kind = "i2c", timeout = "200 ms" }
storage.kind = "spi"

[units]
mag = { model = "rm3100", port = "sensors", address = 0x20 }
flash = { model = "w25q32", port = "storage" }
"""
HOLD, CONTINUE, RECOVER = 1, 2, 4


@pytest.fixture
def desk(start):
    return start(BENCH).booted()


def request(address, flags, written=b"", to_read=0):
    return struct.pack("<BBHH", address, flags, len(written), to_read) + written


def test_a_client_that_leaves_releases_chip_select_and_the_next_one_waits_for_that(desk):
    holder, waiter = desk.socket("ports/storage"), desk.socket("ports/storage")
    holder.sendall(request(0, HOLD, b"\x06"))
    assert holder.recv(4, socket.MSG_WAITALL) == b"\0\1\0\xff"
    waiter.sendall(request(0, 0, b"\x05", 1))
    desk.let_pass(0.05)
    assert not select.select([waiter], [], [], 0)[0]
    assert not desk.get("flash.write_enabled")
    holder.close()
    assert waiter.recv(5, socket.MSG_WAITALL) == b"\0\2\0\xff\x02"


def test_a_release_serves_an_earlier_client_while_time_stands_still(desk):
    desk.json("pause")
    waiter = desk.socket("ports/storage")
    with Spi(desk.folder, "storage") as spi:
        with spi.selected():
            spi.transfer(b"\x06")
            waiter.sendall(request(0, 0, b"\x05", 1))
            spi.transfer(b"")
        assert waiter.recv(5, socket.MSG_WAITALL) == b"\0\2\0\xff\x02"


@pytest.mark.parametrize(
    ("port", "bad"),
    [
        ("storage", request(0, RECOVER)),
        ("sensors", request(0, 8)),
        ("sensors", request(0, RECOVER | HOLD)),
        ("sensors", request(0, RECOVER, b"1")[:6]),
    ],
)
def test_flags_that_mean_nothing_are_refused(desk, port, bad):
    client = desk.socket(f"ports/{port}")
    client.sendall(bad)
    assert client.recv(10, socket.MSG_WAITALL) == b"\2\0\0"


def test_held_transfers_are_dumped_whole_and_replay(desk):
    with Spi(desk.folder, "storage") as spi, I2c(desk.folder, "sensors") as i2c, Control(desk.folder) as control:
        with desk.stream("dump", "flash", "count=2") as dump:

            def identify():
                with spi.selected():
                    spi.transfer(b"\x9f")
                    assert spi.transfer(bytes(3)).hex() == "ef4016"
                return dump.poll() is not None

            wait_until(identify)
            assert [line.split("[")[1] for line in dump.stdout] == ["9F 00 00 00]\n", "FF EF 40 16]\n"]
        i2c.write(0x20, b"\x04", stop=False)
        assert i2c.read(0x20, 1, stop=False) + i2c.read(0x20, 1, start=False) == b"\x00\xc8"
        control.add_fault("mag stuck-sda")
        with pytest.raises(BusStuckError):
            i2c.read(0x20, 1)
        assert "SDA held low" in desk.ctl("transfer", "sensors", "address=0x20", "36").stderr
        assert [i2c.recover(0), i2c.recover(8), i2c.recover(1)] == [False, False, True]
        control.add_fault("mag nack count=1")
        with pytest.raises(NackError):
            i2c.write(0x20, b"\x04\x01")
        assert [(fault["state"], fault["fired"]) for fault in control.command("fault list")] == [("done", 1)] * 2
    assert (desk.json("status")["heap_calls"], desk.stop()) == (0, 0)
    replay = flatbridge("replay", desk.folder)
    assert replay.returncode == 0, replay.stdout + replay.stderr


def test_a_restore_ends_a_transfer_that_was_open_in_the_checkpoint(desk):
    with Spi(desk.folder, "storage") as spi:
        with spi.selected():
            spi.transfer(b"\x03")
            desk.json("save", "held")
        desk.json("restore", "held")
        assert spi.transfer(b"\x9f\0").hex() == "ffef"


def test_a_model_of_whole_transactions_refuses_an_endless_one(desk):
    with Spi(desk.folder, "storage") as spi:
        for _ in range(8):
            spi.transfer(b"\x03" * 1024, hold=True)
        with pytest.raises(BusError, match="8,192"):
            spi.transfer(b"\0")
        assert spi.transfer(b"\x9f\0").hex() == "ffef"


def test_a_stretch_delays_the_reply_until_the_port_times_out(desk):
    with I2c(desk.folder, "sensors") as i2c:
        desk.json("fault", "add", "mag", "stretch", "time=100ms", "count=1")
        began = time.monotonic()
        assert i2c.write_read(0x20, b"\x36", 1) == b"\x22"
        assert time.monotonic() - began >= 0.1
        desk.json("fault", "add", "mag", "stretch", "time=1h")
        with pytest.raises(BusTimeoutError):
            i2c.read(0x20, 1)
    assert [fault["fired"] for fault in desk.json("fault", "list")] == [1, 1]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("flash stuck-sda", "a fault of i2c"),
        ("mag stuck-miso", "a fault of spi"),
        ("flash nack", "a fault of i2c"),
        ("mag stuck-sda clocks=0", "from 1 to 1024"),
        ("flash stuck-miso level=up", "low or high"),
        ("mag stretch", "needs a time"),
    ],
)
def test_a_bus_fault_that_cannot_happen_is_refused(desk, fault, cause):
    assert cause in desk.ctl("fault", "add", *fault.split()).stderr


def test_a_scenario_tells_flight_software_that_frees_the_bus_from_one_that_does_not(tmp_path):
    scenario = ROOT / "config/scenarios/i2c-hang.scenario"
    result = flatbridge("test", scenario, "--dir", tmp_path)
    assert result.returncode == 0, result.stdout
    assert flatbridge("replay", tmp_path / "0001/i2c-hang").returncode == 0
    stubborn = "python3 -m flatbridge.circuitpython ../../host/examples/sensor_bus/code.py --no-recovery"
    result = flatbridge("test", scenario, "--dir", tmp_path, "--flight", stubborn)
    assert (result.returncode, "i2c-hang.scenario:11: a check has failed" in result.stdout) == (1, True), result.stdout
