"""Host simulators as processes, and a bad network to put in front of them."""

import heapq
import math
import random
import select
import socket
import subprocess
import sys
import threading
import time

from harness import BINARY, ROOT, TIMEOUT, read_until

EXAMPLES = ROOT / "host/examples"
ANY_PORT = "127.0.0.1:0"


class Host:
    def __init__(self, *command):
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
        self.address = read_until(self.process.stdout, b"\n").decode().split()[-1]

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def python_host(*arguments, address=ANY_PORT):
    return [sys.executable, *arguments, "--listen", address]


def flight_computer(bench):
    return subprocess.Popen([BINARY, "flight-computer", "--dir", bench.folder], stdout=subprocess.DEVNULL)


def tumble(bench):
    return math.degrees(math.hypot(*bench.json("get", "plant.rate").values()))


def udp_socket():
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 0))
    udp.settimeout(TIMEOUT)
    return udp, f"127.0.0.1:{udp.getsockname()[1]}"


class Relay(threading.Thread):
    """A UDP relay that, in each direction, drops a fifth of the datagrams, duplicates a tenth and reorders a fifth."""

    def __init__(self, host_address):
        super().__init__()
        self.socket, self.address = udp_socket()
        self.host, self.is_open = ("127.0.0.1", int(host_address.split(":")[1])), True
        self.start()

    def run(self):
        chance, held, bridge = random.Random(1), [], None
        while self.is_open:
            if select.select([self.socket], [], [], 0.002)[0]:
                datagram, sender = self.socket.recvfrom(65536)
                bridge = bridge if sender == self.host else sender
                for _ in range(0 if chance.random() < 0.2 else 1 + (chance.random() < 0.1)):
                    due = time.monotonic() + 0.025 * (chance.random() < 0.2)
                    heapq.heappush(held, (due, datagram, bridge if sender == self.host else self.host))
            while held and held[0][0] <= time.monotonic():
                self.socket.sendto(*heapq.heappop(held)[1:])

    def close(self):
        self.is_open = False
        self.join()
        self.socket.close()
