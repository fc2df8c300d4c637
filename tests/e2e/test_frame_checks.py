"""Checks on frames, against the fields and words that protocols declare."""

import pytest
from harness import POWERED_CUBESAT, ROOT
from scenarios import FLIGHT, run_scenario
from wire import WHEEL

from flatbridge import CheckError, CommandError, Control

pytestmark = pytest.mark.quick

PROBE = """
[device]
summary = "Streams one of each kind of field"
[frame]
kind = "slip"
[signals]
temperature = "21.5 degC"
level = { initial = -70, unit = "dBm" }
torque = "-2 mN m"
rate = { unit = "rad/s", parts = ["x", "y"], value = ["-3 rad/s", "4 rad/s"] }
[modes.idle]
code = 3
[modes.busy]
[messages.ADC0]
every = "10 ms"
send = [
    "01", "temperature: i16 * 0.1 degC", "level: i8", "torque: i8 * 1 mN m", "rate.x: i8", "rate.y: i8", "mode: u8",
]
"""
BENCH = '[ports.p]\nkind = "uart"\n[units.t]\nmodel = "../probe.toml"\nport = "p"\n'


def holds(bench, check):
    try:
        bench.command(check)
    except CommandError as error:
        if error.is_usage:
            raise
        return False
    return True


@pytest.fixture
def control(start, closing, tmp_path):
    (tmp_path / "probe.toml").write_text(PROBE)
    return lambda text: closing(Control(start(text, "--paused").folder))


def test_a_field_is_read_as_a_signal_is(control):
    bench = control(BENCH)
    bench.wait(1)
    for true, false in [
        ("t temperature > 290 K", "t temperature < 250 K"),
        ("t temperature = 294 +- 1 K", "t temperature = 290 +- 1 K"),
        ("t level < -60 dBm", "t level > -60 dBm"),
        ("t torque < -1 mN m", "t torque < -3 mN m"),
        ("t |torque| > 1 mN m", "t abs(torque) < 1 mN m"),
        ("t |rate| = 5 +- 0.1", "t |rate| < 4.5"),
        ("t t.temperature > 20", "t t.temperature < 20"),
        ("p |t.rate| > 4.5 rad/s", "p |t.rate| < 4.5 rad/s"),
        ("t rate.? < 5", "t rate > 5"),
        ("t mode = idle", "t mode != idle"),
        ("t ADC0 level<0 and mode=idle", "t ADC0 level<0 mode=busy"),
    ]:
        for form in ["always frame {} for 50 ms", "expect frame {} within 50 ms"]:
            assert [holds(bench, form.format(it)) for it in (true, false)] == [True, False], (form, true)
        assert [holds(bench, f"never frame {it} for 50 ms") for it in (true, false)] == [False, True], true
    # A glob is each of its fields, but under `never` any.
    assert [holds(bench, f"{kind} frame t rate.* > 0 for 50 ms") for kind in ("always", "never")] == [False, False]


def test_what_no_frame_could_match_is_refused_with_advice(control):
    bench = control(POWERED_CUBESAT)
    for condition, words in [
        ("wheel_x out sped > 10 rpm", "did you mean `speed`"),
        ("wheels WRITE_FLIE", "did you mean `WRITE_FILE`"),
        ("wheel_x out wheel_y.speed > 1", "no frame from `wheel_x` has the field `wheel_y.speed`"),
        ("wheel_x out temperature < 5 km", "is a length, but a temperature is needed"),
        ("wheel_x out speed > fast", "is not an angular rate"),
        ("wheel_x in mode = 3", "`mode` cannot be `3`; use one of: idle, speed, momentum, torque"),
        ("wheel_x in mode = sped", "did you mean `speed`"),
        ("wheel_x in mode > idle", "is not a number"),
        ("wheel_x in file = 0x10", "`temperature` stands for several numbers"),
        ("wheel_x out ack = maybe", "is not true or false"),
        ("wheel_x data = 5", "holds raw bytes"),
        ("imu in rate.x > 1", "only frames that go `out` have it"),
        ("eps |battery| > 1", "is not a vector"),
        ("imu rate.x > 1 or rate.y > 1", "has no `or`"),
        ("imu rate.x > 1 and plant.rate.x > 1", "is a signal, and no field"),
        ("wheel_x 0x2011", "without `0x`"),
    ]:
        with pytest.raises(CommandError) as refusal:
            bench.never(f"frame {condition}")
        assert (refusal.value.is_usage, words in str(refusal.value)) == (True, True), refusal.value


@pytest.mark.parametrize(
    "condition",
    ["wheel_x in command = 8", "wheels out |wheel_y.speed| > 10 rpm", "wheel_x in |setpoint| > 1 rpm", "wheel_x INIT"],
)
def test_never_fails_on_the_flight_computers_traffic(tmp_path, condition):
    result, _ = run_scenario(tmp_path, FLIGHT + f"never frame {condition} for 5 s")
    assert (result.returncode, "a.scenario:3: a check has failed" in result.stdout) == (1, True), result


