"""Running a simulator for each bridge that calls."""

import argparse
import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from .errors import FlatbridgeError
from .mirror import Frame, Link, Mirror

_log = logging.getLogger("flatbridge")


class Simulator(Protocol):
    """The plant of one bench. It is made from that bench's first frame. If it has a `close`, that is called."""

    def step(self, frame: Frame) -> Mapping[str, float]:
        """Advances to the frame's time, and returns signals by name. It gets the first frame too."""


def serve(mirror: Mirror, make: Callable[[Frame], Simulator], benches: int | None = None) -> int:
    """Serves bridges until `benches` of them have ended, or for ever. Returns how many of them failed.

    A simulator that raises is logged, and its bench is no longer answered. The other benches go on.
    """
    simulators: dict[Link, Simulator | None] = {}
    ended = failed = 0
    try:
        while benches is None or ended < benches:
            if (frame := mirror.receive()) is not None:
                try:
                    simulator = simulators.setdefault(frame.link, None) or make(frame)
                    simulators[frame.link] = simulator
                    mirror.answer(frame, simulator.step(frame))
                except Exception as error:
                    is_unforeseen = not isinstance(error, FlatbridgeError)
                    _log.error("error: giving up on bench %r: %s", frame.link.bench, error, exc_info=is_unforeseen)
                    frame.link.has_ended = True
                    failed += 1
            for link in [link for link in simulators if link.has_ended]:
                _close(simulators.pop(link))
                ended += 1
    finally:
        for remaining in simulators.values():
            _close(remaining)
    return failed


def _close(simulator: Simulator | None) -> None:
    if close := getattr(simulator, "close", None):
        close()


def named(name: str, values: Iterable[float], parts: str = "xyz") -> dict[str, float]:
    """A vector as signals: `named("plant.rate", [1, 2, 3])` has `plant.rate.x` and so on."""
    return {f"{name}.{part}": float(value) for part, value in zip(parts, values, strict=True)}


def inertia_of(frame: Frame) -> list[list[float]]:
    return [[frame["plant.inertia." + "".join(sorted(row + column))] for column in "xyz"] for row in "xyz"]


def arguments(description: str | None) -> argparse.ArgumentParser:
    """The options that every host program has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--listen", default="127.0.0.1:5555", metavar="ADDRESS", help="default: %(default)s")
    parser.add_argument("--benches", type=int, metavar="N", help="exit once this many benches have ended")
    return parser


def main(options: argparse.Namespace, make: Callable[[Frame], Simulator]) -> None:
    """Serves as a program does: with a `ready` line, and with errors as messages."""

    def announce_and_make(frame: Frame) -> Simulator:
        print(f"bench {frame.link.bench!r} joins from {frame.link.address[0]} at {frame.time:.3f} s", flush=True)
        return make(frame)

    try:
        with Mirror(options.listen) as mirror:
            print(f"ready: listening at {mirror.address}", flush=True)
            if serve(mirror, announce_and_make, options.benches):
                sys.exit(1)
    except FlatbridgeError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass
