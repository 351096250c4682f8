"""Judges a tensor that is beyond its tolerance by how much eager itself rounds.

There are three versions of it: `actual` is the candidate's, `expected` is eager's, and `precise`
comes from eager in a wider dtype, and stands in for the true values. The candidate passes if it is
not much further from the true values than eager is.
"""

from typing import NamedTuple

import torch

from ..model.snapshot import Role, Snapshot
from .closeness import distance, gap, typical_size
from .compare import Pair
from .scales import largest_size, local_scales

# How many times eager's RMS error the candidate may have. PyTorch's own accuracy check allows 2,
# and 3 in half precision.
_RMS_FACTOR = 3.0
# The same for the worst element. A choice: higher than for the RMS, as a maximum varies more.
WORST_FACTOR = 4.0
# A relative error of this size leaves no digit right. A choice of where rounding ends.
ALL_NOISE = 0.25
# A tensor this far below another, such as the model's largest gradient, may be only rounding noise
# beside it. A choice: a larger share would judge more real gradients too loosely.
NOISE_SHARE = 1e-2

# A small gradient is a long sum of large terms, which compiled code adds up in float32 and eager in
# float64. So it may be off by a share of the largest gradient, up to a share of its own size. Both
# are choices: larger ones hide faults in small gradients, and smaller ones fail healthy sums.
_SUM_SHARE_OF_LARGEST = 3e-5
SUM_SHARE_OF_ITSELF = 3e-3

# For a tensor that is only rounding noise. All three are choices, between failing a healthy
# model on its noise and missing a fault in values that small.
_MAX_NOISE_IN_EPSILONS = 1000  # a larger tensor is no noise
_NOISE_FACTOR = 30  # how many times eager's noise the candidate's may be
_MAX_NOISE_FLOOR = 1e-6  # one machine epsilon always passes, but only up to this

# All gradients of a model are judged with an eye on the largest, and so are all parameters.
ROLES_WITH_SHARED_SCALE = (Role.GRADIENT, Role.PARAMETER)
# The rows and columns of these are also judged each at their own scale.
ROLES_WITH_LOCAL_SCALES = (Role.OUTPUT, Role.INPUT)


class Estimate(NamedTuple):
    """The candidate's error, and the most that it may be."""

    error: float
    allowed: float
    is_noisy: bool = False  # eager's own rounding is about as large as the values


def estimate_error(
    pair: Pair, precise: torch.Tensor, tolerance: float, allowance: torch.Tensor | None
) -> Estimate | None:
    """Measures the candidate against `precise`, or returns None if that can't serve as the truth.

    `allowance` is how far each element may be off because of a near tie.
    """
    if precise.shape != pair.expected.shape:
        return None
    if pair.snapshot.role not in ROLES_WITH_SHARED_SCALE:
        if _is_only_noise(pair.expected, precise):
            return _estimate_for_noise(pair, precise)
        # A model that computes something else in another dtype says nothing about its rounding.
        computes_the_same = gap(pair.expected, precise, typical_size(precise)).rms < ALL_NOISE
        if not computes_the_same:
            return None

    estimate = _estimate_at_one_scale(pair, precise, tolerance, allowance)
    has_passed = not estimate.is_noisy and estimate.error <= estimate.allowed
    if has_passed and pair.snapshot.role in ROLES_WITH_LOCAL_SCALES:
        scales = local_scales(precise, pair.expected, tolerance)
        return _estimate_at(scales, pair, precise, tolerance, allowance)
    return estimate


def shared_scale(snapshot: Snapshot) -> float:
    """Returns the typical size of the largest gradient or parameter, and 0 for other roles."""
    if snapshot.role not in ROLES_WITH_SHARED_SCALE:
        return 0.0
    return largest_size(snapshot)


def _is_only_noise(expected: torch.Tensor, precise: torch.Tensor) -> bool:
    """Returns whether a tensor is truly about zero, like the mean of what was just normalised.

    A wider dtype shrinks such a tensor by orders of magnitude, which it does to no real value.
    """
    if precise.dtype is expected.dtype:
        return False
    size = typical_size(expected)
    shrinks = typical_size(precise) <= NOISE_SHARE * size
    return shrinks and size < _MAX_NOISE_IN_EPSILONS * torch.finfo(expected.dtype).eps


def _estimate_for_noise(pair: Pair, precise: torch.Tensor) -> Estimate:
    """Only asks that noise stays small, since another order of summing gives other noise."""
    eager_noise = _largest_distance(pair.expected, precise)
    candidate_noise = _largest_distance(pair.actual, precise)
    floor = min(torch.finfo(pair.expected.dtype).eps, _MAX_NOISE_FLOOR)
    return Estimate(candidate_noise, max(_NOISE_FACTOR * eager_noise, floor), is_noisy=True)


def _estimate_at_one_scale(
    pair: Pair, precise: torch.Tensor, tolerance: float, allowance: torch.Tensor | None
) -> Estimate:
    """Judges all elements at the tensor's typical size, or at the shared scale if it has none."""
    scale = typical_size(precise)
    eager = gap(pair.expected, precise, scale)
    has_no_right_digit = not scale or eager.rms > ALL_NOISE
    largest = shared_scale(pair.snapshot)
    if has_no_right_digit and scale < NOISE_SHARE * largest:
        scale = largest  # it is truly zero, like the gradient of a bias in front of a batch norm
        eager = gap(pair.expected, precise, scale)
    elif largest and scale and pair.expected.dtype is not torch.float64:
        tolerance += min(_SUM_SHARE_OF_LARGEST * largest / scale, SUM_SHARE_OF_ITSELF)
    estimate = _estimate_at(scale, pair, precise, tolerance, allowance)
    return estimate._replace(is_noisy=eager.rms > ALL_NOISE)


def _estimate_at(
    scale: float | list[torch.Tensor],
    pair: Pair,
    precise: torch.Tensor,
    tolerance: float,
    allowance: torch.Tensor | None,
) -> Estimate:
    """Returns the worst element's error or the RMS error: whichever uses more of its limit."""
    eager = gap(pair.expected, precise, scale)
    candidate = gap(pair.actual, precise, scale, allowance=allowance)
    worst = Estimate(candidate.worst, tolerance + WORST_FACTOR * eager.worst)
    overall = Estimate(candidate.rms, tolerance + _RMS_FACTOR * eager.rms)
    return max(worst, overall, key=lambda estimate: estimate.error / estimate.allowed)


def _largest_distance(one: torch.Tensor, other: torch.Tensor) -> float:
    return float(distance(one, other).nan_to_num(0, 0).max())