def test_signals_and_frames_do_not_mix(control):
    bench = control(POWERED_CUBESAT)
    for condition in ["eps.out0 or frame imu out", "eps.out0 and frame imu out"]:
        with pytest.raises(CommandError, match="write two checks"):
            bench.never(condition)


def test_bytes_may_have_spaces_as_in_a_dump(control):
    bench = control(BENCH)
    bench.wait(1)
    for pattern, matches in [("01 00 D7", True), ("0100 ?? BA", True), ("01 ??00", True), ("01 01", False)]:
        assert holds(bench, f"never frame t ADC0 {pattern} for 50 ms") != matches, pattern


def test_no_frame_crosses_a_cut_port_though_its_unit_sends(control):
    bench = control(BENCH)
    bench.wait(1)
    bench.add_fault("p cut for=1s")
    assert [holds(bench, f"expect frame {source} out within 100 ms") for source in "pt"] == [False, True]
    assert bench.expect("frame p out", within=2) >= 2


def test_a_nan_is_within_no_limit(control, tmp_path):
    (tmp_path / "probe.toml").write_text(PROBE.replace("torque: i8 * 1 mN m", "torque: f32 * 1 N m"))
    bench = control(BENCH)
    bench.wait(1)
    # Setting every bit of the exponent turns the float at byte 4 into a NaN.
    for byte, bit in [(4, 6), (4, 2), (5, 7)]:
        bench.add_fault(f"t set byte={byte} bit={bit}")
    for check in ["never frame t |torque| > 1", "never frame t torque != 0", "always frame t torque < 1"]:
        with pytest.raises(CheckError, match="torque=NaN"):
            getattr(bench, check.split()[0])(check.split(maxsplit=1)[1], for_="50 ms")
    bench.never("frame t torque = 0", for_="50 ms")


COMMANDS = """
[device]
summary = "Has a field called command in its header"
[frame]
kind = "slip"
header = ["command: u8"]
[messages.beacon]
every = "10 ms"
send = ["command = 0x10", "'B'"]
[messages.paged]
every = "10 ms"
send = ["'P'"]
"""


def test_a_device_files_command_is_its_name_or_its_number(control, tmp_path):
    (tmp_path / "probe.toml").write_text(COMMANDS)
    bench = control(BENCH)
    bench.wait(1)
    for value, comes in [
        ("= 0x10", True),
        ("> 15", True),
        ("= beacon", True),
        ("= paged", True),
        ("= 0", True),
        ("= 3", False),
    ]:
        assert holds(bench, f"expect frame t command {value} within 50 ms") == comes, value
        assert holds(bench, f"never frame t command {value} for 50 ms") != comes, value


def test_a_reply_is_decoded_by_its_request(control):
    chip = f'[ports.p]\nkind = "i2c"\n[units.chip]\nmodel = "{ROOT}/tests/data/devices/ina226.toml"\nport = "p"\n'
    bench = control(chip)
    bench.wait(1)
    bench.never("frame chip out voltage >= 0 V")
    bench.command("transfer p 02 read=2 address=0x40")
    with pytest.raises(CheckError, match="voltage="):
        bench.end_checks()


def test_a_dbc_nodes_field_is_compared_by_its_word_or_its_number(control):
    node = f'model = "{ROOT}/config/devices/battery.dbc"\nnode = "Battery"\nport = "p"\n'
    bench = control(f'[ports.p]\nkind = "can"\n[units.battery]\n{node}cycle = "PackStatus = 10 ms"\n')
    bench.set("battery.PackStatus.State", "Discharging")
    bench.wait(1)
    for true, false in [
        ("battery.PackStatus.State = Discharging", "battery.PackStatus.State = Idle"),
        ("battery.PackStatus.State = 2", "battery.PackStatus.State != 2"),
        ("battery.PackStatus.State > Charging", "battery.PackStatus.State > 2"),
        ("battery.PackStatus.Voltage > 7000 mV", "battery.PackStatus.Voltage > 8 V"),
    ]:
        assert [holds(bench, f"never frame p {it} for 50 ms") for it in (true, false)] == [False, True], true
    with pytest.raises(CommandError, match="did you mean `Charging`"):
        bench.never("frame p battery.PackStatus.State = Chraging")


def test_never_damaged_fails_on_noise(tmp_path):
    noise = """start while printf '\\300abcde\\300'; do sleep 0.02; done >"$DIR/ports/wheels"\n"""
    result, _ = run_scenario(tmp_path, f"pace real-time\n{noise}never frame wheels damaged for 20 s", bench=WHEEL)
    assert (result.returncode, "bad checksum" in result.stdout) == (1, True), result.stdout
