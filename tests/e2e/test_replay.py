"""Replay, and checkpoints."""

import re
import shutil

import pytest
from harness import CUBESAT, POWERED_CUBESAT, ROOT, flatbridge
from hosts import Host, Relay, flight_computer, python_host
from recordings import assert_replays, messages, parts
from wire import INIT, PING, PING_REPLY, WHEEL, command_wheel, exchange, read_file

from flatbridge import Clock, Control, Gpio, I2c, Spi

pytestmark = pytest.mark.quick

STORED = ROOT / "tests/data/format1"
FLASH = '[ports.spi]\nkind = "spi"\n[units.flash]\nmodel = "w25q32"\nport = "spi"\n'
SPINNER = """
from flatbridge import host
class Spinner:
    def __init__(self, first):
        print("joined at", first.time, flush=True)
    def step(self, frame):
        return {"plant.rate.z": 0.2 - frame["plant.wheel_momentum.z"] / 0.02}
host.main(host.arguments(None).parse_args(), Spinner)
"""


@pytest.mark.slow
def test_a_real_time_run_with_traffic_swaps_faults_stalls_and_a_host(start, closing):
    real = start(WHEEL).booted()
    host = closing(Host(*python_host("-c", SPINNER)))
    text = CUBESAT.replace('power = "eps.out0"', 'power = "eps.out0"\nreal_port = "real"')
    text += f'[ports.real]\nkind = "uart"\ndevice = "{real.path("wheels")}"\n[record]\nfile_size = "100 kB"\n'
    text += f'[host]\npeer = "{closing(Relay(host.address)).address}"\nin = ["plant.rate.z"]\n'
    text += '[ports]\ni2c.kind = "i2c"\narm = { kind = "gpio", direction = "in" }\n'
    text += 'pps = { kind = "gpio", direction = "out", signal = "clock.pps" }\n'
    bench = start(text + '[units]\nmag = { model = "rm3100", port = "i2c" }\nclock.model = "timing-source"')
    with flight_computer(bench) as computer, I2c(bench.folder, "i2c") as i2c, Gpio(bench.folder, "arm") as arm:
        bench.json("expect", "|wheel_x.speed| > 10 and host.received > 10 within 25 s")
        for index, command in enumerate([
            "fault add wheel_y ber rate=0.002", "swap wheel_x shadow sync", "fault add imu.rate.x noise value=0.01",
            "fault add imu babble for=0.2s", "swap wheel_x virtual", "set eps.battery.charge 0.5", "fault clear all",
        ]):  # fmt: skip
            bench.json(command)
            arm.drive(index % 2 == 0)
            i2c.write(0x20, b"\x00\x70")
            bench.freeze(0.05)
            bench.json("wait", "0.2")
            assert i2c.write_read(0x20, b"\x24", 9) != bytes(9)
        host.close()
        bench.json("expect", "host.state = quiet within 20 s")
        computer.kill()
    assert bench.json("status")["late"] > 0
    assert bench.counters("real")["frames_in"] > 0
    assert bench.json("status")["heap_calls"] == 0
    assert bench.stop() == 0
    shutil.rmtree(real.folder / "ports")
    bench.file.unlink()
    assert len(parts(bench.folder)) > 1
    assert "note" not in assert_replays(bench.folder)


@pytest.fixture
def spun_up(start):
    """A recording in which a wheel is pinged at 0.2 s, commanded at 0.5 s and read at 1.5 s."""
    bench = start(WHEEL + 'max_torque = "2 mN m"', "--lockstep", "flight", "--speed", "max")
    with Clock(bench.folder) as clock:
        port = bench.serial("wheels")
        clock.sleep_until(0.2)
        assert exchange(port, PING) == PING_REPLY
        exchange(port, INIT)
        clock.sleep_until(0.5)
        command_wheel(port, 0x03, 300)
        bench.json("fault add wheel.speed bias value=1 at=1s")
        clock.sleep_until(1.5)
        read_file(port, 0x15)
        clock.sleep_until(2)
    assert bench.process.wait() == 0
    return bench


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            'max_torque = "3 mN m"',
            r"first divergence at 1.500000 s\n  recorded: port wheels < C0 11 20 A7 15 .*\n"
            r"  replayed: port wheels < C0 11 20 A7 15 .*\nsignals first differ at 0.600000 s\n  recorded: plant",
        ),
        (
            'max_torque = "2 mN m"\nboot_time = "300 ms"',
            r"first divergence at 0.200000 s\n  recorded: port wheels < C0 11 20 A0 .*\n  replayed: nothing",
        ),
        (
            'max_torque = "2 mN m"\n[plant]\nrate = [0, 0, 1]',
            r"samples\nsignals first differ at 0.100000 s\n  recorded: plant.rate.z = 0.0\n  replayed: .*z = [01]",
        ),
    ],
    ids=["torque", "boot-time", "unseen"],
)
def test_a_changed_parameter_is_reported_where_it_first_shows(spun_up, change, expected):
    assert_replays(spun_up.folder, "--bench", spun_up.file)
    spun_up.file.write_text(WHEEL + change)
    result = flatbridge("replay", spun_up.folder, "--bench", spun_up.file)
    assert (result.returncode, bool(re.search(expected, result.stdout))) == (1, True), result.stdout
    assert_replays(spun_up.folder)


