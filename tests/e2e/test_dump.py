"""Reading a recording: `dump`, `diff`, and walking through it in a replay's shell."""

import csv
import json
import re

import pytest
from campaigns import run_tests
from harness import POWERED_CUBESAT, flatbridge
from mcap.reader import make_reader
from recordings import assert_replays, messages, parts
from wire import PING, WHEEL

from flatbridge import BusError, Control, I2c

pytestmark = pytest.mark.quick
FLIGHT = 'bench bench.toml\nflight flatbridge flight-computer --dir "$DIR"\n'


def dumped(*arguments):
    result = flatbridge("dump", *arguments, "--json", timeout=300)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def flown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flown")
    steps = "wait 2 s\nfault add wheel_y flip byte=5 bit=0 count=1\nwait 78 s"
    assert run_tests(folder, FLIGHT + steps).returncode == 0
    return folder / "flatbridge-results/0001/a"


@pytest.mark.slow
def test_a_span_from_a_keyframe_is_that_part_of_the_whole(flown, tmp_path):
    with parts(flown)[0].open("rb") as file:
        keyframes = [it for it in make_reader(file).get_summary().attachment_indexes if it.name == "keyframe"]
    start = round(keyframes[0].log_time / 1e9 + 1)
    span = ["--from", start, "--until", start + 1]
    excerpt = dumped(flown, *span)
    assert excerpt == [line for line in dumped(flown) if start <= line["time"] <= start + 1]
    on_the_wire = " ".join(content["bytes"] for _, _, content in messages(flown, "/traffic/imu"))
    datagrams = [line["bytes"] for line in excerpt if line["port"] == "imu"]
    assert (len(datagrams) in (125, 126), " ".join(datagrams) in on_the_wire) == (True, True)

    # What lies before the keyframe is not even read.
    spoiled = bytearray(parts(flown)[0].read_bytes())
    spoiled[keyframes[0].offset - 300_000 : keyframes[0].offset - 100_000] = bytes(200_000)
    (tmp_path / "spoiled.mcap").write_bytes(spoiled)
    assert dumped(tmp_path / "spoiled.mcap", *span) == excerpt
    assert flatbridge("dump", tmp_path / "spoiled.mcap", "--only", "bus").returncode == 1
    assert_replays(flown)
    result = flatbridge("dump", flown, "--from", "1 h")
    assert (result.returncode, "goes from 0.000 s to 80.000 s" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_replays_shell_goes_on_with_the_recorded_inputs_until_it_is_changed(flown):
    speeds = {time: content["speed"] for _, time, content in messages(flown, "/signals/wheel_x")}
    script = "step 300\nget wheel_x.speed\nexpect frame wheel_y out damaged within 1 s\nfault list\n"
    shown = assert_replays(flown, "--until", "1.6s", "--shell", input=script)
    assert float(re.search(r"speed  (\S+)", shown)[1]) == pytest.approx(speeds[1.9], rel=1e-5) != speeds[1.6]
    assert "wheel_y flip byte=5" in shown

    script = "expect frame wheels in within 1 s\nset plant.rate.x 1\nwait 0.1\nnever frame wheels in for 1 s\n"
    assert "not in the recording" in flatbridge("replay", flown, "--until", 3, "--shell", input=script).stderr
    ended = flatbridge("replay", flown, "--until", 79.8, "--shell", input="resume\nwait 1 s\nevents\n")
    assert "80.000  the recording ends here" in ended.stdout


def test_each_frame_that_a_fault_touched_is_marked(start):
    bench = start(WHEEL + '[ports.i2c]\nkind = "i2c"\n[units.t]\nmodel = "tmp112"\nport = "i2c"', "--paused")
    port = bench.serial("wheels")
    with Control(bench.folder) as control, I2c(bench.folder, "i2c") as bus:
        control.wait(1)
        for count, fault in enumerate(["drop", "drop dir=in", "flip byte=3 bit=5", "delay time=5ms", "duplicate"], 1):
            control.add_fault(f"wheel {fault} count=1")
            port.write(PING)
            while control.command("ports")["wheels"]["frames_in"] < count:
                control.wait("1 ms")
            control.wait("50 ms")
        for fault in ["t flip byte=0 bit=0", "t.temperature bias value=3"]:
            control.add_fault(f"{fault} count=1")
            control.wait(1)
            bus.write_read(0x48, b"\0", 2)
        control.add_fault("t nack byte=0 count=1")
        with pytest.raises(BusError):
            bus.write(0x48, b"\0")
    assert bench.ctl("expect wheel.speed > 1 within 1 s").returncode == 1
    assert bench.stop() == 0

    marked = [line for line in dumped(bench.folder, "--faulted") if "fault" in line]
    assert [(line["fault"]["id"], line.get("direction"), line["fault"]["effect"][:22]) for line in marked] == [
        (1, "out", "dropped"),
        (2, "in", "dropped"),
        (3, "out", "changed to [11 20 A0 7"),
        (4, "out", "delayed 5.00 ms"),
        (5, "out", "duplicated"),
        (6, "out", "changed to [12 F0]"),
        (7, None, "t.temperature is misre"),
        (8, None, "t is made to refuse by"),
    ]
    text = re.sub(r".* \$ wait .*\n", "", flatbridge("dump", bench.folder, "--only", "wheel").stdout)
    assert re.search(r"\$ fault add wheel drop count=1\n.*starts.*\n.* > wheel  PING.*\n.*!! dropped by fault 1", text)
    assert ("i2c" in text, "refused" in text, "* `expect wheel.speed > 1 within 1 s` has failed" in text) == (0, 0, 1)
    failure = "i2c ! the transfer with 0x48 (t) failed: a byte was not acknowledged"
    assert failure in flatbridge("dump", bench.folder, "--only", "t").stdout
    assert "did you mean `wheels`" in flatbridge("dump", bench.folder, "--only", "weels").stderr


def test_diff_says_where_runs_part_and_csv_marks_a_restore(start):
    def run(*commands):
        bench = start(POWERED_CUBESAT, "--paused")
        for command in commands:
            bench.json(command)
        assert bench.stop() == 0
        return bench.folder

    plain, changed = run("wait 1", "wait 1"), run("wait 1", "set wheel_x.voltage 6", "wait 1")
    assert flatbridge("diff", plain, run("wait 1", "wait 1")).returncode == 0
    found = json.loads(flatbridge("diff", plain, changed, "--json").stdout)
    assert (found["partings"][0]["place"], found["partings"][0]["time"]) == ("commands", 1)
    (signal,) = [it for it in found["signals"] if it["name"] == "wheel_x.voltage"]
    assert (signal["from"], signal["largest"], signal["differing"]) == (1.1, 1, 10)
    longer = json.loads(flatbridge("diff", run("wait 1"), run("wait 1", "wait 1"), "--json").stdout)
    assert (longer["signals"], longer["partings"][-1]["b"]) == ([], "it goes to 2.000 s")

    restored = run("wait 0.1", "save a", "wait 0.1", "restore a", "wait 0.1")
    rows = list(csv.DictReader(flatbridge("export", restored, "--to", "csv", "--from", 0.1).stdout.splitlines()))
    assert [(row["time"], row["restores"]) for row in rows] == [("0.1", "0"), ("0.2", "0"), ("0.2", "1")]
    assert "restores" not in flatbridge("export", plain, "--to", "csv").stdout


def test_commands_stay_on_their_side_of_a_restore_and_in_order_across_files(tmp_path):
    steps = "wait 100 ms\nsave a\nwait 300 ms\nrestore a\nwait 60 s\nwait 1 s"
    bench = f'{POWERED_CUBESAT}\n[record]\nfile_size = "200 kB"'
    assert run_tests(tmp_path, f"bench bench.toml\nseeds 1..4\n{steps}", "-j", 2, bench=bench).returncode == 0
    for run in tmp_path.glob("*/0001/a-*"):
        assert len(parts(run)) > 3
        commands = [(line["time"], line["command"]) for line in dumped(run, "--only", "bus") if "command" in line]
        assert commands == list(zip([0, 0.1, 0.1, 0.1, 0.1, 60.1], steps.splitlines(), strict=True))
    lines = dumped(run, "--from", 0.05, "--until", 0.5)
    after = [line["time"] for line in lines[[line.get("command") for line in lines].index("restore a") :]]
    assert after == sorted(after)
