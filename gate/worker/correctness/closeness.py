"""Measures how far apart two tensors are. It works in chunks, so that it needs little memory.

An element's error is |actual - expected| / (|expected| + scale). The scale, usually the tensor's
typical size, keeps the error of an element near zero from being huge.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from ...records import Discrepancy

# The most elements that are worked on at once. A choice: a chunk takes 2 MiB in float64, and
# smaller ones would spend more time in Python.
CHUNK = 2**18
# Values at or below this count as a mask's, and say nothing about the other values' size. It lies
# just above what attention masks write: -1e4, -1e9 or the dtype's minimum.
MASK_CEILING = -9000.0
# Errors are capped here, so that the sum of their squares stays below float64's 1.8e308.
_MAX_ERROR = 1e100


@dataclass(frozen=True)
class ErrorSummary:
    """The errors of a tensor's elements. One that isn't finite on both sides has no error."""

    worst: float
    worst_index: int  # in the flattened tensor
    rms: float  # the root mean square
    beyond: int  # how many elements exceed the limit


def chunks(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """Yields matching flat pieces of equally shaped tensors, with floats in double precision."""
    first = tensors[0]
    if first.numel() == 0:
        return
    if first.numel() <= CHUNK:
        yield [_in_double_precision(tensor.reshape(-1)) for tensor in tensors]
    elif len(first) == 1:
        yield from chunks(*(tensor[0] for tensor in tensors))
    else:  # by rows, since flattening the whole would copy a tensor that isn't contiguous
        rows = max(1, CHUNK * len(first) // first.numel())
        splits = [tensor.split(rows) for tensor in tensors]
        for pieces in zip(*splits, strict=True):
            yield from chunks(*pieces)


def typical_size(tensor: torch.Tensor) -> float:
    """Returns the root mean square of the finite values that are neither zero nor a mask's."""
    ceiling = torch.finfo(tensor.dtype).max / 2  # above it, a value stands in for infinity
    squares = 0.0
    count = 0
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
    allowance: torch.Tensor | None = None,
) -> ErrorSummary:
    """Summarises the elements' errors, and counts those above `limit`.

    `scale` is one number, or several tensors that broadcast, of which each element takes the
    smallest. `allowance` is how far each element may be off before its error starts.
    """
    worst = 0.0
    worst_index = 0
    squares = 0.0
    beyond = 0
    count = 0
    for errors in _errors_by_chunk(actual, expected, scale, allowance):
        squares += float(errors.square().sum())
        beyond += int((errors > limit).sum())
        error, index = errors.max(0)
        if error > worst:
            worst = float(error)
            worst_index = count + int(index)
        count += len(errors)
    return ErrorSummary(worst, worst_index, math.sqrt(squares / max(1, count)), beyond)


def slope(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Returns by what share `actual` is scaled as a whole: 0.1 for 0.9 or 1.1 times `expected`.

    It is the least-squares slope of the difference over `expected`, so noise mostly cancels out.
    """
    product = 0.0
    squares = 0.0
    for got, wanted in chunks(actual, expected):
        finite = got.isfinite() & wanted.isfinite()
        got, wanted = got[finite], wanted[finite]
        product += float(torch.vdot(wanted, got - wanted).real)
        squares += float(torch.vdot(wanted, wanted).real)
    return abs(product) / squares if squares else 0.0


def discrepancy(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Discrepancy | None:
    """Returns the max, mean and std of the errors of all (actual, expected) pairs' elements.

    The scale is 1, which gives the figures of PyTorch's own tolerance check.
    """
    worst = 0.0
    total = 0.0
    squares = 0.0
    count = 0
    for actual, expected in pairs:
        for got, wanted in chunks(actual, expected):
            errors = _relative_errors(got, wanted, scale=1.0)
            worst = max(worst, float(errors.max()))
            total += float(errors.sum())
            squares += float(errors.square().sum())
            count += errors.numel()
    if not count:
        return None
    variance = max(0.0, squares - total * total / count) / max(1, count - 1)
    return Discrepancy(worst, total / count, math.sqrt(variance))


def distance(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Returns |got - wanted| in float64, for tensors of any dtype."""
    wide = torch.complex128 if got.is_complex() or wanted.is_complex() else torch.float64
    return (got.to(wide) - wanted.to(wide)).abs()


def _errors_by_chunk(
    actual: torch.Tensor,
    expected: torch.Tensor,
    scale: float | Sequence[torch.Tensor],
    allowance: torch.Tensor | None,
) -> Iterator[torch.Tensor]:
    limits = torch.finfo(actual.dtype)
    smallest_scale = limits.tiny  # below this, the dtype loses digits
    near_minimum = -limits.max / 2

    # These are cut into the same chunks as the two tensors: the allowance, then the scales.
    per_element = []
    if allowance is not None:
        per_element.append(allowance)
    if not isinstance(scale, float | int):
        per_element.extend(tensor.expand(actual.shape) for tensor in scale)

    for got, wanted, *pieces in chunks(actual, expected, *per_element):
        chunk_allowance = 0.0 if allowance is None else pieces.pop(0)
        chunk_scale: torch.Tensor | float
        if isinstance(scale, float | int):
            chunk_scale = max(scale, smallest_scale)
        else:
            chunk_scale = functools.reduce(torch.minimum, pieces).clamp(min=smallest_scale)
        errors = _relative_errors(got, wanted, chunk_scale, chunk_allowance)
        if actual.dtype is not expected.dtype:  # a mask may be each dtype's own minimum
            errors[(got.real < near_minimum) & (wanted.real < near_minimum)] = 0
        yield errors


def _relative_errors(
    got: torch.Tensor,
    wanted: torch.Tensor,
    scale: torch.Tensor | float,
    allowance: torch.Tensor | float = 0.0,
) -> torch.Tensor:
    sizes = distance(wanted, wanted.new_zeros(()))
    errors = (distance(got, wanted) - allowance) / (sizes + scale)
    return errors.where(got.isfinite() & wanted.isfinite(), 0).clamp(0, _MAX_ERROR)


def _in_double_precision(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor
