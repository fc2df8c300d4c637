"""Linux's usual tools and libraries, unmodified and unprivileged, against models under `exec`."""

import random

import pytest
from execs import BENCH, SOURCES
from harness import flatbridge, wait_until
from wire import PING, PING_REPLY

BOARD = """
[bench]
tick = "100 Hz"
[ports]
i2c = { kind = "i2c", appears_as = "/dev/i2c-1" }
spi = { kind = "spi", appears_as = "/dev/spidev0" }
bus = { kind = "can", data_bitrate = 2000000, appears_as = "can0" }
wheels = { kind = "uart", appears_as = "/dev/serial/by-id/wheels" }
switch = { kind = "gpio", direction = "in", appears_as = "gpiochip2:5", line_name = "HEATER_EN" }
sensed = { kind = "gpio", direction = "out", signal = "heater.out", appears_as = "gpiochip2:40" }
alarm = { kind = "gpio", direction = "out", signal = "expander.io1", active_low = true, appears_as = "gpiochip0:0" }
[units]
thermometer = { model = "tmp112", port = "i2c", noise = 0 }
expander = { model = "max7310", port = "i2c" }
flash = { model = "w25q32", port = "spi", address = 1, boot_time = 0 }
node = { model = "canopen-wheel", port = "bus", address = 4, boot_time = 0 }
wheel = { model = "nsp-wheel", port = "wheels", boot_time = 0 }
heater = { model = "load-switch", enable = "port.switch" }
[files]
label = { appears_as = "/sys/class/hwmon/hwmon7/name", text = "tmp112" }
heat = { appears_as = "/sys/class/hwmon/hwmon7/temp1_input", signal = "thermometer.temperature", scale = "0.001 degC" }
mode = { appears_as = "/sys/class/hwmon/hwmon7/mode", signal = "thermometer.mode" }
"""


@pytest.fixture(params=["lockstep", "wall clock"])
def bench(request, user):
    return (user.lockstep if request.param == "lockstep" else user.start)(BOARD)


def replays(bench):
    assert bench.stop() == 0
    result = flatbridge("replay", *sorted(bench.folder.glob("*.mcap")))
    assert result.returncode == 0, result.stdout + result.stderr
    return True


def test_i2c_tools(user, bench):
    assert "flatbridge i2c" in user.shell(bench, "i2cdetect -l")
    assert [word for word in user.shell(bench, "i2cdetect -y 1").split()[16:] if word.isalnum()] == ["18", "48"]
    # The data sheet gives 0x1400 for 20 degrees, and 0x5000 as the upper limit after a reset.
    assert user.shell(bench, "sleep 0.1; i2cget -y 1 0x48 0 w; i2ctransfer -y 1 w1@0x48 3 r2") == "0x0014\n0x50 0x00\n"
    user.shell(bench, "i2cset -y 1 0x18 1 0x08; i2cset -y 1 0x18 3 0xF7; sleep 0.1")
    assert bench.get("expander.io3")
    assert replays(bench)


def test_spi_tools_and_flashrom(user):
    bench = user.lockstep(BOARD)
    assert "mode=0, lsb=0, bits=8, speed=1000000" in user.shell(bench, "spi-config -d /dev/spidev0.1 -q")
    identity = user.shell(bench, r"printf '\237\0\0\0' | spi-pipe -d /dev/spidev0.1 -b 4 | od -An -tx1")
    assert identity.split()[1:] == ["ef", "40", "16"]
    user.shell(bench, r"printf '\6\0\1\34\5\0' | spi-pipe -d /dev/spidev0.1 -b 2 | od -An -tx1 | grep 1c")
    for seed in 1, 2:  # the first must lift that write protection, and the second needs an erase
        image = random.Random(seed).randbytes(20_000).ljust(4 << 20, b"\xff")
        user.write("image.bin", image)
        log = user.shell(bench, "flashrom -p linux_spi:dev=/dev/spidev0.1 -w image.bin", timeout=120)
        assert 'Found Winbond flash chip "W25Q32.V"' in log
        assert "VERIFIED" in log
    assert bench.stop() == 0
    assert (bench.folder / "flash.bin").read_bytes() == image


@pytest.mark.parametrize(
    ("status", "start", "length"),
    [([4], 0x3F0000, 0x10000), ([0x68], 0, 0x2000), ([0x34, 0x40], 0x100000, 0x300000), ([0x44, 0x40], 0, 0x3FF000)],
)
def test_a_protected_range_of_the_flash_cannot_be_programmed(user, status, start, length):
    bench = user.lockstep(BOARD)
    addresses = [address % (4 << 20) for address in [start - 1, start, start + length - 1, start + length]]
    script = f"""
import spidev, time
spi = spidev.SpiDev(0, 1)
spi.xfer2([6])
spi.xfer2([1, *{status}])
for address in {addresses}:
    spi.xfer2([6])
    spi.xfer2([2, *address.to_bytes(3), 0])
    time.sleep(0.01)
    print(spi.xfer2([3, *address.to_bytes(3), 0])[-1])
"""
    assert user.python(bench, script).split() == ["0", "255", "255", "0"]


