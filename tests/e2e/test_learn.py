"""`flatbridge learn`: from captured traffic to a device file that satisfies the same client."""

import binascii
import itertools
import re
import struct
import subprocess
import tomllib

import pytest
from harness import ROOT, TIMEOUT, flatbridge, read_until, wait_until
from pymodbus.client import ModbusSerialClient
from wire import PING, Csp, can_message, exchange, h, read_file

from flatbridge import I2c, Spi

DEVICES = ROOT / "config/devices"
CAPTURES = ROOT / "tests/data/captures"


def bench_of(kind, model):
    return f'[ports.bus]\nkind = "{kind}"\n[units.u]\nmodel = "{model}"\nport = "bus"\n'


def tapped(start, kind, model):
    """A bench that passes traffic to a second one, which stands for the real unit."""
    real = start(bench_of(kind, model)).booted()
    port = f'[ports.real]\nkind = "{kind}"\ndevice = "{real.path("bus")}"\n'
    tap = start(port + bench_of(kind, "tap") + 'real_port = "real"')
    tap.let_pass(0.6)
    return tap


def learn(tmp_path, *arguments):
    """The learned file's path, and what `learn` said."""
    path = tmp_path / "learned.toml"
    result = flatbridge("learn", *arguments, "--out", path)
    assert result.returncode == 0, result.stderr
    assert flatbridge("check", path).stdout == result.stderr.splitlines(keepends=True)[-1]
    return path, result.stderr


def thermometer(bench):
    port = bench.serial("bus")
    for request, reply in [(b"TEMP?", b"T=21.5"), (b'"it\'s"', b"ERROR")] * 3:
        port.write(request + b"\r\n")
        assert read_until(port, b"\n") == reply + b"\r\n"


def radio(bench):
    port = bench.serial("bus")

    def sealed(covered):
        return h("AA55") + covered + struct.pack("<H", binascii.crc_hqx(covered, 0xFFFF))

    def ask(command, data=b""):
        port.write(sealed(bytes([command, len(data)]) + data))
        head = port.read(4)
        reply = head + port.read(head[3] + 2)
        assert reply == sealed(reply[2:-2])
        return reply[4:-2]

    assert (ask(1), ask(2, h("20A70600 C8")), ask(4)[0]) == (b"UHF-1", b"", 0)
    assert (ask(3, b"hello"), ask(4)[0], ask(1)) == (b"", 1, b"UHF-1")


def pressure_sensor(bench):
    with ModbusSerialClient(bench.path("bus"), baudrate=115200, timeout=TIMEOUT, retries=0) as client:
        assert client.read_holding_registers(0, count=6).registers[:2] == [0x5054, 0x2D36]
        assert client.read_holding_registers(0x12).registers == [4000]
        assert not client.write_register(0x12, 500).isError()
        assert client.read_holding_registers(0x12).registers == [500]
        assert client.read_holding_registers(0x100).exception_code == 2


def heater(bench):
    bus = bench.can("bus")
    bus.send(can_message("201#00C800"))
    frames = [bus.recv(TIMEOUT) for _ in range(20)]
    for earlier, frame in itertools.pairwise(frames):
        crc = 0xFF
        for byte in frame.data[:4]:
            crc ^= byte
            for _ in range(8):
                crc = (crc << 1 ^ 0x1D * (crc >> 7)) & 0xFF
        assert (frame.arbitration_id, frame.data[3], frame.data[4]) == (0x281, (earlier.data[3] + 1) % 15, crc ^ 0xFF)


def wheel(bench):
    port = bench.serial("bus")
    assert b"Sinclair" in exchange(port, PING)
    exchange(port, h("C0 20 11 81 00 00 05 20 3C 88 C0"))
    assert abs(read_file(port, 0x15)) < 1


def power_supply(bench):
    csp = Csp(bench.can("bus"), 1)
    assert csp.ask(1, b"a ping of several frames") == b"a ping of several frames"
    assert len(csp.ask(8, b"\0")) > 100


