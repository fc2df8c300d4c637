"""A second flatbridge plays the real unit."""

import signal
import subprocess

import pytest
from harness import BINARY, CUBESAT, ROOT, Bench, flatbridge, read_until, wait_until
from swapping import assert_one_reply_each
from wire import INIT, PING, PING_REPLY, WHEEL, Csp, ask_wheel, command_wheel, exchange, read_file

RPM = 0.10471975511965977
QUICK = WHEEL.replace('"uart"', '"uart"\npacing = false') + 'max_torque = "20 mN m"\n'


def split(real, settings=""):
    """A slow test machine must not be taken for a silent unit."""
    port = f'[ports.real]\nkind = "uart"\ndevice = "{real.path("wheels")}"\n'
    return f'{port}{QUICK}real_port = "real"\nreal_timeout = "20 s"\n{settings}'


@pytest.fixture
def real(start):
    return start(QUICK).booted()


def spin_up(bench, speed=3000 * RPM):
    port = bench.serial("wheels")
    exchange(port, INIT)
    command_wheel(port, 0x03, speed)
    wait_until(lambda: read_file(port, 0x15) == pytest.approx(speed))
    return port


def test_a_thousand_swaps_of_a_spinning_wheel(start, real):
    bench = start(split(real, 'mode = "real"\non_release = "none"')).booted()
    port = spin_up(bench)

    def ask(tag):
        assert ask_wheel(port, 0x9F, tag) == (0x9F, tag)
        assert read_file(port, 0x15) == pytest.approx(3000 * RPM, rel=1e-5)

    before = real.counters("wheels")["frames_out"]
    asked = 2 * assert_one_reply_each(bench, "wheel", ask)
    assert 500 < real.counters("wheels")["frames_out"] - before < asked - 500


def test_a_thousand_swaps_of_the_eps_on_can(start):
    eps = '[ports.bus]\nkind = "can"\npacing = false\n[units.eps]\nmodel = "p31u"\nport = "bus"\n'
    real = start(eps + 'charge = "50 %"\nsolar_power = "0.12 W"').booted()
    port = f'[ports.real]\nkind = "can"\ndevice = "{real.path("bus")}"\n'
    bench = start(f'{port}{eps}real_port = "real"\nreal_timeout = "20 s"\nmode = "real"').booted()
    client = Csp(bench.can("bus"), 1)
    client.send(9, b"\x05")

    def ask(tag):
        assert client.ask(1, tag) == tag
        block = client.ask(8, b"\x00")
        assert (int.from_bytes(block[6:8], "big"), block[32:36]) == (pytest.approx(7150, abs=3), b"\1\0\1\0")

    ask(b"first")
    assert_one_reply_each(bench, "eps", ask)


@pytest.mark.quick
def test_other_units_on_the_bus_stay_virtual(start, real):
    bench = start(
        split(real, 'mode = "real"') + '\n[units.other]\nmodel = "nsp-wheel"\nport = "wheels"\naddress = 0x21'
    )
    port = bench.booted().serial("wheels")
    assert [ask_wheel(port, 0x80, address=address)[0] for address in (0x20, 0x21)] == [0xA0, 0xA0]
    assert real.counters("wheels")["frames_in"] == 1


def test_swapping_out_rests_the_wheel_and_swapping_in_says_what_differs(start, real):
    bench = start(split(real, 'mode = "real"')).booted()
    port = spin_up(bench)
    assert bench.get("plant.rate.x") == pytest.approx(-5e-5 * 3000 * RPM / 0.05, rel=1e-3)
    bench.json("swap", "wheel", "virtual")
    assert (real.get("wheel.mode"), read_file(port, 0x15)) == ("idle", pytest.approx(3000 * RPM))

    text = bench.ctl("swap", "wheel", "real").stdout
    assert ["wheel.mode", "speed", "idle"] in [row.split() for row in text.splitlines()]
    assert ("swap wheel real sync" in text, real.get("wheel.mode"), bench.get("wheel.mode")) == (True, "idle", "idle")

    bench.json("swap", "wheel", "virtual")
    command_wheel(port, 0x03, -20)
    bench.json("swap", "wheel", "real", "sync")
    assert real.json("get", "wheel.mode", "wheel.setpoint") == {"wheel.mode": "speed", "wheel.setpoint": -20}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_real_wheel_is_not_left_running_and_the_mode_survives(start, real, how):
    bench = start(split(real)).booted()
    bench.json("swap", "wheel", "real")
    spin_up(bench, 50)
    bench.stop(how)
    if how == signal.SIGKILL:
        assert real.get("wheel.mode") == "speed"
        wait_until(lambda: real.counters("wheels")["clients"] == 0)
        assert flatbridge("safe", bench.file, "--dir", bench.folder).returncode == 0
    assert real.get("wheel.mode") == "idle"

    for text, mode in [(split(real), "real"), (split(real, 'mode = "off"'), "off")]:
        wait_until(lambda: real.counters("wheels")["clients"] == 0)
        bench.file.write_text(text)
        again = Bench(bench.file, bench.folder)
        try:
            assert again.json("units")["wheel"]["mode"] == mode
        finally:
            again.close()


