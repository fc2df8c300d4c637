"""`tune` and `reload`."""

import concurrent.futures
import os
import re
from pathlib import Path

import pytest
from harness import ROOT
from recordings import assert_replays, parts
from wire import INIT, PING, PING_REPLY, WHEEL, command_wheel, exchange

from flatbridge import Control

THERMOMETER = (ROOT / "config/devices/thermometer.toml").read_text()


@pytest.fixture
def bench(start, tmp_path):
    (tmp_path / "t.toml").write_text(THERMOMETER)
    thermometer = '[ports.t]\nkind = "uart"\n[units.t]\nmodel = "../t.toml"\nport = "t"\n'
    return start(f'[record]\nfile_size = "100 kB"\n{thermometer}{WHEEL}').booted()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def temperature(port):
    port.write(b"TEMP?\r\n")
    return port.readline().strip().decode()


def test_a_tuned_wheel_goes_on_from_its_speed_and_a_restore_keeps_the_parameter(bench):
    port = bench.serial("wheels")
    exchange(port, INIT)
    bench.let_pass(0.2)
    command_wheel(port, 0x12, 0.001)
    bench.json("pause")
    bench.json("save before")

    def gain():
        before = bench.get("wheel.speed")
        bench.json("step 100")
        return bench.get("wheel.speed") - before

    light, speed = gain(), bench.get("wheel.speed")
    assert bench.json("tune wheel.inertia 0.1 g m^2") == {"units": ["wheel"], "notes": []}
    assert (bench.get("wheel.speed"), gain()) == (speed, pytest.approx(light / 2, rel=0.01))
    bench.json("restore before")
    assert gain() == pytest.approx(light / 2, rel=0.01)
    assert bench.json("reload")["notes"] == ["`wheel.inertia` was tuned, and is now as the file has it"]
    assert gain() == pytest.approx(light, rel=0.01)
    assert bench.stop() == 0
    assert_replays(bench.folder)


def test_it_says_what_does_not_act_at_once(bench, start):
    assert (bench.json("tune wheel.voltage 7 V")["notes"], bench.get("wheel.voltage")) == ([], 7)
    bench.json("set wheel.voltage 6")
    assert "`wheel.voltage` would start at another value" in bench.ctl("tune wheel.voltage 8").stdout
    assert bench.get("wheel.voltage") == 6
    assert bench.json("tune wheel.axis [0, 0, 1]")["units"] == ["wheel"]
    timer = start('ports.p.kind = "uart"\nunits.gnss = { model = "ublox-gnss", port = "p" }').booted()
    assert "only when `gnss` next boots" in timer.ctl("tune gnss.cold_start 5 s").stdout


def test_an_edited_device_file_answers_on_the_open_port(bench, tmp_path):
    port = bench.serial("t")
    bench.json("set t.temperature 30")
    bench.let_pass(0.01)
    assert temperature(port) == "T=30.0"
    edit(tmp_path / "t.toml", "reply = [\"'T='\"", f"# {'x' * 5000}\nreply = [\"'C='\"")
    assert bench.json("reload")["units"] == ["t"]
    assert temperature(port) == "C=30.0"
    assert bench.ctl("reload").stdout == "no unit has changed\n"
    assert bench.stop() == 0
    (tmp_path / "t.toml").unlink()
    assert_replays(bench.folder)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("t.toml", "[signals]", "[signals]\nadded = 1", "the signal `t.added` has come"),
        (
            "t.toml",
            "[messages.read]",
            "[messages.tick]\nevery = '1 s'\nsend = \"'x'\"\n[messages.read]",
            "`t` has other timers",
        ),
        ("t.toml", "decimal[.1]", "decimol", "t.toml:14:"),
        (
            "bench0/bench.toml",
            "[ports.t]",
            "[ports.t]\nbaud = 9600",
            "`ports.t.baud` has changed, which needs a restart",
        ),
        ("bench0/bench.toml", "[units.wheel]", "[units.wheel]\naddress = 0x21", "`units.wheel.address` has changed"),
        (
            "bench0/bench.toml",
            "[units.wheel]",
            "[units.x]\nmodel = 'load-switch'\n[units.wheel]",
            "`units.x.model` has changed",
        ),
        ("bench0/bench.toml", "[units.wheel]", "[units.wheel]\ninertia = '3 V'", "bench.toml:12:"),
    ],
)
def test_a_bad_file_or_a_deep_change_changes_nothing(bench, tmp_path, file, old, new, cause):
    edit(tmp_path / "t.toml", "reply = [\"'T='\"", "reply = [\"'C='\"")
    edit(tmp_path / file, old, new)
    result = bench.ctl("reload")
    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
    assert temperature(bench.serial("t")) == "T=21.5"


def test_a_bad_tuning_is_refused(bench):
    for line, cause in [
        ("wheel.inertai 1", "did you mean `inertia`?"),
        ("weel.inertia 1", "did you mean `wheel`?"),
        ("wheel.inertia -1", "`inertia` cannot be `-1`; use a value from"),
        ("wheel.address 0x21", "needs a restart"),
        ("wheel 3", "names no parameter"),
    ]:
        result = bench.ctl(f"tune {line}")
        assert (result.returncode > 0, cause in result.stderr) == (True, True), result.stderr


def test_a_thousand_reloads_lose_no_reply_and_leak_nothing(bench, tmp_path):
    wheel, thermometer = bench.serial("wheels"), bench.serial("t")

    def held():
        status = Path(f"/proc/{bench.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1])

    def reload_often():
        sizes = []
        with Control(bench.folder) as control:
            for count in range(1000):
                bench.file.write_text(
                    re.sub(r"\ninertia.*", "", bench.file.read_text()) + f"\ninertia = {count + 1}e-6"
                )
                (tmp_path / "t.toml").write_text(f"{THERMOMETER}# {count}")
                assert control.command("reload")["units"] == ["t", "wheel"]
                sizes.append((held(), len(os.listdir(f"/proc/{bench.process.pid}/fd"))))
        return sizes

    with concurrent.futures.ThreadPoolExecutor() as pool:
        reloads = pool.submit(reload_often)
        while not reloads.done():
            assert (exchange(wheel, PING), temperature(thermometer)) == (PING_REPLY, "T=21.5")
    early, late = (
        [min(column) for column in zip(*part, strict=True)]
        for part in (reloads.result()[400:500], reloads.result()[900:])
    )
    assert (late[0] - early[0] < 1500, late[1] <= early[1]) == (True, True), (early, late)
    assert (bench.json("status")["heap_calls"], bench.stop()) == (0, 0)
    assert len(parts(bench.folder)) > 1
    assert_replays(bench.folder, timeout=300)
    assert_replays(parts(bench.folder)[-1], timeout=300)
