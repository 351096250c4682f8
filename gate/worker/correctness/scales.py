"""Finer scales than a tensor's typical size, which one outlier or one large column would set."""

import torch

from .closeness import CHUNK, MASK_CEILING

# An element is judged as if no value were more than so many times most of them.
_OUTLIER, _MOST = 8.0, 0.9
# Rows and columns differ by chance too, so only one that is this much smaller has its own scale.
_SLICE_FACTOR, _SMALLEST_SLICE = 4.0, 2


def size_without_outliers(tensor: torch.Tensor) -> float:
    values = tensor.reshape(-1)
    if len(values) > CHUNK:
        picks = torch.randint(len(values), (CHUNK,), generator=torch.Generator().manual_seed(0))
        values = values[picks]
    if not len(sizes := (sizes := _sizes(values))[sizes > 0]):
        return 0.0
    most = sizes.quantile(_MOST, interpolation="lower")
    return float(sizes.clamp(max=_OUTLIER * most).square().mean().sqrt())


def local_scales(
    tensor: torch.Tensor, noisy: torch.Tensor | None = None, tolerance: float = 1.0
) -> list[torch.Tensor]:
    """One for the whole, and one along each axis.

    `noisy` is the tensor with rounding errors. No scale is so fine that those miss the tolerance.
    """
    whole = size_without_outliers(tensor)
    scales = [torch.tensor(whole, dtype=torch.float64)]
    axes = [a for a, n in enumerate(tensor.shape) if 1 < n <= tensor.numel() // _SMALLEST_SLICE]
    sizes = slice_sizes(tensor, None, axes)
    noises = sizes if noisy is None else slice_sizes(tensor, noisy, axes)
    for size, noise in zip(sizes, noises, strict=True):
        floor = size if noisy is None else noise / tolerance
        scales.append((_SLICE_FACTOR * torch.maximum(size, floor)).where(size > 0, whole or 1))
    return scales


def slice_sizes(
    tensor: torch.Tensor, other: torch.Tensor | None, axes: list[int]
) -> list[torch.Tensor]:
    """The root mean square at each index of each axis: of the tensor, or its gap to the other."""
    if not axes:
        return []
    along = max(axes, key=tensor.size)
    step = max(1, CHUNK * tensor.size(along) // tensor.numel())
    shapes = [[n if a == axis else 1 for a, n in enumerate(tensor.shape)] for axis in axes]
    totals = [torch.zeros(2, *shape, dtype=torch.float64) for shape in shapes]
    for start in range(0, tensor.size(along), step):
        length = min(step, tensor.size(along) - start)
        piece = tensor.narrow(along, start, length)
        sizes = _sizes(piece)
        counted = (sizes > 0).double()
        if other is not None:
            sizes = _sizes(piece - other.narrow(along, start, length)) * counted
        for axis, total in zip(axes, totals, strict=True):
            part = total.narrow(along + 1, start, length) if axis == along else total
            part[0] += sizes.square().sum_to_size(part.shape[1:])
            part[1] += counted.sum_to_size(part.shape[1:])
    return [(squares / count.clamp(min=1)).sqrt() for squares, count in totals]


def _sizes(values: torch.Tensor) -> torch.Tensor:
    """Zero for what says nothing about the other values' size."""
    ceiling = torch.finfo(values.dtype).max / 2
    values = values.to(torch.complex128 if values.is_complex() else torch.float64)
    sizes = values.abs()
    return sizes.where((sizes < ceiling) & (values.real > MASK_CEILING), 0)
