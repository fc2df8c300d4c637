import json
import os
import subprocess

import can
import pytest
from guest import LAB, sh
from harness import BINARY, CUBESAT, TIMEOUT, flatbridge, read_until, wait_until
from wire import Csp

PING = "01100000#82206000000142"
PING_REPLY = "#84180100000142"


def eps_on(place):
    return f'{LAB}[ports.bus]\nkind = "can"\nmax_age = "60 s"\n{place}\n[units.eps]\nmodel = "p31u"\nport = "bus"\n'


def details(interface):
    return json.loads(sh(f"ip -details -json link show {interface}"))[0]


def listeners(interface):
    with open("/proc/net/can/rcvlist_all") as file:
        return sum(row.split()[:1] == [interface] for row in file)


def ask_with_can_utils(interface, request, replies=1):
    before = listeners(interface)
    command = ["candump", "-L", "-n", str(replies + 1), interface]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as candump:
        wait_until(lambda: listeners(interface) > before)
        sh(f"cansend {interface} {request}")
        frames = [row.split()[2] for row in candump.communicate(timeout=TIMEOUT)[0].splitlines()]
    frames.remove(request)
    return frames


def assert_answers(interface):
    assert ask_with_can_utils(interface, PING)[0].endswith(PING_REPLY)


@pytest.fixture
def sja1000():
    sh("ip link set sja0 down && ip link set sja0 txqueuelen 10 type can bitrate 125000 restart-ms 0")
    sh("ip link set sja1 down && ip link set sja1 up type can bitrate 500000")


