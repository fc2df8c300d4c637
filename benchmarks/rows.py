"""A line of the table."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    ours: str
    beside: str
    ratio: str
    goal: str
    verdict: str


def percentile(samples: Sequence[float], percent: int) -> float:
    return statistics.quantiles(samples, n=100)[percent - 1]


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} µs"


def compare(
    measure: str,
    ours: Sequence[float],
    peer: str,
    theirs: Sequence[float],
    show: Callable[[float], str] = microseconds,
    at_most: float | None = None,
    at_least: float | None = None,
) -> Row:
    """Takes a figure from each round. The ratio is the median of the rounds' own, and is shown with their range."""
    # Noise can take a difference to zero or below, and such a round must not count in our favour.
    worst = math.inf if at_least is None else 0
    ratios = [one / other if min(one, other) > 0 else worst for one, other in zip(ours, theirs, strict=True)]
    ratio, goal, verdict = statistics.median(ratios), "", ""
    if at_most is not None:
        goal, verdict = f"≤ {at_most}", judge(ratio <= at_most)
    if at_least is not None:
        goal, verdict = f"≥ {at_least}", judge(ratio >= at_least)
    beside, spread = f"{peer}: {show(statistics.median(theirs))}", f"{min(ratios):.3g} to {max(ratios):.3g}"
    return Row(measure, show(statistics.median(ours)), beside, f"{ratio:.3g} ({spread})", goal, verdict)


def judge(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
