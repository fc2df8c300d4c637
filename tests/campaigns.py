"""A sweep with a rare failure planted in it."""

import json

from harness import CUBESAT, flatbridge

RARE = """bench bench.toml
flight flatbridge flight-computer --no-recovery --dir "$DIR"
seeds 2..13
requirement ADCS-1: The wheels are commanded <b>often</b>.
requirement EPS-9 Nothing checks this.
vary plant.rate.x = 5 .. 12 deg/s

expect frame wheel_z in WRITE_FILE within 5 s
always frame wheel_y in WRITE_FILE every 200 ms verifies ADCS-1
always |wheel_x.speed| < 3000 rpm or not eps.out0 verifies ADCS-2
fault add wheel_x drop rate=0.0003
wait 1.5 s
"""


def run_tests(folder, scenario, *options, bench=CUBESAT):
    (folder / "bench.toml").write_text(bench)
    (folder / "a.scenario").write_text(scenario)
    return flatbridge("test", "a.scenario", *options, cwd=folder, timeout=600)


def results(folder, number=1):
    """The runs of that call of `test`."""
    lines = (folder / f"flatbridge-results/{number:04}/results.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines[1:]]
