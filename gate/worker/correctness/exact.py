"""The differences that no tolerance excuses, and the words for an element."""

from typing import Any, NamedTuple

import numpy
import torch

from ...units import count
from ..model.leaves import Structure, is_inexact
from .closeness import chunks

ABSENT: Any = object()


class Names(NamedTuple):
    """What follows each side's value in a message."""

    actual: str
    expected: str

    def contrast(self, got: object, wanted: object) -> str:
        return f"{got} {self.actual}, but {wanted} {self.expected}"


def form_problem(actual: Any, expected: Any, names: Names) -> str | None:
    """A difference in structure, shape or dtype, or in a value that is no tensor."""
    if isinstance(actual, Structure) and isinstance(expected, Structure) and expected.uses:
        return _container_problem(actual, expected, names)
    if not (isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor)):
        are_texts = isinstance(actual, Structure) and isinstance(expected, Structure)
        same = (
            repr(actual) == repr(expected)
            if are_texts
            else type(actual) is type(expected) and actual == expected
        )
        return None if same else f"is {names.contrast(_describe(actual), _describe(expected))}"
    if actual.shape != expected.shape:
        return f"has shape {names.contrast(tuple(actual.shape), tuple(expected.shape))}"
    if actual.dtype != expected.dtype:
        return f"has dtype {names.contrast(actual.dtype, expected.dtype)}"
    return None


def _container_problem(actual: Structure, expected: Structure, names: Names) -> str | None:
    """None if the new one can be used in every way that the old one could."""
    now, before = actual.positions or (), expected.positions
    uses = {*actual.uses, "iteration"} if actual.positions is not None else set(actual.uses)
    if not uses.issuperset(expected.uses) or (before is not None and len(before) != len(now)):
        if actual == expected and before is not None:
            return f"has {names.contrast(count(len(now), 'item'), len(before))}"
        return f"is {names.contrast(actual, expected)}"
    if before is not None and "attributes" in expected.uses and now != before:
        fields = (f"({', '.join(step[1:] for step in steps)})" for steps in (now, before))
        return f"has the fields {names.contrast(*fields)}"
    return None


def element_problem(
    actual: torch.Tensor,
    expected: torch.Tensor,
    names: Names,
    finite_only: bool = False,
    slack: torch.Tensor | None = None,
) -> str | None:
    """Integers or booleans that differ where they have no `slack`, or misplaced NaN and Inf."""
    number, first, offset = 0, 0, 0
    for got, wanted, *free in chunks(actual, expected, *([] if slack is None else [slack])):
        differs = got != wanted
        if is_inexact(wanted):
            differs &= ~(got.isfinite() & wanted.isfinite()) & ~(got.isnan() & wanted.isnan())
        if finite_only:
            differs &= wanted.isfinite()
        if free:
            differs &= free[0] == 0
        if not number:
            first = offset + int(differs.byte().argmax())
        number += int(differs.sum())
        offset += len(differs)
    return describe_elements(actual, expected, first, number, names) if number else None


def count_nan(tensor: torch.Tensor) -> int:
    return sum(int(values.isnan().sum()) for (values,) in chunks(tensor))


def has_finite(tensor: torch.Tensor) -> bool:
    return any(values.isfinite().any() for (values,) in chunks(tensor))


def describe_elements(
    actual: torch.Tensor, expected: torch.Tensor, index: int, number: int, names: Names
) -> str:
    position = [int(axis) for axis in numpy.unravel_index(index, tuple(actual.shape))]
    got, wanted = (_number(tensor[tuple(position)].item()) for tensor in (actual, expected))
    if not position:
        return f"is {names.contrast(got, wanted)}"
    share = f"{number} of {actual.numel()} elements"
    return f"is off in {share}: at {position} it is {names.contrast(got, wanted)}"


def _describe(leaf: object) -> str:
    if leaf is ABSENT:
        return "missing"
    return "a tensor" if isinstance(leaf, torch.Tensor) else f"{leaf!r:.80}"


def _number(value: complex) -> str:
    text = str(value) if isinstance(value, int) else f"{value:.7g}"
    return text.replace("nan", "NaN").replace("inf", "Inf")
