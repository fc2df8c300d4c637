"""Device files with buffers and stuffing, and drivers that poll them in lockstep."""

import random
import re

import pytest
from harness import ROOT, flatbridge, wait_until
from wire import h

from flatbridge import Clock, I2c, NoAnswerError

pytestmark = pytest.mark.quick
CAMERA = f"""[ports.cam]
kind = "uart"
pacing = false
[units.cam]
port = "cam"
model = "{ROOT}/config/devices/camera.toml"
"""


def download(port):
    port.write(h("AA 06 08 0002 00 AA 04 01 000000"))
    size, picture = int.from_bytes(port.read(18)[15:], "little"), b""
    for number in range(-(-size // 506)):
        port.write(h("AA 0E 00 00") + number.to_bytes(2, "little"))
        head = port.read(4)
        data, verify = port.read(int.from_bytes(head[2:], "little")), port.read(2)
        assert (head[:2], verify) == (number.to_bytes(2, "little"), bytes([sum(head + data) % 256, 0]))
        picture += data
    return picture


def test_a_picture_goes_out_in_chunks_and_outlasts_its_file(start, tmp_path):
    first, second = (random.Random(seed).randbytes(size) for seed, size in [(1, 9000), (2, 700)])
    (tmp_path / "earth.jpg").write_bytes(first)
    bench = start(CAMERA + "picture = '../earth.jpg'")
    (tmp_path / "earth.jpg").unlink()
    port = bench.serial("cam")
    assert download(port) == first
    bench.json("save", "first")
    bench.json("send", "cam.picture", second.hex())
    assert download(port) == second
    bench.json("restore", "first")
    assert download(port) == first
    assert bench.json("status")["heap_calls"] == 0
    assert bench.stop() == 0
    assert not list(bench.folder.rglob("cam.bin*"))
    result = flatbridge("replay", bench.folder)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("size", "cause"), [(None, "No such file"), (2**20 + 1, "too large")])
def test_a_file_that_cannot_fill_a_buffer_is_refused_at_its_line(tmp_path, size, cause):
    if size:
        (tmp_path / "earth.jpg").write_bytes(bytes(size))
    (tmp_path / "bench.toml").write_text(CAMERA + "picture = 'earth.jpg'")
    result = flatbridge("check", tmp_path / "bench.toml")
    assert result.returncode == 2
    assert "bench.toml:7" in result.stderr
    assert cause in result.stderr


def test_cubeadcs_frames_are_stuffed_on_the_wire(start):
    model = ROOT / "tests/data/devices/cubeadcs.toml"
    port = start(f"[ports.adcs]\nkind = 'uart'\n[units.adcs]\nport = 'adcs'\nmodel = '{model}'").serial("adcs")
    # A frame that is cut short must not cost the next.
    port.write(h("1F7F 11 00") + h("1F7F 11 1F1F00 1F1FFF 1F1F7F 1FFF") + h("1F7F 9C 1FFF"))
    assert port.read(20) == h("1F7F 11 00 1FFF") + h("1F7F 9C 1F1F00 1F1FFF 1F1F7F 1FFF")


REGISTERS = """
[device]
bus = "i2c"
address = 0x10
{device}
[frame]
kind = "registers"
[signals]
until = "0 s"
{signals}
[registers.start]
at = 0
access = "wo"
fields = "_go: u8"
do = "{start}"
[registers.status]
at = 1
fields = ["u7", "busy: u1"]
{more}
"""
MODES = "[modes.idle]\n[modes.working]\nafter = '{}'\nnext = 'idle'"
BY_MODE = {"signals": "busy = { type = 'flag', value = 'mode == working' }", "start": "mode = working"}
WAITS = {
    "a mode": (BY_MODE | {"more": MODES.format("50 ms")}, 4),
    "a long mode": (BY_MODE | {"more": MODES.format("60 s")}, 32),
    "a deadline": ({"signals": "busy = { type = 'flag', value = 'time < until' }", "start": "until = time + 0.3"}, 4),
    "a period": (
        {
            "signals": "busy = false",
            "start": "busy = true",
            "more": "[messages.end]\nevery = '1 s'\ndo = 'busy = false'",
        },
        4,
    ),
    "a rule after a mode": (
        {
            "signals": "busy = false",
            "start": 'busy = true", "mode = working',
            "more": MODES.format("50 ms") + "\n[messages.end]\nwhen = 'mode == idle'\ndo = 'busy = false'",
        },
        4,
    ),
    "an address that is not acknowledged": (
        BY_MODE | {"device": "answers = 'not busy'", "more": MODES.format("5 ms")},
        4,
    ),
}


@pytest.mark.parametrize(("parts", "expected"), WAITS.values(), ids=WAITS)
def test_polling_a_busy_flag_ends_in_lockstep(start, closing, tmp_path, parts, expected):
    text = REGISTERS.replace('"{start}"', '["{start}"]').format(**{"device": "", "more": ""} | parts)
    (tmp_path / "chip.toml").write_text(text)
    wiring = "[ports.p]\nkind = 'i2c'\n[units.u]\nport = 'p'\nmodel = '../chip.toml'"
    bench = start(wiring, "--lockstep", "flight", "--outlive-flight")
    clock, port = closing(Clock(bench.folder)), closing(I2c(bench.folder, "p"))
    clock.sleep(0.01)

    def is_busy():
        try:
            return port.write_read(0x10, b"\x01", 1) == b"\x01"
        except NoAnswerError:
            return True

    for _ in range(3):
        port.write(0x10, b"\x00\x01")
        assert next(polls for polls in range(1, 100) if not is_busy()) == expected


LOG = "[frame]\nkind = 'line'\n[buffers.log]\nkind = 'file'\nretained = true\nsize = {}\n[messages.a]\nrequest = '41'"


def test_a_retained_file_outlasts_the_run_but_is_not_read_at_another_size(start, tmp_path):
    (tmp_path / "log.toml").write_text(LOG.format(8000))
    text = "[ports.p]\nkind = 'uart'\n[units.u]\nport = 'p'\nmodel = '../log.toml'\nfile = '../log.bin'"
    first = start(text)
    first.json("send", "u.log", "010203")
    assert first.stop() == 0
    second = start(text)
    wait_until(lambda: second.get("u.log.length") == 3)
    assert second.stop() == 0
    (tmp_path / "log.toml").write_text(LOG.format(8100))
    assert "another size" in flatbridge("run", second.file, "--dir", tmp_path / "run").stderr


MAP = "[device]\nbus = 'i2c'\naddress = 1\n[buffers.m]\nsize = 4\n[registers.r]\nat = 0\nfields = '00'\n"
LINES = "[buffers.m]\nsize = 4\n[messages.a]\nrequest = '41'\n[frame]\nkind = 'delimiter'\nend = '7E'\n"
MISTAKES = {
    "no such address": MAP + "next = 999",
    "never moves on": MAP + "next = 1\nincrement = false",
    "same condition": MAP + "when = 'time > 1'\n[registers.s]\nat = 0\nfields = '01'\nwhen = 'time>1'",
    "no end to add to": MAP + "[messages.a]\nsend = '01'\ninto = 'm'",
    "no end to push at": MAP + "on_read = 'push(m, 1)'",
    "only bytes": MAP + "[registers.s]\nat = 1\nfields = 'u16 in m'",
    "there is no file": MAP + "[buffers.n]\nsize = 4\nfile = 'gone.bin'",
    "cannot have this size": MAP + "[buffers.n]\nsize = '17 MiB'",
    "request is damaged": LINES + "[messages.nak]\ndamaged = true\nreply = '15'",
    "mistaken for 7D 5E": LINES + "stuffing = { 7E = '7D 5E' }",
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_at_its_line(tmp_path, cause):
    (tmp_path / "chip.toml").write_text(MISTAKES[cause])
    result = flatbridge("check", tmp_path / "chip.toml")
    assert result.returncode == 2
    assert re.search(f"chip.toml:\\d+:\\d+: error: .*{cause}", result.stderr), result.stderr
