"""Times sides in short, interleaved blocks, so that the machine's noise falls on them alike.

A *side* is the working tree's model, the base's or eager. A *block* is a number of iterations that
are timed together, and its *pace* is its seconds per iteration. In a *round*, each side runs one.
"""

import math
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ...protocol import WHOLE, Block

# All of these are choices. docs/benchmarks.md has the error rates that they lead to.
_BLOCK_SECONDS = 0.005  # shorter blocks share more of the noise, but each starts with cold caches
_SECONDS_PER_SIDE = 0.12  # a longer sample helps little, as whole processes differ in speed
_MIN_ROUNDS = 2  # so that each of two sides goes first once
_MAX_ROUNDS = 30  # for blocks that fall short of `_BLOCK_SECONDS`
_MAX_BLOCK_ITERATIONS = 10_000  # for a model that does next to nothing
_RESIZE_RATIO = 1.5  # blocks that should be this much longer are discarded and timed again
_MAX_RESIZINGS = 3  # as each costs two rounds
_SIMILAR_PACE_RATIO = 2  # within it, a side takes the block size of a slower one
_SIMILAR_BASE_RATIO = 4  # within it, the base takes the working tree's block size


class Stopwatch(NamedTuple):
    """The means to time one side."""

    time: Callable[[int], Awaitable[Block]]  # runs a block of so many iterations
    warm_up: Block  # a rough estimate
    is_base: bool = False


async def time_interleaved(sides: Sequence[Stopwatch], effort: float = 1) -> list[list[Block]]:
    """Returns each side's blocks. `effort` multiplies the time that is spent.

    The working tree's side must come first, and then the one to compare it with most closely.
    """
    sizes = _block_sizes(sides, [side.warm_up[WHOLE] for side in sides])
    if not sizes:
        return [[side.warm_up] for side in sides]  # the judge reports the broken clock
    blocks = await _two_rounds(sides, sizes)

    # A warm-up pays for page faults, which can make one side look several times as slow as it is.
    for _ in range(_MAX_RESIZINGS):
        better_sizes = _block_sizes(sides, [_best_pace(own) for own in blocks])
        if not better_sizes or not _needs_resizing(sides, sizes, better_sizes):
            break
        sizes = better_sizes
        blocks = await _two_rounds(sides, sizes)

    while _needs_more(sizes, blocks, effort):
        more_blocks = await _two_rounds(sides, sizes)
        for own, more in zip(blocks, more_blocks, strict=True):
            own.extend(more)
    return blocks


async def _two_rounds(sides: Sequence[Stopwatch], sizes: list[int]) -> list[list[Block]]:
    """Runs two rounds, in which each of the first two sides goes first once."""
    in_order = list(range(len(sides)))
    swapped = [*reversed(in_order[:2]), *in_order[2:]]
    rounds = [in_order, swapped]
    random.SystemRandom().shuffle(rounds)  # so that no periodic disturbance follows the order
    blocks: list[list[Block]] = [[] for _ in sides]
    for order in rounds:
        for index in order:
            blocks[index].append(await sides[index].time(sizes[index]))
    return blocks


def _best_pace(blocks: list[Block]) -> float:
    return min(block[WHOLE] for block in blocks)


def _block_sizes(sides: Sequence[Stopwatch], paces: list[float]) -> list[int] | None:
    """Returns the iterations in each side's blocks, or None if a pace is impossible.

    Sides of a similar pace get the same size, so that a block's cold start weighs on them alike.
    """
    if not all(0 < pace < math.inf for pace in paces):
        return None
    head_pace = paces[0]
    assumed_paces = []
    for side, pace in zip(sides, paces, strict=True):
        is_like_head = 1 / _SIMILAR_BASE_RATIO < pace / head_pace < _SIMILAR_BASE_RATIO
        assumed_paces.append(head_pace if side.is_base and is_like_head else pace)
    sizes = []
    for pace in assumed_paces:
        slowest_similar = max(p for p in assumed_paces if p < _SIMILAR_PACE_RATIO * pace)
        sizes.append(min(_MAX_BLOCK_ITERATIONS, math.ceil(_BLOCK_SECONDS / slowest_similar)))
    return sizes


def _needs_resizing(sides: Sequence[Stopwatch], sizes: list[int], better_sizes: list[int]) -> bool:
    for side, size, better in zip(sides, sizes, better_sizes, strict=True):
        is_far_too_short = better > _RESIZE_RATIO * size
        should_match_head = side.is_base and better == better_sizes[0]
        if is_far_too_short or (should_match_head and size != sizes[0]):
            return True
    return False


def _needs_more(sizes: list[int], blocks: list[list[Block]], effort: float) -> bool:
    """Decides by the blocks' own times, as a warm-up on a busy machine can be far off."""
    block_seconds: list[float] = []
    for size, own in zip(sizes, blocks, strict=True):
        block_seconds.extend(size * block[WHOLE] for block in own)
    seconds_per_side = sum(block_seconds) / len(sizes) / effort
    rounds = len(blocks[0]) / effort
    return rounds < _MIN_ROUNDS or (rounds < _MAX_ROUNDS and seconds_per_side < _SECONDS_PER_SIDE)
