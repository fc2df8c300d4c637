"""CircuitPython programs and Adafruit's bus library on a bench."""

import errno
import os
import re
import subprocess
import sys
import time as host_time

import pytest
from harness import ROOT, TIMEOUT

from flatbridge import Bench
from flatbridge.circuitpython import attach

pytestmark = pytest.mark.quick

BENCH = """
[ports]
sensors.kind = "i2c"
storage.kind = "spi"
wheels.kind = "uart"
mag-reset = { kind = "gpio", direction = "in", active_low = true, bias = "pull-up" }
drdy = { kind = "gpio", direction = "out", signal = "mag.data_ready" }
busy = { kind = "gpio", direction = "out", signal = "flash.busy" }

[units]
mag = { model = "rm3100", port = "sensors", address = 0x20, reset = "port.mag-reset" }
flash = { model = "w25q32", port = "storage" }
spare = { model = "rm3100", port = "storage", address = 1 }
wheel = { model = "nsp-wheel", port = "wheels" }
"""
PING = bytes.fromhex("C0 20 11 80 49 32 C0")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "bench.toml").write_text(BENCH)
    return tmp_path / "bench.toml"


@pytest.fixture
def desk(file, tmp_path):
    with Bench(file, tmp_path / "run") as bench:
        bench.wait(0.5)
        yield bench
        assert bench.status()["heap_calls"] == 0


@pytest.fixture
def board(desk):
    with attach(desk, {"D5": "FLASH_CS", "LED": ""}) as board:
        yield board


def fly(bench, program, *options, **environment):
    (bench.file.parent / "code.py").write_text(program)
    command = [sys.executable, "-m", "flatbridge.circuitpython", "--dir", bench.folder, *options]
    return subprocess.run(
        [*command, bench.file.parent / "code.py"],
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
        env=os.environ | environment,
    )


def test_a_flash_is_written_and_read_under_a_held_chip_select(desk, board):
    from adafruit_bus_device.spi_device import SPIDevice
    from digitalio import DigitalInOut

    flash, busy = SPIDevice(board.SPI(), DigitalInOut(board.D5)), DigitalInOut(board.BUSY)
    with flash as spi:
        spi.write(b"\x06")
    with flash as spi:
        spi.write(b"\x02\x00\x08\x00")
        spi.write(bytes(range(256)))
        assert not busy.value
    assert busy.value
    while busy.value:
        pass
    data = bytearray(4096)
    with flash as spi:
        spi.write(b"\x03\x00\x00\x00")
        spi.readinto(data)
    assert data == b"\xff" * 2048 + bytes(range(256)) + b"\xff" * 1792
    assert desk.command("units")["flash"]["frames_in"] == 3


def test_polling_an_interrupt_line_lets_the_measurement_finish(board):
    import time

    from adafruit_bus_device.i2c_device import I2CDevice
    from digitalio import DigitalInOut

    ready, began = DigitalInOut(board.DRDY), time.monotonic()
    with I2CDevice(board.SENSORS(), 0x20) as mag:
        mag.write(b"\x00\x70")
    while not ready.value:
        pass
    assert 0.007 < time.monotonic() - began < 0.012


def test_a_pin_takes_effect_before_the_next_transfer(board):
    import time

    from digitalio import DigitalInOut

    reset, bus = DigitalInOut(board.MAG_RESET), board.I2C()
    assert bus.try_lock()
    for _ in range(50):
        assert bus.probe(0x20)
        reset.switch_to_output(False)
        assert not bus.probe(0x20)
        reset.value = True
        time.sleep(0.02)
    assert bus.scan() == [0x20]


def test_bus_faults_are_the_errors_of_a_board(desk, board):
    import busio

    bus = board.I2C()
    bus.try_lock()
    for fault, number in [("hang", errno.ENODEV), ("nack", errno.EIO), ("stretch time=1s", errno.ETIMEDOUT)]:
        desk.add_fault(f"mag {fault}")
        with pytest.raises(OSError, match="0x20") as error:
            bus.writeto(0x20, b"\x04\x00")
        assert error.value.errno == number
        desk.clear_fault()
    bus.deinit()
    desk.add_fault("mag stuck-sda")
    with pytest.raises(RuntimeError, match="No pull up"):
        busio.I2C(board.SCL, board.SDA)


def test_a_uart_gives_a_reply_and_then_times_out_in_bench_time(desk, board):
    import busio

    uart = busio.UART(board.WHEELS_TX, board.WHEELS_RX, baudrate=115200, timeout=0.2)
    uart.write(PING)
    assert uart.read(4) == bytes.fromhex("C0 11 20 A0")
    assert uart.read().endswith(b"\xc0")
    began = desk.status()["time"]
    assert uart.readline() is None
    assert desk.status()["time"] - began == pytest.approx(0.2, abs=0.01)


