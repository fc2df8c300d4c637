"""A model's attributes as the bytes that the bridge keeps. Only plain data is allowed, so a checkpoint runs no code."""

import io
import numbers
import pickle
from collections import deque
from typing import Any

MAX_LEN = 8192
TYPES = {("builtins", "float"): float, ("builtins", "int"): int, ("collections", "deque"): deque}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle asks about everything but None, numbers, text, bytes, and the built-in containers."""
        if type(value) is deque or any(value is allowed for allowed in TYPES.values()):
            return NotImplemented
        if type(value).__module__ == "numpy" and isinstance(value, numbers.Real):
            plain = int(value) if isinstance(value, numbers.Integral) else float(value)
            return type(plain), (plain,)
        raise TypeError(type(value).__name__)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in TYPES:
            raise pickle.UnpicklingError(f"a model's state cannot hold {module}.{name}")
        return TYPES[module, name]


def _dump(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file, 5).dump(value)
    return file.getvalue()


def save(model: object) -> bytes:
    state = {name: value for name, value in vars(model).items() if name[0] != "_"}
    try:
        if len(saved := _dump(state)) <= MAX_LEN:
            return saved
    except TypeError:
        pass
    raise _explain(state)


def _explain(state: dict[str, object]) -> Exception:
    sizes = {}
    for name, value in state.items():
        try:
            sizes[name] = len(_dump(value))
        except TypeError as kind:
            return TypeError(f"`{name}` holds a {kind}, which no checkpoint can; use plain data, or call it `_{name}`")
    name = max(sizes, key=sizes.__getitem__)
    return ValueError(f"with `{name}` the state is over {MAX_LEN} bytes; if that never changes, call it `_{name}`")


def restore(model: object, saved: bytes, initial: bytes) -> None:
    """An attribute that `saved` lacks is as in `initial`, since an edited model may have gained one."""
    attributes = vars(model)
    for name in [name for name in attributes if name[0] != "_"]:
        del attributes[name]
    for state in filter(None, (initial, saved)):
        attributes.update(_Unpickler(io.BytesIO(state)).load())
