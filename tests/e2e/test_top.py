import os
import subprocess
import termios

import pytest
from harness import BINARY, POWERED_CUBESAT, ROOT, TIMEOUT, flatbridge, wait_until
from terminal import Terminal

BARS = set("▁▂▃▄▅▆▇█")


def test_top_on_the_serial_shell(start):
    bench = start(POWERED_CUBESAT).booted()
    terminal = Terminal(bench.open("shell"))
    terminal.port.write(b"top wheel_x.speed\r")
    terminal.row("wheel_x", "virtual", "running")
    terminal.row("imu", "uart", "%")
    terminal.row("1000", "Hz", "overruns")

    bench.json("set", "wheel_x.speed", "100")
    bench.json("swap", "wheel_y", "off")
    bench.json("fault", "add", "imu.rate.x", "bias", "value=1")
    terminal.row("wheel_y", "off", "unpowered")
    terminal.row("imu", "virtual", "bias")
    terminal.row("wheel_y", "is", "off")
    wait_until(lambda: {"▁", "█"} <= set(terminal.row("wheel_x.speed", "rad/s")))

    # A line of 115200 baud carries 11,520 bytes in a second.
    before, began = terminal.received, bench.time()
    wait_until(lambda: terminal.lines() and bench.time() > began + 2)
    assert (terminal.received - before) / (bench.time() - began) < 2000

    terminal.type(b"q", "flatbridge>")
    terminal.type(b"get wheel_y.powered\r", "wheel_y.powered  false", "flatbridge>")


def test_top_fits_its_terminal_scrolls_and_puts_the_terminal_back(start, tty):
    bench = start((ROOT / "config/full.toml").read_text(), "--paused")
    far_end, name = tty()
    device = os.open(name, os.O_RDWR | os.O_NOCTTY)
    settings, terminal = termios.tcgetattr(device), Terminal(far_end)
    with subprocess.Popen([BINARY, "top", "--ascii", "--dir", bench.folder], stdin=device, stdout=device) as top:
        terminal.row("PAUSED")
        last = list(bench.json("units"))[-1]
        assert last not in " ".join(terminal.lines()).split()
        far_end.write(b"\x1b[6~" * 5)
        terminal.row(last, "virtual")
        assert all(line.isascii() for line in terminal.lines())
        terminal.screen.resize(50, 160)
        terminal.row("UNIT", "PORT")
        far_end.write(b"\x03")
        wait_until(lambda: terminal.lines() is None or top.poll() is not None)
        assert (top.wait(TIMEOUT), terminal.lines()) == (0, [])
    assert (termios.tcgetattr(device), terminal.screen.cursor.hidden) == (settings, False)
    os.close(device)


def test_escape_codes_in_a_name_stay_text(start):
    bench = start('[bench]\nname = "a\\u001b[2Jb\\u0007"')
    terminal = Terminal(bench.open("shell"))
    terminal.port.write(b"top\r")
    terminal.row(r"a\u{1b}[2Jb\u{7}")
    once = flatbridge("top", "--dir", bench.folder).stdout
    assert ("\x1b" not in once, "SIGNALS" in once, bool(BARS & set(once))) == (True, True, True)
    assert flatbridge("top", "nosuch", "--dir", bench.folder).returncode == 1


@pytest.mark.quick
def test_piped_it_shows_every_unit_and_says_how_many_signals_are_left_out(start):
    bench = start("\n".join(f'units.sensor{number}.model = "sun-sensor"' for number in range(40)))
    text = flatbridge("top", "*", "--dir", bench.folder).stdout
    assert ("sensor39 " in text, "SIGNALS 64/" in text) == (True, True)
