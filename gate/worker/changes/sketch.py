"""A few random projections of a tensor. Two sketches are about as far apart as their tensors."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy
import torch

from ..correctness.closeness import MASK_CEILING, chunks

SIZE = 4
_MAX_TENSORS = 8
# So few projections give a distance only roughly, and one below float32's rounding says nothing.
_FURTHER, _ROUNDING = 5, 1e-7
_WIDTH = 4099  # a prime, so that it falls in step with no axis


def sketch(tensor: torch.Tensor) -> list[float]:
    """The projections, and then the norm. They are the same on every machine, but for rounding."""
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    draws, total, squares = numpy.random.RandomState(1), torch.zeros(SIZE, dtype=torch.float64), 0.0
    for (values,) in chunks(tensor.detach()):
        values = values.cpu().double()
        values = values.where(values.isfinite() & (values > MASK_CEILING), -1)  # masks are alike
        rows = torch.nn.functional.pad(values, (0, -len(values) % _WIDTH)).view(-1, _WIDTH)
        signs = torch.from_numpy(draws.randint(2, size=(len(rows), SIZE)) * 2.0 - 1)
        total += (rows @ _directions() * signs).sum(0)
        squares += float(values.square().sum())
    return [*total.tolist(), math.sqrt(squares)]


def sketches(tensors: Iterator[torch.Tensor]) -> list[list[float]]:
    return list(map(sketch, itertools.islice(tensors, _MAX_TENSORS)))


def are_among(some: list[list[float]], others: list[list[float]], share: float) -> bool:
    """Arguments may have moved, or gained company."""
    return all(any(_are_near(one, other, share) for other in others) for one in some)


def is_further(now: list[list[float]], before: list[list[float]], exact: list[list[float]]) -> bool:
    """Whether one tensor is clearly further from its exact values than it was."""
    return any(
        math.dist(new, true) > _FURTHER * max(math.dist(old, true), _ROUNDING * true[-1])
        for new, old, true in zip(now, before, exact, strict=False)
    )


def _are_near(one: Sequence[float], other: Sequence[float], share: float) -> bool:
    return math.dist(one, other) <= share * math.sqrt(SIZE) * max(one[-1], other[-1])


@functools.cache
def _directions() -> torch.Tensor:
    return torch.from_numpy(numpy.random.RandomState(0).standard_normal((_WIDTH, SIZE)))
