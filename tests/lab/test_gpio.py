import itertools
import signal
import time
from pathlib import Path

import pytest
from guest import LAB, line, sh
from harness import flatbridge, wait_until
from wire import PING, PING_REPLY, WHEEL, exchange

VIRTUAL_WHEEL = WHEEL.replace('"uart"', '"uart"\nconnector = "virtual"')

# While the bench runs these lines are 1, 0, 0 and 1; their safe states are 0, 1, 1 and released.
OUTPUTS = (
    LAB
    + line("valve", "a", "out", signal='"wheel.powered"')
    + line("inhibit", "b", "out", safe='"active"')
    + line("reset", "c", "out", signal='"wheel.powered"', active_low="true")
    + line("data", "d", "out", signal='"wheel.powered"', safe='"released"', bias='"pull-down"')
    + VIRTUAL_WHEEL
)
RUNNING, SAFE = [1, 0, 0, 1], [0, 1, 1, 0]


def levels(lines):
    return [line.level() for line in lines[:4]]


def test_the_64_hz_line(start, lines):
    bench = start(
        LAB
        + '[units.clock]\nmodel = "timing-source"\ntick_width = "7 ms"\n'
        + line("irq", "a", "out", signal='"clock.tick"')
    )
    samples = iter(lambda: (lines[0].level(), time.monotonic()), None)
    rises = (now[1] for before, now in itertools.pairwise(samples) if now[0] > before[0])
    gaps = sorted(later - earlier for earlier, later in itertools.pairwise(itertools.islice(rises, 129)))
    # The guest's clock is the bridge's clock, and a median shrugs off the emulator's stalls.
    assert gaps[64] == pytest.approx(1 / 64, rel=0.25)

    earliest, counters, latest = bench.time(), bench.counters("irq"), bench.time()
    pulses = counters["frames_out"] // 2 + counters["late"]
    assert int(earliest * 64) - 1 <= pulses <= latest * 64 + counters["late"]


def test_a_unit_follows_its_power_line(start, lines):
    bench = start(LAB + line("rail", "a", "in", active_low="true") + VIRTUAL_WHEEL + 'power = "port.rail"')
    wait_until(lambda: bench.json("units")["wheel"]["state"] == "running")
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    lines[0].pull(1)
    wait_until(lambda: bench.json("units")["wheel"]["state"] == "unpowered")


def test_an_edge_has_the_time_at_which_it_happened(start, lines):
    bench = start(LAB + line("sync", "a", "in"))
    began, before = time.monotonic(), bench.time()
    with bench.frozen():
        lines[0].pull(1)
        latest = before + time.monotonic() - began
        time.sleep(2)
    wait_until(lambda: bench.get("port.sync"))
    assert before < bench.get("port.sync.changed_at") < latest


def test_a_timed_pulse_and_open_drain(start, lines):
    bench = start(
        LAB + line("fire", "a", "out", pulse='"2 s"') + line("alert", "b", "out", open_drain="true", active_low="true")
    )
    with bench.stream("set", "port.fire", "on"):
        wait_until(lines[0].level)
    wait_until(lambda: not lines[0].level())

    # A released line follows the far side's pull, and a driven line does not.
    for pull in (1, 0, 1):
        lines[1].pull(pull)
        assert lines[1].level() == pull
    bench.json("set", "port.alert", "on")
    assert lines[1].level() == 0


def test_an_output_is_released_while_the_flight_computer_is_off(start, lines):
    bench = start(LAB + line("obc", "a", "in") + line("pps", "b", "out", sense='"obc"'))
    bench.json("set", "port.pps", "on")
    assert lines[1].level() == 0
    lines[0].pull(1)
    wait_until(lines[1].level)
    lines[0].pull(0)
    wait_until(lambda: not bench.get("port.pps.active"))
    for pull in (1, 0):
        lines[1].pull(pull)
        assert lines[1].level() == pull


def test_safe_states_after_sigterm(start, lines):
    bench = start(OUTPUTS)
    wait_until(lambda: levels(lines) == RUNNING)
    for each, level in zip(lines, RUNNING[:3], strict=False):
        each.pull(level)
    assert bench.stop() == 0
    assert levels(lines) == SAFE


def test_safe_states_after_sigkill_and_safe(start, lines):
    bench = start(OUTPUTS)
    wait_until(lambda: levels(lines) == RUNNING)
    busy = flatbridge("safe", bench.file)
    assert (busy.returncode, "in use by `flatbridge`" in busy.stderr, levels(lines)) == (1, True, RUNNING)

    # As on a kernel that leaves outputs where they were.
    for each, level in zip(lines, RUNNING, strict=False):
        each.pull(level)
    bench.stop(signal.SIGKILL)
    assert levels(lines) == RUNNING
    bench.file.write_text("edited, and broken, while it ran")
    assert flatbridge("safe", bench.file, "--dir", bench.folder).returncode == 0
    assert levels(lines) == SAFE


def test_a_wheels_speed_drives_a_tachometer(start):
    tachometer = '[ports.tacho]\nkind = "pwm"\nconnector = "pwm_a"\nsignal = "wheel.speed"\npulses_per_turn = 6\n'
    bench = start(LAB + tachometer + VIRTUAL_WHEEL + "dry_friction = 0\nviscous_friction = 0")
    channel = Path("/sys/class/pwm/pwmchip0/pwm0")

    def state():
        return [int((channel / name).read_text()) for name in ("enable", "period", "duty_cycle")]

    bench.json("set", "wheel.speed", "-1000 rpm")
    wait_until(lambda: state() == pytest.approx([1, 10_000_000, 5_000_000], rel=1e-6))
    bench.stop(signal.SIGKILL)
    assert state()[0] == 1
    assert flatbridge("safe", bench.file).returncode == 0
    assert not channel.exists()


def test_board_detection(tmp_path):
    (tmp_path / "bench.toml").write_text(WHEEL.replace('"uart"', '"uart"\nconnector = "uart_a"'))
    assert "no Raspberry Pi" in flatbridge("check", tmp_path, "--board", "auto").stderr
    (tmp_path / "cpuinfo").write_text("Hardware\t: BCM2835\nRevision\t: c03114\n")
    sh(f"mount --bind {tmp_path}/cpuinfo /proc/cpuinfo")
    try:
        assert "on board rpi4" in flatbridge("check", tmp_path, "--board", "auto").stdout
    finally:
        sh("umount /proc/cpuinfo")
