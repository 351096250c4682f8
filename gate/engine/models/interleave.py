"""Times sides in short blocks, interleaved, so that noise falls on them alike."""

import itertools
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
    # Each of the two goes first equally often, in an order that no periodic disturbance follows.
    indices = list(range(len(sides)))
    orders = [indices, indices[1::-1] + indices[2:]]
    blocks: list[list[Block]] = [[] for _ in sides]
    seconds = 0.0
    while _needs_more(len(blocks[0]) / effort, seconds / effort / len(sides)):
        for index in itertools.chain(*random.SystemRandom().sample(orders, 2)):
            blocks[index].append(block := sides[index].time(sizes[index]))
            seconds += block[""] * sizes[index]
    return blocks


def _needs_more(rounds: float, seconds: float) -> bool:
    """By the blocks' own times, as a warm-up on a busy machine can be far off."""
    return rounds < _MIN_ROUNDS or (rounds < _MAX_ROUNDS and seconds < _SECONDS_PER_SIDE)
