"""Stored files must open in every later build. The READMEs in tests/data/format1 and format2 say what each holds."""

import csv
import gzip
import json
import re
import shutil
import struct
import tomllib

import pytest
import tape1
from harness import ROOT, Bench, flatbridge
from hosts import udp_socket
from mcap.reader import make_reader
from recordings import assert_replays, parts
from transcripts import Player, differences, recorded

pytestmark = pytest.mark.quick

STORED = ROOT / "tests/data/format1"
WITH_CHECKPOINT = ["cubesat", "devices", "faults", "host", "pci", "swaps"]
WITH_RECORDING = [*WITH_CHECKPOINT, "handover", "i2c-target", "lockstep", "realtime"]
RECORDINGS = [path for name in WITH_RECORDING for path in parts(STORED / name)]
FORMAT_2 = ROOT / "tests/data/format2"
RECORDINGS_2 = [FORMAT_2 / name / "run0001-002.mcap" for name in WITH_CHECKPOINT]
RECORDINGS_2.append(FORMAT_2 / "handover/run0001-001.mcap")

MODELS = {
    "ads1115", "canopen-wheel", "coil", "cold-gas-tank", "cold-gas-thruster", "face", "imtq", "ina226", "nsp-wheel",
    "p31u", "pci-1553", "pci-memory", "pci-serial", "pci-timer", "propulsion-terminal", "rm3100", "spacecraft", "st16",
    "stim300", "sun-sensor", "thermal-mass", "timing-source", "ublox-gnss", "w25q32",
}  # fmt: skip
FRAMINGS = {
    "1553", "can", "ccsds", "cobs", "csp", "delimiter", "fixed", "kiss", "length", "line", "modbus", "registers",
    "slip",
}  # fmt: skip
FAULTS = {
    "dead", "hang", "reset", "brownout", "overcurrent", "friction", "stuck", "bias", "drift", "scale", "noise", "spike",
    "dropout", "drop", "delay", "jitter", "duplicate", "reorder", "truncate", "garbage", "babble", "flip", "set",
    "clear", "ber", "cut", "stuck-high", "stuck-low", "glitch",
}  # fmt: skip


def short(path):
    return str(path.relative_to(STORED.parent))


def transcript(name):
    return json.loads((STORED / name / "transcript.json").read_text())


def when_saved(name, step):
    """Each transcript begins by looking at the bench as it was saved."""
    return next(reply for asked, reply in transcript(name) if asked == step)


def manifest(recording):
    with recording.open("rb") as file:
        return next(
            json.loads(each.data) for each in make_reader(file).iter_attachments() if each.name == "manifest.json"
        )


@pytest.mark.parametrize(
    "recording", [*RECORDINGS, *RECORDINGS_2, *(STORED / name for name in WITH_CHECKPOINT)], ids=short
)
def test_a_recording_replays_byte_for_byte(recording):
    shown = assert_replays(recording)
    assert " 0 inputs" not in shown
    assert "cut short" not in shown


@pytest.mark.parametrize("recording", RECORDINGS + RECORDINGS_2, ids=short)
def test_a_recording_exports_what_it_holds(recording, tmp_path):
    for form in ["csv", "pcapng", "html"]:
        result = flatbridge("export", recording, "--to", form, "--out", tmp_path / form)
        assert (result.returncode, (tmp_path / form).stat().st_size > 0) == (0, True), result.stderr
    rows = list(csv.DictReader((tmp_path / "csv").read_text().splitlines()))
    numbers = {
        f"{topic.removeprefix('/signals/')}.{signal}": value
        for topic, samples in recorded(recording, "/signals/").items()
        for signal, value in samples[-1][1].items()
        if isinstance(value, float)
    }
    assert numbers
    assert {name: float(rows[-1][name]) for name in numbers} == numbers


def test_can_frames_and_1553_messages_export(tmp_path):
    assert "bus 63C#2F04400105000000" in flatbridge("export", STORED / "cubesat", "--to", "candump").stdout
    result = flatbridge("export", STORED / "pci", "--to", "ch10", "--ports", "bus_a,bus_b", "--out", tmp_path / "ch10")
    assert result.returncode == 0, result.stderr
    assert struct.pack("<3H", 0x2821, 0xA55A, 0x2800) in (tmp_path / "ch10").read_bytes()


