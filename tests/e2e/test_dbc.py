"""DBC nodes against cantools. FLATBRIDGE_DBC names a folder of other files to try."""

import functools
import math
import operator
import os
import random
import struct
from pathlib import Path

import can
import cantools
import pytest
from harness import ROOT, TIMEOUT, flatbridge, wait_until
from wire import can_message

from flatbridge import Control

FOLDER = Path(os.environ.get("FLATBRIDGE_DBC", ROOT / "tests/data/dbc"))
FILES = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.dbc")), ids=lambda path: path.name)
BATTERY = ROOT / "config/devices/battery.dbc"
# The size and zero of each unit in these files that is not SI.
UNITS = {"rpm": (math.pi / 30, 0), "mV": (1e-3, 0), "mA": (1e-3, 0), "%": (0.01, 0), "K": (1, -273.15)}
UNITS |= {"bar": (1e5, 0), "ms": (1e-3, 0), "°/s": (math.pi / 180, 0), "°": (math.pi / 180, 0)}


def node(path, lines):
    port = '[ports.bus]\nkind = "can"\ndata_bitrate = 2e6\npacing = false\n'
    return f'{port}[units.u]\nmodel = "{path}"\nport = "bus"\n{lines}'


def random_counts(message, rng):
    """Signal values for one multiplexer page, kept within the 53 bits that a double holds."""
    counts = {}

    def fill(tree):
        for entry in tree:
            if isinstance(entry, dict):
                for name, pages in entry.items():
                    counts[name] = rng.choice(sorted(pages))
                    fill(pages[counts[name]])
            elif (signal := message.get_signal_by_name(entry)).is_float:
                counts[entry] = struct.unpack("f", struct.pack("f", rng.gauss(0, 1e3)))[0]
            else:
                bits = min(signal.length, 50)
                counts[entry] = rng.getrandbits(bits) - signal.is_signed * 2 ** (bits - 1)

    fill(message.signal_tree)
    return counts


def in_si(message, counts):
    def value(signal):
        size, zero = UNITS.get(signal.unit, (1, 0))
        return (counts[signal.name] * signal.scale + signal.offset) * size + zero

    return {f"u.{message.name}.{name}": value(message.get_signal_by_name(name)) for name in counts}


def parts(message):
    """cantools cannot pack signals that overlap, so it gets those one at a time."""

    def holding(signals):
        return cantools.database.Message(1, "part", message.length, signals)

    try:
        return [holding(message.signals)]
    except cantools.database.Error:
        return [holding([signal]) for signal in message.signals]


def encode(message, counts):
    frames = [part.encode(counts, scaling=False, strict=False) for part in parts(message)]
    return functools.reduce(operator.or_, map(int.from_bytes, frames)).to_bytes(message.length)


def decode(message, data):
    decoded = [part.decode(data, decode_choices=False, scaling=False) for part in parts(message)]
    return functools.reduce(operator.or_, decoded)


@FILES
def test_it_sends_what_cantools_would(start, path):
    messages, rng = cantools.database.load_file(path, strict=False).messages, random.Random(1)
    switches = [f"{it.name}.{signal.name} = 0" for it in messages for signal in it.signals if signal.is_multiplexer]
    cycles = [f"{message.name} = 10 ms" for message in messages]
    bench = start(node(path, f'sends = "*"\nbind = {switches}\ncycle = {cycles}'), "--paused")
    bus = bench.can("bus")
    with Control(bench.folder) as control:
        for _ in range(20):
            expected = {}
            for message in messages:
                counts = random_counts(message, rng)
                for name, value in in_si(message, counts).items():
                    control.set(name, value)
                expected[message.frame_id, message.is_extended_frame] = encode(message, counts), message.is_fd
            control.step(10)
            frames = [bus.recv(TIMEOUT) for _ in messages]
            assert {(it.arbitration_id, it.is_extended_id): (it.data, it.is_fd) for it in frames} == expected


