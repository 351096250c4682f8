"""Finds the differences that no tolerance excuses, and puts differences into words.

A problem is returned as text that continues a value's name, such as "has shape (2,) now, but (3,)
in eager". None means that there is no problem. A `Structure` stands for a container.
"""

from typing import Any, NamedTuple

import numpy
import torch

from ...units import count
from ..model.leaves import Structure, is_inexact
from .closeness import chunks

ABSENT: Any = object()  # stands for a value that one side doesn't have

# A choice: enough of a value's `repr` to recognise it, within one line of a message.
_MAX_REPR_LENGTH = 80
# float32 holds about 7 significant digits.
_DIGITS = 7


class Names(NamedTuple):
    """The words that follow each side's value in a message, such as "now" and "in eager"."""

    actual: str
    expected: str

    def contrast(self, got: object, wanted: object) -> str:
        return f"{got} {self.actual}, but {wanted} {self.expected}"


def form_problem(actual: Any, expected: Any, names: Names) -> str | None:
    """Describes a difference in structure, shape or dtype, or in a value that is no tensor."""
    if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor):
        if actual.shape != expected.shape:
            return f"has shape {names.contrast(tuple(actual.shape), tuple(expected.shape))}"
        if actual.dtype != expected.dtype:
            return f"has dtype {names.contrast(actual.dtype, expected.dtype)}"
        return None
    if isinstance(actual, Structure) and isinstance(expected, Structure):
        if expected.uses:
            return _container_problem(actual, expected, names)
        is_same = repr(actual) == repr(expected)
    else:
        is_same = type(actual) is type(expected) and actual == expected
    if is_same:
        return None
    return f"is {names.contrast(_describe(actual), _describe(expected))}"


def element_problem(
    actual: torch.Tensor,
    expected: torch.Tensor,
    names: Names,
    *,
    finite_only: bool = False,
    excused: torch.Tensor | None = None,
) -> str | None:
    """Describes integers or booleans that differ, or floats with NaN or Inf in other places.

    With `finite_only`, only elements that are finite in `expected` count. Those at which `excused`
    is true or not zero never count.
    """
    tensors = [actual, expected]
    if excused is not None:
        tensors.append(excused)
    differing = 0
    first_index = 0
    offset = 0
    for got, wanted, *excused_piece in chunks(*tensors):
        differs = got != wanted
        if is_inexact(wanted):
            both_finite = got.isfinite() & wanted.isfinite()
            both_nan = got.isnan() & wanted.isnan()
            differs &= ~both_finite & ~both_nan
        if finite_only:
            differs &= wanted.isfinite()
        if excused_piece:
            differs &= excused_piece[0] == 0
        if not differing:
            first_index = offset + int(differs.byte().argmax())
        differing += int(differs.sum())
        offset += len(differs)
    if not differing:
        return None
    return describe_elements(actual, expected, first_index, differing, names)


def describe_elements(
    actual: torch.Tensor, expected: torch.Tensor, index: int, number: int, names: Names
) -> str:
    """Says that `number` elements differ, and shows the one at `index` of the flattened tensors."""
    position = [int(axis) for axis in numpy.unravel_index(index, tuple(actual.shape))]
    got = _format_number(actual[tuple(position)].item())
    wanted = _format_number(expected[tuple(position)].item())
    if not position:  # a scalar
        return f"is {names.contrast(got, wanted)}"
    share = f"{number} of {actual.numel()} elements"
    return f"is off in {share}: at {position} it is {names.contrast(got, wanted)}"


def _container_problem(actual: Structure, expected: Structure, names: Names) -> str | None:
    """Returns None if a caller can use the actual container in every way that the expected allows.

    `uses` are such ways, as by keys or by attributes. `positions` are the steps to the items, such
    as `[0]` or `.mean`, and are None where a caller can't rely on their order.
    """
    uses = set(actual.uses)
    if actual.positions is not None:
        uses.add("iteration")
    has_all_uses = uses.issuperset(expected.uses)
    other_kind = f"is {names.contrast(actual, expected)}"
    if expected.positions is None:
        return None if has_all_uses else other_kind

    positions = actual.positions or ()
    if not has_all_uses or len(positions) != len(expected.positions):
        if actual == expected:  # their descriptions would read alike
            return f"has {names.contrast(count(len(positions), 'item'), len(expected.positions))}"
        return other_kind
    if "attributes" in expected.uses and positions != expected.positions:
        return f"has the fields {names.contrast(_fields(positions), _fields(expected.positions))}"
    return None


def _fields(positions: tuple[str, ...]) -> str:
    """Turns the steps `.mean` and `.std` into "(mean, std)"."""
    return "(" + ", ".join(step[1:] for step in positions) + ")"


def _describe(leaf: object) -> str:
    if leaf is ABSENT:
        return "missing"
    if isinstance(leaf, torch.Tensor):
        return "a tensor"
    return repr(leaf)[:_MAX_REPR_LENGTH]


def _format_number(value: complex) -> str:
    text = str(value) if isinstance(value, int) else f"{value:.{_DIGITS}g}"
    return text.replace("nan", "NaN").replace("inf", "Inf")
