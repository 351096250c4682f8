"""Finds memory that grows with every call of a model, wherever it is kept.

The model is called in windows of growing length, and the memory in use is read after each. A model
that doesn't grow is let go after a few windows. One that does is watched for long enough that a
bounded cache can fill, and is reported only if it still grows steadily at the end.
"""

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


class _Accounts(NamedTuple):
    """A figure for each of the three ways to account for memory: bytes, or bytes per call."""

    allocated: float  # by Python's allocator and C's
    resident: float  # as the operating system sees the process
    on_device: float


class _Reading(NamedTuple):
    calls: int  # made so far
    in_use: _Accounts

    def rates_since(self, earlier: "_Reading") -> _Accounts:
        """Returns the bytes per call by which each account has grown."""
        calls = max(1, self.calls - earlier.calls)
        pairs = zip(earlier.in_use, self.in_use, strict=True)
        return _Accounts._make((after - before) / calls for before, after in pairs)


# What counts as growth. Each is a choice: lower finds smaller leaks, but blames healthy models.
# Bytes per call, or a little more than one small object.
_MIN_RATE = 64
# The bytes that the second half of a watch must add, as allocators and interpreters settle for a
# while. Resident memory is the noisiest account.
_MIN_GROWTH = _Accounts(allocated=2**18, resident=2**21, on_device=2**18)
# The share of its earlier rate that growth must keep. A cache that is filling up slows down.
_STEADY_SHARE = 0.7

# How long a watch lasts. Each is a choice: longer lets larger caches fill, but slows the run.
_MIN_CALLS = 16
_MAX_CALLS = 30_000
_USUAL_SECONDS = 8
# A model too slow for this many calls in the usual time gets longer, up to the seconds below.
_SLOW_MODEL_CALLS = 2500
_SLOW_MODEL_SECONDS = 30
# The watch also ends once growth has taken this share of the machine's memory.
_MAX_SHARE_OF_MEMORY = 0.1
# It ends early after this many windows in a row without growth.
_QUIET_WINDOWS = 2

# How long a window lasts. Each is a choice: shorter ones cost more garbage collections.
# An early window takes about these seconds, but no more than these iterations.
_EARLY_WINDOW_SECONDS = 0.01
_EARLY_WINDOW_ITERATIONS = 16
# A later one adds this share of the iterations so far.
_LATER_WINDOW_SHARE = 0.25

# Python only counts its small objects. This is an estimate of a typical one's size.
_OBJECT_BYTES = 48


def watch_growth(side: Workload, seconds: float) -> Growth | None:
    """Calls the model for up to about `seconds`, and returns its steady growth, if it has any."""
    gc.freeze()  # so that each collection below is quick
    max_bytes = _MAX_SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    calls_per_iteration = len(side.copy.samples)
    readings = [_Reading(0, _bytes_in_use(side))]
    seconds_spent = 0.0
    quiet_windows = 0
    iterations = 1
    while quiet_windows < _QUIET_WINDOWS:
        start = time.monotonic()
        for _ in range(iterations):
            side.run(side.prepare(1))
        seconds_spent += time.monotonic() - start
        previous = readings[-1]
        calls = previous.calls + iterations * calls_per_iteration
        latest = _Reading(calls, _bytes_in_use(side))
        readings.append(latest)

        seconds_per_call = seconds_spent / calls
        call_limit = _call_limit(seconds_per_call, seconds)
        grown_bytes = max(latest.rates_since(readings[0])) * calls
        if calls >= call_limit or (grown_bytes > max_bytes and calls >= _MIN_CALLS):
            return _steady_growth(readings)

        if _could_be_reported(latest.rates_since(previous), call_limit):
            quiet_windows = 0
        else:
            quiet_windows += 1
        iterations = _next_window(calls // calls_per_iteration, seconds_per_call)
    return None


def _call_limit(seconds_per_call: float, max_seconds: float) -> float:
    """Returns the number of calls after which the watch of a model this fast ends."""
    in_usual_time = _USUAL_SECONDS / seconds_per_call
    if_slow = min(_SLOW_MODEL_CALLS, _SLOW_MODEL_SECONDS / seconds_per_call)
    wanted = max(in_usual_time, if_slow)
    allowed = min(wanted, max_seconds / seconds_per_call, _MAX_CALLS)
    return max(_MIN_CALLS, allowed)


def _next_window(iterations_so_far: int, seconds_per_call: float) -> int:
    """Returns how many iterations to run before the next reading."""
    early = min(_EARLY_WINDOW_ITERATIONS, int(_EARLY_WINDOW_SECONDS / seconds_per_call))
    later = int(iterations_so_far * _LATER_WINDOW_SHARE)
    return max(1, early, later)


def _could_be_reported(rates: _Accounts, call_limit: float) -> bool:
    """Tells whether any of these rates would count, if it lasted to the end of the watch."""
    return any(
        _is_large_enough(rate, call_limit / 2, min_growth)
        for rate, min_growth in zip(rates, _MIN_GROWTH, strict=True)
    )


def _is_large_enough(rate: float, calls: float, min_growth: float) -> bool:
    return rate >= max(_MIN_RATE, min_growth / calls)


def _steady_growth(readings: list[_Reading]) -> Growth | None:
    """Returns the rate of the watch's second half, if it is large enough and isn't fading."""
    end = readings[-1]
    middle = _reading_at(readings, share=0.5)
    second_quarter = middle.rates_since(_reading_at(readings, share=0.25))
    second_half = end.rates_since(middle)
    last_fifth = end.rates_since(_reading_at(readings, share=0.8))

    steady_rates = []
    accounts = zip(second_quarter, second_half, last_fifth, _MIN_GROWTH, strict=True)
    for earlier_rate, rate, final_rate, min_growth in accounts:
        is_large = _is_large_enough(rate, end.calls - middle.calls, min_growth)
        is_steady = min(rate, final_rate) >= _STEADY_SHARE * earlier_rate
        steady_rates.append(rate if is_large and is_steady else 0)
    steady = _Accounts._make(steady_rates)

    if steady.allocated or steady.on_device:
        return Growth(max(steady.allocated, steady.on_device), end.calls)
    # Resident memory comes last. It counts the heap's holes too, which vary tenfold between runs.
    if steady.resident:
        return Growth(steady.resident, end.calls)
    return None


def _reading_at(readings: list[_Reading], share: float) -> _Reading:
    """Returns the last reading taken within this share of the watch's calls."""
    calls = share * readings[-1].calls
    within = [reading for reading in readings if reading.calls <= calls]
    return within[-1]


def _bytes_in_use(side: Workload) -> _Accounts:
    gc.collect()
    allocated = sys.getallocatedblocks() * _OBJECT_BYTES + allocated_bytes()
    resident = 0
    with suppress(OSError):  # only Linux has this file
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        resident = resident_pages * resource.getpagesize()
    return _Accounts(allocated, resident, side.copy.hardware.allocated())
