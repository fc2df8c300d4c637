"""The `bench` fixture, under a pytest of its own."""

import subprocess
import sys
import tomllib

from harness import ROOT
from wire import WHEEL

EXAMPLE = ROOT / "host/examples/test_wheel_recovery.py"
(PLUGIN,) = tomllib.loads((ROOT / "host/python/pyproject.toml").read_text())["project"]["entry-points"][
    "pytest11"
].values()


def run_pytest(tmp_path, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", "--basetemp", tmp_path / "temp"]
    return subprocess.run(
        [*command, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
    ).stdout


def test_the_example_passes_for_each_seed_and_fails_without_recovery(tmp_path):
    assert " 4 passed" in run_pytest(tmp_path, EXAMPLE)
    shown = run_pytest(
        tmp_path, EXAMPLE, "--bench-seeds=5", '--bench-flight=flatbridge flight-computer --no-recovery --dir "$DIR"'
    )
    for words in [
        " 2 failed",
        "expected: expect |plant.rate| < 0.05 deg/s",
        "actual:   |plant.rate| = ",
        "/run (seed 5)",
    ]:
        assert words in shown


def test_a_standing_check_a_missed_budget_and_dead_software_fail_the_test_itself(tmp_path):
    (tmp_path / "bench.toml").write_text(WHEEL + '[budget]\nlateness = "1 ns"')
    (tmp_path / "test_it.py").write_text("""
import pytest
pytestmark = pytest.mark.bench("bench.toml")

def test_fast(bench):
    assert bench.wait("1 min") == 60

def test_standing(bench):
    bench.always("wheel.speed > 1")

@pytest.mark.bench(real_time=True)
def test_timed(bench):
    bench.wait(0.01)

@pytest.mark.bench(real_time=True, flight="echo oops; exit 3")
def test_dead(bench):
    assert bench.flight_failure(patience=30)
""")
    shown = run_pytest(tmp_path)
    for words in [
        " 3 failed, 1 passed in",
        "expected: always wheel.speed > 1",
        "the timing budget was missed",
        "status 3",
        "| oops",
    ]:
        assert words in shown
