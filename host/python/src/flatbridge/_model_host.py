"""Runs one model for the bridge, over the socket that is its standard input. docs/model-protocol.md has the packets."""

import copy
import inspect
import json
import math
import os
import select
import socket
import struct
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random
from types import ModuleType
from typing import Any

from flatbridge._model_description import SETTINGS, declarations, describe, members, written_names
from flatbridge._model_state import restore, save
from flatbridge.model import Model

REPLY, SET, TIMER, KEEP, UNMODELLED, REBOOT, FAIL = range(1, 8)
ACTION = struct.Struct("<BHH")
NUMBER = struct.Struct("<d")
CALL = struct.Struct("<IHQ")
MAX_ANSWER_LEN = 16384
MAX_REPLIES = 64
MAX_PACKET_LEN = 1 << 18


def action(code: int, index: int = 0, data: bytes = b"") -> bytes:
    return ACTION.pack(code, index, len(data)) + data


def from_number(entry: dict[str, Any], number: float) -> Any:
    match entry["type"]:
        case "integer":
            return int(number)
        case "flag":
            return number != 0
        case "word":
            return entry["words"][int(number)]
    return number


def to_number(signal: dict[str, Any], value: Any) -> float:
    name = signal["name"]
    if not signal["writable"]:
        raise AttributeError(f"`{name}` is computed, so it cannot be written")
    if signal["type"] == "word":
        if value not in signal["words"]:
            raise ValueError(f"`{name}` cannot be {value!r}; use one of {', '.join(signal['words'])}")
        return float(signal["words"].index(value))
    if isinstance(value, str) or not math.isfinite(value):
        wanted = "True or False" if signal["type"] == "flag" else "a finite number"
        raise ValueError(f"`{name}` cannot be {value!r}; use {wanted}")
    return float(value)


class Handler:
    def __init__(self, entry: dict[str, Any], method: Callable[..., Any], signals: int) -> None:
        self.entry, self.method, self.name = entry, method, entry["name"]
        self.numbers = struct.Struct(f"<{signals}d{'dHH' * len(entry['fields'])}H")
        places = {field["name"]: (signals + 3 * nth, field) for nth, field in enumerate(entry["fields"])}
        wanted = list(inspect.signature(method).parameters.values())[1:]
        self.wants_frame = "frame" not in places and any(it.name == "frame" for it in wanted)
        for it in wanted:
            if it.name not in (*places, "frame") and it.default is it.empty and it.kind != it.VAR_KEYWORD:
                known = ", ".join([*places, "frame"])
                raise TypeError(
                    f"`{self.name}` takes `{it.name}`, which is no field of its request; there are: {known}"
                )
        takes_all = any(it.kind == it.VAR_KEYWORD for it in wanted)
        self.fields = [place for name, place in places.items() if takes_all or any(it.name == name for it in wanted)]

    def arguments(self, numbers: tuple[Any, ...], frame: bytes) -> dict[str, Any]:
        arguments: dict[str, Any] = {"frame": frame} if self.wants_frame else {}
        for place, field in self.fields:
            number, start, length = numbers[place : place + 3]
            match field["type"]:
                case "bytes":
                    value: Any = frame[start : start + length]
                case "text":
                    value = frame[start : start + length].rstrip(b"\0").decode(errors="replace")
                case _:
                    value = from_number(field, number)
            arguments[field["name"]] = value
        return arguments

    def replies(self, returned: Any) -> Iterator[bytes]:
        """The bytes for each frame. A generator's come as it runs, so that each has the signals of its moment."""
        room = self.entry["room"]
        if returned is None:
            returned = [b""] if self.entry["replies"] and room is None else []
        is_many = isinstance(returned, list | tuple | Iterator)
        items: Iterable[Any] = returned if is_many else [returned]
        for count, item in enumerate(items, 1):
            try:
                data = item.encode() if isinstance(item, str) else memoryview(item).tobytes()
            except TypeError:
                raise TypeError(
                    f"`{self.name}` gave a {type(item).__name__}; return bytes, or a list of them"
                ) from None
            if not self.entry["replies"] or (data and room is None):
                raise ValueError(f'`{self.name}` gave bytes, but has no field for them; add "data: bytes" to its reply')
            if len(data) > (room or 0):
                raise ValueError(f"`{self.name}` gave {len(data)} bytes, and its frame has room for {room}")
            if count > MAX_REPLIES:
                raise ValueError(f"`{self.name}` gave more than {MAX_REPLIES} frames at once; send them from a timer")
            yield data


