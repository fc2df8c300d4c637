"""The GNSS receiver under pyubx2 and the gpsd daemon."""

import json
import math
import os
import re
import socket
import subprocess
from datetime import UTC, datetime

import pytest
from harness import TIMEOUT, wait_until
from pyubx2 import POLL, SET, UBXMessage, UBXReader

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
