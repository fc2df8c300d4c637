"""Serving several benches from one simulation: who is in it, and how far it may advance."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from .errors import FlatbridgeError
from .mirror import Frame, Link, Mirror

_SILENCE_TIMEOUT = 2.0
"""Seconds of wall time after which a missing or silent bench is named."""


class World(Protocol):
    """A simulation with a body for each bench. Its times are nanoseconds since it started."""

    def check(self, first: Frame) -> None:
        """Raises unless the bench's signals fit the model."""

    def start(self, firsts: Sequence[Frame]) -> None:
        """Goes back to time zero, with one frame from each bench."""

    def push(self, frame: Frame, until: int) -> None:
        """Takes the bench's running totals, which its body is to have received by `until`."""

    def advance(self, until: int, commands: Sequence[Frame]) -> None:
        """Steps to `until`, and then applies the commands in these frames."""

    def truth(self, link: Link) -> Mapping[str, float]: ...

    def release(self, bench: str) -> None:
        """Lets a bench's body drift from now on."""


@dataclass
class _Member:
    frame: Frame
    """The newest."""
    heard_at: float
    origin: int = 0
    """The bench time at which the world started."""
    is_answered: bool = False

    @property
    def time(self) -> int:
        return self.frame.nanoseconds - self.origin


def _warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class SharedWorld:
    """Runs `world` for the named benches. It starts when all have joined, and afresh once all have ended.

    It never passes a bench that is in lockstep. Among benches in real time it follows the one that is furthest ahead,
    so that one late packet delays nobody else.
    """

    def __init__(self, mirror: Mirror, world: World, benches: Sequence[str]) -> None:
        self._mirror, self._world, self._benches = mirror, world, benches
        self._members: dict[str, _Member] = {}
        self._is_running = False
        self._now = self._ended = self._failed = 0
        self._joined_at = 0.0
        self._reported: set[str] = set()

    def serve(self, benches: int | None = None) -> int:
        """Serves until `benches` have ended, or for ever. Returns how many of them failed."""
        while benches is None or self._ended < benches:
            frame = self._mirror.receive(_SILENCE_TIMEOUT / 4)
            self._remove_ended()
            if frame is not None:
                self._take(frame)
            try:
                self._advance()
            except FlatbridgeError as error:
                self._abandon_run(str(error))
            self._report_absent()
        return self._failed

    def _in_order(self, condition: Callable[[_Member], bool] = lambda _: True) -> list[_Member]:
        """Members in the order of the command line, so that the order of their packets cannot change a run."""
        members = (self._members[name] for name in self._benches if name in self._members)
        return [member for member in members if condition(member)]

    def _take(self, frame: Frame) -> None:
        name = frame.link.bench
        member = self._members.get(name)
        if member is None or member.frame.link is not frame.link:
            self._join(frame)
            return
        member.frame, member.heard_at, member.is_answered = frame, time.monotonic(), False
        self._reported.discard(name)
        if self._is_running:
            self._world.push(frame, member.time)

    def _join(self, first: Frame) -> None:
        name = first.link.bench
        try:
            if name not in self._benches:
                raise FlatbridgeError(
                    f"this world is for {', '.join(self._benches)}; "
                    "change `name` under [bench], or name the bench on this adapter's command line"
                )
            self._world.check(first)
        except FlatbridgeError as error:
            _warn(f"error: giving up on bench {name!r}: {error}")
            self._drop(first.link)
            return
        if self._is_running:
            self._abandon_run(
                f"bench {name!r} has restarted or has a twin, and cannot join a world that is at "
                f"{self._now / 1e9:.3f} s; a new world starts once all of {', '.join(self._benches)} have started anew"
            )
        elif name in self._members:
            _warn(f"error: a second bench {name!r} takes the place of the first; if both are meant, rename one")
            self._drop(self._members[name].frame.link)
        print(f"bench {name!r} joins from {first.link.address[0]} at {first.time:.3f} s", flush=True)
        self._joined_at = time.monotonic()
        self._members[name] = _Member(first, self._joined_at)
        self._reported.clear()

    def _drop(self, link: Link) -> None:
        link.has_ended = True
        self._ended += 1
        self._failed += 1

    def _abandon_run(self, reason: str) -> None:
        _warn(f"error: giving up on the run of {', '.join(self._members)}: {reason}")
        for member in self._members.values():
            self._drop(member.frame.link)
        self._members.clear()
        self._is_running = False

    def _remove_ended(self) -> None:
        for member in self._in_order(lambda member: member.frame.link.has_ended):
            name = member.frame.link.bench
            del self._members[name]
            self._ended += 1
            if self._is_running:
                self._world.release(name)
                self._is_running = bool(self._members)
            sequel = "; its body drifts on until the others end" if self._is_running else ""
            print(f"bench {name!r} has ended at {member.frame.time:.3f} s{sequel}", flush=True)

    def _start(self) -> None:
        for member in self._members.values():
            member.origin = member.frame.nanoseconds
        self._world.start([member.frame for member in self._in_order()])
        self._is_running, self._now = True, 0

    def _advance(self) -> None:
        if not self._is_running:
            if len(self._members) < len(self._benches):
                return
            self._start()
        in_lockstep = self._in_order(lambda member: member.frame.is_lockstep)
        in_real_time = self._in_order(lambda member: not member.frame.is_lockstep)
        if any(member.is_answered for member in in_lockstep):
            return
        limits = [member.time for member in in_lockstep]
        if in_real_time:
            limits.append(max(member.time for member in in_real_time))
        self._now = max(self._now, min(limits))
        due = self._in_order(lambda m: not m.is_answered and (m.time <= self._now or not m.frame.is_lockstep))
        if due:
            self._world.advance(self._now, [member.frame for member in due])
        for member in due:
            self._mirror.answer(member.frame, self._world.truth(member.frame.link))
            member.is_answered, member.heard_at = True, time.monotonic()

    def _report_absent(self) -> None:
        for name in self._benches:
            if name not in self._reported and (absence := self._absence(name)):
                self._reported.add(name)
                _warn(f"warning: {absence}")

    def _absence(self, name: str) -> str | None:
        long_ago, member = time.monotonic() - _SILENCE_TIMEOUT, self._members.get(name)
        if member is None and self._members and not self._is_running and self._joined_at < long_ago:
            return (
                f"waiting for bench {name!r} to join; "
                f'start it with --host {self._mirror.address}, and name = "{name}" under [bench]'
            )
        if member is not None and member.is_answered and member.heard_at < long_ago:
            effect = "the world waits for it" if member.frame.is_lockstep else "its body drifts"
            return (
                f"bench {name!r} has been silent since {member.frame.time:.3f} s, and {effect}; "
                "resume it if it is paused, or start all benches anew if it has died"
            )
        return None
