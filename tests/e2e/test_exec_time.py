"""The clock of a program under `exec`."""

import re
import select
import time

import pytest
from execs import BENCH, check_waits
from harness import ROOT, TIMEOUT, read_until, wait_until


def test_each_wait_takes_bench_time(user):
    check_waits(user.output(user.lockstep(BENCH), "waits"))


def test_children_share_the_clock_which_starts_at_the_plants_date(user):
    bench = user.lockstep(BENCH.replace("100 Hz", "1 Hz") + "[plant]\nepoch = 2031-03-04T05:06:07Z\n")
    script = "for i in 1 2 3; do date -u +%FT%T.%N; sleep 1800.25; done; timeout 5 sleep 99 || date -u +%T"
    assert user.shell(bench, script).split() == [
        "2031-03-04T05:06:07.000000000",
        "2031-03-04T05:36:07.250000000",
        "2031-03-04T06:06:07.500000000",
        "06:36:12",
    ]
    assert bench.time() == 5405.75


def test_time_stands_still_while_any_process_works(user):
    bench = user.lockstep(BENCH)
    result = user.exec(bench, "sh", "-c", "for i in $(seq 400); do echo | cat | cat >/dev/null; done; date +%S.%N")
    assert result.stdout == "00.000000000\n", result.stderr
    assert bench.time() == 0


def test_pause_freezes_it_and_step_moves_it(user):
    bench = user.lockstep(BENCH, "--paused")
    program = user.spawn(bench, "sh", "-c", "while true; do date +%S.%1N; sleep 0.1; done")
    wait_until(lambda: "joined" in bench.ctl("events").stdout)
    bench.json("step", "15")
    assert read_until(program.stdout, b"00.1\n") == b"00.0\n00.1\n"
    assert not select.select([program.stdout], [], [], 0.5)[0]
    bench.json("step", "10")
    assert read_until(program.stdout, b"\n") == b"00.2\n"


def test_setting_the_clock_sets_only_the_programs(user):
    bench = user.lockstep(BENCH)
    utc = bench.get("plant.utc")
    assert user.shell(bench, "date -s @1000000000 >/dev/null; sleep 5; date +%s") == "1000000005\n"
    assert bench.get("plant.utc") == utc + 5
    assert time.time() > 1.7e9


def test_a_loop_on_a_register_or_a_line_gets_out(user):
    bench = user.lockstep(BENCH)
    script = """
import can, smbus2, time
bus, began = smbus2.SMBus(1), time.monotonic()
while bus.read_word_data(0x48, 0) == 0:
    pass
with can.Bus("can0", "socketcan") as wire:
    while not (frame := wire.recv(0)):
        pass
print(hex(frame.arbitration_id >> 7 << 7), time.monotonic() - began < 2)
"""
    assert user.python(bench, script) == "0x700 True\n"


def test_a_loop_on_memory_gets_out_and_is_named(user):
    script = """
import signal
rung = []
signal.signal(signal.SIGALRM, lambda *_: rung.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.2)
while not rung:
    pass
"""
    result = user.exec(user.lockstep(BENCH), "python", "-c", script)
    assert result.returncode == 0
    assert "this run will not repeat exactly" in result.stderr


def test_a_single_thread_repeats_exactly(user):
    text = (
        BENCH.replace("noise = 0", 'noise = "1 degC"')
        + """
[ports.imu]
kind = "uart"
baud = 921600
appears_as = "/dev/ttyS2"
[units.imu]
model = "stim300"
port = "imu"
sample_rate = "125 Hz"
"""
    )
    script = """
import can, select, serial, smbus2, time, zlib
bus, imu, wire = smbus2.SMBus(1), serial.Serial("/dev/ttyS2", 921600, timeout=0), can.Bus("can0", "socketcan")
for cycle in range(300):
    time.sleep(0.004 * (cycle % 7))
    data, frame = imu.read(4096), wire.recv(0)
    print(time.monotonic_ns(), len(data), zlib.crc32(data), frame and frame.timestamp, bus.read_word_data(0x48, 0))
    select.select([imu, wire], [], [], 0.01)
wire.shutdown()
"""
    first, *others = (user.python(user.lockstep(text), script) for _ in range(3))
    assert others == [first] * 2
    assert len({line.split()[2] for line in first.splitlines()}) > 100, "the IMU's bytes came"


def test_a_storm_of_signals_fails_no_call_that_cannot_fail(user):
    script = """
import ctypes, os, signal, subprocess
libc, count = ctypes.CDLL(None), [0]
signal.signal(signal.SIGUSR1, lambda *_: count.__setitem__(0, count[0] + 1))
storm = subprocess.Popen(["sh", "-c", f"while kill -USR1 {os.getpid()}; do :; done"])
fd, failures = os.open("/dev/null", os.O_WRONLY), 0
while count[0] < 100:
    failures += libc.write(fd, b"x", 1) != 1 or libc.access(b"/", 0) != 0
storm.kill()
storm.wait()
print(failures)
"""
    assert user.python(user.start(BENCH), script) == "0\n"


def test_outside_lockstep_the_clock_is_the_machines_and_cannot_be_set(user):
    bench, before = user.start(BENCH), time.time()
    assert before - 1 <= int(user.shell(bench, "date +%s")) <= time.time()
    result = user.exec(bench, "date", "-s", "@1000000000")
    assert result.returncode == 1
    assert "setting the clock outside lockstep is not supported" in result.stderr


@pytest.mark.parametrize("page", ["README.md", "docs/exec.md"])
def test_the_manuals_first_example(user, page):
    script, *shown = re.search(r"exec -- sh -c '(.*?)'.*\n(.*)\n(.*)\n", (ROOT / page).read_text()).groups()
    bench = user.start((ROOT / "config/linux.toml").read_text(), "--speed", "max")
    assert user.shell(bench, script).splitlines() == shown


def test_time_stands_still_for_a_slow_reader_of_its_output(user):
    bench = user.lockstep(BENCH)
    program = user.spawn(bench, "sh", "-c", "head -c 200000 /dev/zero; date +%S.%N >&2")
    assert select.select([program.stdout], [], [], TIMEOUT)[0]
    time.sleep(0.3)
    assert program.communicate()[1] == b"00.000000000\n"


def test_a_restore_is_not_felt_in_a_sleep(user):
    bench = user.lockstep(BENCH, "--paused")
    program = user.spawn(bench, "sh", "-c", "sleep 1; date +%S.%N; sleep 9")
    wait_until(lambda: "joined" in bench.ctl("events").stdout)
    for command in "step 10", "save early", "step 50", "restore early", "step 45":
        bench.json(*command.split())
    assert read_until(program.stdout, b"\n") == b"01.000000000\n"
