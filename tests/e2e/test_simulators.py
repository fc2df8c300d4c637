"""Real simulators as the plant."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BINARY, CUBESAT, ROOT, TIMEOUT, flatbridge, wait_until
from hosts import ANY_PORT, EXAMPLES, Host, Relay, flight_computer, python_host, tumble

from flatbridge import FlatbridgeError
from flatbridge.fmi import Fmu

BASILISK = ["-m", "flatbridge.basilisk"]
MAP = EXAMPLES / "fmu/map.toml"
# The demo's wheels end up with all of the body's momentum, if the plant conserves it.
MOMENTUM = math.radians(math.hypot(0.05 * 10, 0.04 * 8, 0.02 * 14))


def build_fmu(tool, source, folder):
    subprocess.run([sys.executable, "-m", tool, "build", "-f", source, "-d", folder], check=True)
    return next(folder.glob("*.fmu"))


@pytest.fixture(scope="module")
def fmu(tmp_path_factory):
    return build_fmu("pythonfmu", EXAMPLES / "fmu/rigid_body.py", tmp_path_factory.mktemp("fmu"))


@pytest.fixture(params=["basilisk", "fmu"])
def simulator(request, fmu):
    return BASILISK if request.param == "basilisk" else ["-m", "flatbridge.fmi", fmu, MAP]


def test_the_demo_stops_the_tumble(closing, simulator):
    host = closing(Host(*python_host(*simulator, "--benches", 1)))
    demo = flatbridge("demo", "--fast", "--host", host.address)
    assert demo.returncode == 0, demo.stderr
    ticks = int(demo.stdout.split("timing:")[1].split()[0])
    assert f"host:      {ticks // 10} packets of truth" in demo.stdout
    rpm = [float(word) for word in demo.stdout.split("wheels ")[-2].split()[:3]]
    assert math.hypot(*rpm) * math.tau / 60 * 5e-5 == pytest.approx(MOMENTUM, rel=0.01)
    assert host.process.wait(TIMEOUT) == 0


def test_the_loop_converges_in_real_time_through_loss_and_reordering(start, closing):
    relay = closing(Relay(closing(Host(*python_host(*BASILISK))).address))
    bench = start(CUBESAT + "[host]\nwhen_quiet = 'hold'", "--host", relay.address)
    wait_until(lambda: bench.get("host.state") == "connected")
    with flight_computer(bench) as computer:
        try:
            wait_until(lambda: tumble(bench) < 0.1)
            stored = bench.json("get", "plant.wheel_momentum").values()
        finally:
            computer.kill()
    link = bench.json("get", "host")
    assert math.hypot(*stored) == pytest.approx(MOMENTUM, rel=0.01)
    assert link["host.lost"] > 0.15 * link["host.received"]
    assert (link["host.stale"] > 0, link["host.loss"] > 0.05, link["host.rejected"]) == (True, True, 0)


@pytest.mark.parametrize("policy", ["hold", "plant"])
def test_a_host_can_be_killed_and_restarted_and_no_tick_is_lost(start, closing, fmu, policy):
    command = ["-m", "flatbridge.fmi", fmu, MAP]
    host = closing(Host(*python_host(*command)))
    bench = start(CUBESAT + f"[host]\nwhen_quiet = '{policy}'", "--host", host.address)
    wait_until(lambda: bench.get("host.received") > 20)
    host.close()
    wait_until(lambda: bench.get("host.state") == "quiet")
    before = bench.json("get", "plant.rate")
    bench.let_pass(0.3)
    assert (bench.json("get", "plant.rate") == before) == (policy == "hold")

    closing(Host(*python_host(*command, address=host.address)))
    wait_until(lambda: bench.get("host.restarts") == 1)
    status = bench.json("status")
    assert (status["host"], status["ticks"]) == ("connected", round(status["time"] * 1e9) // 10**6)
    x, y, z = bench.json("get", "plant.rate").values()
    assert math.hypot(0.05 * x, 0.04 * y, 0.02 * z) == pytest.approx(MOMENTUM, rel=0.01)


def test_a_restarted_bridge_gets_a_fresh_plant(start, closing, fmu):
    host = closing(Host(*python_host("-m", "flatbridge.fmi", fmu, MAP)))
    rates = []
    for _ in range(2):
        bench = start(CUBESAT, "--paused", "--lockstep", "host", "--host", host.address)
        bench.json("step", 500)
        rates.append(bench.json("get", "plant.rate", "host.received"))
        bench.close()
    assert (rates[0], rates[0]["host.received"]) == (rates[1], 50)


def test_the_basilisk_example_adds_drag(start, closing):
    text = (ROOT / "config/orbit.toml").read_text() + "[host]\nrate = '1 Hz'\nin = ['plant.position', 'plant.velocity']"
    energies = []
    for program in [BASILISK, [EXAMPLES / "basilisk_drag.py"]]:
        host = closing(Host(*python_host(*program)))
        bench = start(text, "--paused", "--lockstep", "host", "--host", host.address)
        bench.json("step", 6001)
        speed, radius = (math.hypot(*bench.json("get", name).values()) for name in ["plant.velocity", "plant.position"])
        energies.append(speed**2 / 2 - 3.986004415e14 / radius)
    assert energies[0] - energies[1] == pytest.approx(0.5 * 1e-12 * speed**3 * 2.2 * 0.03 / 4 * 60, rel=0.02)


def test_the_nexosim_example_exchanges_signals(start, closing):
    host = closing(Host(Path(BINARY).with_name("flatbridge-nexosim-example"), ANY_PORT))
    bench = start((EXAMPLES / "nexosim/bench.toml").read_text(), "--paused", "--lockstep=host", "--host", host.address)
    bench.json("step", 30001)
    assert bench.get("imu.temperature") == pytest.approx(20 + 8 * 1.5 * (1 - 1 / math.e))
    assert (bench.stop(), host.process.wait(TIMEOUT)) == (0, 0)


FMI3 = """
import numpy as np
from pythonfmu3 import Boolean, Dimension, Fmi3Causality, Fmi3Slave, Fmi3Variability, Float64

