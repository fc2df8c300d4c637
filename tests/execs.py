"""What the tests of `exec` share, on the desk and in the lab."""

from harness import ROOT

SOURCES = ROOT / "tests/exec"

BENCH = """
[bench]
tick = "100 Hz"
[ports.i2c]
kind = "i2c"
appears_as = "/dev/i2c-1"
[ports.bus]
kind = "can"
appears_as = "can0"
[ports.quiet]
kind = "uart"
appears_as = "/dev/ttyS7"
[units.thermometer]
model = "tmp112"
port = "i2c"
noise = 0
[units.wheel]
model = "canopen-wheel"
port = "bus"
"""
LOCKSTEP = "--lockstep", "flight", "--speed", "max"

# What waits.c asks for: each wait's result and error, and its seconds. Only a spin may overshoot, by a few steps.
WAITS = """
nanosleep 0 - 1.5, absolute 0 - 2, poll 0 - 0.25, select 0 - 0.125, select-set 0 - 0, epoll 0 - 0.75, condition 1 - 4,
semaphore -1 ETIMEDOUT 5, socket -1 EAGAIN 3, can -1 EAGAIN 3, vtime 0 - 0.7, woken 1 - 2, date-set 0 - 1,
timerfd 1 - 0.5, timerfd-behind 4 - 2, interrupted -1 EINTR 3, left 7 - 0, sigtimedwait -1 EAGAIN 1,
posix-timer 1 - 0.5, ignored-signal 0 - 3, spin-on-clock 0 - 0.675, spin-on-yield 1 - 0.1
"""


def check_waits(output):
    got, wanted = [line.split() for line in output.splitlines()], [entry.split() for entry in WAITS.split(",")]
    assert [line[:3] for line in got] == [entry[:3] for entry in wanted]
    for (name, _, _, seconds), (*_, asked) in zip(got, wanted, strict=True):
        assert 0 <= float(seconds) - float(asked) <= 0.003 * name.startswith("spin"), (name, seconds)


def conformance_bench():
    return (SOURCES / "conformance.toml").read_text().replace("eeprom.toml", str(SOURCES / "eeprom.toml"))
