"""Pausing, stepping and speed."""

import os
import time

import pytest
from harness import CUBESAT, TIMEOUT, flatbridge, wait_until
from wire import PING, PING_REPLY, WHEEL, exchange, read_slip

SENSOR = "[ports.i2c]\nkind = 'i2c'\n[units.mag]\nmodel = 'rm3100'\nport = 'i2c'\n"


@pytest.mark.quick
def test_a_paused_bench_moves_only_by_its_steps(start):
    bench = start("[bench]\ntick = '64 Hz'\n[plant]\ninertia = [1, 1, 1]\ndisturbance = [0.001, 0, 0]", "--paused")
    assert bench.json("status")["paused"]
    assert bench.json("step") == {"time": 1 / 64, "ticks": 1, "paused": True, "speed": 1}
    assert bench.ctl("step", "6399").stdout == "100.000 s, tick 6400: paused\n"
    assert (bench.time(), bench.get("plant.rate.x")) == (100, pytest.approx(0.1))
    assert not bench.json("resume")["paused"]
    bench.let_pass(0.1)
    paused = bench.json("pause")
    assert (bench.time(), bench.json("step", 2)["ticks"]) == (paused["time"], paused["ticks"] + 2)


def test_the_time_spent_paused_is_not_made_up(start):
    bench = start(WHEEL, "--paused")
    time.sleep(0.5)
    began = time.monotonic()
    bench.json("resume")
    assert bench.time() <= time.monotonic() - began


def test_a_request_waits_for_time_but_a_transaction_and_a_swap_do_not(start):
    bench = start(WHEEL + SENSOR, "--paused")
    bench.json("step", 500)
    wheel = bench.serial("wheels")
    wheel.write(PING)
    assert bench.json("transfer", "i2c", "36", "address=0x20", "read=1") == {"read": "22"}
    assert bench.json("swap", "mag", "off")["mode"] == "off"
    assert wheel.in_waiting == 0
    wait_until(lambda: bench.json("step", 20) and wheel.in_waiting)
    bench.json("resume")
    assert read_slip(wheel) == PING_REPLY


def test_a_speed_is_never_exceeded_and_nothing_is_dropped(start):
    began = time.monotonic()
    bench = start(CUBESAT.replace("# outputs_on", "outputs_on"), "--speed", "20")
    bench.let_pass(10)
    status = bench.json("status")
    assert status["time"] <= 20 * (time.monotonic() - began)
    assert (status["speed"], status["overruns"], status["late"]) == (20, 0, 0)
    assert bench.json("speed", "max")["speed"] == "max"
    bench.let_pass(100)
    threads = [int(thread) for thread in os.listdir(f"/proc/{bench.process.pid}/task")]
    assert os.SCHED_FIFO not in map(os.sched_getscheduler, threads), "a loop that never sleeps would starve others"
    bench.json("speed", "1")
    assert (os.SCHED_FIFO in map(os.sched_getscheduler, threads)) == (status["priority"] is not None)
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY


def test_for_counts_bench_time(tmp_path):
    (tmp_path / "bench.toml").write_text("[bench]\ntick = '10 Hz'\n[plant]\naltitude = '500 km'")
    assert flatbridge("run", tmp_path, "--speed", "max", "--for", "2h", timeout=TIMEOUT).returncode == 0


@pytest.mark.quick
def test_real_ports_need_force(start, tty):
    text = WHEEL.replace('kind = "uart"', f'kind = "uart"\ndevice = "{tty()[1]}"')
    bench = start(text)
    for command in ["pause", "step", "speed max"]:
        refused = bench.ctl(command)
        assert (refused.returncode, "these ports are real: wheels; add --force" in refused.stderr) == (1, True)
    assert not bench.json("status")["paused"]
    assert bench.json("step", "3", "--force")["paused"]
    assert not bench.json("resume")["paused"]
    assert bench.stop() == 0
    for option in ["--paused", "--speed=2", "--lockstep=flight"]:
        refused = flatbridge("run", bench.file, option)
        assert (refused.returncode, "real hardware cannot pause" in refused.stderr) == (2, True)
    assert start(text, "--paused", "--force").time() == 0


@pytest.mark.quick
@pytest.mark.parametrize("command", ["step 0", "step -1", "step 1.5", "speed 0", "speed nan", "speed", "pause now"])
def test_bad_arguments_are_usage_errors(start, command):
    assert start(WHEEL).ctl(command).returncode == 2


def test_the_longest_step_can_be_cut_short(start):
    bench = start(WHEEL, "--paused")
    with bench.stream("step", str(2**64 - 1)) as stepping:
        wait_until(lambda: bench.time() > 1)
        bench.json("pause")
        assert stepping.wait(TIMEOUT) == 0
    with bench.stream("step", str(2**64 - 1)) as stepping:
        bench.let_pass(1)
        stepping.kill()
    wait_until(lambda: bench.json("status")["paused"])
