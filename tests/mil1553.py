"""A bus controller, written from docs/1553.md."""

import binascii
import struct

import can
from harness import TIMEOUT
from wire import read_slip, unescape

FROM_TERMINAL, BUS_B, BETWEEN_TERMINALS, BAD_PARITY = 1, 2, 4, 8


def command(terminal, transmits, subaddress, count):
    return terminal << 11 | transmits << 10 | subaddress << 5 | count % 32


class Controller:
    """On a serial port, or on a bus of python-can."""

    def __init__(self, port, flags=0, is_fd=False):
        self.port, self.flags, self.is_fd = port, flags, is_fd

    def send(self, *words, flags=0):
        burst = struct.pack(f">BB{len(words)}H", self.flags | flags, len(words), *words)
        burst += struct.pack(">H", binascii.crc_hqx(burst, 0xFFFF))
        if not isinstance(self.port, can.BusABC):
            self.port.write(b"\xc0" + burst.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0")
            return
        size = 63 if self.is_fd else 7
        for index, start in enumerate(range(0, len(burst), size)):
            data = bytes([index]) + burst[start : start + size]
            data = data.ljust(can.util.dlc2len(can.util.len2dlc(len(data))), b"\0")
            self.port.send(can.Message(arbitration_id=0x51F, is_extended_id=False, is_fd=self.is_fd, data=data))

    def receive(self):
        """The flags and the words."""
        if isinstance(self.port, can.BusABC):
            burst = b""
            while len(burst) < 2 or len(burst) < 4 + 2 * burst[1]:
                frame = self.port.recv(TIMEOUT)
                burst += frame.data[1:]
                assert (frame.arbitration_id, frame.is_fd) == (0x500 + (burst[2] >> 3), self.is_fd)
            burst = burst[: 4 + 2 * burst[1]]
        else:
            burst = unescape(read_slip(self.port))
        assert binascii.crc_hqx(burst, 0xFFFF) == 0
        return burst[0], list(struct.unpack(f">{burst[1]}H", burst[2:-2]))

    def ask(self, *words):
        self.send(*words)
        flags, reply = self.receive()
        assert flags == FROM_TERMINAL | self.flags
        return reply

    def loop_back(self, terminal):
        words = [0xC0DB, *range(1000, 1031)]
        assert self.ask(command(terminal, 0, 30, 32), *words) == [terminal << 11]
        assert self.ask(command(terminal, 1, 30, 32)) == [terminal << 11, *words]
