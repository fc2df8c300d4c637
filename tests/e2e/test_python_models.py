"""Models in Python as citizens of a bench: on each bus, with power, faults, checkpoints, lockstep and shadowing."""

import os
import shutil
import struct
import zlib

import pytest
from harness import ROOT, flatbridge, wait_until
from python_models import ask, ask_camera, bench_text, tell_camera, write_model
from recordings import assert_replays, messages
from swapping import assert_one_reply_each, report
from wire import can_message

from flatbridge import Clock, I2c, Spi

PICTURE = ROOT / "docs/dashboard.png"
CAMERA = ROOT / "config/devices/camera.py"

STACK = """
    frame = {"kind": "line"}
    depth = Signal(type="count")
    gain = Param(1)

    def __init__(self):
        self.items = []

    @request("'PUSH '", "number: decimal", reply=["'OK'"])
    def push(self, number):
        self.items.append(number * self.gain)
        self.depth = len(self.items)

    @request("'SUM'", reply=["said: text"])
    def total(self):
        return f"{sum(self.items):g}"

    @request("'ECHO '", "words: text", reply=["said: text"])
    def echo(self, words):
        return words
"""


def test_the_camera_sends_a_picture_and_the_run_replays_without_python(start, tmp_path):
    assert len(CAMERA.read_text().splitlines()) < 40
    shutil.copy(CAMERA, tmp_path / "unit.py")
    bench = start(bench_text(lines=f'picture = "{PICTURE}"').replace('"uart"', '"uart"\nbaud = 3000000')).booted()
    port = bench.serial("bus", 3_000_000)
    assert ask_camera(port, b"\x01") == b"\x81"
    wait_until(lambda: ask_camera(port, b"\x02")[1])
    size, crc = struct.unpack(">II", ask_camera(port, b"\x02")[2:])
    picture = b"".join(ask_camera(port, b"\x03" + offset.to_bytes(4))[5:] for offset in range(0, size, 512))
    assert (picture, zlib.crc32(picture)) == (PICTURE.read_bytes(), crc)

    bench.json("fault add u flip byte=9 bit=0 count=1")
    assert ask_camera(port, b"\x03" + bytes(4)) is None
    bench.json("fault add u dead")
    tell_camera(port, b"\x01")
    wait_until(lambda: bench.counters("bus")["unanswered"] == 1)
    bench.json("fault clear all")
    bench.booted()
    assert ask_camera(port, b"\x02")[:2] == b"\x82\x00"
    assert bench.stop() == 0

    (tmp_path / "unit.py").unlink()
    assert_replays(bench.folder, env={**os.environ, "PATH": ""})
    assert any("89 50 4E 47" in content["bytes"] for _, _, content in messages(bench.folder, "/traffic/bus"))


def test_attributes_follow_checkpoints_power_tuning_and_reloading(start, tmp_path):
    file = write_model(tmp_path, STACK)
    bench = start(bench_text()).booted()
    port = bench.serial("bus")
    assert [ask(port, "PUSH 2"), ask(port, "PUSH 3"), ask(port, "SUM")] == ["OK", "OK", "5"]
    bench.json("save two")
    bench.json("tune u.gain 10")
    assert [ask(port, "PUSH 1"), ask(port, "SUM"), bench.get("u.depth")] == ["OK", "15", 3]
    bench.json("restore two")
    assert [ask(port, "SUM"), bench.get("u.depth")] == ["5", 2]

    text = file.read_text()
    file.write_text(text.replace("self.items = []", "self.items = 1 / 0"))
    refused = bench.ctl("reload")
    assert (refused.returncode, "ZeroDivisionError" in refused.stderr, ask(port, "SUM")) == (1, True, "5")
    assert "`reload` if it was edited" in bench.ctl("tune u.gain 3").stderr
    file.write_text(text.replace("sum(self.items)", "max(self.items, default=0)"))
    assert (bench.json("reload")["units"], ask(port, "SUM")) == (["u"], "3")
    bench.json("fault add u reset")
    bench.booted()
    assert [ask(port, "SUM"), bench.get("u.depth")] == ["0", 0]
    assert bench.stop() == 0
    assert_replays(bench.folder)

    bench = start(bench_text()).booted()
    bench.json("restore", tmp_path / "bench0/run/two.checkpoint")
    assert ask(bench.serial("bus"), "SUM") == "3"


