"""An event loop that sleeps in bench time, as CircuitPython's `asyncio` does on a board."""

import asyncio
import contextlib
import selectors
from collections.abc import Iterator

from . import time

_IDLE_POLL_TIME = 0.01


class _Selector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not (ready := super().select(0)):
            time.sleep(_IDLE_POLL_TIME if timeout is None else max(timeout, 0))
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Selector())

    def time(self) -> float:
        return time.monotonic()


@contextlib.contextmanager
def on_bench_time() -> Iterator[None]:
    # `asyncio.run` takes the function from the module, and programs take it from the package.
    usual, names = asyncio.new_event_loop, [vars(asyncio), vars(asyncio.events)]
    for namespace in names:
        namespace["new_event_loop"] = _Loop
    try:
        yield
    finally:
        for namespace in names:
            namespace["new_event_loop"] = usual
