"""Sends a telecommand to the bench of config/proves.toml, again and again until the spacecraft answers."""

import argparse
import sys

from flatbridge import FlatbridgeError, Radio, wait_for_bench

# RadioHead's header, which Adafruit's driver expects: to and from anyone, with no identifier and no flags.
HEADER = b"\xff\xff\x00\x00"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the bench's run folder")
    parser.add_argument("command", nargs="+", help="PING, STATUS, DETUMBLE ON or DETUMBLE OFF")
    parser.add_argument("--tries", type=int, default=30)
    parser.add_argument("--wait", type=float, default=3, help="seconds from one try to the next")
    options = parser.parse_args()
    try:
        wait_for_bench(options.folder)
        with Radio(options.folder, "air") as radio:
            for _ in range(options.tries):
                radio.send(HEADER + " ".join(options.command).encode())
                if reply := radio.receive(options.wait):
                    print(reply[len(HEADER) :].decode(errors="replace"))
                    return 0
    except FlatbridgeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print("no answer; `flatbridge ctl get station` shows whether the spacecraft is in view", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