@pytest.mark.parametrize("name", WITH_CHECKPOINT)
@pytest.mark.parametrize("stored_in", [STORED, FORMAT_2], ids=short)
@pytest.mark.slow
def test_a_checkpoint_restores_and_runs_on_to_the_same_bytes(stored_in, name, tmp_path, closing):
    """The build that wrote format 1 also restored it and played the transcript, which made the second recording."""
    folder = shutil.copytree(STORED / name, tmp_path / name)
    silent_host, address = udp_socket()
    closing(silent_host)
    host = ["--host", address] if name == "host" else []
    bench = closing(Bench(folder / "bench.toml", tmp_path / "run", "--paused", "--speed", "max", *host))
    player = Player(bench)
    player.control.restore(stored_in / name / "middle.checkpoint")
    for index, (step, reply) in enumerate(transcript(name)):
        if (name, index) == ("faults", 30):
            # That build also counted three frames in which the bit was set already.
            (setter,) = (fault for fault in reply if fault["fault"].startswith("f9 set"))
            setter["fired"] -= 3
        assert list(differences(reply, player.play(step))) == [], f"step {index}: {step}"
    status = player.control.status()
    assert (status["heap_calls"], bench.stop()) == (0, 0), bench.errors()

    def until_the_end(recording):
        """What happens in the last instant depends on the order in which the clients hang up."""
        topics = recorded(recording, "/traffic/", "/signals/", "/reported/")
        return {topic: [each for each in found if each[0] < end] for topic, found in topics.items()}

    end = round(status["time"] * 1e9)
    stored, now = until_the_end(folder / "run0001-002.mcap"), until_the_end(parts(bench.folder)[-1])
    assert list(differences(stored, now)) == []
    traffic = [{topic for topic in topics if topic.startswith("/traffic/")} for topics in (stored, now)]
    assert traffic[0] == traffic[1] != set()


def test_memories_wear_and_modes_load(tmp_path, closing):
    folder = shutil.copytree(STORED / "run-folder", tmp_path / "run")
    image = gzip.decompress((folder / "flash.bin.gz").read_bytes())
    (folder / "flash.bin").write_bytes(image)
    bench = closing(Bench(folder / "bench.toml", folder, "--paused", "--speed", "max"))
    modes = {unit: bench.json("units")[unit]["mode"] for unit in "abcd"}
    assert modes == {"a": "real", "b": "shadow", "c": "off", "d": "virtual"}
    bench.json("step", 10)
    for address, text in [("00 00 00", b"first"), ("3F FF FC", b"last")]:
        assert bytes.fromhex(bench.json("transfer spi 03", address, f"read={len(text)}")["read"]).endswith(text)
    assert bench.get("flash.most_wear") == 3
    for command in ["transfer spi 06", "transfer spi 20 3F F0 00", "step 60"]:
        bench.json(command)
    assert bench.get("flash.most_wear") == 4
    # A bench that ends writes out what it holds, so the files show what it had loaded.
    assert bench.stop() == 0, bench.errors()
    assert (folder / "flash.bin").read_bytes() == b"first".ljust(4 << 20, b"\xff")
    assert (folder / "memory.bin").read_bytes().rstrip(b"\0") == b"flat"


def test_the_checkpoints_hold_every_model_framing_and_mode():
    benches = [tomllib.loads((STORED / name / "bench.toml").read_text()) for name in WITH_CHECKPOINT]
    models = {"spacecraft"} | {unit["model"] for bench in benches for unit in bench["units"].values()}
    assert models >= MODELS | {"battery.dbc"}
    devices = [tomllib.loads((STORED / "devices" / model).read_text()) for model in models if model.endswith(".toml")]
    assert {device.get("frame", {"kind": "registers"})["kind"] for device in devices} == FRAMINGS
    modes = {unit["mode"] for name in WITH_CHECKPOINT for unit in when_saved(name, "units").values()}
    assert modes == {"virtual", "real", "shadow", "off"}
    assert when_saved("host", "get *")["host.state"] == "connected"


