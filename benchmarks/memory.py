"""How much memory a bench holds."""

import time
from collections.abc import Iterator
from pathlib import Path

import rig
from rows import Row, judge


def resident(rounds: int) -> Iterator[Row]:
    now, peak = measure(rounds)
    yield Row(
        "resident memory, no traffic", f"{now:.1f} MB", f"its peak: {peak:.1f} MB", "", "< 32 MB", judge(peak < 32)
    )
    now, peak = measure(1, "--web-listen", "0")
    yield Row("the same, with a dashboard", f"{now:.1f} MB", f"its peak: {peak:.1f} MB", "", "", "")


def measure(rounds: int, *arguments: str) -> tuple[float, float]:
    """A round is a file of the recording, so that the peak has the checkpoint that each new one begins with."""
    with rig.bench(rig.full_bench() + '[record]\nfile_size = "200 kB"', *arguments) as bench:
        while len(list(bench.folder.glob("*.mcap"))) <= rounds:
            time.sleep(0.1)
        status = Path(f"/proc/{bench.pid}/status").read_text()
    now, peak = (int(status.split(key)[1].split()[0]) * 1024 / 1e6 for key in ("VmRSS:", "VmHWM:"))
    return now, peak
