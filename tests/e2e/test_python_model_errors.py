"""Models that are wrong, raise, hang, die or break the protocol."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, flatbridge, wait_until
from python_models import ask, bench_text, events, failure, write_model
from recordings import assert_replays

from flatbridge import BusError, I2c

UNRULY = """
    frame = {"kind": "line"}
    twice, level = Signal("2 * uptime"), Signal(0)
    @request("'DO '", "code: text", reply=["said: text"])
    def run(self, code):
        exec(code)
        return getattr(self, "said", "done")
"""


@pytest.fixture
def bench(start, tmp_path):
    write_model(tmp_path, UNRULY)
    return start(bench_text(lines='model_timeout = "1 h"')).booted()


def revive(bench):
    bench.json("fault add u reset")
    bench.booted()


def test_an_exception_kills_the_unit_until_it_is_reset(bench):
    port = bench.serial("bus")
    assert ask(port, "DO self.said = 'kept'; print('\\x1b[2Jhello')") == "kept"
    port.write(b"DO 1 / 0\n")
    assert failure(bench) == "unit.py:8: ZeroDivisionError: division by zero"
    wait_until(lambda: "u: ZeroDivisionError" in bench.errors())
    assert 'unit.py", line 8, in run' in bench.errors()
    assert ("hello" in bench.errors(), "\x1b" in bench.errors()) == (True, False)
    assert "!!! The model of u has FAILED" in bench.ctl("status").stdout
    assert (bench.json("status")["units_running"], "FAILED" in bench.ctl("units").stdout) == (0, True)
    port.write(b"DO pass\n")
    wait_until(lambda: bench.counters("bus")["unanswered"] == 1)
    assert "still dead" in bench.ctl("reload").stdout
    revive(bench)
    assert (ask(port, "DO pass"), bench.json("status")["failed_models"]) == ("done", [])
    assert bench.stop() == 0
    assert_replays(bench.folder)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("self.level = 1", "add `writes = ['level']`"),
        ("self.twice = 1", "`twice` is computed"),
        ("self.big = bytes(9000)", "with `big` the state is over 8192 bytes"),
        ("self.file = open('/dev/null')", "`file` holds a TextIOWrapper"),
        ("self.said = 'x' * 2000", "gave 2000 bytes, and its frame has room for 1024"),
        ("self.said = 7", "gave a int"),
        ("self.said = ['x'] * 65", "more than 64 frames"),
        ("self.after(1, self.run)", "`run` is no timer"),
        ("exit(3)", "SystemExit"),
    ],
)
def test_what_it_cannot_do_is_named(bench, code, cause):
    bench.serial("bus").write(f"DO {code}\n".encode())
    assert cause in failure(bench)


def test_a_process_that_dies_is_started_again(bench):
    port = bench.serial("bus")
    os.kill(int(ask(port, "DO self.said = str(os.getpid())")), signal.SIGKILL)
    assert failure(bench) == "its program has ended"
    wait_until(lambda: len(events(bench)) == 2)
    assert "SIGKILL" in events(bench)[1]
    revive(bench)
    assert ask(port, "DO pass") == "done"


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("pace", ["resume", "speed 2"])
def test_a_handler_that_hangs_holds_up_neither_the_shell_nor_the_end(bench, pace, how):
    port = bench.serial("bus")
    pid = int(ask(port, "DO self.said = str(os.getpid())"))
    bench.json(pace)
    port.write(b"DO print('asleep'); time.sleep(1000)\n")
    wait_until(lambda: "asleep" in bench.errors())
    if pace == "resume":
        bench.let_pass(0.05)
    else:
        assert bench.time() == bench.time()
    assert bench.stop(how) == (0 if how == signal.SIGTERM else -how)
    wait_until(lambda: not is_alive(pid))


@pytest.mark.parametrize("pace", ["resume", "pause"])
def test_a_handler_that_hangs_times_out_and_frees_its_bus(start, tmp_path, pace):
    body = """
        device = {"bus": "i2c", "address": 0x42}
        frame = {"kind": "fixed"}
        @request("01", reply=["00"])
        def hang(self):
            time.sleep(1000)
    """
    write_model(tmp_path, body)
    bench = start(bench_text("i2c", 'model_timeout = "0.2 s"')).booted()
    bench.json(pace)
    with I2c(bench.folder, "bus") as bus, pytest.raises(BusError):
        bus.write_read(0x42, b"\x01", 1)
    assert failure(bench) == "its program has not answered within `model_timeout`"


def test_a_scenario_does_not_pass_with_a_failed_model(tmp_path):
    write_model(tmp_path, 'borrows = "tmp112"\n@every("1 s")\ndef tick(self):\n    assert self.time < 2')
    (tmp_path / "bench.toml").write_text(bench_text("i2c").replace("../", ""))
    results = []
    for seconds in (1.5, 3):
        (tmp_path / "a.scenario").write_text(f"bench bench.toml\nwait {seconds} s\nexpect u.powered\n")
        results.append(flatbridge("test", "a.scenario", cwd=tmp_path))
    assert [result.returncode for result in results] == [0, 1], results
    assert "unit.py:7: AssertionError" in results[1].stdout


LINE = 'frame = {"kind": "line"}\n'


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def (", ['unit.py", line 4', "SyntaxError"]),
        ("import nothing_like_it", ["line 4", "ModuleNotFoundError", "it did not start"]),
        (LINE + '\n\n@request("a: u99")\ndef a(self): pass', ["unit.py:7:", "there is no type `u99`"]),
        (LINE + "@timer\ndef a(self): pass", ["line 5", "needs brackets"]),
        (LINE + "time = Signal(0)", ["every model has `time` already"]),
        ('borrow = "tmp112"', ["write `borrows`"]),
        (LINE + "__slots__ = ()", ["`__slots__`"]),
        (LINE + '@every("1 s")\nasync def a(self): pass', ["cannot be `async`"]),
        ('borrows = "gone.toml"', ["unit.py:4:", "there is no `gone.toml` to borrow"]),
        ('borrows = "bad.toml"', ["bad.toml:3:", "unknown key `colour`"]),
        ('borrows = "t.toml"\n@takes_over()\ndef nope(self): pass', ["unit.py:5:", "no borrowed message `nope`"]),
    ],
)
def test_a_mistake_is_placed_in_its_file(tmp_path, body, words):
    (tmp_path / "t.toml").write_text((ROOT / "config/devices/thermometer.toml").read_text())
    (tmp_path / "bad.toml").write_text("\ufeff\r\n[device]\r\ncolour = 1\r\n")
    result = flatbridge("check", write_model(tmp_path, body))
    assert (result.returncode, [word for word in words if word not in result.stderr]) == (2, []), result.stderr


def test_a_bench_is_refused_where_its_program_cannot_serve(tmp_path):
    write_model(
        tmp_path,
        'device = {"bus": "i2c", "address": 9}\nframe = {"kind": "fixed"}\n@request("01")\ndef a(self, b): ...',
    )
    bench = tmp_path / "bench.toml"
    bench.write_text(text := bench_text("i2c").replace("../", ""))
    assert "`a` takes `b`, which is no field" in flatbridge("check", bench).stderr
    assert "install Python 3.11" in flatbridge("check", bench, env={**os.environ, "PATH": ""}).stderr
    wired = text.replace('"i2c"', '"i2c"\nconnector = "pico.i2c_a"') + '[front_ends.pico]\ndevice = "/dev/ttyACM9"'
    bench.write_text('bench.board = "linux"\n' + wired)
    assert "on real i2c wires nothing can wait" in flatbridge("check", bench).stderr


def test_a_program_in_c_speaks_the_protocol_and_may_not_break_it(start, tmp_path):
    source = Path(__file__).with_name("counter_model.c")
    subprocess.run(["cc", "-Wall", "-Werror", source, "-o", tmp_path / "unit.model"], check=True)
    bench = start(bench_text().replace(".py", ".model")).booted()
    port = bench.serial("bus")
    port.write(b"\x05\x07")
    assert (port.read(4), bench.get("u.total")) == (b"\x05\x01\x0c\x02", 12)
    offences = [
        (201, "sets a signal that cannot be written", 1),
        (202, "unknown action", 1),
        (203, "a call that was not made", 2),
        (204, "over 16384 bytes", 2),
        (205, "ends within an action", 1),
    ]
    for how, cause, count in offences:
        before = len(events(bench))
        port.write(bytes([how]))
        wait_until(lambda total=before + count: len(events(bench)) == total)
        assert cause in events(bench)[before]
        revive(bench)
        port.write(b"\x01")
        assert port.read(2) == b"\x01\x01"
    assert bench.stop() == 0
    assert_replays(bench.folder)
