"""Makes good and bad calls on each kind of device, and prints what came of each.

    conformance.py GPIO_CHIP

conformance.txt holds what Linux's own drivers give in the lab. Under `exec` the output must be the same.
"""

import array
import errno
import fcntl
import os
import select
import socket
import stat
import struct
import sys
import termios

BUFFERS = []


def show(name, call, *arguments):
    try:
        result = call(*arguments)
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(f"{name}: {result.hex(' ') if isinstance(result, bytes | bytearray) else result}")


def buffer(data):
    """Memory that stays put, and its address."""
    BUFFERS.append(array.array("B", data))
    return BUFFERS[-1], BUFFERS[-1].buffer_info()[0]


def ioctl(fd, request, data):
    """Returns the data as the call left it."""
    place, _ = buffer(data)
    fcntl.ioctl(fd, request, place)
    return bytes(place)


def request(direction, group, number, size):
    return direction << 30 | size << 16 | group << 8 | number


def is_readable(fd, timeout=0):
    return bool(select.select([fd], [], [], timeout)[0])


def i2c():
    fd = os.open("/dev/i2c-10", os.O_RDWR)

    def smbus(is_read, command, kind, data=b"", length=0):
        place, address = buffer(data.ljust(34, b"\0"))
        ioctl(fd, 0x720, struct.pack("BBIP", is_read, command, kind, address))
        return bytes(place[:length])

    def combined(*messages):
        places = [buffer(data) for _, _, data in messages]
        packed = (
            struct.pack("HHHP", to, flags, len(data), at)
            for (to, flags, data), (_, at) in zip(messages, places, strict=True)
        )
        header, _ = buffer(struct.pack("PI0P", buffer(b"".join(packed))[1], len(messages)))
        return fcntl.ioctl(fd, 0x707, header), [bytes(place[:8]).hex() for place, _ in places]

    status = os.fstat(fd)
    show("i2c node", lambda: (stat.S_ISCHR(status.st_mode), os.major(status.st_rdev), os.minor(status.st_rdev)))
    show("i2c abilities", lambda: hex(struct.unpack("L", ioctl(fd, 0x705, bytes(8)))[0] & 0x0EFF0009))
    show("i2c no address", os.read, fd, 1)
    show("i2c address too high", fcntl.ioctl, fd, 0x703, 0x80)
    show("i2c address", fcntl.ioctl, fd, 0x703, 0x50)
    show("i2c write", os.write, fd, bytes([0, *range(1, 65)]))
    show("i2c pointer", os.write, fd, b"\x04")
    show("i2c read", os.read, fd, 3)
    show("i2c read goes on", os.read, fd, 2)
    show("i2c longest read", lambda: len(os.read(fd, 9000)))
    show("i2c seek", os.lseek, fd, 0, os.SEEK_SET)
    show("i2c combined", combined, (0x50, 0, b"\x10"), (0x50, 1, bytes(4)))
    show("i2c three messages", combined, (0x50, 0, b"\x20"), (0x50, 1, bytes(2)), (0x50, 1, bytes(2)))
    show("i2c second is absent", combined, (0x50, 0, b"\x10"), (0x51, 1, bytes(4)))
    show("i2c no messages", combined)
    show("i2c too many messages", combined, *[(0x50, 0, b"\0")] * 43)
    show("i2c message too long", combined, (0x50, 1, bytes(8193)))
    show("i2c bad pointer", fcntl.ioctl, fd, 0x707, 8)
    show("smbus quick", smbus, 0, 0, 0)
    show("smbus send byte", smbus, 0, 0x08, 1)
    show("smbus receive byte", smbus, 1, 0, 1, b"", 1)
    show("smbus write byte", smbus, 0, 0x01, 2, b"\xaa")
    show("smbus write word", smbus, 0, 0x02, 3, b"\x34\x12")
    show("smbus read byte", smbus, 1, 0x01, 2, b"", 1)
    show("smbus read word", smbus, 1, 0x02, 3, b"", 2)
    show("smbus process call", smbus, 0, 0x04, 4, b"\xbb\xcc", 2)
    show("smbus write block", smbus, 0, 0x10, 5, b"\x03abc")
    show("smbus write i2c block", smbus, 0, 0x14, 8, b"\x02de")
    show("smbus read i2c block", smbus, 1, 0x10, 8, b"\x07", 9)
    show("smbus old i2c block", smbus, 1, 0x00, 6, b"", 34 - 1)
    show("smbus block too long", smbus, 0, 0x10, 5, b"\x21")
    show("smbus unknown size", smbus, 1, 0, 9)
    show("smbus unknown direction", smbus, 2, 0, 2)
    show("smbus pec on", fcntl.ioctl, fd, 0x708, 1)
    show("smbus write with pec", smbus, 0, 0x30, 2, b"\x5a")
    show("smbus wrong pec", smbus, 1, 0x30, 2, b"", 1)
    show("smbus pec as written", combined, (0x50, 0, b"\x30"), (0x50, 1, bytes(2)))
    show("i2c timeout", fcntl.ioctl, fd, 0x702, 10)
    show("i2c unknown request", fcntl.ioctl, fd, 0x7FF, 0)
    show("i2c is no terminal", os.isatty, fd)
    show("i2c read only", os.write, os.open("/dev/i2c-10", os.O_RDONLY), b"\0")
    show("i2c absent bus", os.open, "/dev/i2c-99", os.O_RDWR)


