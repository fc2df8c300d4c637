import json
import math
import socket
import subprocess
import termios

import pytest
from harness import BINARY, CUBESAT, TIMEOUT, flatbridge, read_until, wait_until
from terminal import Terminal
from wire import INIT, PING, PING_REPLY, WHEEL, Csp, can_message, exchange, h, nsp

PROMPT = "flatbridge>"


@pytest.fixture
def bench(start):
    return start(WHEEL).booted()


def dump_while(bench, act, *words):
    """Repeats `act` until the dump ends, since nothing tells when it has begun."""
    with bench.stream(*words) as dump:
        wait_until(lambda: [act(), dump.poll() is not None][1])
        return dump.stdout.read()


@pytest.mark.quick
def test_get_and_set(bench):
    assert bench.json("get", "wheel.speed") == {"wheel.speed": 0}
    assert bench.json("get", "WHEEL.mode", "wheel.pow*d") == {"wheel.mode": "idle", "wheel.powered": True}
    assert list(bench.json("get", "plant.rate")) == ["plant.rate.x", "plant.rate.y", "plant.rate.z"]
    assert bench.ctl("set", "plant.rate.x", "-90", "deg/s").stdout == "plant.rate.x = -1.5708 rad/s\n"
    assert bench.get("plant.rate.x") == pytest.approx(-math.pi / 2)
    assert bench.ctl("get", "wheel.voltage").stdout == "wheel.voltage  5 V\n"


