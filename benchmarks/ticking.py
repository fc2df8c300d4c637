"""How late a tick is."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator

import rig
from rows import Row, compare, percentile

# The machine's speed drifts within seconds, so turns are short. But each stop makes one of our ticks late.
SECONDS_IN_A_ROUND, TICKS_IN_A_TURN = 2, 1000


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


def one_round(hertz: int) -> tuple[float, float]:
    """The p99 of all our turns, and of cyclictest's."""
    floor: list[float] = []
    with rig.bench(rig.full_bench(f"{hertz} Hz")) as bench:

        def cyclictest_alone() -> None:
            with rig.stopped([bench.pid]):
                floor.extend(cyclictest_turn(hertz))

        turns = {"ours": lambda: time.sleep(TICKS_IN_A_TURN / hertz), "floor": cyclictest_alone}
        bench.control.command("timing reset")
        rig.alternate(SECONDS_IN_A_ROUND * hertz // TICKS_IN_A_TURN, turns)
        return bench.control.command("timing")["tick_lateness"]["p99"], percentile(floor, 99)


def tick(rounds: int) -> Iterator[Row]:
    for hertz in (1000, 10_000):
        for state in ("idle", "loaded"):
            with load(state == "loaded"):
                ours, floor = zip(*(one_round(hertz) for _ in range(rounds)), strict=True)
            yield compare(f"tick lateness, p99, {hertz // 1000} kHz, {state}", ours, "cyclictest", floor, at_most=1.2)