class Host:
    def __init__(self, model: type[Model], start: dict[str, Any], writes: set[str]) -> None:
        self.writes = writes
        self.seed = f"{start['seed']} {start['unit']}"
        self.signals: list[dict[str, Any]] = start["signals"]
        self.places: dict[str, int | range] = {signal["name"]: place for place, signal in enumerate(self.signals)}
        self.places |= {name: range(first, first + count) for name, (first, count) in start["vectors"].items()}
        methods = members(model)
        self.handlers = [Handler(it, methods[it["name"]], len(self.signals)) for it in start["handlers"]]
        self.timers = {it["name"]: place for place, it in enumerate(start["handlers"]) if it["timer"]}

        self.time, self.serial = 0.0, 0
        self.values: tuple[float, ...] | None = None
        self.written: dict[int, float] = {}
        self.actions: list[bytes] = []
        self.rng: Random | None = None
        self.model = self.instantiate(model, start["params"])
        self.initial = save(self.model)
        self.state: bytes | None = b""

    def instantiate(self, model: type[Model], params: dict[str, Any]) -> Model:
        def constant(name: str, value: Any) -> property:
            def refuse(_: Model, __: Any) -> None:
                raise AttributeError(f"`{name}` is a parameter, so it cannot be written; use a signal")

            whole = int(value) if isinstance(value, float) and value.is_integer() else value
            return property(lambda _: whole, refuse)

        def signal(name: str) -> property:
            return property(lambda _: self.get(name), lambda _, value: self.set(name, value))

        spellings = {name.lower(): name for name, it in declarations(model) if it.section == "params"}
        attributes = {spellings.get(name, name): constant(name, value) for name, value in params.items()}
        attributes |= {name: signal(name) for name in self.places}
        for name, attribute in attributes.items():
            if name not in vars(Model):
                setattr(model, name, attribute)
        model._link = self
        instance = model.__new__(model)
        # A list in the class would be shared with every state that the unit has ever had.
        for name, member in members(model).items():
            if isinstance(member, list | dict | set | bytearray | deque) and name[0] != "_" and name not in SETTINGS:
                vars(instance)[name] = copy.deepcopy(member)
        model.__init__(instance)
        return instance

    def find(self, name: str) -> tuple[int | range, tuple[float, ...]]:
        if self.values is None:
            raise RuntimeError(f"the signal `{name}` has no value in `__init__`; use `boot`")
        if name not in self.places:
            raise KeyError(f"there is no signal `{name}`")
        return self.places[name], self.values

    def get(self, name: str) -> Any:
        place, values = self.find(name)
        if isinstance(place, range):
            return tuple(from_number(self.signals[part], self.written.get(part, values[part])) for part in place)
        return from_number(self.signals[place], self.written.get(place, values[place]))

    def set(self, name: str, value: Any) -> None:
        place, _ = self.find(name)
        for part, item in zip(place, value, strict=True) if isinstance(place, range) else [(place, value)]:
            self.written[part] = to_number(self.signals[part], item)
        if name not in self.writes and name.rpartition(".")[0] not in self.writes:
            raise AttributeError(f"a loss of power would not reset `{name}`; add `writes = [{name!r}]` to the class")

    def act(self, code: int, index: int = 0, data: bytes = b"") -> None:
        if self.values is None:
            raise RuntimeError("the unit is not running in `__init__`; use `boot`")
        self.actions.append(action(code, index, data))

    def set_timer(self, name: str, seconds: float) -> None:
        if name not in self.timers:
            raise TypeError(f"`{name}` is no timer; put @timer() before it")
        self.act(TIMER, self.timers[name], NUMBER.pack(seconds))

    def random(self) -> Random:
        self.rng = self.rng or Random(f"{self.seed} {self.serial}")
        return self.rng

    def unmodelled(self, what: str) -> None:
        self.act(UNMODELLED, 0, what[:48].encode())

    def reboot(self) -> None:
        self.act(REBOOT)

    def publish(self) -> None:
        if self.written and self.values is not None:
            values = list(self.values)
            for place, number in self.written.items():
                values[place] = number
                self.act(SET, place, NUMBER.pack(number))
            self.values, self.written = tuple(values), {}

    def answer(self, call: bytes) -> bytes:
        self.serial, index, nanoseconds = CALL.unpack_from(call)
        handler = self.handlers[index]
        numbers = self.values = handler.numbers.unpack_from(call, CALL.size)
        start = CALL.size + handler.numbers.size
        frame, state = call[start : start + numbers[-1]], call[start + numbers[-1] :]
        self.time, self.written, self.actions, self.rng = nanoseconds / 1e9, {}, [], None

        if state != self.state:
            restore(self.model, state, self.initial)
        # After an exception the attributes are in no known state.
        self.state = None
        for data in handler.replies(handler.method(self.model, **handler.arguments(numbers, frame))):
            self.publish()
            self.act(REPLY, 0, data)
        self.publish()
        if (saved := save(self.model)) != (state or self.initial):
            self.act(KEEP, 0, state := saved)
        answer = b"".join(self.actions)
        if 4 + len(answer) > MAX_ANSWER_LEN:
            raise ValueError(f"`{handler.name}` gave over {MAX_ANSWER_LEN} bytes at once; send them from a timer")
        self.state = state
        return answer


