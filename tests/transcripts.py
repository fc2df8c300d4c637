"""Plays fixed steps on a paused bench, so that two builds can be compared byte for byte."""

import json

from harness import TIMEOUT
from mcap.reader import make_reader

from flatbridge import Control, Spi


class Player:
    """A step is `write PORT HEX` to a UART, `can PORT SLCAN_FRAME`, `pci PORT HEX`, or a command of the shell."""

    def __init__(self, bench):
        self.bench, self.control = bench, bench.keep(Control(bench.folder, TIMEOUT))
        self.clients = {}

    def play(self, step):
        """Returns the step's reply, if it has one."""
        match step.split(" ", 2):
            case ["write", port, data]:
                self.write(port, bytes.fromhex(data))
            case ["can", port, frame]:
                self.write(port, frame.encode() + b"\r")
            case ["pci", port, request]:
                if port not in self.clients:
                    self.clients[port] = self.bench.keep(Spi(self.bench.folder, port, TIMEOUT))
                # The reply comes with the next transfer.
                self.clients[port].transfer(bytes.fromhex(request))
                return self.clients[port].transfer(bytes(80)).hex()
            case _:
                return self.control.command(step)
        return None

    def write(self, port, data):
        if port not in self.clients:
            self.clients[port] = self.bench.open(port)
            self.wait_for_a_pass()
        self.clients[port].write(data)
        self.wait_for_a_pass()

    def wait_for_a_pass(self):
        """A paused bench reads every terminal on each pass of its loop, and answers a command in the course of one."""
        for _ in range(3):
            self.control.status()


def recorded(path, *prefixes):
    """For each topic with such a prefix, its messages as (nanoseconds, content), in the order of time."""
    topics = {}
    with path.open("rb") as file:
        for _, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            if channel.topic.startswith(prefixes):
                topics.setdefault(channel.topic, []).append((message.log_time, json.loads(message.data)))
    return topics


def differences(stored, now, path=""):
    """Where `now` departs from `stored`. It may have more keys, since later builds add signals and fields."""
    if isinstance(stored, dict) and isinstance(now, dict):
        for key, value in stored.items():
            yield from differences(value, now.get(key, "(missing)"), f"{path} {key}")
    elif isinstance(stored, list | tuple) and isinstance(now, list | tuple):
        for index, pair in enumerate(zip(stored, now, strict=False)):
            yield from differences(*pair, f"{path}[{index}]")
        if len(stored) != len(now):
            yield f"{path}: {len(stored)} items were stored, and there are {len(now)}"
    elif stored != now:
        yield f"{path}: {stored!r} was stored, and it is {now!r}"
