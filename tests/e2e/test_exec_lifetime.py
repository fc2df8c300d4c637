"""How a program under `exec` starts and ends, and the flight computer as a unit."""

import json
import signal
from pathlib import Path

import pytest
from execs import BENCH
from harness import ROOT, TIMEOUT, flatbridge, read_until, wait_until

POWERED = """
[bench]
tick = "100 Hz"
[ports.led]
kind = "gpio"
direction = "in"
appears_as = "gpiochip0:1"
[units]
switch = { model = "load-switch" }
computer = { model = "flight-computer", power = "switch.out", boot_time = "3 s" }
"""
# It prints the id of a grandchild that has left its session, and then its own.
FAMILY = "sh", "-c", "(setsid sleep 999999 & echo $!); echo $$; read line"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def line(program):
    return read_until(program.stdout, b"\n").decode().strip()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -SEGV $$"], -11),
        (["absent"], 127),
        (["/"], 126),
    ],
)
def test_the_status_passes_through(user, command, status):
    assert user.exec(user.lockstep(BENCH), *command).returncode == status


def test_with_no_bench_the_status_is_125(user):
    result = user.run("flatbridge", "exec", "--", "true")
    assert result.returncode == 125
    assert "no bench is running" in result.stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_pass_through(user, how):
    script = f"import signal, sys\nsignal.signal({how:d}, lambda *_: sys.exit(7))\nprint(flush=True)\nsignal.pause()"
    program = user.spawn(user.start(BENCH), "python", "-c", script)
    line(program)
    program.send_signal(how)
    assert program.wait(TIMEOUT) == 7


def test_it_can_be_ended_while_the_bench_is_paused(user):
    bench = user.lockstep(BENCH)
    program = user.spawn(bench, "sh", "-c", "trap 'echo bye; exit 3' TERM; echo; sleep 1e9 & wait")
    line(program)
    bench.json("pause")
    program.terminate()
    assert (line(program), program.wait(TIMEOUT)) == ("bye", 3)


@pytest.mark.parametrize("start_bench", ["lockstep", "start"])
@pytest.mark.parametrize("victim", ["program", "exec", "bench"])
def test_nothing_is_left_when_either_side_dies(user, victim, start_bench):
    bench = getattr(user, start_bench)(BENCH)
    program = user.spawn(bench, *FAMILY)
    family = [line(program), line(program)]
    assert all(map(is_alive, family))
    {"program": lambda: program.stdin.write(b"\n"), "exec": program.kill, "bench": bench.process.kill}[victim]()
    assert program.wait(TIMEOUT) == {"program": 0, "exec": -9, "bench": 125}[victim]
    wait_until(lambda: not any(map(is_alive, family)))
    assert victim != "bench" or bench.process.wait(TIMEOUT) == -9


def test_a_power_cut_ends_it_and_a_boot_starts_it_again(user):
    bench = user.lockstep(POWERED)
    program = user.spawn(bench, "sh", "-c", "gpioset 0 1=1; echo $$; sleep 1e9")
    first = line(program)
    assert bench.get("port.led")
    assert bench.get("computer.boots") == 1
    bench.json("set", "switch.enabled", "off")
    wait_until(lambda: not is_alive(first) and not bench.get("port.led"))
    bench.json("set", "switch.enabled", "on")
    second = line(program)
    bench.json("fault", "add", "computer", "reset")
    assert len({first, second, line(program)}) == 3
    assert bench.get("computer.boots") == 3


def test_an_eps_watchdog_restarts_it(user):
    text = (
        POWERED.replace('"switch.out"', '"eps.out0"').replace("100 Hz", "1 Hz")
        + """
eps = { model = "p31u", port = "bus", outputs_on = [0], ground_watchdog = "60 s" }
[ports.bus]
kind = "can"
"""
    )
    program = user.spawn(user.lockstep(text), "sh", "-c", "date +%s; sleep 1e9")
    first, second = int(line(program)), int(line(program))
    assert 60 <= second - first <= 70


def test_reboot_restarts_only_the_program(user):
    script = """
import ctypes, os
print(flush=True)
if not os.path.exists("booted"):
    open("booted", "w").close()
    ctypes.CDLL(None).reboot(0x1234567)
"""
    assert user.python(user.lockstep(BENCH), script) == "\n\n"


def test_exec_under_exec_is_the_same_computer(user):
    assert user.shell(user.lockstep(BENCH), "sleep 5; flatbridge exec -- date +%S") == "05\n"


