"""The packaged service, started by systemd as its own user, on devices that the package's udev rules give it."""

import contextlib
import ctypes
import grp
import os
import pwd
import signal
import socket
import subprocess
from pathlib import Path

import can
import pytest
import serial
from guest import LAB, line, sh
from harness import TIMEOUT, Bench, flatbridge, wait_until
from wire import INIT, PING, PING_REPLY, WHEEL, Csp, command_wheel, exchange

NOBODY = 65534
PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 0x4206, 0x4207, 0x40000000

WIRED_WHEEL = LAB + WHEEL.replace('"uart"', '"uart"\nconnector = "uart_a"')
EVERY_BUS = f"""{LAB}
[ports]
wheels = {{ kind = "uart", connector = "uart_a" }}
bus = {{ kind = "can", connector = "can_a", bitrate = "250k", max_age = "60 s" }}
sensors = {{ kind = "i2c", connector = "i2c_a", poll = "20 ms" }}
spi = {{ kind = "spi", connector = "spi_b", role = "controller" }}
tacho = {{ kind = "pwm", connector = "pwm_a", signal = "wheel.speed" }}
{line("valve", "a", "out", signal='"wheel.powered"')}
[units]
wheel = {{ model = "nsp-wheel", port = "wheels", speed = "1000 rpm", dry_friction = 0 }}
eps = {{ model = "p31u", port = "bus" }}
mag = {{ model = "rm3100", port = "sensors" }}
"""


class Service(Bench):
    """A bench that systemd runs."""

    def __init__(self, name):
        self.unit, self.clients = f"flatbridge@{name}", []
        self.file, self.folder = Path(f"/etc/flatbridge/{name}.toml"), Path("/run/flatbridge", name)
        self.state = Path("/var/lib/flatbridge", name)

    def start(self, text):
        """Returns whether it became ready at the first try."""
        self.file.write_text(text)
        return subprocess.run(["systemctl", "start", self.unit], timeout=TIMEOUT, check=False).returncode == 0

    def show(self, name):
        return sh(f"systemctl show --value -p {name} {self.unit}").strip()

    def errors(self):
        return sh(f"journalctl --no-pager -o cat -u {self.unit}")

    def far_end(self):
        return self.keep(serial.Serial("/dev/ttyS1", 115200, timeout=TIMEOUT))


@pytest.fixture
def service(request):
    """Each test has a unit of its own, and so a journal of its own. pytest shows that if the test fails."""
    service = Service(request.node.name.removeprefix("test_")[:24])
    yield service
    service.close_clients()
    sh(f"systemctl stop {service.unit}")
    print(service.errors())


@contextlib.contextmanager
def as_nobody(*groups):
    before = os.getgroups()
    os.setgroups([grp.getgrnam(group).gr_gid for group in groups])
    os.setegid(NOBODY)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(before)


