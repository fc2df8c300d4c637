"""One bench on several boards: its file, its shell and its time."""

import csv
import io
import json
import math
import subprocess

import pytest
from harness import BINARY, TIMEOUT, flatbridge, wait_until
from recordings import assert_replays, joined, messages
from testbeds import EXAMPLE, POWERED, flying
from wire import PING, PING_REPLY, exchange

TWO = """
[boards.main]
ports = ["switch"]
[boards.far]
ports = ["wheels", "spi"]
[ports]
switch = { kind = "gpio", direction = "in" }
wheels = { kind = "uart" }
spi = { kind = "spi" }
[units]
wheel = { model = "nsp-wheel", port = "wheels", axis = [1, 0, 0], power = "switch" }
flash = { model = "w25q32", port = "spi" }
"""


def test_the_same_file_runs_on_one_desk(start, tmp_path):
    bench = start(EXAMPLE, "--lockstep", "flight", "--speed", "max", "--paused", "--outlive-flight")
    with flying(bench):
        bench.json("expect", "|plant.rate| < 0.05 deg/s within 30 s")
    assert (bench.get("board.power.state"), bench.json("units")["imu"]["board"]) == ("connected", "sensors")
    assert "board power on virtual, reading 4 signals of others: eps" in flatbridge("check", bench.file).stdout


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["bus"]', '["buss"]', "did you mean `bus`?"),
        ('["bus"]', '["bus", "imu"]', "`imu` is on board `power` already"),
        ('["bus"]', '["bus"]\nunits = ["imu"]', "is on board `power`, but port `imu` is on `sensors`"),
        ('["bus"]', '["bus"]\nunits = ["plant"]', "`plant` is not among the bench's units"),
        ('["bus"]', '["bus"]\nboard = "rpi9"', "unknown board `rpi9`"),
        ('["imu"]', "[]", "connector `uart_a` is already used"),
        ('"1 kHz"', '"10 kHz"', "too fast"),
        ("[plant]", '[host]\npeer = "127.0.0.1:1"\nin = ["eps.battery.charge"]\n[plant]', "cannot be set from `main`"),
        ("# credentials", 'timeout = "10 ms" #', "between two heartbeats"),
        ("\nimu = { model", "\nboard = { model", "the name `board` is reserved"),
    ],
)
def test_a_mistake_in_the_file_is_named_at_its_line(tmp_path, old, new, cause):
    (tmp_path / "bench.toml").write_text(EXAMPLE.replace(old, new))
    result = flatbridge("check", tmp_path / "bench.toml")
    assert (result.returncode, cause in result.stderr, "bench.toml:" in result.stderr) == (2, True, True), result.stderr


def test_each_board_may_have_hardware_of_its_own(tmp_path):
    text = EXAMPLE.replace('["bus"]', '["bus"]\nboard = "rpi4"')
    (tmp_path / "bench.toml").write_text(text)
    assert "board power on rpi4" in flatbridge("check", tmp_path / "bench.toml").stdout
    assert "mcp251xfd" in flatbridge("wiring", tmp_path, "--as", "power").stdout
    refused = flatbridge("run", tmp_path, "--as", "main", "--paused")
    assert (refused.returncode, "these ports are real: bus" in refused.stderr) == (2, True)
    assert "did you mean `power`?" in flatbridge("run", tmp_path, "--as", "powr").stderr
    alone = flatbridge("timing", tmp_path, "--as", "sensors", "--for", "0.3s", "--json", "--dir", tmp_path / "run")
    assert json.loads(alone.stdout)["timing"]["tick_lateness"]["count"] > 0
    assert "give --seed there" in flatbridge("run", tmp_path, "--as", "sensors", "--seed", 2).stderr


def test_signals_cross_both_ways_and_a_unit_answers_on_its_own_board(rig):
    boards = rig(TWO)
    lead = boards.start_all()
    assert [sorted(path.name for path in (it / "ports").iterdir()) for it in boards.folders()] == [
        ["shell", "switch"],
        ["shell", "spi", "wheels"],
    ]
    lead.json("set", "port.switch", "on")
    wait_until(lambda: lead.json("units")["wheel"]["state"] == "running")
    wheels = boards["far"].serial("wheels")
    with lead.frozen():
        assert exchange(wheels, PING) == PING_REPLY
    lead.json("set", "wheel.speed", "1000 rpm")
    lead.json("expect", "plant.wheel_momentum.x > 0.004 within 5 s")


