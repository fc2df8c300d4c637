"""CircuitPython flight software for config/sensor-bus.toml. It reads two sensors, and frees their bus if that hangs.

With `--no-recovery` it only tries again, as much real flight software does.
"""

import sys
import time

import board
import busio
import digitalio

MAGNETOMETER, MONITOR = 0x20, 0x40
POLL, RESULTS, BUS_VOLTAGE = 0x00, 0x24, 0x02
ALL_AXES = 0x70
BOOT_TIME = 0.05

mag_power = digitalio.DigitalInOut(board.MAG_POWER)
mag_power.switch_to_output(True)


def open_bus() -> busio.I2C:
    time.sleep(BOOT_TIME)
    bus = busio.I2C(board.SCL, board.SDA)
    bus.try_lock()
    return bus


def read(bus: busio.I2C, address: int, register: int, length: int) -> bytearray:
    data = bytearray(length)
    bus.writeto_then_readfrom(address, bytes([register]), data)
    return data


def clock_bus_free() -> bool:
    """The I2C specification's bus clear: nine clock pulses. Returns whether SDA is then high."""
    with digitalio.DigitalInOut(board.SCL) as scl, digitalio.DigitalInOut(board.SDA) as sda:
        scl.switch_to_output(True, digitalio.DriveMode.OPEN_DRAIN)
        for _ in range(9):
            scl.value = False
            scl.value = True
        return bool(sda.value)


def recover(bus: busio.I2C) -> busio.I2C:
    bus.deinit()
    if not clock_bus_free():
        print("cycling the magnetometer's power")
        mag_power.value = False
        time.sleep(0.1)
        mag_power.value = True
    return open_bus()


bus = open_bus()
while True:
    try:
        print(read(bus, MAGNETOMETER, RESULTS, 9).hex(), read(bus, MONITOR, BUS_VOLTAGE, 2).hex())
        bus.writeto(MAGNETOMETER, bytes([POLL, ALL_AXES]))
    except OSError as error:
        print(error)
        if "--no-recovery" not in sys.argv:
            bus = recover(bus)
    time.sleep(0.1)
