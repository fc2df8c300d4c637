"""The built-in plant against outside references. With -s each test prints the errors that docs/plant.md states."""

import json
import math
from datetime import UTC, datetime

import erfa
import numpy as np
import ppigrf
import pytest
from harness import ROOT, flatbridge
from sgp4 import exporter
from sgp4.api import Satrec

from flatbridge import Control, Mirror
from flatbridge.basilisk import Basilisk

# ERFA doubts the leap seconds of any date more than five years past its release.
pytestmark = pytest.mark.filterwarnings("ignore::erfa.ErfaWarning")
ARCSECOND = math.radians(1 / 3600)
EPOCHS = ["2003-07-14T03:00:00", "2016-12-31T08:00:00", "2026-03-20T12:00:00", "2029-10-02T21:30:00"]
ORBIT = "[bench]\ntick = '10 Hz'\n[plant]\naltitude = '900 km'\neccentricity = 0.05\ninclination = '90 deg'\n"
ISS = """
1 25544U 98067A   19343.69339541  .00001764  00000-0  38792-4 0  9991
2 25544  51.6439 211.2001 0007417  17.6667  85.6398 15.50103472202482
"""
MOLNIYA = """
1 08195U 75081A   06176.33215444  .00000099  00000-0  11873-3 0   813
2 08195  64.1586 279.0717 6877146 264.7651  20.2257  2.00491383225656
"""


class Sample(dict):
    def vector(self, name, parts="xyz"):
        return np.array([self[f"plant.{name}.{part}"] for part in parts])

    @property
    def ut(self):
        return 2440587.5 + self["plant.utc"] // 86400, self["plant.utc"] % 86400 / 86400

    @property
    def tt(self):
        date = datetime.fromtimestamp(self["plant.utc"], UTC)
        return self.ut[0], self.ut[1] + (erfa.dat(date.year, date.month, date.day, 0.0) + 32.184) / 86400

    @property
    def geodetic(self):
        return erfa.gd2gc(1, self["plant.longitude"], self["plant.latitude"], self["plant.altitude"])

    @property
    def to_fixed(self):
        return erfa.c2t06a(*self.tt, *self.ut, 0, 0)


@pytest.fixture
def samples(start, closing):
    def samples(text, count, ticks):
        control = closing(Control(start(text, "--paused").folder))
        return [Sample(control.step(ticks) and control.signals("*")) for _ in range(count)]

    return samples


@pytest.fixture
def survey(samples):
    """A polar orbit on each of four dates, between the slow group's knots. The body frame stays the inertial one."""
    text = ORBIT + "gravity_gradient = false\nepoch = {}\nraan = {}"
    return [sample for node, epoch in enumerate(EPOCHS) for sample in samples(text.format(epoch, node), 25, 2477)]


def angle(a, b):
    return math.atan2(np.linalg.norm(np.cross(a, b)), np.dot(a, b))


def check(name, errors, limit, unit):
    print(f"\n{name}: {max(errors):.2g} {unit}")
    assert max(errors) < limit, name


def test_frames_and_time_agree_with_erfa(survey):
    turned = [math.dist(s.to_fixed @ s.vector("position"), s.vector("fixed_position")) for s in survey]
    check("Earth-fixed position", turned, 5, "m")
    check("geodetic", [math.dist(s.geodetic, s.vector("fixed_position")) for s in survey], 0.02, "m")
    for s in survey:
        carried = np.cross([0, 0, 7.292115e-5], s.vector("fixed_position"))
        assert math.dist(s.to_fixed @ s.vector("velocity") - carried, s.vector("fixed_velocity")) < 0.01
        since_1980 = (s.tt[0] - 2444244.5) * 86400 + s.tt[1] * 86400 - 51.184
        assert s["plant.gps.week"] * 604800 + s["plant.gps.seconds"] == pytest.approx(since_1980, abs=1e-5, rel=0)


