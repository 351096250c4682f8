"""Compares one call in which the random draws are independent of each other.

In the other runs, all draws of one kind and size are equal, so that their order doesn't matter. But
that hides whatever works on their difference, such as a loss between two passes with dropout.
Independent draws only match the base's in the same order, so a few orders are tried.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ..correctness.closeness import gap, typical_size
from ..correctness.compare import Difference, Fault, Pair, Problem, compare
from ..correctness.exact import Names, describe_elements
from ..correctness.rules import Rules
from ..model.draws import FreshDraws
from ..model.leaves import is_inexact
from ..model.randomness import seed_all
from ..model.snapshot import Recorder, Recording, Role, leaf_of
from .runs import Runs, compared_part, forward_workload
from .scope import SIDE_NAMES

# How many draws in a row may have changed places. A choice: up to four give 30 orders to try, at a
# call each, and five would give 149.
_LONGEST_GROUP = 4
# Times the sides' difference with equal draws, which is already proved to be rounding. A choice:
# other draws round otherwise, and a change of this kind is far larger.
_ROUNDING_FACTOR = 8

# A permutation that is applied to each group of so many draws, as each layer would repeat it.
_Order = tuple[int, ...]
_UNCHANGED: _Order = (0,)


def record_call(runs: Runs, order: _Order = _UNCHANGED) -> Recording:
    """Returns the outputs of one forward pass with independent draws, taken in that order."""
    copy = runs.copy()
    side = forward_workload(copy, runs.case)
    sample = copy.samples[0]
    recorder = Recorder()
    seed_all(1)
    draws = FreshDraws(place=functools.partial(_place_of_draw, order))
    with runs.drawing(copy, draws), side.context():
        side.record(recorder, "in call 1", sample, side.call(sample))
    outputs = [snapshot for snapshot in recorder.snapshots if snapshot.role is Role.OUTPUT]
    return compared_part(outputs, runs.case, set())


def find_difference(
    runs: Runs, expected: Recording, now: Recording, before: Recording
) -> Difference | None:
    """Returns how the call differs from the base's, `expected`, unless some order matches that.

    `now` and `before` are the two sides' runs with equal draws.
    """
    rule = _AsCloseAsWithEqualDraws(now, before, Rules(runs.case))
    in_unchanged_order = None
    for order in _orders():
        differences = compare(record_call(runs, order), expected, rule)
        first = next((found for found in differences if found.problem.fault is Fault.VALUE), None)
        if first is None:
            return None
        if order == _UNCHANGED:
            in_unchanged_order = first
    return in_unchanged_order


def _orders() -> Iterator[_Order]:
    yield _UNCHANGED
    for length in range(2, _LONGEST_GROUP + 1):
        _, *reorderings = itertools.permutations(range(length))  # the first changes nothing
        yield from reorderings


def _place_of_draw(order: _Order, number: int) -> int:
    """Returns which of the base's draws of one kind and size stands for this tree's `number`."""
    group, position = divmod(number, len(order))
    return group * len(order) + order[position]


@dataclass(frozen=True)
class _AsCloseAsWithEqualDraws:
    """The rule that floats are within their tolerance, plus what rounding does with equal draws."""

    now: Recording
    before: Recording
    rules: Rules
    names: Names = SIDE_NAMES

    def covers(self, pair: Pair) -> bool:
        return is_inexact(pair.expected)

    def judge(self, pair: Pair) -> Problem | None:
        snapshot, path, actual, expected = pair
        allowed = self.rules.usual_tolerance(expected.dtype)
        now = leaf_of(self.now, snapshot, path)
        before = leaf_of(self.before, snapshot, path)
        if is_inexact(now) and is_inexact(before) and now.shape == before.shape:
            allowed += _ROUNDING_FACTOR * gap(now, before, typical_size(before)).rms
        found = gap(actual, expected, typical_size(expected), allowed)
        if found.rms <= allowed:
            return None
        text = describe_elements(actual, expected, found.worst_index, found.beyond, SIDE_NAMES)
        return Problem(text, found.worst, allowed)
