"""A radio's air side: its sockets, loss and passes, and Adafruit's driver on the other side of the radio."""

import math
import socket

import ax253
import erfa
import numpy as np
import pytest
from harness import TIMEOUT, flatbridge, wait_until
from recordings import assert_replays
from scenarios import run_scenario
from sgp4.api import Satrec

from flatbridge import Clock, CommandError, Control, I2c, Radio, Spi, circuitpython

RX, TX = 0x60, 0x61
LOCKSTEP = ["--lockstep", "flight", "--speed", "max"]
ISS = """
1 25544U 98067A   19343.69339541  .00001764  00000-0  38792-4 0  9991
2 25544  51.6439 211.2001 0007417  17.6667  85.6398 15.50103472202482
"""
RFM95 = """
[ports]
spi.kind = "spi"
air.kind = "radio"
reset = { kind = "gpio", direction = "in", active_low = true }
dio0 = { kind = "gpio", direction = "out", signal = "radio.dio0" }
[units]
eps = { model = "p31u", port = "i2c", outputs_on = [3] }
radio = { model = "sx1276", port = "spi", air = "air", reset = "reset", power = "eps.out3", frequency = "437.4 MHz" }
[ports.i2c]
kind = "i2c"
"""


def trxvu(port="", unit=""):
    return (
        f'[ports.i2c]\nkind = "i2c"\npacing = false\n[ports.air]\nkind = "radio"\n{port}\n'
        '[units.radio]\nmodel = "trxvu"\n'
        f'port = "i2c"\nair = "air"\nboot_time = 0\nwatchdog = 0\nuplink_rate = 9600\ndownlink_rate = 9600\n{unit}\n'
    )


def take_frames(bus):
    frames = []
    while bus.write_read(RX, b"\x21", 2) != bytes(2):
        frame = bus.write_read(RX, b"\x22", 206)
        frames.append(frame[6:][: frame[0]])
        bus.write(RX, b"\x24")
    return frames


def address_of(bench):
    host, port = bench.counters("air")["address"].split()[1].split(":")
    return host, int(port)


def udp_socket(closing):
    client = closing(socket.socket(type=socket.SOCK_DGRAM))
    client.settimeout(TIMEOUT)
    client.bind(("127.0.0.1", 0))
    return client


@pytest.mark.quick
def test_in_lockstep_a_packet_takes_exactly_its_air_time_and_the_run_replays(start):
    bench = start(trxvu(), *LOCKSTEP)
    with Clock(bench.folder) as clock, I2c(bench.folder, "i2c") as bus, Radio(bench.folder, "air") as ground:
        assert address_of(bench)[0] == "127.0.0.1"
        clock.sleep(0.01)
        # With their framing these are 120 bytes each, or 0.1 s.
        ground.send(b"A" * 100)
        ground.send(b"B" * 100)
        wait_until(lambda: bench.counters("air")["frames_in"] == 2)
        bus.write(TX, b"\x10" + b"C" * 100)
        clock.sleep(0.0999)
        assert (take_frames(bus), ground.receive(0)) == ([], None)
        clock.sleep(0.0002)
        assert (take_frames(bus), ground.receive(TIMEOUT)) == ([b"A" * 100], b"C" * 100)
        clock.sleep(0.1)
        assert take_frames(bus) == [b"B" * 100]
        assert bench.json("status")["heap_calls"] == 0
    assert bench.process.wait(TIMEOUT) == 0
    assert_replays(bench.folder)
    assert not (bench.folder / "ports/air").exists()


@pytest.mark.quick
def test_with_a_peer_the_downlink_goes_there_and_a_replays_shell_stays_away(start, closing):
    telemetry, commands = udp_socket(closing), udp_socket(closing)
    bench = start(trxvu(f"peer = {telemetry.getsockname()[1]}")).booted()
    with I2c(bench.folder, "i2c") as bus:
        for packet in [bytes(257), bytes(201), b"up"]:
            commands.sendto(packet, address_of(bench))
        assert wait_until(lambda: take_frames(bus)) == [b"up"]
        assert (bench.counters("air")["errors"], bench.get("radio.packets.missed")) == (1, 1)
        bus.write(TX, b"\x14\x01\x00beacon")
        assert telemetry.recv(300) == b"beacon"
    assert bench.stop() == 0
    telemetry.setblocking(False)
    wait_until(lambda: not has_datagram(telemetry))

    result = flatbridge("replay", bench.folder, "--shell", input="expect radio.packets.sent > 3 within 5 s\n")
    assert (result.returncode, has_datagram(telemetry)) == (0, False), result.stdout + result.stderr