@pytest.mark.parametrize(
    ("call", "cause", "fix"),
    [
        ("ptrace", "ptrace is forbidden", "--cap-add SYS_PTRACE"),
        ("seccomp", "seccomp refused the filter", "seccomp=unconfined"),
        ("process_vm_readv", "cannot reach the program's memory", "--cap-add SYS_PTRACE"),
    ],
)
def test_it_says_what_to_change_where_a_call_is_forbidden(user, call, cause, fix):
    bench = user.start(BENCH)
    result = user.run("forbid", call, "flatbridge", "exec", "--dir", bench.folder, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert cause in result.stderr
    assert fix in result.stderr


def test_a_scenario_runs_its_flight_under_exec(user):
    user.write("bench.toml", POWERED)
    steps = "never port.led for 12 s\nexpect port.led within 1.1 s\n"
    steps += "set switch.enabled off\nexpect not port.led within 1 s\n"
    user.write("led.scenario", f"bench bench.toml\nflight sleep 10 && gpioset -m signal 0 '1=1'\n{steps}")
    result = user.run("flatbridge", "test", "led.scenario")
    assert result.returncode == 0, result.stdout + result.stderr
    user.write("led.scenario", "bench bench.toml\nflight sleep 1; echo 'it is over'; exit 3\nwait 10 s\n")
    result = user.run("flatbridge", "test", "led.scenario")
    assert result.returncode == 1
    assert "exited with status 3" in result.stdout
    assert "it is over" in result.stdout


def test_the_python_bench_does_too(tmp_path):
    from flatbridge import Bench

    (tmp_path / "bench.toml").write_text(POWERED)
    with Bench(tmp_path / "bench.toml", tmp_path / "run", flight="sleep 10; gpioset -m signal 0 1=1") as bench:
        bench.wait(12.9)
        assert not bench.get("port.led")
        bench.wait(0.2)
        assert bench.get("port.led")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[ports.a]\nkind = "i2c"\nappears_as = "/dev/i2c1"', 'write it like "/dev/i2c-1"'),
        ('[ports.a]\nkind = "spi"\nappears_as = "/dev/spidev0.1"', "write the bus alone"),
        (
            '[ports.a]\nkind = "can"\nappears_as = "c0"\n[ports.b]\nkind = "can"\nappears_as = "c0"',
            "already appears as",
        ),
        ('[bench]\n[files.a]\nappears_as = "/sys/a"\nsignal = "plant.utx"', "did you mean `plant.utc`"),
        ('[bench]\n[files.a]\nappears_as = "sys/a"\ntext = ""', "give a whole path"),
        ('[units]\na = { model = "flight-computer" }\nb = { model = "flight-computer" }', "a bench has one flight"),
    ],
)
def test_a_mistake_is_refused_at_its_line(tmp_path, text, cause):
    (tmp_path / "bench.toml").write_text(text)
    result = flatbridge("check", tmp_path / "bench.toml")
    assert result.returncode == 2
    assert cause in result.stderr
    assert "bench.toml:" in result.stderr


def test_only_a_bench_that_shows_something_needs_exec(tmp_path):
    (tmp_path / "bench.toml").write_text(BENCH)
    files = tmp_path / "bench.toml", ROOT / "config/cubesat.toml"
    assert [json.loads(flatbridge("check", "--json", file).stdout)["needs_exec"] for file in files] == [True, False]


def scenario(user, bench, lines):
    user.write("bench.toml", bench)
    user.write("a.scenario", f"bench bench.toml\n{lines}")
    return user.run("flatbridge", "test", "a.scenario")


def test_a_scenario_fails_if_the_computer_never_booted(user):
    result = scenario(user, POWERED, "flight ./absent\nnever port.led for 2 s\n")
    assert result.returncode == 1
    assert "the flight computer never booted" in result.stdout


@pytest.mark.parametrize(
    ("order", "check"), [(0x1234567, "computer.boots = 3"), (0x4321FEDC, "computer.boots = 1 and not computer.running")]
)
def test_the_bench_sees_a_reboot_and_a_power_off(user, order, check):
    flight = f"sleep 1; python -c 'import ctypes; ctypes.CDLL(None).reboot({order})'"
    result = scenario(user, POWERED, f"flight {flight}\nwait 11.5 s\nexpect {check}\n")
    assert result.returncode == 0, result.stdout
    assert flatbridge("replay", *user.home.glob("flatbridge-results/*/a/*.mcap")).returncode == 0


def test_software_under_a_shell_gets_to_shut_down_when_a_scenario_ends(user):
    user.write("fsw", "trap 'gpioset 0 1=1 && echo saved; exit' TERM; sleep 1e9 & wait")
    assert scenario(user, POWERED, "flight sh fsw; true\nnever port.led for 5 s\n").returncode == 0
    assert (user.home / "flatbridge-results/0001/a/flight.log").read_text() == "saved\n"


def test_killing_what_it_left_behind_is_named(user):
    assert "left running are killed" in user.exec(user.lockstep(BENCH), "sh", "-c", "sleep 9 &").stderr
