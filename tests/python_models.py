"""What the tests of models in Python share."""

import binascii
import textwrap

from harness import wait_until

IMPORTS = "import os, struct, time\nfrom flatbridge.model import *\n"


def write_model(folder, body):
    """The class's body begins on line 4."""
    text = f"{IMPORTS}class Unit(Model):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
    (folder / "unit.py").write_text(text)
    return folder / "unit.py"


def bench_text(kind="uart", lines=""):
    return f'[ports.bus]\nkind = "{kind}"\n[units.u]\nmodel = "../unit.py"\nport = "bus"\n{lines}\n'


def ask(port, line):
    port.write(f"{line}\n".encode())
    return port.readline().strip().decode()


def events(bench):
    return [event["text"] for event in bench.json("events") if event["kind"] == "model"]


def failure(bench):
    return wait_until(lambda: events(bench))[0].removeprefix("the model of u has failed, and is dead: ")


def tell_camera(port, body):
    counted = len(body).to_bytes(2) + body
    port.write(b"\xaa\x55" + counted + binascii.crc_hqx(counted, 0xFFFF).to_bytes(2))


def ask_camera(port, body):
    """The reply's body, or None if its checksum is wrong."""
    tell_camera(port, body)
    head = port.read(4)
    rest = port.read(int.from_bytes(head[2:]) + 2)
    return rest[:-2] if binascii.crc_hqx(head[2:] + rest, 0xFFFF) == 0 else None
