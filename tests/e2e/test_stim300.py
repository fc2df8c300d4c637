import pytest
from harness import read_until, wait_until
from wire import h, stim_crc

# Both were checked with pystim300.
CONFIGURATION = h("BC 48 01 02 21 70 44 40 70 44 40 70 44 40 08 00 00 00 00 00 00 00 A5 18 D0 B8")
MEASUREMENT = h("91 00 40 00 FF 80 00 00 20 00 00 00 00 00 00 00 00 08 00 00 00 10 01 F4 44 F9 F8 72")

PLAIN = dict(zip(h("90 91 92 93 94 A5 A6 A7"), [18, 28, 28, 38, 25, 42, 42, 59], strict=True))
MEASUREMENTS = PLAIN | {id | 0x08: length + 4 for id, length in PLAIN.items()}
MEASUREMENTS |= {0xF0 + index: length + 4 for index, length in enumerate(PLAIN.values())}
LENGTHS = MEASUREMENTS | {0xB1: 20, 0xB3: 20, 0xB5: 20, 0xB7: 20, 0xBC: 26, 0xBD: 26, 0xBE: 21, 0xD1: 40}

BENCH = """
[plant]
inertia = [1, 1, 1]
rate = ["1 deg/s", "-2 deg/s", "0.5 deg/s"]
acceleration = [0, 0, "1 g"]
[ports.bus]
kind = "can"
[units.eps]
model = "p31u"
port = "bus"
[ports.imu]
kind = "uart"
baud = 921600
[units.imu]
model = "stim300"
port = "imu"
power = "eps.out0"
"""


def switch_on(start, settings):
    """The port is open before the unit has power, so the first byte read is the first byte sent."""
    bench = start(BENCH + settings).booted()
    port = bench.serial("imu", 921600)
    bench.json("set", "eps.out0", "on")
    return bench, port


def read_datagram(port):
    datagram = port.read(1)
    datagram += port.read(LENGTHS[datagram[0]] - 1)
    assert stim_crc(datagram[:-4]) == datagram[-4:]
    return datagram


def read_special(port):
    return next(datagram for datagram in iter(lambda: read_datagram(port), None) if datagram[0] not in MEASUREMENTS)


@pytest.mark.quick
def test_start_up_and_the_vectors(start):
    _, port = switch_on(start, "noise = false")
    part, serial_number, configuration, first = (read_datagram(port) for _ in range(4))
    assert (part[0], part[4], part[8], part[15]) == (0xB1, 0x2D, 0x2D, ord("H"))
    assert serial_number[:9] == h("B5 4E 25 58 20 00 00 00 01")
    assert configuration == CONFIGURATION
    assert first[10] == first[20] == 0x40
    wait_until(lambda: read_datagram(port) == MEASUREMENT)


def test_commands_are_answered_in_the_stream(start):
    _, port = switch_on(start, "")
    start_up = [read_datagram(port) for _ in range(3)]
    for command, expected in zip([b"N\r", b"\xff\x00c\rI\r\n", b"C\r"], start_up, strict=True):
        port.write(command)
        assert read_special(port) == expected
    port.write(b"R\r")
    read_until(port, b"".join(start_up))
    assert read_datagram(port)[10] == 0x40


def test_trim_and_error_datagrams_are_intact(start):
    _, port = switch_on(start, "start_up_time = 0")
    read_until(port, CONFIGURATION)
    for command, expected in [(b"T\r", h("D1") + bytes(31) + h("2710 0000")), (b"E\r", h("BE") + bytes(16))]:
        port.write(command)
        assert read_special(port)[:-4] == expected


def test_service_mode_changes_the_stream_and_reports_what_is_not_simulated(start):
    bench, port = switch_on(start, "")
    read_until(port, CONFIGURATION)
    for line in [b"SERVICEMODE", b"d 0,0", b"f 0"]:
        port.write(line + b"\r")
        read_until(port, b"\r>")
    port.write(b"x N\r")
    read_until(port, b"SYSTEM RETURNING TO NORMAL MODE.\r")
    assert read_datagram(port)[0] == 0x90
    wait_until(lambda: "imu accepts a low-pass filter, but does not simulate it" in bench.ctl("events").stdout)
    assert bench.counters("imu")["damaged"] == 0


def test_the_port_follows_a_new_bit_rate_until_a_reset(start):
    bench, port = switch_on(start, "")
    read_until(port, CONFIGURATION)
    for line in [b"SERVICEMODE", b"t 1"]:
        port.write(line + b"\r")
        read_until(port, b"\r>")
    wait_until(lambda: "460800" in bench.ctl("ports").stdout)
    port.baudrate = 460800
    port.write(b"x I\r")
    wait_until(lambda: "921600" in bench.ctl("ports").stdout)


@pytest.mark.parametrize("id", MEASUREMENTS, ids="{:02X}".format)
def test_every_datagram(start, id):
    _, port = switch_on(start, f"datagram = {id}\nnoise = false\nboot_time = 0\nstart_up_time = 0")
    *_, configuration, datagram = (read_datagram(port) for _ in range(4))
    has_accel, has_incl, has_temperature = id & 1, id >> 1 & 1, id >> 2 & 1
    assert configuration[3] == (id not in PLAIN) << 4 | has_temperature << 3 | has_incl << 2 | has_accel << 1
    expected = (
        bytes([id]) + MEASUREMENT[1:11] + MEASUREMENT[11:21] * has_accel + h("000000 000000 400000 00") * has_incl
    )
    expected += h("1900 1900 1900 00") * has_temperature * (1 + has_accel + has_incl)
    assert datagram.startswith(expected)
    assert len(datagram) == len(expected) + 4 * (id not in PLAIN) + 7


def test_line_endings_range_and_rate(start):
    _, port = switch_on(start, 'crlf = true\naccel_range = "30g"\nsample_rate = "500 Hz"\nnoise = false')
    datagrams = []
    for _ in range(4):
        datagrams.append(read_datagram(port))
        assert port.read(2) == b"\r\n"
    assert [datagram[0] for datagram in datagrams] == [0xB3, 0xB7, 0xBD, 0x91]
    assert (datagrams[2][3], datagrams[2][17:19], datagrams[3][17:20]) == (0x43, h("44 40"), h("04 00 00"))


def test_noise_follows_the_seed(start):
    def samples(seed):
        # With `skip`, a busy machine cannot make the bench drop a sample.
        settings = f'[bench]\nseed = {seed}\noverrun = "skip"'
        _, port = switch_on(start, settings)
        return [read_datagram(port) for _ in range(20)]

    assert samples(5) == samples(5) != samples(6)
