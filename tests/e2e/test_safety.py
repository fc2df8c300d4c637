"""Real units are called safe, in sync or alike only on evidence. A second flatbridge plays them."""

import contextlib
import signal

import pytest
from harness import ROOT, Bench, flatbridge, wait_until
from swapping import departures, pair, report
from wire import INIT, PING, WHEEL, command_wheel, exchange

DEVICES = ROOT / "config/devices"


def wired(real, name="wheel", more=""):
    """A wheel whose real unit is at `real`. Its commands are tried for a second each."""
    return (
        f'[ports.{name}_b]\nkind = "uart"\ndevice = "{real}"\n[ports.{name}_a]\nkind = "uart"\n'
        f'[units.{name}]\nmodel = "nsp-wheel"\nport = "{name}_a"\nreal_port = "{name}_b"\n'
        f'real_timeout = "1 s"\n{more}\n'
    )


def spin(bench, port="wheel_a"):
    port = bench.serial(port)
    exchange(port, INIT)
    command_wheel(port, 0x03, 50)


@pytest.fixture
def real(start):
    return start(WHEEL).booted()


@pytest.mark.parametrize(
    ("kind", "model", "name", "safe", "sync"),
    [
        ("uart", "nsp-wheel", None, "read_back", "read_back"),
        ("can", "canopen-wheel", "setpoint", "read_back", "read_back"),
        ("can", "p31u", "out2", "no_command", "read_back"),
        ("i2c", "p31u", "out2", "no_command", "read_back"),
        ("i2c", "imtq", None, "read_back", "acknowledged"),
        ("can", "propulsion-terminal", "armed", "read_back", "read_back"),
        ("uart", "stim300", None, "no_command", "no_command"),
        ("can", DEVICES / "antenna.toml", None, "read_back", "no_command"),
        ("can", DEVICES / "heater.toml", "enabled", "sent", "sent"),
    ],
)
def test_each_model_says_what_evidence_it_has(start, kind, model, name, safe, sync):
    real, bench = pair(start, kind, model, "sample_rate = '125 Hz'" * (model == "stim300"))
    report = bench.json("swap", "u", "virtual")
    assert (report["outcome"], report["confirmed"]) == (safe, safe in ("read_back", "acknowledged"))
    if name:
        bench.json("set", f"u.{name}", "1")
    report = bench.json("swap", "u", "real", "sync")
    assert (report["outcome"], report["confirmed"]) == (sync, sync in ("read_back", "acknowledged"))
    if name:
        wait_until(lambda: real.get(f"u.{name}") == 1)


@pytest.mark.parametrize(
    ("kind", "model", "fault"),
    [
        ("can", DEVICES / "heater.toml", "u.enabled stuck value=1"),
        ("can", "propulsion-terminal", "u.armed stuck value=1"),
        ("i2c", "imtq", "u.current.x bias value=0.05"),
    ],
)
def test_a_unit_that_reports_another_state_is_not_confirmed(start, kind, model, fault):
    real, bench = pair(start, kind, model)
    real.json("fault", "add", *fault.split())
    assert bench.json("swap", "u", "virtual")["outcome"] == "disobeyed"
    assert bench.stop() == 0
    assert "the bridge is ending, and the real u may still be running: it reports another state" in bench.errors()


@pytest.mark.parametrize(("poll", "outcome"), [("output", "acknowledged"), ("control", "read_back")])
def test_a_register_on_i2c_is_read_back_if_it_is_polled(start, tmp_path, poll, outcome):
    (tmp_path / "gyro.toml").write_text(
        (DEVICES / "gyro.toml").read_text().replace("sync =", f'poll = "{poll}"\nsync =')
    )
    real, bench = pair(start, "i2c", tmp_path / "gyro.toml")
    real.json("set", "u.enabled", "1")
    assert (bench.json("swap", "u", "virtual")["outcome"], real.get("u.enabled")) == (outcome, False)


