"""The GNSS receiver under pyubx2 and the gpsd daemon."""

import json
import math
import os
import re
import socket
import subprocess
import termios
from datetime import UTC, datetime

import pytest
from harness import TIMEOUT, wait_until
from pyubx2 import POLL, SET, UBXMessage, UBXReader
from recordings import assert_replays

from flatbridge import Clock, Control, Gpio

RECEIVER = """
[ports]
gnss = { kind = "uart", baud = 9600 }
pps = { kind = "gpio", direction = "out", signal = "gnss.pps" }
[plant]
epoch = 2026-12-31T23:59:20.3Z
altitude = "500 km"
inclination = "51.6 deg"
true_anomaly = "200 deg"
[units.gnss]
model = "ublox-gnss"
port = "gnss"
"""
EXACT = "noise = 0\nvelocity_noise = 0\n"
NMEA = ["GPRMC", "GPVTG", "GPGGA", "GPGSA", "GPGSV", "GPGSV", "GPGLL"]


class Flight:
    """Flight software in lockstep, whose turns fall on whole seconds, as the receiver's epochs do."""

    def __init__(self, bench):
        self.bench, self.clock, self.control = bench, Clock(bench.folder), Control(bench.folder)
        self.port = bench.serial("gnss", 9600)
        self.reader = UBXReader(self.port, quitonerror=2)
        self.clock.sleep(0.7)
        self.heard()

    def heard(self):
        self.clock.sleep(0)
        messages = []
        while self.port.in_waiting:
            messages.append(self.reader.read()[1])
        return messages

    def epoch(self, seconds=1):
        for _ in range(seconds):
            self.clock.sleep(1)
            messages = self.heard()
        return messages

    def ask(self, message):
        self.port.write(message.serialize())
        return self.heard()

    def tell(self, name, **fields):
        return [reply.identity for reply in self.ask(UBXMessage("CFG", name, SET, **fields))]

    def close(self):
        self.control.close()
        self.clock.close()
        assert self.bench.process.wait(TIMEOUT) == 0


@pytest.fixture
def flight(start, closing):
    return lambda lines="": closing(Flight(start(RECEIVER + EXACT + lines, "--lockstep=flight", "--speed=max")))


def names(messages):
    return [message.identity for message in messages]


def test_nmea_has_no_fix_at_first_and_then_the_plants_place(flight):
    flight = flight()
    searching = flight.epoch(29)
    assert (searching[0].status, searching[2].quality) == ("V", 0)
    rmc, vtg, gga, *_ = messages = flight.epoch(10)
    truth = flight.control.signals("plant")
    assert (names(messages), rmc.status) == (NMEA, "A")
    assert datetime.combine(rmc.date, rmc.time, UTC) == datetime(2027, 1, 1, tzinfo=UTC)
    place = [math.degrees(truth["plant.latitude"]), math.degrees(truth["plant.longitude"])]
    assert [gga.lat, gga.lon] == pytest.approx(place, abs=1e-6)
    assert gga.alt == pytest.approx(truth["plant.altitude"], abs=0.06)
    assert vtg.sogk / 3.6 == pytest.approx(math.hypot(*flight.control.get("plant.fixed_velocity")), rel=1e-4)


def test_ubx_is_switched_on_by_either_kind_of_message(flight):
    flight = flight("cold_start = 0")
    keys = [f"CFG_MSGOUT_UBX_NAV_{name}_UART1" for name in ["POSECEF", "VELECEF", "DOP", "TIMEGPS", "EOE"]]
    settings = [(key, 1) for key in keys] + [("CFG_UART1OUTPROT_NMEA", 0)]
    assert names(flight.ask(UBXMessage.config_set(1, 0, settings))) == ["ACK-ACK"]
    assert flight.tell("CFG-MSG", msgClass=1, msgID=7, rateUART1=1) == ["ACK-ACK"]
    position, velocity, dop, time, pvt, end = flight.epoch()
    truth, get = flight.control.signals("plant"), flight.control.get
    assert [position.ecefX, position.ecefY, position.ecefZ] == pytest.approx(
        [100 * metres for metres in get("plant.fixed_position")], abs=1
    )
    assert [velocity.ecefVX, velocity.ecefVY, velocity.ecefVZ] == pytest.approx(
        [100 * speed for speed in get("plant.fixed_velocity")], abs=1
    )
    assert (pvt.fixType, pvt.second, pvt.pDOP, time.leapS, time.week) == (3, 22, dop.pDOP, 18, truth["plant.gps.week"])
    assert pvt.iTOW == end.iTOW == round(truth["plant.gps.seconds"] * 1000)
    assert (pvt.lat, pvt.height / 1000) == pytest.approx((math.degrees(get("plant.latitude")), get("plant.altitude")))
    later = flight.epoch()[4]
    assert (later.lat - pvt.lat) * 119_700 == pytest.approx((pvt.velN + later.velN) / 2000, rel=0.01)


