"""The servicer's flight software: it closes on the client, docks, and hands over the module.

It exits 0 if it got that far, and 1 if not.
"""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from avionics import CYCLE, Imu, Motion, TextUnit, Thrusters, Vector, cycles, report

from flatbridge import Clock, FlatbridgeError

# With the module stowed. Places are from the centre of the thrusters.
MASS, INERTIA = 52.5, np.array([3.0, 3.3, 2.0])
CENTRE_OF_MASS, PROBE = np.array([-0.03, 0.0, 0.075]), np.array([0.45, 0.0, 0.0])

CRUISE_SPEED, CONTACT_SPEED, MAX_SIDE_SPEED = 0.12, 0.03, 0.05
# It coasts over the last of the gap, so that no thruster fires at contact.
COASTING_GAP = 0.02
# Newtons along each axis. The rest of the thrust is kept for turning.
MAX_FORCE = 2.5
# Per second.
BRAKING_GAIN, CENTRING_GAIN, VELOCITY_GAIN, POINTING_GAIN, RATE_GAIN = 0.25, 0.5, 1.5, 0.8, 3.0
# The shares of the tracker's residual that correct the position, and the velocity.
POSITION_WEIGHT, VELOCITY_WEIGHT = 0.4, 0.06
# Silent cycles of the IMU count only once it has had time to boot.
IMU_BOOT_TIME, FAILOVER_CYCLES, ABORT_CYCLES = 1.0, 3, 10

CARRY_HEIGHT, SEAT_HEIGHT, OVER_BERTH, JAW_CLOSED = 0.03, -0.06, math.pi, 0.018


class Navigation:
    """Where the client's port is, from the tracker, and how fast the servicer nears it, with the IMU's help."""

    def __init__(self, pose: list[float]) -> None:
        self.port, self.velocity, self.misalignment = np.array(pose[:3]), np.zeros(3), np.zeros(3)

    def update(self, pose: list[float] | None, motion: Motion) -> None:
        self.velocity += motion.acceleration * CYCLE
        self.port -= (self.velocity + np.cross(motion.rate, self.port + PROBE)) * CYCLE
        if pose is not None:
            residual = pose[:3] - self.port
            self.port += POSITION_WEIGHT * residual
            self.velocity -= VELOCITY_WEIGHT * residual / CYCLE
            self.misalignment = math.copysign(2, pose[3]) * np.array(pose[4:])


