"""Device files under outside clients, and as full members of a bench."""

import binascii
import re
import shlex
import struct
from pathlib import Path

import pytest
from harness import BINARY, ROOT, TIMEOUT, Bench, flatbridge, wait_until
from pymodbus.client import ModbusSerialClient
from space_packet_parser import ccsds_generator
from swapping import assert_one_reply_each, departures, pair, report
from wire import can_message, h, reflected_crc

from flatbridge import Control, I2c, Spi

DEVICES = ROOT / "config/devices"
PAYLOADS = (ROOT / "config/payloads.toml").read_text().replace('"devices/', f'"{DEVICES}/')


def radio(command, data=b""):
    covered = bytes([command, len(data)]) + data
    return h("AA55") + covered + struct.pack("<H", binascii.crc_hqx(covered, 0xFFFF))


def ask_radio(port, command, data=b""):
    port.write(radio(command, data))
    head = port.read(4)
    reply = head + port.read(head[3] + 2)
    assert reply == radio(head[2], reply[4:-2])
    return reply[4:-2]


def modbus(bench, closing, port="rs485"):
    client = closing(ModbusSerialClient(bench.path(port), baudrate=115200, timeout=TIMEOUT, retries=0))
    assert client.connect()
    return client


@pytest.mark.quick
@pytest.mark.parametrize("path", [*DEVICES.glob("*.toml"), *ROOT.glob("tests/data/devices/*")], ids=lambda it: it.name)
def test_each_file_passes_its_own_tests(path):
    result = flatbridge("check", path)
    assert result.stdout.endswith(f"tests passed: {path.read_text().count('[[tests]]')}\n"), result.stderr
    assert "reply_delay" in flatbridge("models", path).stdout


@pytest.mark.quick
def test_pymodbus_reads_and_writes_two_sensors_on_one_line(start, closing):
    bench = start(PAYLOADS).booted()
    client = modbus(bench, closing)
    assert not client.write_registers(0x10, [0, 0xFFF6, 300], device_id=2).isError()
    bench.json("set", "line.pressure", "4 bar")
    bench.let_pass(0.01)
    for address, kilopascals, alarm in [(1, 250, 0), (2, 401, 1)]:
        words = client.read_input_registers(0, count=4, device_id=address).registers
        assert client.convert_from_registers(words[:2], client.DATATYPE.FLOAT32) == kilopascals
        assert words[2:] == [234, alarm]
        identity = client.read_holding_registers(0, count=6, device_id=address).registers
        assert struct.pack(">6H", *identity) == b"PT-60\0\0\0" + struct.pack(">I", 40320 + address)
    assert not client.write_register(0x12, 500, device_id=1).isError()
    assert (bench.get("tank.limit"), bench.get("line.limit")) == (5e5, 3e5)
    refused = [client.read_coils(0), client.read_holding_registers(5, count=2), client.write_register(0, 1)]
    assert [it.exception_code for it in [*refused, client.write_register(0x10, 20000)]] == [1, 2, 2, 3]
    client.write_register(0x12, 7, device_id=0, no_response_expected=True)
    wait_until(lambda: bench.get("tank.limit") == bench.get("line.limit") == 7000)


VALVES = """
device = { address = 1 }
frame = { kind = "modbus" }
signals = { main = false, vent = true, heater = false, flowing = { type = "flag", value = "main and not vent" } }
[registers]
valves = { at = 7, coil = true, access = "rw", fields = ["main: u1", "vent: u1"] }
heater = { at = 9, coil = true, access = "rw", fields = "heater: u1" }
switches = { at = 7, coil = true, input = true, fields = ["flowing: u1", "heater: u1"] }
"""


def valves(start, tmp_path, port_keys=""):
    (tmp_path / "valves.toml").write_text(VALVES)
    unit = f'{{ model = "{tmp_path}/valves.toml", port = "rs485" }}'
    return start(f'units.u = {unit}\n[ports.rs485]\nkind = "uart"\n{port_keys}').booted()


