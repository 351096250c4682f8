"""Times sides in short blocks, interleaved, so that noise falls on them alike."""

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...protocol import Block

_BLOCK_SECONDS = 0.005
_SECONDS_PER_SIDE = 0.12
_MIN_ROUNDS, _MAX_ROUNDS = 2, 30
_MAX_BLOCK = 10_000


class Stopwatch(NamedTuple):
    time: Callable[[int], Block]  # runs so many iterations
    rough: Block  # from its warm-up


def time_interleaved(sides: Sequence[Stopwatch], effort: float = 1) -> list[list[Block]]:
    """Each side's blocks. The first two are the ones to compare most closely."""
    paces = [side.rough[""] for side in sides]
    if not all(0 < seconds < math.inf for seconds in paces):  # a broken clock, for the judge
        return [[side.rough] for side in sides]
    sizes = [min(_MAX_BLOCK, math.ceil(_BLOCK_SECONDS / pace)) for pace in paces]
    # A block starts with cold caches, which must weigh alike on sides of a similar speed.
    sizes = [min(n for n, p in zip(sizes, paces, strict=True) if p < 2 * pace) for pace in paces]
    seconds = sum(size * pace for size, pace in zip(sizes, paces, strict=True))
    rounds = round(effort * _SECONDS_PER_SIDE * len(sides) / seconds)
    rounds = round(min(effort * _MAX_ROUNDS, max(effort * _MIN_ROUNDS, rounds)))
    # Each of the two goes first equally often, in an order that no periodic disturbance follows.
    indices = list(range(len(sides)))
    orders = [indices, indices[1::-1] + indices[2:]] * math.ceil(rounds / 2)
    random.SystemRandom().shuffle(orders)
    blocks: list[list[Block]] = [[] for _ in sides]
    for index in (index for order in orders for index in order):
        blocks[index].append(sides[index].time(sizes[index]))
    return blocks
