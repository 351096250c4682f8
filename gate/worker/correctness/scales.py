"""Estimates the scales that a tensor's errors are relative to.

One outlier or one large column sets a tensor's root mean square, and would hide errors in the rest.
The scales here are finer. A slice is all the elements at one index of one axis, such as a column.
"""

from weakref import WeakKeyDictionary

import torch

from ..model.leaves import is_inexact
from ..model.snapshot import Snapshot
from .closeness import CHUNK, MASK_CEILING, typical_size

# Sizes are capped at _OUTLIER_FACTOR times their quantile _BULK_QUANTILE. Both are choices: up to a
# tenth of the values can be outliers, and normally distributed ones (13 sigma) are never capped.
_BULK_QUANTILE = 0.9
_OUTLIER_FACTOR = 8.0
# Slices differ by chance too, so only one that is this many times smaller than the whole gets a
# finer scale. A choice: a lower factor finds more in small columns, and gives more false alarms.
_SLICE_FACTOR = 4.0
# A slice of one element would be its own scale, and so have no room near zero.
_MIN_SLICE_ELEMENTS = 2

# Each of a snapshot's tensors asks for this. Weak keys, as a snapshot may be as large as the model.
_largest_sizes: WeakKeyDictionary[Snapshot, float] = WeakKeyDictionary()


def largest_size(snapshot: Snapshot) -> float:
    """Returns the largest typical size among the snapshot's float tensors."""
    if snapshot not in _largest_sizes:
        sizes = (typical_size(leaf) for leaf in snapshot.leaves.values() if is_inexact(leaf))
        _largest_sizes[snapshot] = max(sizes, default=0.0)
    return _largest_sizes[snapshot]


def size_without_outliers(tensor: torch.Tensor) -> float:
    """Estimates the root mean square of the values that aren't zero, with outliers capped."""
    values = tensor.reshape(-1)
    if len(values) > CHUNK:
        generator = torch.Generator().manual_seed(0)
        values = values[torch.randint(len(values), (CHUNK,), generator=generator)]
    sizes = _sizes(values)
    sizes = sizes[sizes > 0]
    if len(sizes) == 0:
        return 0.0
    bulk = sizes.quantile(_BULK_QUANTILE, interpolation="lower")
    capped = sizes.clamp(max=_OUTLIER_FACTOR * bulk)
    return float(capped.square().mean().sqrt())


def local_scales(
    tensor: torch.Tensor, noisy: torch.Tensor | None = None, tolerance: float = 1.0
) -> list[torch.Tensor]:
    """Returns a scale for the whole tensor, and then for each axis the scales of its slices.

    They broadcast to the tensor's shape. `noisy` is the same tensor with rounding errors: no
    slice's scale is then so fine that those errors would exceed `tolerance`.
    """
    whole = size_without_outliers(tensor)
    longest_axis = tensor.numel() // _MIN_SLICE_ELEMENTS
    axes = [axis for axis, length in enumerate(tensor.shape) if 1 < length <= longest_axis]
    sizes = slice_sizes(tensor, None, axes)
    floors = sizes
    if noisy is not None:
        floors = [noise / tolerance for noise in slice_sizes(tensor, noisy, axes)]

    scales = [torch.tensor(whole, dtype=torch.float64)]
    for size, floor in zip(sizes, floors, strict=True):
        scale = _SLICE_FACTOR * torch.maximum(size, floor)
        scales.append(scale.where(size > 0, whole or 1))  # a slice of zeros has no size of its own
    return scales


def slice_sizes(
    tensor: torch.Tensor, other: torch.Tensor | None, axes: list[int]
) -> list[torch.Tensor]:
    """Returns for each of `axes` its slices' root mean squares, shaped to broadcast.

    They are of `tensor`, or of its difference from `other` if that is given. Either way, only the
    elements count at which `tensor` is finite, and neither zero nor a mask's.
    """
    if not axes:
        return []
    squares = {axis: _zero_per_slice(tensor, axis) for axis in axes}
    counts = {axis: _zero_per_slice(tensor, axis) for axis in axes}

    # To need little memory, the tensor is cut into pieces along its longest axis.
    cut_axis = max(axes, key=tensor.size)
    step = max(1, CHUNK * tensor.size(cut_axis) // tensor.numel())
    for start in range(0, tensor.size(cut_axis), step):
        length = min(step, tensor.size(cut_axis) - start)
        piece = tensor.narrow(cut_axis, start, length)
        sizes = _sizes(piece)
        counted = (sizes > 0).double()
        if other is not None:
            sizes = _sizes(piece - other.narrow(cut_axis, start, length)) * counted
        for axis in axes:
            for total, values in ((squares[axis], sizes.square()), (counts[axis], counted)):
                part = total.narrow(cut_axis, start, length) if axis == cut_axis else total
                part.add_(values.sum_to_size(part.shape))
    return [(squares[axis] / counts[axis].clamp(min=1)).sqrt() for axis in axes]


def _zero_per_slice(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    shape = [1] * tensor.dim()
    shape[axis] = tensor.size(axis)
    return torch.zeros(shape, dtype=torch.float64)


def _sizes(values: torch.Tensor) -> torch.Tensor:
    """Returns the absolute values in float64, with zero in place of NaN, Inf and masks' values."""
    ceiling = torch.finfo(values.dtype).max / 2  # above it, a value stands in for infinity
    values = values.to(torch.complex128 if values.is_complex() else torch.float64)
    sizes = values.abs()
    return sizes.where((sizes < ceiling) & (values.real > MASK_CEILING), 0)
