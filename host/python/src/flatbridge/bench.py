"""A bench that this program starts and ends, paced as `flatbridge test` would."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from ._connection import Folder
from .control import Control
from .errors import CheckError, FlatbridgeError

_JOIN_TIMEOUT = 10.0
_EXIT_TIMEOUT = 2.0
_LOG_TAIL_LINES = 5


def _find_program() -> str:
    if found := shutil.which(os.environ.get("FLATBRIDGE", "flatbridge")):
        return str(Path(found).absolute())
    raise FlatbridgeError("the flatbridge program is not on PATH; install it, or set FLATBRIDGE to where it is")


def _last_lines(log: Path) -> str:
    return "".join(f"\n  | {line}" for line in log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:])


def _is_group_running(group: int) -> bool:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, its_group, *_ = stat.read_bytes().rpartition(b")")[2].split()
            if state != b"Z" and int(its_group) == group:
                return True
    return False


class Bench(Control):
    """Runs the bench `file` in `folder`, and the shell command `flight` with `$DIR` set to that folder.

    On a desk, time stands still but for `wait`, `expect` and the like, which go at full speed and in lockstep with
    the flight software. With real ports, or with `real_time`, it goes by the wall clock.

    `allow` names what `conclude` is to accept, as a scenario's `allow` line does. With `copy_memories` the run works on
    a copy of each unit's `file`.
    """

    def __init__(
        self,
        file: Folder,
        folder: Folder,
        *,
        flight: str | None = None,
        flies_when_wired: bool = False,
        seed: int | None = None,
        board: str | None = None,
        real_time: bool = False,
        cwd: Folder | None = None,
        allow: str | Iterable[str] = (),
        copy_memories: bool = False,
    ) -> None:
        self.folder, self._program = Path(folder).absolute(), _find_program()
        self._flight: subprocess.Popen[bytes] | None = None
        arguments = [str(Path(file).absolute()), *(["--board", board] if board else [])]
        checked = subprocess.run(
            [self._program, "check", "--json", *arguments], capture_output=True, text=True, check=False
        )
        if checked.returncode != 0:
            raise FlatbridgeError(checked.stderr.strip())
        facts = json.loads(checked.stdout)
        self._allowed = (allow if isinstance(allow, str) else " ".join(allow)).lower().replace(",", " ").split()
        self._has_flight = bool(flight)
        flight = None if facts["flight_is_wired"] and not flies_when_wired else flight
        self.seed: int = facts["seed"] if seed is None else seed
        self.is_real_time: bool = real_time or facts["needs_real_time"]
        if not self.is_real_time:
            arguments += ["--paused", "--speed", "max", *(["--lockstep", "flight"] if flight else [])]
        arguments += ["--copy-memories"] * copy_memories + ["--outlive-flight"] * ("flight-exit" in self._allowed)

        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as undo:
            self._start_bridge([*arguments, "--seed", str(self.seed), "--dir", str(self.folder)], undo)
            super().__init__(self.folder)
            undo.callback(super().close)
            if flight:
                under_exec = [self._program, "exec", "--dir", str(self.folder), "--"] if facts.get("needs_exec") else []
                self._start_flight([*under_exec, "sh", "-c", flight], cwd, undo)
            self._undo = undo.pop_all()

    def _start_bridge(self, arguments: list[str], undo: contextlib.ExitStack) -> None:
        with (self.folder / "bridge.log").open("w") as log:
            bridge = undo.enter_context(
                subprocess.Popen([self._program, "run", *arguments], stdout=subprocess.PIPE, stderr=log)
            )
        undo.callback(bridge.terminate)
        if bridge.stdout is None or not bridge.stdout.readline().startswith(b"ready"):
            raise FlatbridgeError(f"the bench did not start{_last_lines(self.folder / 'bridge.log')}")

    def _start_flight(self, command: list[str], cwd: Folder | None, undo: contextlib.ExitStack) -> None:
        # Makes `flatbridge` in the command the same program as the bench, and changes no other lookup.
        link = self.folder / "bin" / "flatbridge"
        if ":" in str(link):  # PATH has no way to hold a colon.
            link = Path(undo.enter_context(tempfile.TemporaryDirectory())) / "flatbridge"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(self._program)
        environment = os.environ | {"DIR": str(self.folder), "PATH": f"{link.parent}:{os.environ.get('PATH', '')}"}
        with (self.folder / "flight.log").open("w") as log:
            self._flight = subprocess.Popen(
                command,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        undo.callback(self._end_flight, self._flight)
        deadline = time.monotonic() + _JOIN_TIMEOUT
        while self.status()["waiting_for"] in ("board", "flight"):
            if failure := self.flight_failure():
                raise FlatbridgeError(failure)
            if time.monotonic() > deadline:
                raise FlatbridgeError(
                    "the flight software has not joined the lockstep; if it cannot, use real_time=True"
                )
            time.sleep(0.005)

    @staticmethod
    def _end_flight(flight: "subprocess.Popen[bytes]") -> None:
        for how in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(flight.pid, how)
                flight.wait(_EXIT_TIMEOUT)

    def port(self, name: str) -> str:
        """The path of a virtual port."""
        return str(self.folder / "ports" / name)

    def flight_failure(self, patience: float = 0) -> str | None:
        """What has become of the flight software, if it has failed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._flight is not None and (status := self._flight.wait(patience)):
                return f"the flight software exited with status {status}{_last_lines(self.folder / 'flight.log')}"
        return None

    def conclude(self) -> list[str]:
        """Raises unless the run passes as a scenario would. Returns the notes that a pass must be read with."""
        __tracebackhide__ = True
        if failure := self.flight_failure():
            raise CheckError(failure, is_usage=False)
        # In lockstep the bench itself knows when the flight software left.
        flight = self._flight if self.is_real_time else None
        notes = []
        if flight is not None and flight.returncode == 0 and not _is_group_running(flight.pid):
            what = "the flight software ended before the test"
            if "flight-exit" not in self._allowed:
                cause = f"{what}; if the test expects that, allow `flight-exit`"
                raise CheckError(cause + _last_lines(self.folder / "flight.log"), is_usage=False)
            notes.append(f"{what}, which `flight-exit` allows")
        return self.judge_run(self._has_flight, self._allowed) + notes

    def close(self) -> None:
        self._undo.close()
