import struct

import pytest
from harness import CUBESAT, wait_until
from wire import PING, PING_REPLY, Csp, can_message, crc32c, exchange, h

# As KP Labs' CSP client sends them: a ping with ten bytes, and a request for housekeeping part 1.
VECTORS = {
    1: (["01100400#82206000000A0001", "01140000#0203040506070809"], "01100000#82222000000101"),
    2: (["10004082#0004180000010203", "10004085#040506070809"], "10004083#0004880001"),
}


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def version(request):
    return request.param


@pytest.fixture
def bench(start, version):
    return start(CUBESAT.replace("csp_version = 1", f"csp_version = {version}")).booted()


@pytest.fixture
def eps(bench, version):
    return Csp(bench.can("bus"), version)


def outputs(eps):
    return list(eps.ask(8, b"\x00")[32:40])


@pytest.mark.quick
def test_the_vectors_of_an_independent_client(eps, version):
    ping, housekeeping = VECTORS[version]
    ours = [(frame.arbitration_id, frame.data) for frame in eps.frames(1, bytes(range(10)))]
    assert ours == [(frame.arbitration_id, frame.data) for frame in map(can_message, ping)]
    for frame in ping:
        eps.bus.send(can_message(frame))
    assert eps.receive() == (1, 0, bytes(range(10)))

    eps.bus.send(can_message(housekeeping))
    port, _, reply = eps.receive()
    assert (port, len(reply), struct.unpack(">4H", reply[:8])) == (
        8,
        20,
        (3700, 3700, 3700, pytest.approx(7840, abs=5)),
    )


def test_services(bench, eps):
    assert eps.ask(1, bytes(range(200))) == bytes(range(200))
    assert eps.ask(1) == b""
    assert eps.ask(1, b"all", node={1: 31, 2: 0x3FFF}[eps.version]) == b"all"
    assert [len(eps.ask(port)) for port in (3, 5, 6)] == [4, 4, 4]
    identity = eps.ask(0, b"\x00\x01")
    assert (identity[:2], identity[22:27], len(identity)) == (b"\xff\x01", b"P31u\x00", 93)

    eps.send(4, h("80078006"))
    assert eps.ask(8, b"\x04")[:4] == h("00000001")
    eps.send(4, h("80078007"))
    wait_until(lambda: bench.get("eps.boot_count") == 2)
    assert eps.ask(8, b"\x04")[:4] == h("00000002")


def test_a_crc_is_checked_and_returned(eps):
    assert crc32c(b"123456789") == 0xE3069283
    eps.send(1, b"broken" + bytes(4), flags=1)
    eps.send(1, b"123456789" + h("E3069283"), flags=1)
    assert eps.receive() == (1, 1, b"123456789" + h("E3069283"))


def test_damage_and_other_traffic_never_cost_the_next_packet(eps):
    first, _, last = eps.frames(1, bytes(16))
    for frame in (first, last, last, can_message("123#00"), first):
        eps.bus.send(frame)
    eps.send(1, b"not mine", node=3)
    eps.send(8, b"\x09")
    assert eps.ask(1, b"next") == b"next"


def test_housekeeping_parts(eps):
    assert [len(eps.ask(8, bytes([part]))) for part in range(5)] == [131, 20, 64, 26, 21]
    assert struct.unpack(">I6hBBB", eps.ask(8, b"\x00")[110:129]) == (1, *[20] * 6, 7, 3, 1)


@pytest.mark.quick
def test_outputs_power_units_and_show_their_draw(bench, eps):
    assert outputs(eps) == [0] * 8
    eps.send(9, bytes([0b1001]))
    assert outputs(eps) == [1, 0, 0, 1, 0, 0, 0, 0]
    # 0.25 W at 5 V, and 1.5 W at 3.3 V.
    wait_until(lambda: struct.unpack(">6H", eps.ask(8, b"\x02")[:12]) == (50, 0, 0, 455, 0, 0))
    assert exchange(bench.booted().serial("wheels"), PING) == PING_REPLY

    eps.send(10, struct.pack(">BBh", 0, 0, 0))
    assert outputs(eps)[0] == 0
    assert bench.json("units")["wheel_x"]["state"] == "unpowered"


def test_a_delayed_switch_counts_down(eps):
    eps.send(10, struct.pack(">BBh", 1, 1, 1))
    eps.send(10, struct.pack(">BBh", 2, 1, 1000))
    wait_until(lambda: outputs(eps)[1])
    block = eps.ask(8, b"\x00")
    assert block[34] == 0
    assert 900 < struct.unpack(">8H", block[40:56])[2] < 1000


def test_a_stored_configuration_applies_at_the_next_boot(bench, eps):
    configuration = bytearray(eps.ask(18))
    configuration[4 + 5] = 1
    eps.send(19, configuration)
    assert eps.ask(18) == configuration
    assert eps.ask(13, b"\x00\x01\x01") == b"\x00\x01"
    eps.send(20)
    wait_until(lambda: bench.get("eps.boot_count") == 2)
    assert outputs(eps) == [0, 0, 0, 0, 0, 1, 0, 0]
