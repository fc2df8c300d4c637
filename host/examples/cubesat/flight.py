"""A flight computer for config/full.toml: from a tumble, through magnetic detumbling, to pointing +x at the Sun.

flatbridge run config/full.toml --dir run --lockstep flight --speed max
python host/examples/cubesat/flight.py run
"""

import argparse
import math
from datetime import datetime
from pathlib import Path

import drivers
from drivers import Vector

from flatbridge import Clock, I2c, Spi

INERTIA = [0.05, 0.04, 0.02]
ROTOR_INERTIA = 5e-5
ORBIT = 5677
CYCLE = 1.0
# The rest of each cycle lets the torquers' field die away before the magnetometer is read.
TORQUING = 0.7
WHEELS, IMU, MAGNETICS, TRACKER, GNSS = 0, 1, 3, 4, 5

B_DOT_GAIN = 1e5
DETUMBLED_RATE = math.radians(0.5)
# Per second: of the pointing error, of the rate error, and of the wheels' momentum.
POINTING_GAIN, RATE_GAIN, DUMPING_GAIN = 0.03, 0.4, 0.002
MAX_SLEW_RATE = math.radians(1)


def cross(a: Vector, b: Vector) -> Vector:
    return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]


def scaled(vector: Vector, factor: float) -> Vector:
    return [part * factor for part in vector]


def sun_by_almanac(time: datetime) -> Vector:
    """In the inertial frame of J2000."""
    days = (time - datetime(2000, 1, 1, 12)).total_seconds() / 86400
    anomaly, tilt = math.radians(357.529 + 0.98560028 * days), math.radians(23.439)
    longitude = math.radians(280.459 + 0.9856091 * days + 1.915 * math.sin(anomaly))
    return [math.cos(longitude), math.sin(longitude) * math.cos(tilt), math.sin(longitude) * math.sin(tilt)]


def turned_back(quaternion: Vector, vector: Vector) -> Vector:
    w, *axis = quaternion
    once = cross(axis, vector)
    return [part + 2 * (b - w * a) for part, a, b in zip(vector, once, cross(axis, once), strict=True)]


class Computer:
    def __init__(self, folder: Path, clock: Clock) -> None:
        ports, i2c, spi = folder / "ports", I2c(folder, "i2c"), Spi(folder, "spi")
        can, nsp = drivers.Can(ports / "bus"), drivers.Uart(ports / "nsp")
        self.clock, self.eps, self.monitor = clock, drivers.Eps(can), drivers.PowerMonitor(i2c)
        self.wheels: list[drivers.NspWheel | drivers.CanopenWheel] = [drivers.NspWheel(nsp, at) for at in (0x20, 0x21)]
        self.wheels.append(drivers.CanopenWheel(can, 0x3C))
        self.magnetometer, self.torquers = drivers.Magnetometer(spi), drivers.Torquers(i2c)
        self.imu, self.gnss = drivers.Imu(drivers.Uart(ports / "imu")), drivers.Gnss(drivers.Uart(ports / "gnss"))
        self.sun_sensors, self.tracker = drivers.SunSensors(i2c, clock), drivers.StarTracker(nsp)
        self.log, self.next_report = drivers.Log(spi, clock), 0.0

    def next_cycle(self) -> None:
        self.clock.sleep_until((self.clock.now // CYCLE + 1) * CYCLE)
        self.gnss.listen()

    def is_report_due(self) -> bool:
        return self.clock.now >= self.next_report

    def report(self, state: str) -> None:
        volts, amperes = self.monitor.read()
        place = "no fix" if self.gnss.place is None else "over {:+5.1f} {:+6.1f}".format(*self.gnss.place)
        line = f"{self.clock.now:6.0f} s  {state:<55} battery {volts:.2f} V {amperes:+.2f} A  {place}"
        self.log.append(line)
        print(line, flush=True)
        self.next_report = (self.clock.now // 300 + 1) * 300

    def start(self) -> None:
        self.clock.sleep(0.5)
        self.eps.switch({MAGNETICS, GNSS})
        self.clock.sleep(1)
        self.gnss.only_rmc()

    def detumble(self, until: float) -> bool:
        """B-dot, until the field has turned slowly for a minute. Returns whether it got there."""
        earlier, calm_since = None, self.clock.now
        while self.clock.now - calm_since < 60:
            if self.clock.now >= until:
                return False
            self.next_cycle()
            self.magnetometer.measure()
            self.clock.sleep(0.01)
            field = self.magnetometer.field()
            change = [(now - then) / CYCLE for now, then in zip(field, earlier or field, strict=True)]
            self.torquers.drive(scaled(change, -B_DOT_GAIN), TORQUING)
            turning = math.hypot(*change) / math.hypot(*field)
            if earlier and self.is_report_due():
                self.report(f"detumbling: the field turns at {math.degrees(turning):.2f} deg/s")
            earlier, calm_since = field, calm_since if turning < DETUMBLED_RATE else self.clock.now
        return True

    def find_sun(self, known: Vector | None, rate: Vector) -> Vector | None:
        """By the stars when they can be seen, and by the gyros in between."""
        if self.clock.now // CYCLE % 10 == 0 and self.gnss.time and (attitude := self.tracker.attitude()):
            x, y, z = turned_back(attitude, sun_by_almanac(self.gnss.time))
            return [-z, x, -y]
        return known and turned_back([1, *scaled(rate, CYCLE / 2)], known)

    def point(self, until: float) -> None:
        """Turns +x to the Sun with the wheels, and unloads those with the torquers."""
        self.eps.switch({MAGNETICS, GNSS, WHEELS, IMU, TRACKER})
        self.clock.sleep(1)
        for unit in (*self.wheels, self.tracker):
            unit.start()
        self.imu.discard()
        self.report("slow enough: wheels, IMU and star tracker are on")
        self.clock.sleep(0.1)
        stored, known = [0.0, 0.0, 0.0], None
        while self.clock.now < until:
            self.next_cycle()
            self.magnetometer.measure()
            rate, coarse = self.imu.rate(), self.sun_sensors.direction()
            # The Earth's albedo misleads the coarse sensors by ten degrees, so they only get it started.
            sun = (known := self.find_sun(known, rate)) or coarse
            error, wanted = 0.0, [0.0, 0.0, 0.0]
            if sun is not None:
                error, axis = math.atan2(math.hypot(*sun[1:]), sun[0]), cross([1, 0, 0], sun)
                wanted = scaled(axis, min(POINTING_GAIN * error, MAX_SLEW_RATE) / (math.hypot(*axis) or 1))
            for i, wheel in enumerate(self.wheels):
                stored[i] += RATE_GAIN * CYCLE * INERTIA[i] * (rate[i] - wanted[i])
                wheel.set_speed(stored[i] / ROTOR_INERTIA)

            self.clock.sleep(0.002)
            field = self.magnetometer.field()
            self.torquers.drive(scaled(cross(stored, field), DUMPING_GAIN / math.hypot(*field) ** 2), TORQUING)
            if self.is_report_due():
                source = "the stars" if known else "coarse sensors"
                self.report(
                    f"pointing: {math.degrees(error):.1f} deg off by {source}{'' if coarse else ', in eclipse'}"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the bench's run folder")
    parser.add_argument("--orbits", type=float, default=3, help="how long to fly; default: %(default)s")
    options = parser.parse_args()
    with Clock(options.folder) as clock:
        computer = Computer(options.folder, clock)
        computer.start()
        if computer.detumble(options.orbits * ORBIT):
            computer.point(options.orbits * ORBIT)


if __name__ == "__main__":
    main()
