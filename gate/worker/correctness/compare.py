"""Compares two recordings, leaf by leaf. Only the rule for how close is close varies.

A backend against eager, this tree against the base and today against stored outputs all come here.
No rule is asked about what no rounding explains: a leaf that is gone or can't be read, another
form, or a NaN or an infinity in another place.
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
    VALUE = auto()
    PRECISION = auto()
    FORM = auto()
    UNREADABLE = auto()


@dataclass(frozen=True)
class Problem:
    text: str  # continues the leaf's name
    error: float | None = None
    allowed: float | None = None
    remedy: str = ""
    covering_tolerance: float | None = None
    fault: Fault = Fault.VALUE


class Difference(NamedTuple):
    pair: Pair
    problem: Problem

    @property
    def text(self) -> str:
        return f"{self.pair.name} {self.problem.text}"


class Rule(Protocol):
    @property
    def names(self) -> Names: ...

    def covers(self, pair: Pair) -> bool:
        """Whether the leaf is to be compared at all."""

    def judge(self, pair: Pair) -> Problem | None:
        """For two tensors of one shape and dtype, which are finite in the same places."""


def compare(actual: Recording, expected: Recording, rule: Rule) -> Iterator[Difference]:
    """Yields the differences in the order in which the expected side recorded their leaves."""
    by_key = {snapshot.key: snapshot for snapshot in actual}
    for wanted in expected:
        got = by_key.get(wanted.key)
        for pair in pairs(got.leaves if got else {}, wanted):
            if rule.covers(pair) and (problem := _problem(pair, rule)):
                yield Difference(pair, problem)


def pairs(actual: Mapping[str, Any], expected: Snapshot) -> Iterator[Pair]:
    """Under the expected side's paths, also where a tuple has since gained names."""
    paths = matching_paths(actual, expected.leaves)
    for path in dict.fromkeys([*expected.leaves, *paths]):
        got = actual[paths[path]] if path in paths else ABSENT
        yield Pair(expected, path, got, expected.leaves.get(path, ABSENT))


def matching_paths(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, str]:
    """Each of the actual paths, under the one that the expected side would give it."""
    paths = {path: path for path in actual}
    for path in expected:
        if f"{path}[0]" not in expected or f"{path}[0]" in paths or path not in paths:
            continue
        old, new = expected[path], actual[paths[path]]
        if isinstance(old, Structure) and isinstance(new, Structure):
            for before, now in zip(old.positions or (), new.positions or (), strict=False):
                paths = {_moved(p, path + now, path + before): own for p, own in paths.items()}
    return paths


def _moved(path: str, start: str, other_start: str) -> str:
    is_inside = path == start or path.startswith((f"{start}.", f"{start}["))
    return other_start + path.removeprefix(start) if is_inside else path


def _problem(pair: Pair, rule: Rule) -> Problem | None:
    snapshot, _, actual, expected = pair
    if snapshot.role is Role.OVERWRITTEN:  # to stop overwriting harms nobody
        is_new = expected is ABSENT
        text = f"is {rule.names.contrast('overwritten', 'kept')}"
        return Problem(text, fault=Fault.FORM) if is_new else None
    if expected is ABSENT and actual is None:  # a new field that holds nothing
        return None
    if text_of_form := form_problem(actual, expected, rule.names):
        return Problem(text_of_form, fault=Fault.FORM)
    if isinstance(expected, Opaque):
        return Problem(f"is {expected}, which can't be read", fault=Fault.UNREADABLE)
    if not isinstance(expected, torch.Tensor):
        return None
    may_differ = is_inexact(expected) and not torch.equal(actual, expected)
    if may_differ and (
        misplaced := element_problem(actual, expected, rule.names, snapshot.resized)
    ):
        return Problem(misplaced)
    return rule.judge(pair)
