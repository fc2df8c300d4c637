"""Taking turns with flight software and with a host."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import POWERED_CUBESAT, TIMEOUT, flatbridge, read_until, wait_until
from hosts import Relay
from wire import INIT, PING, PING_REPLY, WHEEL, Csp, command_wheel, exchange, nsp, read_file, unescape

from flatbridge import BenchStoppedError, Clock, Control, FlatbridgeError, Mirror, serve
from flatbridge.host import named

LOCKSTEP = f"[lockstep]\nwith = 'flight'\npatience = {TIMEOUT}\n"
NOISY = POWERED_CUBESAT.replace("seed = 1", "seed = 1\nfaults = ['imu ber rate=1e-3', 'wheel_x.speed noise value=1']")


def fly(bench):
    """Blocking drivers that know nothing of lockstep, in a loop that is closed through noise. Returns all they read."""
    with Clock(bench.folder) as clock:
        wheel, imu, eps = bench.serial("wheels"), bench.serial("imu"), Csp(bench.can("bus"), version=1)
        clock.sleep(0.9)
        log = [exchange(wheel, INIT)]
        while clock.now < 1.5:
            log.append(imu.read(imu.in_waiting))
            command_wheel(wheel, 0x03, sum(log[-1]) % 100)
            log += [clock.now, read_file(wheel, 0x15), eps.ask(8, b"\x01")]
            clock.next_slice()
        assert bench.json("status")["heap_calls"] == 0
        bench.close_clients()
    assert bench.process.wait(TIMEOUT) == 0
    return log


class Body:
    def __init__(self, _):
        pass

    def step(self, frame):
        return named("plant.rate", [0.1 - stored / 0.05 for stored in frame.vector("plant.wheel_momentum")])


def test_runs_give_identical_bytes_at_any_speed(start):
    logs = [fly(start(NOISY + LOCKSTEP, "--speed", speed)) for speed in ["1", "7", "max", "max"]]
    assert all(log == logs[0] for log in logs)
    assert len(logs[0]) == 1 + 4 * 60
    assert fly(start(NOISY.replace("seed = 1", "seed = 2") + LOCKSTEP, "--speed", "max")) != logs[0]


@pytest.mark.quick
@pytest.mark.parametrize("fault", ["duplicate", "duplicate dir=in"])
def test_a_flush_after_a_reply_always_takes_its_copies(start, fault):
    """A copy that came after the flush would be read as the reply to the next request."""
    faults = f"[bench]\nfaults = {[f'wheel {fault}'] * 3}\n"
    bench = start(faults + LOCKSTEP + WHEEL, "--speed", "max")
    with Clock(bench.folder) as clock:
        port = bench.serial("wheels")
        clock.sleep(0.2)
        for tag in (b"%d" % number for number in range(1000)):
            port.reset_input_buffer()
            assert unescape(exchange(port, nsp(0x9F, tag)))[3:-2] == tag
        assert [each["fired"] for each in bench.json("fault list")] == [1000] * 3
        assert bench.json("status")["heap_calls"] == 0
        bench.close_clients()
    assert bench.process.wait(TIMEOUT) == 0


def test_eight_benches_and_one_host_never_meet_even_through_a_bad_network(start, closing):
    mirror = closing(Mirror("127.0.0.1:0"))
    text = NOISY + LOCKSTEP + "[host]\nin = 'plant.rate'"
    texts = [text, text.replace("seed = 1", "seed = 2")] * 4
    addresses = [closing(Relay(mirror.address)).address for _ in range(2)] + [mirror.address] * 6
    options = ["--speed", "max", "--lockstep", "host", "--host"]
    benches = [start(text, *options, address) for text, address in zip(texts, addresses, strict=True)]
    with ThreadPoolExecutor(8) as pool:
        flights, bodies = [pool.submit(fly, bench) for bench in benches], {}
        while not all(flight.done() for flight in flights):
            if frame := mirror.receive(timeout=0.01):
                mirror.answer(frame, bodies.setdefault(frame.link, Body(frame)).step(frame))
    logs = [flight.result() for flight in flights]
    assert (len(bodies), logs) == (8, logs[:2] * 4)
    assert logs[0] != logs[1]


@pytest.mark.quick
def test_nobody_runs_ahead_and_the_idle_give_up_their_slices(start, closing):
    mirror = closing(Mirror("127.0.0.1:0"))
    text = LOCKSTEP + "slice = '64 Hz'\n[host]\nin = 'plant.rate.x'\n" + WHEEL
    bench = start(text, "--speed", "max", "--lockstep", "host", "--host", mirror.address)
    control, turns = closing(Control(bench.folder)), bench.socket("lockstep.sock")
    assert read_until(turns, b"\n") == b"hello 1 15625000\n"

    def host_turn(time, idle_until=0):
        frame = mirror.receive(TIMEOUT)
        assert (frame.is_lockstep, control.status()["waiting_for"], control.status()["time"]) == (True, "host", time)
        mirror.answer(frame, {"plant.rate.x": time}, idle_until)

    def flight_turn(time, line):
        assert read_until(turns, b"\n") == b"go %d\n" % (time * 1e9)
        assert (control.status()["waiting_for"], control.status()["time"]) == ("flight", time)
        turns.sendall(line)

    host_turn(0)
    flight_turn(0, b"done\n")
    host_turn(1 / 64, idle_until=5)
    flight_turn(1 / 64, b"done 0\r\n")
    flight_turn(1 / 64, b"done 6000000000\n")
    host_turn(5, idle_until=100)
    flight_turn(6, b"")
    assert control.signals("plant.rate.x", "host.state") == {"plant.rate.x": 5, "host.state": "connected"}
    turns.sendall(b"leave\n")
    assert bench.process.wait(TIMEOUT) == 0


@pytest.mark.quick
def test_bytes_written_in_a_slice_arrive_in_it(start):
    bench = start(LOCKSTEP + WHEEL, "--speed", "max")
    with Clock(bench.folder) as clock:
        wheel = bench.serial("wheels")
        clock.sleep(0.2)
        for turn in range(1, 51):
            wheel.write(PING * 50)
            clock.next_slice()
            assert wheel.read(wheel.in_waiting) == PING_REPLY * 50
            assert bench.counters("wheels")["frames_in"] == 50 * turn
    assert bench.process.wait(TIMEOUT) == 0


def test_pause_and_step_hold_the_turns(start):
    bench = start(LOCKSTEP + WHEEL, "--paused")
    turns = bench.socket("lockstep.sock")
    with bench.stream("step", "15") as stepping:
        assert read_until(turns, b"go 0\n")
        turns.sendall(b"done\n")
        assert read_until(turns, b"\n") == b"go 10000000\n"
        turns.sendall(b"done\n")
        assert stepping.stdout.read() == "0.015 s, tick 15: paused, in lockstep\n"
    turns.sendall(b"leave\n")
    assert bench.process.wait(TIMEOUT) == 0


@pytest.mark.quick
@pytest.mark.parametrize(
    ("last_words", "message"),
    [(None, "has died"), (b"", "did not end its turn"), (b"hello\n", "other than `done`"), (b"x" * 99, "other than")],
)
def test_lost_flight_software_ends_the_run_and_is_named(start, last_words, message):
    bench = start((LOCKSTEP if last_words != b"" else "[lockstep]\nwith = 'flight'\npatience = '50 ms'") + WHEEL)
    turns = bench.socket("lockstep.sock")
    read_until(turns, b"go 0\n")
    turns.close() if last_words is None else turns.sendall(last_words)
    assert bench.process.wait(TIMEOUT) == 1
    assert re.search(f"error: at 0.000 s the flight software .*{message}", bench.errors())


def test_a_turn_that_ended_while_the_bridge_was_stopped_is_not_taken_for_silence(start):
    bench = start("[lockstep]\nwith = 'flight'\npatience = '5 s'" + WHEEL)
    turns = bench.socket("lockstep.sock")
    read_until(turns, b"go 0\n")
    with bench.frozen():
        turns.sendall(b"done\n")
        time.sleep(5.1)
    assert read_until(turns, b"\n") == b"go 10000000\n"
    turns.sendall(b"leave\n")
    assert bench.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("policy", ["wait", "continue"])
def test_other_flight_software_can_take_the_seat(start, policy):
    bench = start(LOCKSTEP + f"when_lost = '{policy}'" + WHEEL, "--speed", "100")
    with Clock(bench.folder) as clock:
        clock.sleep(2)
        with pytest.raises(FlatbridgeError, match="other flight software"):
            Clock(bench.folder)
    wait_until(lambda: "has left" in bench.errors() and bench.time() >= (2 if policy == "wait" else 3))
    with Clock(bench.folder) as clock:
        assert clock.now == 2 if policy == "wait" else clock.now >= 3
        assert bench.stop() == 0
        with pytest.raises(BenchStoppedError):
            clock.sleep(1)


@pytest.mark.parametrize("policy", ["stop", "hold"])
def test_a_dead_host_is_not_waited_on_for_ever(start, closing, policy):
    mirror = closing(Mirror("127.0.0.1:0"))
    text = f"[lockstep]\nwith = 'host'\npatience = '100 ms'\n[host]\nin = 'plant.rate'\nwhen_quiet = '{policy}'"
    bench = start(text + WHEEL, "--host", mirror.address)
    mirror.answer(mirror.receive(TIMEOUT), named("plant.rate", [0, 0, 0]))
    wait_until(lambda: "the host simulator did not end its turn" in bench.errors())
    if policy == "stop":
        assert bench.process.wait(TIMEOUT) == 1
        return
    bench.let_pass(0.1)
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(serve, mirror, Body, benches=1)
        try:
            wait_until(lambda: bench.get("plant.rate.x") == 0.1)
        finally:
            bench.stop()
    assert serving.result() == 0


@pytest.mark.quick
def test_the_fast_demo_repeats():
    runs = [flatbridge("demo", "--fast") for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 0]
    figures = [re.findall(r".* s  tumble.*|converged.*|frames.*", run.stdout) for run in runs]
    assert figures[0] == figures[1]
    assert "converged: the tumble fell from 19.0" in figures[0][-2]


def test_what_is_written_just_before_leaving_arrives(start):
    bench = start(WHEEL + LOCKSTEP + "when_lost = 'wait'\n")
    wheel = bench.serial("wheels")
    for count in range(1, 101):
        with bench.socket("lockstep.sock") as turns:
            read_until(turns, b"go 0\n")
            wheel.write(PING)
            turns.sendall(b"leave\n")
            assert turns.recv(1) == b""
        assert bench.counters("wheels")["bytes_in"] == count * len(PING)