def spi():
    fd = os.open("/dev/spidev10.0", os.O_RDWR)

    def get(number, size):
        return int.from_bytes(ioctl(fd, request(2, 0x6B, number, size), bytes(size)), "little")

    def put(number, size, value):
        return ioctl(fd, request(1, 0x6B, number, size), value.to_bytes(size, "little")) and get(number, size)

    def message(*lengths):
        places = [buffer(bytes(length)) for length in lengths]
        packed = b"".join(struct.pack("QQIIHBB4x", at, at, len(place), 0, 0, 0, 0) for place, at in places)
        total = fcntl.ioctl(fd, request(1, 0x6B, 0, len(packed)), buffer(packed)[0])
        return total, [bytes(place[:4]).hex() for place, _ in places]

    show("spi settings", lambda: [get(1, 1), get(2, 1), get(3, 1), get(4, 4), get(5, 4)])
    show("spi speed", put, 4, 4, 1_000_000)
    show("spi no speed", put, 4, 4, 0)
    show("spi mode", put, 1, 1, 3)
    show("spi mode back", put, 5, 4, 0)
    show("spi three wires", put, 1, 1, 0x10)
    show("spi lsb first", put, 2, 1, 1)
    show("spi default word", put, 3, 1, 0)
    show("spi message", message, 2, 3)
    show("spi longest message", message, 4096)
    show("spi message too long", message, 4096, 1)
    show("spi odd size", ioctl, fd, request(1, 0x6B, 0, 33), bytes(33))
    show("spi read", os.read, fd, 2)
    show("spi write", os.write, fd, b"abc")
    show("spi write too long", os.write, fd, bytes(4097))
    show("spi unknown request", fcntl.ioctl, fd, request(0, 0x6B, 99, 0), 0)
    os.close(fd)
    fd = os.open("/dev/spidev10.0", os.O_RDWR)
    show("spi speed after closing", get, 4, 4)