@pytest.mark.parametrize(
    ("kind", "model", "client", "framing", "checksum"),
    [
        ("uart", DEVICES / "thermometer.toml", thermometer, "line", None),
        ("uart", DEVICES / "radio.toml", radio, "length", "crc-16/ibm-3740"),
        ("uart", DEVICES / "pressure-sensor.toml", pressure_sensor, "fixed", "crc-16/modbus"),
        ("can", DEVICES / "heater.toml", heater, "can", None),
        ("uart", "nsp-wheel", wheel, "slip", "crc-16/mcrf4xx"),
        ("can", "p31u", power_supply, "can", None),
    ],
    ids=lambda it: getattr(it, "__name__", ""),
)
def test_a_file_learned_from_a_tap_satisfies_the_same_client(start, tmp_path, kind, model, client, framing, checksum):
    tap = tapped(start, kind, model)
    client(tap)
    assert tap.stop() == 0
    path, _ = learn(tmp_path, tap.folder, "bus")
    frame = tomllib.loads(path.read_text())["frame"]
    assert (frame["kind"], frame.get("checksum", {}).get("kind")) == (framing, checksum)
    client(start(bench_of(kind, path)).booted())


def test_a_uart_that_was_only_listened_to(start, tmp_path):
    bench = start('ports.tx.kind = "uart"\nports.rx.kind = "uart"')
    ports = {name: bench.serial(name) for name in ["tx", "rx"]}
    for count in [1, 2]:
        for name, line in [("tx", b"V?\n"), ("rx", b"V%d\n" % count)]:
            ports[name].write(line)
            wait_until(lambda name=name, count=count: bench.counters(name)["bytes_in"] == 3 * count)
    assert bench.stop() == 0
    assert "name it with --replies" in flatbridge("learn", bench.folder, "tx").stderr
    path, said = learn(tmp_path, bench.folder, "tx", "--replies", "rx")
    assert "request_1: its reply varied" in said
    port = start(bench_of("uart", path)).booted().serial("bus")
    port.write(b"V?\n" * 3)
    assert port.read(9) == b"V1\nV2\nV2\n"


def tmp112(bench):
    with I2c(bench.folder, "bus") as bus:
        limit = bus.write_read(0x48, h("03"), 2)
        bus.write(0x48, h("03 20 00"))
        bus.write(0x48, h("03"))
        assert (limit, bus.read(0x48, 2), bus.read(0x48, 1)) == (h("5000"), h("2000"), h("20"))


def flash(bench):
    with Spi(bench.folder, "bus") as bus:
        assert (bus.transfer(h("9F 000000"))[1:], bus.transfer(h("05 00"))[1]) == (h("EF4016"), 0)
        bus.transfer(h("06"))
        assert bus.transfer(h("05 00"))[1] == 2


@pytest.mark.parametrize(("kind", "model", "client"), [("i2c", "tmp112", tmp112), ("spi", "w25q32", flash)])
def test_a_recorded_clocked_bus(start, tmp_path, kind, model, client):
    bench = start(bench_of(kind, model)).booted()
    bench.let_pass(0.1)
    client(bench)
    assert bench.stop() == 0
    client(start(bench_of(kind, learn(tmp_path, bench.folder, "bus")[0])).booted())


def exchanges(path):
    return [(test.get("send"), test.get("expect")) for test in tomllib.loads(path.read_text())["tests"]]


@pytest.mark.quick
def test_a_candump_log_has_its_directions_guessed_or_named(tmp_path):
    path, said = learn(tmp_path, CAPTURES / "candump.log", "can0")
    assert "guess: the unit sends 581, 701, 18DAF101" in said
    assert "left out: error frames: 1" in said
    assert exchanges(path)[:2] == [(None, "701#05"), ("601#40 00 10 00 00 00 00 00", "581#43 00 10 00 92 01 02 00")]
    assert re.findall(r'(?:every|delay) = "(.*)"  # guess', path.read_text()) == ["250 ms", "1.5 ms", "2 ms"]
    path, said = learn(tmp_path, CAPTURES / "candump.log", "can0", "--unit-ids", "0x580-5FF")
    assert ("guess: the unit" in said, "every" in path.read_text()) == (False, False)


@pytest.mark.quick
@pytest.mark.parametrize(
    "retype", [str, str.upper, lambda text: "\ufeff" + text.replace("\n", " \r\n").replace(",", "; ")]
)
def test_saleae_exports(tmp_path, retype):
    for bus, expected in [("i2c", [("00", "19 A0")]), ("spi", [("9F", "EF 40 16"), ("06", None)])]:
        (tmp_path / "export.csv").write_text(retype((CAPTURES / f"saleae-{bus}.csv").read_text()))
        assert exchanges(learn(tmp_path, tmp_path / "export.csv", bus)[0]) == expected