def test_settings_are_polled_refused_saved_and_lost(flight):
    flight = flight("cold_start = '5 s'")
    assert flight.ask(UBXMessage("MON", "MON-VER", POLL))[0].extension_01.startswith(b"PROTVER")
    assert flight.tell("CFG-RATE", measRate=5, navRate=1) == flight.tell("CFG-MSG", msgClass=9) == ["ACK-NAK"]
    quiet = [(f"CFG_MSGOUT_NMEA_ID_{name}_UART1", 0) for name in ["RMC", "VTG", "GSA", "GSV", "GLL"]]
    flight.ask(UBXMessage.config_set(3, 0, [*quiet, ("CFG_MSGOUT_NMEA_ID_ZDA_UART1", 1), ("CFG_NAVSPG_DYNMODEL", 8)]))
    assert flight.tell("CFG-RATE", measRate=250, navRate=1) == ["ACK-ACK"]
    values, _ = flight.ask(UBXMessage.config_poll(0, 0, ["CFG_RATE_MEAS", "CFG_NAVSPG_DYNMODEL", "CFG_UART1_BAUDRATE"]))
    assert (values.CFG_RATE_MEAS, values.CFG_NAVSPG_DYNMODEL, values.CFG_UART1_BAUDRATE) == (250, 8, 9600)
    assert names(flight.epoch(6)) == ["GPGGA", "GPZDA"] * 4

    assert flight.tell("CFG-RST", resetMode=1) == []
    assert [flight.epoch()[0].quality for _ in range(3)] == [0, 0, 1], "a hot start"
    assert names(flight.epoch()) == ["GPGGA", "GPZDA"]


def test_the_pulse_is_on_the_second_and_stops_with_the_fix(flight, closing):
    flight = flight("cold_start = '1 s'")
    line = closing(Gpio(flight.bench.folder, "pps"))
    flight.epoch(2)
    flight.control.add_fault("gnss jamming for=1.5s")
    flight.epoch(5)
    rises = (edge.time for edge in iter(line.next_edge, None) if edge.level)
    assert [next(rises) for _ in range(4)] == pytest.approx([1.7, 2.7, 6.7, 7.7], abs=1e-6)


def test_with_no_orbit_it_stands_where_it_is_told(start, closing):
    text = re.sub(r"\n(altitude|inclination|true_anomaly).*", "", RECEIVER)
    site = "cold_start = 0\nlatitude = '-33.5 deg'\nlongitude = '151.25 deg'\naltitude = 40\nmessages = ['gga']\n"
    (gga,) = closing(Flight(start(text + EXACT + site, "--lockstep=flight", "--speed=max"))).epoch()
    assert (gga.lat, gga.lon, gga.alt) == (-33.5, 151.25, 40)


