"""`flatbridge timing`."""

import json
import os
import select
import subprocess

import pytest
from harness import BINARY, CUBESAT, TIMEOUT, flatbridge

LENIENT = "\n[budget]\noverruns = 1000000\n"


def time(folder, text, *arguments):
    (folder / "bench.toml").write_text(text)
    return flatbridge("timing", folder, "--for", "500ms", *arguments)


def two_ports(devices):
    return "".join(
        f'ports.{name} = {{ kind = "uart", device = "{tty}" }}\n' for name, tty in zip("ab", devices, strict=True)
    )


def test_it_meters_every_unit_though_none_is_switched_on(tmp_path):
    result = time(tmp_path, CUBESAT + LENIENT, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["budget"]["verdict"]) == (0, "met")
    assert 0 < report["timing"]["tick_lateness"]["p50"] <= report["budget"]["lateness_max"]
    assert [report["units"][name]["calls_per_second"] for name in ("wheel_x", "imu")] == [1000, 1125]
    assert all(unit["share_of_core"] > 0 for unit in report["units"].values())


def test_a_missed_budget_fails(tmp_path):
    result = time(tmp_path, CUBESAT + LENIENT + 'lateness = "1 ns"')
    assert (result.returncode, "budget: missed: the latest tick" in result.stdout) == (1, True)


def test_a_loopback_crosses_the_wire_both_ways(tmp_path, tty):
    ends, devices = zip(tty(), tty(), strict=True)
    (tmp_path / "bench.toml").write_text(two_ports(devices) + LENIENT)
    held, carried = [os.open(device, os.O_RDWR | os.O_NOCTTY) for device in devices], [0, 0]
    command = [BINARY, "timing", tmp_path, "--for", "200ms", "--loopback", "a", "b", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while (ready := select.select([*ends, process.stdout], [], [], TIMEOUT)[0][0]) in ends:
            carried[ends.index(ready)] += ends[1 - ends.index(ready)].write(ready.read(100))
        trips = json.load(process.stdout)["loopback"]
    assert (carried, trips["wire_time"]) == ([8 * trips["count"]] * 2, pytest.approx(160 / 115200, rel=1e-4))
    assert 0 < trips["p50"] <= trips["p99"] <= trips["max"]
    list(map(os.close, held))


@pytest.mark.parametrize(("far", "expected"), [("b", "did not arrive"), ("a", "two ports"), ("c", "no real UART")])
def test_a_loopback_that_is_none(tmp_path, tty, far, expected):
    assert expected in time(tmp_path, two_ports([tty()[1], tty()[1]]), "--loopback", "a", far).stderr