@pytest.mark.quick
def test_a_checkpoint_keeps_the_packets_that_are_on_the_air(start):
    bench = start(trxvu(), "--paused")
    with Control(bench.folder) as control, I2c(bench.folder, "i2c") as bus:
        control.step()
        for packet in [b"one", b"two"]:
            control.send("radio.uplink", packet)
        bus.write(TX, b"\x10down")
        control.wait("10 ms")
        control.save("flying")
        for _ in range(2):
            assert control.expect("frame air out text = down", within="1 s") == pytest.approx(0.021, abs=1e-3)
            control.wait("20 ms")
            assert take_frames(bus) == [b"one", b"two"]
            control.restore("flying")


@pytest.mark.quick
def test_a_radio_is_heard_again_after_every_other_mode(start):
    bench = start(trxvu()).booted()
    with Control(bench.folder) as control, I2c(bench.folder, "i2c") as bus, Radio(bench.folder, "air") as ground:
        for sent, mode in enumerate(["real", "shadow", "off"], start=1):
            control.swap("radio", mode)
            ground.send(b"anyone there?")
            wait_until(lambda: bench.counters("air")["frames_in"] == sent)  # noqa: B023
            with pytest.raises(CommandError, match="radio is not virtual"):
                control.send("radio.uplink", b"no")
        control.swap("radio", "virtual")
        bench.booted()
        bus.write(TX, b"\x10back")
        assert ground.receive(TIMEOUT) == b"back"


@pytest.mark.quick
def test_send_meets_the_faults_on_the_uplink_and_replays(start):
    bench = start(trxvu(), "--paused")
    with Control(bench.folder) as control, I2c(bench.folder, "i2c") as bus:
        control.step()
        for fault, said, arriving in [
            ("air cut", "air port is cut", []),
            ("radio hang", "is hung", []),
            ("radio drop dir=in", "has dropped", []),
            ("radio flip dir=in byte=0 bit=0", "sent 2 bytes", [b"tp"] * 2),
        ]:
            control.command(f"fault add {fault}")
            control.step()
            assert said in bench.ctl("send radio.uplink 75 70").stdout
            assert control.send("radio.uplink", b"up") == (2 if "flip" in fault else 0)
            control.wait("200 ms")
            control.command("fault clear all")
            control.wait("10 ms")
            assert take_frames(bus) == arriving, fault
        assert control.status()["heap_calls"] == 0
    assert bench.stop() == 0
    assert_replays(bench.folder)


@pytest.mark.quick
def test_checks_see_what_send_puts_on_the_air(tmp_path):
    for text, status in [("TM", 1), ("other", 0)]:
        steps = f"wait 10 ms\nnever frame air in text = {text}\nsend radio.uplink 00 54 4D\nwait 100 ms\n"
        result, _ = run_scenario(tmp_path, steps, bench=trxvu())
        assert result.returncode == status, result.stdout + result.stderr


@pytest.mark.quick
def test_a_hung_radio_with_no_air_port_refuses_a_packet(tmp_path):
    steps = "wait 10 ms\nfault add radio hang\nwait 10 ms\nsend radio.uplink 01\n"
    result, _ = run_scenario(tmp_path, steps, bench=trxvu().replace('air = "air"\n', ""))
    assert (result.returncode, "radio is hung" in result.stdout) == (1, True), result.stdout + result.stderr


@pytest.mark.quick
def test_a_closed_multiplexer_does_not_keep_a_radio_off_the_air(tmp_path):
    bench = 'ports.gate = { kind = "gpio", direction = "in" }\n' + trxvu(unit='behind = "gate"')
    steps = "wait 10 ms\nsend radio.uplink 01\nexpect radio.frames_waiting = 1 within 1 s\n"
    result, _ = run_scenario(tmp_path, steps, bench=bench)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.quick
