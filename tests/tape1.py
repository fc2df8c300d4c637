"""Reads the tape of a format 1 recording without flatbridge, to tell which kinds of entry it holds.

The tape is postcard's encoding of the types below. A dict is an enum, a tuple a struct, and a list a sequence.
"""

import base64
import io

from transcripts import recorded

VARINT, BYTE, F64 = "varint", 1, 8


def option(kind):
    return {"None": (), "Some": kind}


def plain(*names):
    return dict.fromkeys(names, ())


DURATION = (VARINT, VARINT)
PIECE = {"Bytes": [BYTE], "Can": (VARINT, BYTE, BYTE, BYTE, BYTE, [BYTE])}
MODE = plain("Virtual", "Real", "Shadow", "Off")
UNIT_FAULT = plain("Unpowered", "Hang", "Reset") | {"Overcurrent": F64, "Own": (VARINT, F64)}
SIGNAL_FAULT = {"Stuck": option(F64), "Bias": F64, "Drift": F64, "Scale": F64, "Noise": F64}
FRAME_FAULT = {
    "Drop": (),
    "Delay": DURATION,
    "Jitter": DURATION,
    "Duplicate": (),
    "Reorder": DURATION,
    "Truncate": option(VARINT),
    "Garbage": (),
    "Babble": DURATION,
    "Bit": (plain("Flip", "Set", "Clear"), VARINT, BYTE, BYTE),
    "BitErrors": (F64, BYTE),
}
FAULT_EFFECT = {
    "Unit": (VARINT, UNIT_FAULT),
    "Signal": (VARINT, VARINT, SIGNAL_FAULT),
    "Frame": (VARINT, FRAME_FAULT),
    "Port": (VARINT, {"Cut": (), "Stuck": BYTE, "Invert": ()}),
}
TRIGGER = (
    VARINT,
    DURATION,
    option((VARINT, BYTE, BYTE, BYTE, F64)),
    plain("ToUnit", "FromUnit"),
    option(VARINT),
    option({"Bytes": [option(BYTE)], "Word": [BYTE]}),
    option(F64),
    option(DURATION),
    option(VARINT),
)
ORDER = {
    "Set": (VARINT, F64),
    "Swap": (VARINT, MODE, BYTE),
    "Resume": (VARINT, VARINT),
    "Release": VARINT,
    "RestartShadow": VARINT,
    "Polled": (VARINT, option([BYTE])),
    "AddFault": (FAULT_EFFECT, TRIGGER),
    "ClearFault": option(VARINT),
}
INPUT = {
    "Stride": (VARINT, {"OnTime": (), "Behind": VARINT}, {"Whole": (), "CutShort": VARINT}),
    "Receive": (VARINT, PIECE),
    "HangUp": VARINT,
    "Edge": (VARINT, BYTE, VARINT),
    "Transact": (VARINT, VARINT, [BYTE], VARINT),
    "Image": (VARINT, VARINT, VARINT),
    "Armed": (VARINT, BYTE),
    "Condition": (VARINT, VARINT, VARINT),
    "Truth": (VARINT, VARINT, [F64]),
    "HostSilent": (),
    "Link": (F64, F64, *[VARINT] * 5),
    "Order": ORDER,
}
HAPPENING = {
    "Swapped": (VARINT, VARINT),
    "FailedOver": VARINT,
    "TwoResponders": (VARINT, VARINT, VARINT),
    "Unconfirmed": VARINT,
    "FaultStarted": VARINT,
    "FaultEnded": VARINT,
    "Host": plain("Waiting", "Connected", "Quiet"),
    "WriteForReal": (VARINT, [BYTE]),
}
EFFECT = {
    "Traffic": (VARINT, VARINT, PIECE),
    "Drive": (VARINT, plain("Inactive", "Active", "Released")),
    "Image": (VARINT, VARINT, [BYTE]),
    "Happening": HAPPENING,
    "Signals": VARINT,
}
ENTRY = {"Input": INPUT, "Effect": (VARINT, EFFECT)}


def all_variants(kind=ENTRY, path=""):
    """The path of each variant that the format has, such as `/Input/Order/Set`."""
    if isinstance(kind, dict):
        for name, inner in kind.items():
            yield f"{path}/{name}"
            yield from all_variants(inner, f"{path}/{name}")
    elif isinstance(kind, list | tuple):
        for inner in kind:
            yield from all_variants(inner, path)


def variants_in(recording):
    """The paths of the variants that are on its tape."""
    found = set()

    def varint():
        (byte,) = tape.read(1)
        return byte if byte < 0x80 else byte & 0x7F | varint() << 7

    def read(kind, path):
        if isinstance(kind, dict):
            name = list(kind)[varint()]
            found.add(f"{path}/{name}")
            read(kind[name], f"{path}/{name}")
        elif isinstance(kind, list | tuple):
            for inner in kind * varint() if isinstance(kind, list) else kind:
                read(inner, path)
        elif kind == VARINT:
            varint()
        else:
            assert len(tape.read(kind)) == kind

    for _, message in recorded(recording, "/tape")["/tape"]:
        entries = base64.b64decode(message["entries"])
        tape = io.BytesIO(entries)
        while tape.tell() < len(entries):
            read(ENTRY, "")
    return found
