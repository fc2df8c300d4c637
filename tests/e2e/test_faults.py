"""Each fault, as the flight computer sees it."""

import json
import statistics
import struct
import subprocess
import time

import pytest
from harness import BINARY, POWERED_CUBESAT, ROOT, flatbridge, wait_until
from recordings import messages
from wire import (
    INIT,
    PING,
    PING_REPLY,
    WHEEL,
    Csp,
    ask_wheel,
    command_wheel,
    exchange,
    nsp,
    read_file,
    read_slip,
    reflected_crc,
    stim_crc,
    unescape,
)

from flatbridge import Control

QUICK = WHEEL.replace('"uart"', '"uart"\npacing = false') + 'max_torque = "20 mN m"\n'
VOLTAGE = 0x03


def tagged(tag):
    """An unknown command, whose refusal echoes the tag."""
    return nsp(0x9F, tag)


def tag_of(frame):
    return unescape(frame)[3:-2]


def is_intact(frame):
    return reflected_crc(unescape(frame), 0x8408, 0xFFFF) == 0


class Wheel:
    def __init__(self, bench):
        self.bench, self.port = bench, bench.booted().serial("wheels")
        exchange(self.port, INIT)

    def fault(self, text):
        return self.bench.json("fault", "add", *text.split())["id"]

    def clear(self):
        self.bench.json("fault", "clear", "all")

    def fired(self):
        return self.bench.json("fault", "list")[-1]["fired"]

    def send_unanswered(self):
        """Returns once the bench has the request. A reply that should not come would spoil the test's next read."""
        before = self.bench.counters("wheels")["frames_in"]
        self.port.write(tagged(b"lost"))
        wait_until(lambda: self.bench.counters("wheels")["frames_in"] > before)

    def assert_answers(self):
        assert tag_of(exchange(self.port, tagged(b"next"))) == b"next"

    def volts(self, count):
        return [read_file(self.port, VOLTAGE) for _ in range(count)]


@pytest.fixture
def model(start):
    return Wheel(start(QUICK))


@pytest.fixture(params=["virtual", "real"])
def wheel(request, start):
    """Virtual, or played by a second flatbridge on a split bus."""
    if request.param == "virtual":
        return Wheel(start(QUICK))
    port = f'[ports.real]\nkind = "uart"\ndevice = "{start(QUICK).booted().path("wheels")}"\n'
    wheel = Wheel(start(f'{port}{QUICK}real_port = "real"\nreal_timeout = "2 s"\nallow_real_faults = true'))
    wheel.bench.json("swap", "wheel", "real", "sync")
    return wheel


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["dead", "hang"])
def test_dead_and_hung_units_are_silent(wheel, kind):
    wheel.fault(f"wheel {kind}")
    wheel.send_unanswered()
    assert (wheel.bench.get("wheel.power_draw") > 0) == (kind == "hang")
    wheel.clear()
    wheel.bench.booted()
    wheel.assert_answers()


@pytest.mark.parametrize("fault", ["reset", "brownout time=20ms"])
def test_a_reset_or_brown_out_returns_it_to_the_bootloader(model, fault):
    model.fault(f"wheel {fault}")
    wait_until(lambda: model.bench.json("fault", "list")[0]["state"] == "done")
    model.bench.booted()
    assert exchange(model.port, PING) == PING_REPLY


def test_overcurrent_shows_at_the_eps_and_a_power_cycle_cures_a_hang(start):
    bench = start(POWERED_CUBESAT)
    wait_until(lambda: bench.json("status")["units_running"] == 5)
    eps = Csp(bench.can("bus"), 1)
    bench.json("fault", "add", "wheel_x", "overcurrent", "value=5 W")
    wait_until(lambda: struct.unpack(">H", eps.ask(8, b"\x02")[:2]) == (1050,))

    bench.json("fault", "add", "wheel_x", "hang")
    eps.send(9, b"\x00")
    eps.send(9, b"\x0f")
    eps.ask(1)
    assert exchange(bench.booted().serial("wheels"), PING) == PING_REPLY


def test_friction_and_seizure(model):
    command_wheel(model.port, 0x03, 100)
    model.fault("wheel friction value=3mNm")
    wait_until(lambda: read_file(model.port, 0x1F) == pytest.approx(0.5, rel=0.01))
    model.fault("wheel seizure")
    wait_until(lambda: read_file(model.port, 0x15) == 0)


