"""How late a tick is."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator

import rig
from rig import AS_CLIENT, PEERS
from rows import Row, compare, percentile

# The machine's speed drifts within seconds, so a turn is as short as a p99 allows.
SECONDS_IN_A_ROUND, TICKS_IN_A_TURN = 2, 2000


@contextlib.contextmanager
def load(is_wanted: bool) -> Iterator[None]:
    """Keeps every core busy in the kernel, and its caches cold."""
    with contextlib.ExitStack() as stack:
        for core in rig.CORES if is_wanted else []:
            stack.enter_context(rig.running("taskset", "-c", core, "dd", "if=/dev/zero", "of=/dev/null", "bs=64M"))
        yield


def cyclictest_turn(hertz: int) -> list[float]:
    settings = ["-m", "-p", rig.PRIORITY, "-a", rig.CORES[-1], "-i", 1_000_000 // hertz, "-l", TICKS_IN_A_TURN]
    text = rig.output("cyclictest", "-q", "-v", "-N", "--default-system", *settings, stderr=subprocess.DEVNULL)
    return [int(late) / 1e9 for late in re.findall(r"^ *0: *\d+: *(\d+)$", text, re.M)]


def one_round(hertz: int, is_loaded: bool) -> tuple[float, float]:
    """The p99 of all our turns, and of cyclictest's. The tick that each stop holds up counts against us."""
    floor = []
    with rig.bench(rig.full_bench(f"{hertz} Hz")) as bench, bench.port("nsp") as line, contextlib.ExitStack() as stack:
        processes = [bench.pid]
        # On an idle machine a client would help us, by keeping the cores awake.
        if is_loaded:
            client = rig.running(*AS_CLIENT, PEERS, "ask", 100_000, stdin=line, stdout=subprocess.DEVNULL)
            processes.append(stack.enter_context(client).pid)
        bench.control.command("timing reset")
        for _ in range(SECONDS_IN_A_ROUND * hertz // TICKS_IN_A_TURN):
            time.sleep(TICKS_IN_A_TURN / hertz)
            with rig.stopped(processes):
                floor += cyclictest_turn(hertz)
        return bench.control.command("timing")["tick_lateness"]["p99"], percentile(floor, 99)


def tick(rounds: int) -> Iterator[Row]:
    for hertz in (1000, 10_000):
        for state in ("idle", "loaded"):
            with load(state == "loaded"):
                ours, floor = zip(*(one_round(hertz, state == "loaded") for _ in range(rounds)), strict=True)
            yield compare(f"tick lateness, p99, {hertz // 1000} kHz, {state}", ours, "cyclictest", floor, at_most=1.2)
