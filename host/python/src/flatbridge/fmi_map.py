"""The file that says which signal each variable of an FMU stands for. docs/host.md describes it."""

import codecs
import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .errors import FlatbridgeError

FORMAT = 1
LARGEST_FILE = 1 << 20
_SECTIONS = ["start", "inputs", "outputs"]


@dataclass(frozen=True)
class Binding:
    """The variable is `scale` times the signals, of which an array has several, or times their rate of change."""

    variable: str
    signals: tuple[str, ...]
    scale: float = 1.0
    is_rate: bool = False


@dataclass(frozen=True)
class NameMap:
    start: list[Binding]
    inputs: list[Binding]
    outputs: list[Binding]
    constants: dict[str, list[float]]
    """Start values that are numbers and not signals."""


def _advice(name: str, known: Iterable[str]) -> str:
    names = list(known)
    near = difflib.get_close_matches(name, names, n=1)
    return f"did you mean `{near[0]}`?" if near else f"use one of: {', '.join(names[:24])}"


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value)


class _Reader:
    def __init__(self, path: Path, sizes: Mapping[str, int]) -> None:
        self._path, self._sizes = path, sizes
        try:
            with path.open("rb") as file:
                data = file.read(LARGEST_FILE + 1)
        except OSError as error:
            raise FlatbridgeError(f"cannot read {path}: {error.strerror}") from error
        self._text = re.sub("\r\n?", "\n", _decode(data))
        if len(data) > LARGEST_FILE:
            self._refuse("", "it is larger than 1 MiB", "is this the map?")

    def _refuse(self, key: str, cause: str, fix: str) -> NoReturn:
        found = re.search(rf"^[ \t\[\"']*{re.escape(key)}[\"' \t]*[=\]]", self._text, re.MULTILINE | re.IGNORECASE)
        line = self._text.count("\n", 0, found.start()) + 1 if found else 1
        message = "".join(c if c.isprintable() else "?" for c in f"{self._path}:{line}: {cause}; {fix}")
        raise FlatbridgeError(message)

    def _tables(self) -> dict[str, Any]:
        try:
            return {key.lower(): value for key, value in tomllib.loads(self._text).items()}
        except (ValueError, RecursionError) as error:
            raise FlatbridgeError(f'{self._path}: {error}; write lines like variable = "signal"') from error

    def read_constants(self) -> dict[str, list[float]]:
        start = self._tables().get("start")
        entries = self._entries(start if isinstance(start, dict) else {})
        lists = {name: it if isinstance(it, list) else [it] for name, it in entries if name in self._sizes}
        return {name: items for name, items in lists.items() if items and all(map(_is_number, items))}

    def read(self) -> NameMap:
        tables = self._tables()
        if tables.pop("format", FORMAT) != FORMAT:
            self._refuse("format", f"this release reads only format {FORMAT}", "upgrade flatbridge")
        for name, table in tables.items():
            if name not in _SECTIONS or not isinstance(table, dict):
                self._refuse(name, f"`{name}` is not a table of the map", _advice(name, _SECTIONS))
        if not tables.get("outputs"):
            self._refuse("outputs", "nothing comes out of the FMU", "add an [outputs] table")

        names = NameMap([], [], [], {})
        for section, bindings in zip(_SECTIONS, [names.start, names.inputs, names.outputs], strict=True):
            for variable, written in self._entries(tables.get(section, {})):
                items = written if isinstance(written, list) else [written]
                if section == "start" and all(map(_is_number, items)):
                    names.constants[self._variable(variable, len(items))] = items
                else:
                    bindings.append(self._binding(variable, written, allows_rate=section == "inputs"))
        return names

    def _entries(self, table: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
        """TOML reads an unquoted `body.rate` as a table within a table."""
        for key, value in table.items():
            name = prefix + key
            if isinstance(value, dict) and any(known.startswith(name + ".") for known in self._sizes):
                yield from self._entries(value, name + ".")
            else:
                yield name, value

    def _variable(self, name: str, count: int) -> str:
        if name not in self._sizes:
            self._refuse(name, f"the FMU has no numeric variable `{name}`", _advice(name, self._sizes))
        if count != self._sizes[name]:
            self._refuse(name, f"`{name}` has {self._sizes[name]} values, not {count}", "give a list of that many")
        return name

    def _binding(self, variable: str, written: Any, allows_rate: bool) -> Binding:
        table = written if isinstance(written, dict) else {"signal": written}
        options, keys = {key.lower(): value for key, value in table.items()}, ["signal", "scale"]
        keys += ["rate"] * allows_rate
        signals, scale, is_rate = options.get("signal"), options.get("scale", 1), options.get("rate", False)
        signals = signals if isinstance(signals, list) else [signals]
        self._variable(variable, len(signals))
        for key in options.keys() - keys:
            self._refuse(variable, f"`{key}` means nothing here", _advice(key, keys))
        if not all(isinstance(signal, str) and signal.strip() for signal in signals):
            self._refuse(variable, f"`{variable}` names no signal", f'write it like {variable} = "plant.rate.x"')
        if not _is_number(scale) or scale == 0 or not isinstance(is_rate, bool):
            self._refuse(variable, "`scale` or `rate` is wrong", "use a number other than 0, and true or false")
        return Binding(variable, tuple(signal.strip().lower() for signal in signals), scale, is_rate)


def read(path: Path, sizes: Mapping[str, int]) -> NameMap:
    """`sizes` has the FMU's variables, and how many values each holds."""
    return _Reader(path, sizes).read()


def read_constants(path: Path, variables: Iterable[str]) -> dict[str, list[float]]:
    """The numbers that the map starts these variables with. The sizes of others may depend on them."""
    return _Reader(path, dict.fromkeys(variables, 1)).read_constants()