def test_a_bench_of_another_shape_is_refused(spun_up):
    spun_up.file.write_text(WHEEL.replace("nsp-wheel", "st16"))
    result = flatbridge("replay", spun_up.folder, "--bench", spun_up.file)
    assert (result.returncode, "it has:   unit wheel: nsp-wheel version 2" in result.stderr) == (2, True)


def test_it_stops_at_a_time_and_opens_a_shell(spun_up, tmp_path):
    script = "get wheel.speed\nfault list\nstatus\nsave there\nwait 0.5\nget wheel.speed\n"
    shown = assert_replays(spun_up.folder, "--until", "1.2s", "--shell", "--dir", tmp_path / "copy", input=script)
    recorded = {time: content["speed"] for _, time, content in messages(spun_up.folder, "/signals/wheel")}
    speeds = [float(speed) for speed in re.findall(r"wheel.speed  (\S+) rad", shown)]
    assert speeds == pytest.approx([recorded[1.2], recorded[1.7]], rel=1e-5)
    assert "FAULT 1 ACTIVE: wheel.speed bias value=1 at=1s" in shown
    assert [path.name for path in (tmp_path / "copy").glob("*.[cm]*")] == ["there.checkpoint"]
    assert flatbridge("replay", spun_up.folder, "--shell", input="get nothing\n").returncode == 1


def test_the_shell_has_the_events_up_to_where_it_stops(spun_up):
    for until, is_there in [("0.9s", False), ("1s", True), ("2s", True)]:
        shown = assert_replays(spun_up.folder, "--until", until, "--shell", input="events\n")
        assert shown.count("1.000  fault 1 starts: wheel.speed bias") == is_there


def test_the_shell_does_not_warn_of_a_real_unit_that_it_cannot_reach(start):
    real = start(WHEEL).booted()
    bench = start(WHEEL + f'real_port = "real"\n[ports.real]\nkind = "uart"\ndevice = "{real.path("wheels")}"').booted()
    bench.json("swap wheel real")
    bench.json("wait 0.1")
    while_real = bench.time()
    bench.json("wait 0.1")
    assert bench.stop() == 0
    result = flatbridge("replay", bench.folder, "--until", while_real, "--shell", input="events\n")
    assert (result.returncode, "wheel is real" in result.stdout, result.stderr) == (0, True, "")


def test_two_runs_are_refused_and_a_missing_last_file_is_noted(start):
    one, other = start(WHEEL, "--paused"), start(WHEEL, "--paused")
    for command in ["step 200", "save here", "restore here", "step 200"]:
        one.json(command)
    assert (one.stop(), other.stop()) == (0, 0)
    result = flatbridge("replay", one.folder, other.folder)
    assert (result.returncode, result.stdout, "is of another run" in result.stderr) == (2, "", True)
    assert "no traffic and no sample to compare" in assert_replays(other.folder)

    first, last = parts(one.folder)
    assert "note" not in assert_replays(one.folder)
    assert "was given after file 2" in assert_replays(last, first)
    last.unlink()
    assert "note: the run went on after 0.200 s" in assert_replays(one.folder)
    assert "note: the run went on after 0.200 s" in flatbridge("export", one.folder, "--to", "csv").stderr


def run_on(bench, clock, ports):
    """A second of a flight computer that keeps no state of its own."""
    (wheels, imu, spi), heard = ports, []
    for _ in range(10):
        clock.sleep(0.1)
        command_wheel(wheels, 0x03, 50 * clock.now)
        spi.transfer(b"\x06")
        spi.transfer(bytes([2, round(clock.now * 10), 0, 0, 0x5A]))
        clock.sleep(0.01)
        flash = b"".join(spi.transfer(bytes([3, page, 0, 0, 0]))[4:] for page in range(40))
        heard += [clock.now, read_file(wheels, 0x15), imu.read(imu.in_waiting), flash]
    return heard, bench.json("get", "*"), bench.json("get", "*", "--reported"), bench.json("fault", "list")


