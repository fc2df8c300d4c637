import fcntl
import os
import struct
import termios
from pathlib import Path

import pytest
import serial
from guest import LAB, line
from harness import TIMEOUT, flatbridge, wait_until
from wire import PING, PING_REPLY, WHEEL, exchange

TCGETS2, TIOCGRS485 = 0x802C542A, 0x542E
BREAK = b"\x1db"


def wheel_on(settings):
    return LAB + WHEEL.replace('"uart"', f'"uart"\n{settings}')


def far_end(bench, tty):
    return bench.keep(serial.Serial(f"/dev/{tty}", 115200, timeout=TIMEOUT))


def ioctl(device, request, size):
    descriptor = os.open(device, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        return fcntl.ioctl(descriptor, request, bytes(size))
    finally:
        os.close(descriptor)


def test_any_baud_parity_and_stop_bits(start):
    bench = start(wheel_on('connector = "uart_a"\nbaud = 374400\nparity = "odd"\nstop_bits = 2')).booted()
    control, speed = struct.unpack("8xI28xI", ioctl("/dev/ttyAMA0", TCGETS2, 44))
    wanted = termios.PARENB | termios.PARODD | termios.CSTOPB
    assert (speed, control & wanted) == (374400, wanted)
    assert exchange(far_end(bench, "ttyS1"), PING) == PING_REPLY


def test_the_kernel_is_given_the_rs485_direction(start, tmp_path):
    bench = start(wheel_on('connector = "uart_a"\nrs485 = true')).booted()
    assert ioctl("/dev/ttyAMA0", TIOCGRS485, 32)[0] == 0b11
    assert exchange(far_end(bench, "ttyS1"), PING) == PING_REPLY

    (tmp_path / "bench.toml").write_text(wheel_on('connector = "uart_b"\nrs485 = true'))
    assert "cannot switch an RS-485 transceiver" in flatbridge("run", tmp_path).stderr


def test_line_errors_are_counted(start):
    bench = start(wheel_on('connector = "uart_a"')).booted()
    port = far_end(bench, "ttyS1")
    port.write(BREAK)
    wait_until(lambda: bench.get("port.wheels.errors") == 1)
    assert exchange(port, PING) == PING_REPLY


def test_an_ftdi_adapter_gets_low_latency_again_after_replugging(start, tmp_path):
    latency = Path("/sys/class/tty/ttyUSB0/device/latency_timer")
    plug = (latency.resolve().parents[2] / "authorized").write_text

    # The driver forgets a request for low latency when unplugged, and the emulated chip remembers its timer.
    plug("0")
    plug("1")
    wait_until(latency.exists)
    latency.write_text("16")
    (tmp_path / "bench.toml").write_text(wheel_on('connector = "uart_b"'))
    assert "FTDI latency is 16 ms" in flatbridge("doctor", tmp_path).stdout

    bench = start(wheel_on('connector = "uart_b"')).booted()
    port = far_end(bench, "ttyS2")
    for losses in (0, 1):
        if losses:
            plug("0")
            wait_until(lambda: bench.counters("wheels")["state"] == "lost")
            plug("1")
            wait_until(lambda: bench.counters("wheels")["state"] == "open")
        assert latency.read_text() == "1\n"
        assert exchange(port, PING) == PING_REPLY
        assert bench.counters("wheels")["losses"] == losses


def test_the_transceiver_is_off_and_the_port_silent_while_the_flight_computer_is(start, lines):
    wires = line("obc", "a", "in") + line("driver", "b", "out")
    bench = start(wheel_on('connector = "uart_a"\nsense = "obc"\nenable = "driver"') + wires).booted()
    port = far_end(bench, "ttyS1")
    port.write(PING)
    wait_until(lambda: bench.counters("wheels")["muted"] == 1)
    assert (lines[1].level(), port.in_waiting) == (0, 0)

    lines[0].pull(1)
    wait_until(lines[1].level)
    assert exchange(port, PING) == PING_REPLY


@pytest.mark.parametrize(
    ("device", "status", "finding"), [("ttyS0", 1, "kernel prints its messages"), ("ttyS1", 0, "no console")]
)
def test_doctor_knows_the_console(tmp_path, device, status, finding):
    (tmp_path / "bench.toml").write_text(wheel_on(f'device = "/dev/{device}"'))
    result = flatbridge("doctor", tmp_path)
    assert (result.returncode, finding in result.stdout, "ok    kernel: PREEMPT_RT" in result.stdout) == (
        status,
        True,
        True,
    )


def test_a_rate_that_the_uart_cannot_make_is_refused(tmp_path):
    (tmp_path / "bench.toml").write_text('[ports.a]\nkind = "uart"\ndevice = "/dev/ttyS1"\nbaud = 921600')
    result = flatbridge("run", tmp_path, "--dir", tmp_path / "run", "--for", "1s")
    assert (result.returncode, "cannot make 921600 baud" in result.stderr) == (1, True)
