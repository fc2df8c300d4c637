import os
import resource
import select
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import BINARY, TIMEOUT, read_until, wait_until
from wire import PING, PING_REPLY, WHEEL, exchange

IMU = '[ports.imu]\nkind = "uart"\n[units.imu]\nmodel = "stim300"\nport = "imu"\nboot_time = 0\n'


@pytest.mark.quick
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT])
def test_a_signal_ends_it_cleanly(start, how):
    bench = start(WHEEL)
    assert bench.stop(how) == 0
    left = sorted(path.name for path in bench.folder.rglob("*") if not path.is_dir())
    assert left == ["flatbridge.lock", "run0001-001.mcap"]


def test_for_ends_it(start):
    assert start(WHEEL, "--for", "200ms").process.wait(TIMEOUT) == 0


def test_a_request_is_answered_between_ticks(start):
    bench = start('[bench]\ntick = "1 Hz"\n' + WHEEL).booted()
    port = bench.serial("wheels")
    # Waiting for a tick each time would take far more ticks than this allows.
    for _ in range(100):
        assert exchange(port, PING) == PING_REPLY
    assert bench.json("status")["ticks"] < 100


@pytest.mark.quick
def test_timing_counts_ticks_and_replies(start):
    bench = start(WHEEL).booted()
    for _ in range(5):
        exchange(bench.serial("wheels"), PING)
    timing = bench.json("timing", "reset")
    for name in ("tick_lateness", "cycle_time", "reply_latency"):
        figures = timing[name]
        assert 0 < figures["p50"] <= figures["p99"] <= figures["p99.9"] <= figures["max"]
    assert timing["reply_latency"]["count"] == 5
    nothing = dict.fromkeys(["p50", "p99", "p99.9", "max"]) | {"count": 0, "histogram": [0] * 18}
    assert bench.json("timing")["reply_latency"] == nothing


def test_catching_up_keeps_time_and_drops_late_output(start):
    bench = start(IMU).booted()
    before = bench.time()
    bench.freeze(1)
    status = wait_until(lambda: (status := bench.json("status"))["time"] > before + 1 and status)
    assert status["overruns"] >= 998
    assert status["late"] >= 123
    assert status["ticks"] == int(status["time"] * 1000)


def test_skipping_lets_bench_time_fall_behind(start):
    began = time.monotonic()
    bench = start('[bench]\noverrun = "skip"\n' + IMU).booted()
    bench.freeze(1)
    bench.let_pass(0.01)
    status = bench.json("status")
    assert (status["overruns"] >= 998, status["late"]) == (True, 0)
    assert status["time"] < time.monotonic() - began - 0.99


def test_stop_ends_the_run_at_an_overrun(start):
    bench = start('[bench]\noverrun = "stop"\ntick = "1 Hz"\n' + IMU)
    bench.freeze(2.1)
    assert bench.process.wait(TIMEOUT) == 1
    assert "overrun: the tick at" in bench.errors()


def test_what_status_says_was_granted_is_what_the_kernel_says(start):
    cpu = max(os.sched_getaffinity(0))
    bench = start(f"[realtime]\ncpu = {cpu}\npriority = 7\n" + WHEEL)
    status, pid = bench.json("status"), bench.process.pid
    threads = {(task / "comm").read_text().strip(): int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()}
    assert os.sched_getaffinity(threads["realtime"]) == {status["cpu"]} == {cpu}
    assert os.sched_getparam(threads["realtime"]).sched_priority == (status["priority"] or 0)
    assert os.sched_getscheduler(pid) == os.SCHED_OTHER
    with open(f"/proc/{pid}/status") as file:
        assert status["memory_locked"] == (int(file.read().split("VmLck:")[1].split()[0]) > 0)


def test_without_privileges_it_runs_and_says_once_what_is_missing(start):
    def forbid():
        resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))

    drop_root = [shutil.which("setpriv"), "--bounding-set=-sys_nice,-ipc_lock"] if os.geteuid() == 0 else []
    bench = start("[realtime]\ncpu = 1000\n" + WHEEL, launcher=[*drop_root, BINARY], preexec_fn=forbid).booted()
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    assert [bench.errors().count(advice) for advice in ("rtprio 60", "memlock unlimited", "CPU 1000")] == [1, 1, 1]


def test_with_no_descriptor_to_spare_the_loop_still_sleeps_and_takes_a_client_later(start):
    bench = start('[ports.line]\nkind = "gpio"\ndirection = "out"')
    pid = bench.process.pid
    thread = next(task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text() == "realtime\n")

    def sleeps():
        return int((thread / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])

    _, hard_limit = limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, hard_limit))
    client, before = bench.socket("ports/line"), sleeps()
    wait_until(lambda: sleeps() > before + 100)
    assert select.select([client], [], [], 0)[0] == []
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert read_until(client, b"\n") == b"0 0\n"


def test_systemd_is_told_of_readiness_and_progress(start):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"flatbridge-test-{os.getpid()}"
        systemd.bind(path := os.path.join(os.environ["XDG_RUNTIME_DIR"], name))
        systemd.settimeout(TIMEOUT)
        launcher = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh", BINARY]
        start(WHEEL, launcher=launcher, env=os.environ | {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "100000"})
        assert [systemd.recv(100).strip() for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