@pytest.mark.parametrize("is_swapped_out", [False, True])
def test_a_cut_or_a_lost_request_does_not_keep_the_wheel_spinning_past_the_end(start, real, is_swapped_out):
    bench = start(split(real, 'mode = "real"\nallow_real_faults = true')).booted()
    port = spin_up(bench, 50)
    bench.json("fault", "add", "real", "cut")
    if is_swapped_out:
        assert bench.json("swap", "wheel", "virtual")["confirmed"] is False
        assert "may be running" in bench.ctl("status").stdout
    else:
        port.write(PING)
        wait_until(lambda: bench.counters("real")["severed"])
    assert (bench.stop(), real.get("wheel.mode")) == (0, "idle")


@pytest.mark.quick
def test_stored_modes_of_format_1_open_and_broken_ones_stop_the_run(tmp_path):
    (tmp_path / "bench.toml").write_text(WHEEL)
    (tmp_path / "modes.json").write_text('{"format": 1, "units": {"wheel": {"mode": "off", "instead_of": "virtual"}}}')
    assert "`wheel` is off, as it was left" in flatbridge("run", tmp_path, "--dir", tmp_path, "--for", "0").stderr
    (tmp_path / "modes.json").write_text('{"format": 1, "uni')
    result = flatbridge("run", tmp_path, "--dir", tmp_path, "--for", "0")
    assert (result.returncode, "no real unit is live" in result.stderr) == (1, True)


@pytest.mark.parametrize("inertia", [5e-5, 5.5e-5])
def test_shadow_report(start, inertia):
    real = start(QUICK + f"inertia = {inertia}").booted()
    bench = start(split(real, 'mode = "shadow"\ntolerance = { time = "2 s", latency = "10 s" }')).booted()
    port = spin_up(bench, 100)
    for file in (0x15, 0x16, 0x28):
        read_file(port, file)
    bench.let_pass(2.1)
    report = bench.json("shadow", "report", "wheel")
    if inertia == 5e-5:
        assert (report["matches"], report["departures"]) == (True, {})
    else:
        assert set(report["departures"]) == {"momentum", "inertia"}
        assert report["departures"]["momentum"]["difference"] == pytest.approx(5e-4, rel=1e-3)
        assert "N m s (+10.0 %)" in bench.ctl("shadow", "report", "wheel").stdout


@pytest.mark.quick
def test_failover_is_an_event(start, real):
    bench = start(split(real, 'mode = "real"\nfailover = 1').replace("20 s", "50 ms")).booted()
    real.json("swap", "wheel", "off")
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    wait_until(lambda: [event["kind"] for event in bench.json("events")][:2] == ["failover", "swap"])
    wait_until(lambda: (path := bench.folder / "modes.json").exists() and '"mode": "virtual"' in path.read_text())


def test_two_responders_are_reported(start):
    bench = start(WHEEL).booted()
    bench.serial("wheels").write(PING_REPLY)
    wait_until(lambda: "TWO RESPONDERS" in bench.ctl("status").stdout)
    wait_until(lambda: "two responders have the address of wheel" in bench.errors())


@pytest.mark.parametrize(("kind", "transfer"), [("i2c", "address=0x20 24"), ("spi", "A4")])
def test_a_real_magnetometer_is_polled_republished_and_shadowed(start, kind, transfer):
    sensor = f'[ports.bus]\nkind = "{kind}"\n[units.mag]\nmodel = "rm3100"\nport = "bus"\nnoise = 0\n'
    real = start('[plant]\nfield = ["30 uT", "-10 uT", "45 uT"]\n' + sensor).booted()
    port = f'[ports.real]\nkind = "{kind}"\nrole = "controller"\ndevice = "{real.path("bus")}"\n'
    bench = start(f'{port}{sensor}real_port = "real"\nmode = "shadow"').booted()
    wait_until(lambda: bench.ctl("transfer", "bus", *transfer.split()[:-1], "01 79").returncode == 0)
    wait_until(lambda: "00 08 CA FF FD 12" in bench.json("transfer", "bus", *transfer.split(), "read=9")["read"])
    assert bench.get("mag.field.x") == pytest.approx(30e-6)
    wait_until(lambda: "field.x" in bench.json("shadow", "report", "mag")["departures"])

    real.json("swap", "mag", "off")
    wait_until(lambda: bench.ctl("transfer", "bus", *transfer.split(), "read=9").returncode == 1)


def test_the_flight_computer_moves_to_the_backup_bus_and_recovers(start):
    # The example's cut is timed for a person. Here it waits until the wheels are at work.
    text = (ROOT / "config/backup-bus.toml").read_text()
    bench = start(text.replace("at=3s", "when=wheel_x.speed>40 for=1h"))
    with subprocess.Popen([BINARY, "flight-computer", "--dir", bench.folder], stdout=subprocess.PIPE) as computer:
        try:
            read_until(computer.stdout, b"moving to the other bus")
            wait_until(lambda: max(map(abs, bench.json("get", "plant.rate").values())) < 1e-3)
        finally:
            computer.terminate()
    assert bench.json("fault", "list")[0]["state"] == "active"
    assert bench.counters("wheels_backup")["frames_out"] > 100


@pytest.mark.quick
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('real_port = "bus"', "no other uart port `bus`"),
        ('real_port = "imu"', "faces the flight computer"),
        ('on_release = "power-off"', "nothing can switch"),
        ('real_power = "imu"', "not an output line"),
        ("tolerance = { sped = 1 }", "did you mean `speed`?"),
    ],
)
def test_mistakes_in_the_wiring(tmp_path, setting, message):
    (tmp_path / "bench.toml").write_text(CUBESAT + setting)
    result = flatbridge("check", tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