class Spinner(Fmi3Slave):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.time, self.gain, self.dark, self.push, self.spin = 0.0, 0.0, False, np.zeros(3), np.zeros(3)
        three = {"dimensions": [Dimension(start="3")]}
        self.register_variable(Float64("time", causality=Fmi3Causality.independent))
        self.register_variable(Float64("gain", causality=Fmi3Causality.parameter, variability=Fmi3Variability.fixed))
        self.register_variable(Float64("push", causality=Fmi3Causality.input, setter=self.take_push, **three))
        self.register_variable(Float64("spin", causality=Fmi3Causality.output, **three))
        self.register_variable(Boolean("dark", causality=Fmi3Causality.output, variability=Fmi3Variability.discrete))

    def take_push(self, values):
        self.push = np.array(values)

    def do_step(self, now, step):
        self.spin, self.dark = self.spin + self.gain * self.push * step, now > 0.5
        return True
"""
FMI3_MAP = """
[START]
gain = 2
[inputs]
push = ["plant.disturbance.x", "plant.disturbance.y", "Plant.Disturbance.Z"]
[outputs]
spin = { signal = ["plant.rate.x", "plant.rate.y", "plant.rate.z"], scale = 10 }
dark = "plant.eclipse"
"""


def test_fmi_3_with_arrays_flags_scales_and_a_fixed_step(start, closing, tmp_path):
    (tmp_path / "spinner.py").write_text(FMI3)
    (tmp_path / "map.toml").write_text(FMI3_MAP, encoding="utf-16", newline="\r\n")
    fmu = build_fmu("pythonfmu3", tmp_path / "spinner.py", tmp_path)
    host = closing(Host(*python_host("-m", "flatbridge.fmi", fmu, tmp_path / "map.toml", "--step", 0.004)))
    text = "[plant]\ndisturbance = [1, 2, 3]\n[host]\nout = 'plant.disturbance'\nin = ['plant.rate', 'plant.eclipse']"
    bench = start(text, "--paused", "--lockstep", "host", "--host", host.address)
    bench.json("step", 1001)
    assert list(bench.json("get", "plant.rate", "plant.eclipse").values()) == pytest.approx([0.2, 0.4, 0.6, True])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[outputs]\nw_x = "a"\nww_y = "b"', "map.toml:3: the FMU has no numeric variable `ww_y`; did you mean `w_y`"),
        ('[outputs]\nw_x = ["a", "b"]', "map.toml:2: `w_x` has 1 values, not 2"),
        ('[outputs]\nw_x = { signal = "a", rate = true }', "`rate` means nothing here"),
        ('[outputs]\nw_x = { signal = "a", scale = 0 }', "a number other than 0"),
        ("[outputs]\nw_x = 1", "names no signal"),
        ('\n[output]\nw_x = "a"', "map.toml:2: `output` is not a table of the map; did you mean `outputs`"),
        ("format = 2", "upgrade flatbridge"),
        ("[outputs]\nw_x = a", "line 2"),
        ("", "add an .outputs. table"),
    ],
)
def test_mistakes_in_a_map_are_named(fmu, tmp_path, text, message):
    (tmp_path / "map.toml").write_text(text)
    with pytest.raises(FlatbridgeError, match=message):
        Fmu(fmu, tmp_path / "map.toml")


def test_one_benchs_mistake_does_not_stop_the_host(start, closing, capfd):
    host = closing(Host(*python_host(*BASILISK)))
    start("[host]\nin = 'plant.position'", "--host", host.address)
    wait_until(lambda: "wants plant.position.x" in capfd.readouterr().err)
    text = "[bench]\ntick = 64\n[plant]\ninertia = [2, 2, 2]\ndisturbance = [0.5, 0, 0]\n[lockstep]\nslice = 64"
    bench = start(text, "--paused", "--lockstep", "host", "--host", host.address)
    bench.json("step", 4)
    assert bench.get("plant.rate.x") == pytest.approx(0.25 * 3 / 64)


STOPPER = """
import numpy as np
from pythonfmu3 import Dimension, Float64, Fmi3Causality, Fmi3Slave, Fmi3Status, Fmi3StepResult, Fmi3Variability, UInt64