def test_modbus_registers_are_read_back(start, tmp_path):
    text = (DEVICES / "pressure-sensor.toml").read_text().replace("[frame]", 'safe = "settings"\n[frame]')
    (tmp_path / "sensor.toml").write_text(text)
    real, bench = pair(start, "uart", tmp_path / "sensor.toml")
    real.json("set", "u.damping", "2")
    assert (bench.json("swap", "u", "virtual")["outcome"], real.get("u.damping")) == ("read_back", pytest.approx(0.1))

    (tmp_path / "sensor.toml").write_text(text.replace("[frame]", 'read_back = "reading"\n[frame]'))
    assert "remove `read_back`" in flatbridge("check", bench.file).stderr


def test_a_restore_keeps_the_warning_and_the_last_try_and_replays(start, real):
    bench = start(wired(real.path("wheels"))).booted()
    bench.json("save", "before")
    bench.json("swap", "wheel", "real")
    spin(bench)
    real.json("fault", "add", "wheels", "cut")
    assert bench.json("swap", "wheel", "virtual")["outcome"] == "unanswered"
    real.json("fault", "clear", "all")
    assert "wheel may still be running" in bench.ctl("restore", "before", "--force").stdout
    assert (bench.json("status")["unconfirmed"], bench.json("status")["heap_calls"]) == (["wheel"], 0)
    assert (bench.stop(), real.get("wheel.mode"), "is ending" in bench.errors()) == (0, "idle", False)
    assert "no divergence" in flatbridge("replay", bench.folder).stdout


def test_a_restart_remembers_an_unconfirmed_unit_until_it_is_at_rest(start, real):
    bench = start(wired(real.path("wheels"), more='mode = "real"')).booted()
    spin(bench)
    bench.stop(signal.SIGKILL)
    bench.file.write_text(wired(real.path("wheels")))
    for unconfirmed in (["wheel"], []):
        wait_until(lambda: real.counters("wheels")["clients"] == 0)
        with contextlib.closing(Bench(bench.file, bench.folder)) as again:
            assert again.json("status")["unconfirmed"] == unconfirmed
            assert (again.stop(), real.get("wheel.mode")) == (0, "idle")


def test_a_power_line_counts_only_while_it_is_off_and_stays_off(start, real):
    more = 'mode = "real"\nreal_power = "line"\non_release = "power-off"\nallow_real_faults = true\n'
    more += '[ports.line]\nkind = "gpio"\ndirection = "out"\nsafe = "active"'
    bench = start(wired(real.path("wheels"), more=more)).booted()
    assert bench.json("swap", "wheel", "virtual")["confirmed"] is True
    bench.json("swap", "wheel", "real")
    bench.json("fault", "add", "line", "stuck-high")
    assert bench.json("swap", "wheel", "virtual")["confirmed"] is False
    bench.json("swap", "wheel", "real")
    spin(bench)
    assert (bench.stop(), real.get("wheel.mode")) == (0, "idle")


def test_a_checkpoint_from_the_middle_of_a_sync_does_not_command_real_hardware(start, real):
    bench = start(wired(real.path("wheels"))).booted()
    real.json("pause")
    for command in ["pause --force", "swap wheel real sync", "save middle", "resume"]:
        bench.json(*command.split())
    real.json("resume")
    assert "saved in mid-swap" in bench.ctl("restore", "middle", "--force").stderr


@pytest.mark.quick
@pytest.mark.parametrize(("action", "status"), [("duty = 0", 0), ("defaults", 2)])
def test_a_read_back_that_could_show_nothing_is_refused(tmp_path, action, status):
    (tmp_path / "heater.toml").write_text(
        '[device]\nsafe = "off"\nread_back = "get"\n[frame]\nkind = "line"\n[signals]\nduty = 0\n'
        f'[messages.off]\nrequest = "\'OFF\'"\nreply = "\'OK\'"\ndo = "{action}"\n'
        '[messages.get]\nrequest = "\'GET\'"\nreply = ["\'D \'", "duty: decimal"]\n'
    )
    result = flatbridge("check", tmp_path / "heater.toml")
    assert (result.returncode, "show nothing" in result.stderr) == (status, status == 2), result.stderr


