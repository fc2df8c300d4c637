"""The mirror, spoken by hand from its specification."""

import math
import struct
import subprocess
import zlib
from functools import partial

import pytest
from harness import TIMEOUT, flatbridge, wait_until
from hosts import EXAMPLES, Host, udp_socket
from wire import WHEEL

from flatbridge import Control

pytestmark = pytest.mark.quick

HEADER = struct.Struct("<4sBBHIIQQQQ")
VALUES, TRUTH, ASK, LIST, END = range(1, 6)
BENCH = """
[bench]
name = "mirrored"
[plant]
inertia = [1, 1, 1]
[host]
out = ["plant.wheel_momentum.x", "plant.mass"]
in = ["plant.rate.x"]
"""


class Peer:
    def __init__(self):
        self.socket, self.address = udp_socket()

    def receive(self, kind=VALUES):
        while (datagram := self.socket.recvfrom(65536))[0][4] != kind:
            pass
        self.bridge, self.header = datagram[1], HEADER.unpack_from(datagram[0])
        return datagram[0][HEADER.size :]

    def packet(self, sequence, *values, kind=TRUTH, echo=None, until=0):
        magic, _, _, _, list_id, session, heard, _, time, _ = self.header
        header = HEADER.pack(magic, kind, 0, len(values), list_id, session, sequence, echo or heard, time, until)
        return header + struct.pack(f"<{len(values)}d", *values)

    def send(self, datagram):
        self.socket.sendto(datagram, self.bridge)

    def close(self):
        self.socket.close()


class Rig:
    """A paused bench, so that each packet meets a known time."""

    def __init__(self, bench, control, peer):
        self.bench, self.control, self.peer = bench, control, peer
        control.speed("max")
        self.advance()

    def advance(self):
        self.control.step(10)
        return self.peer.receive()

    def deliver(self, datagram):
        """Returns the name of the link counter that counted the packet."""
        counts = partial(self.control.signals, "host.received", "host.stale", "host.rejected")
        before = counts()
        self.peer.send(datagram)
        return wait_until(lambda: [name[5:] for name, count in counts().items() if count != before[name]])[0]

    def tell(self, sequence, *values, **options):
        return self.deliver(self.peer.packet(sequence, *values, **options))

    def rate(self):
        return self.control.get("plant.rate.x")


@pytest.fixture
def rig(start, closing):
    def rig(text=BENCH):
        peer = closing(Peer())
        bench = start(text, "--paused", "--host", peer.address)
        return Rig(bench, closing(Control(bench.folder)), peer)

    return rig


def test_values_go_out_at_their_rate_and_the_list_names_them(rig):
    rig = rig(BENCH + WHEEL + "speed = 100\ndry_friction = 0\nviscous_friction = 0")
    for sequence in [2, 3]:
        assert struct.unpack("<2d", rig.advance()) == (100 * 5e-5, 4.0)
        magic, _, flags, count, _, _, sent, _, time, until = rig.peer.header
        assert (magic, flags, count, sent) == (b"FBM\x01", 0, 2, sequence)
        assert (time, until) == ((sequence - 1) * 10**7, sequence * 10**7)
    list_id = rig.peer.header[4]
    rig.peer.send(rig.peer.packet(0, kind=ASK))
    signals = b"out plant.wheel_momentum.x N m s\nout plant.mass kg\nin plant.rate.x rad/s\n"
    assert rig.peer.receive(LIST) == b"bench mirrored\n" + signals
    assert list_id == zlib.crc32(signals)
    assert rig.bench.stop() == 0
    assert rig.peer.receive(END) == b""


def test_truth_replaces_the_plant_and_the_rest_follows_from_it(rig):
    rig = rig(BENCH.replace('["plant.rate.x"]', '["plant.rate.x", "plant.attitude"]'))
    assert rig.tell(1, 0.25, math.sqrt(0.5), 0, 0, math.sqrt(0.5)) == "received"
    rig.control.step(100)
    assert rig.rate() == 0.25
    assert rig.control.get("plant.field") == pytest.approx([-10e-6, -20e-6, 45e-6])
    assert rig.control.signals("host.state", "host.age") == {"host.state": "connected", "host.age": 0.1}
    assert "the host simulator sets that" in rig.bench.ctl("set", "plant.rate.x", "0").stderr
    assert f"{rig.peer.address} connected, round trip" in rig.bench.ctl("status").stdout


def test_duplicates_reordering_and_a_restart_never_bring_back_an_old_value(rig):
    rig = rig()
    first, second, third = (rig.peer.packet(sequence, sequence / 10) for sequence in [7, 8, 9])
    fates = [rig.deliver(packet) for packet in [first, first, third, second]]
    assert (fates, rig.rate()) == (["received", "stale", "received", "stale"], 0.9)
    from_before_the_restart = rig.peer.packet(10, 1.0)
    rig.advance()
    assert (rig.tell(1, 0.1), rig.deliver(from_before_the_restart), rig.rate()) == ("received", "stale", 0.1)
    assert rig.control.signals("host.lost", "host.restarts") == {"host.lost": 1, "host.restarts": 1}

    other_session = bytearray(rig.peer.packet(2, 0.2))
    other_session[12] ^= 1
    assert rig.deliver(other_session) == "stale"