class Stopper(Fmi3Slave):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.time, self.count, self.reached = 0.0, 1, np.zeros(1)
        structural = {"causality": Fmi3Causality.structuralParameter, "variability": Fmi3Variability.tunable}
        self.register_variable(Float64("time", causality=Fmi3Causality.independent))
        self.register_variable(UInt64("count", start=1, setter=self.resize, **structural))
        sized = [Dimension(valueReference="1")]
        self.register_variable(Float64("reached", causality=Fmi3Causality.output, dimensions=sized))

    def resize(self, count):
        self.count, self.reached = count, np.zeros(count)

    def do_step(self, now, step):
        self.reached[:] = now + step
        return Fmi3StepResult(status=Fmi3Status.ok, terminateSimulation=now + step > 0.495)
"""


def test_an_fmu_is_sized_by_its_structural_parameter_and_stops_when_it_asks(start, closing, tmp_path, capfd):
    (tmp_path / "stopper.py").write_text(STOPPER)
    (tmp_path / "map.toml").write_text('[start]\ncount = 2\n[outputs]\nreached = ["plant.rate.x", "plant.rate.y"]')
    fmu = build_fmu("pythonfmu3", tmp_path / "stopper.py", tmp_path)
    host = closing(Host(*python_host("-m", "flatbridge.fmi", fmu, tmp_path / "map.toml", "--benches", 1)))
    text = "[host]\nin = ['plant.rate.x', 'plant.rate.y']\nwhen_quiet = 'hold'\n[lockstep]\nwith = ['host']\n"
    bench = start(text + "patience = '5 s'", "--paused", "--host", host.address)
    bench.json("step", 1000)
    assert list(bench.json("get", "plant.rate.x", "plant.rate.y").values()) == pytest.approx([0.49, 0.49])
    assert host.process.wait(TIMEOUT) == 1
    assert "the FMU has asked to stop, at 0.5 s" in capfd.readouterr().err


def test_basilisk_follows_the_benchs_gravity_gradient_and_inertia(start, closing):
    host, rates = closing(Host(*python_host(*BASILISK))), {}
    body = "[plant]\naltitude = '400 km'\ntrue_anomaly = '45 deg'\ninertia = [0.05, 0.04, 0.02]\n"
    for is_on in "true", "false":
        bench = start(f"{body}gravity_gradient = {is_on}", "--paused", "--lockstep", "host", "--host", host.address)
        bench.json("step", 1001)
        rates[is_on] = bench.get("plant.rate.z")
    assert (abs(rates["true"]) > 1e-7, abs(rates["false"]) < 1e-15) == (True, True)
    bench.json("set", "plant.inertia.zz", 0.04)
    bench.json("set", "plant.disturbance.z", 0.004)
    bench.json("step", 1000)
    assert bench.get("plant.rate.z") == pytest.approx(0.1, rel=0.02)
