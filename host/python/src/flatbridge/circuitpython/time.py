"""CircuitPython's `time`, by the bench's clock. For any other thread, and outside a session, it is the host's."""

import calendar
import threading
import time as _host
from typing import Any

from ._session import Session
from ._timeline import Timeline

_EPOCH = 946_684_800
"""A board whose clock was never set starts on 1 January 2000."""


def _timeline() -> Timeline | None:
    session = Session.active
    return session.timeline if session is not None and session.thread is threading.current_thread() else None


def sleep(seconds: float) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    (_timeline() or _host).sleep(seconds)


def monotonic_ns() -> int:
    return timeline.now_ns() if (timeline := _timeline()) else _host.monotonic_ns()


def monotonic() -> float:
    return monotonic_ns() / 1e9


def time() -> float:
    """Whole seconds, as on a board."""
    return _EPOCH + timeline.now_ns() // 10**9 if (timeline := _timeline()) else _host.time()


def localtime(seconds: float | None = None) -> _host.struct_time:
    """A board has no time zone."""
    return _host.gmtime(time() if seconds is None else seconds) if _timeline() else _host.localtime(seconds)


def mktime(moment: _host.struct_time) -> float:
    return calendar.timegm(moment) if _timeline() else _host.mktime(moment)


def __getattr__(name: str) -> Any:
    return getattr(_host, name)