def test_a_pulse_between_two_ticks_still_crosses(rig):
    boards = rig(TWO)
    lead = boards.start_all("--paused")
    lead.json("set", "port.switch", "on")
    lead.json("step", "2000")
    assert lead.json("units")["wheel"]["state"] == "running"
    line = lead.socket("ports/switch")
    edges = lead.counters("switch")["frames_in"]
    line.sendall(b"0\n1\n")
    wait_until(lambda: lead.ctl("step").returncode == 0 and lead.counters("switch")["frames_in"] == edges + 2)
    assert lead.json("units")["wheel"]["state"] == "booting"


def test_one_shell_reaches_every_unit(rig):
    boards = rig(POWERED)
    lead = boards.start_all("--paused")
    lead.json("wait", "2 s")
    assert {name: unit["state"] for name, unit in lead.json("units").items()} == dict.fromkeys(
        ["eps", "imu", "wheel_x", "wheel_y", "wheel_z"], "running"
    )
    assert lead.counters("imu")["frames_out"] == boards["sensors"].counters("imu")["frames_out"] > 100
    lead.json("set", "eps.battery.charge", "0.5")
    assert lead.get("eps.battery.charge") == boards["power"].get("eps.battery.charge") == 0.5

    # The first waits on one follower for a signal of another.
    added = ["imu drop when=eps.battery.charge<0.4", "wheel_x hang", "eps reset at=100s"]
    assert [lead.json("fault", "add", text)["id"] for text in added] == [1, 2, 3]
    lead.json("always", "frame imu out every 20 ms for 0.2 s")
    lead.json("set", "eps.battery.charge", "0.3")
    failed = lead.ctl("always", "frame imu out every 20 ms for 0.2 s")
    assert (failed.returncode, "a check has failed" in failed.stderr) == (1, True)
    assert [(fault["id"], fault["fired"] > 0) for fault in lead.json("fault", "list")] == [
        (1, True),
        (2, True),
        (3, False),
    ]
    wait_until(lambda: f"on sensors: fault 1 starts: {added[0]}" in lead.events())
    lead.json("fault", "clear", "1")
    lead.json("expect", "frame imu out within 0.1 s")
    lead.json("fault", "clear", "all")
    assert lead.json("fault", "list") == []

    assert lead.json("swap", "imu", "off")["mode"] == "off"
    lead.json("never", "frame imu out for 0.2 s")
    lead.json("swap", "imu", "virtual")
    lead.json("resume")
    assert json.loads(lead.ctl("--json", "dump", "imu", "count=1").stdout)["unit"] == "imu"
    assert "imu" in lead.ctl("top").stdout


def test_transfers_and_bytes_reach_a_followers_units(rig, tmp_path):
    boards = rig(
        TWO.replace('"spi"]', '"spi", "air"]')
        + 'radio = { model = "sx1276", port = "spi", address = 1, air = "air" }\n[ports.air]\nkind = "radio"'
    )
    lead = boards.start_all().booted()
    assert "EF 40 16" in lead.ctl("transfer", "spi", "address=0", "9F 00 00 00").stdout
    (tmp_path / "packet").write_bytes(b"hello")
    sent = [board.ctl("send", "radio.uplink", f"@{tmp_path / 'packet'}") for board in (lead, boards["far"])]
    assert (sent[0].stdout, sent[0].stderr) == (sent[1].stdout, sent[1].stderr)
    assert "no buffer" not in sent[0].stderr


def test_a_followers_own_shell_shows_nothing_out_of_date(rig):
    boards = rig(POWERED)
    lead, sensors = boards.start_all(), boards["sensors"]
    assert (list(sensors.json("units")), list(sensors.json("ports"))) == (["imu"], ["imu"])
    wait_until(lambda: sensors.get("eps.out3"))
    for command in [
        "get wheel_x.speed",
        "swap eps off",
        "dump bus",
        "pause",
        "fault add imu dead",
        "save a",
        "wait 1s",
    ]:
        refused = sensors.ctl(command)
        assert (refused.returncode, "`main`" in refused.stderr) == (1, True), command
    wait_until(lambda: sensors.ctl("swap", "imu", "off").returncode == 0)
    lead.json("pause")
    assert "give that command there" in sensors.ctl("swap", "imu", "virtual").stderr
    assert "waiting for another board" in sensors.ctl("status").stdout