def test_gpiod_tools(user, bench):
    chips = user.shell(bench, "gpiodetect").splitlines()
    assert chips == ["gpiochip0 [flatbridge] (32 lines)", "gpiochip2 [flatbridge] (64 lines)"]
    assert user.shell(bench, "gpiofind HEATER_EN; gpioget 2 40; gpioset 2 5=1; gpioget 2 40") == "gpiochip2 5\n0\n1\n"
    assert not bench.get("heater.out"), "an ended program drives nothing"
    wait = "until gpioinfo 2 | grep -q gpiomon; do sleep 0.1; done"
    watch = f"gpiomon -n 2 -F '%o %e' 2 40 & {wait}; gpioset 2 5=1; gpioset 2 5=0; wait"
    assert user.shell(bench, watch) == "40 1\n40 0\n"
    assert replays(bench)


def test_can_utils_and_ip(user, bench):
    assert "can0 UP" in " ".join(user.shell(bench, "ip -br link").split())
    assert "dbitrate 2000000" in user.shell(bench, "ip link set can0 up; ip -details link show can0")
    send = "cansend can0 123##1AABB; cansend can0 604#4018100000000000"
    dump = user.shell(bench, f"candump -L -n 2 can0,123:7FF,584:7FF & sleep 1; {send}; wait")
    assert [line.split(maxsplit=1)[1] for line in dump.splitlines()] == [
        "can0 123##5AABB",
        "can0 584#4F18100004000000",
    ]
    assert replays(bench)


def test_smbus2_and_spidev(user, bench):
    script = """
import smbus2, spidev, time
time.sleep(0.1)
bus, spi = smbus2.SMBus(1), spidev.SpiDev(0, 1)
pointer, value = smbus2.i2c_msg.write(0x48, [2]), smbus2.i2c_msg.read(0x48, 2)
bus.i2c_rdwr(pointer, value)
print(bus.read_i2c_block_data(0x48, 0, 2), list(value), spi.xfer2([0x9F, 0, 0, 0])[1:])
"""
    assert user.python(bench, script) == "[20, 0] [75, 0] [239, 64, 22]\n"


def test_chip_select_is_held_as_the_transfers_say(user, bench):
    script = """
import array, fcntl, os, struct
fd = os.open("/dev/spidev0.1", os.O_RDWR)
def message(*transfers):
    data = [array.array("B", sent) for sent, _ in transfers]
    places = [it.buffer_info() for it in data]
    packed = [struct.pack("QQIIHBB4x", at, at, n, 0, 0, 0, it[1]) for (at, n), it in zip(places, transfers)]
    fcntl.ioctl(fd, 0x40006B00 | 32 * len(data) << 16, b"".join(packed))
    print(bytes(data[-1]).hex())
message(([0x9F], 0), ([0, 0, 0], 0))
message(([0x9F], 1), ([0, 0, 0], 0))
message(([0x9F], 1))
message(([0, 0, 0], 0))
"""
    assert user.python(bench, script).split() == ["ef4016", "ffffff", "ff", "ef4016"]


def test_gpiod_2(user, bench):
    script = """
import gpiod, smbus2
from datetime import timedelta
from gpiod.line import Direction, Edge, Value
assert gpiod.is_gpiochip_device("/dev/gpiochip2")
offset = gpiod.Chip("/dev/gpiochip2").line_offset_from_id("HEATER_EN")
settled = gpiod.LineSettings(edge_detection=Edge.BOTH, debounce_period=timedelta(seconds=0.3))
lines = gpiod.request_lines("/dev/gpiochip2", {offset: gpiod.LineSettings(Direction.OUTPUT), 40: settled})
for value in Value.ACTIVE, Value.INACTIVE, Value.ACTIVE:
    lines.set_value(offset, value)
print([event.event_type.name for event in lines.read_edge_events()], lines.get_value(40).name)
lines.reconfigure_lines({offset: gpiod.LineSettings(Direction.INPUT), 40: settled})
print([event.event_type.name for event in lines.read_edge_events()])
alarm = gpiod.request_lines("/dev/gpiochip0", {0: gpiod.LineSettings(edge_detection=Edge.FALLING)})
bus = smbus2.SMBus(1)
bus.write_byte_data(0x18, 1, 2)
bus.write_byte_data(0x18, 3, 0xFD)
print(alarm.wait_edge_events(20), alarm.get_value(0).name)
"""
    assert user.python(bench, script) == "['RISING_EDGE'] ACTIVE\n['FALLING_EDGE']\nTrue INACTIVE\n"


