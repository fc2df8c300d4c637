"""Runs a CircuitPython program, unmodified, as the flight software of a bench."""

import argparse
import os
import runpy
import sys
import tomllib
from pathlib import Path

from ..control import wait_for_bench
from ..errors import BenchStoppedError, FlatbridgeError
from . import _session, attach


def _parse_pin(text: str) -> tuple[str, str]:
    name, equals, other = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"`{text}` is not NAME=OTHER, like RF_RST=RADIO_RESET, or NAME= for no wire")
    return name, other


def _read_pins(path: str) -> dict[str, str]:
    try:
        pins = tomllib.loads(Path(path).read_text())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path}: {error}") from None
    if wrong := [name for name, other in pins.items() if not isinstance(other, str)]:
        raise argparse.ArgumentTypeError(f'{path}: `{wrong[0]}` must be text, like RF_RST = "RADIO_RESET"')
    return pins


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m flatbridge.circuitpython", description=__doc__)
    parser.add_argument("--dir", default=os.environ.get("DIR"), help="the bench's run folder; $DIR unless given")
    parser.add_argument("--pins", type=_read_pins, default={}, metavar="FILE", help="TOML with more names for `board`")
    parser.add_argument("--pin", type=_parse_pin, action="append", default=[], metavar="NAME=OTHER", help="one more")
    parser.add_argument("program", type=Path, help="such as code.py; `lib` beside it is searched too")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the program's `sys.argv`")
    options = parser.parse_args()
    if not options.dir:
        parser.error("name the bench's run folder with --dir")
    if not options.program.is_file():
        parser.error(f"there is no file {options.program}")
    return options


def _run_until_it_ends(program: Path) -> None:
    """Runs it again after each reset, with its pins released and the modules beside it forgotten."""
    folder, loaded = program.resolve().parent, set(sys.modules)
    sys.path[:0] = [str(folder), str(folder / "lib")]
    while True:
        try:
            runpy.run_path(str(program), run_name="__main__")
            return
        except _session.Reset:
            _session.current().reset()
            for name in sys.modules.keys() - loaded:
                file = getattr(sys.modules[name], "__file__", None)
                if file and Path(file).is_relative_to(folder) and "site-packages" not in file:
                    del sys.modules[name]


def main() -> int:
    options = _parse_arguments()
    sys.argv = [str(options.program), *options.arguments]
    # The run ends with a signal, which must not cost the log its last lines.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    is_running = False
    try:
        wait_for_bench(options.dir)
        with attach(options.dir, options.pins | dict(options.pin)):
            _session.current().timeline.exits_with_bench = is_running = True
            _run_until_it_ends(options.program)
    except FlatbridgeError as error:
        if not is_running:
            print(f"error: {error}", file=sys.stderr)
            return 2
        if not isinstance(error, BenchStoppedError):
            raise
    return 0


if __name__ == "__main__":
    sys.exit(main())
