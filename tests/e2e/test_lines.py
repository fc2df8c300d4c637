"""Virtual GPIO, and the lines that serve other ports."""

import pytest
from harness import CUBESAT, wait_until
from wire import PING, PING_REPLY, WHEEL, exchange

CLOCK = '[units.clock]\nmodel = "timing-source"\n'


def line(name, direction, settings=""):
    return f'[ports.{name}]\nkind = "gpio"\ndirection = "{direction}"\n{settings}\n'


def follow(bench, port):
    """Each level of an output line, with its time in nanoseconds."""
    rows = bench.keep(bench.socket(f"ports/{port}").makefile())
    return ((level, int(time)) for level, time in map(str.split, rows))


def test_the_interrupt_line_and_the_pps_are_exact(start):
    wires = line("irq", "out", 'signal = "clock.tick"') + line("pps", "out", 'signal = "clock.pps"\nactive_low = true')
    bench = start('[bench]\noverrun = "skip"\n' + CLOCK + wires)
    for port, active, period, width in [("irq", "1", 15_625_000, 1_000_000), ("pps", "0", 10**9, 10**8)]:
        edges = follow(bench, port)
        rise = next(time for level, time in edges if level == active)
        assert rise % period == 0
        assert [next(edges)[1] - rise for _ in range(3)] == [width, period, period + width]


def test_a_unit_takes_its_power_from_a_line(start):
    bench = start(line("rail", "in") + WHEEL + 'power = "port.rail"')
    rail = bench.socket("ports/rail")
    assert bench.get("wheel.powered") is False
    rail.sendall(b"1\n")
    wait_until(lambda: bench.get("wheel.powered"))
    assert exchange(bench.booted().serial("wheels"), PING) == PING_REPLY
    bench.json("set", "port.rail", "off")
    assert bench.get("wheel.powered") is False


def test_no_edge_is_lost_and_junk_is_counted(start):
    bench = start(line("pulses", "in"))
    bench.socket("ports/pulses").sendall(b"10" * 2000 + b"?\r\n")
    wait_until(lambda: (bench.counters("pulses")["frames_in"], bench.counters("pulses")["errors"]) == (4000, 1))


def test_a_signal_follows_a_line(start):
    bench = start(CUBESAT + line("deploy", "in", 'drives = "eps.out5"\nactive_low = true\nbias = "pull-up"')).booted()
    switch = bench.socket("ports/deploy")
    for level, expected in [(b"0", True), (b"z", False)]:
        switch.sendall(level)
        wait_until(lambda expected=expected: bench.get("eps.out5") == expected)


def test_a_pulse_open_drain_and_the_safe_state(start):
    bench = start(line("fire", "out", 'pulse = "20 ms"\nopen_drain = true\nactive_low = true\nsafe = "active"'))
    edges = follow(bench, "fire")
    assert next(edges)[0] == "z"
    bench.json("set", "port.fire", "on")
    (low, began), (released, ended) = next(edges), next(edges)
    assert (low, released, ended - began) == ("0", "z", 20_000_000)
    bench.process.terminate()
    assert [level for level, _ in edges] == ["0"]
    assert bench.process.wait() == 0


def test_a_port_drives_only_while_both_sides_have_power(start):
    port = WHEEL.replace('"uart"', '"uart"\nsense = "obc"\nenable = "driver"') + 'power = "port.rail"\n'
    bench = start(port + line("obc", "in") + line("rail", "in") + line("driver", "out"))
    enable, wheel = follow(bench, "driver"), bench.serial("wheels")
    assert next(enable)[0] == "0"
    bench.json("set", "port.rail", "on")
    bench.booted()
    wheel.write(PING)
    wait_until(lambda: bench.counters("wheels")["muted"] == 7)
    bench.json("set", "port.obc", "on")
    assert next(enable)[0] == "1"
    assert exchange(wheel, PING) == PING_REPLY
    bench.json("set", "port.rail", "off")
    assert next(enable)[0] == "0"


def test_a_tachometers_frequency_is_a_signal(start):
    tachometer = '[ports.tacho]\nkind = "pwm"\nsignal = "wheel.speed"\npulses_per_turn = 6\n'
    bench = start(tachometer + WHEEL + 'speed = "-1000 rpm"\ndry_friction = 0\nviscous_friction = 0')
    wait_until(lambda: bench.get("port.tacho.frequency") == pytest.approx(100))
