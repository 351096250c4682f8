"""Reduces a tensor to a few numbers, from which its distance to another can be estimated.

A tensor's *projection* is a list of its dot products with a few fixed random directions, and then
its norm. Users' baselines and stored outputs hold these numbers, so a change to any seed or formula
here makes those files invalid.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy
import torch

from ..correctness.closeness import MASK_CEILING, chunks
from ..model.blind_spots import generator_for

Projection = list[float]

# A choice: more would estimate a distance better, and lengthen each signature in a baseline.
DIRECTIONS = 4
# A tensor is projected in rows of this length. It is a prime, so it falls in step with no axis.
_ROW_LENGTH = 4099
# Of a call's inputs or outputs. A choice: more would slow the trace of every submodule.
_MAX_TENSORS = 8
# How many times a distance must grow. A choice: so few directions give it only roughly.
_CLEARLY_FURTHER = 5
# About float32's machine epsilon. A distance below this share of the norm says nothing.
_FLOAT32_ROUNDING = 1e-7


def project(tensor: torch.Tensor) -> Projection:
    """Returns the tensor's projection, which is the same on every machine but for rounding."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    generator = _signs_generator()
    generator.seed(1)
    products = torch.zeros(DIRECTIONS, dtype=torch.float64)
    squares = 0.0
    for (values,) in chunks(tensor.detach()):
        values = values.cpu().double()
        is_ordinary = values.isfinite() & (values > MASK_CEILING)
        values = values.where(is_ordinary, -1)  # so that all ways to write a mask are alike
        padding = -len(values) % _ROW_LENGTH
        rows = torch.nn.functional.pad(values, (0, padding)).view(-1, _ROW_LENGTH)
        # All rows share their directions, and random signs tell them apart.
        signs = torch.from_numpy(generator.randint(2, size=(len(rows), DIRECTIONS)) * 2.0 - 1)
        products += (rows @ _row_directions() * signs).sum(0)
        squares += float(values.square().sum())
    return [*products.tolist(), math.sqrt(squares)]


def project_first_few(tensors: Iterator[torch.Tensor]) -> list[Projection]:
    return [project(tensor) for tensor in itertools.islice(tensors, _MAX_TENSORS)]


def norm_of(projection: Sequence[float]) -> float:
    """Returns the norm of the tensor that was projected."""
    return projection[-1]


def signs_for(name: str) -> torch.Tensor:
    """Returns 1 or -1 for each direction, drawn from the name.

    Where projections are added up, these keep two tensors from changing places unnoticed.
    """
    return torch.randint(2, (DIRECTIONS,), generator=generator_for(name)) * 2 - 1


def are_near(one: Sequence[float], other: Sequence[float], tolerance: float) -> bool:
    """Tells whether two projected tensors differ by at most `tolerance` times their norm."""
    # Each direction alone shows about the whole distance, so together they show sqrt(n) times it.
    allowed = tolerance * math.sqrt(DIRECTIONS) * max(norm_of(one), norm_of(other))
    return math.dist(one, other) <= allowed


def are_among(wanted: list[Projection], found: list[Projection], tolerance: float) -> bool:
    """Tells whether each wanted tensor is near one that was found, in any position."""
    return all(any(are_near(one, other, tolerance) for other in found) for one in wanted)


def is_further(now: list[Projection], before: list[Projection], exact: list[Projection]) -> bool:
    """Tells whether any tensor is clearly further from its exact values than it was before."""
    for new, old, true in zip(now, before, exact, strict=False):
        old_distance = max(math.dist(old, true), _FLOAT32_ROUNDING * norm_of(true))
        if math.dist(new, true) > _CLEARLY_FURTHER * old_distance:
            return True
    return False


@functools.cache
def _signs_generator() -> numpy.random.RandomState:
    """Making one takes much longer than seeding it."""
    return numpy.random.RandomState()


@functools.cache
def _row_directions() -> torch.Tensor:
    generator = numpy.random.RandomState(0)
    return torch.from_numpy(generator.standard_normal((_ROW_LENGTH, DIRECTIONS)))