def test_a_borrowed_file_answers_the_rest_and_requests_keep_their_order(start, tmp_path):
    (tmp_path / "base.toml").write_text(
        '[frame]\nkind = "line"\n[signals]\nlevel = 0\n'
        "[messages.raise_it]\nrequest = \"'UP'\"\ndo = 'level = 100'\nreply = ['level: decimal']\n"
        "[messages.level]\nrequest = \"'GET'\"\nreply = ['level: decimal']\n"
    )
    body = """
        borrows = "base.toml"
        @takes_over()
        def raise_it(self):
            time.sleep(0.02)
            self.level += 1
    """
    write_model(tmp_path, body)
    bench = start(bench_text()).booted()
    port = bench.serial("bus")
    port.write(b"GET\nUP\nGET\nUP\nUP\nGET\n")
    assert [int(port.readline()) for _ in range(6)] == [0, 1, 1, 2, 3, 3]
    assert bench.json("units")["u"]["slow_replies"] == 3
    assert "3 slow replies" in bench.ctl("status").stdout
    bench.json("fault add u.level bias value=10")
    assert ask(port, "UP") == "14"


def test_on_can_it_answers_and_streams(start, tmp_path):
    body = """
        frame = {"kind": "can"}
        armed = Signal(False)
        @request("id = 0x100", "a: u8", "b: u8", reply=["id = 0x101", "data: bytes[2]"])
        def multiply(self, a, b):
            self.armed = True
            return [(a * b).to_bytes(2), (a + b).to_bytes(2)]
        @every("20 ms", when="armed", send=["id = 0x102", "data: bytes[1]"])
        def beat(self):
            self.beats = getattr(self, "beats", 0) + 1
            return bytes([self.beats % 256])
    """
    write_model(tmp_path, body)
    bus = start(bench_text("can")).booted().can("bus")
    bus.send(can_message("100#C803"))
    heard = [(frame.arbitration_id, frame.data.hex()) for frame, _ in zip(bus, range(4), strict=False)]
    assert heard == [(0x101, "0258"), (0x101, "00cb"), (0x102, "01"), (0x102, "02")]


MEMORY = """
    device = {"bus": ["i2c", "spi"], "address": 0x42}
    frame = {"kind": "fixed"}
    def boot(self):
        self.cells = bytearray(256)
    @request("02", "at: u8", "data: bytes")
    def store(self, at, data):
        time.sleep(0.005)
        self.cells[at : at + len(data)] = data
    @request("03", "at: u8", reply=["data: bytes"])
    def fetch(self, at):
        time.sleep(0.005)
        return self.cells[at:]
"""


@pytest.mark.parametrize("pace", [[], ["--paused"]], ids=["wall clock", "paused"])
def test_on_i2c_a_read_waits_for_its_answer(start, tmp_path, pace):
    write_model(tmp_path, MEMORY)
    bench = start(bench_text("i2c", '[units.t]\nmodel = "tmp112"\nport = "bus"'), *pace)
    bench.json("step 500") if pace else bench.booted()
    with I2c(bench.folder, "bus") as bus:
        bus.write(0x42, b"\x02\x10abc")
        assert bus.write_read(0x42, b"\x03\x0f", 5) == b"\0abc\0"
        bus.write(0x42, b"\x03\x11")
        assert bus.read(0x42, 2) == b"bc"
        bus.write(0x42, b"\x03\x12", stop=False)
        assert bus.read(0x42, 1) == b"c"
        bench.json("fault add u flip byte=0 bit=5 count=1")
        assert bus.write_read(0x42, b"\x03\x10", 3) == b"Abc"
        assert bus.write_read(0x48, b"\x01", 2) == b"\x60\xa0"
    assert bench.stop() == 0
    assert_replays(bench.folder)


@pytest.mark.parametrize("pace", [[], ["--paused"]], ids=["wall clock", "paused"])
def test_on_spi_the_reply_comes_in_the_same_transfer(start, tmp_path, pace):
    write_model(tmp_path, MEMORY)
    bench = start(bench_text("spi"), *pace)
    bench.json("step 500") if pace else bench.booted()
    with Spi(bench.folder, "bus") as bus:
        bus.transfer(b"\x02\x10abc")
        assert bus.transfer(b"\x03\x10\0\0\0\0") == b"\xff\xffabc\0"
        with bus.selected():
            assert [bus.transfer(part) for part in (b"\x03", b"\x11", b"\0", b"\0")] == [b"\xff", b"\xff", b"b", b"c"]
    assert bench.stop() == 0
    assert_replays(bench.folder)