def test_gyro_status_flags_and_a_bias_in_a_stream(start):
    bench = start('[ports.p]\nkind = "uart"\n[units.imu]\nmodel = "stim300"\nport = "p"\nnoise = false').booted()
    bench.json("fault", "add", "imu", "status", "value=0x89")
    bench.json("fault", "add", "imu.rate.x", "bias", "value=2 deg/s")
    port, wanted = bench.serial("p"), b"\x91\x00\x80\x00" + bytes(6) + b"\x89"
    port.read_until(wanted)
    datagram = wanted + port.read(17)
    assert (stim_crc(datagram[:24]), bench.get("imu.rate.x")) == (datagram[24:], 0)


@pytest.mark.parametrize(
    ("fault", "volts"),
    [
        ("stuck value=3V", [3, 3, 3]),
        ("bias value=500mV", [5.5, 5.5, 5.5]),
        ("scale value=2 count=2", [10, 10, 5]),
        ("spike value=40", [45, 5, 5]),
        ("dropout", [0, 0, 0]),
    ],
)
def test_signal_faults_leave_the_truth_readable(wheel, fault, volts):
    wheel.fault(f"wheel.voltage {fault}")
    assert (wheel.volts(3), wheel.bench.get("wheel.voltage")) == (volts, 5)
    assert wheel.fired() == sum(value != 5 for value in volts)
    wheel.clear()
    assert wheel.volts(1) == [5]


@pytest.mark.quick
def test_stuck_holds_the_last_value(model):
    model.fault("wheel.voltage stuck")
    model.bench.json("set", "wheel.voltage", "9")
    assert model.volts(1) == [5]


def test_drift(wheel):
    earliest = wheel.bench.time()
    wheel.fault("wheel.voltage drift value=10")
    wheel.bench.let_pass(0.1)
    assert 5.9 < wheel.volts(1)[0] < 5 + 10 * (wheel.bench.time() - earliest)


def test_noise(wheel):
    wheel.fault("wheel.voltage noise value=0.1")
    assert statistics.stdev(wheel.volts(400)) == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("direction", ["out", "in"])
class TestInEitherDirection:
    @pytest.mark.quick
    def test_drop(self, wheel, direction):
        wheel.fault(f"wheel drop count=1 dir={direction}")
        wheel.port.write(tagged(b"lost"))
        wheel.assert_answers()

    def test_delay(self, wheel, direction):
        wheel.fault(f"wheel delay time=200ms dir={direction}")
        began = time.monotonic()
        wheel.assert_answers()
        assert time.monotonic() - began >= 0.2

    def test_jitter(self, wheel, direction):
        wheel.fault(f"wheel jitter time=300ms dir={direction}")
        tags = [b"%d" % number for number in range(12)]
        wheel.port.write(b"".join(map(tagged, tags)))
        replies = [tag_of(read_slip(wheel.port)) for _ in tags]
        assert replies != tags
        assert sorted(replies) == sorted(tags)

    def test_duplicate(self, wheel, direction):
        wheel.fault(f"wheel duplicate count=1 dir={direction}")
        assert exchange(wheel.port, tagged(b"twice")) == read_slip(wheel.port)
        wheel.assert_answers()

    def test_reorder(self, wheel, direction):
        wheel.fault(f"wheel reorder count=1 time=20s dir={direction}")
        wheel.port.write(tagged(b"first") + tagged(b"second"))
        assert [tag_of(read_slip(wheel.port)) for _ in range(2)] == [b"second", b"first"]

    def test_babble(self, wheel, direction):
        wheel.fault(f"wheel babble match=ping dir={direction}")
        assert exchange(wheel.port, PING) == read_slip(wheel.port) == read_slip(wheel.port)

    @pytest.mark.parametrize(("change", "tag"), [("flip", b"\x41\x02"), ("set", b"\x41\x03"), ("clear", b"\x40\x02")])
    def test_a_bit_with_its_checksum_repaired(self, wheel, direction, change, tag):
        for byte in (3, 4):
            wheel.fault(f"wheel {change} byte={byte} bit=0 crc=fix dir={direction}")
        assert ask_wheel(wheel.port, 0x9F, b"\x40\x03") == (0x9F, tag)


