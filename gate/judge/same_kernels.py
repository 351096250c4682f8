"""Bounds a duel's ratio from one pair, where both sides do the same native work.

Kernels that are the same, on the same values and with the same settings, take the same time. So a
side can at most have gained all the time that it spends outside them. The pair is still timed,
and has to agree, since a digest can't hold all that decides a kernel's speed.
"""

import math

from ..records import Measurement
from ..stats import Estimate

# The pair's distance from "no change" counts this many times, to allow for its own luck. A choice:
# it must then lie within half of the threshold, and a miss only costs further pairs.
_PAIR_WEIGHT = 2


def applies(measurement: Measurement) -> bool:
    """Whether both sides ran the same kernels on the same values, in every call."""
    base = measurement.base
    if not base or not base.kernels or not measurement.kernels:
        return False
    # Values decide the time of a sort, an index or a denormal number.
    values = measurement.fingerprint
    if not values or not values.results or values != base.fingerprint:
        return False
    pace = measurement.pace
    if not pace or not base.pace or pace.may_stall or pace.reads_clock or base.pace.reads_clock:
        return False
    return measurement.kernels.digest == base.kernels.digest


def ratio(measurement: Measurement) -> Estimate | None:
    """Returns this tree's time / the base's, while only one pair has been timed.

    Its interval always holds 1, so it can pass a case but never block one.
    """
    base = measurement.base
    if not base or len(base.pairs) != 1 or not applies(measurement):
        return None
    assert base.kernels and measurement.kernels
    [pair] = base.pairs
    if len(pair.candidate) != 1:  # it was timed in blocks, which are noisier than slices
        return None
    [own_seconds], [base_seconds] = pair.candidate, pair.reference
    timed = own_seconds / base_seconds
    high = max(timed**_PAIR_WEIGHT, 1 + measurement.kernels.other_seconds / base_seconds)
    low = min(timed**_PAIR_WEIGHT, 1 / (1 + base.kernels.other_seconds / own_seconds))
    error = math.log(high / low) / 2
    return Estimate(timed, low, high, low, high, p_value=1.0, error=error, freedom=1)
