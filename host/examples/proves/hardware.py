"""The parts of the PROVES flight control board, each through an unmodified driver from PyPI."""

import time

import board
import busio
from adafruit_bus_device.i2c_device import I2CDevice
from adafruit_drv2605 import DRV2605, MODE_REALTIME
from adafruit_ina219 import INA219
from adafruit_lis2mdl import LIS2MDL
from adafruit_lsm6ds import Rate
from adafruit_lsm6ds.lsm6dsox import LSM6DSOX
from adafruit_mcp230xx.mcp23017 import MCP23017
from adafruit_register.i2c_struct import ROUnaryStruct, UnaryStruct
from adafruit_rfm9x import RFM9x
from adafruit_sdcard import SDCard
from adafruit_tca9548a import TCA9548A
from digitalio import DigitalInOut
from rv3028 import RV3028
from tmp112x import TMP112x

FREQUENCY_MHZ = 437.4
SHUNT_OHMS = 0.002
FACE_ENABLE_PINS = range(8, 13)
BATTERY_CHANNEL, TOP_CAP_CHANNEL = 4, 7
# For each face's channel of the multiplexer: the body axis that its coil lies along, and which way.
FACES = {0: (0, 1), 1: (0, -1), 2: (1, 1), 3: (1, -1), 5: (2, -1), 6: (2, -1)}


class LightSensor:
    """The VEML6031. PyPI has no driver for it, so this reads it with Adafruit's register library."""

    LUX_PER_COUNT = 0.8704 / 2 * 2 * 4
    _configuration = UnaryStruct(0x00, "<H")
    _counts = ROUnaryStruct(0x10, "<H")

    def __init__(self, bus: busio.I2C) -> None:
        self.i2c_device = I2CDevice(bus, 0x29)
        # 6.25 ms at half gain, on a quarter of the diode, which full sunlight does not saturate.
        self._configuration = 0x5810

    @property
    def lux(self) -> float:
        return float(self._counts * self.LUX_PER_COUNT)


class Thermometer:
    def __init__(self, bus: busio.I2C, address: int = 0x48) -> None:
        self._driver = TMP112x(I2CDevice(bus, address))

    @property
    def celsius(self) -> float:
        # Below zero, version 0.1 of the driver extends the sign twice.
        return float((self._driver.get_temperature() + 128) % 256 - 128)


class SmBus:
    """The two calls of Linux's smbus that the RV3028's driver makes, on a CircuitPython bus."""

    def __init__(self, bus: busio.I2C) -> None:
        self._bus = bus

    def read_i2c_block_data(self, address: int, register: int, length: int) -> list[int]:
        data = bytearray(length)
        with I2CDevice(self._bus, address, probe=False) as device:
            device.write_then_readinto(bytes([register]), data)
        return list(data)

    def write_i2c_block_data(self, address: int, register: int, data: list[int]) -> None:
        with I2CDevice(self._bus, address, probe=False) as device:
            device.write(bytes([register, *data]))


class Hardware:
    def __init__(self) -> None:
        self._resets = [DigitalInOut(board.MUX_RESET), DigitalInOut(board.EXPANDER_RESET)]
        for pin in self._resets:
            pin.switch_to_output(value=True)
        time.sleep(0.1)

        i2c0 = busio.I2C(board.I2C0_SCL, board.I2C0_SDA)
        i2c1 = busio.I2C(board.I2C1_SCL, board.I2C1_SDA)
        self.monitors = {"system": INA219(i2c0, 0x40), "solar": INA219(i2c0, 0x41)}
        self.imu = LSM6DSOX(i2c1, 0x6B)
        self.imu.accelerometer_data_rate = self.imu.gyro_data_rate = Rate.RATE_12_5_HZ
        self.magnetometer = LIS2MDL(i2c1)
        self.clock = RV3028(i2c_dev=SmBus(i2c1))

        expander = MCP23017(i2c1)
        for number in FACE_ENABLE_PINS:
            expander.get_pin(number).switch_to_output(value=True)
        time.sleep(0.01)
        mux = TCA9548A(i2c0, 0x77)
        self.faces = [Thermometer(mux[channel]) for channel in FACES]
        self.cells = [Thermometer(mux[BATTERY_CHANNEL], address) for address in range(0x48, 0x4C)]
        self.lights = [LightSensor(mux[channel]) for channel in [*FACES, TOP_CAP_CHANNEL]]
        self.coils = {channel: DRV2605(mux[channel]) for channel in FACES}
        for coil in self.coils.values():
            coil.mode = MODE_REALTIME

        self.card = SDCard(board.SPI0(), DigitalInOut(board.CARD_CS), baudrate=24_000_000)
        radio_pins = DigitalInOut(board.RADIO_CS), DigitalInOut(board.RADIO_RESET)
        self.radio = RFM9x(board.SPI1(), *radio_pins, FREQUENCY_MHZ, baudrate=125_000)
        self.radio.spreading_factor = 8
        self.radio.listen()

    def drive_coils(self, dipole: list[float]) -> None:
        """`dipole` is in the body frame, with each part from -1 to 1."""
        for channel, (axis, sign) in FACES.items():
            self.coils[channel].realtime_value = round(127 * sign * dipole[axis])

    def read_everything(self) -> dict[str, object]:
        return {
            "clock": self.clock.get_time_and_date().isoformat(),
            "rate": [round(part, 5) for part in self.imu.gyro],
            "acceleration": [round(part, 3) for part in self.imu.acceleration],
            "field": [round(part, 2) for part in self.magnetometer.magnetic],
            "faces": [sensor.celsius for sensor in self.faces],
            "cells": [sensor.celsius for sensor in self.cells],
            "lux": [round(sensor.lux) for sensor in self.lights],
            "volts": [round(monitor.bus_voltage, 3) for monitor in self.monitors.values()],
            "amperes": [round(monitor.shunt_voltage / SHUNT_OHMS, 3) for monitor in self.monitors.values()],
        }