@pytest.mark.parametrize("fault", ["truncate", "garbage", "flip byte=3 bit=0", "ber rate=0.2"])
def test_a_spoiled_request_is_ignored_and_a_spoiled_reply_fails_its_checksum(wheel, fault):
    wheel.fault(f"wheel {fault} count=1 dir=in")
    wheel.port.write(tagged(b"lost"))
    wheel.assert_answers()
    wheel.fault(f"wheel {fault} count=1")
    reply = exchange(wheel.port, tagged(b"tag"))
    assert (is_intact(reply), len(unescape(reply))) == (False, 4 if fault == "truncate" else 8)


def test_the_bit_error_rate_is_per_bit(model):
    model.fault("wheel ber rate=0.01 crc=fix")
    replies = [exchange(model.port, tagged(bytes(100))) for _ in range(50)]
    assert all(map(is_intact, replies))
    assert sum(int.from_bytes(tag_of(reply)).bit_count() for reply in replies) == pytest.approx(400, rel=0.2)


@pytest.mark.quick
def test_a_cut_bus(model):
    model.fault("wheels cut")
    model.port.write(tagged(b"lost"))
    wait_until(lambda: model.bench.counters("wheels")["severed"] > 0)
    assert model.bench.ctl("status").stdout.startswith("!!! FAULT 1 ACTIVE: wheels cut\n")
    model.bench.json("fault", "clear", "1")
    model.assert_answers()
    assert [event["text"] for event in model.bench.json("events")] == [
        "fault 1 starts: wheels cut",
        "fault 1 ends: wheels cut",
    ]


@pytest.mark.quick
def test_line_faults(start):
    lines = '[ports.pps]\nkind = "gpio"\ndirection = "out"\nactive_low = true\n'
    lines += '[ports.rail]\nkind = "gpio"\ndirection = "in"\n'
    bench = start(lines + WHEEL + 'power = "rail"')
    edges = map(str.split, bench.keep(bench.socket("ports/pps").makefile()))
    assert next(edges)[0] == "1"
    bench.json("fault", "add", "pps", "glitch", "time=50us")
    (low, began), (high, ended) = next(edges), next(edges)
    assert (low, high, int(ended) - int(began)) == ("0", "1", 50_000)
    for fault, level in [("stuck-low", "0"), ("stuck value=high", "1"), ("cut", "z")]:
        bench.json("fault", "add", "pps", *fault.split())
        assert next(edges)[0] == level

    bench.json("fault", "add", "rail", "stuck-high")
    assert exchange(bench.booted().serial("wheels"), PING) == PING_REPLY