@pytest.mark.parametrize("model", ["trxvu", "sx1276", "sx1262"])
@pytest.mark.parametrize("switch", ["radio.loss", "port.hidden"])
def test_a_packet_needs_the_link_for_its_whole_air_time(tmp_path, model, switch):
    setup, transmit = {
        "trxvu": ([], "10 01 02 address=0x61"),
        "sx1276": (["81 80", "81 81"], "81 83"),
        "sx1262": (["8A 01"], "83 00 00 00"),
    }[model]
    bench = f"""
ports.bus = {{ kind = "{"i2c" if model == "trxvu" else "spi"}", pacing = false }}
ports.air.kind = "radio"
ports.hidden = {{ kind = "gpio", direction = "in" }}
units.radio = {{ model = "{model}", port = "bus", air = "air", in_view = "not hidden", boot_time = 0 }}
"""
    down, up, pause = f"transfer bus {transmit}", "send radio.uplink 01 02", "wait 2 ms"
    off, on = f"set {switch} 1", f"set {switch} 0"
    steps = ["wait 10 ms", *(f"transfer bus {command}" for command in setup)]
    for lost, case in enumerate([[up, down], [off, down, pause, on], [down, pause, off, pause, on]]):
        steps += [*case, "wait 1 s", f"expect radio.packets.lost = {lost}"]
    steps += [up, pause, off, pause, on, "wait 1 s", "expect radio.packets.lost = 3 and radio.packets.sent = 3"]
    result, _ = run_scenario(tmp_path, "\n".join(steps) + "\n", bench=bench)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.quick
@pytest.mark.parametrize(("model", "request_", "answer"), [("sx1276", "4200", 0x12), ("sx1262", "1D074000FF", 0x14)])
def test_reset_takes_not(start, model, request_, answer):
    ports = 'ports.spi.kind = "spi"\nports.pin = { kind = "gpio", direction = "in" }\n'
    bench = start(ports + f'units.radio = {{ model = "{model}", port = "spi", reset = "not pin" }}', "--paused")
    with Control(bench.folder) as control, Spi(bench.folder, "spi") as spi:
        control.wait("20 ms")
        for level, expected in [(0, 0xFF), (1, answer), (0, 0xFF)]:
            control.set("port.pin", level)
            control.wait("20 ms")
            assert spi.transfer(bytes.fromhex(request_))[-1] == expected


def has_datagram(client):
    try:
        return bool(client.recv(300))
    except BlockingIOError:
        return False


def test_kiss_clients_exchange_ax25_frames(start, closing):
    bench = start(trxvu('transport = "kiss"', "ax25 = true")).booted()
    clients = [closing(socket.create_connection(address_of(bench), TIMEOUT)) for _ in range(2)]
    wait_until(lambda: bench.counters("air")["clients"] == 2)
    header = bytes(ax253.Frame.ui("SAT", "GROUND", info=b""))
    # A setting of the TNC, two packets in one write, and one that is too long.
    stream = [b"\x01\x32", b"\0" + header + b"\xdb\xdc\xdb\xdd", b"\0" + header + b"two", bytes(300)]
    stream.insert(1, b"\x10" + header + b"for port 1")
    clients[0].sendall(b"".join(b"\xc0" + frame + b"\xc0" for frame in stream))
    with I2c(bench.folder, "i2c") as bus:
        bench.json("expect", "radio.frames_waiting = 2 within 20 s")
        assert (take_frames(bus), bench.counters("air")["errors"]) == ([b"\xc0\xdb", b"two"], 2)
        bus.write(TX, b"\x22GROUND\x00")
        bus.write(TX, b"\x23SAT1  \x07")
        bus.write(TX, b"\x10\xc0hello")
    for client in clients:
        escaped = closing(client.makefile("rb")).read(26)
        assert (escaped[:2], escaped[-1:]) == (b"\xc0\x00", b"\xc0")
        frame = ax253.Frame.from_bytes(escaped[2:-1].replace(b"\xdb\xdc", b"\xc0"))
        assert (frame.destination.callsign, frame.source.callsign, frame.source.ssid) == (b"GROUND", b"SAT1", 7)
        assert (frame.pid, frame.info) == (b"\xf0", b"\xc0hello")


