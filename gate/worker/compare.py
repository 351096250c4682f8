"""Decides whether two sides did the same thing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from ..records import Failure, Status
from .closeness import Gap, gap, typical_size
from .snapshot import Role, Snapshot

# Relative to an element's size plus its tensor's typical size.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3}
_COARSE_TOLERANCE = 2e-2  # bfloat16 and below
# How many times eager's own rounding error the candidate may have.
_WORST_FACTOR, _RMS_FACTOR = 4.0, 3.0
# A gradient this far below the model's largest may be nothing but rounding noise.
_NOISE_SHARE = 1e-2


@dataclass(frozen=True)
class Comparison:
    """Holds the reference's snapshots, to judge others against.

    `precise` gives those of a run in higher precision. It is only called when a tensor is
    beyond its tolerance, to learn whether eager's own rounding is as large.
    """

    expected: list[Snapshot]
    precise: Callable[[], list[Snapshot] | None]
    tolerance: float | None = None

    def first_mismatch(self, actual: list[Snapshot]) -> Failure | None:
        for number, (got, wanted) in enumerate(zip(actual, self.expected, strict=True)):
            for path in wanted.leaves | got.leaves:
                name = wanted.name(path)
                if problem := _exact_problem(got, wanted, path):
                    return Failure(Status.FAIL_ACCURACY, f"{name} {problem}")
                if mismatch := self._value_mismatch(got.leaves[path], number, path):
                    return mismatch
        return None

    def _value_mismatch(self, actual: Any, number: int, path: str) -> Failure | None:
        snapshot = self.expected[number]
        expected = snapshot.leaves[path]
        if not _is_inexact(expected) or torch.equal(actual, expected):
            return None
        allowed = self.tolerance or _TOLERANCES.get(expected.dtype.to_real(), _COARSE_TOLERANCE)
        found = gap(actual, expected, typical_size(expected))
        if found.worst <= allowed:
            return None
        precise = None if self.tolerance else self.precise()
        exact = precise[number].leaves.get(path) if precise else None
        if precise and isinstance(exact, torch.Tensor) and exact.shape == expected.shape:
            error, allowed = _arbitrate(actual, expected, exact, precise[number], allowed)
        else:
            scale = max(typical_size(expected), _NOISE_SHARE * _largest_size(snapshot))
            error = gap(actual, expected, scale).worst
        if error <= allowed:
            return None
        cause = f"{snapshot.name(path)} {_element(actual, expected, found.worst_index)}"
        covering = f"`tolerance: {found.worst * 1.05:.2g}`"
        remedy = f"If rounding explains it, {covering} on the model covers this tensor."
        return Failure(Status.FAIL_ACCURACY, cause, error, allowed, remedy)


def first_nan(snapshots: list[Snapshot]) -> str | None:
    """A NaN among the results is no evidence, even when both sides have it."""
    for snapshot in snapshots:
        if snapshot.role in (Role.OUTPUT, Role.GRADIENT):
            for path, leaf in snapshot.leaves.items():
                if _is_inexact(leaf) and (count := int(leaf.isnan().sum())):
                    return f"{snapshot.name(path)} has {count} NaN of {leaf.numel()}"
    return None


def _arbitrate(
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor,
    precise: Snapshot,
    tolerance: float,
) -> tuple[float, float]:
    """The candidate's error against the precise run, and what eager's own error allows."""
    scale = typical_size(exact)
    eager_has_no_right_digit = typical_size(expected - exact) >= scale / 2
    if eager_has_no_right_digit and scale < _NOISE_SHARE * (largest := _largest_size(precise)):
        scale = largest  # truly zero, like the gradient of a bias in front of a batch norm
    candidate: Gap = gap(actual, exact, scale)
    eager: Gap = gap(expected, exact, scale)
    worst = candidate.worst, tolerance + _WORST_FACTOR * eager.worst
    overall = candidate.rms, tolerance + _RMS_FACTOR * eager.rms
    return max(worst, overall, key=lambda pair: pair[0] / pair[1])


def _largest_size(snapshot: Snapshot) -> float:
    """Gradients share one scale, and so do parameters. Outputs each have their own."""
    if snapshot.role not in (Role.GRADIENT, Role.PARAMETER):
        return 0.0
    return max(typical_size(leaf) for leaf in snapshot.leaves.values() if _is_inexact(leaf))


def _is_inexact(leaf: object) -> bool:
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def _exact_problem(got: Snapshot, wanted: Snapshot, path: str) -> str | None:
    """Whatever differs that no tolerance can excuse."""
    if path not in got.leaves:
        return "is missing"
    if path not in wanted.leaves:
        return "is not there in eager"
    actual, expected = got.leaves[path], wanted.leaves[path]
    if not (isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor)):
        same = type(actual) is type(expected) and actual == expected
        return None if same else f"is {_describe(actual)}, but {_describe(expected)} in eager"
    if actual.shape != expected.shape:
        return f"has shape {tuple(actual.shape)}, but {tuple(expected.shape)} in eager"
    if actual.dtype != expected.dtype:
        return f"has dtype {actual.dtype}, but {expected.dtype} in eager"
    differs = actual != expected
    if _is_inexact(expected) and differs.any():
        differs &= ~(actual.isfinite() & expected.isfinite()) & ~(actual.isnan() & expected.isnan())
    if count := int(differs.sum()):
        first = int(differs.reshape(-1).byte().argmax())
        others = f", and {count - 1} more of {actual.numel()} elements differ" if count > 1 else ""
        return _element(actual, expected, first) + others
    return None


def _describe(leaf: object) -> str:
    return "a tensor" if isinstance(leaf, torch.Tensor) else f"{leaf!r:.80}"


def _element(actual: torch.Tensor, expected: torch.Tensor, index: int) -> str:
    got, wanted = (_number(tensor.reshape(-1)[index].item()) for tensor in (actual, expected))
    position = [int(axis) for axis in numpy.unravel_index(index, tuple(actual.shape))]
    return f"is {got}{f' at {position}' if position else ''}, but {wanted} in eager"


def _number(value: complex) -> str:
    text = str(value) if isinstance(value, int) else f"{value:.7g}"
    return text.replace("nan", "NaN").replace("inf", "Inf")
