"""The program's time.

Bench time stands still while the program runs, so a loop that polls a chip or the clock would never end. Each such call
therefore costs a fixed time, and the bench catches up once the program is a millisecond ahead. Runs still repeat.
"""

import contextlib
from collections.abc import Iterator

from ..bench import Bench
from ..clock import Clock
from ..errors import BenchStoppedError

CALL_TIME = 20e-6
"""Seconds that reading the clock, using a pin or starting a transfer takes."""
_MAX_LEAD_NS = 1_000_000


class Timeline:
    def __init__(self, source: Bench | Clock) -> None:
        self._source = source
        self.is_lockstep = isinstance(source, Clock) and source.is_lockstep
        self._is_wall_clock = isinstance(source, Clock) and not source.is_lockstep
        self._own_ns = self._bench_ns = round(1e9 * source.now) if isinstance(source, Clock) else 0
        self._commands_seen = -1
        self.exits_with_bench = False
        """Whether the bench's end raises `SystemExit`, which a program's `except Exception` does not catch."""

    def now_ns(self) -> int:
        self.spend(CALL_TIME)
        if self._is_wall_clock and isinstance(self._source, Clock):
            return round(self._source.now * 1e9)
        if isinstance(self._source, Bench) and self._source.commands_sent != self._commands_seen:
            # The test may have let time pass itself. Learning of that later would make a driver's timeout run out.
            passed = round(self._source.status()["time"] * 1e9) - self._bench_ns
            self._bench_ns, self._own_ns = self._bench_ns + passed, self._own_ns + passed
            self._commands_seen = self._source.commands_sent
        return self._own_ns

    def spend(self, seconds: float) -> None:
        """The program is busy for that long. By the wall clock it has been already."""
        if not self._is_wall_clock:
            self._own_ns += round(seconds * 1e9)
            if self._own_ns - self._bench_ns >= _MAX_LEAD_NS:
                self._catch_up()

    def sleep(self, seconds: float) -> None:
        if self._is_wall_clock and isinstance(self._source, Clock):
            self._source.sleep(seconds)
        elif seconds > 0:
            self._own_ns += round(seconds * 1e9)
            self._catch_up()
        else:
            self.spend(CALL_TIME)

    def settle(self) -> None:
        """In lockstep, returns once all that was written to a UART has been answered."""
        if self.is_lockstep:
            self._catch_up()

    def _catch_up(self) -> None:
        with self._watching_for_the_end():
            if isinstance(self._source, Clock):
                self._source.sleep_until(self._own_ns / 1e9)
                now = self._source.now
            else:
                now = self._source.wait(f"{(self._own_ns - self._bench_ns) / 1e9:.9f} s")
                self._commands_seen = self._source.commands_sent
        self._bench_ns = self._own_ns = round(now * 1e9)

    @contextlib.contextmanager
    def _watching_for_the_end(self) -> Iterator[None]:
        try:
            yield
        except BenchStoppedError:
            if self.exits_with_bench:
                raise SystemExit(0) from None
            raise