def test_the_sun_and_its_eclipses_agree_with_erfa(survey):
    errors = []
    for s in survey:
        earth, velocity = erfa.epv00(*s.tt)[0]
        distance = np.linalg.norm(earth)
        sun = erfa.ab(-earth / distance, velocity / erfa.DC, distance, 1.0) * distance * erfa.DAU
        errors.append(angle(sun - s.vector("position"), s.vector("sun")) / ARCSECOND)
        along = np.dot(s.vector("position"), sun) / np.linalg.norm(sun)
        off_axis = math.sqrt(np.sum(s.vector("position") ** 2) - along**2) - 6378137
        if abs(off_axis) > 30e3:
            is_dark = bool(along < 0 and off_axis < 0)
            assert (s["plant.eclipse"], s["plant.sunlight"]) == (is_dark, 1 - is_dark)
    assert 10 < sum(s["plant.eclipse"] for s in survey) < 50
    check("Sun", errors, 40, "arcsec")


def test_the_field_agrees_with_ppigrf(survey):
    errors = []
    for s in survey[::2]:
        longitude, latitude = s["plant.longitude"], s["plant.latitude"]
        date = datetime.fromtimestamp(s["plant.utc"], UTC).replace(tzinfo=None)
        local = ppigrf.igrf(math.degrees(longitude), math.degrees(latitude), s["plant.altitude"] / 1e3, date)
        east, up = np.array([-math.sin(longitude), math.cos(longitude), 0]), erfa.s2c(longitude, latitude)
        field = np.ravel(local) @ [east, np.cross(up, east), up]
        errors.append(math.dist(field, s.to_fixed @ s.vector("field") * 1e9))
    check("field", errors, 0.5, "nT")


@pytest.mark.parametrize(("name", "tle", "limit"), [("ISS", ISS, 5), ("Molniya", MOLNIYA, 25)], ids=["ISS", "Molniya"])
def test_a_tle_agrees_with_sgp4(samples, name, tle, limit):
    satellite, on_earth, errors = Satrec.twoline2rv(*tle.split("\n")[1:3]), [], []
    for s in samples(f"[bench]\ntick = '4 Hz'\n[plant]\ntle = '''{name}{tle}'''", 40, 8641):
        status, position, velocity = satellite.sgp4(*s.ut)
        fixed = erfa.rz(erfa.gmst82(*s.ut), np.eye(3))
        assert status == 0
        on_earth.append(math.dist(fixed @ position * 1e3, s.vector("fixed_position")))
        errors.append(math.dist(s.to_fixed.T @ fixed @ position * 1e3, s.vector("position")))
        assert math.dist(s.to_fixed.T @ fixed @ velocity * 1e3, s.vector("velocity")) < 0.01
    check(f"{name}, Earth-fixed position over a day", on_earth, 0.2, "m")
    check(f"{name}, inertial position over a day", errors, limit, "m")


def position_at_start(start, key, text):
    bench = start(f"[plant]\nepoch = 2030-01-01\n{key} = '''\n{text}\n'''", "--paused")
    return list(bench.json("get", "plant.position").values())