def test_can_utils_on_vcan(start, vcan):
    bench = start(eps_on(f'device = "{vcan}"')).booted()
    assert_answers(vcan)
    housekeeping = ask_with_can_utils(vcan, "01100000#82222000000100", replies=18)
    assert sum(len(frame.split("#")[1]) // 2 for frame in housekeeping) == 6 + 131
    assert bench.counters("bus")["errors"] == 0


@pytest.mark.parametrize("controller", [False, True], ids=["vcan", "ctucanfd"])
def test_fd_frames_arrive_whole_beside_classic_traffic(start, vcan, controller):
    ours, theirs = ("ctu0", "ctu1") if controller else (vcan, vcan)
    sh("ip link set ctu1 down && ip link set ctu1 up type can bitrate 1000000 dbitrate 2000000 fd on")
    bench = start(eps_on(f'device = "{ours}"\ndata_bitrate = "2M"')).booted()
    frame = "1ABCDE01##1" + bytes(range(64)).hex().upper()
    with bench.stream("dump", "bus", "raw", "count=1") as dump:
        wait_until(lambda: [sh(f"cansend {theirs} {frame}"), dump.poll() is not None][1])
        assert dump.stdout.read().split()[-1] == frame
    assert_answers(theirs)
    if controller:
        assert details(ours)["linkinfo"]["info_data"]["data_bittiming"]["bitrate"] == 2000000


def test_the_sja1000_is_set_up_over_netlink_and_served(start, sja1000):
    start(eps_on('connector = "can_a"\nbitrate = "500k"')).booted()
    settings = details("sja0")["linkinfo"]["info_data"]
    assert (settings["bittiming"]["bitrate"], settings["restart_ms"]) == (500000, 100)
    assert_answers("sja1")


def test_without_the_right_a_wrong_rate_is_refused_with_the_command(sja1000):
    file = "/tmp/unprivileged.toml"
    with open(file, "w") as bench:
        bench.write(eps_on('connector = "can_a"\nbitrate = "500k"'))
    nobody = {"user": 65534, "env": {"TMPDIR": "/tmp"}}
    for command in ("run", "doctor"):
        result = flatbridge(command, file, **nobody)
        assert result.returncode == 1
        assert "ip link set sja0 up type can bitrate 500000" in result.stdout + result.stderr
    sh("ip link set sja0 up type can bitrate 500000")
    assert flatbridge("run", file, "--for", "0.1", **nobody).returncode == 0


@pytest.mark.parametrize("queue", [10, 1])
def test_a_burst_past_the_transmit_queue_arrives_whole(start, sja1000, queue):
    # The interrupt threads share the bridge's core and rank below it, so the queue cannot drain during a burst.
    sh(f"ip link set sja0 txqueuelen {queue}")
    bench = start(eps_on('connector = "can_a"\nbitrate = "500k"')).booted()
    eps = Csp(bench.keep(can.Bus(interface="socketcan", channel="sja1")), 1)
    # The emulated wire takes no time, so a burst could overrun the far controller. This hears each frame as it leaves.
    replies = [{"can_id": 2 << 24, "can_mask": 0x1F << 24, "extended": True}]
    sent = Csp(bench.keep(can.Bus(interface="socketcan", channel="sja0", can_filters=replies)), 1)
    for _ in range(5):
        eps.send(8, b"\x00")
        assert len(sent.receive()[2]) == 131
    counters = bench.counters("bus")
    assert counters["queue_full"] > 0
    assert counters["dropped"] == counters["stale"] == 0


def test_link_down_and_up(start, sja1000):
    bench = start(eps_on('connector = "can_a"\nbitrate = "500k"')).booted()
    sh("ip link set sja0 down")
    wait_until(lambda: bench.get("port.bus.state") == "down")
    sh("ip link set sja0 up")
    assert_answers("sja1")
    counters = bench.counters("bus")
    assert (counters["state"], counters["link_downs"], counters["losses"]) == ("open", 1, 0)


def test_deletion_and_re_creation(start, vcan):
    bench = start(eps_on(f'device = "{vcan}"')).booted()
    for round in (1, 2):
        sh(f"ip link delete {vcan}")
        wait_until(lambda: bench.counters("bus")["state"] == "lost")
        sh(f"ip link add {vcan} type vcan")
        wait_until(lambda: bench.counters("bus")["state"] == "open")
        assert_answers(vcan)
        assert bench.counters("bus")["losses"] == round


def test_error_frames_and_load_are_signals(start, vcan):
    bench = start(eps_on(f'device = "{vcan}"\nbitrate = "10k"')).booted()
    sh(f"cansend {vcan} 20000040#0000000000000000")
    wait_until(
        lambda: (
            bench.json("get", "port.bus.state", "port.bus.errors")
            == {"port.bus.state": "bus-off", "port.bus.errors": 1}
        )
    )
    sh(f"cansend {vcan} 20000100#0000000000000000")
    wait_until(lambda: bench.get("port.bus.state") == "active")
    with subprocess.Popen(["cangen", vcan, "-g", "20", "-L", "8"]) as traffic:
        wait_until(lambda: bench.get("port.bus.load") > 0.1)
        traffic.terminate()
    wait_until(lambda: bench.get("port.bus.load") == 0)


def test_linuxs_slcan_driver_accepts_the_virtual_port(start):
    bench = start(eps_on('connector = "virtual"')).booted()
    with subprocess.Popen(["slcand", "-F", "-o", "-s8", os.path.realpath(bench.path("bus")), "slcan0"]) as slcand:
        try:
            wait_until(lambda: os.path.exists("/sys/class/net/slcan0"))
            sh("ip link set slcan0 up")
            assert_answers("slcan0")
        finally:
            slcand.terminate()


def test_the_demo_converges_with_the_eps_on_socketcan(start, sja1000):
    text = CUBESAT.replace('"1 kHz"', '"64 Hz"').replace('connector = "can_a"', 'device = "sja0"\nmax_age = "5 s"')
    bench = start(text.replace("1000000", "500000"))

    def tumble():
        return sum(rate**2 for rate in bench.json("get", "plant.rate").values()) ** 0.5

    assert tumble() > 0.3
    command = [BINARY, "flight-computer", "--dir", bench.folder, "--can", "sja1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as computer:
        try:
            read_until(computer.stdout, b"stopping the tumble")
            wait_until(lambda: bench.let_pass(1) or tumble() < 0.0009)
        finally:
            computer.terminate()
    assert bench.counters("bus")["frames_in"] >= 3


def test_a_sample_point_is_kept_unless_the_bench_gives_one(start, sja1000):
    sh("ip link set sja0 type can bitrate 500000 sample-point 0.625")
    for key, point in ("", 0.625), ('sample_point = "75 %"', 0.75):
        bench = start(eps_on(f'device = "sja0"\nbitrate = 500000\n{key}'))
        settings = details("sja0")["linkinfo"]["info_data"]
        assert (float(settings["bittiming"]["sample_point"]), settings["restart_ms"]) == (point, 100)
        assert bench.stop() == 0