def test_the_boards_share_one_time(rig):
    boards = rig(POWERED)
    lead = boards.start_all()

    def ticks():
        return {board.json("status")["ticks"] for board in boards.boards.values()}

    for _ in range(5):
        paused = lead.json("pause")["ticks"]
        assert ticks() == {paused}
        lead.json("step", "7")
        assert ticks() == {paused + 7}
        lead.json("resume")
        lead.let_pass(0.05)

    # All run on one monotonic clock here, so their epochs give the true offsets.
    def is_within_its_uncertainty(name):
        own, its = lead.json("status")["testbed"], boards[name].json("status")["testbed"]
        uncertainty = its["boards"]["main"]["uncertainty"]
        return uncertainty is not None and abs(its["epoch"] - own["epoch"]) <= uncertainty < 0.01

    for name in ("power", "sensors"):
        wait_until(lambda name=name: is_within_its_uncertainty(name))
    assert "+/-" in lead.ctl("status").stdout


def test_a_checkpoint_covers_every_board(rig):
    boards = rig(POWERED)
    lead = boards.start_all()
    lead.let_pass(0.3)
    saved = lead.json("save", "early")["time"]
    assert not lead.json("status")["paused"]
    lead.json("pause")

    def from_the_checkpoint():
        lead.json("restore", "early")
        assert {board.time() for board in boards.boards.values()} == {saved}
        lead.json("step", "1500")
        return lead.json("get", "imu", "eps", "plant", "--reported")

    first = from_the_checkpoint()
    lead.json("set", "eps.battery.charge", "0.1")
    assert from_the_checkpoint() == first

    now, part = lead.time(), boards["power"].folder / "twice.checkpoint"
    lead.json("save", "twice")
    older = part.read_bytes()
    lead.json("save", "twice")
    part.write_bytes(older)
    assert "is from another `save`" in lead.ctl("restore", "twice").stderr
    (boards["sensors"].folder / "early.checkpoint").write_bytes(
        (boards["power"].folder / "early.checkpoint").read_bytes()
    )
    refused = lead.ctl("restore", "early")
    assert ("played as board power" in refused.stderr, "nothing has changed" in refused.stderr) == (True, True)
    assert {board.time() for board in boards.boards.values()} == {now}
    boards.stop()
    for folder in boards.folders():
        assert_replays(folder)
    rows = list(csv.DictReader(io.StringIO(flatbridge("export", *boards.folders(), "--to", "csv").stdout)))
    order = [(int(row["restores"]), float(row["time"])) for row in rows]
    assert (order == sorted(set(order)), order[-1][0]) == (True, 2)


def test_tune_and_reload_reach_the_units_board(rig):
    boards = rig(TWO)
    lead = boards.start_all("--paused")

    def rotor_inertia():
        lead.json("set", "wheel.speed", "100")
        lead.json("step")
        return boards["far"].get("wheel.momentum") / boards["far"].get("wheel.speed")

    lead.json("tune", "wheel.inertia", "7e-5")
    assert rotor_inertia() == pytest.approx(7e-5)
    edited = boards.text.replace("axis =", "inertia = 9e-5, axis =")
    boards.file("main").write_text(edited)
    assert "the bench file differs on board `far`" in lead.ctl("reload").stderr
    boards.file("far").write_text("# Comments do not count.\n" + edited)
    lead.json("reload")
    assert rotor_inertia() == pytest.approx(9e-5)
    boards.stop()
    for folder in boards.folders():
        assert_replays(folder)


def fly_in_lockstep(rig, *arguments):
    boards = rig(EXAMPLE)
    lead = boards.start_all("--lockstep", "flight", "--speed", "max", "--for", "4s", *arguments)
    boards.gather_ports(bus="power", imu="sensors")
    with flying(lead):
        assert lead.process.wait(4 * TIMEOUT) == 0, lead.errors()
    boards.stop()
    return boards


