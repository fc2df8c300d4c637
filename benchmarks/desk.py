"""What flight software on the same machine pays: for a virtual I2C read, for a turn, and for running under `exec`."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import median

import rig
from rig import BRIDGE, PEERS
from rows import Row, compare, judge

INTERCEPTED = BRIDGE.with_name("intercepted")
TURNS, TRIPS_IN_A_TURN, TRIPS_TO_WARM_UP = 10, 2000, 200
TRIPS = TRIPS_TO_WARM_UP + TRIPS_IN_A_TURN

# Flight software on a desk has no privileges, so nothing here has a priority or a core of its own.
BENCH = """
[realtime]
priority = 0
[ports]
i2c = { kind = "i2c", pacing = false, appears_as = "/dev/i2c-1" }
[units]
sensor = { model = "tmp112", port = "i2c" }
heater = { model = "max7310", port = "i2c" }
"""
LOCKSTEP = BENCH + '[lockstep]\nwith = ["flight"]\nslice = "1 ms"\npatience = "600 s"\nwhen_lost = "wait"\n'


def medians(rounds: int, contenders: Mapping[str, Callable[[], str]]) -> dict[str, list[float]]:
    """Each round's median trip."""
    turns = rig.alternate(rounds * TURNS, contenders)
    return {
        name: [
            median(float(trip) for turn in own[first : first + TURNS] for trip in turn.split()[TRIPS_TO_WARM_UP:])
            for first in range(0, len(own), TURNS)
        ]
        for name, own in turns.items()
    }


def sockets(rounds: int) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        ends = dict(zip(["far", "echo"], socket.socketpair(), strict=True))
        stack.enter_context(rig.running(PEERS, "echo", stdin=ends.pop("far")))
        for name, text, path in ("i2c", BENCH, "ports/i2c"), ("lockstep", LOCKSTEP, "lockstep.sock"):
            bench = stack.enter_context(rig.bench(text, *["--speed", "max"] * (name == "lockstep")))
            ends[name] = stack.enter_context(socket.socket(socket.AF_UNIX))
            ends[name].connect(str(bench.folder / path))
        with ends["lockstep"].makefile("rb", buffering=0) as lines:
            while not lines.readline().startswith(b"go"):
                pass
        ask = partial(rig.output, PEERS, "ask-socket")
        trips = medians(rounds, {name: partial(ask, name, TRIPS, stdin=end) for name, end in ends.items()})
    yield compare("a virtual I2C read, p50", trips["i2c"], "bare echo", trips["echo"], at_most=1.3)
    yield compare("a lockstep turn, p50", trips["lockstep"], "bare echo", trips["echo"], at_most=1.3)


def under_exec(rounds: int, seconds: int = 1000) -> Iterator[Row]:
    def run(bench: rig.Bench, *arguments: object) -> str:
        return rig.output(BRIDGE, "exec", "--dir", bench.folder, "--", INTERCEPTED, *arguments)

    with rig.bench(BENCH) as bench:
        bare = partial(rig.output, INTERCEPTED, "bare", TRIPS)
        trips = medians(rounds, {"ours": partial(run, bench, "reads", TRIPS), "bare": bare})
    yield compare("an I2C read under `exec`, p50", trips["ours"], "bare seccomp responder", trips["bare"], at_most=2)

    speeds = []
    with rig.bench(LOCKSTEP, "--speed", "max") as bench:
        for _ in range(rounds):
            began, bench_time = time.perf_counter(), bench.control.status()["time"]
            run(bench, "loop", seconds)
            speeds.append((bench.control.status()["time"] - bench_time) / (time.perf_counter() - began))
    figure = f"{median(speeds):,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f})"
    yield Row("a 10 Hz loop in C under `exec`, times real time", figure, "", "", "≥ 300", judge(median(speeds) >= 300))
