import fcntl
import os
import select
import termios
import time

import pytest
from harness import CUBESAT, TIMEOUT, flatbridge, read_until, wait_until
from wire import INIT, PING, PING_REPLY, WHEEL, Csp, ask_wheel, exchange, nsp, stim_crc

IMU = """
[ports.imu]
kind = "uart"
baud = 921600
[units.imu]
model = "stim300"
port = "imu"
sample_rate = "2 kHz"
boot_time = 0
"""


def on_device(path):
    return WHEEL.replace('"uart"', f'"uart"\nbaud = 57600\nstop_bits = 2\ndevice = "{path}"')


def first_rate(data):
    at = next(at for at in range(len(data)) if stim_crc(data[at : at + 24]) == data[at + 24 : at + 28])
    return int.from_bytes(data[at + 1 : at + 4], "big") / 16384


def clients(bench, port, count):
    wait_until(lambda: bench.counters(port)["clients"] == count)


def test_clients_come_and_go(start):
    bench = start(WHEEL).booted()
    for _ in range(50):
        with bench.open("wheels") as port:
            assert exchange(port, PING) == PING_REPLY
    crowd = [bench.open("wheels") for _ in range(5)]
    clients(bench, "wheels", 5)
    for port in crowd[1:]:
        port.close()
    assert exchange(crowd[0], PING) == PING_REPLY


def test_a_new_client_gets_no_stale_bytes(start):
    bench = start(WHEEL).booted()
    with bench.open("wheels") as port:
        port.write(nsp(0x87, b"unread") * 3)
        wait_until(lambda: bench.counters("wheels")["bytes_out"] >= 3 * 13)
    clients(bench, "wheels", 0)
    assert exchange(bench.open("wheels"), PING) == PING_REPLY


def test_a_client_that_never_reads_does_no_harm(start):
    bench = start(IMU + WHEEL + "[plant]\ninertia = [1, 1, 1]").booted()
    wait_until(lambda: bench.counters("imu")["unheard"] > 100)
    with bench.open("imu"):
        wait_until(lambda: bench.counters("imu")["dropped"] > 100)
        assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    clients(bench, "imu", 0)

    # Whatever was sent before this change would be stale.
    bench.json("set", "plant.rate.x", "100 deg/s")
    bench.let_pass(0.01)
    with bench.open("imu") as port:
        data = b""
        while len(data) < 56:
            data += port.read(56)
    assert first_rate(data) == pytest.approx(100, abs=2)


def test_a_client_leaves_no_settings_behind(start):
    bench = start(WHEEL).booted()
    with bench.open("wheels") as port:
        settings = termios.tcgetattr(port)
        settings[3] |= termios.ECHO | termios.ICANON
        termios.tcsetattr(port, termios.TCSANOW, settings)
        fcntl.ioctl(port, termios.TIOCEXCL)
        clients(bench, "wheels", 1)
    clients(bench, "wheels", 0)
    assert exchange(bench.open("wheels"), PING) == PING_REPLY


def test_a_reply_is_never_faster_than_its_wire(start):
    bench = start(WHEEL.replace('"uart"', '"uart"\nbaud = 2400')).booted()
    port = bench.serial("wheels")
    began = time.monotonic()
    assert exchange(port, PING) == PING_REPLY
    assert time.monotonic() - began >= (len(PING) + len(PING_REPLY)) * 10 / 2400


def test_pacing_can_be_turned_off(start):
    # At 50 baud these would take far longer than a test waits.
    port = start(WHEEL.replace('"uart"', '"uart"\nbaud = 50\npacing = false')).booted().serial("wheels")
    port.write(PING * 20)
    assert port.read(20 * len(PING_REPLY)) == PING_REPLY * 20


def test_a_flooded_port_holds_up_only_its_own_client(start):
    bench = start(CUBESAT).booted()
    flood = bench.open("wheels")
    os.set_blocking(flood.fileno(), False)
    wait_until(lambda: flood.write(b"\x55" * 100_000) is None)
    assert Csp(bench.can("bus"), 1).ask(1, b"alive") == b"alive"
    assert bench.counters("wheels")["overflows"] == 0


def test_the_virtual_can_port_is_an_slcan_adapter(start):
    bench = start(CUBESAT).booted()
    ping = b"T01100000782206000000142\r"
    with bench.open("bus") as port:
        for command, answer in [(b"C\r", b"\r"), (ping, b"\a"), (b"S8\r", b"\r"), (b"?\r", b"\a"), (b"O\r", b"\r")]:
            port.write(command)
            assert read_until(port, answer) == answer
        port.write(b"\x00\xffnoise" + ping)
        assert read_until(port, b"42\r") == b"Z\rT02080000784180100000142\r"
    assert bench.can("bus").get_version(TIMEOUT) == (10, 13)


