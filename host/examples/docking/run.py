"""Flies the docking example: MuJoCo, two benches and their flight software, all in lockstep."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CRAFT = ("servicer", "client")
EXIT_TIMEOUT = 10


class Processes(contextlib.ExitStack):
    """Ends whatever it has started, however the flight ends."""

    def start(self, *command: str | Path, stdout: int | None = None) -> "subprocess.Popen[bytes]":
        process = self.enter_context(subprocess.Popen(command, stdout=stdout))
        self.callback(process.terminate)
        return process

    def start_server(self, name: str, *command: str | Path) -> tuple["subprocess.Popen[bytes]", str]:
        """Also returns the last word of its `ready` line."""
        process = self.start(*command, stdout=subprocess.PIPE)
        if process.stdout is None or not (line := process.stdout.readline().decode()).startswith("ready"):
            sys.exit(f"error: {name} did not start")
        return process, line.split()[-1]


def join_navigation_board(processes: Processes, program: str, folder: Path) -> None:
    """The flight software looks for all of its ports in one folder, so the IMU's are linked there."""
    arguments = ("--as", "navigation", "--dir", folder / "navigation")
    processes.start_server("the navigation board", program, "run", HERE / "servicer.toml", *arguments)
    for port in ("imu_a", "imu_b"):
        link = folder / "servicer/ports" / port
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../navigation/ports/{port}")
        processes.callback(link.unlink)


def fly(program: str, folder: Path, speed: str, is_split: bool, servicer_options: list[str]) -> bool:
    with Processes() as processes:
        adapter = (sys.executable, "-m", "flatbridge.mujoco", HERE / "docking.xml", *CRAFT)
        _, address = processes.start_server("the MuJoCo adapter", *adapter, "--listen", "127.0.0.1:0")
        benches = []
        for craft in CRAFT:
            arguments = ("--dir", folder / craft, "--host", address, "--speed", speed)
            part = ("--as", "main") if is_split and craft == "servicer" else ()
            benches.append(processes.start_server(craft, program, "run", HERE / f"{craft}.toml", *arguments, *part)[0])
        if is_split:
            join_navigation_board(processes, program, folder)
        flights = [
            processes.start(sys.executable, HERE / "servicer.py", folder / "servicer", *servicer_options),
            processes.start(sys.executable, HERE / "client.py", folder / "client"),
        ]
        # Flight software that dies before it has joined would leave the other one waiting for ever.
        while all(flight.poll() is None for flight in flights):
            with contextlib.suppress(subprocess.TimeoutExpired):
                flights[0].wait(0.1)
        try:
            statuses = [process.wait(EXIT_TIMEOUT) for process in flights + benches]
        except subprocess.TimeoutExpired:
            sys.exit("error: one flight program ended early")
        return not any(statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a run folder for each bench")
    parser.add_argument("--speed", default="max", help="times real time; default: %(default)s")
    parser.add_argument("--no-recovery", action="store_true", help="the servicer never changes to the backup bus")
    parser.add_argument("--split", action="store_true", help="the servicer is a testbed of two boards")
    options = parser.parse_args()
    if (program := shutil.which(os.environ.get("FLATBRIDGE", "flatbridge"))) is None:
        sys.exit("error: the flatbridge program is not on PATH; install it, or set FLATBRIDGE to where it is")
    with contextlib.suppress(KeyboardInterrupt):
        if fly(program, options.folder, options.speed, options.split, ["--no-recovery"] * options.no_recovery):
            return
    sys.exit(1)


if __name__ == "__main__":
    main()