@FILES
def test_it_hears_what_cantools_would(start, path):
    messages, rng = cantools.database.load_file(path, strict=False).messages, random.Random(2)
    bench = start(node(path, 'hears = "*"'))
    bus = bench.can("bus")
    with Control(bench.folder) as control:
        for number, message in enumerate(messages * 20, 1):
            data = encode(message, random_counts(message, rng))
            form = {"is_extended_id": message.is_extended_frame, "is_fd": message.is_fd}
            bus.send(can.Message(arbitration_id=message.frame_id, data=data, **form))
            wait_until(lambda number=number: control.command("units")["u"]["frames_in"] == number)
            expected = in_si(message, decode(message, data))
            assert not expected or control.signals(*expected) == pytest.approx(expected, rel=1e-12)


@pytest.mark.quick
def test_cycles_pages_counters_checksums_and_bindings(start):
    lines = 'node = "battery"\ncounters = "PackStatus.Alive = 1..3"\nchecksums = "PackStatus.Crc = xor"\n'
    lines += 'bind = ["PackStatus.Current = -0.5 A * PackCommand.Heater", "Cells.Upper = 4 V"]'
    bench, database = start(node(BATTERY, lines), "--paused"), cantools.database.load_file(BATTERY)
    bus = bench.can("bus")
    bus.send(can_message("200#01"))
    wait_until(lambda: bench.get("u.PackCommand.Heater") == 1)
    bench.json("set", "u.PackStatus.State", "charging")
    bench.json("step", "1000")
    frames = [bus.recv(TIMEOUT) for _ in range(14)]
    status, cells = ([it for it in frames if it.arbitration_id == key] for key in (0x300, 0x301))
    decoded = [database.decode_message(0x300, frame.data) for frame in status]
    assert [fields["Alive"] for fields in decoded] == [1, 2, 3] * 3 + [1]
    assert [decoded[0][name] for name in ("Voltage", "Current", "Charge", "State")] == [7.8, -500, 80, "Charging"]
    assert {fields["Crc"] ^ fields["Alive"] for fields in decoded} == {0x78 ^ 0x1E ^ 0x0C ^ 0xFE ^ 0xA0 ^ 1}
    assert [frame.data.hex() for frame in cells] == ["000000", "010fa0"] * 2


def test_a_message_with_no_cycle_goes_out_when_it_changes(start):
    bench = start(node(BATTERY, 'node = "OBC"')).booted()
    bus = bench.can("bus")
    for level in [1, 1, 0]:
        bench.json("set", "u.PackCommand.Heater", level)
    assert [bus.recv(TIMEOUT).data for _ in range(2)] == [b"\1", b"\0"]


@pytest.mark.quick
def test_check_lists_it_and_points_at_a_broken_line(tmp_path):
    listing = " ".join(flatbridge("check", BATTERY).stdout.split())
    assert "Battery 2 1" in listing
    assert "Cells 301 3 250.00 ms 3 Battery" in listing
    (tmp_path / "a.dbc").write_text(BATTERY.read_text().replace("16|16@1-", "16|16@2-"))
    assert "a.dbc:11:1: error" in flatbridge("check", tmp_path / "a.dbc").stderr
    (tmp_path / "a.dbc").write_text(BATTERY.read_text().replace("Cells: 3", "Cells: 2"))
    assert "note: `Cells.Lower` is left out" in flatbridge("check", tmp_path / "a.dbc").stdout


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", "`node` is missing"),
        ('node = "Batery"', "did you mean `Battery`"),
        ('node = "Battery"\nbind = "PackStatus.Voltag = 1"', "did you mean `PackStatus.Voltage`"),
        ('node = "Battery"\nbind = "PackStatus.Voltage = plant.rat.x"', "9:1: error: there is no signal"),
        ('node = "Battery"\nbind = { a = 1 }', "write a list"),
        ('node = "Battery"\ncycle = "Cells = 100"', "is no period"),
        ('node = "Battery"\ncounters = "PackStatus.Alive = 0..16"', "within 0..15"),
    ],
)
def test_mistakes_in_the_bench(tmp_path, lines, expected):
    (tmp_path / "bench.toml").write_text(node(BATTERY, lines))
    result = flatbridge("check", tmp_path)
    assert (result.returncode, expected in result.stderr) == (2, True), result.stderr


