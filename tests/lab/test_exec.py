"""`exec` on arm64, and beside the drivers that it stands in for."""

import subprocess
import sys
from pathlib import Path

import pytest
from execs import BENCH, LOCKSTEP, SOURCES, check_waits, conformance_bench
from guest import sh
from harness import TIMEOUT, flatbridge

CONFORMANCE = sys.executable, SOURCES / "conformance.py"
EXPECTED = (SOURCES / "conformance.txt").read_text().splitlines()
PATIENT = '[lockstep]\npatience = "100 s"\n'


def output(bench, *command):
    result = flatbridge("exec", "--dir", bench.folder, "--", *command)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def linux_devices():
    adapter = Path("/sys/bus/i2c/devices/i2c-11")
    (adapter / "new_device").write_text("slave-24c02 0x1050")
    sh("ip link add vcan0 type vcan && ip link set vcan0 mtu 16 up")
    sh("ip link add vcan1 type vcan && ip link set vcan1 mtu 72 up")
    yield
    sh("ip link delete vcan0 && ip link delete vcan1")
    (adapter / "delete_device").write_text("0x1050")


def test_linuxs_own_drivers_give_the_conformance_results(linux_devices):
    chips = Path("/sys/bus/gpio/devices").iterdir()
    jumper = next(f"/dev/{chip.name}" for chip in chips if "gpio-sim" not in str(chip.resolve()))
    result = subprocess.run([*CONFORMANCE, jumper], capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert result.stdout.splitlines() == EXPECTED, result.stdout + result.stderr


def test_exec_gives_the_same(start):
    bench = start(conformance_bench() + PATIENT, *LOCKSTEP, "--outlive-flight")
    assert output(bench, *CONFORMANCE, "/dev/gpiochip9").splitlines() == EXPECTED


def test_each_wait_takes_bench_time(start):
    check_waits(output(start(BENCH + PATIENT, *LOCKSTEP, "--outlive-flight"), "/waits"))


def test_a_static_program_with_threads(start):
    bench = start(BENCH + PATIENT, *LOCKSTEP, "--outlive-flight")
    assert output(bench, "/threads", "5") == "20.0 degC, 5 heartbeats\n"