def test_in_lockstep_a_run_repeats_however_long_python_takes(start, tmp_path):
    body = """
        frame = {"kind": "line"}
        def boot(self):
            self.seen = []
        @every("3 ms")
        def sample(self):
            time.sleep(os.urandom(1)[0] / 1e5)
            self.seen.append(round(self.time * 1000))
        @request("'?'", reply=["said: text"])
        def tell(self):
            time.sleep(os.urandom(1)[0] / 1e5)
            said, self.seen = f"{self.time:g} {self.seen} {self.random.randrange(10**9)}", []
            return said
    """
    write_model(tmp_path, body)

    def run(seed):
        bench = start(f"[bench]\nseed = {seed}\n{bench_text()}", "--lockstep", "flight", "--speed", "max")
        port, said = bench.serial("bus"), []
        with Clock(bench.folder) as clock:
            for _ in range(20):
                clock.sleep(0.01)
                said.append(ask(port, "?"))
        assert bench.process.wait(30) == 0
        return said

    first = run(1)
    assert [line.rsplit(" ", 1)[0] for line in first[:2]] == ["0.01 [3, 6, 9]", "0.02 [12, 15, 18]"]
    assert run(1) == first != run(2)


def shadowing(start, real_lines=""):
    real = start(bench_text(lines=real_lines)).booted()
    port = f'[ports.real]\nkind = "uart"\ndevice = "{real.path("bus")}"\n'
    lines = 'real_port = "real"\nreal_timeout = "20 s"\ntolerance.latency = "20 s"\nmode = "shadow"'
    return start(port + bench_text(lines=lines))


@pytest.mark.parametrize("slow", ["gain == 1", "gain == 2"], ids=["the twin is slower", "the unit is slower"])
def test_a_real_unit_is_compared_with_it_and_it_follows(start, tmp_path, slow):
    write_model(
        tmp_path, STACK.replace("        return f", f"        time.sleep(0.05 * (self.{slow}))\n        return f")
    )
    bench = shadowing(start, "gain = 2")
    bench.let_pass(0.1)
    port = bench.serial("bus")
    assert [ask(port, "SUM"), ask(port, "PUSH 4")] == ["0", "OK"]
    wait_until(lambda: report(bench)["frames"] == 2)
    assert report(bench)["departures"] == {}
    assert ask(port, "SUM") == "8"
    assert list(wait_until(lambda: report(bench)["departures"])) == ["said"]
    bench.json("swap u virtual")
    assert ask(port, "SUM") == "4"
    assert bench.stop() == 0
    assert_replays(bench.folder)
    assert "is a program" in flatbridge("fit", bench.folder, "u").stderr


def test_swaps_lose_no_reply(start, tmp_path):
    write_model(tmp_path, STACK)
    bench = shadowing(start)
    bench.json("swap u real")
    port = bench.serial("bus")

    def echo(tag):
        assert ask(port, f"ECHO {tag.decode()}") == tag.decode()

    assert_one_reply_each(bench, "u", echo, swaps=40)


def test_it_feeds_a_built_in_part_from_numpy(start, tmp_path):
    body = """
        borrows = "tmp112"
        def __init__(self):
            import numpy
            self._curve = numpy.linspace(0, 50, 101)
        @every("1 s")
        def warm(self):
            self.last = self.temperature = self._curve[round(self.time)]
    """
    write_model(tmp_path, body)
    bench = start(bench_text("i2c"), "--paused")
    bench.json("wait 10.9 s")
    with I2c(bench.folder, "bus") as bus:
        assert int.from_bytes(bus.write_read(0x48, b"\0", 2)) / 256 == pytest.approx(5, abs=0.2)


def test_the_manuals_example_answers_as_it_says(start, tmp_path):
    page = (ROOT / "docs/python-models.md").read_text()
    model, bench = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("python", "toml"))
    (tmp_path / "counter.py").write_text(model)
    assert ask(start(bench.replace("counter.py", "../counter.py")).booted().serial("line"), "ADD 21") == "NOW 42"


def test_power_resets_what_it_writes_and_a_reload_reads_its_files_again(start, tmp_path):
    body = """
        frame = {"kind": "line"}
        ch1, x = Signal(0), Signal(0)
        writes = ["ch1"]
        log = []
        def __init__(self):
            self._word = open("../word.txt").read()
        @request("'?'", reply=["said: text"])
        def tell(self):
            other = Exception()
            other.x = self["ch" + "1"] = 5
            self.log.append(1)
            return f"{self._word} {len(self.log)}"
    """
    write_model(tmp_path, body)
    (tmp_path / "word.txt").write_text("old")
    bench = start(bench_text()).booted()
    port = bench.serial("bus")
    assert ask(port, "?") == "old 1"
    (tmp_path / "word.txt").write_text("new")
    assert "keeps its state" in bench.ctl("reload").stdout
    assert (ask(port, "?"), bench.get("u.ch1")) == ("new 2", 5)
    bench.json("set u.x 7")
    bench.json("fault add u reset")
    assert (bench.booted().get("u.ch1"), bench.get("u.x"), ask(port, "?")) == (0, 7, "new 1")
