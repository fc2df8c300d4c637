"""`send`: bytes for a unit's buffer, and who may send a file."""

import json
import random
import urllib.error
import urllib.request

import pytest
from harness import TIMEOUT, flatbridge, read_until
from recordings import assert_replays
from scenarios import run_scenario
from test_device_buffers import CAMERA, download

from flatbridge import CommandError, Control, I2c

pytestmark = pytest.mark.quick

RADIO = """
ports.i2c = { kind = "i2c", pacing = false }
ports.rail = { kind = "gpio", direction = "in" }
units.radio = { model = "trxvu", port = "i2c", uplink_rate = 9600, boot_time = 0 }
units.spare = { model = "trxvu", port = "i2c", address = 0x62, transmitter_address = 0x63, power = "port.rail" }
"""
NOT_YOURS = "only a scenario, or the bench's own user on the control socket, may send a file"


def received(bench):
    """Lets the packets arrive, and takes them out of the radio."""
    bench.json("wait", "1 s")
    packets = []
    with I2c(bench.folder, "i2c") as bus:
        while bus.write_read(0x60, b"\x21", 2) != bytes(2):
            frame = bus.write_read(0x60, b"\x22", 206)
            packets.append(frame[6:][: frame[0]])
            bus.write(0x60, b"\x24")
    return packets


def test_bytes_and_files_arrive_and_replay_without_the_files(start, tmp_path):
    bench, file = start(RADIO, "--paused"), tmp_path / "a file.bin"
    file.write_bytes(bytes(range(200)))
    bench.json("step")
    assert bench.ctl("send", "RADIO.uplink", "C0 ffee", "00").stdout == "sent 4 bytes to radio.uplink\n"
    result = flatbridge("ctl", "--dir", bench.folder, "--json", "send", "radio.uplink", "@a file.bin", cwd=tmp_path)
    assert json.loads(result.stdout) == {"buffer": "radio.uplink", "bytes": 200}
    with Control(bench.folder) as control:
        assert (control.send("radio.uplink", b"\x01"), control.send("radio.uplink", file)) == (1, 200)
    assert received(bench) == [b"\xc0\xff\xee\x00", bytes(range(200)), b"\x01", bytes(range(200))]
    file.unlink()
    assert bench.stop() == 0
    assert_replays(bench.folder)


def test_each_refusal_says_why_and_sends_nothing(start, tmp_path):
    bench = start(RADIO, "--paused")
    (tmp_path / "empty").touch()
    bench.json("step")
    for line, status, error in [
        ("send radio.uplink", 2, "usage: send UNIT.BUFFER HEX|@FILE"),
        ("send radio.uplink 123", 2, "`123` is not bytes"),
        ("send radio.uplnk 00", 1, "there is no buffer `radio.uplnk`; did you mean `radio.uplink`?"),
        ("send radio.uplink " + "00" * 201, 1, "that is 201 bytes, and radio.uplink takes at most 200 at once"),
        ("send radio.uplink @missing", 1, f"cannot read {tmp_path}/missing"),
        ("send radio.uplink @empty", 1, "that file is empty"),
        ("send radio.uplink @.", 1, "it is not a plain file"),
        ("send spare.uplink 00", 1, "spare is not running"),
    ]:
        result = flatbridge("ctl", "--dir", bench.folder, line, cwd=tmp_path)
        assert (result.returncode, error in result.stderr) == (status, True), result.stderr
    with Control(bench.folder) as control, pytest.raises(CommandError, match="that is 5000 bytes"):
        control.send("radio.uplink", bytes(5000))
    assert received(bench) == []


def test_the_dashboard_and_the_serial_shell_send_bytes_but_no_file(start, tmp_path):
    bench, secret = start(RADIO, "--paused", "--web-listen", "127.0.0.1:0"), tmp_path / "secret"
    secret.write_text("secret")
    bench.json("step")

    def post(line):
        url = bench.ready.split()[-1].rstrip("/") + "/api/v1/command"
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, line.encode(), TIMEOUT)

    post("send radio.uplink 01").close()
    with pytest.raises(urllib.error.HTTPError) as refusal:
        post(f"send radio.uplink @{secret}")
    with refusal.value as response:
        assert NOT_YOURS in response.read().decode()

    shell = bench.open("shell")
    shell.write(b"send ra\t\t02\r")
    read_until(shell, b"sent 1 byte to radio.uplink")
    shell.write(f"send radio.uplink @{secret}\r".encode())
    read_until(shell, NOT_YOURS.encode())
    assert received(bench) == [b"\x01", b"\x02"]


def test_a_scenario_sends_files_from_its_folder_and_is_checked_ahead(tmp_path):
    (tmp_path / "ping.bin").write_bytes(b"PING")
    steps = "wait 10 ms\nsend radio.uplink @ping.bin\nexpect radio.frames_waiting = 1 within 1 s\n"
    result, _ = run_scenario(tmp_path, steps, bench=RADIO)
    assert result.returncode == 0, result.stdout
    assert flatbridge("test", tmp_path / "a.scenario", cwd=tmp_path / "flatbridge-results").returncode == 0

    result, _ = run_scenario(tmp_path, "send radio.downlink 00\n", bench=RADIO)
    assert (result.returncode, "a.scenario:2" in result.stderr, "no buffer" in result.stderr) == (2, True, True)


def test_a_large_send_arrives_whole_and_replays(start):
    bench, picture = start(CAMERA), random.Random(1).randbytes(50_000)
    with Control(bench.folder) as control:
        assert control.send("cam.picture", picture) == len(picture)
    assert download(bench.serial("cam")) == picture
    assert bench.stop() == 0
    assert_replays(bench.folder)
