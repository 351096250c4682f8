"""A worker's part in timing: both sides by itself, or one side of a duel."""

import gc
import math
import time
from dataclasses import replace

from ...protocol import Message
from ...protocol.interleave import Stopwatch, time_interleaved
from ...records import Timing
from ..process.channel import Channel
from ..workloads.base import Workload

_MIN_SINGLES, _MAX_SINGLES = 20, 2000
# A nap outlasts a tick of the kernel's accounts. Intel's OpenMP spins for 200 ms.
_NAP_SECONDS, _MAX_NAPS = 0.005, 60


def time_sides(
    reference: Workload, candidate: Workload, percentile: float | None, rests: bool
) -> Timing:
    """With `rests`, a block waits until the other side's idle threads have stopped spinning."""
    _quieten_collector()
    start = time.monotonic()
    timing = time_interleaved(_stopwatch(reference, rests), _stopwatch(candidate, rests))
    timing = replace(timing, seconds=time.monotonic() - start)
    if percentile is None:
        return timing
    # Enough for two iterations to lie beyond the percentile.
    wanted = min(_MAX_SINGLES, max(_MIN_SINGLES, math.ceil(200 / (100 - percentile))))
    return replace(timing, singles=tuple(map(_stopwatch(candidate), [1] * wanted)))


def obey(side: Workload, channel: Channel) -> None:
    _quieten_collector()
    stopwatch = _stopwatch(side)
    channel.send(Message(block=()))
    for iterations in channel.orders():
        channel.send(Message(block=(stopwatch(iterations),)))


def _stopwatch(side: Workload, rests: bool = False) -> Stopwatch:
    def time_block(iterations: int) -> float:
        prepared = side.prepare(iterations)
        if rests:
            _wait_for_idle_threads()
        return side.run(prepared)

    return time_block


def _wait_for_idle_threads() -> None:
    for _ in range(_MAX_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 4:
            return


def _quieten_collector() -> None:
    gc.freeze()  # or a collection would charge one block for scanning all of torch
