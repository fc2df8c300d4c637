"""Writes a model's class as a device file. Each entry goes on the line that declared it, so errors point there."""

import ast
import difflib
import hashlib
import inspect
import json
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import FunctionType
from typing import Any

from flatbridge.model import Declared, Model

PROTOCOL = 1
TABLES = ("device", "frame", "buffers", "modes", "failures", "registers")
SETTINGS = (*TABLES, "borrows", "writes")


def members(model: type[Model]) -> dict[str, Any]:
    return {name: value for base in reversed(model.__mro__[:-1]) for name, value in vars(base).items()}


def declarations(model: type[Model]) -> Iterator[tuple[str, Declared]]:
    for name, member in members(model).items():
        declared = vars(member).get("declared") if isinstance(member, FunctionType) else member
        if name == "boot" and isinstance(member, FunctionType) and declared is None:
            declared = Declared("messages", {"call": True}, member.__code__.co_firstlineno)
        if isinstance(declared, Declared):
            if name in vars(Model):
                raise TypeError(f"every model has `{name}` already; choose another name")
            yield name, declared


def toml_key(key: object) -> str:
    return str(key) if re.fullmatch(r"[\w-]+", str(key), re.ASCII) else json.dumps(str(key), ensure_ascii=False)


def toml(value: object) -> str:
    match value:
        case bool() | str():
            return json.dumps(value, ensure_ascii=False)
        case int() | float():
            return str(value)
        case bytes():
            return toml(value.hex(" "))
        case list() | tuple():
            return f"[{', '.join(map(toml, value))}]"
        case dict():
            pairs = (f"{toml_key(key)} = {toml(item)}" for key, item in value.items() if item is not None)
            return f"{{ {', '.join(pairs)} }}"
    raise TypeError(f"{value!r} cannot describe a device; use text, numbers, lists and dicts")


def assigned_names(source: bytes) -> Iterator[str]:
    """Those in `self.name = ...` and `self["name"] = ...`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name
            case ast.Subscript(value=ast.Name(id="self"), slice=ast.Constant(value=str(name)), ctx=ast.Store()):
                yield name


def written_names(model: type[Model], path: Path) -> set[str]:
    listed = members(model).get("writes", ())
    return {*([listed] if isinstance(listed, str) else listed), *chain(*map(assigned_names, own_sources(path)))}


def check_members(model: type[Model]) -> None:
    for name, member in members(model).items():
        near = difflib.get_close_matches(name, SETTINGS, 1, 0.85)
        if near and name not in SETTINGS and isinstance(member, dict | str | list):
            raise TypeError(f"`{name}` means nothing to the bridge; write `{near[0]}`, or call it `_{name}`")
        if name == "__slots__":
            raise TypeError("no checkpoint could keep attributes in `__slots__`; remove that line")
        if inspect.iscoroutinefunction(member) and (name == "boot" or "declared" in vars(member)):
            raise TypeError(f"`{name}` cannot be `async`; use a timer to wait")


def own_sources(path: Path) -> list[bytes]:
    """The model's file, and the modules beside it that it has imported."""
    files = {path}
    for module in list(sys.modules.values()):
        file = Path(vars(module).get("__file__") or "/") if inspect.ismodule(module) else Path("/")
        if file.suffix == ".py" and file.is_relative_to(path.parent) and "site-packages" not in file.parts:
            files.add(file)
    return [file.read_bytes() for file in sorted(files)]


def table_lines(model: type[Model], path: Path) -> dict[str, int]:
    lines = {}
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ClassDef) and node.name == model.__name__:
            lines["device"] = node.lineno
            for statement in node.body:
                if isinstance(statement, ast.Assign | ast.AnnAssign):
                    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                    lines[ast.unparse(target)] = statement.lineno
    return lines


def describe(model: type[Model], path: Path) -> str:
    check_members(model)
    lines, sources, known = table_lines(model, path), own_sources(path), members(model)
    tables = {name: known[name] for name in TABLES if isinstance(known.get(name), dict)}
    if model.__doc__:
        tables["device"] = {"summary": model.__doc__.strip().partition("\n")[0], **tables.get("device", {})}
    entries = [(lines.get(name, 1), f"{name} = {toml(table)}") for name, table in tables.items()]
    entries += [(it.line, f"{it.section}.{toml_key(name)} = {toml(it.value)}") for name, it in declarations(model)]
    program = {
        "protocol": PROTOCOL,
        "borrows": known.get("borrows"),
        "writes": sorted(written_names(model, path)),
        "digest": hashlib.sha256(b"\0".join(sources)).hexdigest()[:16],
    }
    entries.append((lines.get("borrows", sys.maxsize), f"program = {toml(program)}"))

    text: list[str] = []
    for line, entry in sorted(entries, key=lambda it: it[0]):
        text += [""] * (0 if line == sys.maxsize else line - 1 - len(text))
        text.append(entry)
    return "\n".join(text) + "\n"