def test_pymodbus_reads_and_writes_coils_and_discrete_inputs(start, closing, tmp_path):
    bench = valves(start, tmp_path)
    client = modbus(bench, closing)
    assert client.read_coils(7, count=3).bits[:3] == [False, True, False]
    assert not client.write_coils(7, [True, False, True]).isError()
    wait_until(lambda: client.read_discrete_inputs(7, count=2).bits[:2] == [True, True])
    assert not client.write_coil(9, False).isError()
    assert [bench.get(f"u.{name}") for name in ["main", "vent", "heater"]] == [True, False, False]
    refused = [client.read_coils(7, count=2000), client.write_coil(6, True), client.read_holding_registers(7)]
    assert [it.exception_code for it in refused] == [2, 2, 2]
    (tmp_path / "valves.toml").write_text(VALVES.replace("vent: u1", "vent: u2"))
    assert "a coil is one bit" in flatbridge("check", tmp_path / "valves.toml").stderr


@pytest.mark.parametrize("port_keys", ["", "pacing = false"])
def test_every_other_modbus_function_gets_exception_1(start, tmp_path, port_keys):
    bench = valves(start, tmp_path, port_keys)
    port = bench.serial("rs485")

    def sealed(frame):
        return frame + struct.pack("<H", reflected_crc(frame, 0xA001, 0xFFFF))

    unknown = [8, 9, 10, 13, 14, 18, 19, *range(25, 128)]
    for function in unknown:
        port.write(sealed(bytes([1, function, *range(function * 2 - 2 if function % 2 else function % 7)])))
        assert port.read(5) == sealed(bytes([1, function | 0x80, 1])), function
    assert bench.counters("rs485")["damaged"] == 0
    port.write(h("01 41 00") + sealed(h("01 01 0007 0002")))
    assert port.read(6) == sealed(h("01 01 01 02")), "a false start must not swallow a request"


def test_the_spectrometer_streams_a_ramp_in_space_packets(start):
    bench = start(PAYLOADS, "--speed", "5").booted()
    port, command = bench.serial("science"), h("1920 C000 0002 01")
    port.write(command + struct.pack(">H", binascii.crc_hqx(command, 0xFFFF)))
    packets = []
    while len(packets) < 100:
        head = port.read(6)
        (packet,) = ccsds_generator(head + port.read(int.from_bytes(head[4:]) + 1))
        assert (packet.type, packet.secondary_header_flag, binascii.crc_hqx(packet, 0xFFFF)) == (0, 1, 0)
        packets += [packet] * (packet.apid == 0x122)
    assert [packet.sequence_count for packet in packets] == list(range(100))
    assert b"".join(packet[12:-2] for packet in packets) == struct.pack(">50000H", *range(50000))
    assert bench.get("spectrometer.power_draw") == 5.5


def test_registers_on_i2c_and_spi_read_the_plant(start):
    lines = f'[ports.spi]\nkind = "spi"\n[units.second]\nmodel = "{DEVICES}/gyro.toml"\nport = "spi"\n'
    bench = start(PAYLOADS + lines).booted()
    with I2c(bench.folder, "sensors") as i2c, Spi(bench.folder, "spi") as spi:
        i2c.write(0x6A, h("20 01"))
        spi.transfer(h("20 31"))
        bench.json("fault", "add", "second.rate.z", "bias", "value=7deg/s")
        assert struct.unpack("<3h", i2c.write_read(0x6A, h("28"), 6)) == pytest.approx((114, 0, 0), abs=2)
        assert struct.unpack("<x3h", spi.transfer(h("A8") + bytes(6))) == pytest.approx((14, 0, 100), abs=1)


@pytest.mark.quick
def test_faults_dump_checkpoints_and_replay(start, tmp_path):
    (tmp_path / "radio.toml").write_text((DEVICES / "radio.toml").read_text())
    bench = start('[ports.uhf]\nkind = "uart"\n[units.radio]\nmodel = "../radio.toml"\nport = "uhf"').booted()
    port = bench.serial("uhf")
    with Control(bench.folder) as control:
        control.save("before")
        ask_radio(port, 2, struct.pack("<IB", 436_000, 255))
        assert control.signals("radio.frequency", "radio.tx_power") == {"radio.frequency": 436e6, "radio.tx_power": 2}
        control.restore("before")
        assert control.get("radio.frequency") == 437.5e6
        control.add_fault("radio flip byte=4 bit=0 crc=fix")
        assert ask_radio(port, 1) == b"THF-1"
        control.clear_fault()
    with bench.stream("dump", "uhf", "count=2") as dump:
        wait_until(lambda: ask_radio(port, 4) and dump.poll() is not None)
        assert re.search(r"status.*mode=receiving.*rssi=-110dBm temperature=20", dump.stdout.read())
    assert bench.stop() == 0
    (tmp_path / "radio.toml").unlink()
    assert flatbridge("replay", bench.folder).returncode == 0


