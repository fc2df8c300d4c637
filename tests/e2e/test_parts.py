"""The built-in device files, under drivers that others wrote."""

import struct

import pytest
from harness import ROOT, flatbridge, wait_until
from wire import h

from flatbridge import Clock, I2c, NoAnswerError
from flatbridge.circuitpython import attach

pytestmark = pytest.mark.quick
PARTS = sorted(ROOT.glob("models/parts/*.toml"))


@pytest.fixture
def fly(start):
    """Starts a bench in lockstep with these units on one bus, and makes the test its flight computer."""

    def fly(units, kind="i2c", plant=""):
        text = f"[bench]\ntick = 100\n[plant]\n{plant}\n[ports.bus]\nkind = '{kind}'\n[units]\n{units}"
        bench = start(text, "--lockstep", "flight", "--outlive-flight", "--speed", "max")
        return bench, attach(bench.folder)

    return fly


def unit(model, settings="", name="u"):
    return f"{name} = {{ model = '{model}', port = 'bus'{', ' if settings else ''}{settings} }}\n"


def unmodelled(bench):
    return [line for line in bench.ctl("events").stdout.splitlines() if "does not simulate" in line]


@pytest.mark.parametrize("path", PARTS, ids=lambda it: it.stem)
def test_a_part_can_be_copied_out_and_passes_its_own_tests(path, tmp_path):
    copy = tmp_path / "mine.toml"
    copy.write_text(flatbridge("models", path.stem, "--source").stdout)
    assert copy.read_text() == path.read_text()
    result = flatbridge("check", copy)
    assert result.stdout.endswith(f"tests passed: {path.read_text().count('[[tests]]')}\n"), result.stderr


def test_a_model_in_rust_has_no_source():
    result = flatbridge("models", "nsp-wheel", "--source")
    assert result.returncode == 2
    assert "tca9548a" in result.stderr


def test_adafruits_multiplexer_and_thermometer(fly):
    sensors = (unit("mcp9808", f"behind = 'mux.ch{n}', noise = 0", f"t{n}") for n in (0, 7))
    bench, flight = fly(unit("tca9548a", name="mux") + "".join(sensors))
    with flight as board:
        import time

        from adafruit_mcp9808 import MCP9808
        from adafruit_tca9548a import TCA9548A

        time.sleep(0.01)
        mux = TCA9548A(board.I2C())
        with pytest.raises(ValueError, match="No I2C device"):
            MCP9808(board.I2C())
        cold, hot = MCP9808(mux[0]), MCP9808(mux[7])
        bench.json("set", "t0.temperature", "-12.3 degC")
        bench.json("set", "t7.temperature", "61.3 degC")
        hot.resolution, hot.upper_temperature, hot.critical_temperature = 0, 50, 90
        time.sleep(0.3)
        assert (cold.temperature, cold.below_lower, cold.resolution) == (-12.3125, True, 3)
        assert (hot.temperature, hot.above_upper, hot.above_critical, hot.upper_temperature) == (61.0, True, False, 50)


def test_adafruits_expander_switches_a_unit_and_takes_an_interrupt(fly):
    bench, flight = fly(unit("mcp23017", "in_b2 = 'load.powered'") + unit("tmp112", "power = 'u.gpa3'", "load"))
    with flight as board:
        import time

        import digitalio
        from adafruit_mcp230xx.mcp23017 import MCP23017

        time.sleep(0.01)
        chip = MCP23017(board.I2C())
        switch, sense, spare = (chip.get_pin(number) for number in (3, 10, 15))
        spare.switch_to_input(digitalio.Pull.UP)
        chip.interrupt_enable = 1 << 10
        assert (sense.value, spare.value, chip.int_flag) == (False, True, [])
        switch.switch_to_output(True)
        time.sleep(0.03)
        assert (bench.get("load.powered"), bench.get("u.intb"), chip.int_flag) == (True, False, [10])
        assert bench.get("u.power_draw") == pytest.approx(1e-5 + bench.get("load.power_draw"))
        chip.clear_ints()
        assert (bench.get("u.intb"), chip.gpio) == (True, 0x8408)


def test_adafruits_light_sensor_finds_its_own_range(fly):
    bench, flight = fly(unit("veml7700", "noise = 0"))
    with flight as board:
        import time

        from adafruit_veml7700 import VEML7700

        time.sleep(0.01)
        sensor = VEML7700(board.I2C())
        bench.json("set", "u.illuminance", "2000")
        sensor.light_high_threshold, sensor.light_interrupt = 1000, True
        time.sleep(0.25)
        assert sensor.lux == pytest.approx(2000, abs=1)
        assert (sensor.light_interrupt_high, sensor.light_interrupt_high) == (True, False)
        bench.json("set", "u.illuminance", "3")
        time.sleep(0.25)
        assert sensor.autolux == pytest.approx(3, abs=0.05)
        assert sensor.gain_value() > 0.125