def gpio_v2(chip):
    active_low, is_input, is_output, rising, falling, open_drain = 2, 4, 8, 16, 32, 64

    def config(flags, value=0):
        return struct.pack("QI20xIIQQ", flags, 1, 2, 0, value, 1).ljust(272, b"\0")

    def take(offsets, flags, value=0, capacity=0):
        head = struct.pack("64I32s", *offsets, *[0] * (64 - len(offsets)), b"tester")
        packed = head + config(flags, value) + struct.pack("II20xi", len(offsets), capacity, 0)
        return struct.unpack("i", ioctl(chip, request(3, 0xB4, 7, 592), packed)[-4:])[0]

    def info(offset, number=5):
        packed = ioctl(chip, request(3, 0xB4, number, 256), struct.pack("64xI188x", offset))
        consumer, _, attributes, flags = struct.unpack_from("32x32sIIQ", packed)
        return consumer.rstrip(b"\0").decode(), attributes, hex(flags)

    def get(fd, mask=1):
        return struct.unpack("QQ", ioctl(fd, request(3, 0xB4, 14, 16), struct.pack("QQ", 0, mask)))[0]

    def put(fd, *values):
        for value in values:
            ioctl(fd, request(3, 0xB4, 15, 16), struct.pack("QQ", value, 1))
            # Linux reads the level in a thread, some time after the edge.
            select.select([], [], [], 0.1)

    def events(fd):
        return [struct.unpack("8x4I24x", os.read(fd, 50)) for _ in iter(lambda: is_readable(fd), False)]

    show("v2 free line", info, 0)
    show("v2 no such line", info, 999)
    show("v2 watch", info, 0, 6)
    show("v2 watch twice", info, 0, 6)
    for flags in is_input | is_output, is_output | rising, is_input | open_drain, 256, 1 << 20:
        show(f"v2 flags {flags:#x}", take, [0], flags)
    show("v2 no lines", take, [], is_input)
    show("v2 line twice", take, [1, 1], is_input)
    near, far = take([0], is_output), take([1], is_input | rising | falling, capacity=2)
    show("v2 told of the request", lambda: is_readable(chip, 1) and struct.unpack_from("I", os.read(chip, 288), 264))
    show("v2 unwatch", lambda: ioctl(chip, request(3, 0xB4, 12, 4), bytes(4)))
    show("v2 unwatch twice", lambda: ioctl(chip, request(3, 0xB4, 12, 4), bytes(4)))
    show("v2 held lines", lambda: (info(0), info(1)))
    show("v2 busy", take, [0], is_input)
    show("v2 low", get, far)
    show("v2 high", lambda: put(near, 1) or (get(near), get(far)))
    show("v2 no mask", get, far, 0)
    show("v2 setting an input", put, far, 1)
    show("v2 short read", os.read, far, 47)
    show("v2 edges", lambda: put(near, 0) or events(far))
    show("v2 overflow", lambda: put(near, 1, 0, 1) or events(far))
    os.set_blocking(far, False)
    show("v2 no edge", os.read, far, 48)
    show("v2 active low", lambda: ioctl(far, request(3, 0xB4, 13, 272), config(is_input | active_low)) and get(far))
    show("v2 reconfigured", info, 1)
    show("v2 unknown request", fcntl.ioctl, far, request(0, 0xB4, 99, 0), 0)
    put(near, 0)
    os.close(near)
    os.close(far)
    show("v2 released", lambda: (info(0), info(1)))


def gpio_v1(chip):
    def take(offset, flags, value=0):
        packed = struct.pack("I252xIB63x32sIi", offset, flags, value, b"old", 1, 0)
        return struct.unpack("i", ioctl(chip, request(3, 0xB4, 3, 364), packed)[-4:])[0]

    def listen(offset, flags, edges):
        packed = struct.pack("III32si", offset, flags, edges, b"", 0)
        return struct.unpack("i", ioctl(chip, request(3, 0xB4, 4, 48), packed)[-4:])[0]

    def info(offset):
        packed = ioctl(chip, request(3, 0xB4, 2, 72), struct.pack("I68x", offset))
        flags, consumer = struct.unpack("4xI32x32s", packed)
        return hex(flags), consumer.rstrip(b"\0").decode()

    def put(fd, value):
        ioctl(fd, request(3, 0xB4, 9, 64), bytes([value]).ljust(64, b"\0"))

    show("v1 both directions", take, 0, 3)
    show("v1 events of an output", listen, 1, 2, 3)
    near, far = take(0, 2 | 4, 1), listen(1, 1, 1)
    show("v1 held lines", lambda: (info(0), info(1)))
    show("v1 value", lambda: ioctl(far, request(3, 0xB4, 8, 64), bytes(64))[:2])
    show("v1 edge", lambda: put(near, 0) or (is_readable(far, 5) and struct.unpack("8xI4x", os.read(far, 16))))
    show("v1 other edge", lambda: put(near, 1) or is_readable(far, 0.2))
    show("v1 setting an event line", put, far, 1)
    show("v1 reading a handle", os.read, near, 16)
    show("v1 unknown request", fcntl.ioctl, chip, request(0, 0xB4, 99, 0), 0)


