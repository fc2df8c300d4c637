"""Takes the measures, and prints them as a Markdown table."""

import argparse
import platform
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

import boards
import campaigns
import desk
import memory
import replies
import rig
import throughput
import ticking
from rows import Row

MEASURES = {
    "reply": replies.reply,
    "python": replies.python_reply,
    "forwarding": replies.forwarding,
    "sockets": desk.sockets,
    "exec": desk.under_exec,
    "tick": ticking.tick,
    "engine": throughput.engine,
    "plant": throughput.plant,
    "proves": throughput.proves,
    "scale": throughput.scale,
    "parallel": campaigns.parallel,
    "dump": campaigns.dump,
    "memory": memory.resident,
    "joined": boards.reply,
    "crossing": boards.crossing,
    "clocks": boards.clocks,
    "boards": boards.cost,
}


def show(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"only these of: {', '.join(MEASURES)}")
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.measures) <= set(MEASURES):
        parser.error(f"give at least one round, and measures from: {', '.join(MEASURES)}")
    if subprocess.call([*map(str, rig.AS_CONTENDER), "true"]) != 0:
        raise SystemExit(f"this needs SCHED_FIFO: add `USER - rtprio {rig.PRIORITY}` to /etc/security/limits.conf")

    processor = re.findall(r"^model name\s*: (.*)|\Z", Path("/proc/cpuinfo").read_text(), re.M)[0] or platform.machine()
    print(f"{processor}, {len(rig.CORES)} cores, Linux {platform.release()}; {options.rounds} rounds\n")
    show(["Measure", "flatbridge", "Beside", "Ratio", "Goal", "Verdict"])
    show(["---"] * len(Row._fields))
    for name in options.measures or MEASURES:
        for row in MEASURES[name](options.rounds):
            show(row)


if __name__ == "__main__":
    main()
