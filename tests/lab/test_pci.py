import subprocess
from pathlib import Path

import can
import pytest
from guest import LAB
from harness import ROOT, TIMEOUT
from mil1553 import Controller

BENCH = (ROOT / "config/pci.toml").read_text().replace('"devices/', f'"{ROOT}/config/devices/')
BENCH = BENCH.replace("[bench]\n", LAB).replace('"250 Hz"', '"125 Hz"') + "[record]\nenabled = false\n"


@pytest.mark.parametrize("flight_role", ["controller", "target"])
def test_the_example_flies_over_spidev_and_gpio(start, flight_role):
    # The jumpers lead from an even line to the next.
    role, connector, device, direction, ours, theirs = {
        "controller": ("target", "spi_a", "/dev/spidev10.0", "out", 2, 3),
        "target": ("controller", "spi_b", "/dev/spidev11.0", "in", 3, 2),
    }[flight_role]
    port = f'connector = "{connector}"\nrole = "{role}"\nready = "ready"\ninterrupt = "irq"\nguard = "4 ms"\n'
    port += f'[ports.ready]\nkind = "gpio"\ndirection = "{direction}"\ndevice = "jumper:{ours}"\n'
    port += '[ports.irq]\nkind = "gpio"\ndirection = "out"\ndevice = "jumper:4"\n'
    bench = start(BENCH.replace('kind = "pci"\n', f'kind = "pci"\n{port}'))
    chip = next(chip for chip in Path("/sys/bus/gpio/devices").iterdir() if "gpio-sim" not in str(chip.resolve()))
    command = ["/flight", "4", flight_role, device, f"/dev/{chip.name}", str(theirs), "5"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT, check=True).stdout
    assert all(part in output for part in ["frame 1: fired on bus A", "frame 2: fired on bus B", "done: 2 pulses"]), (
        output
    )
    assert bench.get("thruster.impulse") == pytest.approx(2 * 0.02 * 0.12345, rel=1e-3)


@pytest.mark.parametrize("is_fd", [False, True])
def test_1553_on_socketcan(start, vcan, is_fd):
    port = f'[ports.a]\nkind = "can"\ndevice = "{vcan}"\nmax_age = "60 s"\n' + "data_bitrate = 2e6\n" * is_fd
    bench = start(LAB + port + '[units.rt]\nmodel = "propulsion-terminal"\nport = "a"').booted()
    Controller(bench.keep(can.Bus(interface="socketcan", channel=vcan, fd=is_fd)), 0, is_fd).loop_back(5)
