"""The Python package's clients."""

import subprocess
import sys

import pytest
from harness import ROOT, TIMEOUT, wait_until
from wire import WHEEL

from flatbridge import BenchStoppedError, Clock, CommandError, Control, FlatbridgeError, Gpio, I2c, NoAnswerError, Spi

pytestmark = pytest.mark.quick

PORTS = """
[ports]
spi = { kind = "spi" }
i2c = { kind = "i2c" }
arm = { kind = "gpio", direction = "in" }
pps = { kind = "gpio", direction = "out", signal = "clock.pps" }
[units]
on_spi = { model = "rm3100", port = "spi" }
on_i2c = { model = "rm3100", port = "i2c" }
clock = { model = "timing-source" }
"""


def test_control(start):
    bench = start(WHEEL, "--paused")
    with Control(bench.folder) as control:
        control.set("plant.rate.x", "90 deg/s")
        assert control.step(250) == 0.25
        assert control.get("plant.rate") == pytest.approx([1.5707963, 0, 0])
        fault = control.add_fault("wheel.speed bias value=3")
        assert (control.get("wheel.speed"), control.get("wheel.speed", reported=True)) == (0, 3)
        control.clear_fault(fault)
        assert control.swap("wheel", "off")["mode"] == "off"
        for sample in control.stream("watch wheel.powered 100Hz"):
            assert (sample, control.status()["ticks"]) == ({"time": 0.25, "wheel.powered": False}, 250)
            break
        for line, is_usage in [("get nothing", False), ("stauts", True), ("status\npause", True)]:
            with pytest.raises(CommandError) as refusal:
                control.command(line)
            assert refusal.value.is_usage == is_usage
        assert control.resume() >= 0.25
        assert bench.stop() == 0
        with pytest.raises(BenchStoppedError):
            control.status()


def test_ports(start):
    bench = start(PORTS, "--paused")
    with Spi(bench.folder, "spi") as spi, I2c(bench.folder, "i2c") as i2c, Gpio(bench.folder, "pps") as pps:
        assert pps.next_edge().time == 0
        bench.json("step", 1050)
        assert (True, 1.0) in iter(pps.next_edge, None)
        assert spi.transfer(b"\xb6\x00")[1:] == i2c.write_read(0x20, b"\x36", 1) == b"\x22"
        i2c.write(0x20, b"\x04")
        assert i2c.read(0x20, 2) == b"\x00\xc8"
        with pytest.raises(NoAnswerError):
            i2c.read(0x21, 1)
    with Gpio(bench.folder, "arm") as arm:
        arm.drive(True)
        wait_until(lambda: bench.get("port.arm"))


def test_without_lockstep_the_clock_sleeps(start):
    with Clock(start(WHEEL).folder) as clock:
        clock.sleep(0.05)
        assert (clock.is_lockstep, clock.now >= 0.05) == (False, True)


def test_the_package_installs_with_its_types(tmp_path):
    subprocess.run([sys.executable, "-m", "flit_core.wheel", "--outdir", tmp_path, ROOT / "host/python"], check=True)
    wheel = next(tmp_path.glob("flatbridge-*-py3-none-any.whl"))
    program = "import flatbridge, importlib.resources as r; assert (r.files(flatbridge) / 'py.typed').is_file()"
    subprocess.run([sys.executable, "-S", "-c", program], env={"PYTHONPATH": str(wheel)}, check=True)


def test_the_manuals_example_runs(start, monkeypatch, capsys):
    page = (ROOT / "docs/python.md").read_text()
    text, program = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ["toml", "python"])
    bench = start(text, "--lockstep", "flight", "--speed", "max")
    monkeypatch.chdir(bench.folder.parent)
    exec(program, {})
    assert len(capsys.readouterr().out.splitlines()) == 100
    assert bench.process.wait(TIMEOUT) == 0


def test_a_wrong_port_is_not_taken_for_a_stopped_bench(start):
    bench = start('ports.sensors.kind = "i2c"\nports.radio.kind = "uart"')
    for name in ("sensor", "radio"):
        with pytest.raises(FlatbridgeError, match=f"port `{name}`; its sockets are: sensors"):
            I2c(bench.folder, name)
