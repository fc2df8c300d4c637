"""How flight software waits: a sleep on a bench in real time, and the end of a turn in lockstep."""

import contextlib
import time
from pathlib import Path

from ._connection import Closing, Connection, Folder
from .errors import BenchStoppedError, FlatbridgeError


class Clock(Closing):
    """Joins the lockstep of the bench in `folder` if it has one, and returns with the first turn.

    Leaving a `with` block by an exception shows on the bench as a death.
    """

    def __init__(self, folder: Folder) -> None:
        path = Path(folder) / "lockstep.sock"
        # Without lockstep nothing else would show that no bench is running.
        Connection(path.with_name("control.sock"), timeout=None).close()
        self._turns = Connection(path, timeout=None) if path.exists() else None
        self._origin, self._nanoseconds = time.monotonic_ns(), 0
        self.slice = 0.01
        """Seconds from one turn to the next, unless it sleeps."""
        if self._turns is not None:
            self.slice = self._read_number(self._turns, "hello 1 ") / 1e9
            self._nanoseconds = self._read_number(self._turns, "go ")

    @property
    def is_lockstep(self) -> bool:
        return self._turns is not None

    @property
    def now(self) -> float:
        """Seconds: bench time in lockstep, and otherwise since this clock was made."""
        return self._now() / 1e9

    def _now(self) -> int:
        return self._nanoseconds if self.is_lockstep else time.monotonic_ns() - self._origin

    def sleep(self, seconds: float) -> None:
        """In lockstep, `sleep(0)` takes no time, and returns once all that was written has been answered."""
        self._sleep_until(self._now() + round(seconds * 1e9))

    def sleep_until(self, seconds: float) -> None:
        self._sleep_until(round(seconds * 1e9))

    def next_slice(self) -> None:
        """Waits for the next slice to begin."""
        if self._turns is None:
            time.sleep(self.slice - self.now % self.slice)
        else:
            self._end_turn(self._turns, "done")

    def _sleep_until(self, nanoseconds: int) -> None:
        if self._turns is None:
            time.sleep(max(nanoseconds - self._now(), 0) / 1e9)
        else:
            self._end_turn(self._turns, f"done {max(nanoseconds, 0)}")

    def _end_turn(self, turns: Connection, line: str) -> None:
        turns.send(line.encode() + b"\n")
        self._nanoseconds = self._read_number(turns, "go ")

    @staticmethod
    def _read_number(turns: Connection, words: str) -> int:
        line = turns.read_line()
        if not line.startswith(words):
            turns.close()
            raise FlatbridgeError("other flight software has joined" if line == "busy" else f"the bench said {line!r}")
        return int(line.removeprefix(words))

    def close(self) -> None:
        if self._turns is not None:
            with contextlib.suppress(BenchStoppedError, OSError):
                self._turns.send(b"leave\n")
            self._turns.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and self._turns is not None:
            self._turns.close()
        self.close()
