"""What the commands say of a front end. Its pins are tested in firmware/rig."""

import pytest
from harness import flatbridge

pytestmark = pytest.mark.quick

BENCH = """
[bench]
board = "rpi4"

[front_ends.pico]
device = "DEVICE"

[ports]
sensors = { kind = "i2c", connector = "pico.i2c_a" }
plain = { kind = "i2c", connector = "pico.i2c_b", stretch = false, clock = "400 kHz" }
storage = { kind = "spi", connector = "pico.spi", clock = "12.5 MHz" }
pps = { kind = "gpio", direction = "out", connector = "pico.gp4" }

[units]
mux = { model = "tca9548a", port = "sensors", address = 0x70 }
face = { model = "tmp112", port = "sensors", behind = "mux.ch0" }
monitor = { model = "ina226", port = "plain" }
flash = { model = "w25q32", port = "storage" }
radio = { model = "sx1276", port = "storage", address = 1 }
"""


@pytest.fixture
def run(tmp_path):
    def run(command, *arguments, text=BENCH):
        (tmp_path / "bench.toml").write_text(text.replace("DEVICE", str(tmp_path / "pico")))
        return flatbridge(command, tmp_path, *arguments)

    return run


def words(text):
    return " ".join(text.split())


def test_check_says_what_is_exact_for_each_unit(run):
    result = run("check")
    assert result.returncode == 0, result.stderr
    for line in [
        "face at 0x48: exact; stretches reads, and its address just after a switch",
        "on pico.i2c_b, a plan answers, and the clock is never stretched",
        "flash on CS0: exact, except for a first read of its memory",
        "radio on CS1: exact",
    ]:
        assert line in words(result.stdout)


def test_wiring_gives_the_pins_the_pull_ups_and_the_voltage(run):
    said = words(run("wiring").stdout)
    for fact in ["GP0", "GP3", "GP17", "GP20", "pull-up", "3.3 V"]:
        assert fact in said


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("pico.i2c_a", "pica.i2c_a", 9, "there is no front end `pica`"),
        ("pico.i2c_a", "pico.i2c_c", 9, "a front end has no i2c connector `i2c_c`"),
        ("pico.i2c_b", "pico.i2c_a", 10, "pico.i2c_a"),
        ("pico.gp4", "pico.gp3", 12, "a front end has no gpio connector `gp3`"),
        ('i2c_a" }', 'i2c_a", role = "controller" }', 9, "a front end is only a target"),
        ("12.5 MHz", "20 MHz", 11, "a front end follows SPI up to 12.5 MHz"),
        ("400 kHz", "1 MHz", 10, "without stretching a front end follows I2C up to 400 kHz"),
        ('i2c_a" }', 'i2c_a", stretch = false }', 16, "`face` is behind a multiplexer"),
        ('gp4" }', 'gp4", safe = "active" }', 12, "without the bridge a front end releases its pins"),
        ("address = 1", "address = 4", 19, "a front end has no chip select for `radio`"),
        ('device = "DEVICE"', "", 5, "`device` is missing"),
    ],
)
def test_what_it_cannot_do_is_refused_at_its_line(run, old, new, line, message):
    result = run("check", text=BENCH.replace(old, new))
    assert result.returncode == 2
    assert f"bench.toml:{line}:" in result.stderr
    assert message in words(result.stderr)


def test_a_missing_pico_stops_the_run_and_fails_the_doctor(run, tmp_path):
    result = run("run", "--dir", tmp_path / "run", "--board", "linux")
    assert (result.returncode, "front end `pico`" in result.stderr) == (1, True)
    result = run("doctor", "--board", "linux")
    assert (result.returncode, "FAIL  pico" in result.stdout) == (1, True)


def test_the_same_bench_runs_on_a_desk(run, tmp_path):
    assert run("run", "--dir", tmp_path / "run", "--board", "virtual", "--for", "50 ms").returncode == 0


def test_flash_refuses_a_file_that_is_not_the_firmware(tmp_path):
    (tmp_path / "other.uf2").write_bytes(b"UF2\n" + bytes(508))
    (tmp_path / "INFO_UF2.TXT").write_text("Board-ID: RPI-RP2\n")
    result = flatbridge("front-end", "flash", "--image", tmp_path / "other.uf2", "--drive", tmp_path)
    assert (result.returncode, "is not the whole of this firmware" in words(result.stderr)) == (2, True)
    assert not (tmp_path / "front-end.uf2").exists()
