"""The flight side of each protocol, written apart from the models and anchored to published vectors."""

import struct

import can
from harness import TIMEOUT, read_until

h = bytes.fromhex

# Captured from a real RW4-12.
PING = h("C0 20 11 80 49 32 C0")
PING_REPLY = h("C0 11 20 A0") + b"Sinclair Interplanetary Bootloader 1.0.159 RW4-12 Reaction Wheel" + h("A3 35 C0")
INIT = h("C0 20 11 81 00 00 05 20 3C 88 C0")

WHEEL = """
[ports.wheels]
kind = "uart"
[units.wheel]
model = "nsp-wheel"
port = "wheels"
"""


def reflected_crc(data, polynomial, crc):
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ polynomial * (crc & 1)
    return crc


def crc32c(data):
    return reflected_crc(data, 0x82F63B78, 0xFFFFFFFF) ^ 0xFFFFFFFF


def stim_crc(data):
    crc = 0xFFFFFFFF
    for byte in data + bytes(-len(data) % 4):
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1 ^ 0x04C11DB7 * (crc >> 31)) & 0xFFFFFFFF
    return crc.to_bytes(4, "big")


def nsp(control, data=b"", address=0x20):
    message = bytes([address, 0x11, control]) + data
    message += struct.pack("<H", reflected_crc(message, 0x8408, 0xFFFF))
    return b"\xc0" + message.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"


def read_slip(port):
    return read_until(port, b"\xc0") + read_until(port, b"\xc0")


def unescape(frame):
    return frame[1:-1].replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")


def exchange(port, request):
    port.write(request)
    return read_slip(port)


def ask_wheel(port, control, data=b"", address=0x20):
    """The reply's control byte and data."""
    reply = unescape(exchange(port, nsp(control, data, address)))
    assert reflected_crc(reply, 0x8408, 0xFFFF) == 0
    assert reply[:2] == bytes([0x11, address])
    return reply[2], reply[3:-2]


def read_file(port, number, address=0x20):
    control, data = ask_wheel(port, 0x87, bytes([number]), address)
    assert (control, data[0]) == (0xA7, number)
    return struct.unpack("<f", data[1:])[0]


def command_wheel(port, mode, setpoint, address=0x20):
    return ask_wheel(port, 0x88, struct.pack("<BBf", 0, mode, setpoint), address)[0]


def can_message(text):
    identifier, data = text.split("#")
    return can.Message(arbitration_id=int(identifier, 16), data=h(data), is_extended_id=len(identifier) == 8)


class Csp:
    """Node 1, port 32, at priority 2."""

    def __init__(self, bus, version):
        self.bus, self.version = bus, version

    def frames(self, port, payload, flags=0, node=2):
        if self.version == 1:
            header = 2 << 30 | 1 << 25 | node << 20 | port << 14 | 32 << 8 | flags
            stream = struct.pack(">IH", header, len(payload)) + payload
        else:
            stream = struct.pack(">I", 1 << 18 | port << 12 | 32 << 6 | flags) + payload
        chunks = [stream[at : at + 8] for at in range(0, len(stream), 8)]
        for index, chunk in enumerate(chunks):
            left = len(chunks) - 1 - index
            if self.version == 1:
                identifier = 1 << 24 | node << 19 | (index > 0) << 18 | left << 10
            else:
                identifier = 2 << 27 | node << 13 | 1 << 7 | index % 8 << 2 | (index == 0) << 1 | (left == 0)
            yield can.Message(arbitration_id=identifier, data=chunk)

    def send(self, port, payload=b"", **options):
        for frame in self.frames(port, payload, **options):
            self.bus.send(frame)

    def receive(self):
        """The reply's source port, flags and payload."""
        stream = b""
        while True:
            frame = self.bus.recv(TIMEOUT)
            assert frame, "no reply"
            stream += frame.data
            if frame.arbitration_id >> 10 & 0xFF == 0 if self.version == 1 else frame.arbitration_id & 1:
                break
        header = int.from_bytes(stream[:4], "big")
        if self.version == 1:
            assert (header >> 14, int.from_bytes(stream[4:6], "big")) == (
                2 << 16 | 2 << 11 | 1 << 6 | 32,
                len(stream) - 6,
            )
            return header >> 8 & 0x3F, header & 0xFF, stream[6:]
        assert (frame.arbitration_id >> 13, header >> 12) == (2 << 14 | 1, 2 << 6 | 32)
        return header >> 6 & 0x3F, header & 0x3F, stream[4:]

    def ask(self, port, payload=b"", **options):
        self.send(port, payload, **options)
        reply_port, _, reply = self.receive()
        assert reply_port == port
        return reply