def test_half_a_frame_is_forgotten_after_a_silence(start):
    bench = start(PAYLOADS).booted()
    port = bench.serial("radio")
    port.write(h("AA55 03 C8 01 02"))
    wait_until(lambda: bench.counters("radio")["bytes_in"] == 6)
    bench.let_pass(0.6)
    assert (ask_radio(port, 1), bench.counters("radio")["damaged"]) == (b"UHF-1", 1)


def test_a_wheel_turns_the_plant_only_through_a_sum_in_its_unit(start, tmp_path):
    text = (DEVICES / "thermometer.toml").read_text().replace("[signals]", "[signals]\nSPIN")
    bench = '[plant]\ninertia = [2, 2, 2]\n[ports.p]\nkind = "uart"\n[units.u]\nport = "p"\nmodel = "{}"'
    spin = 'spin = { unit = "UNIT", parts = 3, value = [0, 0, "time > 0.01"], adds_to = "plant.wheel_momentum" }'
    for unit in ["N m", "N m s"]:
        (tmp_path / f"{unit}.toml").write_text(text.replace("SPIN", spin.replace("UNIT", unit)))
    (tmp_path / "bench.toml").write_text(bench.format("N m.toml"))
    assert "which is in N m s" in flatbridge("check", tmp_path).stderr
    running = start(bench.format("../N m s.toml"))
    wait_until(lambda: running.get("plant.rate.z") == pytest.approx(-0.5))


def test_a_real_radio_is_shadowed_faulted_and_swapped(start):
    real, bench = pair(start, "uart", DEVICES / "radio.toml")
    port = bench.serial("bus")
    ask_radio(port, 2, struct.pack("<IB", 436_000, 50))
    assert ask_radio(port, 4) == h("00 92 C800")
    assert (real.get("u.frequency"), bench.get("u.frequency"), departures(bench)) == (436e6, 436e6, set())
    real.json("set", "u.rssi", "-70 dBm")
    bench.json("fault", "add", "u.rssi", "bias", "value=5")
    assert ask_radio(port, 4)[1] == 256 - 65
    wait_until(lambda: departures(bench) == {"rssi"})
    bench.json("swap", "u", "virtual")
    assert bench.get("u.rssi") == -70


def test_no_modbus_request_is_lost_or_doubled_across_swaps(start):
    _, bench = pair(start, "uart", DEVICES / "pressure-sensor.toml")
    port = bench.serial("bus")

    def ask(tag):
        request = h("01 06 0012") + struct.pack(">H", binascii.crc_hqx(tag, 0) % 4000)
        request += struct.pack("<H", reflected_crc(request, 0xA001, 0xFFFF))
        port.write(request)
        assert port.read(8) == request

    bench.json("swap", "u", "real")
    assert_one_reply_each(bench, "u", ask, swaps=50)


