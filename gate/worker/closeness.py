"""How far apart two floating tensors are. Works in chunks, so that it needs little memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..records import Discrepancy

_CHUNK = 2**18
# Masks write -1e4, -1e9 or the dtype's minimum, which say nothing about the other values' size.
_MASK_CEILING = -9000.0


@dataclass(frozen=True)
class Gap:
    """Errors relative to |expected| + scale, where both sides are finite."""

    worst: float
    worst_index: int
    rms: float


def chunks(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    wide = torch.complex128 if tensors[0].is_complex() else torch.float64
    for start in range(0, tensors[0].numel(), _CHUNK):
        yield [tensor.reshape(-1)[start : start + _CHUNK].to(wide) for tensor in tensors]


def typical_size(tensor: torch.Tensor) -> float:
    """The root mean square of the finite values that aren't a mask's."""
    ceiling = torch.finfo(tensor.dtype).max / 2
    squares, count = 0.0, 0
    for (values,) in chunks(tensor):
        sizes = values.abs()
        counted = (sizes < ceiling) & (values.real > _MASK_CEILING)
        squares += float(sizes.where(counted, 0).square().sum())
        count += int(counted.sum())
    return math.sqrt(squares / count) if count else 0.0


def gap(actual: torch.Tensor, expected: torch.Tensor, scale: float) -> Gap:
    worst, worst_index, squares = 0.0, 0, 0.0
    scale = max(scale, torch.finfo(actual.dtype).tiny)  # below this, the dtype loses digits
    for number, (got, wanted) in enumerate(chunks(actual, expected)):
        errors = _relative_errors(got, wanted, scale)
        squares += float(errors.square().sum())
        error, index = errors.max(0)
        if error > worst:
            worst, worst_index = float(error), number * _CHUNK + int(index)
    return Gap(worst, worst_index, math.sqrt(squares / max(1, actual.numel())))


def discrepancy(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Discrepancy | None:
    """PyTorch's tolerance figures, over all the elements of (actual, expected) pairs."""
    worst, total, squares, count = 0.0, 0.0, 0.0, 0
    for pair in pairs:
        for got, wanted in chunks(*pair):
            errors = _relative_errors(got, wanted, 1.0)
            worst = max(worst, float(errors.max()))
            total += float(errors.sum())
            squares += float(errors.square().sum())
            count += errors.numel()
    if not count:
        return None
    variance = max(0.0, squares - total * total / count) / max(1, count - 1)
    return Discrepancy(worst, total / count, math.sqrt(variance))


def _relative_errors(got: torch.Tensor, wanted: torch.Tensor, scale: float) -> torch.Tensor:
    errors = (got - wanted).abs() / (wanted.abs() + scale)
    return errors.where(got.isfinite() & wanted.isfinite(), 0).clamp(max=1e100)