def test_bad_packets_are_rejected_whole_and_strangers_are_not_heard(rig, closing):
    rig = rig(BENCH.replace('["plant.rate.x"]', '["plant.rate.x", "plant.field.x", "plant.eclipse"]'))
    good = rig.peer.packet(1, 0.5, 0, 1)
    closing(udp_socket()[0]).sendto(good, rig.peer.bridge)
    impossible = [(0.5, math.nan, 0), (math.inf, 0, 0), (101, 0, 0), (0.5, 1e300, 0), (0.5, 0, 0.5), (0.5, 0)]
    for values in impossible:
        assert rig.tell(1, *values) == "rejected", values
    other_list, other_version = good[:8] + bytes(4) + good[12:], b"FBM\x02" + good[4:]
    for packet in [b"", good[:-1], good + bytes(9000), other_list, other_version, rig.peer.packet(1, 0, 0, 0, echo=99)]:
        assert rig.deliver(packet) == "rejected", packet[:48]
    assert (rig.rate(), rig.control.get("host.state")) == (0, "waiting")
    assert "`plant.field.x` is not finite" in rig.bench.errors()
    assert rig.deliver(good) == "received"


@pytest.mark.parametrize(
    ("policy", "rates"),
    [("hold", [0.11, 0.11, 0.11]), ("extrapolate", [0.21, 1.11, 2.11]), ("plant", [0.11, 0.61, 1.61])],
)
def test_a_quiet_host_is_met_by_the_policy(rig, policy, rates):
    # The host speeds up by 1 rad/s^2, and the built-in plant by half of that.
    rig = rig(BENCH.replace("[host]", f"disturbance = [0.5, 0, 0]\n[host]\nwhen_quiet = '{policy}'"))
    rig.tell(1, 0.10)
    rig.advance()
    rig.tell(2, 0.11)
    for ticks, state, rate in zip([100, 900, 2000], ["connected", "quiet", "quiet"], rates, strict=True):
        rig.control.step(ticks)
        assert (rig.control.get("host.state"), rig.rate()) == (state, pytest.approx(rate))
    assert rig.tell(3, -1.0) == "received"
    assert (rig.control.get("host.state"), rig.rate()) == ("connected", -1.0)
    assert [event["kind"] for event in rig.control.command("events")] == ["host"] * 3


def test_an_extrapolated_quaternion_keeps_its_length(rig):
    rig = rig(BENCH.replace('["plant.rate.x"]', "'plant.attitude'\nwhen_quiet = 'extrapolate'"))
    rig.tell(1, 1, 0, 0, 0)
    rig.advance()
    rig.tell(2, math.cos(0.01), math.sin(0.01), 0, 0)
    rig.control.step(1000)
    w, x, *_ = attitude = rig.control.get("plant.attitude")
    assert (math.hypot(*attitude), x / w) == pytest.approx((1, 1.01), rel=0.01)


def test_the_stop_policy_ends_the_run_but_not_while_the_host_is_idle(rig):
    rig = rig(BENCH + "when_quiet = 'stop'")
    rig.control.step(2000)
    rig.tell(1, 0.1, until=10 * 10**9)
    rig.control.step(8000)
    rig.bench.ctl("step", "1000")
    assert rig.bench.process.wait(TIMEOUT) == 1
    assert "the host was quiet, and the bench says to stop" in rig.bench.errors()


def test_a_host_in_c_serves_it(start, closing, tmp_path):
    program = tmp_path / "minimal_host"
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-o", program, EXAMPLES / "minimal_host.c"], check=True)
    host = closing(Host(program, 0))
    text = '[host]\nout = "plant.wheel_momentum.z"\nin = "plant.rate.z"' + WHEEL + "axis = [0, 0, 1]\nspeed = 100"
    bench = start(text, "--paused", "--host", host.address, "--lockstep", "host")
    bench.json("step", 1)
    assert bench.get("plant.rate.z") == -100 * 5e-5 / 0.02
    assert (bench.stop(), host.process.wait(TIMEOUT)) == (0, 0)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("[host]", "`peer` is missing"),
        ("[host]\npeer = 'localhost'", "an address and a port"),
        ("[host]\npeer = 'pc:1'\nin = 'plant.rat'", "no signal matches `plant.rat`"),
        ("[host]\npeer = 'pc:1'\nin = 'host.age'", "the bridge's own"),
        ("[host]\npeer = 'pc:1'\nin = 'plant.attitude.w'", "only as a whole"),
        ("[host]\npeer = 'pc:1'\ntimeout = '5 ms'", "between two packets"),
        ("[lockstep]\nwith = 'host'", "no host to take turns with"),
        ("[lockstep]\nwith = ['fligth']", "did you mean `flight`"),
        ("[lockstep]\nslice = '1 s'", "`with` is missing"),
    ],
)
def test_mistakes_are_named_at_their_line(tmp_path, lines, message):
    (tmp_path / "bench.toml").write_text("[plant]\n" + lines)
    result = flatbridge("check", tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert ("bench.toml:2:" if "missing" in message else f"bench.toml:{2 + lines.count(chr(10))}:") in result.stderr


def test_what_follows_from_held_values_holds_too(rig):
    rig = rig("[plant]\naltitude = '500 km'\n[host]\nin = ['plant.attitude', 'plant.position', 'plant.velocity']")
    assert rig.tell(1, 0, 0, 0, 0, 0, 0, 7e6, 7500, 0, 0) == "rejected"
    assert rig.tell(1, 1, 0, 0, 0, 0, 0, 7e6, 7500, 0, 0) == "received"
    first = rig.control.get("plant.field")
    rig.control.step(30000)
    assert rig.control.get("plant.field") == pytest.approx(first, abs=20e-9)


def test_extrapolation_survives_packets_that_come_faster_than_the_tick(rig):
    rig = rig(BENCH + "when_quiet = 'extrapolate'")
    rig.tell(1, 0.10)
    rig.advance()
    assert [rig.tell(2, 0.11), rig.tell(3, 0.11)] == ["received"] * 2
    rig.control.step(100)
    assert rig.rate() == pytest.approx(0.21)
