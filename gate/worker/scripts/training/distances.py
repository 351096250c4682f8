"""Measures tensors as root mean squares, a few passes over pieces that stay in the CPU's cache."""

import math
import sys
from collections.abc import Iterator

import torch

from ...model.leaves import is_inexact

_PIECE = 2**16  # elements. A choice: three pieces in float32 and two results fit 2 MB of cache


def size(tensor: torch.Tensor) -> float:
    return _root_mean([_squares(piece) for piece in _pieces(tensor)], tensor)


def distance(values: torch.Tensor, other: torch.Tensor, epsilons: float = 0) -> float:
    """Returns how far two tensors are apart, beyond so many machine epsilons of each element.

    Equal infinities and NaNs are no distance apart, and unequal ones the largest.
    """
    share = epsilons * torch.finfo(other.dtype).eps if is_inexact(other) else 0.0
    sums = []
    for own, others in zip(_pieces(values), _pieces(other), strict=True):
        apart = own - others
        if share:
            apart.abs_().sub_(others.abs(), alpha=share).clamp_(min=0)
        squares = _squares(apart)
        if not math.isfinite(squares):
            is_same = (own == others) | (own.isnan() & others.isnan())
            squares = _squares(apart.double().masked_fill(is_same, 0))
        sums.append(squares)
    result = _root_mean(sums, values)
    return result if math.isfinite(result) else sys.float_info.max


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yields the elements in order, in a dtype in which the difference of two is nearly exact."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    is_narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
    for piece in tensor.reshape(-1).split(_PIECE):
        yield piece.to(torch.float32 if is_narrow else torch.float64)


def _squares(piece: torch.Tensor) -> float:
    return float(piece.dot(piece))


def _root_mean(sums: list[float], tensor: torch.Tensor) -> float:
    return math.sqrt(sum(sums) / max(1, tensor.numel()))