def test_a_checkpoint_holds_every_kind_of_fault_before_its_end():
    faults = when_saved("faults", "fault list")
    assert {fault["fault"].split()[1] for fault in faults if fault["state"] == "active"} == FAULTS - {"reset"}
    # A reset takes no time, so it can only be waiting.
    assert "reset" in {fault["fault"].split()[1] for fault in faults if fault["state"] == "waiting"}


def test_the_recordings_hold_every_kind_of_opening_input_fault_and_effect():
    assert {manifest(path)["format"] for path in RECORDINGS} == {1}
    assert {manifest(path)["opening"] for path in RECORDINGS} == {"start", "restore", "rotation"}
    # A bench takes up its stored modes, and begins to wait for its host, before it records anything.
    never_recorded = {"/Input/Order/Resume", "/Effect/Happening/Host/Waiting"}
    assert set(tape1.all_variants()).difference(*map(tape1.variants_in, RECORDINGS)) == never_recorded


def test_new_files_are_in_format_2_and_a_replay_names_their_faults(start):
    bench = start((STORED / "bench.toml").read_text(), "--paused")
    added = bench.json("fault add imu hang for=1s")["id"]
    bench.json("step", 1)
    with open(bench.json("save", "new")["file"], "rb") as file:
        assert file.readline() == b"flatbridge checkpoint 2\n"
    assert bench.stop() == 0
    (recording,) = parts(bench.folder)
    assert {manifest(path)["format"] for path in [recording, *RECORDINGS_2]} == {2}
    assert recorded(recording, "/commands")["/commands"][0][1]["fault"] == {"id": added, "text": "imu hang for=1s"}
    assert "imu hang for=1s" in flatbridge("replay", recording, "--shell", input="fault list\n").stdout


DEVICE = """
device = { summary = "a counter" }
frame = { kind = "line" }
[signals]
level = "1 V"
gain = { words = ["low", "high"] }
[messages]
fast = { every = "100 ms", send = ["'F'", "n: u8 counter"] }
slow = { every = "700 ms", send = ["'S'", "k: u8 counter"] }
"""
FAST, SLOW = DEVICE.splitlines()[-2:]


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("[signals]", '[signals]\nadded = "7 V"', None),
        ('"high"]', '"high", "highest"]', None),
        ("[messages]", "[messages]\nping = { request = \"'P'\", reply = \"'OK'\" }", None),
        ('level = "1 V"', "", "it has the signal `u.level`"),
        ("1 V", "1 A", "`u.level` has another type"),
        ('["low", "high"]', '["high", "low"]', "`u.gain` has another type"),
        (f"{FAST}\n{SLOW}", f"{SLOW}\n{FAST}", "the state of `u` in another order"),
    ],
)
def test_an_edited_device_file_restores_by_name_or_is_refused(start, tmp_path, old, new, refusal):
    device = tmp_path / "device.toml"
    text = f'ports.p.kind = "uart"\nunits.u = {{ model = "{device}", port = "p" }}'
    device.write_text(DEVICE)
    first = start(text, "--paused")
    for command in ["set u.level 3 V", "set u.gain high"]:
        first.json(command)
    saved = first.json("save", "before")["file"]
    device.write_text(DEVICE.replace(old, new))
    second = start(text, "--paused")
    result = second.ctl("restore", saved)
    if refusal:
        assert (result.returncode, refusal in result.stderr) == (1, True), result.stderr
    else:
        assert (second.get("u.level"), second.get("u.gain")) == (3, "high"), result.stderr


def test_a_device_file_that_has_lost_a_recorded_signal_does_not_pass_a_replay(tmp_path):
    folder = shutil.copytree(STORED / "devices", tmp_path / "devices")
    device = folder / "heater.toml"
    device.write_text(re.sub(r"\bsetpoint\b", "target", device.read_text()))
    result = flatbridge("replay", folder, "--bench", folder)
    assert (result.returncode, "the bench has no signal" in result.stderr) == (2, True), result.stdout
