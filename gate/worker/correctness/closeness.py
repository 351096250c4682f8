"""How far apart two tensors are. Works in chunks, so that it needs little memory."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...records import Discrepancy

CHUNK = 2**18
# Masks write -1e4, -1e9 or the dtype's minimum, which say nothing about the other values' size.
MASK_CEILING = -9000.0


@dataclass(frozen=True)
class Gap:
    """Errors relative to |expected| + scale, where both sides are finite."""

    worst: float
    worst_index: int
    rms: float
    beyond: int  # how many elements exceed the limit


def chunks(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """Matching flat pieces of equally shaped tensors, with floats widened."""
    first = tensors[0]
    if first.numel() <= CHUNK:
        if first.numel():
            yield [_widened(tensor.reshape(-1)) for tensor in tensors]
    elif len(first) == 1:
        yield from chunks(*(tensor[0] for tensor in tensors))
    else:  # by rows, since flattening the whole would copy a tensor that isn't contiguous
        rows = max(1, CHUNK * len(first) // first.numel())
        for pieces in zip(*(tensor.split(rows) for tensor in tensors), strict=True):
            yield from chunks(*pieces)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


def typical_size(tensor: torch.Tensor) -> float:
    """The root mean square of the finite values that are neither zero nor a mask's."""
    ceiling = torch.finfo(tensor.dtype).max / 2
    squares, count = 0.0, 0
    for (values,) in chunks(tensor):
        sizes = values.abs()
        counted = (sizes > 0) & (sizes < ceiling) & (values.real > MASK_CEILING)
        squares += float(sizes.where(counted, 0).square().sum())
        count += int(counted.sum())
    return math.sqrt(squares / count) if count else 0.0


def gap(
    actual: torch.Tensor,
    expected: torch.Tensor,
    scale: float | Sequence[torch.Tensor],
    limit: float = math.inf,
    slack: torch.Tensor | None = None,
) -> Gap:
    """`slack` is how far each element may be off before its error starts.

    With several scales, which broadcast, each element has the smallest.
    """
    worst, worst_index, squares, beyond, offset = 0.0, 0, 0.0, 0, 0
    largest = torch.finfo(actual.dtype).max
    tiny = torch.finfo(actual.dtype).tiny  # below this, the dtype loses digits
    scales = [] if isinstance(scale, float | int) else [s.expand(actual.shape) for s in scale]
    free = [] if slack is None else [slack]
    for got, wanted, *rest in chunks(actual, expected, *free, *scales):
        size: Any = max(scale, tiny) if isinstance(scale, float | int) else None
        size = size or functools.reduce(torch.minimum, rest[len(free) :]).clamp(min=tiny)
        errors = _relative_errors(got, wanted, size, *rest[: len(free)])
        if actual.dtype is not expected.dtype:  # a mask may be each dtype's own minimum
            errors[(got.real < -largest / 2) & (wanted.real < -largest / 2)] = 0
        squares += float(errors.square().sum())
        beyond += int((errors > limit).sum())
        error, index = errors.max(0)
        if error > worst:
            worst, worst_index = float(error), offset + int(index)
        offset += len(errors)
    return Gap(worst, worst_index, math.sqrt(squares / max(1, offset)), beyond)


def slope(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """By what share `actual` is scaled as a whole. Noise mostly cancels out of it."""
    product = squares = 0.0
    for got, wanted in chunks(actual, expected):
        finite = got.isfinite() & wanted.isfinite()
        got, wanted = got[finite], wanted[finite]
        product += float(torch.vdot(wanted, got - wanted).real)
        squares += float(torch.vdot(wanted, wanted).real)
    return abs(product) / squares if squares else 0.0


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


def distance(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """|got - wanted| in float64, for tensors of any dtype."""
    wide = torch.complex128 if got.is_complex() or wanted.is_complex() else torch.float64
    return (got.to(wide) - wanted.to(wide)).abs()


def _relative_errors(
    got: torch.Tensor, wanted: torch.Tensor, scale: float, slack: torch.Tensor | float = 0.0
) -> torch.Tensor:
    errors = (distance(got, wanted) - slack) / (distance(wanted, wanted.new_zeros(())) + scale)
    return errors.where(got.isfinite() & wanted.isfinite(), 0).clamp(0, 1e100)
