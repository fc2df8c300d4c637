"""Short by default. `benchmarks/run endurance` runs them at their full length, and prints what they measured."""

import contextlib
import math
import os
import random
import re
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import ROOT, TIMEOUT, read_until, wait_until
from websockets.sync.client import connect
from wire import PING, PING_REPLY, exchange

from flatbridge import Control, I2c, Mirror, Spi

ALL_ON = re.sub(r', power = "eps\.out\d"', "", (ROOT / "config/full.toml").read_text())
BUSY = ALL_ON.replace('"10 Hz"', '"1 kHz"').replace('sample_rate = "125 Hz"', 'sample_rate = "2 kHz", datagram = 0xA5')
# A request for each port, what its answer holds once, and how many are kept waiting.
DIALOGUES = {
    "nsp": (PING, PING_REPLY, 8),
    "bus": (b"t63C84000100000000000\r", b"t5BC843001000", 64),
    "gnss": (bytes.fromhex("B562 0A04 0000 0E34"), bytes.fromhex("B562 0A04"), 2),
}
MEGABYTE = 1e6


@pytest.fixture
def is_full_length(request):
    return request.config.getoption("--full-length")


def resident(bench):
    return int(Path(f"/proc/{bench.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def descriptors(bench):
    return len(os.listdir(f"/proc/{bench.process.pid}/fd"))


def read_some(port):
    assert select.select([port], [], [], TIMEOUT)[0], "nothing came"
    return port.read(65536)


def converse(port, is_over, request, answer, window):
    """Returns once every request has had its answer."""
    asked, answered, rest, answered_at = 0, 0, b"", time.monotonic()
    while not is_over.is_set() or answered < asked:
        more = 0 if is_over.is_set() else window - (asked - answered)
        asked += port.write(request * more) // len(request)
        *before_answers, rest = (rest + read_some(port)).split(answer)
        answered, rest = answered + len(before_answers), rest[-len(answer) :]
        answered_at = time.monotonic() if before_answers else answered_at
        assert answered <= asked, "an answer came twice"
        assert time.monotonic() < answered_at + TIMEOUT, f"{asked - answered} requests have no answer"
        time.sleep(0.002)
    return answered


def repeat(is_over, transaction, expected=None):
    count = 0
    while not is_over.is_set():
        result, count = transaction(), count + 1
        assert expected in (None, result)
    return count


def visit_shell(bench, _):
    with open(os.open(bench.path("shell"), os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0) as shell:
        wait_until(lambda: shell.write(b"\x03status\r") and b"overruns" in read_some(shell))


def visit_socket(bench, _):
    with Control(bench.folder) as control:
        assert next(control.stream("dump nsp"))


def visit_dashboard(bench, _):
    with connect(f"ws://{urlsplit(bench.ready.split()[-1]).netloc}/api/v1/socket", proxy=None) as link:
        link.send('{"id": 1, "command": "watch plant 100Hz"}')
        wait_until(lambda: "plant.rate.x" in link.recv(TIMEOUT))


def visit_as_host(bench, address):
    with Mirror(address) as mirror, Control(bench.folder) as control:
        truth = {"plant.rate.x": 0.01, "plant.rate.y": 0, "plant.rate.z": 0}
        before = control.get("host.received")
        wait_until(lambda: mirror.answer(mirror.receive(TIMEOUT), truth) or control.get("host.received") > before)


def clock_offset(control):
    """The wall clock less bench time. A late reply can only enlarge that, so this takes the least of many."""
    return min(-(control.status()["time"] - time.monotonic()) for _ in range(50))


def test_saturated_buses_and_visitors_lose_no_request_time_memory_or_descriptor(start, closing, is_full_length):
    # A loopback address of this test's own, where nobody else can take the port between the host's visits.
    address, chance = f"127.77.{os.getpid() >> 8 & 255}.{os.getpid() & 255}:5555", random.Random(1)
    host = f'[host]\npeer = "{address}"\nin = ["plant.rate"]\nwhen_quiet = "plant"\n'
    bench = start(BUSY + 'file_size = "8 MB"\n' + host, "--web-listen", "127.0.0.1:0").booted()
    control, spi, i2c = map(closing, [Control(bench.folder), Spi(bench.folder, "spi"), I2c(bench.folder, "i2c")])
    is_over, imu, seconds = threading.Event(), bench.open("imu"), 1800 if is_full_length else 6
    transactions = {
        "imu": [lambda: time.sleep(0.005) or read_some(imu)],
        "spi": [lambda: spi.transfer(b"\x03\0\0\0" + bytes(1000), 1)[4:], b"\xff" * 1000],
        "i2c": [lambda: i2c.write_read(0x40, b"\xfe", 500)[:2], b"TI"],
    }

    def have_visitors(seconds):
        visits, until = 0, time.monotonic() + seconds
        while visits < 2 or time.monotonic() < until:
            for visit in chance.sample([visit_shell, visit_socket, visit_dashboard, visit_as_host], 4):
                visit(bench, address)
                time.sleep(chance.random() * seconds / 1000)
            visits += 1
        return 4 * visits

    with ThreadPoolExecutor(6) as pool, contextlib.ExitStack() as stack:
        stack.callback(is_over.set)
        users = {name: pool.submit(converse, bench.open(name), is_over, *DIALOGUES[name]) for name in DIALOGUES}
        users |= {name: pool.submit(repeat, is_over, *transactions[name]) for name in transactions}
        wait_until(
            lambda: control.command("ports")["spi"]["frames_in"] and control.command("ports")["i2c"]["frames_in"]
        )
        offset, open_files = clock_offset(control), descriptors(bench)
        visits, memory = have_visitors(seconds / 3), resident(bench)
        visits += have_visitors(2 * seconds / 3)
        growth, ports = resident(bench) - memory, control.command("ports")
    answers = {name: user.result() for name, user in users.items()}

    wait_until(lambda: descriptors(bench) <= open_files)
    wait_until(lambda: abs(clock_offset(control) - offset) < 0.005)
    assert growth < 2 * MEGABYTE
    assert [ports[name]["unanswered"] + ports[name]["overflows"] for name in DIALOGUES] == [0, 0, 0]
    loads = {name: round(port["load"], 2) for name, port in ports.items() if port["load"] is not None}
    print(f"\n{answers=} {loads=} {visits=} {memory=} {growth=} drift={clock_offset(control) - offset:.6f}")
    print(re.findall(r"VmHWM.*", Path(f"/proc/{bench.process.pid}/status").read_text())[0])
    print(bench.ctl("status").stdout, bench.ctl("timing").stdout)


def test_days_at_full_speed_across_counter_wraps_a_gps_week_and_a_years_end(start, closing, is_full_length):
    # The last hour of a Saturday. Microseconds pass 2^32 in 72 minutes, and milliseconds 2^31 in 25 days.
    epoch = datetime(2022, 12, 31, 23, tzinfo=UTC)
    text = ALL_ON.replace("2026-03-20T12:00:00Z", epoch.isoformat())
    bench = start(text, "--paused", "--speed", "max", "--no-record")
    control, memory = closing(Control(bench.folder)), []
    for _ in range(30 if is_full_length else 3):
        control.step(864_000 if is_full_length else 15_000)
        status, truth = control.status(), control.signals("*")
        now = epoch + timedelta(seconds=status["ticks"] / 10)
        gps = (now - datetime(1980, 1, 6, tzinfo=UTC)).total_seconds() + 18
        assert (status["time"], truth["plant.utc"]) == pytest.approx((status["ticks"] / 10, now.timestamp()), abs=1e-3)
        assert (truth["plant.gps.week"], truth["plant.gps.seconds"]) == pytest.approx(divmod(gps, 604_800), abs=1e-3)
        assert all(isinstance(value, str) or math.isfinite(value) for value in truth.values())
        assert 450e3 < truth["plant.altitude"] < 550e3

        wheels, gnss = bench.open("nsp"), bench.open("gnss")
        wait_until(lambda: [bench.counters(port)["clients"] for port in ("nsp", "gnss")] == [1, 1])
        wheels.write(PING)
        control.step(30)
        assert read_until(wheels, PING_REPLY) == PING_REPLY
        read_until(gnss, b"$GPRMC,")
        fix = read_until(gnss, b"\n").decode().split(",")
        told = datetime.strptime(fix[8] + fix[0][:6], "%d%m%y%H%M%S").replace(tzinfo=UTC)
        assert (fix[1], abs((told - now).total_seconds()) < 3) == ("A", True)
        bench.close_clients()
        memory.append(resident(bench))
    assert memory[-1] - memory[0] < MEGABYTE
    print(f"\nreached {now} with {memory[-1] - memory[0]} bytes more")


def test_a_flood_clients_that_never_read_and_a_stop_cost_another_port_no_answer(start, is_full_length):
    bench, chance = start(BUSY.replace("baud = 9600", "baud = 9600, pacing = false")).booted(), random.Random(1)
    wheels, flooded = bench.open("nsp"), bench.open("gnss")
    os.set_blocking(flooded.fileno(), False)
    bench.open("imu")
    shell, socket = bench.open("shell"), bench.socket("control.sock")
    shell.write(b"dump imu\r")
    socket.sendall(b"dump imu\n")
    for deaf_from_now in (shell, socket):
        read_until(deaf_from_now, b"rate.x")
    for turn in range(5000 if is_full_length else 300):
        flooded.write(chance.randbytes(8192))
        assert exchange(wheels, PING) == PING_REPLY
        if turn % 100 == 50:
            with bench.frozen():
                wheels.write(PING)
                time.sleep(chance.random())
            assert read_until(wheels, PING_REPLY) == PING_REPLY
    assert (bench.counters("gnss")["bytes_in"] > 100_000, bench.counters("imu")["dropped"] > 0) == (True, True)
    assert bench.json("status")["heap_calls"] == 0
    with bench.frozen():
        bench.process.send_signal(signal.SIGTERM)
    assert bench.process.wait(TIMEOUT) == 0