def sigrok(tmp_path, samples, channels, *arguments):
    """What sigrok-cli decodes from these samples, each a byte with a bit for each channel."""
    (tmp_path / "samples").write_bytes(bytes(samples))
    source = ["-i", tmp_path / "samples", "-I", f"binary:numchannels={channels}:samplerate=1000000"]
    with (tmp_path / "decoded.txt").open("w") as out:
        subprocess.run(["sigrok-cli", *source, *arguments], stdout=out, check=True, timeout=TIMEOUT)
    return tmp_path / "decoded.txt"


def bits(data):
    return [byte >> place & 1 for byte in data for place in reversed(range(8))]


@pytest.mark.parametrize("options", [[], ["-A", "i2c=addr-data", "--protocol-decoder-samplenum"]])
def test_sigrok_annotations_of_i2c(tmp_path, options):
    samples = [3]
    for transfer, last_ack in [("92", 1), ("90 01", 0), ("91 60 A0", 1)]:
        acks = [0] * (len(h(transfer)) - 1) + [last_ack]
        levels = [bit for byte, ack in zip(h(transfer), acks, strict=True) for bit in [*bits([byte]), ack]]
        samples += [3, 1, 0, *(level << 1 | clock for level in levels for clock in [0, 1, 0]), 0, 1, 3, 3]
    path, said = learn(tmp_path, sigrok(tmp_path, samples, 2, "-P", "i2c:scl=0:sda=1", *options), "i2c")
    assert (exchanges(path), "address = 0x48" in path.read_text()) == ([("01", "60 A0")], True)
    assert "not acknowledged: 1" in said


def test_sigrok_annotations_of_spi(tmp_path):
    samples = [8]
    for mosi, miso in [("9F 00 00", "FF EF 40"), ("06", "FF")]:
        levels = zip(bits(h(mosi)), bits(h(miso)), strict=True)
        samples += [8, 0, *(out << 1 | back << 2 | clock for out, back in levels for clock in [0, 1, 0]), 8, 8]
    decoder = ["-P", "spi:clk=0:mosi=1:miso=2:cs=3"]
    capture = sigrok(tmp_path, samples, 4, *decoder, "-A", "spi=mosi-transfer:miso-transfer")
    assert exchanges(learn(tmp_path, capture, "spi-1")[0]) == [("9F", "EF 40"), ("06", None)]
    for rows in [[], ["-A", "spi=mosi-data:miso-data"], ["-A", "spi=mosi-transfer"]]:
        result = flatbridge("learn", sigrok(tmp_path, samples, 4, *decoder, *rows), "spi")
        assert (result.returncode, "spi=mosi-transfer:miso-transfer" in result.stderr) == (2, True)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("(1.0) can0 123#00\n(1.1) can0 123#0\x1b[2J\n", ["can0"], "capture:2:1: error: this is no CAN frame"),
        ("(2.0) can0 123#00\n(1.0) can0 123#00\n", ["can0"], "capture:2:1: error: time goes back"),
        ("(1.0) can\x1b[2J 123#00\n", ["can0"], "has no traffic of `can0`"),
        ("(1.0) can0 123#00\n", ["can0", "--address", "48"], "--address is not for can"),
        ("(1.0) can0 123#00\n", ["can0", "--out", "capture"], "would replace a capture"),
        ("Time [s],Packet ID,MOSI,MISO\n", ["spi"], "Logic 2's data table"),
        ("name,type,address,read\nI2C,address,72,true\n", ["i2c"], "capture:2:1: error: `address` is not a byte"),
        ("".join(f"i2c-1: Address read: 4{it}\ni2c-1: Data read: 00\n" for it in "89"), ["i2c"], "0x48, 0x49; choose"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, text, arguments, expected):
    (tmp_path / "capture").write_text(text)
    result = flatbridge("learn", "capture", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert expected in result.stderr
    assert "\x1b" not in result.stderr


def test_a_capture_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge.log").open("w") as file:
        file.truncate(65 << 20)
    assert "larger than 64 MiB" in flatbridge("learn", tmp_path / "huge.log", "can0").stderr
