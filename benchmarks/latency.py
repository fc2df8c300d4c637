"""What goes by the wall clock: replies, forwarding, tick lateness and memory."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import rig
from rig import AS_CLIENT, AS_CONTENDER, PEERS
from rows import Row, compare, judge, percentile

REQUESTS = 2000
TICKING_SECONDS = 2


def ask(line: int) -> list[float]:
    return list(map(float, rig.output(*AS_CLIENT, PEERS, "ask", REQUESTS, stdin=line).split()))


@contextlib.contextmanager
def responder(kind: str = "respond", place: Sequence[object] = AS_CLIENT) -> Iterator[int]:
    """A real unit does not wait for the bridge's core, so unless it is a contender it has the client's."""
    with rig.terminal() as (unit, client), rig.running(*place, PEERS, kind, stdin=unit):
        yield client


def ask_peer(kind: str) -> list[float]:
    with responder(kind, AS_CONTENDER) as line:
        return ask(line)


def ask_bridge(wheel: str = "reply_delay = 0", more: str = "", is_flooded: bool = False) -> list[float]:
    text = rig.full_bench().replace("address = 0x20", f"address = 0x20, {wheel}")
    text = text.replace("baud = 115200", "baud = 115200, pacing = false").replace("[ports]", f"[ports]\n{more}")
    with rig.bench(text) as bench, contextlib.ExitStack() as stack:
        if is_flooded:
            stack.enter_context(rig.running("cp", "/dev/urandom", bench.folder / "ports/imu"))
        line = os.open(bench.folder / "ports/nsp", os.O_RDWR | os.O_NOCTTY)
        stack.callback(os.close, line)
        return ask(line)


def reply(rounds: int) -> Iterator[Row]:
    contenders: dict[str, Callable[[], list[float]]] = {
        "bare": partial(ask_peer, "respond"),
        "ours": ask_bridge,
        "flooded": lambda: ask_bridge(is_flooded=True),
        "nexosim": partial(ask_peer, "nexosim-respond"),
    }
    trips = rig.alternate(rounds, contenders)
    for percent, most in [(50, 1.2), (99, 1.5)]:
        of = {name: [percentile(one, percent) for one in trips[name]] for name in trips}
        yield compare(f"request to reply, p{percent}", of["ours"], "bare responder", of["bare"], at_most=most)
        yield compare("the same", of["ours"], "NeXosim", of["nexosim"], at_most=0.1)
        yield compare("the same, with another port flooded", of["flooded"], "no flood", of["ours"])


def forwarding(rounds: int) -> Iterator[Row]:
    def directly() -> list[float]:
        with responder() as real:
            return ask(real)

    def through_copy() -> list[float]:
        with (
            responder() as real,
            rig.terminal() as (near, client),
            rig.running(*AS_CONTENDER, PEERS, "copy", stdin=near, stdout=real),
        ):
            return ask(client)

    def through_bridge() -> list[float]:
        with responder() as real:
            port = f'real = {{ kind = "uart", device = "{os.ttyname(real)}" }}'
            return ask_bridge('real_port = "real", mode = "real", on_release = "none"', port)

    trips = rig.alternate(rounds, {"direct": directly, "copy": through_copy, "ours": through_bridge})
    ours, copy = (
        [percentile(one, 50) - percentile(direct, 50) for one, direct in zip(trips[name], trips["direct"], strict=True)]
        for name in ("ours", "copy")
    )
    yield compare("added by forwarding, p50", ours, "copy loop", copy, at_most=1.3)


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
        open(
            bench.folder / "ports/nsp", "r+b", 0, opener=lambda path, flags: os.open(path, flags | os.O_NOCTTY)
        ) as line,
        rig.running(*AS_CLIENT, PEERS, "ask", REQUESTS, stdin=line, stdout=subprocess.DEVNULL),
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
