import json
import time

import pytest
import serial
from guest import LAB
from harness import TIMEOUT, flatbridge
from wire import PING, PING_REPLY, WHEEL, exchange


@pytest.mark.parametrize("step", [86_400, -86_400])
def test_a_step_in_the_wall_clock_changes_nothing(start, step):
    # The lab has no real-time clock, so start from a known date.
    time.clock_settime(time.CLOCK_REALTIME, 1e9)
    began = time.monotonic()
    bench = start(LAB + WHEEL.replace('"uart"', '"uart"\nconnector = "uart_a"')).booted()
    port = bench.keep(serial.Serial("/dev/ttyS1", 115200, timeout=TIMEOUT))
    time.clock_settime(time.CLOCK_REALTIME, time.time() + step)
    bench.let_pass(0.5)
    assert exchange(port, PING) == PING_REPLY
    assert bench.time() < time.monotonic() - began
    assert bench.stop() == 0
    assert flatbridge("replay", bench.folder).returncode == 0


@pytest.mark.parametrize(("kind", "devices"), [("uart", ["/dev/ttyAMA0", "/dev/ttyS1"]), ("can", ["ctu0", "ctu1"])])
def test_a_loopback(tmp_path, kind, devices):
    ports = "".join(f'[ports.p{end}]\nkind = "{kind}"\ndevice = "{name}"\n' for end, name in enumerate(devices))
    (tmp_path / "bench.toml").write_text(f"{LAB}{ports}[budget]\noverruns = 1000000")
    result = flatbridge("timing", tmp_path, "--for", "1s", "--loopback", "p0", "p1", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["loopback"]["count"] > 0
