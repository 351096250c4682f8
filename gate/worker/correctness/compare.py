"""Compares two recordings leaf by leaf. A leaf is one value, under a path like `output.logits`.

A backend against eager, this tree against the base and today against stored outputs all come here,
each with its own `Rule` for how close is close. No rule is asked about what rounding can't explain:
a leaf that is gone or can't be read, another form, or a NaN or an infinity in another place.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import torch

from ..model.leaves import Opaque, Structure, is_inexact
from ..model.snapshot import Recording, Role, Snapshot
from .exact import ABSENT, Names, element_problem, form_problem


class Pair(NamedTuple):
    """One leaf on both sides. Either may be ABSENT."""

    snapshot: Snapshot  # the expected side's
    path: str
    actual: Any
    expected: Any

    @property
    def name(self) -> str:
        return self.snapshot.name(self.path)


class Fault(Enum):
    """The kind of a problem."""

    VALUE = auto()  # other numbers
    PRECISION = auto()  # the same mathematics, computed less precisely
    FORM = auto()  # another structure, shape or dtype
    UNREADABLE = auto()  # an object that we can't look into


@dataclass(frozen=True)
class Problem:
    """What is wrong with one leaf."""

    text: str  # continues the leaf's name, as in "has shape ..."
    error: float | None = None
    allowed: float | None = None
    remedy: str = ""
    covering_tolerance: float | None = None  # one with which the leaf would just pass
    fault: Fault = Fault.VALUE


class Difference(NamedTuple):
    pair: Pair
    problem: Problem

    @property
    def text(self) -> str:
        return f"{self.pair.name} {self.problem.text}"


class Rule(Protocol):
    """Decides which leaves are compared, and how close two tensors have to be."""

    @property
    def names(self) -> Names:
        """Returns what messages call the two sides."""

    def covers(self, pair: Pair) -> bool:
        """Returns whether the leaf is to be compared at all."""

    def judge(self, pair: Pair) -> Problem | None:
        """Judges two tensors of one shape and dtype, which are finite in the same places."""


def compare(actual: Recording, expected: Recording, rule: Rule) -> Iterator[Difference]:
    """Yields the differences in the order in which the expected side recorded their leaves."""
    actual_leaves = {snapshot.key: snapshot.leaves for snapshot in actual}
    for snapshot in expected:
        for pair in pairs(actual_leaves.get(snapshot.key, {}), snapshot):
            if not rule.covers(pair):
                continue
            if problem := _problem(pair, rule):
                yield Difference(pair, problem)


def pairs(actual: Mapping[str, Any], expected: Snapshot) -> Iterator[Pair]:
    """Yields a pair for each leaf that either side has, under the expected side's path."""
    actual_paths = matching_paths(actual, expected.leaves)
    new_paths = [path for path in actual_paths if path not in expected.leaves]
    for path in [*expected.leaves, *new_paths]:
        got = actual[actual_paths[path]] if path in actual_paths else ABSENT
        yield Pair(expected, path, got, expected.leaves.get(path, ABSENT))


def matching_paths(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, str]:
    """Maps the path that the expected side would give each actual leaf to its actual path.

    The two differ where a tuple has gained names: `output[0]` may map to `output.mean`.
    """
    actual_paths = {path: path for path in actual}
    for path in expected:
        first_item = f"{path}[0]"
        has_lost_indices = first_item in expected and first_item not in actual_paths
        if not has_lost_indices or path not in actual_paths:
            continue
        old = expected[path]
        new = actual[actual_paths[path]]
        if not (isinstance(old, Structure) and isinstance(new, Structure)):
            continue
        for old_step, new_step in zip(old.positions or (), new.positions or (), strict=False):
            actual_paths = {
                _replace_prefix(key, path + new_step, path + old_step): actual_path
                for key, actual_path in actual_paths.items()
            }
    return actual_paths


def _replace_prefix(path: str, prefix: str, replacement: str) -> str:
    """Replaces only whole steps, so that the prefix `output.a` leaves `output.ab` as it is."""
    if path == prefix or path.startswith((f"{prefix}.", f"{prefix}[")):
        return replacement + path.removeprefix(prefix)
    return path


def _problem(pair: Pair, rule: Rule) -> Problem | None:
    actual, expected = pair.actual, pair.expected
    if pair.snapshot.role is Role.OVERWRITTEN:
        # Such a snapshot lists the earlier outputs that a call wrote to. Only a new one does harm.
        if expected is not ABSENT:
            return None
        return Problem(f"is {rule.names.contrast('overwritten', 'kept')}", fault=Fault.FORM)
    if expected is ABSENT and actual is None:  # a new field that holds nothing
        return None
    if other_form := form_problem(actual, expected, rule.names):
        return Problem(other_form, fault=Fault.FORM)
    if isinstance(expected, Opaque):
        return Problem(f"is {expected}, which can't be read", fault=Fault.UNREADABLE)
    if not isinstance(expected, torch.Tensor):
        return None
    if is_inexact(expected) and not torch.equal(actual, expected):
        # A resized call has inputs of our making, for which the expected side may not be finite.
        misplaced = element_problem(actual, expected, rule.names, finite_only=pair.snapshot.resized)
        if misplaced:
            return Problem(misplaced)
    return rule.judge(pair)
