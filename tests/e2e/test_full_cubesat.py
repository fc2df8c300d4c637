"""The full example bench, and the manual of its models."""

import math
import re
import subprocess
import sys
import tomllib

import pytest
from harness import ROOT, TIMEOUT, flatbridge
from hosts import EXAMPLES

from flatbridge import Clock, Control, Gpio

FULL = (ROOT / "config/full.toml").read_text()
MODELS = [line.split()[0] for line in flatbridge("models").stdout.split("\n\n")[0].splitlines()[1:]]


def test_it_has_every_model_but_the_parts_the_radios_and_those_of_a_larger_spacecraft():
    larger = {name for name in MODELS if name.startswith("pci-")} | {"propulsion-terminal"}
    parts = {path.stem for path in (ROOT / "models/parts").glob("*.toml")}
    parts |= {"sd-card", "load-switch", "flight-computer", "tap"}
    wanted = set(MODELS) - larger - parts - {"sx1262", "sx1276", "trxvu", "ground-station"}
    assert {unit["model"] for unit in tomllib.loads(FULL)["units"].values()} | {"spacecraft"} == wanted


def test_the_example_flies_from_a_tumble_to_the_sun(start):
    bench = start(FULL.replace("with = []", 'with = ["flight"]\nwhen_lost = "wait"'), "--speed", "max")
    command = [sys.executable, EXAMPLES / "cubesat/flight.py", bench.folder]
    with Control(bench.folder) as control, subprocess.Popen(command, stdout=subprocess.PIPE) as flight:
        # The verdict rests on the plant's truth, at fixed bench times.
        watched = ["plant", "eps.battery.charge", "wheel_x.powered"]
        truth = [control.step(1000) and control.signals(*watched) for _ in range(170)]
        control.resume()
        said = flight.stdout.read().decode()
    assert flight.returncode == 0

    def size(sample, name):
        return math.hypot(*(sample[f"plant.{name}.{axis}"] for axis in "xyz"))

    magnetic = [sample for sample in truth if not sample["wheel_x.powered"]]
    assert math.degrees(size(magnetic[0], "rate")) > 6 > 1 > math.degrees(size(magnetic[-1], "rate"))
    pointing = truth[len(magnetic) + 3 :]
    assert len(re.findall("1+", "".join(str(int(sample["plant.eclipse"])) for sample in truth))) == 3
    errors = [math.degrees(math.acos(sample["plant.sun.x"])) for sample in pointing]
    print(f"off the Sun by at most {max(errors):.1f} deg")
    assert (len(errors) > 120, max(errors) < 2) == (True, True)
    assert max(size(sample, "wheel_momentum") for sample in pointing) < 0.003
    assert min(sample["eps.battery.charge"] for sample in truth) > 0.8

    assert "by the stars, in eclipse" in said
    assert (bench.json("status")["heap_calls"], bench.stop()) == (0, 0)
    logged = (bench.folder / "flash.bin").read_bytes().rstrip(b"\xff").decode()
    assert [line.rstrip() for line in logged.splitlines()] == said.splitlines()


def test_the_thruster_fires_twice_within_one_tick(start):
    bench = start(FULL.replace("outputs_safe = [3]", "outputs_on = [2]"), "--lockstep", "flight", "--speed", "max")
    with Clock(bench.folder) as clock, Gpio(bench.folder, "valve") as valve, Control(bench.folder) as control:
        clock.sleep(0.51)
        for level, seconds in [(True, 0.0123), (False, 0.01), (True, 0.0004), (False, 0.2)]:
            valve.drive(level)
            clock.sleep(seconds)
        impulse = 1.2345e-6 * 1e5 * 0.2 * 0.0127
        assert control.get("plant.impulse") == pytest.approx([0, 0, impulse], rel=1e-9)
        assert control.get("tank.pressure") == pytest.approx(1e5 * (0.2 - impulse / 300), rel=1e-12)

        for fault, level, share in [("stuck_open", False, 1), ("stuck_closed", True, 0), ("leak", False, 0.01)]:
            number = control.add_fault(f"thruster {fault}")
            valve.drive(level)
            clock.sleep(0.3)
            assert control.get("thruster.thrust") == pytest.approx(share * 1.2345e-6 * control.get("tank.pressure"))
            control.clear_fault(number)
    assert bench.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("model", MODELS)
def test_each_page_has_the_models_own_tables(model):
    page = (ROOT / f"docs/models/{model}.md").read_text()
    assert page.endswith(flatbridge("models", model, "--markdown").stdout), "run docs/models/update"
