"""Recordings of the arm64 binary. They leave on a serial line, for `tests/run` to replay on the machine outside."""

import io
import tarfile

import can
import pytest
import serial
from guest import LAB, line, sh
from harness import ROOT, TIMEOUT, flatbridge, wait_until
from wire import INIT, Csp, command_wheel, exchange, read_file

WIRED = f"""{LAB}
[ports]
wheels = {{ kind = "uart", connector = "uart_a" }}
bus = {{ kind = "can", device = "vcan0", max_age = "60 s" }}
sensors = {{ kind = "i2c", connector = "i2c_a", poll = "20 ms" }}
{line("switch", "a", "in")}
[units]
wheel = {{ model = "nsp-wheel", port = "wheels", power = "switch" }}
eps = {{ model = "p31u", port = "bus", boot_time = 0 }}
mag = {{ model = "rm3100", port = "sensors" }}
"""


def test_recordings_of_real_wires_and_of_a_whole_cubesat(start, vcan, lines):
    wired = start(WIRED)
    lines[0].pull(1)
    wait_until(lambda: wired.json("units")["wheel"]["state"] == "running")
    port = wired.keep(serial.Serial("/dev/ttyS1", 115200, timeout=TIMEOUT))
    exchange(port, INIT)
    command_wheel(port, 0x03, 100)
    wired.json("fault add wheel.speed noise value=1")
    sh("i2ctransfer -y 10 w2@0x20 1 0x79")
    wait_until(lambda: read_file(port, 0x15) > 20)
    assert Csp(wired.keep(can.Bus(interface="socketcan", channel=vcan)), 1).ask(1, b"lab") == b"lab"
    wired.json("swap", "eps", "off")

    whole = start((ROOT / "config/full.toml").read_text(), "--paused")
    whole.json("wait", "1")
    for output in range(6):
        whole.json("set", f"eps.out{output}", "on")
    whole.json("wait", "60")

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, bench in {"wired": wired, "whole": whole}.items():
            assert (bench.json("status")["heap_calls"], bench.stop()) == (0, 0)
            tar.add(bench.folder / "run0001-001.mcap", f"{name}.mcap")
    with serial.Serial("/dev/ttyS3", 115200) as outside:
        outside.write(archive.getvalue())
        outside.flush()


@pytest.fixture
def small_disk(tmp_path):
    sh(f"mount -t tmpfs -o size=2m none {tmp_path}")
    yield tmp_path
    sh(f"umount -l {tmp_path}")


def test_a_full_disk(small_disk, start):
    bench = start(LAB + "[plant]\nrate = [1, 2, 3]")
    wait_until(lambda: "no divergence" in flatbridge("replay", bench.folder).stdout and bench.time() > 2)
    sh(f"cat /dev/zero >{small_disk}/filler || true")
    wait_until(lambda: "NOT RECORDING: the disk is nearly full" in bench.ctl("status").stdout)
    assert "No space left" in bench.ctl("save", "a").stderr
    bench.json("wait", "0.5")
    (small_disk / "filler").unlink()
    wait_until(lambda: bench.json("status")["recording"]["problem"] is None)
    shown = flatbridge("replay", bench.folder).stdout
    assert ("nothing was recorded from" in shown, shown.endswith("no divergence\n")) == (True, True)
