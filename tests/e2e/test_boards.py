import re

import pytest
from harness import CUBESAT, ROOT, flatbridge

pytestmark = pytest.mark.quick

SENSOR = '[ports.sensors]\nkind = "{0}"\nconnector = "{0}_a"\n[units.mag]\nmodel = "rm3100"\nport = "sensors"\n'
HARDWARE = ["rpi4", "rpi5", "beaglebone-black", "linux", "lab"]


@pytest.fixture
def on_board(tmp_path):
    def on_board(command, text, board):
        (tmp_path / "bench.toml").write_text(text)
        return flatbridge(command, tmp_path, "--board", board)

    return on_board


@pytest.mark.parametrize("board", HARDWARE)
def test_the_examples_move_between_boards(on_board, board):
    if board != "linux":
        assert on_board("check", (ROOT / "config/flatsat.toml").read_text(), board).returncode == 0
    assert on_board("check", CUBESAT, board).returncode == 0


@pytest.mark.parametrize("board", ["rpi4", "rpi5"])
@pytest.mark.parametrize("kind", ["spi", "i2c"])
def test_target_mode_on_a_stock_pi_is_refused_with_the_way_round(on_board, board, kind):
    result = on_board("check", SENSOR.format(kind), board)
    assert result.returncode == 2
    assert re.search(
        rf"bench.toml:2:1: error: board `{board}` cannot do this: \w.*fix: use a front end",
        result.stderr,
        re.DOTALL,
    )
    assert on_board("check", SENSOR.format(kind).replace(f"{kind}_a", "virtual"), board).returncode == 0


def test_a_board_file_of_ones_own_lifts_a_limit(on_board, tmp_path):
    profile = flatbridge("boards", "rpi5").stdout
    (tmp_path / "mine.toml").write_text(re.sub(r"\[cannot.i2c_target\].*?\n\n", "", profile, flags=re.DOTALL))
    assert on_board("check", SENSOR.format("i2c"), tmp_path / "mine.toml").returncode == 0


@pytest.mark.parametrize(
    ("board", "port", "message"),
    [
        (
            "rpi4",
            'kind = "spi"\nrole = "controller"\nconnector = "spi_b"',
            "header pin 24, which this connector needs for CS, is already used by port `bus`",
        ),
        ("beaglebone-black", 'kind = "i2c"\nrole = "controller"\nconnector = "i2c_b"', "header pin P9_19"),
        ("beaglebone-black", 'kind = "can"\nconnector = "can_b"\ndata_bitrate = "2M"', "classic only"),
        ("rpi4", 'kind = "gpio"\ndirection = "out"\ndevice = "GPIO14"', "header pin 8"),
        ("rpi4", 'kind = "spi"\nrole = "controller"\ndevice = "/dev/spidev0.0"', "header pin 24"),
        (
            "rpi4",
            'kind = "spi"\nrole = "controller"\nconnector = "spi_a"\nmode = 3',
            "use mode 0 or 2, or connector `spi_b`",
        ),
        ("rpi4", 'kind = "spi"\nrole = "controller"\ndevice = "/dev/spidev1.0"\nmode = 1', "has no SPI mode 1"),
        ("rpi4", 'kind = "uart"', "needs a place"),
        ("rpi4", 'kind = "uart"\nconnector = "uart_z"', "no uart connector `uart_z`"),
        ("linux", 'kind = "can"\ndevice = "/dev/ttyACM0"\nbitrate = 333333', "slcan adapter has no command"),
    ],
    ids=range(10),
)
def test_what_a_board_cannot_do_is_refused(on_board, board, port, message):
    result = on_board("check", f"{CUBESAT}[ports.extra]\n{port}", board)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_rs485_needs_a_direction_pin(on_board):
    assert (
        "or use connector `uart_c`"
        in on_board("check", CUBESAT.replace("baud = 115200", "rs485 = true"), "rpi4").stderr
    )


@pytest.mark.parametrize(("board", "overlay"), [("rpi4", "uart3,ctsrts,rs485"), ("rpi5", "uart2-pi5,ctsrts,rs485")])
def test_wiring_gives_pins_advice_and_boot_lines(board, overlay):
    text = flatbridge("wiring", ROOT / "config/flatsat.toml", "--board", board).stdout
    for row in [
        r"wheels +TX +7 GPIO4 +out +transceiver DI",
        r"wheels +DE +26 GPIO7 +out",
        r"obc_power +LINE +36 GPIO16 +in",
    ]:
        assert re.search(row, text), row
    for advice in [
        "120 ohm",
        "10k pull-down",
        "3.3 V",
        "Ground pins: 6, 9",
        f"\ndtoverlay={overlay}\n",
        "strict_gpiod",
    ]:
        assert advice in text.replace("\n  ", " ")


def test_wiring_numbers_the_overlay_slots_of_a_beaglebone(on_board):
    text = on_board("wiring", CUBESAT + SENSOR.format("spi"), "beaglebone-black").stdout
    assert re.findall(r"uboot_overlay_addr(\d)", text) == list("0123")
    assert re.search(r"sensors +MOSI +P9_29 +in +flight computer", text)


def test_doctor_fails_for_a_missing_device_and_gives_a_fix_for_each_finding(on_board, tmp_path):
    result = on_board("doctor", f'[ports.p]\nkind = "uart"\ndevice = "{tmp_path}/ttyNONE"', "linux")
    assert (result.returncode, "FAIL  p: there is no" in result.stdout) == (1, True)
    assert len(re.findall(r"^(warn|FAIL)", result.stdout, re.MULTILINE)) == result.stdout.count("fix: ")
    assert on_board("doctor", CUBESAT, "virtual").returncode == 0


def test_a_beaglebone_needs_a_resistor_in_place_of_bias(tmp_path):
    line = '[ports.a]\nkind = "gpio"\ndirection = "in"\nconnector = "gpio_a"\nbias = "pull-up"'
    (tmp_path / "bench.toml").write_text(line)
    advice = [flatbridge("wiring", tmp_path, "--board", board).stdout for board in ("beaglebone-black", "rpi4")]
    assert ["`bias` does nothing" in text for text in advice] == [True, False]
