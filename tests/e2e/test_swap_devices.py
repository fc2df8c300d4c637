"""Each device as a real unit, played by a second bench: shadowed, faulted and taken over."""

import pytest
from harness import read_until, wait_until
from swapping import departures, pair, report
from wire import ask_wheel, can_message

from flatbridge import I2c


@pytest.mark.parametrize(
    ("model", "address", "signal", "value", "write", "read", "expected"),
    [
        ("ads1115", 0x48, "ain1", 1.5, "01 52 E3", "00", "2ee0"),
        ("ina226", 0x40, "voltage", 8, "05 02 00", "02", "1900"),
        ("p31u", 0x02, "temperature", -7, "09 03", "08 04", "080000000001fff9"),
    ],
)
def test_a_chip_on_i2c_is_polled_and_republished(start, model, address, signal, value, write, read, expected):
    real, bench = pair(start, "i2c", model, "noise = 0")
    wait_until(lambda: report(bench)["frames"] >= 3)
    assert departures(bench) == set()
    real.json("set", f"u.{signal}", value)
    with I2c(bench.folder, "bus") as bus:
        bus.write(address, bytes.fromhex(write))
        wait_until(lambda: bus.write_read(address, bytes.fromhex(read), len(expected) // 2).hex() == expected)
    wait_until(lambda: signal in departures(bench))
    bench.json("swap", "u", "virtual")
    assert bench.get(f"u.{signal}") == pytest.approx(value)


@pytest.mark.parametrize("ending", ["swap", "stop"])
def test_a_real_torquer_is_driven_and_then_put_to_rest(start, ending):
    real, bench = pair(start, "i2c", "imtq", real_lines="[plant]\nfield = [0, 0, '30 uT']")
    wait_until(lambda: "field.z" in departures(bench))
    bench.json("transfer", "bus", "address=0x10", "06 E8 03 00 00 00 00 00 00")
    wait_until(lambda: real.get("u.dipole.x") == bench.get("plant.dipole.x") == pytest.approx(0.1))
    if ending == "stop":
        assert (bench.stop(), real.get("u.dipole.x")) == (0, 0)
        return
    bench.json("swap", "u", "virtual")
    wait_until(lambda: real.get("u.dipole.x") == 0)
    assert bench.get("u.dipole.x") == pytest.approx(0.1)
    bench.json("swap", "u", "real", "sync")
    wait_until(lambda: real.get("u.dipole.x") == pytest.approx(0.1))


def test_a_real_canopen_wheel_is_followed_faulted_and_released(start):
    real, bench = pair(start, "can", "canopen-wheel", "noise = 0\nmax_torque = 1")
    bus = bench.can("bus")

    def sdo(text):
        bus.send(can_message(f"63C#{text}"))
        return next(frame for frame in bus if frame.arbitration_id == 0x5BC).data.hex().upper()

    sdo("2F04400105000000")
    sdo("2305400100002041")
    wait_until(lambda: sdo("4001400100000000") == "4301400100002041")
    bench.json("fault", "add", "u.speed", "scale", "value=2")
    assert sdo("4001400100000000") == "430140010000A041"
    bench.json("fault", "clear", "all")
    bench.json("swap", "u", "virtual")
    assert (real.get("u.mode"), bench.get("u.mode")) == ("idle", "velocity")
    wait_until(lambda: sdo("4001400100000000") == "4301400100002041")


def test_a_real_tracker_is_compared_in_all_parts_of_its_reply(start):
    _, bench = pair(start, "uart", "st16", "solve_time = '20 ms'", "[plant]\nattitude = [0.8, 0, 0, 0.6]")
    port = bench.serial("bus")
    ask_wheel(port, 0x81, b"\x00\x20\x00\x00", address=0x0E)
    assert len(ask_wheel(port, 0x92, b"\x0b\x7f\x00\x00", address=0x0E)[1]) == 302
    assert wait_until(lambda: departures(bench)) == {"attitude.w", "attitude.z"}
    assert bench.get("u.attitude.z") == pytest.approx(0.6, abs=1e-3)


def test_a_real_receivers_fix_is_kept_by_its_model(start):
    lines = "rate = 10\nmessages = ['GGA']"
    _, bench = pair(start, "uart", "ublox-gnss", lines, "cold_start = 0\nlatitude = -0.5", "cold_start = '1 h'")
    port = bench.serial("bus")
    wait_until(lambda: bench.get("u.latitude") == pytest.approx(-0.5, abs=1e-5))
    bench.json("swap", "u", "virtual")
    bench.let_pass(0.3)
    port.reset_input_buffer()
    assert b",1,08," in read_until(port, b"$") + read_until(port, b"\n")


def test_a_real_receiver_in_another_place_departs(start):
    _, bench = pair(start, "uart", "ublox-gnss", "rate = 10\nmessages = ['GGA']\ncold_start = 0", "longitude = 0.25")
    wait_until(lambda: "longitude" in departures(bench))


def test_a_slow_conversion_of_the_flight_computers_does_not_disturb_the_poll(start):
    real, bench = pair(start, "i2c", "ads1115", "noise = 0")
    real.json("set", "u.ain3", 2)
    wait_until(lambda: bench.get("u.ain3") == pytest.approx(2, abs=1e-3))
    bench.json("transfer", "bus", "address=0x48", "01 F3 03")
    frames = report(bench)["frames"]
    wait_until(lambda: report(bench)["frames"] > frames + 3)
    assert departures(bench) == {"ain3"}
