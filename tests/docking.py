"""Flying the docking example, and reading what its benches recorded."""

import contextlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import TIMEOUT, Bench
from hosts import EXAMPLES, Host, python_host
from recordings import joined, messages

DOCKING = EXAMPLES / "docking"
FLIGHT_TIMEOUT = 4 * TIMEOUT


def mujoco_host(model=DOCKING / "docking.xml", benches=("servicer", "client")):
    """An adapter that exits after one run."""
    return Host(*python_host("-m", "flatbridge.mujoco", model, *benches, "--benches", len(benches)))


def example_bench(craft, folder, host):
    """Starts the example's own bench file, from a copy in `folder`, since the harness writes a log beside it."""
    file = folder / f"{craft}.toml"
    file.write_text((DOCKING / file.name).read_text().replace('"devices/', f'"{DOCKING}/devices/'))
    return Bench(file, folder / craft, "--host", host.address, "--speed", "max")


class Recording:
    def __init__(self, folder):
        # Sorted by topic, since the bench may take writes to two ports at one instant in either order.
        kept = (message for message in messages(folder) if message[0] not in ("/tape", "/timing"))
        self.messages = joined(kept)

    def topic(self, name):
        return [(time, content) for topic, time, content in self.messages if topic == name]

    def series(self, name, parts=()):
        """A signal's samples, or with `parts` a row for each sample of a vector."""
        unit, _, signal = name.partition(".")
        samples = [content for _, content in self.topic(f"/signals/{unit}")]
        return np.array([[one[f"{signal}.{part}"] for part in parts] if parts else one[signal] for one in samples])

    def times(self):
        return np.array([time for time, _ in self.topic("/signals/plant")])


@dataclass
class Flight:
    servicer_status: int
    client_status: int
    servicer_log: str
    servicer_folder: Path
    client_folder: Path


def fly(servicer, host, folder, *servicer_options):
    """Flies to the end. `servicer` is a started bench of `host`; the client's bench starts in `folder`."""

    def flight_software(craft, bench, *options):
        command = [sys.executable, DOCKING / f"{craft}.py", bench.folder, *options]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        client = stack.enter_context(contextlib.closing(example_bench("client", folder, host)))
        programs = flight_software("servicer", servicer, *servicer_options), flight_software("client", client)
        servicer_log, _ = (program.communicate(timeout=FLIGHT_TIMEOUT)[0] for program in programs)
        for bench in (servicer, client):
            assert bench.process.wait(TIMEOUT) == 0, bench.errors()
        assert host.process.wait(TIMEOUT) == 0
    return Flight(*(program.returncode for program in programs), servicer_log, servicer.folder, client.folder)


def fly_example(folder, *servicer_options):
    with (
        contextlib.closing(mujoco_host()) as host,
        contextlib.closing(example_bench("servicer", folder, host)) as bench,
    ):
        return fly(bench, host, folder, *servicer_options)
