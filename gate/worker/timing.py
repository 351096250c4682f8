"""Times both sides in short blocks, interleaved, so that noise falls on them alike."""

import gc
import math
import random

from ..records import Timing
from .side import Side

_BLOCK_SECONDS = 0.005
_BUDGET_SECONDS = 0.5
_MIN_ROUNDS, _MAX_ROUNDS = 4, 60
_MAX_BLOCK = 10_000


def time_interleaved(reference: Side, candidate: Side) -> Timing:
    sides = (reference, candidate)
    gc.collect()
    gc.freeze()  # or a collection would charge one block for scanning all of torch
    estimates = [_estimate(side) for side in sides]
    if not all(0 < seconds < math.inf for seconds in estimates):  # a broken clock, for the judge
        return Timing((estimates[0],), (estimates[1],))
    blocks = [min(_MAX_BLOCK, math.ceil(_BLOCK_SECONDS / seconds)) for seconds in estimates]
    round_seconds = sum(block * seconds for block, seconds in zip(blocks, estimates, strict=True))
    rounds = min(_MAX_ROUNDS, max(_MIN_ROUNDS, round(_BUDGET_SECONDS / round_seconds)))
    # Each side goes first equally often, in an order that no periodic disturbance can follow.
    orders = [(0, 1), (1, 0)] * math.ceil(rounds / 2)
    random.SystemRandom().shuffle(orders)
    times: tuple[list[float], list[float]] = ([], [])
    for order in orders:
        for index in order:
            times[index].append(sides[index].run(sides[index].prepare(blocks[index])))
    return Timing(tuple(times[0]), tuple(times[1]))


def _estimate(side: Side) -> float:
    """Seconds per iteration, roughly. It doubles as the last of the warm-up."""
    iterations = 1
    while True:
        seconds = side.run(side.prepare(iterations))
        if not seconds * iterations < _BLOCK_SECONDS or iterations >= _MAX_BLOCK:
            return seconds
        iterations *= 4
