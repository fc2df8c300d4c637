"""Running a testbed's boards as processes of their own, each with its own copy of the file."""

import contextlib
import re
import select
import socket
import subprocess

import pytest
from harness import BINARY, ROOT, TIMEOUT, Bench, wait_until

EXAMPLE = (ROOT / "config/testbed.toml").read_text()
POWERED = EXAMPLE.replace("csp_version = 1", "csp_version = 1, outputs_on = [0, 1, 2, 3]")
# A busy test machine can stall a process for longer than the usual second.
PATIENT = f'timeout = "{TIMEOUT} s"'


class Board(Bench):
    """A follower is ready only once its lead has invited it, so starting one does not wait."""

    def __init__(self, file, folder, *arguments, launcher=(), **options):
        self.file, self.folder, self.log, self.clients = file, folder, file.with_suffix(".log"), []
        with self.log.open("a") as log:
            command = [*launcher, BINARY, "run", file, "--dir", folder, *arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, bufsize=0, **options)

    def wait_until_ready(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], self.errors()
        self.ready = self.process.stdout.readline().decode()
        assert self.ready.startswith("ready"), self.errors()
        return self

    def peers(self):
        return self.json("status")["testbed"]["boards"]

    def events(self):
        return [event["text"] for event in self.json("events")]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Rig:
    def __init__(self, folder, text, settings=PATIENT, address=None):
        self.folder, self.boards = folder, {}
        self.address = address or free_address()
        self.names = re.findall(r"(?m)^\[boards\.(\w+)\]", text)
        text = re.sub(r"(?m)^\[testbed\]\n(.+\n)*", "", text)
        self.text = f'{text}\n[testbed]\naddress = "{self.address}"\n{settings}\n'
        for name in self.names:
            self.file(name).parent.mkdir(parents=True)
            self.file(name).write_text(self.text)

    def __getitem__(self, name):
        return self.boards[name]

    def file(self, name):
        return self.folder / name / "bench.toml"

    def start(self, name, *arguments, **options):
        if name in self.boards:
            self.boards[name].close()
        self.boards[name] = Board(self.file(name), self.folder / name / "run", "--as", name, *arguments, **options)
        return self.boards[name]

    def start_all(self, *leads_arguments, launchers=None):
        """Returns the lead, once all have joined."""
        for name in self.names:
            self.start(name, *leads_arguments * (name == self.names[0]), launcher=(launchers or {}).get(name, ()))
        for board in self.boards.values():
            board.wait_until_ready()
        self.wait_until_joined()
        return self.boards[self.names[0]]

    def wait_until_joined(self):
        lead = self.boards[self.names[0]]
        wait_until(lambda: all(peer["state"] == "connected" for peer in lead.peers().values()))

    def gather_ports(self, **homes):
        """Links followers' virtual ports into the lead's folder, where flight software looks for them."""
        for port, home in homes.items():
            (self.folder / self.names[0] / "run/ports" / port).symlink_to(self.folder / home / "run/ports" / port)

    def folders(self):
        return [self.folder / name / "run" for name in self.names]

    def stop(self):
        """Each board must stop cleanly, and must never have allocated in real time."""
        running = [board for board in self.boards.values() if board.process.poll() is None]
        for board in running:
            if (status := board.ctl("--json", "status")).returncode == 0:
                assert '"heap_calls":0' in status.stdout
        for board in running:
            assert board.stop() == 0, board.errors()

    def close(self):
        for board in self.boards.values():
            board.close()


@pytest.fixture
def rig(tmp_path):
    """Writes a testbed's file for each of its boards, and starts none yet."""
    with contextlib.ExitStack() as stack:
        rigs = []

        def rig(*arguments, **options):
            rigs.append(Rig(tmp_path / f"testbed{len(rigs)}", *arguments, **options))
            return stack.enter_context(contextlib.closing(rigs[-1]))

        yield rig
        for made in rigs:
            made.stop()


@contextlib.contextmanager
def flying(lead):
    """The demo's flight computer. The example's ports must have been gathered."""
    with subprocess.Popen([BINARY, "flight-computer", "--dir", lead.folder], stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def make_keys(folder, *names):
    """Runs the manual's own recipe."""
    recipe = re.search(r"(?s)```sh\n(mkdir keys.*?)```", (ROOT / "docs/testbed.md").read_text())[1]
    folder.mkdir(parents=True, exist_ok=True)
    script = recipe.replace("main power sensors", " ".join(names))
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return folder / "keys"