def test_python_can(user, bench):
    script = """
import can, psutil
assert psutil.net_if_stats()["can0"].isup
only = [{"can_id": 0x584, "can_mask": 0x7FF}]
with can.Bus("can0", "socketcan", fd=True) as bus, can.Bus("can0", "socketcan", can_filters=only) as picky:
    upload = can.Message(arbitration_id=0x604, is_extended_id=False, data=bytes.fromhex("4018100000000000"))
    bus.send_periodic(upload, 0.1)
    replies = [picky.recv(20) for _ in range(3)]
    print(*{reply.data.hex() for reply in replies}, replies[0].channel, replies[2].timestamp > replies[0].timestamp)
"""
    assert user.python(bench, script) == "4f18100004000000 can0 True\n"


def test_pyserial(user, bench):
    script = f"""
import serial
for _ in range(2):
    with serial.Serial("/dev/serial/by-id/wheels", 115200, parity="E", timeout=20, exclusive=True) as port:
        port.write({PING})
        print(port.read({len(PING_REPLY)}).hex())
"""
    assert user.python(bench, script).split() == [PING_REPLY.hex()] * 2
    assert replays(bench)


def test_a_wrong_baud_rate_is_reported_and_garbled(user):
    port = '{ kind = "uart", baud = 9600, wrong_baud = "garble", appears_as = "/dev/ttyS1" }'
    bench = user.start(f'ports.p = {port}\nunits.u = {{ model = "nsp-wheel", port = "p" }}').booted()
    script = f"""
import serial
with serial.Serial("/dev/ttyS1", 57600, timeout=20) as port:
    port.write({PING})
    port.baudrate = 9600
    port.write({PING})
    print(port.read({len(PING_REPLY)}).hex())
"""
    assert user.python(bench, script).strip() == PING_REPLY.hex()
    wait_until(lambda: "`p` is set to 57600 baud with 1 stop bit, but" in bench.ctl("events").stdout)
    assert (bench.counters("p")["frames_out"], bench.json("status")["mismatches"]) == (1, [])


def test_files_show_signals(user, bench):
    assert user.shell(bench, "cd /; ls sys/class/hwmon/hwmon7; cat /sys/class/hwmon/*7/name") == (
        "mode\nname\ntemp1_input\ntmp112\n"
    )
    script = """
import os, subprocess
file = open("/sys/class/hwmon/hwmon7/temp1_input", "rb", buffering=0)
print(int(file.read()))
subprocess.check_output("flatbridge ctl --dir $FLATBRIDGE_EXEC set thermometer.temperature -7.5", shell=True)
os.preadv(file.fileno(), [start := bytearray(5)], 0)
file.seek(0)
print(int(start), int(file.read()))
"""
    assert user.python(bench, script) == "20000\n-7500 -7500\n"


def test_a_static_program_with_threads(user):
    bench = user.lockstep(BENCH)
    assert user.output(bench, "threads", "60") == "20.0 degC, 60 heartbeats\n"
    assert replays(bench)


@pytest.mark.parametrize("start_bench", ["lockstep", "start"])
def test_the_same_results_as_linuxs_own_drivers(user, start_bench):
    for name in "eeprom.toml", "conformance.py":
        user.write(name, (SOURCES / name).read_text())
    bench = getattr(user, start_bench)((SOURCES / "conformance.toml").read_text())
    output = user.output(bench, "python", "conformance.py", "/dev/gpiochip9")
    assert output.splitlines() == (SOURCES / "conformance.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("fault", "error", "seconds"),
    [("dead", "ENXIO", 0), ("nack byte=1", "EREMOTEIO", 0), ("stuck-sda", "ETIMEDOUT", 1)],
)
def test_a_bus_fault_is_linuxs_own_error(user, fault, error, seconds):
    bench = user.lockstep(BOARD)
    bench.json("fault", "add", "thermometer", *fault.split())
    script = """
import errno, smbus2, time
time.sleep(1)
began = time.monotonic()
try:
    smbus2.SMBus(1).write_word_data(0x48, 2, 0)
except OSError as error:
    print(errno.errorcode[error.errno], time.monotonic() - began)
"""
    assert user.python(bench, script) == f"{error} {seconds}.0\n"


def test_a_full_can_queue_is_enobufs(user):
    bench = user.start('[ports.bus]\nkind = "can"\nbitrate = 10000\nappears_as = "can0"\n', "--paused")
    result = user.exec(bench, "cangen", "can0", "-g", "0", "-n", "1000")
    assert result.returncode == 1
    assert "No buffer space available" in result.stderr
    assert bench.counters("bus")["queue_full"] == 1