def test_a_real_tty_is_configured_and_served(start, tty):
    far_end, device = tty()
    start(on_device(device)).booted()
    settings = termios.tcgetattr(far_end)
    assert (settings[2] & termios.CSTOPB, settings[3] & termios.ECHO) == (termios.CSTOPB, 0)
    assert exchange(far_end, PING) == PING_REPLY


def test_a_tty_that_is_unplugged_is_opened_again_by_its_name(start, tty, tmp_path):
    far_end, device = tty()
    name = tmp_path / "by-id"
    name.symlink_to(device)
    bench = start(on_device(name)).booted()
    name.unlink()
    far_end.close()
    wait_until(lambda: bench.json("status")["ports_lost"] == ["wheels"])

    far_end, device = tty()
    name.symlink_to(device)
    wait_until(lambda: bench.counters("wheels")["state"] == "open")
    assert not select.select([far_end], [], [], 0)[0]
    assert exchange(far_end, PING) == PING_REPLY
    assert bench.counters("wheels")["losses"] == 1


def test_a_missing_device_is_named(tmp_path):
    (tmp_path / "bench.toml").write_text(on_device(tmp_path / "ttyNONE"))
    result = flatbridge("run", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "port `wheels`" in result.stderr
    assert "ttyNONE" in result.stderr


@pytest.mark.quick
def test_replies_to_a_client_that_has_left_never_reach_the_next(start):
    bench = start(WHEEL).booted()
    with bench.open("wheels") as port:
        port.write(nsp(0x87, b"unread") * 300 + INIT)
    wait_until(lambda: bench.get("wheel.in_application"))
    assert ask_wheel(bench.open("wheels"), 0x9F, b"mine") == (0x9F, b"mine")


def test_a_flush_leaves_nothing_old(start):
    bench = start(IMU + "[plant]\ninertia = [1, 1, 1]").booted()
    port = bench.serial("imu")
    wait_until(lambda: bench.counters("imu")["dropped"] > 100)
    bench.json("set", "plant.rate.x", "100 deg/s")
    bench.let_pass(0.01)
    port.reset_input_buffer()
    assert first_rate(port.read(84)) == pytest.approx(100, abs=2)


def test_a_two_wire_port_does_not_take_its_own_echo_for_input(start, tty):
    far_end, device = tty()
    bench = start(on_device(device).replace("baud", "echo = true\nbaud")).booted()
    for _ in range(3):
        far_end.write(exchange(far_end, PING))
    far_end.write(exchange(far_end, PING)[:9] + b"\x00")
    wait_until(lambda: bench.counters("wheels")["errors"] == 1)
    assert bench.counters("wheels")["bytes_in"] == 4 * len(PING) + 1


@pytest.mark.quick
def test_an_slcan_adapter_is_set_up_served_and_closed(start, tty):
    adapter, device = tty()
    bench = start(CUBESAT.replace('connector = "can_a"', f'device = "{device}"').replace("1000000", "500000")).booted()
    assert read_until(adapter, b"O\r") == b"C\rS6\rO\r"
    adapter.write(b"\a\r\rT01100000782206000000142\r")
    assert read_until(adapter, b"\r") == b"T02080000784180100000142\r"
    adapter.write(b"Z\r\a")
    wait_until(lambda: bench.get("port.bus.errors") == 1)
    assert bench.stop() == 0
    assert read_until(adapter, b"\r") == b"C\r"


@pytest.mark.parametrize("policy", ["report", "garble"])
def test_a_wrong_baud_rate_is_reported_and_can_be_garbled(start, policy):
    bench = start(WHEEL.replace('"uart"', f'"uart"\nbaud = 9600\nwrong_baud = "{policy}"')).booted()
    port = bench.serial("wheels", 57600)
    port.write(PING)
    said = (
        "the client of port `wheels` is set to 57600 baud with 1 stop bit, but the port has 9600 baud with 1 stop bit"
    )
    assert wait_until(lambda: bench.json("status")["mismatches"]) == [said]
    wait_until(lambda: said in bench.ctl("events").stdout)
    if policy == "report":
        assert port.read(len(PING_REPLY)) == PING_REPLY
    port.baudrate = 9600
    port.write(PING)
    assert port.read(len(PING_REPLY)) == PING_REPLY
    assert bench.json("status")["mismatches"] == []
    assert bench.counters("wheels")["frames_out"] == (2 if policy == "report" else 1)


def test_a_client_that_only_listens_at_a_wrong_setting_is_reported(start):
    bench = start(IMU)
    bench.serial("imu", 921600).stopbits = 2
    assert "921600 baud with 2 stop bits" in wait_until(lambda: bench.json("status")["mismatches"])[0]


@pytest.mark.parametrize(("umask", "is_shared"), [(0o007, True), (0o022, False)])
def test_the_group_gets_a_virtual_uart_if_it_gets_the_sockets(start, umask, is_shared):
    status = os.stat(start(WHEEL, umask=umask).path("wheels"))
    assert (status.st_gid == os.getgid() and status.st_mode & 0o060 == 0o060) == is_shared