WIDE = """BU_: Pack
BS_: 500
CM_: "Our satellite"
BO_ 419365155 Wide: 1 Pack
 SG_ Level : 0|8@1+ (1,0) [0|255] "" Vector__XXX
BO_ 291 Narrow: 1 Pack
 SG_ Level : 0|8@1+ (1,0) [0|255] "" Vector__XXX
BO_ 1073742115 Absurd: 1 Pack
CM_ BO_ 291 "for the 5" wheel";
BA_ "GenMsgCycleTime" BO_ 419365155 20;
BA_ "GenSigStartValue" SG_ 419365155 Level 7;
"""


def test_a_wide_identifier_keeps_its_attributes_and_harmless_lines_are_noted(start, tmp_path):
    (tmp_path / "a.dbc").write_text(WIDE)
    assert [line for line in flatbridge("check", tmp_path / "a.dbc").stdout.splitlines() if "note" in line] == [
        "note: `Wide` is taken as an extended frame: its identifier is 0x18FF0123, with bit 31 clear",
        "note: `Absurd` is left out: its identifier is 0x40000123, with bit 31 clear",
        "note: the `CM_` on line 3 is left out: it cannot be read, and shapes no frame",
        "note: the `CM_` on line 9 is left out: it cannot be read, and shapes no frame",
    ]
    frame = start(node(tmp_path / "a.dbc", 'node = "Pack"')).can("bus").recv(TIMEOUT)
    assert (frame.arbitration_id, frame.is_extended_id, frame.data) == (0x18FF0123, True, b"\x07")


@pytest.mark.parametrize(
    ("old", "new", "place", "fix"),
    [
        ("Narrow: 1", "Narrow 1", "6:1", "write it like BO_ 291"),
        ("(1,0) [0|255]", "(1) [0|255]", "5:1", "write it like SG_ Name"),
        ("419365155 20;", "419365155 often;", "10:1", 'write it like BA_ "GenMsgCycleTime"'),
        ("BO_ 291 Narrow", "B0_ 291 Narrow", "6:1", "begin a statement with a keyword"),
        ('satellite"', "satellite", "3:1", "check its quotes"),
    ],
)
def test_a_statement_that_shapes_a_frame_must_be_right(tmp_path, old, new, place, fix):
    (tmp_path / "a.dbc").write_text(WIDE.replace(old, new, 1))
    errors = flatbridge("check", tmp_path / "a.dbc").stderr
    assert f"a.dbc:{place}: error" in errors
    assert fix in errors


def test_too_many_messages_of_one_period_are_called_that(tmp_path):
    messages = "".join(f"BO_ {2**31 + number} M{number}: 1 A\n" for number in range(2305))
    (tmp_path / "a.dbc").write_text(f"BU_: A\n{messages}")
    (tmp_path / "bench.toml").write_text(node("a.dbc", 'node = "A"\ncycle = "* = 1 s"'))
    assert "too many messages repeat" in flatbridge("check", tmp_path).stderr


@pytest.mark.slow
def test_oresats_file_is_read_as_cantools_reads_it(user):
    assert user.run("oresat-configs", "dbc", "--oresat", "1").returncode == 0
    path = user.home / "oresat1.dbc"
    rows = {tuple(line.split()[:3]) for line in flatbridge("check", path).stdout.splitlines()}
    # cantools refuses the rest of the file, which says nothing about frames.
    text = "".join(line for line in path.read_text().splitlines(True) if line.split()[:1] in (["BO_"], ["SG_"]))
    messages = cantools.database.load_string(text, "dbc", strict=False).messages
    assert len(messages) > 100
    assert {(it.name, f"{it.frame_id:03X}", str(it.length)) for it in messages} <= rows
