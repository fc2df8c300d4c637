"""How late a tick is."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial

import rig
from rig import AS_CLIENT, PEERS
from rows import Row, compare, percentile

TICKING_SECONDS = 2


@contextlib.contextmanager
def load(is_wanted: bool) -> Iterator[None]:
    """Keeps every core busy in the kernel, and its caches cold."""
    with contextlib.ExitStack() as stack:
        for core in rig.CORES if is_wanted else []:
            stack.enter_context(rig.running("taskset", "-c", core, "dd", "if=/dev/zero", "of=/dev/null", "bs=64M"))
        yield


def own_lateness(hertz: int, is_loaded: bool) -> float:
    """Under load a client asks meanwhile. On an idle machine that would help, by keeping the cores awake."""
    with rig.bench(rig.full_bench(f"{hertz} Hz")) as bench, bench.port("nsp") as line, contextlib.ExitStack() as stack:
        if is_loaded:
            stack.enter_context(rig.running(*AS_CLIENT, PEERS, "ask", 100_000, stdin=line, stdout=subprocess.DEVNULL))
        bench.control.command("timing reset")
        time.sleep(TICKING_SECONDS)
        return float(bench.control.command("timing")["tick_lateness"]["p99"])


def cyclictest_lateness(hertz: int) -> float:
    settings = ["-m", "-p", rig.PRIORITY, "-a", rig.CORES[-1], "-i", 1_000_000 // hertz, "-l", TICKING_SECONDS * hertz]
    text = rig.output("cyclictest", "-q", "-v", "-N", "--default-system", *settings, stderr=subprocess.DEVNULL)
    return percentile([int(late) / 1e9 for late in re.findall(r"^ *0: *\d+: *(\d+)$", text, re.M)], 99)


def tick(rounds: int) -> Iterator[Row]:
    for hertz in (1000, 10_000):
        for state in ("idle", "loaded"):
            ours, floor = partial(own_lateness, hertz, state == "loaded"), partial(cyclictest_lateness, hertz)
            with load(state == "loaded"):
                late = rig.alternate(rounds, {"ours": ours, "floor": floor})
            measure = f"tick lateness, p99, {hertz // 1000} kHz, {state}"
            yield compare(measure, late["ours"], "cyclictest", late["floor"], at_most=1.2)
