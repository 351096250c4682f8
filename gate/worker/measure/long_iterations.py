"""Profiles a side whose iterations are long, with as few of them as it can.

One is enough if none so far took much longer than most. Otherwise further profiles tell a *stall*,
which is work or a wait in only some iterations, from a busy machine, which slows the same kernels.
"""

import statistics
from dataclasses import replace
from typing import NamedTuple

from ...records import Kernels, Operator
from ..workloads.base import Workload
from .operators import profile_with_kernels

# Stalls are looked for in so many iterations. A choice: as many as a duel of four pairs spans.
_ITERATIONS = 5
# Iterations are even within this share. A choice: a smaller stall in one of five is under the
# default threshold.
_UNEVEN_SHARE = 0.25


class Study(NamedTuple):
    operators: tuple[Operator, ...]
    kernels: Kernels | None
    may_stall: bool


def study(side: Workload, *, is_base: bool = False) -> Study:
    """Profiles a side. The base's stalls aren't looked into, as no change is to blame for them."""
    operators, first = profile_with_kernels(side)
    typical = statistics.median_low(side.paces)
    stall_seconds = _UNEVEN_SHARE * typical
    is_uneven = max(side.paces) > typical + stall_seconds
    if not is_uneven or is_base or not first:
        return Study(operators, first, may_stall=is_uneven)

    other_seconds = [first.other_seconds]
    while len(other_seconds) < _ITERATIONS:
        _, kernels = profile_with_kernels(side)
        if not kernels or kernels.digest != first.digest:
            return Study(operators, kernels=None, may_stall=True)
        other_seconds.append(kernels.other_seconds)
    if max(other_seconds) - min(other_seconds) > stall_seconds:
        return Study(operators, kernels=None, may_stall=True)
    on_average = replace(first, other_seconds=statistics.fmean(other_seconds))
    return Study(operators, on_average, may_stall=False)
