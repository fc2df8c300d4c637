"""A testbed on one machine: what joining costs a board, how soon a signal crosses, and how well the clocks agree."""

import contextlib
import os
import random
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import replies
import rig
from rows import Row, compare, microseconds, percentile

from flatbridge import Control

ROUND_TRIP = Path(os.environ["FLATBRIDGE_ZENOH"]).parent / "examples/round_trip"
TICK, CROSSINGS, SECONDS_OF_WORK = 1e-3, 1000, 3

# Both signals go from one follower to another, which is the longest way.
CROSSING = """
[boards.lead]
[boards.near]
ports = ["wheels", "switch"]
[boards.far]
ports = ["tachometer", "lamp"]
[ports]
wheels = { kind = "uart" }
switch = { kind = "gpio", direction = "in" }
tachometer = { kind = "pwm", signal = "wheel.speed" }
lamp = { kind = "gpio", direction = "out", signal = "port.switch" }
[units]
wheel = { model = "nsp-wheel", port = "wheels" }
"""


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def with_link(pid: int) -> list[int]:
    return [pid, int(Path(f"/proc/{pid}/task/{pid}/children").read_text())]


@contextlib.contextmanager
def testbed(text: str) -> Iterator[dict[str, rig.Bench]]:
    """Its boards by name, once all have joined. The timeout outlasts the turns for which they are stopped."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(
            rig.written(f'{text}\n[testbed]\naddress = "{free_address()}"\ntimeout = "60 s"\n')
        )
        quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        bridges = {
            name: stack.enter_context(
                rig.running(rig.BRIDGE, "run", folder, "--as", name, "--dir", folder / name, **quiet)
            )
            for name in re.findall(r"\[boards\.(\w+)\]", text)
        }
        if not all(bridge.stdout and bridge.stdout.readline().startswith(b"ready") for bridge in bridges.values()):
            raise SystemExit("the testbed did not start")
        boards = {
            name: rig.Bench(folder / name, stack.enter_context(Control(folder / name)), bridge.pid)
            for name, bridge in bridges.items()
        }
        next(iter(boards.values())).control.command("wait 2 s")
        yield boards


def reply(rounds: int) -> Iterator[Row]:
    text = replies.unpaced_bench("reply_delay = 0")
    ports = re.findall(r"(?m)^(\w+) = \{ kind", text)
    with contextlib.ExitStack() as stack:
        lead, joined = stack.enter_context(testbed(f"{text}\n[boards.lead]\n[boards.joined]\nports = {ports}")).values()
        # The lead would have a machine of its own, so its loop must not queue before the follower's.
        for thread in map(int, os.listdir(f"/proc/{lead.pid}/task")):
            os.sched_setscheduler(thread, os.SCHED_OTHER, os.sched_param(0))
            os.sched_setaffinity(thread, rig.CORES)
        line = stack.enter_context(joined.port("nsp"))
        contenders = {
            "lone": replies.bridge(stack, "reply_delay = 0"),
            "joined": replies.Contender(line, with_link(lead.pid) + with_link(joined.pid)),
        }
        trips = replies.round_trips(rounds, contenders)
    for percent in (50, 99):
        ours, lone = ([percentile(one, percent) for one in trips[name]] for name in ("joined", "lone"))
        yield compare(f"reply on a joined board, p{percent}", ours, "a lone board", lone, at_most=1.1)


def bare_round_trips() -> list[float]:
    with rig.running(ROUND_TRIP, "echo", address := free_address()):
        return list(map(float, rig.output(ROUND_TRIP, CROSSINGS, address).split()))


def value_crossings(near: rig.Bench, far: rig.Bench) -> list[float]:
    """From the reply to `set` on one board, until `get` on the other has the value."""
    times, phases = [], random.Random(1)
    for sign in [1, -1] * (CROSSINGS // 2):
        time.sleep(phases.uniform(TICK, 2 * TICK))
        near.control.command(f"set wheel.speed {100 * sign}")
        began = time.perf_counter()
        while far.control.command("get wheel.speed")["wheel.speed"] * sign <= 0:
            pass
        times.append(time.perf_counter() - began)
    return times


def edge_crossings(near: rig.Bench, far: rig.Bench) -> list[float]:
    times, phases = [], random.Random(1)
    with socket.socket(socket.AF_UNIX) as switch, socket.socket(socket.AF_UNIX) as lamp, lamp.makefile("rb") as levels:
        switch.connect(str(near.folder / "ports/switch"))
        lamp.connect(str(far.folder / "ports/lamp"))
        levels.readline()
        for level in [b"1\n", b"0\n"] * (CROSSINGS // 2):
            time.sleep(phases.uniform(TICK, 2 * TICK))
            began = time.perf_counter()
            switch.sendall(level)
            if not levels.readline().startswith(level[:1]):
                raise SystemExit("an edge was lost")
            times.append(time.perf_counter() - began)
    return times


def crossing(rounds: int) -> Iterator[Row]:
    with testbed(CROSSING) as boards:
        processes = [pid for board in boards.values() for pid in with_link(board.pid)]

        def bare() -> list[float]:
            with rig.stopped(processes):
                trips = bare_round_trips()
            time.sleep(0.5)
            return trips

        ends = boards["near"], boards["far"]
        contenders: dict[str, Callable[[], list[float]]] = {
            "bare": bare,
            "value": partial(value_crossings, *ends),
            "edge": partial(edge_crossings, *ends),
        }
        times = rig.alternate(rounds, contenders)
    for percent in (50, 99):
        of = {name: [percentile(one, percent) for one in times[name]] for name in times}
        allowed, peer = (
            [TICK + 1.5 * trip for trip in of["bare"]],
            f"a tick and 1.5 bare round trips of {microseconds(statistics.median(of['bare']))}",
        )
        yield compare(f"a value from one follower to another, p{percent}", of["value"], peer, allowed, at_most=1)
        yield compare(f"a line's edge, p{percent}", of["edge"], "the same", allowed, at_most=1)


def clocks(rounds: int) -> Iterator[Row]:
    """The boards read one monotonic clock here, so the difference of their epochs is the true offset."""
    offsets, bounds = [], []
    with testbed(CROSSING) as boards:
        for _ in range(100 * rounds):
            time.sleep(0.02)
            lead, far = (boards[name].control.command("status")["testbed"] for name in ("lead", "far"))
            offsets.append(abs(far["epoch"] - lead["epoch"]))
            bounds.append(far["boards"]["lead"]["uncertainty"])
    for name, place in [("p50", len(offsets) // 2), ("at worst", -1)]:
        beside = f"its stated uncertainty: {microseconds(sorted(bounds)[place])}"
        yield Row(f"a follower's true clock offset, {name}", microseconds(sorted(offsets)[place]), beside, "", "", "")


def processor_time(pid: int) -> float:
    """Of a bridge and its link."""
    threads = (thread for process in with_link(pid) for thread in Path(f"/proc/{process}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def shares_of_a_core(count: int) -> tuple[float, float]:
    """The lead's and a follower's. Each follower has an IMU and three wheels, which the lead's EPS powers."""
    text = '[bench]\ntick = "250 Hz"\n[plant]\nrate = [0.1, 0.2, 0.3]\n[boards.lead]\n[ports.bus]\nkind = "can"\n'
    text += '[units.eps]\nmodel = "p31u"\nport = "bus"\noutputs_on = [0]\n'
    for board in range(1, count):
        text += f'[boards.b{board}]\nports = ["wheels{board}", "imu{board}"]\n[ports.wheels{board}]\nkind = "uart"\n'
        text += f'[ports.imu{board}]\nkind = "uart"\nbaud = 921600\n'
        text += f'[units.imu{board}]\nmodel = "stim300"\nport = "imu{board}"\n'
        for wheel in range(3):
            text += (
                f'[units.wheel{board}{wheel}]\nmodel = "nsp-wheel"\nport = "wheels{board}"\naddress = {32 + wheel}\n'
            )
            text += 'power = "eps.out0"\nidle_power = "0.01 W"\n'
    with testbed(text) as boards:
        before = [processor_time(board.pid) for board in boards.values()]
        time.sleep(SECONDS_OF_WORK)
        lead, *followers = (
            (processor_time(board.pid) - was) / SECONDS_OF_WORK
            for board, was in zip(boards.values(), before, strict=True)
        )
    return lead, statistics.median(followers)


def cost(rounds: int) -> Iterator[Row]:
    shares = rig.alternate(rounds, {"two": partial(shares_of_a_core, 2), "eight": partial(shares_of_a_core, 8)})
    for index, who in [(1, "a follower"), (0, "the lead")]:
        eight, two = ([one[index] for one in shares[name]] for name in ("eight", "two"))
        yield compare(f"processor time of {who}, at 8 boards", eight, "at 2", two, "{:.1%}".format, at_most=1.5)
