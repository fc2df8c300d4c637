import math
import random
import struct

import pytest
from harness import POWERED_CUBESAT, wait_until
from wire import INIT, PING, PING_REPLY, WHEEL, ask_wheel, command_wheel, exchange, h, nsp, read_file, read_slip

pytestmark = pytest.mark.quick


@pytest.fixture
def bench(start):
    return start(WHEEL + 'max_torque = "50 mN m"').booted()


@pytest.fixture
def port(bench):
    return bench.serial("wheels")


def test_the_bootloader_matches_the_capture_from_a_real_wheel(port):
    assert exchange(port, PING) == PING_REPLY
    assert exchange(port, h("C0 20 11 88 00 00 00 00 00 00 17 3B C0")) == h("C0 11 20 88 00 00 00 00 00 00 70 12 C0")


def test_speed_mode_matches_the_vectors(port):
    assert exchange(port, INIT)[3] == 0xA1
    assert exchange(port, h("C0 20 11 88 00 03 00 00 00 DB DC D7 E0 C0"))[:11] == h("C0 11 20 A8 00 03 00 00 00 DB DC")
    wait_until(lambda: read_file(port, 0x15) == -2)
    command_wheel(port, 0x03, 100)
    wait_until(lambda: exchange(port, h("C0 20 11 87 15 D3 D5 C0")) == h("C0 11 20 A7 15 00 00 C8 42 B3 AE C0"))


def test_momentum_and_torque_modes_and_telemetry(bench, port):
    exchange(port, INIT)
    assert command_wheel(port, 0x11, 0.005) == 0xA8
    wait_until(lambda: read_file(port, 0x16) == pytest.approx(0.005))
    assert read_file(port, 0x15) == pytest.approx(0.005 / read_file(port, 0x28), rel=1e-5)

    command_wheel(port, 0x12, -1e-4)
    wait_until(lambda: read_file(port, 0x1F) == pytest.approx(-1e-4 / 6e-3))
    assert ask_wheel(port, 0x87, b"\x00") == (0xA7, struct.pack("<BBf", 0, 0x12, -1e-4))
    assert bench.get("wheel.mode") == "torque"

    bench.json("set", "wheel.temperature", "310 K")
    assert [read_file(port, file) for file in (0x03, 0x08, 0x10, 0x13)] == pytest.approx([5, 3.3, 36.85, 36.85])
    assert read_file(port, 0x1B) in range(1, 7)


def test_wrong_requests_are_refused_with_their_data(port):
    assert ask_wheel(port, 0x81, h("00100000")) == (0x81, h("00100000"))
    exchange(port, INIT)
    assert command_wheel(port, 0x03, math.nan) == command_wheel(port, 0x77, 1) == 0x88
    assert ask_wheel(port, 0x87, b"\xee") == (0x87, b"\xee")
    assert ask_wheel(port, 0xDF, b"?") == (0xDF, b"?")


def test_other_files_and_memory_are_kept_and_reported(bench, port):
    assert ask_wheel(port, 0x83, h("00100000 0102")) == (0xA3, h("00100000 0102"))
    exchange(port, INIT)
    assert ask_wheel(port, 0x82, h("00100000 03")) == (0xA2, h("00100000 010200"))
    for file in (0x28, 0x30):
        assert ask_wheel(port, 0x88, struct.pack("<Bf", file, 0.25))[0] == 0xA8
        assert read_file(port, file) == 0.25
    wait_until(lambda: "accepts writing file 0x28, but does not simulate it" in bench.ctl("events").stdout)


def test_init_without_data_goes_back_to_the_bootloader(bench, port):
    exchange(port, INIT)
    assert ask_wheel(port, 0x81) == (0xA1, b"")
    wait_until(lambda: not bench.get("wheel.in_application"))
    bench.booted()
    assert exchange(port, PING) == PING_REPLY


def test_it_is_silent_for_a_bad_crc_another_address_or_no_poll(bench, port):
    port.write(h("C0 20 11 87 15 D3 D4 C0") + nsp(0x87, b"\x15", address=0x21) + nsp(0x07, b"\x15"))
    assert exchange(port, PING) == PING_REPLY
    counters = bench.counters("wheels")
    assert (counters["damaged"], counters["unanswered"], counters["frames_out"]) == (1, 1, 1)


def test_noise_and_any_split_never_cost_the_next_request(port):
    rng = random.Random(1)
    for _ in range(20):
        for byte in rng.randbytes(rng.randrange(40)) + PING[: rng.randrange(5)] + PING:
            port.write(bytes([byte]))
        assert read_slip(port) == PING_REPLY


def test_wheels_share_a_bus_by_address(start):
    bench = start(POWERED_CUBESAT)
    wait_until(lambda: bench.json("status")["units_running"] == 5)
    port = bench.serial("wheels")
    for address in (0x20, 0x21, 0x22):
        ask_wheel(port, 0x81, h("00000520"), address)
        command_wheel(port, 0x03, address - 0x1F, address)
    wait_until(lambda: [read_file(port, 0x15, address) for address in (0x20, 0x21, 0x22)] == [1, 2, 3])
    assert list(bench.json("get", "plant.wheel_momentum").values()) == pytest.approx([5e-5, 10e-5, 15e-5])