def test_adafruits_power_monitor(fly):
    bench, flight = fly(unit("ina219", "noise = 0"))
    with flight as board:
        import time

        from adafruit_ina219 import INA219, Mode

        time.sleep(0.01)
        monitor = INA219(board.I2C())
        bench.json("set", "u.voltage", "7.4 V")
        bench.json("set", "u.current", "-450 mA")
        time.sleep(0.03)
        readings = (monitor.bus_voltage, monitor.shunt_voltage, monitor.current, monitor.power)
        assert readings == pytest.approx((7.4, -0.045, -450, 3.33))
        monitor.mode = Mode.SANDBVOLT_TRIGGERED
        assert not monitor.conversion_ready
        while not monitor.conversion_ready:
            pass
        bench.json("set", "u.voltage", "5 V")
        time.sleep(0.03)
        assert (monitor.bus_voltage, monitor.overflow) == (pytest.approx(7.4), False)


def test_adafruits_imu_and_magnetometer_see_the_plant(fly):
    turned = "mounting = [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]"
    plant = "altitude = '500 km'\nrate = [0.02, 0, 0]\ninertia = [0.01, 0.01, 0.01]"
    bench, flight = fly(unit("lsm6dso", turned) + unit("lis2mdl", turned + ", noise = 0", "mag"), plant=plant)
    with flight as board:
        import time

        from adafruit_lis2mdl import LIS2MDL
        from adafruit_lsm6ds import GyroRange
        from adafruit_lsm6ds.lsm6dsox import LSM6DSOX

        time.sleep(0.05)
        imu, magnetometer = LSM6DSOX(board.I2C()), LIS2MDL(board.I2C())
        for gyro_range in (GyroRange.RANGE_2000_DPS, GyroRange.RANGE_125_DPS):
            imu.gyro_range = gyro_range
            assert imu.gyro == pytest.approx((0, -0.02, 0), abs=0.003)
        assert (*imu.acceleration, imu.temperature) == pytest.approx((0, 0, 0, 25), abs=0.03)
        x, y, z = (bench.get(f"plant.field.{axis}") * 1e6 for axis in "xyz")
        assert magnetometer.magnetic == pytest.approx((y, -x, z), abs=0.3)
        magnetometer.z_offset, magnetometer.interrupt_threshold, magnetometer.interrupt_enabled = 15, 1, True
        time.sleep(0.15)
        assert magnetometer.magnetic[2] == pytest.approx(z - 15, abs=0.5)
        assert magnetometer.faults[6]
        assert unmodelled(bench) == []
        imu.pedometer_enable = True
        assert imu.pedometer_enable
        assert "register 0x58" in "".join(unmodelled(bench))


def test_adafruits_haptic_driver_makes_a_dipole(fly):
    bench, flight = fly(unit("drv2605", "axis = [0, -1, 0], area = '2 m^2', resistance = '30 ohm'"))
    with flight as board:
        import time

        from adafruit_drv2605 import DRV2605, MODE_INTTRIG, MODE_REALTIME

        time.sleep(0.01)
        driver = DRV2605(board.I2C())
        driver.mode, driver.realtime_value = MODE_REALTIME, -127
        time.sleep(0.03)
        assert bench.get("plant.dipole.y") == pytest.approx(0.2, abs=0.001)
        assert unmodelled(bench) == []
        driver.mode = MODE_INTTRIG
        driver.play()
        time.sleep(0.03)
        assert bench.get("plant.dipole.y") == 0
        assert "waveforms" in unmodelled(bench)[0]


def test_adafruits_clock_rings_and_runs_on_without_power(fly):
    bench, flight = fly(unit("ds3231"), plant="epoch = '2027-03-04T05:06:07'")
    with flight as board:
        import time

        from adafruit_ds3231 import DS3231

        time.sleep(0.01)
        clock = DS3231(board.I2C())
        assert (clock.datetime[:6], clock.lost_power) == ((2027, 3, 4, 5, 6, 7), False)
        assert clock.force_temperature_conversion() == 25
        clock.datetime = time.struct_time((2031, 12, 31, 23, 59, 58, 2, 0, 0))
        clock.alarm1 = (time.struct_time((2032, 1, 1, 0, 0, 1, 3, 0, 0)), "monthly")
        time.sleep(2.5)
        assert not clock.alarm1_status
        time.sleep(1)
        assert clock.alarm1_status
        bench.json("fault", "add", "u", "dead")
        time.sleep(100)
        with pytest.raises(OSError, match="nobody answers"):
            _ = clock.datetime
        bench.json("fault", "clear", "all")
        time.sleep(0.02)
        assert clock.datetime[:7] == (2032, 1, 1, 0, 1, 41, 3)


def test_adafruits_fram(fly):
    _, flight = fly(unit("mb85rs64v"), "spi")
    with flight as board:
        import time

        import digitalio
        from adafruit_fram import FRAM_SPI

        time.sleep(0.01)
        fram = FRAM_SPI(board.SPI(), digitalio.DigitalInOut(board.U_CS))
        fram[100:1600] = (data := bytes(range(250)) * 6)
        assert fram[100:1600] == data


