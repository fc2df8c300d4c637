"""A bench that only keeps time: how late its ticks are, and how much memory it holds."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import rig
from rig import AS_CLIENT, PEERS
from rows import Row, compare, judge, percentile

TICKING_SECONDS = 2


@contextlib.contextmanager
def load(is_wanted: bool) -> Iterator[None]:
    """Keeps every core busy in the kernel, and its caches cold."""
    with contextlib.ExitStack() as stack:
        for core in rig.CORES if is_wanted else []:
            stack.enter_context(rig.running("taskset", "-c", core, "dd", "if=/dev/zero", "of=/dev/null", "bs=64M"))
        yield


def own_lateness(hertz: int) -> float:
    """A client asks meanwhile, since the ports' traffic is part of what a tick must put up with."""
    with (
        rig.bench(rig.full_bench(f"{hertz} Hz")) as bench,
        bench.port("nsp") as line,
        rig.running(*AS_CLIENT, PEERS, "ask", 10_000, stdin=line, stdout=subprocess.DEVNULL),
    ):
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
            contenders = {"ours": partial(own_lateness, hertz), "floor": partial(cyclictest_lateness, hertz)}
            with load(state == "loaded"):
                late = rig.alternate(rounds, contenders)
            measure = f"tick lateness, p99, {hertz // 1000} kHz, {state}"
            yield compare(measure, late["ours"], "cyclictest", late["floor"], at_most=1.2)


def memory(rounds: int) -> Iterator[Row]:
    """Its files are small, so that the peak has the checkpoint that each new one begins with."""
    with rig.bench(rig.full_bench() + '[record]\nfile_size = "200 kB"') as bench:
        time.sleep(2 * rounds)
        status = Path(f"/proc/{bench.pid}/status").read_text()
    now, peak = (int(status.split(key)[1].split()[0]) * 1024 / 1e6 for key in ("VmRSS:", "VmHWM:"))
    yield Row("resident memory", f"{now:.1f} MB", f"its peak: {peak:.1f} MB", "", "< 32 MB", judge(peak < 32))