@pytest.mark.quick
def test_faults_on_can_and_i2c(start):
    bench = start(POWERED_CUBESAT + '[ports.i2c]\nkind = "i2c"\n[units.mag]\nmodel = "rm3100"\nport = "i2c"').booted()
    assert "bad CAN frame CRC" in bench.ctl("fault", "add", "eps", "flip", "byte=4", "bit=1").stdout
    assert Csp(bench.can("bus"), 1).ask(1, b"\x00") == b"\x02"

    bench.json("fault", "add", "mag", "set", "byte=0", "bit=7", "count=1")
    bench.json("fault", "add", "mag", "drop", "dir=in", "nth=2")
    reads = [bench.ctl("transfer", "i2c", "address=0x20", "36", "read=1").stdout for _ in range(3)]
    assert reads == ["A2\n", "", "22\n"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("bus flip byte=0 bit=0", "bad CRC"),
        ("wheels stuck-high", "only a gpio port"),
        ("mag delay time=1ms", "controller decides"),
        ("plant.rate.x bias value=1", "no unit reports"),
        ("wheel_x sezure", "did you mean `seizure`?"),
        ("wheel_x flip byte=1 bit=8", "bit from 0 to 7"),
        ("wheel_x drop rate=2", "probability"),
        ("wheel_x drop colour=red", "does not take"),
        ("imu.rate.x bias value=1V", "angular rate"),
        ("wheel_y drop", "only on a split bus"),
        ("wheels cut", "allow_real_faults"),
        ("wheel_x.torque bias value=1", "not reported in any frame; these are: wheel_x.setpoint"),
        ("imu.rate.x noise value=-1", "cannot be below zero"),
        ("wheel_x drop match=sped", "did you mean `speed`?"),
        ("wheel_x hang match=poll", "only frames that go `in` have it"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(start, fault, reason):
    text = POWERED_CUBESAT.replace("0x21", '0x21\nmode = "real"\non_release = "none"')
    bench = start(text + '[ports.i2c]\nkind = "i2c"\n[units.mag]\nmodel = "rm3100"\nport = "i2c"')
    result = bench.ctl("fault", "add", *fault.split())
    assert (result.returncode > 0, reason in result.stderr, bench.json("fault", "list")) == (True, True, []), (
        result.stderr
    )


@pytest.mark.quick
def test_the_list_says_which_faults_need_not_fire(start):
    bench = start(WHEEL, "--paused")
    expected = {
        "wheel drop count=3 optional": (True, False),
        "wheel drop OPTIONAL rate=10 %": (True, True),
        "wheel ber rate=1e-4": (False, True),
        "wheel drop rate=1": (False, False),
    }
    for fault in expected:
        bench.json("fault add", fault)
    assert {each["fault"]: (each["optional"], each["by_chance"]) for each in bench.json("fault list")} == expected


PASSIVE = """
[plant]
altitude = "500 km"
[units]
tank.model = "cold-gas-tank"
coil.model = "coil"
""" + "".join(
    f'{model[:3]}{name} = {{ model = "{model}", normal = [{way}, {way}, {way}]{more} }}\n'
    for model, more in [("sun-sensor", ", noise = 0"), ("face", ", cells = 0.5")]
    for name, way in [("_a", 1), ("_b", -1)]
)


@pytest.mark.quick
def test_a_dead_sun_sensor_or_face_gives_nothing(start):
    bench = start(PASSIVE, "--paused", "--speed", "max")
    outputs = ["sun_a.voltage", "sun_b.voltage"], ["fac_a.power", "fac_b.power"]
    bench.json("step", 200)
    assert all(sum(map(bench.get, pair)) > 0 for pair in outputs)
    for unit in ["sun_a", "sun_b", "fac_a", "fac_b"]:
        bench.json("fault add", unit, "dead")
    bench.json("step", 200)
    assert [sum(map(bench.get, pair)) for pair in outputs] == [0, 0]
    assert [fault["fired"] for fault in bench.json("fault list")] == [1] * 4


@pytest.mark.quick
def test_all_that_is_offered_is_taken_and_the_rest_is_refused(start):
    text = PASSIVE + 'mag = { model = "rm3100", port = "i2c" }\n[ports.i2c]\nkind = "i2c"\n' + WHEEL
    bench = start(
        text + '[units.real]\nmodel = "nsp-wheel"\nport = "wheels"\naddress = 0x21\nmode = "real"', "--paused"
    )
    values = {"value": "3", "time": "5ms", "rate": "0.1", "byte": "2", "bit": "4"}
    with Control(bench.folder) as control:
        offered = {}
        for target in control.command("fault targets"):
            for kind in control.command(f"fault kinds {target}"):
                options = [f"{each['name']}={values[each['name']]}" for each in kind["options"] if each["needed"]]
                added = control.command(" ".join(["fault add", target, kind["kind"], *options]))
                assert "obstacle" not in added
                control.command("fault clear all")
                offered.setdefault(target, set()).add(kind["kind"])
    assert (offered["sun_a"], offered["real"]) == ({"dead", "darkening"}, {"overcurrent"})
    assert (offered["mag.data_ready"], "drop" in offered["mag"]) == ({"stuck", "dropout"}, True)
    for fault in ["tank reset", "coil hang", "coil dead nth=2", "mag duplicate", "wheel.powered stuck", "wheels cut"]:
        target, kind, *options = fault.split()
        assert (bench.ctl("fault add", fault).returncode, bool(options) or kind not in offered.get(target, ())) == (
            1,
            True,
        )


@pytest.mark.quick
def test_a_bench_opens_with_a_fault_that_does_nothing_but_never_shows_it_as_working(start):
    bench = start('[bench]\nfaults = ["wheel.torque bias value=1"]\n' + WHEEL, "--paused")
    bench.json("step", 200)
    assert ":2: in `wheel.torque bias value=1`: this fault would change nothing" in bench.errors()
    assert "FAULT 1 WAITING: wheel.torque bias value=1 (the signal is not reported" in bench.ctl("status").stdout
    assert (bench.json("status")["faults_active"], bench.json("get wheel.torque --reported")) == (
        0,
        {"wheel.torque": 0},
    )
    assert "it will change nothing" in bench.ctl("fault add wheel drop rate=0").stdout
    assert bench.stop() == 0
    assert messages(bench.folder, "/reported/wheel") == []
    replayed = flatbridge("replay", bench.folder)
    assert (replayed.returncode, replayed.stderr) == (0, "")


@pytest.mark.quick
@pytest.mark.parametrize(("crc", "damage"), [("keep", "bad checksum"), ("fix", None)])
def test_dump_shows_a_broken_checksum(wheel, crc, damage):
    wheel.fault(f"wheel flip byte=3 bit=0 crc={crc}")
    with subprocess.Popen(
        [BINARY, "ctl", "--dir", wheel.bench.folder, "--json", "dump", "wheels", "count=3"], stdout=subprocess.PIPE
    ) as dump:
        wait_until(lambda: exchange(wheel.port, tagged(b"tag")) and dump.poll() is not None)
        frames = [json.loads(line) for line in dump.stdout]
    assert {(frame["direction"], frame.get("damage")) for frame in frames} == {("in", None), ("out", damage)}


@pytest.mark.quick
def test_a_mistyped_match_is_refused_at_its_line(tmp_path):
    bench, scenario = tmp_path / "bench.toml", tmp_path / "typo.scenario"
    bench.write_text(WHEEL)
    scenario.write_text("bench bench.toml\nwait 1 s\nfault add wheel drop match=READ_FIEL\n")
    in_scenario = flatbridge("test", scenario, "--dir", tmp_path / "results")
    bench.write_text('[bench]\nfaults = [\n"wheel drop match=ping",\n"wheel drop match=READ_FIEL",\n]\n' + WHEEL)
    for result, place in [(in_scenario, "typo.scenario:3"), (flatbridge("check", bench), "bench.toml:4")]:
        assert (result.returncode, place in result.stderr, "`READ_FILE`?" in result.stderr) == (2, True, True)


@pytest.mark.quick
def test_match_finds_a_field_that_only_the_request_explains(start):
    bench = start(
        f'[ports.i2c]\nkind = "i2c"\n[units.u]\nmodel = "{ROOT}/tests/data/devices/ina226.toml"\nport = "i2c"'
    )
    bench.booted().json("fault add u drop match=voltage")
    reads = [bench.json("transfer i2c address=0x40", register, "read=2")["read"] for register in ["FE", "02"]]
    assert (reads, bench.json("fault list")[0]["fired"]) == (["54 49", "FF FF"], 1)


@pytest.mark.quick
def test_a_fault_that_only_a_tachometer_shows_has_fired(start):
    tachometer = '[ports.tacho]\nkind = "pwm"\nsignal = "wheel.speed"\n'
    bench = start(tachometer + WHEEL + "speed = 100", "--paused")
    for command in ["fault add wheel.speed dropout", "fault add wheel.voltage dropout", "step 5"]:
        bench.json(command)
    assert (bench.get("port.tacho.frequency"), [each["fired"] for each in bench.json("fault list")]) == (0, [1, 0])
    assert "tacho" not in bench.json("fault targets")


@pytest.mark.quick
def test_checks_count_a_broken_frame_as_damaged_output_and_bad_luck_excuses_no_fault_that_cannot_work(start):
    bench = start('[ports.p]\nkind = "uart"\n[units.imu]\nmodel = "stim300"\nport = "p"', "--paused")
    for command in ["wait 1.5", "expect frame imu rate.x within 20 ms", "fault add imu flip byte=400 bit=0 rate=0.9"]:
        bench.json(command)
    bench.json("fault add imu flip byte=2 bit=0")
    bench.json("expect frame imu out damaged within 20 ms")
    bench.json("never frame imu rate.x for 100 ms")
    bench.json("never frame p damaged for 100 ms")
    assert "`imu flip byte=400 bit=0 rate=0.9` never fired (" in bench.ctl("checks final").stderr