def realtime_thread(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return next(int(task.name) for task in tasks if (task / "comm").read_text() == "realtime\n")


def test_it_serves_every_bus_as_its_own_user(service, lines):
    sh("ip link set sja0 down && ip link set sja1 down && ip link set sja1 up type can bitrate 250000")
    # On a busy host udev may be late with the files of a new PWM channel or I2C address. systemd then tries again.
    service.start(EVERY_BUS)
    wait_until(lambda: service.show("ActiveState") == "active")
    pid = service.show("MainPID")
    assert Path("/proc", pid).stat().st_uid == pwd.getpwnam("flatbridge").pw_uid != 0
    assert os.sched_getscheduler(realtime_thread(pid)) & ~os.SCHED_RESET_ON_FORK == os.SCHED_FIFO

    assert exchange(service.booted().far_end(), PING) == PING_REPLY
    assert Csp(service.keep(can.Bus(interface="socketcan", channel="sja1")), 1).ask(1, b"lab") == b"lab"
    wait_until(lambda: sh("i2ctransfer -y 10 w1@0x20 0x36 r1 || true") == "0x22\n")
    assert service.json("transfer", "spi", "00")["read"] == "FF"
    wait_until(lambda: Path("/sys/class/pwm/pwmchip0/pwm0/enable").read_text() == "1\n")
    wait_until(lines[0].level)
    assert service.json("status")["heap_calls"] == 0

    sh(f"systemctl stop {service.unit}")
    assert (service.show("Result"), lines[0].level(), service.folder.exists()) == ("success", 0, False)
    assert "not granted" not in service.errors()
    assert flatbridge("replay", service.state).stdout.endswith("no divergence\n")


def test_the_rules_apply_to_devices_that_appear_at_boot():
    """Installing the package gave them `change` events. A boot gives `add`."""
    groups = {"/dev/gpiochip0": "gpio", "/dev/spidev10.0": "spi", "/dev/i2c-10": "i2c"}
    groups |= {"/sys/bus/i2c/devices/i2c-11/new_device": "i2c", "/sys/class/pwm/pwmchip0/export": "gpio"}
    for path in groups:
        os.chown(path, 0, 0)
    sh("udevadm trigger --settle --action=add -s gpio -s spidev -s i2c -s i2c-dev -s pwm")
    assert {path: Path(path).group() for path in groups} == groups


def test_the_watchdog_restarts_a_stalled_bench(service):
    assert service.start(WIRED_WHEEL)
    pid = service.show("MainPID")
    # Only the real-time thread is held, so the process lives on and its control thread runs.
    thread, ptrace = realtime_thread(pid), ctypes.CDLL(None).ptrace
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert ptrace(request, thread, None, None) == 0

    def has_died():
        found, status = os.waitpid(thread, os.WNOHANG | WAIT_ALL)
        return found and os.WIFSIGNALED(status)

    wait_until(has_died)
    wait_until(lambda: service.show("MainPID") not in (pid, "0") and service.show("ActiveState") == "active")
    assert exchange(service.booted().far_end(), PING) == PING_REPLY
    wait_until(lambda: "Failed with result 'watchdog'" in service.errors())
    # The footer of an MCAP file begins with the place of its summary.
    wait_until(lambda: any((service.state / "run0001-001.mcap").read_bytes()[-28:-20]))


def test_safe_runs_after_sigkill(service, start, lines):
    real = start(LAB + WHEEL.replace('"uart"', '"uart"\ndevice = "/dev/ttyS1"')).booted()
    wires = '[ports.real]\nkind = "uart"\nconnector = "uart_a"\n' + line("valve", "a", "out", signal='"wheel.powered"')
    wheel = WHEEL.replace('"uart"', '"uart"\nconnector = "virtual"')
    assert service.start(f'{LAB}{wires}{wheel}real_port = "real"\nreal_timeout = "10 s"\nmode = "real"')
    port = service.serial("wheels")
    exchange(port, INIT)
    command_wheel(port, 0x03, 50)
    wait_until(lines[0].level)
    assert real.get("wheel.mode") == "speed"

    # The pull is as on a kernel that leaves outputs where they were. With its file broken the bench cannot come back,
    # so whatever changes on the wires is the work of `safe`.
    lines[0].pull(1)
    service.file.write_text("edited, and broken, while it ran")
    os.kill(int(service.show("MainPID")), signal.SIGKILL)
    wait_until(lambda: service.show("ActiveState") == "failed")
    assert (real.get("wheel.mode"), lines[0].level()) == ("idle", 0)
    wait_until(lambda: "the real wheel was read back" in service.errors())
    assert (service.show("NRestarts"), service.show("ExecMainStatus")) == ("1", "2")


def test_members_of_the_group_can_use_it_and_others_cannot(service):
    ports = '[ports.bus]\nkind = "can"\n[units.eps]\nmodel = "p31u"\nport = "bus"\n'
    assert service.start('[bench]\ntick = "64 Hz"\n' + ports + WHEEL)
    service.booted()
    with as_nobody("flatbridge"):
        wheels, bus = service.serial("wheels"), service.can("bus")
    assert (exchange(wheels, PING), Csp(bus, 1).ask(1, b"lab")) == (PING_REPLY, b"lab")
    terminal = os.path.realpath(service.path("bus"))
    with as_nobody(), pytest.raises(PermissionError):
        os.open(terminal, os.O_RDWR | os.O_NOCTTY)
    for groups, has_access in (["flatbridge"], True), ([], False):
        result = flatbridge("ctl", "status", user=NOBODY, group=NOBODY, extra_groups=groups)
        assert (result.returncode == 0) == has_access, result.stderr


def test_it_waits_for_the_dashboards_address(service):
    address, token = "192.0.2.1", Path("/etc/flatbridge/token")
    token.write_text("the-lab-has-no-network-to-keep-this-from")
    sh(f"chown flatbridge {token} && chmod 600 {token}")
    assert not service.start(f'{LAB}[web]\nlisten = "{address}:8642"\ntoken_file = "{token}"')
    sh(f"ip address add {address}/32 dev lo")
    try:
        wait_until(lambda: service.show("ActiveState") == "active")
        socket.create_connection((address, 8642), TIMEOUT).close()
    finally:
        sh(f"ip address delete {address}/32 dev lo")


def test_a_flash_file_must_be_in_the_state_folder(service):
    flash = LAB + '[ports.spi]\nkind = "spi"\nconnector = "virtual"\n[units.flash]\nmodel = "w25q32"\nport = "spi"\n'
    for file in ("flash.bin", "/var/lib/flatbridge/flash.bin"):
        service.file.write_text(f'{flash}file = "{file}"')
        result = flatbridge("doctor", service.file)
        assert (result.returncode, f"move it under {service.state}," in result.stdout) == (1, True), result.stdout
    assert not service.start(f'{flash}file = "flash.bin"')
    wait_until(lambda: service.show("ActiveState") == "failed")
    wait_until(lambda: f"can write only under {service.state}" in service.errors())

    sh(f"rm -r {service.state}")
    service.file.write_text(text := f'{flash}file = "{service.state}/image.bin"')
    assert flatbridge("doctor", service.file).returncode == 0
    assert service.start(text)
    assert (service.state / "image.bin").stat().st_size == 4 << 20


def test_doctor_finds_systemds_login_console(tmp_path):
    (tmp_path / "bench.toml").write_text(WIRED_WHEEL)
    sh("systemctl start serial-getty@ttyAMA0")
    try:
        wait_until(lambda: "a login console runs on ttyAMA0" in flatbridge("doctor", tmp_path).stdout)
    finally:
        sh("systemctl stop serial-getty@ttyAMA0")
        # agetty takes the terminal from the group `dialout`, and udev gives it back.
        sh("udevadm trigger --settle --action=add /dev/ttyAMA0")
    assert "no console on ttyAMA0" in flatbridge("doctor", tmp_path).stdout
