"""One call in which no two draws are equal.

Equal draws hide whatever works on their difference, such as a loss between two passes with
dropout. Independent ones only match in the same order, so a few orders are tried.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..correctness.closeness import gap, typical_size
from ..correctness.compare import Difference, Fault, Pair, Problem, compare
from ..correctness.exact import Names, describe_elements
from ..correctness.rules import Rules
from ..model.draws import FreshDraws
from ..model.leaves import is_inexact
from ..model.randomness import seed_all
from ..model.snapshot import Recorder, Recording, Role, leaf_of
from .recipes import NAMES
from .runs import Runs, compared

_LONGEST_CYCLE = (
    4  # draws of one kind and size that may be reordered, in each of any number of layers
)
_FACTOR = 8  # times what the sides differ by with equal draws, which was found to be rounding

Order = Callable[[int], int]


def in_order(number: int) -> int:
    return number


def call_with_draws(runs: Runs, order: Order) -> Recording:
    side, recorder = runs.forward_only(copy := runs.copy(), runs.case), Recorder()
    seed_all(1)
    with runs.drawing(copy, FreshDraws(place=order)), side.context():
        side.record(recorder, "in call 1", copy.samples[0], side.call(copy.samples[0]))
    return compared([s for s in recorder.snapshots if s.role is Role.OUTPUT], runs.case, set())


def difference(
    runs: Runs, expected: Recording, now: Recording, before: Recording
) -> Difference | None:
    """`now` and `before` are the two sides' runs with equal draws."""
    rule, first = _AsCloseAs(now, before, Rules(runs.case)), None
    for order in _orders():
        found = compare(call_with_draws(runs, order), expected, rule)
        if not (problem := next((d for d in found if d.problem.fault is Fault.VALUE), None)):
            return None
        first = first or problem
    return first


def _orders() -> Iterator[Order]:
    yield in_order
    for length in range(2, _LONGEST_CYCLE + 1):
        for cycle in itertools.islice(itertools.permutations(range(length)), 1, None):
            yield lambda n, cycle=cycle: n - n % len(cycle) + cycle[n % len(cycle)]  # type: ignore[misc]


@dataclass(frozen=True)
class _AsCloseAs:
    now: Recording
    before: Recording
    rules: Rules
    names: Names = NAMES

    def covers(self, pair: Pair) -> bool:
        return is_inexact(pair.expected)

    def judge(self, pair: Pair) -> Problem | None:
        snapshot, path, actual, expected = pair
        allowed = self.rules.usual_tolerance(expected.dtype)
        now, before = (leaf_of(side, snapshot, path) for side in (self.now, self.before))
        if is_inexact(now) and is_inexact(before) and now.shape == before.shape:
            allowed += _FACTOR * gap(now, before, typical_size(before)).rms
        found = gap(actual, expected, typical_size(expected), allowed)
        if found.rms <= allowed:
            return None
        text = describe_elements(actual, expected, found.worst_index, found.beyond, NAMES)
        return Problem(text, found.worst, allowed)