def test_mistakes_are_refused_in_words(board):
    import busio
    from digitalio import DigitalInOut

    with pytest.raises(AttributeError, match=r"--pin GP4=OTHER.*SPARE_CS"):
        _ = board.GP4
    with pytest.raises(ValueError, match="Invalid pins"):
        busio.I2C(board.SDA, board.SCL)
    with pytest.raises(ValueError, match="the bench drives"):
        DigitalInOut(board.DRDY).switch_to_output()
    with pytest.raises(ValueError, match="DRDY in use"):
        DigitalInOut(board.DRDY)
    with pytest.raises(RuntimeError, match="requires lock"):
        board.SPI().write(b"1")
    board.SPI().try_lock()
    for pin in (board.FLASH_CS, board.STORAGE_CS1):
        DigitalInOut(pin).switch_to_output(False)
    with pytest.raises(RuntimeError, match="one chip select at a time"):
        board.SPI().write(b"1")


def test_the_clock_shows_the_time_that_the_test_lets_pass(desk, board):
    import time

    began = time.monotonic()
    desk.wait(2)
    assert time.monotonic() - began == pytest.approx(2, abs=0.002)


def test_the_host_gets_its_modules_back(desk):
    with attach(desk):
        import time

        time.sleep(3)
        assert time.localtime()[:6] == (2000, 1, 1, 0, 0, 3)
    assert sys.modules["time"] is host_time
    assert time.localtime().tm_year > 2000


PROGRAM = """
import asyncio, time
import board, microcontroller, supervisor
from micropython import const

async def blink(name, period):
    for _ in range(2):
        await asyncio.sleep(period)
        print(name, round(time.monotonic(), 1))

async def main():
    await asyncio.gather(blink("slow", 3), blink("fast", const(2)))

if microcontroller.nvm[0]:
    microcontroller.nvm[0] = 0
    board.I2C()
    asyncio.run(main())
    microcontroller.reset()
began = supervisor.ticks_ms()
while supervisor.ticks_ms() - began < 100:
    pass
with board.GNSS() as uart:
    uart.write(bytes.fromhex("C0 20 11 80 49 32 C0"))
    print(uart.read(4).hex(), time.monotonic_ns())
"""


def test_a_program_repeats_exactly_in_lockstep_whatever_else_is_installed(start, tmp_path):
    for name in ("board", "busio", "digitalio", "microcontroller", "micropython"):
        (tmp_path / f"{name}.py").write_text("raise NotImplementedError('this stands for Blinka on a desk')")
    outputs = []
    for path in ("", f"{tmp_path}:"):
        bench = start(BENCH, "--lockstep", "flight", "--speed", "max")
        result = fly(bench, PROGRAM, "--pin", "GNSS=wheels", PYTHONPATH=f"{path}{ROOT}/host/python/src")
        assert (result.returncode, bench.process.wait(TIMEOUT)) == (0, 0), result.stderr
        outputs.append(result.stdout)
    assert outputs[0].startswith("fast 2.0\nslow 3.0\nfast 4.0\nslow 6.0\nc01120a0 610")
    assert outputs[0] == outputs[1]


def test_a_program_that_catches_everything_ends_with_the_bench(start):
    bench = start(BENCH, "--lockstep", "flight", "--speed", "max", "--for", "1s")
    program = "import time\nwhile True:\n    try:\n        time.sleep(0.3)\n    except Exception:\n        pass"
    assert (fly(bench, program).returncode, bench.process.wait(TIMEOUT)) == (0, 0)


def test_a_crash_shows_on_the_bench_and_a_bad_pin_is_refused_before_joining(start):
    bench = start(BENCH, "--lockstep", "flight", "--speed", "max")
    refused = fly(bench, "", "--pin", "D1=NOTHING")
    assert (refused.returncode, "cannot stand for `NOTHING`" in refused.stderr) == (2, True)
    assert (fly(bench, "1 / 0").returncode, bench.process.wait(TIMEOUT)) == (1, 1)


@pytest.mark.slow
def test_the_manuals_examples_run(start, tmp_path):
    blocks = re.findall(r"```(?:toml|python)\n(.*?)```", (ROOT / "docs/circuitpython.md").read_text(), re.DOTALL)
    text, program, pins, test = blocks
    (tmp_path / "pins.toml").write_text(pins)
    bench = start(text, "--lockstep", "flight", "--speed", "max")
    result = fly(bench, program + "assert board.SPI0_CS0 is board.FLASH_CS", "--pins", tmp_path / "pins.toml")
    assert (result.returncode, bench.process.wait(TIMEOUT)) == (0, 0), result.stderr
    (bench.file.parent / "test_manual.py").write_text(test)
    plugin = ["-p", "no:flatbridge", "-p", "flatbridge.pytest_plugin"]
    subprocess.run([sys.executable, "-Pm", "pytest", *plugin], cwd=bench.file.parent, timeout=TIMEOUT, check=True)
