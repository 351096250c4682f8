"""A worker's part in timing: both sides by itself, or one side of a duel."""

import gc
import math
from dataclasses import replace

from ..interleave import Stopwatch, time_interleaved
from ..protocol import Message
from ..records import Timing
from .channel import Channel
from .side import Side

_MIN_SINGLES, _MAX_SINGLES = 20, 2000


def time_sides(reference: Side, candidate: Side, percentile: float | None) -> Timing:
    _quieten_collector()
    timing = time_interleaved(_stopwatch(reference), _stopwatch(candidate))
    if percentile is None:
        return timing
    # Enough for two iterations to lie beyond the percentile.
    wanted = min(_MAX_SINGLES, max(_MIN_SINGLES, math.ceil(200 / (100 - percentile))))
    return replace(timing, singles=tuple(map(_stopwatch(candidate), [1] * wanted)))


def obey(side: Side, channel: Channel) -> None:
    _quieten_collector()
    stopwatch = _stopwatch(side)
    channel.send(Message(block=()))
    for iterations in channel.orders():
        channel.send(Message(block=(stopwatch(iterations),)))


def _stopwatch(side: Side) -> Stopwatch:
    return lambda iterations: side.run(side.prepare(iterations))


def _quieten_collector() -> None:
    gc.freeze()  # or a collection would charge one block for scanning all of torch
