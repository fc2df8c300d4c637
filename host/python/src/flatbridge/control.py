"""The bench's commands, as the shell takes them."""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ._connection import Closing, Connection, Folder
from .errors import BenchStoppedError, CheckError, CommandError

Value = float | bool | str
Span = float | str
"""Seconds, or text with a unit, as in "500 ms"."""

_MAX_HEX_BYTES = 1900
"""More would not fit in a command."""


def _spans(**spans: Span | None) -> str:
    return "".join(f" {word.rstrip('_')} {span}" for word, span in spans.items() if span is not None)


def _count_sent(report: dict[str, Any]) -> int:
    return 0 if "stopped" in report else int(report["bytes"])


def wait_for_bench(folder: Folder, timeout: float = 10) -> None:
    """Returns once a bench answers in `folder`, for a client that was started at the same time as the bench."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            with Control(folder, timeout) as control:
                control.command("ports")
            return
        except (BenchStoppedError, TimeoutError) as error:
            if time.monotonic() >= deadline:
                raise BenchStoppedError(
                    f"no bench answered in {folder} within {timeout:g} s; is it running?"
                ) from error
            time.sleep(0.05)


class Control(Closing):
    """A client of the bench in the run folder `folder`. Each call returns what `ctl --json` prints."""

    def __init__(self, folder: Folder, timeout: float | None = None) -> None:
        self._path, self._timeout = Path(folder) / "control.sock", timeout
        self._connection: Connection | None = Connection(self._path, timeout)
        self.commands_sent = 0

    def command(self, line: str) -> Any:
        """Runs a command to its end, and returns its last result."""
        results = list(self.stream(line))
        return results[-1] if results else None

    def stream(self, line: str) -> Iterator[Any]:
        """Yields the results of a command such as `watch` or `dump`. Other calls may be made meanwhile."""
        if not line.strip() or not line.isprintable():
            raise CommandError(f"a command is one line of text, and {line!r} is not", is_usage=True)
        connection, self._connection = self._connection or Connection(self._path, self._timeout), None
        message: dict[str, Any] = {}
        self.commands_sent += 1
        try:
            connection.send(line.encode() + b"\n")
            while "data" in (message := json.loads(connection.read_line())):
                yield message["data"]
        finally:
            # Hanging up is what ends a command that is still going.
            if "done" in message and self._connection is None:
                self._connection = connection
            else:
                connection.close()
        if "error" in message:
            raise CommandError(message["error"], message["usage"])

    def signals(self, *patterns: str, reported: bool = False) -> dict[str, Any]:
        """All signals that match, read at one instant."""
        return dict(self.command(" ".join(["get", *patterns, *["--reported"] * reported])))

    def get(self, name: str, reported: bool = False) -> Any:
        """One signal's value, or a list of them for a vector."""
        values = list(self.signals(name, reported=reported).values())
        return values[0] if len(values) == 1 else values

    def set(self, name: str, value: Value) -> None:
        """A number is in SI units; text may have its own, as in "5 deg/s"."""
        self.command(f"set {name} {value}")

    def send(self, buffer: str, content: bytes | bytearray | os.PathLike[str]) -> int:
        """Puts bytes, or the file at a `Path`, in a buffer such as "radio.uplink". Returns how many, which is 0 if a
        fault has kept a packet from its radio.

        A file, and so more than 1,900 bytes, can be sent only by the user that the bench runs as.
        """
        if isinstance(content, os.PathLike):
            return _count_sent(self.command(f'send {buffer} "@{Path(content).absolute()}"'))
        if len(content) <= _MAX_HEX_BYTES:
            return _count_sent(self.command(f"send {buffer} {content.hex()}"))
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            return self.send(buffer, Path(file.name))

    def status(self) -> dict[str, Any]:
        return dict(self.command("status"))

    def swap(self, unit: str, mode: str, sync: bool = False) -> dict[str, Any]:
        return dict(self.command(f"swap {unit} {mode}" + " sync" * sync))

    def add_fault(self, fault: str) -> int:
        """Takes the fault as `fault add` does, and returns its id."""
        return int(self.command(f"fault add {fault}")["id"])

    def clear_fault(self, fault: int | None = None) -> None:
        """Clears one, or all."""
        self.command(f"fault clear {'all' if fault is None else fault}")

    def save(self, name: str) -> Path:
        return Path(self.command(f"save {name}")["file"])

    def restore(self, name: str, force: bool = False) -> float:
        return self._time_command(f'restore "{name}"', force)

    def wait(self, span: Span) -> float:
        """Lets bench time pass, and returns the time."""
        __tracebackhide__ = True
        return float(self._check(f"wait {span}")["time"])

    def expect(self, condition: str, within: Span | None = None, for_: Span | None = None) -> float:
        """Returns the bench time at which the condition was met."""
        __tracebackhide__ = True
        return float(self._check(f"expect {condition}{_spans(within=within, for_=for_)}")["time"])

    def always(self, condition: str, for_: Span | None = None) -> None:
        """Without `for_` this and `never` return at once, and stand until `end_checks`."""
        __tracebackhide__ = True
        self._check(f"always {condition}{_spans(for_=for_)}")

    def never(self, condition: str, for_: Span | None = None) -> None:
        __tracebackhide__ = True
        self._check(f"never {condition}{_spans(for_=for_)}")

    def end_checks(self) -> None:
        """Raises if a standing check has failed, or if the run has missed its timing budget."""
        __tracebackhide__ = True
        self._check("checks end")

    def judge_run(self, flight: bool = False, allow: Iterable[str] = ()) -> list[str]:
        """As `end_checks`, but also raises if a fault never fired, or a port, the host or the `flight` was missing.

        Returns the notes that a pass must be read with.
        """
        __tracebackhide__ = True
        return list(self._check(f"checks final allow={','.join(allow)}" + " flight" * flight)["notes"])

    def _check(self, line: str) -> Any:
        __tracebackhide__ = True
        try:
            return self.command(line)
        except CommandError as error:
            if not str(error).startswith(("a check has failed", "the timing budget", "the run does not pass")):
                raise
            raise CheckError(str(error), is_usage=False) from None

    def pause(self, force: bool = False) -> float:
        """This and the next three return the bench time."""
        return self._time_command("pause", force)

    def resume(self) -> float:
        return self._time_command("resume", force=False)

    def step(self, ticks: int = 1, force: bool = False) -> float:
        return self._time_command(f"step {ticks}", force)

    def speed(self, factor: float | str, force: bool = False) -> float:
        return self._time_command(f"speed {factor}", force)

    def _time_command(self, line: str, force: bool) -> float:
        return float(self.command(line + " --force" * force)["time"])

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
