"""The client's flight software: it holds still on its wheels, drifts once touched, and clamps the module.

It exits 0 if it has the module at the end, and 1 if not.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from avionics import Imu, TextUnit, cycles, report

from flatbridge import Clock, FlatbridgeError

INERTIA = np.array([2.5, 3.1, 3.1])
RATE_GAIN, MAX_TORQUE = 1.5, 0.1
SEATED_FORCE = 2.0


def fly(folder: Path, clock: Clock) -> bool:
    imu, wheels, berth = Imu(folder, "imu"), TextUnit(folder, "wheels"), TextUnit(folder, "berth")
    is_drifting = is_clamping = has_module = False
    for _ in cycles(clock):
        motion = imu.read()
        is_touched, seat_force, is_clamped = berth.newest("BERTH") or (0, 0, 0)
        if is_touched and not is_drifting:
            is_drifting = True
            report(clock, "client", "contact; drifting, so as not to fight the servicer")
        if seat_force > SEATED_FORCE and not is_clamping:
            is_clamping = True
            berth.send("CLAMP")
        if is_clamped and not has_module:
            has_module = True
            report(clock, "client", "the module is clamped")
        torque = np.zeros(3) if motion is None or is_drifting else RATE_GAIN * INERTIA * motion.rate
        wheels.send("TORQUE", *np.clip(torque, -MAX_TORQUE, MAX_TORQUE))
    return has_module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the bench's run folder")
    folder = parser.parse_args().folder
    try:
        with Clock(folder) as clock:
            has_module = fly(folder, clock)
    except (FlatbridgeError, OSError) as error:
        sys.exit(f"client: error: {error}")
    sys.exit(0 if has_module else 1)


if __name__ == "__main__":
    main()