class SmBus:
    """smbus2's way to /dev/i2c-N, for a virtual port."""

    def __init__(self, port):
        self.port = port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def i2c_rdwr(self, *messages):
        try:
            for message in messages:
                for at in range(0, message.len, 1024):
                    length = min(1024, message.len - at)
                    ends = {"start": at == 0, "stop": message is messages[-1] and at + length == message.len}
                    if message.flags & 1:
                        for place, byte in enumerate(self.port.read(message.addr, length, **ends), at):
                            message.buf[place] = bytes([byte])
                    else:
                        self.port.write(message.addr, bytes(message)[at : at + length], **ends)
        except NoAnswerError as error:
            raise OSError(error) from error


@pytest.mark.slow
def test_oresats_fram_and_expander(start, closing, monkeypatch, tmp_path):
    from oresat_c3.drivers import fm24cl64b, max7310

    units = unit("fm24cl64b", f"file = '{tmp_path}/fram.bin'") + unit("max7310", "in_io1 = 'u.powered'", "opd")
    data = bytes(range(256)) * 12
    for is_first_run in (True, False):
        bench = start(f"[ports.bus]\nkind = 'i2c'\n[units]\n{units}").booted()
        port = closing(I2c(bench.folder, "bus"))
        for module in (fm24cl64b, max7310):
            monkeypatch.setattr(module, "SMBus", lambda _, port=port: SmBus(port))
        fram, expander = fm24cl64b.Fm24cl64b(2, 0x50), max7310.Max7310(2, 0x18)
        if is_first_run:
            fram.clear()
            fram.write(5000, data)
        assert fram.read(5000, len(data)) == data
        assert expander.is_valid
        assert not max7310.Max7310(2, 0x19).is_valid
        assert (expander.output_port, expander.polarity_inversion, expander.configuration) == (0, 0xF0, 0xFF)
        expander.configure(0, 0, 0x06)
        expander.output_set(3, 5)
        expander.output_clear(5)
        assert (bench.get("opd.io3"), bench.get("opd.io5"), expander.input_port) == (True, False, 0x0A)
        expander.reset()
        assert not bench.get("opd.io3")
        assert bench.json("status")["heap_calls"] == 0
        assert bench.stop() == 0
    assert (tmp_path / "fram.bin").read_bytes() == bytes(5000) + data + bytes(120)


def test_the_antennas_come_out_by_the_second_controller(start, closing):
    bench = start("[ports.bus]\nkind = 'i2c'\n[units]\n" + unit("isis-ants"), "--paused", "--speed", "max")
    port = closing(I2c(bench.folder, "bus"))
    bench.json("step", 200)
    for command in ("AD", "A2 0A"):
        port.write(0x32, h(command))
    bench.json("step", 1000)
    assert bench.get("u.power_draw") == pytest.approx(2.04)
    bench.json("step", 3000)
    statuses = [struct.unpack("<H", port.write_read(address, h("C3"), 2))[0] for address in (0x31, 0x32)]
    assert statuses == [0x8088, 0x8089]


def test_polling_the_magnetometer_ends_while_time_stands_still(fly, closing):
    bench, _ = fly(unit("lis2mdl"))
    clock, port = closing(Clock(bench.folder)), closing(I2c(bench.folder, "bus"))
    clock.sleep(0.05)
    for configuration in (0x01, 0x00, 0x00):
        port.write(0x1E, bytes([0x60, configuration]))
        assert [port.write_read(0x1E, b"\x67", 1)[0] & 0x08 for _ in range(4)] == [0, 0, 0, 8]
        port.write_read(0x1E, b"\x67", 7)


def test_the_flight_computer_gets_only_what_the_real_parts_report(start, closing):
    addresses = range(0x40, 0x46)
    units = "".join(unit("ina219", f"address = {at}, noise = 0 SETTINGS", f"u{at}") for at in addresses)
    real = start(f"[ports.bus]\nkind = 'i2c'\n[units]\n{units.replace('SETTINGS', '')}")
    for at in addresses:
        real.json("set", f"u{at}.voltage", "5 V")
    real.let_pass(0.05)
    ports = f"[ports.bus]\nkind = 'i2c'\n[ports.real]\nkind = 'i2c'\nrole = 'controller'\ndevice = '{real.path('bus')}'"
    settings = ", real_port = 'real', mode = 'real', real_poll = '100 ms'"
    bench = start(f"{ports}\n[units]\n{units.replace('SETTINGS', settings)}")
    wait_until(lambda: all(bench.get(f"u{at}.bus_reading") == 5 for at in addresses))
    port = closing(I2c(bench.folder, "bus"))
    for _ in range(10):
        bench.let_pass(0.02)
        assert {int.from_bytes(port.write_read(at, b"\x02", 2)) >> 3 for at in addresses} == {1250}