def test_the_reported_value_differs_from_the_truth(start):
    bench = start('[ports.p]\nkind = "uart"\n[units.imu]\nmodel = "stim300"\nport = "p"').booted()
    wait_until(lambda: bench.json("get", "--reported", "imu.rate.x")["imu.rate.x"] != 0)
    assert bench.get("imu.rate.x") == 0
    assert "reported as" in bench.ctl("get", "imu.rate.x").stdout


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("get wheel.sped", 1, "did you mean `wheel.speed`?"),
        ("set wheel.torque 1", 1, "these can: wheel.setpoint, wheel.speed"),
        ("set wheel.speed 5 V", 1, "an angular rate is needed"),
        ("set wheel.speed nan", 1, "not an angular rate"),
        ("set plant.rate.x 1e9", 1, "-100 to 100 rad/s"),
        ("dump wheelz", 1, "did you mean `wheels`?"),
        ("statsu", 2, "did you mean `status`?"),
        ("set wheel.speed", 2, "usage: set SIGNAL VALUE"),
        ("get " + "x" * 5000, 2, "at most 4096"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes(bench, command, status, message):
    result = bench.ctl(*command.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.quick
def test_every_command_has_help_and_reports_fit_a_small_screen(start):
    bench = start(CUBESAT)
    commands = [entry["command"] for entry in bench.json("help")]
    assert set(commands) >= {"status", "units", "ports", "timing", "get", "set", "watch", "dump", "help"}
    for words in [["help"], ["status"], ["units"], ["timing"], *(["help", command] for command in commands)]:
        assert 0 < max(map(len, bench.ctl(*words).stdout.splitlines())) <= 80, words


@pytest.mark.quick
def test_watch(bench):
    rows = [
        json.loads(line)
        for line in bench.ctl("--json", "watch", "wheel.speed", "50", "Hz", "count=3").stdout.splitlines()
    ]
    assert [list(row) for row in rows] == [["time", "wheel.speed"]] * 3
    assert rows[0]["time"] < rows[2]["time"]
    assert bench.ctl("watch", "wheel.speed", "for=100 ms").returncode == 0


@pytest.mark.quick
def test_dump_decodes_both_directions_and_names_damage(bench):
    port = bench.serial("wheels")
    exchange(port, INIT)
    text = dump_while(
        bench, lambda: exchange(port, h("C0 20 11 80 49 33 C0") + nsp(0x87, b"\x03")), "dump", "wheels", "count=6"
    )
    assert "> ! bad checksum  [20 11 80 49 33]" in text
    assert "> wheel  READ_FILE from=0x11 to=0x20 poll=1 file=voltage" in text
    assert "< wheel  READ_FILE from=0x20 to=0x11 ack=1 in_application=1 voltage=5V" in text


def test_dump_shows_csp_foreign_frames_and_raw_frames(start):
    bench = start(CUBESAT).booted()
    eps = Csp(bench.can("bus"), 1)

    def act():
        eps.bus.send(can_message("123#BEEF"))
        eps.ask(8, b"\x01")

    records = [json.loads(line) for line in dump_while(bench, act, "--json", "dump", "bus", "count=6").splitlines()]
    assert any(record.get("id") == 0x123 for record in records)
    reply = next(record for record in records if record["direction"] == "out")
    assert (reply["unit"], reply["fields"]["battery.voltage"]) == ("eps", pytest.approx(7.84, abs=0.01))
    assert "> 01100000#82222000000101" in dump_while(bench, act, "dump", "bus", "raw", "count=12")


@pytest.mark.quick
def test_line_editing_history_and_completion(bench):
    terminal = Terminal(bench.serial("shell"))
    terminal.type(b"ge\twh\tvo\t", f"{PROMPT} get wheel.voltage")
    terminal.type(b"\r", "wheel.voltage  5 V", PROMPT)
    terminal.type(b"\x1b[A\x01\x1b[3~s\x05 7\r", f"{PROMPT} set wheel.voltage  7", "wheel.voltage = 7 V", PROMPT)
    terminal.type(b"get plant.rate.\t", "plant.rate.x  plant.rate.y  plant.rate.z", f"{PROMPT} get plant.rate.")


@pytest.mark.parametrize("ending", [b"\r", b"\n", b"\r\n"])
def test_any_line_ending_ends_one_line(bench, ending):
    typed, answer = f"{PROMPT} get wheel.mode", "wheel.mode  idle"
    terminal = Terminal(bench.serial("shell"))
    terminal.type(b"\x03", PROMPT)
    terminal.type((b"get wheel.mode" + ending) * 2, typed, answer, typed, answer, PROMPT)


def test_a_key_stops_a_stream_and_so_does_leaving(bench):
    with bench.serial("shell") as port:
        port.write(b"watch wheel.mode 50\r\n")
        for _ in range(3):
            read_until(port, b"wheel.mode=idle")
        Terminal(port).type(b"q", PROMPT)
        port.write(b"watch wheel.mode 50\r")
        read_until(port, b"wheel.mode=idle")
    bench.let_pass(0.05)
    Terminal(bench.serial("shell")).type(b"get wheel.mode\r", "wheel.mode  idle", PROMPT)


def test_the_shell_on_a_real_serial_port(start, tty):
    far_end, device = tty()
    start(f'[shell]\ndevice = "{device}"\n' + WHEEL)
    Terminal(far_end).type(b"get wheel.mode\r", "wheel.mode  idle", PROMPT)


def test_the_shell_command_on_a_terminal_and_from_a_script(bench, tty):
    far_end, device = tty()
    with open(device, "r+b", buffering=0) as own, subprocess.Popen([BINARY, "shell"], stdin=own, stdout=own) as shell:
        read_until(far_end, PROMPT.encode())
        Terminal(far_end).type(b"get wheel.mod\t\r", "wheel.mode  idle", PROMPT)
        far_end.write(b"\x04")
        assert shell.wait(TIMEOUT) == 0

    result = flatbridge("shell", input="# comment\r\nset wheel.voltage 6\r\nbad\r\nset wheel.voltage 7\r\n")
    assert (result.returncode, bench.get("wheel.voltage")) == (2, 6)


def test_stalled_terminals_hold_up_nothing_else(start):
    bench = start(WHEEL + '[ports.p]\nkind = "uart"\n[units.imu]\nmodel = "stim300"\nport = "p"').booted()
    bench.serial("shell").write(b"watch * 100\r")
    for command in (b"watch * 100\n", b"dump p\n", b"status\n" * 500):
        bench.socket("control.sock").sendall(command)
    bench.let_pass(2)
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY


@pytest.mark.quick
def test_the_socket_protocol(bench):
    client = bench.socket("control.sock")
    client.sendall(b"get wheel.mode\r\n\xff\x1b[2J\rget wheel.nothing")
    client.shutdown(socket.SHUT_WR)
    with client.makefile() as lines:
        reply, done, unknown, failed = map(json.loads, lines)
    assert (reply, done) == ({"text": "wheel.mode  idle", "data": {"wheel.mode": "idle"}}, {"done": True})
    assert (unknown["usage"], failed["usage"]) == (True, False)
    assert "\x1b" not in unknown["error"]


def test_a_pasted_script_waits_for_a_stream_that_ends_by_itself(bench):
    port = bench.serial("shell")
    port.write(b"watch wheel.mode 50 count=3\rget wheel.voltage\r")
    assert read_until(port, b"5 V").count(b"wheel.mode=idle") == 3


def test_the_demos_display_fits_its_terminal(tty):
    far_end, device = tty()
    termios.tcsetwinsize(far_end, (24, 80))
    terminal = Terminal(far_end)
    with open(device, "wb") as own, subprocess.Popen([BINARY, "demo"], stdout=own, stderr=subprocess.DEVNULL) as demo:
        try:
            wait_until(lambda: any("stopping the tumble" in line for line in terminal.lines()))
            assert sum(line.startswith("x ") for line in terminal.lines()) <= 1
            assert any("flatbridge shell" in line for line in terminal.lines())
        finally:
            demo.terminate()
