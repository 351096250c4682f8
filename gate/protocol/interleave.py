"""Times two sides in short blocks, interleaved, so that noise falls on them alike."""

import math
import random
from collections.abc import Callable

from ..records import Timing

# Runs so many iterations, and returns the mean seconds of one.
Stopwatch = Callable[[int], float]

_BLOCK_SECONDS = 0.005
_BUDGET_SECONDS = 0.5
_MIN_ROUNDS, _MAX_ROUNDS = 4, 60
_MAX_BLOCK = 10_000


def time_interleaved(reference: Stopwatch, candidate: Stopwatch) -> Timing:
    sides = (reference, candidate)
    paces = [_pace(side) for side in sides]
    if not all(0 < seconds < math.inf for seconds in paces):  # a broken clock, for the judge
        return Timing((paces[0],), (paces[1],))
    blocks = [_block(seconds) for seconds in paces]
    if max(paces) < 2 * min(paces):  # a block starts with cold caches, which must weigh alike
        blocks = [min(blocks)] * 2
    rounds = _rounds(sum(block * seconds for block, seconds in zip(blocks, paces, strict=True)))
    # Each side goes first equally often, in an order that no periodic disturbance can follow.
    orders = [(0, 1), (1, 0)] * math.ceil(rounds / 2)
    random.SystemRandom().shuffle(orders)
    times: tuple[list[float], list[float]] = ([], [])
    for order in orders:
        for index in order:
            times[index].append(sides[index](blocks[index]))
    return Timing(tuple(times[0]), tuple(times[1]))


def time_alone(side: Stopwatch) -> tuple[float, ...]:
    """One side's share of the same, for when the other can't be in memory beside it."""
    if not 0 < (pace := _pace(side)) < math.inf:
        return (pace,)
    block = _block(pace)
    return tuple(side(block) for _ in range(_rounds(2 * block * pace)))


def _block(pace: float) -> int:
    return min(_MAX_BLOCK, math.ceil(_BLOCK_SECONDS / pace))


def _rounds(round_seconds: float) -> int:
    return min(_MAX_ROUNDS, max(_MIN_ROUNDS, round(_BUDGET_SECONDS / round_seconds)))


def _pace(side: Stopwatch) -> float:
    """Seconds per iteration, roughly. It doubles as the last of the warm-up."""
    iterations = 1
    while True:
        seconds = side(iterations)
        if not seconds * iterations < _BLOCK_SECONDS or iterations >= _MAX_BLOCK:
            return seconds
        iterations *= 4
