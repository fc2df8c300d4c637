"""Loads the bridge's own copy of the modules that run a model, and then runs the model."""

import os
import sys

# A file in the bench's folder must not hide the standard library from the imports below.
sys.path = [entry for entry in sys.path if entry]


def main() -> None:
    import importlib.util
    import json
    import types

    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"a model needs Python 3.11 or later, and {sys.executable} is older; set FLATBRIDGE_PYTHON")
    if importlib.util.find_spec("flatbridge") is None:
        sys.modules["flatbridge"] = types.ModuleType("flatbridge")
    for name, text in json.loads(os.environ.pop("FLATBRIDGE_MODULES")):
        module = sys.modules[f"flatbridge.{name}"] = types.ModuleType(f"flatbridge.{name}")
        exec(compile(text, f"<flatbridge.{name}>", "exec"), vars(module))
    module.main(sys.argv[1])


main()
