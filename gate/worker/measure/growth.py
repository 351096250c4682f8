"""Memory that grows with every call, wherever it is kept. A bounded cache stops growing."""

import gc
import os
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...records import Growth
from ..process.heap import allocated_bytes
from ..workloads.base import Workload

_LEAST_RATE = 64  # bytes per call
# Allocators and interpreters settle for a while. So the second half of a watch must add this much,
# in each of the three accounts' bytes, and at no less than this share of the rate before it.
_BEYOND_SETTLING, _STEADY = (2**18, 2**21, 2**18), 0.7
_OBJECT_BYTES = 48  # of a typical small object
_FIRST_WINDOW_SECONDS, _LARGEST_FIRST_WINDOW = 0.01, 16
# The watch ends after so many calls, or so many seconds, of which a slow model gets more.
_MIN_CALLS, _MAX_CALLS, _SECONDS, _SECONDS_WHEN_SLOW, _SLOW = 16, 30_000, 8, 30, 2500
_MAX_SHARE_OF_MEMORY = 0.1


class _Reading(NamedTuple):
    calls: int
    in_use: tuple[int, ...]

    def rates_since(self, earlier: "_Reading") -> list[float]:
        pairs = zip(earlier.in_use, self.in_use, strict=True)
        return [(now - then) / max(1, self.calls - earlier.calls) for then, now in pairs]


def watch_growth(side: Workload, seconds: float) -> Growth | None:
    """It costs a healthy model a few short windows of calls."""
    gc.freeze()  # so that each collection below is quick
    room = _MAX_SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    readings, per_iteration = [_Reading(0, _in_use(side))], len(side.copy.samples)
    spent, quiet, window = 0.0, 0, 1
    while quiet < 2:
        start = time.monotonic()
        for _ in range(window):
            side.run(side.prepare(1))
        spent += time.monotonic() - start
        readings.append(now := _Reading(readings[-1].calls + window * per_iteration, _in_use(side)))
        pace = spent / now.calls
        most = max(_SECONDS / pace, min(_SLOW, _SECONDS_WHEN_SLOW / pace))
        most = max(_MIN_CALLS, min(most, seconds / pace, _MAX_CALLS))
        is_full = max(now.rates_since(readings[0])) * now.calls > room
        if now.calls >= most or (is_full and now.calls >= _MIN_CALLS):
            return _steady_growth(readings)
        rates = zip(now.rates_since(readings[-2]), _BEYOND_SETTLING, strict=True)
        could_show = any(rate >= max(_LEAST_RATE, 2 * total / most) for rate, total in rates)
        quiet = 0 if could_show else quiet + 1
        least = min(_LARGEST_FIRST_WINDOW, int(_FIRST_WINDOW_SECONDS / pace))
        window = max(1, least, now.calls // per_iteration // 4)
    return None


def _steady_growth(readings: list[_Reading]) -> Growth | None:
    end = readings[-1]
    quarter, half, late = (
        [reading for reading in readings if reading.calls <= share * end.calls][-1]
        for share in (0.25, 0.5, 0.8)
    )
    accounts = zip(
        half.rates_since(quarter),
        end.rates_since(half),
        end.rates_since(late),
        _BEYOND_SETTLING,
        strict=True,
    )
    allocated, resident, on_device = (
        rate
        if rate >= max(_LEAST_RATE, total / (end.calls - half.calls))
        and min(rate, last) >= _STEADY * before
        else 0
        for before, rate, last, total in accounts
    )
    # Resident memory counts the heap's holes too, which vary tenfold from run to run.
    rate = max(allocated, on_device) or resident
    return Growth(rate, end.calls) if rate else None


def _in_use(side: Workload) -> tuple[int, ...]:
    """In bytes, by three accounts: the allocators', the system's and the device's."""
    gc.collect()
    allocated, resident = sys.getallocatedblocks() * _OBJECT_BYTES + allocated_bytes(), 0
    with suppress(OSError):
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return allocated, resident, side.copy.hardware.allocated()