def test_gpsd_finds_it_switches_it_to_ubx_and_reports_the_orbit(start):
    bench = start(RECEIVER + "cold_start = '1 s'")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    # This gpsd is kept away from the system's message bus, and from any other gpsd's shared memory.
    apart = os.environ | {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={bench.folder}/none", "GPSD_SHM_KEY": "0x46424731"}
    command = ["gpsd", "-N", "-n", "-S", str(port), bench.path("gnss")]
    with subprocess.Popen(command, env=apart) as daemon, socket.socket() as client:
        try:
            wait_until(lambda: client.connect_ex(("127.0.0.1", port)) == 0)
            client.settimeout(TIMEOUT)
            client.sendall(b'?WATCH={"enable":true,"json":true};')
            reports = map(json.loads, client.makefile())
            fix = wait_until(lambda: (report := next(reports)).get("mode") == 3 and "ecefvx" in report and report)
        finally:
            daemon.kill()

    twin = start(RECEIVER, "--paused")
    elapsed = datetime.fromisoformat(fix["time"]).timestamp() - twin.get("plant.utc")
    twin.json("step", round(elapsed * 1000))
    truth = twin.json("get", "plant")
    assert math.dist([fix[f"ecef{axis}"] for axis in "xyz"], [truth[f"plant.fixed_position.{a}"] for a in "xyz"]) < 15
    assert fix["ecefvx"] == pytest.approx(truth["plant.fixed_velocity.x"], abs=0.5)
    assert fix["altHAE"] == pytest.approx(truth["plant.altitude"], abs=15)
    assert fix["lat"] == pytest.approx(math.degrees(truth["plant.latitude"]), abs=1e-4)


def unmodelled(bench):
    return re.findall(r"gnss accepts (.*), but", bench.ctl("events").stdout)


def test_the_other_messages_agree_with_the_solution(flight):
    flight = flight("cold_start = '1 s'\nmessages = []")
    flight.epoch(2)

    def poll(name):
        (reply,) = flight.ask(UBXMessage(name[:3], name, POLL))
        return reply

    pvt, place, speed, utc = map(poll, ["NAV-PVT", "NAV-POSLLH", "NAV-VELNED", "NAV-TIMEUTC"])
    assert (place.lat, place.lon, place.height) == (pvt.lat, pvt.lon, pvt.height)
    assert (speed.velN * 10, speed.velE * 10, speed.heading) == pytest.approx((pvt.velN, pvt.velE, pvt.headMot), abs=5)
    assert (utc.year, utc.sec, utc.validUTC) == (2026, pvt.second, 1)
    solution, status, pulse = map(poll, ["NAV-SOL", "NAV-STATUS", "TIM-TP"])
    assert (solution.ecefX, solution.numSV, solution.gpsFix) == (poll("NAV-POSECEF").ecefX, 8, 3)
    assert (status.gpsFixOk, status.ttff, status.msss) == (1, 1000, 2200)
    assert (pulse.towMS, pulse.week, poll("NAV-CLOCK").tAcc) == (pvt.iTOW + 1000, solution.week, pvt.tAcc)
    for sky, number in [(poll("NAV-SAT"), "svId_08"), (poll("NAV-SVINFO"), "svid_08")]:
        assert (getattr(sky, number), sky.elev_08, sky.azim_08, sky.cno_08, sky.svUsed_08) == (29, 12, 345, 38, 1)
    flight.port.write(b"$EIGNQ,GST*38\r\n")
    assert names(flight.heard()) == ["GPGST"]
    assert (poll("MON-RF").jammingState_01, poll("MON-HW").jammingState) == (1, 1)
    flight.control.add_fault("gnss jamming")
    radio, hardware = poll("MON-RF"), poll("MON-HW")
    assert (radio.jammingState_01, radio.jamInd_01, hardware.jammingState, hardware.jamInd) == (3, 255, 3, 255)
    assert unmodelled(flight.bench) == []


def test_what_it_does_not_simulate_is_kept_read_back_and_reported(flight):
    flight = flight()
    settings = {"CFG_NAVSPG_INFIL_MINELEV": 15, "CFG_TP_DUTY_TP1": 12.5, "CFG_MSGOUT_UBX_RXM_RAWX_UART1": 1}
    harmless = {"CFG_UART1_STOPBITS": 1, "CFG_USBOUTPROT_NMEA": 1, "CFG_MSGOUT_UBX_NAV_SIG_UART1": 0}
    assert names(flight.ask(UBXMessage.config_set(1, 0, list((settings | harmless).items())))) == ["ACK-ACK"]
    values, _ = flight.ask(UBXMessage.config_poll(0, 0, list(settings | harmless)))
    assert {key: getattr(values, key) for key in settings | harmless} == settings | harmless
    assert flight.ask(UBXMessage("CFG", "CFG-NAV5", POLL))[0].minElev == 15
    assert flight.tell("CFG-SBAS", enabled=1, maxSBAS=3) == ["ACK-ACK"]
    assert flight.ask(UBXMessage("CFG", "CFG-SBAS", POLL))[0].maxSBAS == 3
    flight.port.write(bytes.fromhex("B562 0616 0100 07 2480"))
    assert names(flight.heard()) == ["ACK-NAK"], "it is too short"
    assert flight.ask(UBXMessage("MON", "MON-COMMS", POLL)) == []
    said = ["key 0x201100A4", "key 0x5005002A", "a rate for message 0x215", "CFG message 0x16"]
    wait_until(lambda: unmodelled(flight.bench) == [*said, "a poll of message 0xA36"])


def test_layers_transactions_and_wildcards(flight):
    flight = flight()

    def put(layers, transaction, **settings):
        return names(flight.ask(UBXMessage.config_set(layers, transaction, list(settings.items()))))

    def periods():
        polls = (UBXMessage.config_poll(layer, 0, [0x0021FFFF]) for layer in [0, 2, 7])
        return [flight.ask(poll)[0].CFG_RATE_MEAS for poll in polls]

    assert (put(5, 1, CFG_RATE_MEAS=500), periods()) == (["ACK-ACK"], [1000, 1000, 1000])
    assert (put(5, 3, CFG_RATE_NAV=2), periods()) == (["ACK-ACK"], [500, 500, 1000])
    assert put(5, 3, CFG_RATE_NAV=2) == put(1, 0, CFG_RATE_MEAS=200, CFG_RATE_NAV=0) == ["ACK-NAK"]
    assert put(1, 0, CFG_SFIMU_ACCEL_ACCURACY=1) == ["ACK-NAK"], "it has no inertial sensors"
    flight.ask(UBXMessage.config_del(4, 0, ["CFG_RATE_MEAS"]))
    assert periods() == [500, 1000, 1000]


def test_ubxtool_switches_it_to_binary_with_no_refusal(start):
    bench = start(RECEIVER.replace("9600", "115200")).booted()
    for version in ["14", "27"]:
        command = ["/usr/bin/python3", "/usr/bin/ubxtool", "-f", bench.path("gnss"), "-s", "115200", "-P", version]
        said = subprocess.run([*command, "-w", "1", "-e", "BINARY"], capture_output=True, text=True, timeout=TIMEOUT)
        assert (said.returncode, "ACK-NAK" in said.stdout) == (0, False), said.stdout + said.stderr
    assert bench.json("units")["gnss"]["frames_in"] > 10
    reader = UBXReader(bench.serial("gnss", 115200))
    wait_until(lambda: reader.read()[1].identity == "NAV-SAT")


def new_baud(baud):
    return UBXMessage.config_set(1, 0, [("CFG_UART1_BAUDRATE", baud)]).serialize()


def test_its_port_follows_a_new_baud_rate_a_restore_and_a_power_cycle(start):
    bench = start(RECEIVER.replace("9600", "9600, wrong_baud = 'garble'") + "messages = []").booted()
    port, saved = bench.serial("gnss", 9600), bench.json("save", "slow")["file"]
    reader = UBXReader(port)

    def speed_up(request):
        port.write(request)
        wait_until(lambda: bench.json("ports")["gnss"]["bit_rate"] == 115200)

    def follow(baud):
        wait_until(lambda: bench.json("ports")["gnss"]["bit_rate"] == baud)
        port.baudrate = baud
        port.write(UBXMessage("MON", "MON-VER", POLL).serialize())
        assert (reader.read()[1].identity, bench.json("status")["mismatches"]) == ("MON-VER", [])

    speed_up(new_baud(115200))
    assert reader.read()[1].identity == "ACK-ACK"
    port.write(bytes(1))
    assert "but the port has 115200" in wait_until(lambda: bench.json("status")["mismatches"])[0]
    follow(115200)
    bench.json("restore", saved)
    follow(9600)
    speed_up(b"$PUBX,41,1,0007,0003,115200,0*18\r\n")
    follow(115200)
    bench.json("fault add gnss reset")
    follow(9600)
    assert "gnss has changed port `gnss` to 115200 baud" in bench.ctl("events").stdout
    assert bench.stop() == 0
    assert_replays(bench.folder)


def test_a_real_port_follows_too(start, closing):
    ours, theirs = (closing(open(end, "r+b", buffering=0)) for end in os.openpty())  # noqa: SIM115
    start(RECEIVER.replace("9600", f"9600, device = '{os.ttyname(theirs.fileno())}'") + "messages = []").booted()
    ours.write(new_baud(230400))
    wait_until(lambda: termios.tcgetattr(theirs)[5] == termios.B230400)
    assert UBXReader.parse(ours.read(10)).identity == "ACK-ACK"
