"""Starts the contenders. Those that go by the wall clock get the same priority and the same core."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from flatbridge import Control

BRIDGE = Path(os.environ["FLATBRIDGE"])
PEERS, RELAY = BRIDGE.with_name("peers"), BRIDGE.parent / "examples/relay"
CORES = sorted(os.sched_getaffinity(0))
PRIORITY = 60
AS_CONTENDER = ["chrt", "-f", PRIORITY, "taskset", "-c", CORES[-1]]
AS_CLIENT = ["chrt", "-f", PRIORITY - 10, "taskset", "-c", CORES[0]]

Result = TypeVar("Result")


class Bench(NamedTuple):
    folder: Path
    control: Control
    pid: int

    @contextlib.contextmanager
    def port(self, name: str) -> Iterator[int]:
        line = os.open(self.folder / "ports" / name, os.O_RDWR | os.O_NOCTTY)
        try:
            yield line
        finally:
            os.close(line)


def full_bench(tick: str = "1 kHz") -> str:
    """The full cubesat with every unit switched on, and with the recorder's default rate."""
    text = (Path(__file__).parents[1] / "config/full.toml").read_text().split("[record]")[0]
    text = re.sub(r', power = "eps\.out\d"', "", text).replace('tick = "10 Hz"', f'tick = "{tick}"')
    return f"{text}\n[realtime]\npriority = {PRIORITY}\ncpu = {CORES[-1]}\n"


def alternate(rounds: int, contenders: Mapping[str, Callable[[], Result]]) -> dict[str, list[Result]]:
    """Each round has them all, in the opposite order to the round before."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            results[name].append(contenders[name]())
    return results


def output(*command: object, **options: Any) -> str:
    return str(subprocess.check_output(list(map(str, command)), text=True, timeout=600, **options))


@contextlib.contextmanager
def running(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def send(number: signal.Signals, processes: Sequence[int]) -> None:
    for process in processes:
        os.kill(process, number)


@contextlib.contextmanager
def stopped(processes: Sequence[int]) -> Iterator[None]:
    send(signal.SIGSTOP, processes)
    try:
        yield
    finally:
        send(signal.SIGCONT, processes)


@contextlib.contextmanager
def terminal() -> Iterator[tuple[int, int]]:
    """The unit's end of a raw pseudo-terminal, and the client's."""
    ends = os.openpty()
    tty.setraw(ends[1])
    try:
        yield ends
    finally:
        os.close(ends[0])
        os.close(ends[1])


@contextlib.contextmanager
def written(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bench.toml").write_text(text)
        yield Path(folder)


@contextlib.contextmanager
def bench(text: str, *arguments: str) -> Iterator[Bench]:
    with (
        written(text) as folder,
        running(BRIDGE, "run", folder, "--dir", folder, *arguments, stdout=subprocess.PIPE) as bridge,
    ):
        if not bridge.stdout or not bridge.stdout.readline().startswith(b"ready"):
            raise SystemExit("the bench did not start")
        with Control(folder) as control:
            while any(unit["state"] == "booting" for unit in control.command("units").values()):
                time.sleep(0.1)
            yield Bench(folder, control, bridge.pid)


def time_at_full_speed(text: str, seconds: float, binary: Path = BRIDGE) -> float:
    """The wall time that the whole process takes over so much bench time."""
    with written(text + "\n[realtime]\nlock_memory = false\n") as folder:
        began = time.perf_counter()
        output(binary, "run", folder, "--dir", folder, "--speed", "max", "--no-record", "--for", f"{seconds}s")
        return time.perf_counter() - began
