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
    """The run folders get a colon in their path, which `PATH` cannot hold."""
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", "--basetemp", tmp_path / "10:30"]
    return subprocess.run(
        [*command, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
    ).stdout


def test_the_example_passes_for_each_seed_and_fails_without_recovery(tmp_path):
    assert " 4 passed" in run_pytest(tmp_path, EXAMPLE)
    assert " 4 passed" in run_pytest(tmp_path, EXAMPLE, "--numprocesses", "2")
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


def test_a_test_needs_the_evidence_that_a_scenario_does(tmp_path):
    flash = '[ports.spi]\nkind = "spi"\n[units.flash]\nmodel = "w25q32"\nport = "spi"\nfile = "golden.bin"\n'
    (tmp_path / "bench.toml").write_text(WHEEL + flash + "[budget]\noverruns = 1000000")
    (tmp_path / "golden.bin").write_bytes(b"\x01")
    (tmp_path / "leaves.py").write_text(
        "import os, flatbridge\nwith flatbridge.Clock(os.environ['DIR']) as clock: clock.sleep(0.5)"
    )
    (tmp_path / "test_it.py").write_text("""
import pytest
pytestmark = pytest.mark.bench("bench.toml")

def test_no_time(bench):
    bench.never("wheel.speed > 1")

def test_unfired(bench):
    bench.add_fault("wheel dead at=9s")
    bench.wait(1)

def test_optional(bench):
    bench.add_fault("wheel dead at=9s optional")
    bench.wait(1)

@pytest.mark.bench(real_time=True, flight="sleep 999")
def test_silent(bench):
    bench.wait(0.01)

@pytest.mark.bench(real_time=True, flight="true")
def test_ended(bench):
    assert not bench.flight_failure(patience=30)

@pytest.mark.bench(flight="python leaves.py", allow="flight-exit")
def test_may_leave(bench):
    bench.wait(1)
""")
    shown = run_pytest(tmp_path)
    for words in [
        " 4 failed, 2 passed in",
        "no time passed",
        "the fault `wheel dead at=9s` never fired",
        "note: test_it.py::test_optional: the optional fault",
        "never opened a virtual port",
        "ended before the test",
        "note: test_it.py::test_may_leave: at 0.500 s the flight software left",
    ]:
        assert words in shown
    assert (tmp_path / "golden.bin").read_bytes() == b"\x01"
