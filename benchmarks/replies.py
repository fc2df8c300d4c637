"""Round trips on a pseudo-terminal: to a unit that the bridge plays, and through the bridge to a real one."""

import contextlib
import os
import signal
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import rig
from rig import AS_CLIENT, AS_CONTENDER, PEERS
from rows import Row, compare, judge, microseconds, percentile

# The machine's speed drifts within seconds, so a round is many short turns.
TURNS, REQUESTS_IN_A_TURN = 20, 100
# These come first in each turn, and are not counted.
SECONDS_TO_CATCH_UP, REQUESTS_TO_WARM_UP = 0.03, 5


class Contender(NamedTuple):
    line: int
    processes: list[int]

    def take_turn(self) -> list[float]:
        rig.send(signal.SIGCONT, self.processes)
        time.sleep(SECONDS_TO_CATCH_UP)
        trips = rig.output(*AS_CLIENT, PEERS, "ask", REQUESTS_TO_WARM_UP + REQUESTS_IN_A_TURN, stdin=self.line)
        rig.send(signal.SIGSTOP, self.processes)
        return list(map(float, trips.split()[REQUESTS_TO_WARM_UP:]))


def round_trips(rounds: int, contenders: Mapping[str, Contender]) -> dict[str, list[list[float]]]:
    """Each round's trips. While one contender has its turn, the others are stopped."""
    with rig.stopped([process for one in contenders.values() for process in one.processes]):
        turns = rig.alternate(rounds * TURNS, {name: one.take_turn for name, one in contenders.items()})
    return {
        name: [[trip for turn in own[first : first + TURNS] for trip in turn] for first in range(0, len(own), TURNS)]
        for name, own in turns.items()
    }


def peer(stack: contextlib.ExitStack, kind: str, place: Sequence[object], far_line: int | None = None) -> Contender:
    unit, client = stack.enter_context(rig.terminal())
    return Contender(client, [stack.enter_context(rig.running(*place, PEERS, kind, stdin=unit, stdout=far_line)).pid])


def unpaced_bench(wheel: str, port: str = "") -> str:
    text = rig.full_bench().replace("address = 0x20", f"address = 0x20, {wheel}")
    return text.replace("baud = 115200", "baud = 115200, pacing = false").replace("[ports]", f"[ports]\n{port}")


def bridge(stack: contextlib.ExitStack, wheel: str, port: str = "", is_flooded: bool = False) -> Contender:
    bench = stack.enter_context(rig.bench(unpaced_bench(wheel, port)))
    processes = [bench.pid]
    if is_flooded:
        processes.append(stack.enter_context(rig.running("cp", "/dev/urandom", bench.folder / "ports/imu")).pid)
    return Contender(stack.enter_context(bench.port("nsp")), processes)


def reply(rounds: int) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        contenders = {
            "bare": peer(stack, "respond", AS_CONTENDER),
            "ours": bridge(stack, "reply_delay = 0"),
            "flooded": bridge(stack, "reply_delay = 0", is_flooded=True),
            "nexosim": peer(stack, "nexosim-respond", AS_CONTENDER),
        }
        trips = round_trips(rounds, contenders)
    for percent, most in [(50, 1.2), (99, 1.5)]:
        of = {name: [percentile(one, percent) for one in trips[name]] for name in trips}
        yield compare(f"request to reply, p{percent}", of["ours"], "bare responder", of["bare"], at_most=most)
        yield compare("the same", of["ours"], "NeXosim", of["nexosim"], at_most=0.1)
        yield compare("the same, with another port flooded", of["flooded"], "no flood", of["ours"])


def python_reply(rounds: int) -> Iterator[Row]:
    model = Path(__file__).with_name("ping_model.py").absolute()
    text = (
        f'{rig.full_bench()}\n[ports.ping]\nkind = "uart"\npacing = false\n'
        f'[units.ping]\nmodel = "{model}"\nport = "ping"\n'
    )
    with contextlib.ExitStack() as stack:
        bench = stack.enter_context(rig.bench(text))
        python = Contender(stack.enter_context(bench.port("ping")), [bench.pid])
        trips = round_trips(rounds, {"built-in": bridge(stack, "reply_delay = 0"), "python": python})
    ours, built_in = ([percentile(one, 50) for one in trips[name]] for name in ("python", "built-in"))
    added = statistics.median(one - other for one, other in zip(ours, built_in, strict=True))
    row = compare("a reply from Python, p50", ours, "built-in model", built_in)
    yield row._replace(goal="adds ≤ 200 µs", verdict=f"{judge(added <= 200e-6)}: {microseconds(added)}")


def forwarding(rounds: int) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        # A real unit does not wait for the bridge's core, so it has the client's.
        real_unit = partial(peer, stack, "respond", AS_CLIENT)
        port = f'real = {{ kind = "uart", device = "{os.ttyname(real_unit().line)}" }}'
        contenders = {
            "direct": real_unit(),
            "copy": peer(stack, "copy", AS_CONTENDER, real_unit().line),
            "ours": bridge(stack, 'real_port = "real", mode = "real", on_release = "none"', port),
        }
        trips = round_trips(rounds, contenders)
    ours, copy = (
        [percentile(one, 50) - percentile(direct, 50) for one, direct in zip(trips[name], trips["direct"], strict=True)]
        for name in ("ours", "copy")
    )
    yield compare("added by forwarding, p50", ours, "copy loop", copy, at_most=1.3)