@pytest.mark.quick
def test_the_seed_decides_which_packets_are_lost(start, closing):
    def heard(seed):
        bench = start(f"bench.seed = {seed}\n" + trxvu(unit='loss = "30 %"'), *LOCKSTEP)
        with Clock(bench.folder) as clock, I2c(bench.folder, "i2c") as bus, Radio(bench.folder, "air") as ground:
            control, up = closing(Control(bench.folder)), []
            wait_until(lambda: bench.counters("air")["clients"])
            clock.sleep(0.02)
            for number in range(100):
                control.send("radio.uplink", bytes([number]))
                bus.write(TX, bytes([0x10, number]))
                clock.sleep(0.02)
                up += take_frames(bus)
            down = [ground.receive(TIMEOUT) for _ in range(bench.counters("air")["frames_out"])]
            assert len(up) + len(down) + bench.get("radio.packets.lost") == 200
        assert bench.process.wait(TIMEOUT) == 0
        return up, down

    first = heard(1)
    assert all(55 < len(packets) < 85 for packets in first)
    assert heard(1) == first != heard(2)


def look_angles(utc, latitude, longitude, height):
    """By PyPI's sgp4, and ERFA's sidereal time and ellipsoid."""
    date = 2440587.5 + utc // 86400, utc % 86400 / 86400
    position = 1e3 * np.array(Satrec.twoline2rv(*ISS.strip().splitlines()).sgp4(*date)[1])
    line = erfa.rz(erfa.gmst82(*date), np.eye(3)) @ position - erfa.gd2gc(1, longitude, latitude, height)
    bearing, declination = erfa.c2s(line)
    return *erfa.hd2ae(longitude - bearing, declination, latitude), np.linalg.norm(line)


def test_packets_get_through_only_in_a_pass(start):
    station = '[units.home]\nmodel = "ground-station"\nlatitude = "52 deg"\nlongitude = "60 deg"\naltitude = "90 m"\n'
    text = f'bench.tick = "2 Hz"\nplant.tle = """{ISS}"""\nrecord.rate = "0.01 Hz"\n' + station
    bench = start(text + trxvu(unit='in_view = "home.visible"'), "--paused")
    place = math.radians(52), math.radians(60), 90
    with Control(bench.folder) as control, I2c(bench.folder, "i2c") as bus, Radio(bench.folder, "air") as ground:
        control.step()
        bus.write(TX, b"\x14\x3c\x00beacon")
        with pytest.raises(CommandError, match="radio is out of view"):
            control.send("radio.uplink", b"early")
        ground.send(b"early")
        wait_until(lambda: bench.counters("air")["frames_in"])

        edges = []
        for condition in ["home.visible", "not home.visible"]:
            edges.append(control.expect(condition, within="24 h"))
            seen = control.signals("home", "plant.utc")
            azimuth, elevation, distance = look_angles(seen["plant.utc"], *place)
            closing_in = distance - look_angles(seen["plant.utc"] + 0.01, *place)[2]
            assert [seen["home.azimuth"], seen["home.elevation"]] == pytest.approx([azimuth, elevation], abs=1e-6)
            assert [seen["home.range"], -seen["home.range_rate"]] == pytest.approx([distance, 100 * closing_in], abs=1)
            assert math.degrees(elevation) == pytest.approx(10, abs=0.1)
            if seen["home.visible"]:
                assert ground.receive(0) is None
                control.send("radio.uplink", b"in time")
        control.wait("5 min")
        beacons = len(list(iter(lambda: ground.receive(0), None)))
        assert beacons == sum(edges[0] < time < edges[1] for time in np.arange(0.52, edges[1], 60)) > 0
        assert (take_frames(bus), control.get("home.passes")) == ([b"in time"], 1)