def test_what_is_not_supported_fails_and_is_named_once(user, bench):
    script = """
import errno, fcntl, os, socket
calls = (
    lambda: fcntl.ioctl(os.open("/dev/i2c-1", os.O_RDWR), 0x7EE),
    lambda: socket.socket(socket.AF_CAN, socket.SOCK_DGRAM, socket.CAN_ISOTP),
    lambda: open("/sys/class/hwmon/hwmon7/name", "w"),
)
for call in calls * 2:
    try:
        call()
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
    result = user.exec(bench, "python", "-c", script)
    assert result.stdout.split() == ["ENOTTY", "EPROTONOSUPPORT", "EACCES"] * 2
    assert [line.split(" is not supported")[0] for line in result.stderr.splitlines()] == [
        "flatbridge exec: ioctl 0x7ee on /dev/i2c-1",
        "flatbridge exec: CAN protocol 6",
        "flatbridge exec: writing to /sys/class/hwmon/hwmon7/name",
    ]


def test_no_request_with_any_bytes_upsets_it(user):
    """Seeded noise, as the arguments of each request that a device knows."""
    script = """
import ctypes, os, random, socket
libc, rng, done = ctypes.CDLL(None), random.Random(1), 0
names = "/dev/i2c-1", "/dev/spidev0.1", "/dev/gpiochip2"
i2c, spi, chip = (os.open(name, os.O_RDWR) for name in names)
raw, manager = socket.socket(socket.AF_CAN, socket.SOCK_RAW, 1), socket.socket(socket.AF_CAN, socket.SOCK_DGRAM, 2)
raw.bind(("can0",))
manager.connect(("can0",))
memory = (ctypes.c_uint64 * 1024)()
gpio = {2: 72, 3: 364, 4: 48, 5: 256, 6: 256, 7: 592, 8: 64, 9: 64, 10: 84, 11: 72, 12: 4, 13: 272, 14: 16, 15: 16}
requests = [(i2c, number) for number in (0x703, 0x707, 0x708, 0x720)] + [(spi, 0x40206B00), (spi, 0x40406B00)]
requests += [(chip, 3 << 30 | size << 16 | 0xB400 | number) for number, size in gpio.items()]
for _ in range(3000):
    pointer = ctypes.addressof(memory) + 8 * rng.randrange(9)
    words = 0, 0, 0, 1, 2, 1 << 32, rng.getrandbits(8), rng.getrandbits(64), pointer
    memory[:80] = rng.choices(words, k=80)
    fd, request = rng.choice(requests)
    done += libc.ioctl(rng.choice([fd, fd, rng.randrange(3, 12)]), ctypes.c_ulong(request), memory) >= 0
    libc.write(rng.choice([raw, manager]).fileno(), memory, rng.choice([0, 16, 56, 72, 88, 128]))
    libc.setsockopt(raw.fileno(), 101, rng.randrange(8), memory, rng.choice([0, 4, 8, -1]))
print(done > 50)
"""
    assert user.python(user.lockstep(BOARD), script) == "True\n"


def test_a_load_switch_trips_and_stays_off_until_it_is_cleared(user):
    text = BOARD.replace('enable = "port.switch"', 'enable = "port.switch", clear = "expander.io4", limit = "2 W"')
    bench = user.lockstep(text.replace('"nsp-wheel",', '"nsp-wheel", power = "heater.out",'))
    ctl = "flatbridge ctl --dir $FLATBRIDGE_EXEC"
    look = "sleep 0.1; gpioget 2 40"
    trip = f"{ctl} fault add wheel overcurrent for=0.2s >/dev/null; sleep 1"
    pulse = "i2cset -y 1 0x18 3 0xEF; i2cset -y 1 0x18 1 0x10; gpioget 2 40; i2cset -y 1 0x18 1 0"
    script = f"gpioset 2 5=1; {look}; {trip}; {look}; {pulse}; {look}"
    assert user.shell(bench, script).split() == ["1", "0", "0", "1"]


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_processes_share_a_bus_by_locking_it(user, bench, lock):
    script = f"""
import fcntl, os, time
first, (told, tell) = os.open("/dev/i2c-1", os.O_RDWR), os.pipe()
fcntl.{lock}(first, fcntl.LOCK_EX)
if os.fork() == 0:
    os.close(first)
    second = os.open("/dev/i2c-1", os.O_RDWR)
    try:
        fcntl.{lock}(second, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        print("refused", flush=True)
    os.write(tell, b".")
    fcntl.{lock}(second, fcntl.LOCK_EX)
    print("taken", flush=True)
    os._exit(0)
os.read(told, 1)
time.sleep(0.2)
print("released", flush=True)
os.close(first)
os.wait()
"""
    assert user.python(bench, script).split() == ["refused", "released", "taken"]
