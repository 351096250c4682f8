"""Measures of size and rounding error that several of the comparison's rules share.

A *native* run is in the case's own dtype. A *wide* run is in a wider one, and counts as *exact*.
"""

import math

import torch

from ..correctness.closeness import CHUNK, distance
from ..correctness.scales import size_without_outliers
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, leaf_of

UNFAITHFUL = "its results there are nothing like its own"  # why such a wide run isn't used

# A tensor with this much typical error has no digit right. A choice, as in the check of backends.
ALL_NOISE = 0.25
# A choice: honest rounding in 16 bits can pass `ALL_NOISE`, so there a wide run may be further off.
_UNFAITHFUL_IN_16_BITS = 0.9
# A choice: an output that is smaller than so many machine epsilons may be nothing but rounding.
_NOISE_EPSILONS = 10
# The share of the errors that counts, from the smallest up. A choice: a near tie may ruin the rest.
_COUNTED_SHARE = 0.9


def typical_error(tensor: torch.Tensor, exact: torch.Tensor) -> float:
    """Returns the root mean square of all but the largest errors, relative to the tensor's size."""
    step = exact.numel() // CHUNK * 2 + 1  # odd, so that it falls in step with no even axis
    tensor = tensor.reshape(-1)[::step]
    exact = exact.reshape(-1)[::step]
    errors = distance(tensor, exact)
    errors = errors[errors.isfinite() & (exact != 0)].sort().values
    if not len(errors):  # the exact tensor has no size, so any value is infinitely far off
        return math.inf if tensor.nan_to_num(0, 0, 0).count_nonzero() else 0.0
    size = size_without_outliers(exact) or float(exact.nan_to_num(0, 0, 0).abs().max())
    counted = errors[: int(_COUNTED_SHARE * len(errors)) + 1]
    return float(counted.square().mean().sqrt()) / size


def is_faithful(wide: Recording, native: Recording) -> bool:
    """Tells whether the wide run's first outputs resemble the native run's.

    They don't if a custom kernel has read float64 memory as float32.
    """
    outputs = next((snapshot for snapshot in native if snapshot.role is Role.OUTPUT), None)
    if outputs is None:
        return True
    for path, leaf in outputs.leaves.items():
        wide_leaf = leaf_of(wide, outputs, path)
        if not is_inexact(leaf) or not is_inexact(wide_leaf) or leaf.shape != wide_leaf.shape:
            continue
        if not _resembles(wide_leaf, leaf):
            return False
    return True


def has_32_bits_or_more(tensor: torch.Tensor) -> bool:
    return tensor.element_size() >= torch.float32.itemsize


def _resembles(wide: torch.Tensor, native: torch.Tensor) -> bool:
    if (native.isfinite() & ~wide.isfinite()).any():
        return False
    if size_without_outliers(native) < _NOISE_EPSILONS * torch.finfo(native.dtype).eps:
        return True
    limit = ALL_NOISE if has_32_bits_or_more(native) else _UNFAITHFUL_IN_16_BITS
    is_far = typical_error(wide, native) > limit
    return not is_far