def report(error: BaseException, path: Path) -> str:
    """Prints the traceback without this package's frames. Returns its last place in the user's code, and the cause."""
    details = traceback.TracebackException.from_exception(error)
    details.stack[:] = [it for it in details.stack if not it.filename.startswith("<")]
    print("".join(details.format()), end="", file=sys.stderr)
    places = [it for it in details.stack if Path(it.filename).parent == path.parent]
    place = f"{Path(places[-1].filename).name}:{places[-1].lineno}" if places else path.name
    return f"{place}: {type(error).__name__}: {error}"


def load(path: Path) -> type[Model]:
    sys.path.insert(0, str(path.parent))
    module = sys.modules["__model__"] = ModuleType("__model__")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    own = {it for it in vars(module).values() if isinstance(it, type) and issubclass(it, Model)}
    leaves = [it for it in own - {Model} if it.__module__ == "__model__" and not own & set(it.__subclasses__())]
    if len(leaves) != 1:
        raise TypeError(f"this file has {len(leaves)} subclasses of flatbridge.model.Model; give it exactly one")
    return leaves[0]


def exit_with_bridge(bridge: socket.socket) -> None:
    """A handler that never returns must not outlive a bridge that was killed."""
    poller = select.poll()
    poller.register(bridge, 0)
    poller.poll()
    os._exit(0)


def main(file: str) -> None:
    path, bridge = Path(file).absolute(), socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=exit_with_bridge, args=[bridge], daemon=True).start()
    buffer = memoryview(bytearray(MAX_PACKET_LEN))

    def receive() -> bytes:
        return bytes(buffer[: bridge.recv_into(buffer)]) or sys.exit()

    try:
        model = load(path)
        bridge.send(describe(model, path).encode())
        writes = written_names(model, path)
        host = Host(model, json.loads(receive()), writes)
    except Exception as error:
        report(error, path)
        sys.exit(1)
    bridge.send(bytes(4))
    while True:
        call = receive()
        try:
            answer = host.answer(call)
        except (Exception, SystemExit) as error:
            answer = action(FAIL, 0, report(error, path)[:160].encode(errors="replace"))
        bridge.send(call[:4] + answer)
