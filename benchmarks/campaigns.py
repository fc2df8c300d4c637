"""A sweep on one core and on two, and one second from the middle of a large recording."""

import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import rig
from rig import BRIDGE
from rows import Row, compare, judge

CUBESAT = (Path(__file__).parents[1] / "config/cubesat.toml").read_text()
FLIGHT = 'bench bench.toml\nflight flatbridge flight-computer --dir "$DIR"\n'


def timed(*command: object, folder: Path) -> float:
    began = time.perf_counter()
    rig.output(*command, cwd=folder, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def seconds(span: float) -> str:
    return f"{span:.2f} s"


def parallel(rounds: int) -> Iterator[Row]:
    with rig.written(CUBESAT) as folder:
        (folder / "a.scenario").write_text(FLIGHT + "seeds 1..20\nexpect |plant.rate| < 0.05 deg/s within 30 s for 1 s")
        sweeps = {jobs: partial(timed, BRIDGE, "test", "a.scenario", "-j", jobs, folder=folder) for jobs in "12"}
        times = rig.alternate(rounds, sweeps)
    yield compare("a sweep of 20 seeds, one at a time", times["1"], "with `-j 2`", times["2"], seconds, at_least=1.8)


def dump(rounds: int) -> Iterator[Row]:
    with rig.written(f'{CUBESAT}\n[record]\nmax_size = "300 MB"\nrate = "100 Hz"') as folder:
        (folder / "a.scenario").write_text(FLIGHT + "wait 40 min")
        rig.output(BRIDGE, "test", "a.scenario", cwd=folder)
        run = folder / "flatbridge-results/0001/a"
        size = sum(file.stat().st_size for file in run.glob("*.mcap")) / 1e6
        if size < 256:
            raise SystemExit(f"the recording has only {size:.0f} MB")
        first = json.loads(rig.output("sh", "-c", '"$0" dump "$1" --json 2>&- | head -1', BRIDGE, run))["time"]
        starts = [(first + 2400) / 2 + 7 * nth for nth in range(rounds)]
        worst = max(timed(BRIDGE, "dump", run, "--from", it, "--until", it + 1, folder=folder) for it in starts)
        page = timed(BRIDGE, "export", run, "--to", "html", "--out", "run.html", folder=folder)
        beside = f"its page: {seconds(page)}, {(folder / 'run.html').stat().st_size / 1e6:.1f} MB"
    yield Row(f"`dump` of a second in {size:.0f} MB, at worst", seconds(worst), beside, "", "< 1 s", judge(worst < 1))