def test_each_form_of_the_same_elements_gives_the_same_orbit(start):
    first = "1 A0123U 24001A   29365.50000000  .00000100  00000-0  10000-4 0  999"
    second = "2 A0123  65.0000 100.0000 0010000  90.0000 270.0000 15.30000000    1"
    fields = exporter.export_omm(Satrec.twoline2rv(first, second), "ONE")
    forms = [
        ("tle", f"0 ONE\n{first[:7]}{' ' * 11}{first[18:33]}{' ' * 20}{first[53:61]}\n{second[:63]}"),
        ("tle", f"{first}\n{second.replace('0010000', '  10000')}       0.0    1440.0    120.0"),
        ("omm", json.dumps([fields])),
        ("omm", "\n".join(f"{key} = {value}" for key, value in fields.items())),
        ("omm", "\n".join(f"{key} = {value}" for key, value in (fields | {"EPOCH": "2029-365T12:00:00"}).items())),
        ("omm", "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())),
        ("omm", ",".join(fields) + "\n" + ",".join(map(str, fields.values()))),
    ]
    plain = position_at_start(start, "tle", f"{first}\n{second}")
    _, kilometres, _ = Satrec.twoline2rv(first, second).sgp4_tsince(720)
    assert math.hypot(*plain) == pytest.approx(1e3 * math.hypot(*kilometres), abs=0.1)
    assert [math.dist(position_at_start(start, *form), plain) < 0.1 for form in forms] == [True] * len(forms)


@pytest.mark.parametrize(
    ("date", "status"), [("2024-02-01", 0), ("2025-03-01", 2), ("2027-01-01", 2), ("2090-01-01", 2)]
)
def test_a_satellite_that_has_come_down_stays_down(tmp_path, date, status):
    tle = "1 99001U 24001A   24001.00000000  .00100000  00000-0  30000-2 0  999\n"
    tle += "2 99001  65.0000 100.0000 0010000  90.0000 270.0000 15.30000000    1"
    (tmp_path / "bench.toml").write_text(f"[plant]\nepoch = {date}\ntle = '''{tle}'''")
    assert flatbridge("check", tmp_path).returncode == status


def test_attitude_and_orbit_agree_with_basilisk_over_an_orbit(start, closing):
    mirror = closing(Mirror("127.0.0.1:0"))
    text = f"""
        {ORBIT}gravity = "two-body"
        inertia = [[0.05, 0.001, -0.002], [0.001, 0.04, 0.003], [-0.002, 0.003, 0.02]]
        rate = ["1 deg/s", "-2 deg/s", "3 deg/s"]
        attitude = [0.5, -0.5, 0.5, 0.5]
        [host]
        rate = "1 s"
        in = []
        [ports.wheels]
        kind = "uart"
        [units.wheel]
        model = "nsp-wheel"
        port = "wheels"
        axis = [1, 2, 2]
        speed = 50
        dry_friction = 0
        viscous_friction = 2e-8
    """
    start(text, "--speed", "max", "--lockstep", "host", "--host", mirror.address)
    frame, turns, distances = mirror.receive(), [], []
    basilisk = Basilisk(frame, step=0.1)
    while frame.time < 6200:
        theirs = Sample(basilisk.step(frame))
        q, ours = theirs.vector("attitude", "wxyz"), frame.vector("plant.attitude", "wxyz")
        turns.append(2 * min(math.dist(q, ours), math.dist(-q, ours)) / ARCSECOND)
        distances.append(math.dist(theirs.vector("position"), frame.vector("plant.position")))
        mirror.answer(frame, {})
        frame = mirror.receive()
    check("attitude", turns, 5, "arcsec")
    check("two-body position", distances, 2, "m")


def test_j2_keeps_a_sun_synchronous_orbit_so(samples):
    text = "[bench]\ntick = '1 Hz'\n[plant]\nepoch = 2000-01-01\naltitude = '700 km'\ninclination = '98.19 deg'"
    last = samples(text, 1, 4 * 86400)[0]
    normal = np.cross(last.vector("position"), last.vector("velocity"))
    assert math.degrees(math.atan2(normal[0], -normal[1])) == pytest.approx(4 * 360 / 365.2422, rel=0.01)


def test_the_example_charges_by_day_and_cools_by_night(samples):
    text = (ROOT / "config/orbit.toml").read_text().replace("100 Hz", "10 Hz")
    orbit = samples(text.replace('port = "bus"', 'port = "bus", charge = "30 %"'), 95, 600)
    night = [s for s in orbit if s["plant.sunlight"] == 0]
    assert 30 < len(night) < 38
    assert max(s["eps.solar.power"] for s in night) == 0
    assert max(s["eps.solar.power"] for s in orbit) > 7
    for name in ["eps.battery.charge", "imu.temperature"]:
        assert orbit[0][name] < night[0][name] > night[-1][name]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("altitude = 500", "comes down to 0.5 km"),
        ("epoch = '2026-02-30'", "a date from 2000 to 2099"),
        (f"tle = '''{ISS.replace('51.6', '51.7')}'''", "checksum"),
        ("tle = 'ISS'", "two lines"),
        ("omm = 'EPOCH = 2026-01-01'", "has no BSTAR"),
        ("omm = 'MEAN_ELEMENT_THEORY = SGP4-XP'", "not for SGP4"),
        (f"raan = 1\ntle = '''{ISS}'''", "both give the orbit"),
        ("mean_anomaly = 1\ntrue_anomaly = 1", "say the same thing"),
    ],
)
def test_mistakes_in_an_orbit_are_named(tmp_path, lines, message):
    (tmp_path / "bench.toml").write_text("[plant]\n" + lines)
    result = flatbridge("check", tmp_path)
    assert (result.returncode, "bench.toml:2:" in result.stderr, message in result.stderr) == (2, True, True)
