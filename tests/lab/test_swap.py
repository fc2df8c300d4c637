"""A second flatbridge plays the real EPS, on SocketCAN."""

import os
import re

import can
import pytest
from guest import LAB, sh
from harness import wait_until
from swapping import assert_one_reply_each
from wire import Csp


def can_port(name, device):
    return f'[ports.{name}]\nkind = "can"\ndevice = "{device}"\nmax_age = "60 s"\n'


EPS = '[units.eps]\nmodel = "p31u"\nport = "bus"\nboot_time = 0\n'


@pytest.fixture
def vxcan():
    sh("ip link add near type vxcan peer name far && ip link set near up && ip link set far up")
    yield
    sh("ip link delete near")


def swap_under_polling(bench, real, interface):
    client = Csp(bench.keep(can.Bus(interface="socketcan", channel=interface)), 1)

    def ask(tag):
        assert client.ask(1, tag + bytes(8)) == tag + bytes(8)

    try:
        asked = assert_one_reply_each(bench, "eps", ask)
    finally:
        # pytest shows this on a failure. It says who answered how often.
        for each in (bench, real):
            print(each.ctl("status").stdout, each.json("units"))
    assert 400 < real.counters("bus")["frames_out"] < asked - 400


def test_a_thousand_swaps_on_a_split_bus(start, vcan, vxcan):
    real = start(LAB + can_port("bus", "far") + EPS).booted()
    settings = 'real_port = "real"\nreal_timeout = "20 s"\nmode = "real"'
    bench = start(LAB + can_port("bus", vcan) + can_port("real", "near") + EPS + settings)
    swap_under_polling(bench, real, vcan)


def place_jumper_interrupts(cpu, priority):
    """An edge reaches its reader through these kernel threads."""
    (irq,) = re.findall(r"(?m)^ *(\d+):.* jumper .*flatbridge", sh("cat /proc/interrupts"))
    threads = [int(path.split("/")[2]) for path in sh(f"grep -ls '^irq/{irq}-' /proc/[0-9]*/comm || true").split()]
    assert threads
    for thread in threads:
        os.sched_setaffinity(thread, {cpu})
        os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(priority))


def test_a_thousand_swaps_on_a_shared_bus(start, vcan):
    rail = '[ports.rail]\nkind = "gpio"\ndirection = "{}"\ndevice = "jumper:{}"\n'
    # Hardware loses its power at once. So that the stand-in does too, it preempts the bridge on the bridge's own core.
    pinned = LAB + "[realtime]\ncpu = 1\npriority = {}\n"
    real = start(pinned.format(70) + can_port("bus", vcan) + rail.format("in", 1) + EPS + 'power = "rail"')
    # A real unit that is slower than this is answered for as well, and a busy host can stall the emulator for 150 ms.
    settings = 'real_power = "rail"\nreal_timeout = "400 ms"\nmode = "real"'
    bench = start(pinned.format(60) + can_port("bus", vcan) + rail.format("out", 0) + EPS + settings)
    wait_until(lambda: real.json("units")["eps"]["state"] == "running")
    # On the other core, a stall of that one would keep the stand-in powered past the bridge's break.
    place_jumper_interrupts(cpu=1, priority=80)
    swap_under_polling(bench, real, vcan)