def test_a_real_heater_is_made_safe_and_a_real_gyro_is_polled(start):
    real, bench = pair(start, "can", DEVICES / "heater.toml")
    bench.can("bus").send(can_message("201#01C800"))
    wait_until(lambda: real.get("u.enabled") and report(bench)["frames"] > 3)
    bench.json("swap", "u", "virtual")
    wait_until(lambda: not real.get("u.enabled"))
    assert bench.get("u.enabled")

    real, bench = pair(start, "i2c", ROOT / "tests/data/devices/ina226.toml")
    real.json("set", "u.voltage", 8)
    with I2c(bench.folder, "bus") as bus:
        wait_until(lambda: bus.write_read(0x40, h("02"), 2) == h("1900"))
    wait_until(lambda: "voltage" in departures(bench))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "status", "expected"),
    [
        ("rssi: i8 * 1 dBm", "rssi: i8 * 1 dBm at 0", 2, "this overlaps `mode`, at byte 0 bit 0"),
        ("command = 0x04", "command = 0x01", 2, "a request for `status` could also be one for `ping`"),
        (' : 20", lag = "30 s"', ' : temperature"', 2, "depend on each other: temperature -> temperature"),
        ("15 * tx_power", "15 * tx_powr", 2, "did you mean `tx_power`?"),
        ("15 * tx_power", "15 * plant.rate.w", 2, "the plant has no signal `plant.rate.w`"),
        ("frequency: u32", "frequncy: u32", 2, "`frequncy` is no signal, and nothing uses it"),
        ("u8 * 10 mW", "u8 * 10 mV", 2, "this scale is in V"),
        ('after = "10 s"', 'after = "10 V"', 2, "cannot be turned into s"),
        ("command = 0x03", "command = 0x103", 2, "259 does not fit"),
        ("command = 0x03", "comand = 3", 2, "did you mean `command`?"),
        ("frequency: u32 * 1 kHz", "frequency: u32", 2, "which unit `frequency` has on the wire"),
        ('max = "438 MHz"', "max = 438", 2, "`438` has no unit"),
        ("mode == transmitting ? 4", "0 < tx_power < 1 ? 4", 2, "cannot be chained"),
        ('summary = "UHF radio"', "broadcast = 0", 2, "its header has no `address` field"),
        ("mode: u8", "u8 checksum 'crc-16/modbus'", 2, "this checksum has 16 bits"),
        ("crc-16/ccitt-false", "crc-16", 2, "several CRCs go by the name"),
        ("mode: u8", "mode: uint8", 2, "there is no type `uint8`"),
        ('summary = "UHF radio"', "format = 2", 2, "upgrade flatbridge"),
        ("00 92 C800", "00 93 C800", 1, "it sent AA 55 04 04 00 92 C8 00"),
        ("tx_power == 2 W", "tx_power == 1 W", 1, "this does not hold: tx_power is 2"),
    ],
)
def test_a_mistake_is_found_at_its_line(tmp_path, old, new, status, expected):
    text = (DEVICES / "radio.toml").read_text()
    (tmp_path / "radio.toml").write_text(text.replace(old, new))
    result, line = flatbridge("check", tmp_path / "radio.toml"), text[: text.index(old)].count("\n") + 1
    assert (result.returncode, expected in result.stderr) == (status, True), result.stderr
    assert result.stderr.startswith(f"{tmp_path}/radio.toml:{line}:")


def test_the_tutorial(tmp_path, closing):
    text, bench = (ROOT / "docs/tutorial.md").read_text(), None
    blocks = list(re.finditer(r"(?:`(\w+\.toml)`:\n\n)?```(toml|console)\n(.*?)```", text, re.DOTALL))
    for name, kind, body in (block.groups() for block in blocks):
        if kind == "toml":
            with (tmp_path / name).open("a") as file:
                file.write(body)
            bench = closing(Bench(tmp_path / name, tmp_path / "run")).booted() if name == "bench.toml" else None
        for command, output in re.findall(r"^\$ flatbridge (.*)\n((?:[^$].*\n)*)", body, re.MULTILINE):
            result = flatbridge(*shlex.split(command), cwd=tmp_path)
            assert (result.returncode, output in result.stdout) == (0, True), result.stderr + result.stdout
    assert ask_radio(bench.serial("uhf"), 4) == h("01 BA C800")


@pytest.mark.quick
def test_a_crate_with_its_own_model(start):
    text, binary = (ROOT / "examples/own-model/bench.toml").read_text(), Path(BINARY).with_name("own-model")
    bench = start(text, launcher=[binary]).booted()
    bench.json("set", "laser.range", "12.5 m")
    bench.let_pass(0.02)
    port = bench.serial("laser")
    port.write(b"R")
    assert port.read(5) == b"r" + struct.pack(">I", 12_500)


def test_a_file_that_reads_another_units_signal_can_be_checked_alone(tmp_path):
    (tmp_path / "gauge.toml").write_text(
        '[device]\n[frame]\nkind = "line"\n[signals]\nforce = { value = "2 * latch.force" }\n'
        '[messages.read]\nrequest = "46"\nreply = "4F 4B"\n'
        '[[tests]]\nset = ["latch.force = 3"]\nwait = "10 ms"\nholds = ["force == 6"]\n'
    )
    result = flatbridge("check", tmp_path / "gauge.toml")
    assert (result.returncode, "tests passed: 1" in result.stdout) == (0, True), result.stderr
