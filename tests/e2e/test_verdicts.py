"""A run passes only if its faults fired, and its ports, host and flight software took part."""

import sys
import threading
from functools import partial

import pytest
from harness import flatbridge, wait_until
from hosts import Host, udp_socket
from scenarios import FLIGHT, run_scenario
from wire import WHEEL

from flatbridge import CheckError, Control

pytestmark = pytest.mark.quick

# Timing is not what these tests judge.
UNTIMED = WHEEL + "[budget]\noverruns = 1000000\n"


@pytest.fixture
def run(tmp_path):
    return partial(run_scenario, tmp_path, bench=UNTIMED)


def notes(case):
    return [note.get("value") for note in case.findall("properties/property[@name='note']")]


@pytest.mark.parametrize(
    ("steps", "line"),
    [
        ("wait 1\nfault add wheel dead at=300s\nwait 1", 3),
        ("fault add wheel drop\nwait 1", 2),
        ("fault add wheel dead rate=0.5 at=300s\nwait 1", 2),
        ("fault add wheel hang when=wheel.speed>1\nwait 1\nfault clear all\nwait 1", 2),
        ("save here\nfault add wheel dead after=2s\nwait 1\nrestore here\nfault add wheel hang\nwait 1", 3),
    ],
)
def test_a_fault_that_never_fired_fails_the_run_at_its_line(run, steps, line):
    result, (case,) = run(steps)
    assert result.returncode == 1
    assert case.findtext("failure").startswith(f"a.scenario:{line}: the fault `wheel "), result.stdout


def test_a_fault_of_the_bench_file_must_fire_too(run):
    bench = '[bench]\nfaults = ["wheel dead at=2s"]\n' + WHEEL
    assert "a.scenario: the fault `wheel dead at=2s` never fired" in run("wait 1", bench=bench)[0].stdout
    assert run("wait 3", bench=bench)[0].returncode == 0


def test_a_fault_that_fired_counts_after_it_is_cleared_or_rewound(run):
    steps = "fault add wheel dead at=1s\nsave here\nwait 2\nrestore here\nfault add wheel hang\nfault clear all\nwait 1"
    result, (case,) = run(steps)
    assert (result.returncode, notes(case)) == (0, []), result.stdout


def test_a_pass_says_what_it_did_not_show(run, start, closing):
    steps = ["fault add wheel dead at=9s optional", "fault add wheel drop rate=0.5", "never frame wheel speed > 1"]
    expected = [
        "`never frame wheel speed > 1`: no frame had those words and fields, so no value was compared",
        "the optional fault `wheel dead at=9s optional` never fired",
        "the fault `wheel drop rate=0.5`, which is left to chance, never fired",
    ]
    result, (case,) = run("\n".join([*steps, "wait 1"]))
    assert (result.returncode, notes(case)) == (0, expected)
    assert all(f"note: {note}" in result.stdout for note in expected)

    bench = closing(Control(start(WHEEL, "--paused").folder))
    for step in [*steps, "wait 1"]:
        bench.command(step)
    assert bench.judge_run() == expected
    bench.add_fault("wheel hang at=9s")
    bench.end_checks()
    with pytest.raises(CheckError, match="the fault `wheel hang at=9s` never fired"):
        bench.judge_run()


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        ("get wheel.speed", "this scenario has no check"),
        ("never frame wheel in WRITE_FILE for 1 s", "there was no frame at all"),
    ],
)
def test_a_pass_with_nothing_to_judge_says_so(run, steps, note):
    result, (case,) = run(steps)
    assert (result.returncode, [note in each for each in notes(case)]) == (0, [True]), result.stdout


def assert_fails_unless_allowed(run, steps, allowance, words, **options):
    result, (case,) = run(steps, **options)
    assert (result.returncode, words in result.stdout, f"allow `{allowance}`" in result.stdout) == (1, True, True), (
        result
    )
    result, (case,) = run(f"allow {allowance}\n{steps}", **options)
    assert (result.returncode, [words in note for note in notes(case)]) == (0, [True]), result.stdout


def test_a_host_that_never_answers(run, closing):
    deaf, address = udp_socket()
    closing(deaf)
    bench = UNTIMED + f'[host]\npeer = "{address}"\n'
    assert_fails_unless_allowed(run, "wait 50 ms", "silent-host", "the host simulator never answered", bench=bench)


def test_a_host_that_answers_is_enough_even_after_a_restore_to_the_start(run, closing):
    steady = """
import flatbridge
class Steady:
    def __init__(self, first): pass
    def step(self, frame): return {"plant.rate.z": 1.0}
with flatbridge.Mirror("127.0.0.1:0") as mirror:
    print(mirror.address, flush=True)
    flatbridge.serve(mirror, Steady)
"""
    host = closing(Host(sys.executable, "-c", steady))
    bench = UNTIMED + f'[host]\npeer = "{host.address}"\nin = ["plant.rate.z"]\n[lockstep]\nwith = ["host"]\n'
    result, (case,) = run("save start\nexpect plant.rate.z = 1 within 1 s\nrestore start", bench=bench)
    assert (result.returncode, notes(case)) == (0, []), result.stdout


def test_flight_software_that_leaves_the_lockstep_early(run):
    leaves = "import os, flatbridge; clock = flatbridge.Clock(os.environ['DIR']); clock.sleep(0.5); clock.close()"
    steps = f'flight python -c "{leaves}"\nwait 1'
    assert_fails_unless_allowed(run, steps, "flight-exit", "at 0.500 s the flight software left")