def test_safe_does_all_that_it_can_and_lists_each_unit(start, real, tmp_path):
    dead, unplugged = start(WHEEL), tmp_path / "unplugged"
    unplugged.symlink_to(start(WHEEL).path("wheels"))
    coils = '[ports.i2c]\nkind = "i2c"\n[units.coils]\nmodel = "imtq"\nport = "i2c"\n'
    torquer = start(coils).booted()
    text = (
        wired(unplugged, "first")
        + wired(dead.path("wheels"), "second")
        + wired(real.path("wheels"), more='mode = "real"')
    )
    text += f'{coils}real_port = "b"\n[ports.b]\nkind = "i2c"\nrole = "controller"\ndevice = "{torquer.path("i2c")}"\n'
    bench = start(text).booted()
    spin(bench)
    torquer.json("transfer", "i2c", "address=0x10", "06 E8 03 00 00 00 00 00 00")
    bench.stop(signal.SIGKILL)
    unplugged.unlink()
    dead.json("swap", "wheel", "off")
    wait_until(lambda: real.counters("wheels")["clients"] == 0)

    result = flatbridge("safe", bench.file, "--dir", bench.folder)
    lines = {line.split()[2]: line for line in result.stdout.splitlines() if line.startswith("the real")}
    assert {unit: "NOT CONFIRMED" in line for unit, line in lines.items()} == {
        "first": True,
        "second": True,
        "wheel": False,
        "coils": False,
    }
    assert (result.returncode, real.get("wheel.mode"), torquer.get("coils.dipole.x")) == (1, "idle", 0)


def test_safe_rests_a_unit_on_a_shared_bus_only_if_it_was_real(start, real):
    bench = start(
        WHEEL.replace('"uart"', f'"uart"\ndevice = "{real.path("wheels")}"') + 'real_timeout = "1 s"'
    ).booted()
    assert "wheel was sent nothing" in flatbridge("safe", bench.file, "--dir", bench.folder).stdout
    bench.json("swap", "wheel", "real")
    bench.stop(signal.SIGKILL)
    for folder in (bench.folder, bench.folder / "mistyped"):
        result = flatbridge("safe", bench.file, "--dir", folder)
        assert (result.returncode, "the real wheel was read back" in result.stdout) == (0, True)


@pytest.mark.quick
def test_a_mode_that_cannot_be_stored_is_reported_as_it_is(start):
    bench = start(WHEEL).booted()
    bench.json("save", "before")
    (bench.folder / "modes.json").mkdir()
    refused = bench.ctl("swap", "wheel", "real")
    assert (refused.returncode, "`wheel` is still virtual" in refused.stderr) == (1, True)
    for command, mode in [("swap wheel off", "off"), ("restore before", "virtual")]:
        result = bench.ctl(*command.split())
        assert (result.returncode, "has taken effect" in result.stdout) == (0, True)
        assert bench.json("units")["wheel"]["mode"] == mode


@pytest.mark.quick
@pytest.mark.parametrize("wiring", ["", 'real_port = "far"\n[ports.far]\nkind = "uart"'])
def test_swapping_to_a_unit_that_is_not_there_says_so(start, wiring):
    bench = start(WHEEL + wiring).booted()
    assert "WARNING: the model is silent now" in bench.ctl("swap", "wheel", "real").stdout
    bench.serial("wheels").write(PING)
    wait_until(lambda: bench.json("status")["silent"] == ["wheel"])
    wait_until(lambda: "the real wheel is silent" in bench.errors())


def test_a_hung_unit_on_i2c_fails_over(start):
    _, bench = pair(start, "i2c", "ina226", model_lines="failover = 2\nallow_real_faults = true")
    bench.json("fault", "add", "u", "hang")
    wait_until(lambda: bench.json("units")["u"]["mode"] == "virtual")
    assert bench.json("fault", "list")[0]["state"] == "done"


@pytest.mark.parametrize(("fault", "row"), [("dead", "missing"), ("flip byte=3 bit=1", "damaged")])
def test_a_broken_stream_departs_from_its_model(start, fault, row):
    real, bench = pair(start, "uart", "stim300", "sample_rate = '125 Hz'")
    bench.json("shadow", "reset", "u")
    wait_until(lambda: report(bench)["frames"] > 0)
    real.json("fault", "add", "u", *fault.split())
    wait_until(lambda: row in departures(bench))
    # It departs in the same way if no good frame is ever compared.
    bench.json("shadow", "reset", "u")
    wait_until(lambda: row in departures(bench))
