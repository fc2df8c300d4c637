"""Exports, as other people's tools read them."""

import csv
import html.parser
import io
import subprocess

import can
import pytest
from harness import POWERED_CUBESAT, flatbridge
from recordings import messages
from wire import PING, PING_REPLY, Csp, can_message, exchange, h

from flatbridge import Clock, I2c

NAME = "<script>alert(1)</script>&"
MORE = """
[ports.fd]
kind = "can"
data_bitrate = 2000000
[ports.i2c]
kind = "i2c"
[units.mag]
model = "rm3100"
port = "i2c"
"""
SENT = [
    can_message("123#0102"),
    can.Message(arbitration_id=0x7FF, is_extended_id=False, is_remote_frame=True),
    can.Message(arbitration_id=0x1ABCDEF0, data=bytes(range(12)), is_fd=True, bitrate_switch=True),
]


@pytest.fixture
def run(start):
    bench = start(POWERED_CUBESAT.replace('"cubesat"', f'"{NAME}"') + MORE, "--lockstep", "flight", "--speed", "max")
    with Clock(bench.folder) as clock, I2c(bench.folder, "i2c") as i2c:
        clock.sleep(1.25)
        assert exchange(bench.serial("wheels"), PING) == PING_REPLY
        assert Csp(bench.can("bus"), 1).ask(1, b"hi") == b"hi"
        assert i2c.write_read(0x20, b"\x36", 1) == b"\x22"
        bus = bench.can("fd")
        for frame in SENT:
            bus.send(frame)
        bench.json("fault add imu.rate.x bias value=1")
        bench.ctl(f"set {NAME} 1")
        clock.sleep(0.75)
        bench.close_clients()
    assert bench.process.wait() == 0
    return bench.folder


def export(run, *arguments):
    result = flatbridge("export", run, "--to", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_csv_has_a_row_for_each_sample(run):
    rows = list(csv.DictReader(io.StringIO(export(run, "csv"))))
    recorded = messages(run, "/signals/plant")
    assert [(float(row["time"]), float(row["plant.rate.y"])) for row in rows] == [
        (time, it["rate.y"]) for _, time, it in recorded
    ]
    assert (len(rows), rows[-1]["eps.out0"], rows[-1]["port.bus.state"]) == (21, "1", "active")
    truth, told = (export(run, "csv", "--signals", "imu.rate", *more).splitlines() for more in ([], ["--reported"]))
    assert truth[0] == "time,imu.rate.x,imu.rate.y,imu.rate.z"
    assert float(told[-1].split(",")[1]) - float(truth[-1].split(",")[1]) == pytest.approx(1, abs=0.05)
    assert "did you mean" in flatbridge("export", run, "--to", "csv", "--signals", "imu.rate.w").stderr


def test_python_can_reads_the_candump_log(run, tmp_path):
    export(run, "candump", "--out", tmp_path / "can.log")
    with can.LogReader(tmp_path / "can.log") as log:
        frames = list(log)
    assert [(frame.channel, frame.timestamp) for frame in frames] == [("bus", 1.25)] * 2 + [("fd", 1.25)] * 3
    assert all(frame.equals(sent, None, check_channel=False) for frame, sent in zip(frames[2:], SENT, strict=True))
    assert (frames[1].data[-2:], len(export(run, "candump", "--ports", "bus").splitlines())) == (b"hi", 2)


def test_tshark_reads_the_pcapng(run, tmp_path):
    export(run, "pcapng", "--out", tmp_path / "all.pcapng")

    def fields(port, *names):
        command = [
            "tshark",
            "-n",
            "-r",
            tmp_path / "all.pcapng",
            "-Y",
            f'frame.interface_name == "{port}"',
            "-T",
            "fields",
        ]
        shown = subprocess.run([*command, *(f"-e{name}" for name in names)], capture_output=True, text=True, check=True)
        return [line.split("\t") for line in shown.stdout.splitlines()]

    wheels = fields("wheels", "frame.time_epoch", "frame.packet_flags_direction", "data.data")
    assert [(float(time), int(way, 16), h(data)) for time, way, data in wheels] == [
        (1.25, 1, PING),
        (1.25, 2, PING_REPLY),
    ]
    frames = fields("fd", "can.id", "can.len", "_ws.col.Protocol", "_ws.malformed")
    assert frames == [["291", "2", "CAN", ""], ["2047", "0", "CAN", ""], [str(0x1ABCDEF0), "12", "CANFD", ""]]
    assert [(address, data[-2:]) for address, data in fields("i2c", "i2c.addr", "data.data")] == [
        ("0x20", "36"),
        ("0x20", "22"),
    ]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_text_as_text(run):
    page = Page(export(run, "html"))
    links = [it.get("src") or it.get("href", "#") for _, it in page.tags]
    assert ([link for link in links if link[0] != "#"], [tag for tag, _ in page.tags].count("script")) == ([], 3)
    for words in [NAME, f"set {NAME} 1", "Timing: untimed", "fault 1 starts: imu.rate.x bias", "plant.rate"]:
        assert words in page.text


def test_an_export_that_fails_leaves_the_file_that_was_there(run, tmp_path):
    (folder := tmp_path / "exports").mkdir()
    (kept := folder / "kept").write_text("precious")
    (folder / "link").symlink_to(kept)
    result = flatbridge("export", run, "--to", "ch10", "--out", kept)
    assert (result.returncode, "no 1553 traffic" in result.stderr, kept.read_text()) == (1, True, "precious")
    assert flatbridge("export", run, "--to", "candump", "--out", folder / "link").returncode == 0
    assert kept.read_text() == flatbridge("export", run, "--to", "candump", "--out", "/dev/stdout").stdout != ""
    assert sorted(path.name for path in folder.iterdir()) == ["kept", "link"]