def can():
    def bound(name, *options):
        client = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
        for option, value in options:
            client.setsockopt(socket.SOL_CAN_RAW, option, value)
        client.bind((name,))
        return client

    def frame(identifier, data=b"", size=8):
        return struct.pack("IB3x", identifier, len(data)) + data.ljust(size, b"\0")[:size]

    def heard(client):
        frames = [client.recvmsg(72) for _ in iter(lambda: is_readable(client, 0.1), False)]
        return [(data[:12].hex(), len(data), flags, address) for data, _, flags, address in frames]

    def filters(*pairs):
        return socket.CAN_RAW_FILTER, b"".join(struct.pack("II", *pair) for pair in pairs)

    def sent(*identifiers):
        return [sender.send(frame(identifier, b"\1")) for identifier in identifiers]

    extended, remote, inverted = 1 << 31, 1 << 30, 1 << 29
    sender, other, any_bus = bound("vcan0"), bound("vcan0"), bound("")
    show("can name", sender.getsockname)
    show("can kind", lambda: [sender.getsockopt(socket.SOL_SOCKET, option) for option in (3, 38, 39)])
    show("can flags", lambda: hex(struct.unpack("16xH22x", ioctl(sender, 0x8913, b"vcan0".ljust(40, b"\0")))[0]))
    show("can mtu", lambda: struct.unpack("16xi20x", ioctl(sender, 0x8921, b"vcan1".ljust(40, b"\0"))))
    show("can index", lambda: socket.if_indextoname(socket.if_nametoindex("vcan1")))
    show("can listed", lambda: [name for _, name in socket.if_nameindex() if name.startswith("vcan")])
    show("can no such interface", bound, "vcan9")
    show("can wrong type", socket.socket, socket.AF_CAN, socket.SOCK_STREAM, socket.CAN_RAW)
    show("can defaults", lambda: [sender.getsockopt(socket.SOL_CAN_RAW, option) for option in range(2, 7)])
    show("can default filter", sender.getsockopt, socket.SOL_CAN_RAW, socket.CAN_RAW_FILTER, 64)
    show("can odd filter", sender.setsockopt, socket.SOL_CAN_RAW, socket.CAN_RAW_FILTER, bytes(7))
    show("can unknown option", sender.setsockopt, socket.SOL_CAN_RAW, 99, 1)
    show("can send", sent, 0x123, extended | 0x123)
    show("can heard", lambda: (heard(sender), heard(other), heard(any_bus)))
    show("can short frame", sender.send, bytes(15))
    show("can nine bytes", sender.send, frame(1, bytes(9)))
    show("can unbound", socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW).send, frame(1))
    show("can to an interface", lambda: (any_bus.sendto(frame(7), ("vcan0",)), heard(other), heard(sender)))
    show("can listen", sender.listen)
    show("can nothing yet", other.recv, 16, socket.MSG_DONTWAIT)
    show("can peek", lambda: sent(5) and (other.recv(4, socket.MSG_PEEK), other.recvmsg(4)[2], heard(other)))
    own = bound("vcan0", (socket.CAN_RAW_RECV_OWN_MSGS, 1))
    show("can own frames", lambda: own.send(frame(2)) and heard(own))
    heard(other)
    show("can no loopback", lambda: bound("vcan0", (socket.CAN_RAW_LOOPBACK, 0)).send(frame(3)) and heard(other))
    for name, options in {
        "one id": [filters((0x100, 0x7FF))],
        "standard only": [filters((0x100, extended | remote | 0x7FF))],
        "extended only": [filters((extended | 0x100, extended | 0x1FFFFFFF))],
        "inverted": [filters((inverted | 0x100, 0x7FF))],
        "overlapping": [filters((0x100, 0x700), (0x101, 0x7FF))],
        "joined": [filters((0x100, 0x700), (0x001, 0x00F)), (socket.CAN_RAW_JOIN_FILTERS, 1)],
        "none": [filters()],
    }.items():
        with bound("vcan0", *options) as picky:
            sent(0x100, 0x101, 0x201, extended | 0x100, remote | 0x100)
            show(f"can filter {name}", lambda client: [data[:8] for data, *_ in heard(client)], picky)
    with bound("vcan0") as stamped:
        stamped.setsockopt(socket.SOL_SOCKET, 35, 1)
        show("can stamp", lambda: sent(1) and [(*head, len(data)) for *head, data in stamped.recvmsg(16, 99)[1]])
        show("can no room for a stamp", lambda: sent(1) and stamped.recvmsg(16, 0)[2])

    fd_frames = socket.CAN_RAW_FD_FRAMES, 1
    fd, fd_other, classic = bound("vcan1", fd_frames), bound("vcan1", fd_frames), bound("vcan1")
    show("fd send", lambda: (fd.send(frame(4, bytes(range(12)), 64)), fd.send(frame(5))))
    show("fd heard", lambda: (heard(fd_other), heard(classic)))
    show("fd from a classic socket", classic.send, frame(4, b"", 64))
    show("fd on a classic bus", bound("vcan0", fd_frames).send, frame(4, b"", 64))

    def job(operation, flags=0, count=0, *frames):
        return struct.pack("IIIllllII0Q", operation, flags, count, 0, 10_000, 0, 0, 0x77, len(frames)) + b"".join(
            frames
        )

    manager, listener = socket.socket(socket.AF_CAN, socket.SOCK_DGRAM, socket.CAN_BCM), bound("vcan0")
    show("bcm unconnected", manager.send, job(3))
    manager.connect(("vcan0",))
    show("bcm no such job", manager.send, job(3))
    show("bcm set up", manager.send, job(1, 0x1 | 0x2 | 0x4, 3, frame(0x77, b"a"), frame(0x77, b"b")))
    show("bcm expired", lambda: struct.unpack_from("III", manager.recv(99)))
    show("bcm heard", heard, listener)
    show("bcm delete", lambda: (manager.send(job(2)), manager.send(job(4, 0, 0, frame(9))), heard(listener)))
    show("bcm delete twice", manager.send, job(2))


