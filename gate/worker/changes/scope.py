"""Which of two sides' leaves mean the same, and so can be compared."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch

from ..correctness.compare import Pair, Problem
from ..correctness.exact import ABSENT, Names
from ..model.effects import COUNTED
from ..model.leaves import Structure
from ..model.snapshot import Recording, Role, are_equal
from .recipes import NAMES

OTHER_BITS = Problem("has other bits")


@dataclass(frozen=True)
class Scope:
    """On its own, it is the rule that asks for the same bits."""

    now: Recording
    own_weights: Collection[str]  # the names that don't hold the base's values
    unsteady: Mapping[str, float]  # by how much leaves differ from themselves on the base
    names: Names = NAMES

    def covers(self, pair: Pair) -> bool:
        role, path = pair.snapshot.role, pair.path
        is_on_both = pair.actual is not ABSENT and pair.expected is not ABSENT
        if not any(snapshot.key == pair.snapshot.key for snapshot in self.now):
            return role is Role.OUTPUT and not pair.snapshot.resized
        if role in (Role.GRADIENT, Role.PARAMETER):
            return is_on_both and path not in self.own_weights and not _are_both_zero(pair)
        if role is Role.STATE:
            return is_on_both and self._covers_state(pair)
        if role in (Role.OUTPUT, Role.INPUT) and not is_on_both:
            # A private attribute may come, and may go unless it holds numbers.
            is_private = "._" in path
            if pair.expected is ABSENT:
                return not is_private and not is_none(pair.actual)
            return not is_private or isinstance(pair.expected, torch.Tensor)
        return is_on_both or role is not Role.BUFFER

    def judge(self, pair: Pair) -> Problem | None:
        return None if are_equal(pair.actual, pair.expected) else OTHER_BITS

    def noise(self, pair: Pair) -> float:
        return self.unsteady.get(leaf_key(pair.snapshot.role, pair.path), 0.0)

    def _covers_state(self, pair: Pair) -> bool:
        """What a call wrote on either side, but no cache of another form, and no clock's time."""
        own = next(snapshot for snapshot in self.now if snapshot.key == pair.snapshot.key)
        is_written = pair.path in pair.snapshot.labels or pair.path in own.labels
        if own.labels.get(pair.path) == COUNTED and pair.path not in pair.snapshot.labels:
            return False  # a counter that only now runs, whose effect would show in the outputs
        forms = [(t.shape, t.is_floating_point()) for t in (pair.actual, pair.expected)]
        is_clock = not pair.expected.dim() and self.noise(pair) > 0
        return is_written and forms[0] == forms[1] and not is_clock


def is_none(leaf: object) -> bool:
    return isinstance(leaf, Structure) and leaf.description == "None"


def leaf_key(role: Role, path: str) -> str:
    return f"{role} {path}"


def _are_both_zero(pair: Pair) -> bool:
    """No gradient is as good as one of zeros."""
    sides = pair.actual, pair.expected
    if all(isinstance(side, torch.Tensor) for side in sides):
        return False
    return not any(isinstance(side, torch.Tensor) and side.count_nonzero() for side in sides)
