"""Times long iterations side by side, by letting each side's process run for a *slice* in turn.

A shared machine's speed changes within a second, so whole calls that take turns don't share its
noise. Slices do, and then one call of each side says as much as many short blocks.
"""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from ...catalog.workloads import GENERATION
from ...protocol import WHOLE, Action, Block, Order
from ...records import Measurement, ModelCase
from ..workers.worker import Worker

# A choice: shorter slices share more of the noise, but each starts with cold caches.
_SLICE_SECONDS = 0.02
# A choice: with this share of a call in the system on both sides, 5.5% slower still reads as 5%.
_MAX_SYSTEM_SHARE = 0.1


class Slicing(NamedTuple):
    """How to time a case whose iterations are long."""

    seconds: float  # of a slice
    may_stall: bool  # some calls took longer than others, so samples must be of different calls


def slicing_for(case: ModelCase, found: Measurement) -> Slicing | None:
    """Returns None for a case that is to be timed in blocks."""
    if case.mode == GENERATION:  # it times its tokens by its own clock, which no slice would stop
        return None
    sides = [found, found.base] if found.base else [found]
    paces = [side.pace for side in sides if side.pace and side.pace.is_long]
    if len(paces) < len(sides):
        return None
    reads_clock = any(pace.reads_clock for pace in paces)
    return Slicing(
        seconds=math.inf if reads_clock else _SLICE_SECONDS,
        may_stall=any(pace.may_stall for pace in paces),
    )


async def time_in_slices(
    forks: Sequence[Worker], slicing: Slicing, eager: Worker | None
) -> list[list[Block]]:
    """Returns one block of one iteration for each fork, none of which has warmed up.

    `eager` is the one that is to run in eager. A fork's first iteration pays the system for each
    page that it writes to. Where that could mislead, the iteration is only a warm-up.
    """
    orders = {fork: Order(Action.TIME, iterations=1, is_eager=fork is eager) for fork in forks}
    system_before = [_system_seconds(fork) for fork in forks]
    seconds = await _one_iteration(orders, slicing.seconds)
    system_shares = [
        (_system_seconds(fork) - before) / spent
        for fork, before, spent in zip(forks, system_before, seconds, strict=True)
    ]
    if _could_mislead(system_shares, forks[0].job.case.thresholds.slowdown):
        seconds = await _one_iteration(orders, slicing.seconds)
    return [[{WHOLE: spent}] for spent in seconds]


async def _one_iteration(orders: dict[Worker, Order], slice_seconds: float) -> list[float]:
    """Returns the seconds for which each fork had to run."""
    seconds = dict.fromkeys(orders, 0.0)
    unfinished = list(orders)
    for fork, order in orders.items():
        fork.hand_over(order)
    while unfinished:
        random.SystemRandom().shuffle(unfinished)  # so that no periodic disturbance follows a side
        for fork in list(unfinished):
            spent, has_replied = await fork.run_for(slice_seconds)
            seconds[fork] += spent
            if has_replied:
                unfinished.remove(fork)
    return list(seconds.values())


def _could_mislead(system_shares: list[float], threshold: float) -> bool:
    """Tells whether the system's time could pass for a slowdown, or water one down."""
    is_unequal = max(system_shares) - min(system_shares) > threshold / 2
    return is_unequal or max(system_shares) > _MAX_SYSTEM_SHARE


def _system_seconds(fork: Worker) -> float:
    with suppress(psutil.Error):  # its next order will show why it is gone
        return psutil.Process(fork.pid).cpu_times().system
    return 0.0
