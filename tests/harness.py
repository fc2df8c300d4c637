"""Runs the flatbridge binary as a user would."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

import can
import serial

BINARY = os.environ["FLATBRIDGE"]
ROOT = Path(__file__).resolve().parents[1]
CUBESAT = (ROOT / "config/cubesat.toml").read_text()
POWERED_CUBESAT = CUBESAT.replace("# outputs_on", "outputs_on")

# Seconds that any wait may take. It is generous, since only a failing test reaches it.
TIMEOUT = int(os.environ.get("FLATBRIDGE_TIMEOUT", "30"))


def flatbridge(*arguments, timeout=TIMEOUT, **options):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def read_until(file, ending):
    """Reads from anything with a descriptor, up to and including `ending`."""
    data = b""
    while not data.endswith(ending):
        assert select.select([file], [], [], TIMEOUT)[0], f"no {ending!r} in {data!r}"
        byte = os.read(file.fileno(), 1)
        assert byte, f"it ended before {ending!r}: {data!r}"
        data += byte
    return data


class Bench:
    def __init__(self, file, folder, *arguments, launcher=(BINARY,), **options):
        self.file, self.folder = file, folder
        self.log = file.with_suffix(".log")
        self.clients = []
        with self.log.open("a") as log:
            command = [*launcher, "run", file, "--dir", folder, *arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **options)
        self.ready = self.process.stdout.readline().decode()
        assert self.ready.startswith("ready"), self.errors()

    def errors(self):
        return self.log.read_text()

    def ctl(self, *words):
        return flatbridge("ctl", "--dir", self.folder, *words)

    def json(self, *words):
        result = self.ctl("--json", *words)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def get(self, name):
        return self.json("get", name)[name]

    def time(self):
        return self.json("status")["time"]

    def let_pass(self, seconds):
        until = self.time() + seconds
        wait_until(lambda: self.time() >= until)

    def booted(self):
        wait_until(lambda: all(unit["state"] != "booting" for unit in self.json("units").values()))
        return self

    def path(self, port):
        return str(self.folder / "ports" / port)

    def counters(self, port):
        return self.json("ports")[port]

    def keep(self, client):
        self.clients.append(client)
        return client

    def serial(self, port, baud=115200):
        return self.keep(serial.Serial(self.path(port), baud, timeout=TIMEOUT))

    def open(self, port):
        """Opens a port with none of the flushing and setting up that pyserial does."""
        return self.keep(os.fdopen(os.open(self.path(port), os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0))

    def can(self, port):
        return self.keep(can.Bus(interface="slcan", channel=self.path(port), bitrate=1000000, sleep_after_open=0))

    def socket(self, path):
        """Connects to a socket in the run folder, however long the folder's name is."""
        client, folder = self.keep(socket.socket(socket.AF_UNIX)), os.open(self.folder, os.O_PATH)
        client.settimeout(TIMEOUT)
        client.connect(f"/proc/self/fd/{folder}/{path}")
        os.close(folder)
        return client

    def stream(self, *words):
        command = [BINARY, "ctl", "--dir", self.folder, *words]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def freeze(self, seconds):
        with self.frozen():
            time.sleep(seconds)

    def close_clients(self):
        while self.clients:
            client = self.clients.pop()
            client.shutdown() if isinstance(client, can.BusABC) else client.close()

    def stop(self, how=signal.SIGTERM):
        self.close_clients()
        self.process.send_signal(how)
        return self.process.wait(TIMEOUT)

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.close_clients()
