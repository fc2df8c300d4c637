import ctypes
import fcntl
import signal
import struct
import subprocess
from pathlib import Path

from guest import LAB, line, sh
from harness import flatbridge, wait_until
from wire import h

# (20, -10, 45) µT at 200 cycles, which is the plant's field unless told otherwise.
FIELD = h("00 05 DC FF FD 12 00 0D 2F")
READ_FIELD = h("A4") + bytes(9)
# One transfer of the image's length: continuous mode, then the cycle counts as they were.
START = h("01 79 00 00 00 C8 00 C8 00 C8")

MAGNETOMETER = '[units.mag]\nmodel = "rm3100"\nport = "sensors"\nnoise = 0\n'
SPI = LAB + '[ports.sensors]\nkind = "spi"\nconnector = "spi_a"\nready = "ready"\nguard = "100 ms"\nrealign = "3 s"\n'
SPI += line("ready", "a", "out") + MAGNETOMETER
I2C = LAB + '[ports.sensors]\nkind = "i2c"\nconnector = "i2c_a"\npoll = "5 ms"\n' + MAGNETOMETER


def spi_transfer(written):
    """One transfer through spidev, as the controller."""
    buffer = ctypes.create_string_buffer(written, len(written))
    with open("/dev/spidev10.0", "r+b", buffering=0) as device:
        fcntl.ioctl(device, 0x40206B00, struct.pack("QQI12x", *[ctypes.addressof(buffer)] * 2, len(written)))
    return buffer.raw


def next_reply(ready):
    """Waits for the ready line to rise afresh."""
    wait_until(lambda: not ready.level())
    wait_until(ready.level)


def i2ctransfer(messages):
    result = subprocess.run(["i2ctransfer", "-y", "10", *messages.split()], capture_output=True, text=True, check=False)
    return bytes(int(byte, 16) for byte in result.stdout.split()) if result.returncode == 0 else None


def test_spi_target_learns_of_a_write_and_preloads_the_result(start, lines):
    bench = start(SPI)
    next_reply(lines[0])
    assert spi_transfer(START) == bytes(10)
    wait_until(lambda: bench.get("mag.data_ready"))
    next_reply(lines[0])
    assert spi_transfer(READ_FIELD) == b"\x80" + FIELD
    wait_until(lambda: bench.counters("sensors")["frames_in"] == 2)


def test_spi_target_realigns_after_a_short_transfer(start, lines):
    bench = start(SPI + "continuous = true")
    wait_until(lambda: bench.get("mag.data_ready"))
    next_reply(lines[0])
    assert spi_transfer(READ_FIELD[:4]) == b"\x80" + FIELD[:3]
    next_reply(lines[0])
    assert spi_transfer(READ_FIELD) == b"\x80" + FIELD
    assert bench.counters("sensors")["reloads"] > 0


def test_spi_target_lets_go_when_unpowered_and_when_stopped(start, lines):
    lines[1].pull(1)
    bench = start(SPI + 'power = "port.rail"\n' + line("rail", "b", "in"))
    wait_until(lines[0].level)
    reloads = bench.counters("sensors")["reloads"]
    lines[1].pull(0)
    wait_until(lambda: bench.counters("sensors")["reloads"] > reloads and not lines[0].level())
    wait_until(lambda: spi_transfer(READ_FIELD) == b"\xff" * 10)

    lines[1].pull(1)
    wait_until(lines[0].level)
    assert bench.stop() == 0
    assert spi_transfer(READ_FIELD) == b"\xff" * 10


def test_spi_controller(start, lines):
    unit = start(SPI + "continuous = true")
    bench = start(LAB + '[ports.real]\nkind = "spi"\nconnector = "spi_b"\nrole = "controller"\nmode = 3')
    wait_until(lambda: unit.get("mag.data_ready"))
    next_reply(lines[0])
    assert h(bench.json("transfer", "real", "A4", "read=9")["read"]) == b"\x80" + FIELD


def test_a_controller_is_not_taken_for_a_target(tmp_path):
    (tmp_path / "bench.toml").write_text(SPI.replace("spi_a", "spi_b"))
    assert "not in target mode" in flatbridge("run", tmp_path).stderr
    (tmp_path / "bench.toml").write_text(I2C.replace("i2c_a", "i2c_b"))
    assert "no target mode" in flatbridge("run", tmp_path).stderr


def test_i2c_target_with_i2c_tools(start):
    bench = start(I2C)
    wait_until(lambda: i2ctransfer("w1@0x20 0x36 r1") == b"\x22")
    for polls in (1, 2):
        i2ctransfer("w2@0x20 0x00 0x70")
        wait_until(lambda: i2ctransfer("w1@0x20 0x00 r1") == b"\x00")
        wait_until(lambda: i2ctransfer("w1@0x20 0x24 r9") == FIELD)
        assert bench.counters("sensors")["frames_in"] == polls
    assert bench.stop() == 0
    assert i2ctransfer("w1@0x20 0x36 r1") is None


def test_linuxs_rm3100_driver_reads_the_field(start):
    start(I2C)
    wait_until(lambda: i2ctransfer("w1@0x20 0x36 r1") == b"\x22")
    sh("echo rm3100 0x20 > /sys/bus/i2c/devices/i2c-10/new_device")
    try:
        device = next(Path("/sys/bus/i2c/devices/10-0020").glob("iio:device*"))

        def read(axis):
            result = subprocess.run(["cat", device / f"in_magn_{axis}_raw"], capture_output=True, check=False)
            return result.returncode == 0 and int(result.stdout)

        for axis, counts in zip("xyz", (1500, -750, 3375), strict=True):
            wait_until(lambda axis=axis, counts=counts: read(axis) == counts)
    finally:
        sh("echo 0x20 > /sys/bus/i2c/devices/i2c-10/delete_device")


def test_an_i2c_address_is_acknowledged_only_while_its_unit_runs(start, lines):
    bench = start(I2C + 'power = "port.rail"\n' + line("rail", "a", "in"))
    for level in (0, 1, 0, 1):
        lines[0].pull(level)
        wait_until(lambda level=level: (i2ctransfer("w1@0x20 0x36 r1") == b"\x22") == level)
    bench.stop(signal.SIGKILL)
    assert i2ctransfer("w1@0x20 0x36 r1") == b"\x22"
    assert flatbridge("safe", bench.file).returncode == 0
    assert i2ctransfer("w1@0x20 0x36 r1") is None


def test_i2c_controller(start):
    start(I2C)
    bench = start(LAB + '[ports.real]\nkind = "i2c"\nconnector = "i2c_b"\nrole = "controller"')
    wait_until(lambda: bench.ctl("transfer", "real", "address=0x20", "36", "read=1").stdout == "22\n")
    bench.json("transfer", "real", "address=0x20", "00 70")
    wait_until(lambda: h(bench.json("transfer", "real", "address=0x20", "24", "read=9")["read"]) == FIELD)
    assert "nobody answers at 0x21" in bench.ctl("transfer", "real", "address=0x21", "read=1").stderr