@pytest.mark.slow
def test_flight_software_that_never_opens_a_port(run):
    steps = "pace real-time\nflight sleep 999\nwait 50 ms"
    assert_fails_unless_allowed(run, steps, "silent-flight", "never opened a virtual port")


def test_a_flight_computer_on_wires_that_says_nothing(run, tty):
    wired = UNTIMED.replace('"uart"', f'"uart"\ndevice = "{tty()[1]}"')
    assert_fails_unless_allowed(run, FLIGHT + "wait 50 ms", "silent-flight", "nor sent anything", bench=wired)


@pytest.mark.slow
def test_flight_software_that_ends_early_unless_it_runs_on_in_the_background(run):
    # The helper tells the scenario when the flight software's shell has ended.
    steps = """pace real-time
        flight echo $$ >"$DIR/pid"; echo bye; printf x >"$DIR/ports/wheels"; {}
        start until grep -qs ') Z' "/proc/$(cat "$DIR/pid")/stat"; do sleep 0.02; done; flatbridge ctl --dir "$DIR" set wheel.speed 9
        expect wheel.speed > 1 within 20 s"""  # noqa: E501
    result, _ = run(steps.format("true"))
    assert (result.returncode, "ended before the scenario" in result.stdout, "| bye" in result.stdout) == (
        1,
        True,
        True,
    )
    assert run(steps.format("true"), "--allow", "flight-exit")[0].returncode == 0
    assert run(steps.format("sleep 999 &"))[0].returncode == 0


def test_flight_software_that_ends_under_a_script_that_goes_on_gets_a_note(run):
    steps = """pace real-time
        flight printf x >"$DIR/ports/wheels"; flatbridge ctl --dir "$DIR" set wheel.speed 9; sleep 999
        expect wheel.speed > 1 within 20 s
        wait 200 ms"""
    result, (case,) = run(steps)
    assert (result.returncode, notes(case)) == (0, ["the flight software had closed every virtual port by the end"])


@pytest.mark.parametrize(("heading", "status"), [("", 1), ("allow lost-port\n", 0)])
def test_a_port_that_is_lost(run, tty, tmp_path, heading, status):
    far_end, device = tty()

    def unplug():
        wait_until(lambda: list(tmp_path.glob("*/0001/a/control.sock")))
        far_end.close()

    unplugger = threading.Thread(target=unplug)
    unplugger.start()
    wired = UNTIMED.replace('"uart"', f'"uart"\ndevice = "{device}"')
    result, _ = run(heading + "expect port.wheels.state = down within 20 s", bench=wired)
    unplugger.join()
    assert (result.returncode, "port `wheels` was lost" in result.stdout) == (status, True), result


def test_a_real_unit_that_never_answered_fails_the_run(run):
    bench = '[ports]\nbus = { kind = "uart", baud = 921600 }\nfar = { kind = "uart", baud = 921600 }\n'
    bench += '[units.imu]\nmodel = "stim300"\nport = "bus"\nreal_port = "far"\nsample_rate = 125\n'
    steps = "swap imu real\nnever |imu.rate| > 1 for 2 s"
    result, _ = run(steps, bench=bench)
    assert (result.returncode, "the real imu never answered" in result.stdout) == (1, True)
    result, (case,) = run("allow silent-unit\n" + steps, bench=bench)
    assert (result.returncode, notes(case)) == (0, ["the real imu never answered, which `silent-unit` allows"])


def test_check_init_and_timing_claim_only_what_they_did(tmp_path):
    device = '[device]\nsummary = "x"\n[frame]\nkind = "slip"\n[messages.m]\nrequest = "01"\n[[tests]]\n'
    (tmp_path / "idle.toml").write_text(device + 'send = "01"')
    assert "which show nothing: 1" in flatbridge("check", tmp_path / "idle.toml").stdout
    (tmp_path / "nan.toml").write_text(device + 'holds = "sqrt(-1 - time)"')
    assert "this does not hold" in flatbridge("check", tmp_path / "nan.toml").stderr

    (tmp_path / "wheel-reset.scenario").write_text("mine")
    assert "but no scenario" in flatbridge("init", tmp_path).stdout
    (tmp_path / "bench.toml").write_text(UNTIMED + 'reply = "1 ms"')
    assert "no reply was timed" in flatbridge("timing", tmp_path, "--for", "0.1s").stdout


def test_two_responders_leave_a_note_that_outlasts_a_restore(tmp_path):
    bench = """
ports.i2c.kind = "i2c"
ports.gate = { kind = "gpio", direction = "in" }
units.one = { model = "ina226", port = "i2c", address = 0x40 }
units.two = { model = "ina226", port = "i2c", address = 0x40, behind = "not gate" }
"""
    steps = "wait 100 ms\nsave early\ntransfer i2c 00 read=2 address=0x40\nrestore early\nexpect one.powered\n"
    result, _ = run_scenario(tmp_path, steps, bench=bench)
    note = "two responders answered at one address on port `i2c`, as one, two"
    assert (result.returncode, note in result.stdout) == (0, True), result.stdout + result.stderr
    assert note in (tmp_path / "junit.xml").read_text()


def test_a_fault_that_never_fired_says_why(tmp_path):
    bench = 'ports.i2c.kind = "i2c"\nunits.one = { model = "ina226", port = "i2c", address = 0x40 }\n'
    steps = "wait 100 ms\nfault add one stretch time=5ms\ntransfer i2c 00 read=2 address=0x40\nexpect one.powered\n"
    result, _ = run_scenario(tmp_path, steps, bench=bench)
    assert (result.returncode, "never fired (off the wall clock" in result.stdout) == (1, True), result.stdout
