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
_FAR_TOO_SHORT, _MAX_RESIZINGS = 1.5, 3


class Stopwatch(NamedTuple):
    time: Callable[[int], Block]  # runs so many iterations
    rough: Block  # from its warm-up
    is_base: bool = False


def time_interleaved(sides: Sequence[Stopwatch], effort: float = 1) -> list[list[Block]]:
    """Each side's blocks. This tree's is first, and then the one to compare most closely."""
    if not (sizes := _block_sizes(sides, [side.rough[""] for side in sides])):
        return [[side.rough] for side in sides]  # a broken clock, for the judge
    blocks = _two_rounds(sides, sizes)
    # A warm-up pays for page faults, which can make one side look several times as slow as it is.
    for _ in range(_MAX_RESIZINGS):
        wanted = _block_sizes(sides, [min(block[""] for block in own) for own in blocks])
        if not wanted or not _needs_resizing(sides, sizes, wanted):
            break
        blocks = _two_rounds(sides, sizes := wanted)
    while _needs_more(len(blocks[0]) / effort, _mean_seconds(sizes, blocks) / effort):
        for own, more in zip(blocks, _two_rounds(sides, sizes), strict=True):
            own.extend(more)
    return blocks


def _two_rounds(sides: Sequence[Stopwatch], sizes: list[int]) -> list[list[Block]]:
    """Each of the first two leads once, in an order that no periodic disturbance follows."""
    indices = list(range(len(sides)))
    orders = [indices, indices[1::-1] + indices[2:]]
    blocks: list[list[Block]] = [[] for _ in sides]
    for index in itertools.chain(*random.SystemRandom().sample(orders, 2)):
        blocks[index].append(sides[index].time(sizes[index]))
    return blocks


def _block_sizes(sides: Sequence[Stopwatch], paces: list[float]) -> list[int] | None:
    """A block starts with cold caches, which must weigh alike on sides of a similar speed."""
    if not all(0 < pace < math.inf for pace in paces):
        return None
    paces = [
        paces[0] if side.is_base and 1 / 4 < pace / paces[0] < 4 else pace
        for side, pace in zip(sides, paces, strict=True)
    ]
    slowest = [max(other for other in paces if other < 2 * pace) for pace in paces]
    return [min(_MAX_BLOCK, math.ceil(_BLOCK_SECONDS / pace)) for pace in slowest]


def _needs_resizing(sides: Sequence[Stopwatch], sizes: list[int], wanted: list[int]) -> bool:
    return any(
        new > _FAR_TOO_SHORT * old or (side.is_base and new == wanted[0] and old != sizes[0])
        for side, old, new in zip(sides, sizes, wanted, strict=True)
    )


def _mean_seconds(sizes: list[int], blocks: list[list[Block]]) -> float:
    timed = zip(sizes, blocks, strict=True)
    return sum(size * block[""] for size, own in timed for block in own) / len(sizes)


def _needs_more(rounds: float, seconds: float) -> bool:
    """By the blocks' own times, as a warm-up on a busy machine can be far off."""
    return rounds < _MIN_ROUNDS or (rounds < _MAX_ROUNDS and seconds < _SECONDS_PER_SIDE)