class Servicer:
    """Each phase is a method, which runs once in a cycle until it names the next."""

    def __init__(self, folder: Path, clock: Clock, recovers: bool) -> None:
        self._clock, self._recovers = clock, recovers
        self._imu, self._spare_imu = Imu(folder, "imu_a"), Imu(folder, "imu_b")
        self._tracker, self._latch, self._arm = (TextUnit(folder, port) for port in ("tracker", "latch", "arm"))
        self._thrusters = Thrusters(folder, "valves")
        self._navigation: Navigation | None = None
        self._phase: Callable[[], None] = self._acquire
        self._rate, self._missed_cycles = np.zeros(3), 0
        self._is_latched = self._has_delivered = False
        self._swing = self._lift = self._jaw = 0.0

    def fly(self) -> bool:
        for _ in cycles(self._clock):
            self._sense()
            self._phase()
        self._report("the module is delivered" if self._has_delivered else "FAILED: the module is not delivered")
        return self._has_delivered

    def _report(self, text: str) -> None:
        report(self._clock, "servicer", text)

    def _enter(self, phase: Callable[[], None], news: str) -> None:
        self._phase = phase
        self._report(news)

    def _sense(self) -> None:
        motion, pose = self._read_imu(), self._tracker.newest("POSE")
        if self._navigation is not None:
            self._navigation.update(pose, motion)
        elif pose is not None:
            self._navigation = Navigation(pose)
        self._rate = motion.rate
        self._is_latched |= self._latch.newest("LATCH") == [1]
        if arm := self._arm.newest("ARM"):
            self._swing, self._lift, self._jaw = arm

    def _read_imu(self) -> Motion:
        """No motion at all while the IMU is not heard."""
        motion = self._imu.read()
        # The IMU streams on both buses, and a backlog on the spare would be stale when it is needed.
        self._spare_imu.discard()
        if motion is not None and self._missed_cycles >= FAILOVER_CYCLES:
            self._report("the IMU is heard again")
        self._missed_cycles = 0 if motion is not None or self._clock.now < IMU_BOOT_TIME else self._missed_cycles + 1
        if self._missed_cycles == FAILOVER_CYCLES:
            self._report("the IMU is silent" + "; changing to its other bus" * self._recovers)
            if self._recovers:
                self._imu, self._spare_imu = self._spare_imu, self._imu
        return motion or Motion(np.zeros(3), np.zeros(3))

    def _steer(self, navigation: Navigation, velocity: Vector, turning: Vector) -> None:
        force = np.clip(MASS * VELOCITY_GAIN * (velocity - navigation.velocity), -MAX_FORCE, MAX_FORCE)
        self._thrusters.fire(force, INERTIA * turning + np.cross(CENTRE_OF_MASS, force))

    def _acquire(self) -> None:
        if self._navigation is not None and self._clock.now >= IMU_BOOT_TIME:
            self._latch.send("ARM")
            self._enter(self._approach, f"approaching from {np.linalg.norm(self._navigation.port):.2f} m")

    def _approach(self) -> None:
        navigation = self._navigation
        assert navigation is not None
        if self._is_latched:
            self._arm.send("MOVE", OVER_BERTH, CARRY_HEIGHT)
            self._enter(self._carry, "docked; the thrusters are off, and the arm moves the module")
        elif self._missed_cycles >= ABORT_CYCLES:
            self._enter(self._stand_off, f"ABORT: no IMU; braking {navigation.port[0]:.2f} m from the client")
        elif self._missed_cycles == 0 and navigation.port[0] > COASTING_GAP:
            # The offset is taken along the port's axes, or a misaligned servicer would steer off the centre line.
            offset = navigation.port - np.cross(navigation.misalignment, navigation.port)
            velocity = np.clip(CENTRING_GAIN * offset, -MAX_SIDE_SPEED, MAX_SIDE_SPEED)
            velocity[0] = np.clip(BRAKING_GAIN * offset[0], CONTACT_SPEED, CRUISE_SPEED)
            self._steer(navigation, velocity, RATE_GAIN * (POINTING_GAIN * navigation.misalignment - self._rate))

    def _stand_off(self) -> None:
        """Brakes by the tracker alone. Without gyros it cannot damp a turn, so it starts none."""
        navigation = self._navigation
        assert navigation is not None
        if navigation.velocity[0] > 0:
            self._steer(navigation, np.array([-CONTACT_SPEED, *navigation.velocity[1:]]), np.zeros(3))
        else:
            self._enter(self._idle, "drifting away")

    def _carry(self) -> None:
        if abs(self._swing - OVER_BERTH) < 0.01:
            self._arm.send("MOVE", OVER_BERTH, SEAT_HEIGHT)
            self._enter(self._seat, "lowering the module onto the berth")

    def _seat(self) -> None:
        if self._jaw > JAW_CLOSED:
            self._arm.send("RELEASE")
            self._arm.send("MOVE", OVER_BERTH, CARRY_HEIGHT)
            self._enter(self._withdraw, "the client has the module; letting go")

    def _withdraw(self) -> None:
        if self._lift > CARRY_HEIGHT - 0.005:
            self._has_delivered = True
            self._enter(self._idle, "the arm is clear")

    def _idle(self) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the bench's run folder")
    parser.add_argument("--no-recovery", action="store_true", help="never change to the IMU's backup bus")
    options = parser.parse_args()
    try:
        with Clock(options.folder) as clock:
            has_delivered = Servicer(options.folder, clock, recovers=not options.no_recovery).fly()
    except (FlatbridgeError, OSError) as error:
        sys.exit(f"servicer: error: {error}")
    sys.exit(0 if has_delivered else 1)


if __name__ == "__main__":
    main()
