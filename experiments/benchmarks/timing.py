"""Timing work in turns with its peer, so that a busy machine slows both."""

import statistics
import time
from collections.abc import Callable

Work = Callable[[], int]  # does a little work, and says how many units that was


def rate(work: Work, seconds: float) -> float:
    started, steps = time.process_time(), work()
    while time.process_time() - started < seconds:
        steps += work()
    return steps / (time.process_time() - started)


def compared(work: Work, other: Work, seconds: float, turns: int) -> list[str]:
    """Both rates, and the median and range of their ratio."""
    rates = [(rate(work, seconds), rate(other, seconds)) for _ in range(turns)]
    ratios = [ours / theirs for ours, theirs in rates]
    return [
        *(f"{statistics.median(each):,.0f}" for each in zip(*rates, strict=True)),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    ]