def test_in_lockstep_the_split_bench_gives_the_same_bytes_and_its_recordings_merge(rig, tmp_path):
    first, second, other = fly_in_lockstep(rig), fly_in_lockstep(rig), fly_in_lockstep(rig, "--seed", "2")
    topics = ["/traffic/wheels", "/traffic/bus", "/traffic/imu", "/signals/plant", "/signals/eps", "/signals/imu"]

    def contents(boards):
        return [[joined(messages(folder, topic)) for topic in topics] for folder in boards.folders()]

    assert contents(first) == contents(second) != contents(other)
    assert [[bool(topic) for topic in board[:3]] for board in contents(first)] == [
        [it == own for it in range(3)] for own in range(3)
    ]
    plant = messages(first.folders()[0], "/signals/plant")
    assert math.hypot(*(plant[-1][2][f"rate.{axis}"] for axis in "xyz")) < math.radians(5)
    for folder in first.folders():
        assert_replays(folder)

    for command in ("never frame imu out for 10 ms", "swap imu off"):
        refused = flatbridge("replay", first.folders()[0], "--shell", input=command)
        assert "is on board `sensors`, which is not part of this run" in refused.stderr

    def dump(*folders):
        result = flatbridge("dump", "--json", *folders)
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    (merged, notes), apart = dump(*first.folders()), [dump(folder) for folder in first.folders()]
    times = [line["time"] for line in merged]
    assert (times == sorted(times), notes) == (True, "")
    for (lines, note), port in zip(apart, ["wheels", "bus", "imu"], strict=True):
        assert [it for it in lines if "port" in it] == [it for it in merged if it.get("port") == port] != []
        assert "in their own recordings" in note
    assert sum(line.get("text") == "on power: board `main` has joined" for line in merged) == 1

    capture = tmp_path / "all.pcapng"
    assert flatbridge("export", *first.folders(), "--to", "pcapng", "-o", capture).returncode == 0
    fields = ["tshark", "-r", capture, "-T", "fields", "-e", "frame.time_epoch", "-e", "frame.interface_name"]
    packets = [
        line.split() for line in subprocess.run(fields, capture_output=True, text=True, check=True).stdout.splitlines()
    ]
    assert {name for _, name in packets} == {"wheels", "bus", "imu"}
    assert [float(time) for time, _ in packets] == sorted(float(time) for time, _ in packets)
    page = flatbridge("export", *first.folders(), "--to", "html").stdout
    assert all(f">{unit}</h2>" in page for unit in ("plant", "eps", "imu", "wheel_x"))
    mixed = flatbridge("export", first.folders()[0], second.folders()[1], "--to", "csv")
    assert (mixed.returncode, "is of another run" in mixed.stderr) == (2, True)


def test_scenarios_run_one_after_another_on_followers_that_stay_up(rig, tmp_path):
    boards = rig(POWERED)
    for name in ("power", "sensors"):
        boards.start(name)
    scenario = tmp_path / "supply.scenario"
    scenario.write_text(
        f"format 1\nbench {boards.file('main')}\nexpect frame imu out within 2 s\n"
        "fault add eps dead\nexpect imu.powered == false within 10 ms\nnever frame imu out for 0.2 s\n"
    )
    for split in ([], ["--as", "main"]):
        result = flatbridge("test", scenario, "--seeds", "5..7", "--dir", tmp_path / "results", *split)
        assert (result.returncode, "3 of 3 passed" in result.stdout) == (0, True), result.stdout + result.stderr
    assert "3 of 3" in flatbridge("report", tmp_path / "results").stdout
    assert len(list(boards["sensors"].folder.glob("*.mcap"))) == 3
    assert "with seed 7" in flatbridge("export", boards["sensors"].folder, "--to", "html").stdout

    scenario.write_text(f"format 1\nbench {boards.file('main')}\nfault add imu drop at=1h\nwait 0.1 s\n")
    result = flatbridge("test", scenario, "--dir", tmp_path / "results", "--as", "main")
    assert (result.returncode, "never fired" in result.stdout) == (1, True)


def test_without_its_program_a_board_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATBRIDGE_ZENOH", str(tmp_path / "missing"))
    (tmp_path / "bench.toml").write_text(EXAMPLE)
    result = subprocess.run([BINARY, "run", tmp_path, "--as", "main"], capture_output=True, text=True, check=False)
    assert (result.returncode, "install flatbridge-zenoh" in result.stderr) == (1, True)