def test_restoring_and_running_on_gives_the_same_bytes_as_never_stopping(start, closing):
    bench = start(POWERED_CUBESAT + FLASH, "--lockstep", "flight", "--speed", "max")
    with Clock(bench.folder) as clock:
        ports = (bench.serial("wheels"), bench.serial("imu"), closing(Spi(bench.folder, "spi")))
        clock.sleep(0.5)
        exchange(ports[0], INIT)
        for fault in ["imu ber rate=0.01", "wheel_x.speed noise value=1", "wheel_y reset at=2s"]:
            bench.json("fault", "add", fault)
        run_on(bench, clock, ports)
        assert bench.json("save", "middle")["time"] == 1.6
        never_stopped = run_on(bench, clock, ports)
        run_on(bench, clock, ports)
        bench.json("fault clear all")
        assert bench.json("restore", "middle")["time"] == 1.6
        clock.sleep(0)
        assert run_on(bench, clock, ports) == never_stopped
        assert bench.json("status")["heap_calls"] == 0
    assert bench.process.wait() == 0
    assert "to 2.700 s" in assert_replays(bench.folder)
    assert (bench.folder / "flash.bin").read_bytes().count(0x5A) == never_stopped[0][-1].count(0x5A) == 20

    other = start(POWERED_CUBESAT + FLASH, "--lockstep", "flight", "--speed", "max")
    with Clock(other.folder) as clock:
        ports = (other.serial("wheels"), other.serial("imu"), closing(Spi(other.folder, "spi")))
        other.json("restore", bench.folder / "middle.checkpoint")
        clock.sleep(0)
        assert run_on(other, clock, ports) == never_stopped
    assert other.process.wait() == 0


def test_in_real_time_the_ports_and_the_host_carry_on(start, closing):
    host = closing(Host(*python_host("-c", SPINNER)))
    sensor = '[ports.i2c]\nkind = "i2c"\n[units.mag]\nmodel = "rm3100"\nport = "i2c"\n'
    bench = start(WHEEL + sensor + f'[host]\npeer = "{host.address}"\nin = ["plant.rate.z"]').booted()
    with Control(bench.folder) as control, I2c(bench.folder, "i2c") as i2c:
        control.expect("host.state = connected", within=25)
        control.save("early")
        control.speed("max")
        control.wait(200)
        control.speed(1)
        assert i2c.write_read(0x20, b"\x36", 1) == b"\x22"
        assert control.restore("early") < 100
        # A reply that waited for the old time to come round again would outlast the test's timeout.
        assert i2c.write_read(0x20, b"\x36", 1) == b"\x22"
        assert exchange(bench.serial("wheels"), PING) == PING_REPLY
        received = control.get("host.received")
        control.expect(f"host.received > {received + 20} and host.state = connected and host.time < 100", within=25)


def test_real_ports_need_force_and_a_real_unit_is_never_talked_over(start):
    real = start(WHEEL).booted()
    bench = start(WHEEL + f'real_port = "real"\n[ports.real]\nkind = "uart"\ndevice = "{real.path("wheels")}"').booted()
    bench.json("save", "a")
    assert "add --force" in bench.ctl("restore", "a").stderr
    bench.json("restore", "a", "--force")
    bench.json("swap", "wheel", "real")
    assert "first `swap wheel virtual`" in bench.ctl("restore", "a", "--force").stderr


def test_what_cannot_be_restored_leaves_the_bench_as_it_is(start):
    bench, other = start(WHEEL, "--paused"), start(CUBESAT, "--paused")
    saved = other.json("save", "other")["file"]
    bench.json("save", "own")
    bench.json("step", 5)
    (bench.folder / "cut.checkpoint").write_bytes((bench.folder / "own.checkpoint").read_bytes()[:-9])
    for words, cause in [
        (["restore", saved], "it has:   port bus: can"),
        (["restore", "cut"], "damaged"),
        (["restore", "absent"], "no such file"),
        (["restore", bench.file], "not a checkpoint"),
        (["save", "../outside"], "cannot be a name"),
    ]:
        assert cause in bench.ctl(*words).stderr
    assert bench.time() == 0.005


def test_files_of_format_1_still_open(start):
    """These files were stored once and must never be written again. A change that breaks them needs a migration."""
    assert "to 3.000 s" in assert_replays(STORED)
    assert len(flatbridge("export", STORED, "--to", "csv").stdout.splitlines()) == 5
    bench = start((STORED / "bench.toml").read_text(), "--paused")
    assert bench.json("restore", STORED / "two.checkpoint")["time"] == 2
    bench.json("wait", "1")
    assert bench.get("plant.rate.x") == messages(STORED, "/signals/plant")[-1][2]["rate.x"]
