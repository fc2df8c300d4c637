"""The host's end of the mirror. docs/mirror.md specifies the protocol."""

import contextlib
import math
import select
import socket
import struct
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._connection import Closing
from .errors import FlatbridgeError

MOST_LINKS = 256
_MAGIC = b"FBM\x01"
_HEADER = struct.Struct("<4sBBHIIQQQQ")
_VALUES, _TRUTH, _ASK, _LIST, _END = range(1, 6)
_AWAITS_ANSWER = 1
_MAX_DATAGRAMS_PER_DRAIN = 4096


class _Header(NamedTuple):
    magic: bytes
    kind: int
    flags: int
    value_count: int
    list_id: int
    session: int
    sequence: int
    echo: int
    time: int
    until: int


@dataclass(eq=False)
class Link:
    """One run of one bridge. A bridge that restarts gets a new link."""

    address: Any
    bench: str = ""
    outs: dict[str, str] = field(default_factory=dict)
    """The signals that it sends, with their units."""
    ins: dict[str, str] = field(default_factory=dict)
    """The signals that it wants."""
    has_ended: bool = False

    _list_id: int | None = None
    _newest: int = 0
    _sent: int = 0
    _answered: int = 0
    _answer: bytes = b""


@dataclass(frozen=True)
class Frame:
    """A bench's signals at one instant."""

    link: Link
    nanoseconds: int
    """The bench time."""
    values: dict[str, float]
    is_lockstep: bool
    _header: _Header = field(repr=False)

    @property
    def time(self) -> float:
        return self.nanoseconds / 1e9

    @property
    def period(self) -> float:
        """How long it is until the next frame, to within a tick."""
        return (self._header.until - self.nanoseconds) / 1e9

    def __getitem__(self, name: str) -> float:
        if name not in self.values:
            raise FlatbridgeError(f"bench {self.link.bench!r} does not send `{name}`; add it to `out` under [host]")
        return self.values[name]

    def vector(self, name: str, parts: str = "xyz") -> list[float]:
        return [self[f"{name}.{part}"] for part in parts]

    def optional_vector(self, name: str) -> list[float]:
        """Like `vector`, but zero if the bench does not send it."""
        return [self.values.get(f"{name}.{part}", 0.0) for part in "xyz"]


def split_address(text: str) -> tuple[str, int]:
    name, _, port = text.rpartition(":")
    if not name or not port.isdecimal() or int(port) > 0xFFFF:
        raise FlatbridgeError(f"{text!r} is no address; write one like 127.0.0.1:5555")
    return name.strip("[]"), int(port)


class Mirror(Closing):
    """Listens at `address` for any number of bridges. It copes with loss, duplicates, reordering and restarts."""

    def __init__(self, address: str = "127.0.0.1:5555") -> None:
        name, port = split_address(address)
        self._socket = socket.socket(socket.AF_INET6 if ":" in name else socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.bind((name, port))
        except OSError as error:
            self._socket.close()
            raise FlatbridgeError(f"cannot listen at {address}: {error.strerror}") from error
        self._socket.setblocking(False)
        self._links: dict[tuple[Any, int], Link] = {}
        self._pending: dict[Link, tuple[_Header, bytes]] = {}
        self.address = f"{address.rpartition(':')[0]}:{self._socket.getsockname()[1]}"
        """Where it listens, with the port filled in if that was 0."""

    def receive(self, timeout: float | None = None) -> Frame | None:
        """The newest frame of the bridge that has waited longest. A slow host skips frames.

        Returns None if the time runs out, or if a link has just ended.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            has_news = self._drain()
            if self._pending:
                return self._unpack(next(iter(self._pending)))
            remaining = deadline - time.monotonic()
            if has_news or remaining <= 0:
                return None
            select.select([self._socket], [], [], min(remaining, 60))

    def answer(self, frame: Frame, values: Mapping[str, float], idle_until: float = 0) -> None:
        """Sends the signals that the bench wants, out of `values`.

        With `idle_until`, a bench time, the host does not count as quiet before then and gives up its turns.
        """
        link = frame.link
        if missing := [name for name in link.ins if name not in values]:
            wanted = f"bench {link.bench!r} wants {', '.join(missing)}"
            raise FlatbridgeError(f"{wanted}, which this host does not give; change `in` under [host]")
        link._sent += 1
        header = frame._header._replace(
            kind=_TRUTH,
            flags=0,
            value_count=len(link.ins),
            sequence=link._sent,
            echo=frame._header.sequence,
            until=min(round(idle_until * 1e9), 2**64 - 1),
        )
        link._answered = header.echo
        link._answer = _HEADER.pack(*header) + struct.pack(f"<{len(link.ins)}d", *(values[name] for name in link.ins))
        self._send(link, link._answer)

    def close(self) -> None:
        self._socket.close()

    def _send(self, link: Link, datagram: bytes) -> None:
        # The protocol copes with loss, so a failed send counts as a lost datagram.
        with contextlib.suppress(OSError):
            self._socket.sendto(datagram, link.address)

    def _unpack(self, link: Link) -> Frame:
        header, body = self._pending.pop(link)
        values = dict(zip(link.outs, struct.unpack(f"<{len(link.outs)}d", body), strict=True))
        return Frame(link, header.time, values, bool(header.flags & _AWAITS_ANSWER), header)

    def _drain(self) -> bool:
        """Reads the datagrams that are waiting, and returns whether a link has ended."""
        has_ended = False
        for _ in range(_MAX_DATAGRAMS_PER_DRAIN):
            try:
                datagram, address = self._socket.recvfrom(65536)
            except BlockingIOError:
                break
            except ConnectionError:
                # Windows reports here that an earlier answer found nobody.
                continue
            if len(datagram) < _HEADER.size or not datagram.startswith(_MAGIC):
                continue
            header, body = _Header(*_HEADER.unpack_from(datagram)), datagram[_HEADER.size :]
            link = self._link(address, header.session)
            if link.has_ended:
                continue
            if header.kind == _VALUES:
                self._take_values(link, header, body)
            elif header.kind == _LIST:
                self._take_list(link, header, body)
            elif header.kind == _END:
                self._end(link)
                has_ended = True
        return has_ended

    def _link(self, address: Any, session: int) -> Link:
        """The links are kept in the order last heard, so that those of dead bridges make room."""
        link = self._links[address, session] = self._links.pop((address, session), Link(address))
        if len(self._links) > MOST_LINKS:
            self._end(self._links.pop(next(iter(self._links))))
        return link

    def _end(self, link: Link) -> None:
        link.has_ended = True
        self._pending.pop(link, None)

    def _take_values(self, link: Link, header: _Header, body: bytes) -> None:
        if header.list_id != link._list_id:
            self._send(link, _HEADER.pack(*header._replace(kind=_ASK, flags=0, value_count=0)))
        elif header.sequence > link._newest and len(body) == 8 * len(link.outs):
            link._newest = header.sequence
            self._pending[link] = header, body
        elif header.sequence == link._answered and header.flags & _AWAITS_ANSWER:
            self._send(link, link._answer)

    def _take_list(self, link: Link, header: _Header, body: bytes) -> None:
        title, _, signals = body.partition(b"\n")
        if link._list_id is not None or zlib.crc32(signals) != header.list_id:
            return
        link.bench, link._list_id = title.decode(errors="replace").removeprefix("bench "), header.list_id
        for line in signals.decode(errors="replace").splitlines():
            direction, _, rest = line.partition(" ")
            name, _, unit = rest.partition(" ")
            if direction in ("out", "in"):
                (link.outs if direction == "out" else link.ins)[name] = unit