def test_adafruits_rfm9x_from_first_call_to_last(start):
    bench = start(RFM95, *LOCKSTEP)
    with circuitpython.attach(bench.folder) as board, Radio(bench.folder, "air") as ground:
        import time

        from adafruit_rfm9x import RFM9x
        from digitalio import DigitalInOut

        time.sleep(0.2)
        radio = RFM9x(board.SPI(), DigitalInOut(board.RADIO_CS), DigitalInOut(board.RESET), 437.4)
        radio.node, radio.destination, radio.spreading_factor, radio.tx_power = 1, 2, 8, 23
        assert radio.frequency_mhz == pytest.approx(437.4, abs=1e-4)

        began = time.monotonic()
        assert radio.send(b"hello")
        # Semtech's formula gives 35.25 symbols of 2.048 ms.
        assert time.monotonic() - began == pytest.approx(0.0722, abs=0.003)
        assert (ground.receive(TIMEOUT), bench.get("radio.tx_power")) == (b"\x02\x01\x00\x00hello", 20)

        assert radio.receive(timeout=0.05) is None
        ground.send(b"\x01\x02\x07\x00" + bytes(range(251)))
        wait_until(lambda: bench.counters("air")["frames_in"] == 1)
        interrupt = DigitalInOut(board.DIO0)
        time.sleep(0.6)
        assert (interrupt.value, bench.get("eps.out3.current") > 0.01) == (False, True)
        time.sleep(0.2)
        assert interrupt.value
        assert radio.receive(with_ack=True) == bytes(range(251))
        assert (radio.last_rssi, radio.last_snr, ground.receive(TIMEOUT)) == (-100, 8, b"\x02\x01\x07\x80!")

        radio.sleep()
        ground.send(b"\x01\x02\x00\x00unheard")
        wait_until(lambda: bench.counters("air")["frames_in"] == 2)
        time.sleep(0.2)
        assert (radio.receive(timeout=0.05), bench.get("radio.packets.missed")) == (None, 1)
        assert "simulate" not in bench.ctl("events").stdout

        radio.reset()
        radio.transmit()
        wait_until(lambda: "radio accepts FSK and OOK modulation, but does not" in bench.ctl("events").stdout)
    assert bench.process.wait(TIMEOUT) == 0
    assert_replays(bench.folder)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("model", "commands", "poll", "done"),
    [
        ("sx1276", ["8180", "8181", "8183"], "1200", 0x08),
        ("sx1262", ["8A01", "08FFFF000000000000", "83000000"], "12000000", 0x01),
    ],
)
def test_a_driver_that_polls_in_a_loop_gets_out_in_lockstep(start, model, commands, poll, done):
    bench = start(f'ports.spi.kind = "spi"\nunits.radio = {{ model = "{model}", port = "spi" }}', *LOCKSTEP)
    with Clock(bench.folder) as clock, Spi(bench.folder, "spi") as spi:
        clock.sleep(0.01)
        for command in commands:
            spi.transfer(bytes.fromhex(command))
        assert [spi.transfer(bytes.fromhex(poll))[-1] for _ in range(64)] == [0] * 63 + [done]
    assert bench.process.wait(TIMEOUT) == 0


@pytest.mark.quick
def test_checks_match_what_went_out(tmp_path):
    steps = "wait 10 ms\ntransfer i2c 10 01 02 50 4F 4E 47 address=0x61\nexpect frame air out {} within 1 s\n"
    for condition, status in [("01 ?? 50", 0), ("text = PONG and length = 6", 0), ("text = PING", 1), ("txet = A", 2)]:
        result, _ = run_scenario(tmp_path, steps.format(condition), bench=trxvu())
        assert result.returncode == status, result.stdout + result.stderr


@pytest.mark.quick
@pytest.mark.parametrize("end", ["0D 0A", "0A", "20 00 00"])
def test_a_line_end_does_not_hide_a_packets_text(tmp_path, end):
    steps = f"never frame air out text = ERR\nwait 10 ms\ntransfer i2c 10 45 52 52 {end} address=0x61\nwait 1 s\n"
    result, _ = run_scenario(tmp_path, steps, bench=trxvu())
    assert (result.returncode, "text = ERR" in result.stdout) == (1, True), result.stdout + result.stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ('listen = "ground"', "`ground` is not an address and a port"),
        ('listen = "0.0.0.0:10025"', "any host could then send commands"),
        ('peer = "192.0.2.1:10015"', "it cannot be reached from 127.0.0.1"),
        ("listen = 10015\npeer = 10015", "the radio would hear itself"),
        ('transport = "kiss"\npeer = 10015', "unknown key `peer`"),
        ('device = "/dev/ttyUSB0"', "unknown key `device`"),
    ],
)
def test_a_wrong_port_is_refused_at_its_line(tmp_path, keys, error):
    (tmp_path / "bench.toml").write_text(trxvu(keys))
    result = flatbridge("check", "bench.toml", cwd=tmp_path)
    assert (result.returncode, "bench.toml:" in result.stderr, error in result.stderr) == (2, True, True), result.stderr