def serial():
    fd = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    word = termios.CSIZE | termios.PARENB | termios.PARODD | termios.CSTOPB
    settings = termios.tcgetattr(fd)
    settings[2] = settings[2] & ~word | termios.CS7 | termios.PARENB | termios.CSTOPB
    settings[3], settings[4], settings[5] = 0, termios.B57600, termios.B57600
    settings[6][termios.VMIN], settings[6][termios.VTIME] = 0, 5
    termios.tcsetattr(fd, termios.TCSAFLUSH, settings)
    kept = termios.tcgetattr(fd)

    def modem():
        return struct.unpack("i", ioctl(fd, termios.TIOCMGET, bytes(4)))[0] & (termios.TIOCM_DTR | termios.TIOCM_RTS)

    show("serial terminal", os.isatty, fd)
    show("serial settings", lambda: (hex(kept[2] & word), kept[5] == termios.B57600, kept[6][termios.VTIME]))
    show("serial nothing yet", os.read, fd, 1)
    show("serial modem", modem)
    show("serial rts off", lambda: ioctl(fd, termios.TIOCMBIC, struct.pack("i", termios.TIOCM_RTS)) and modem())


if __name__ == "__main__":
    i2c()
    spi()
    gpio_v2(os.open(sys.argv[1], os.O_RDWR))
    gpio_v1(os.open(sys.argv[1], os.O_RDWR))
    can()
    serial()
