"""Decides which leaves of this tree's recording and the base's mean the same, and are compared.

A *leaf* is one tensor or other value in a recording. In a `Pair` of leaves, `actual` is this tree's
and `expected` is the base's.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch

from ..correctness.compare import Pair, Problem
from ..correctness.exact import ABSENT, Names
from ..model.effects import COUNTED
from ..model.leaves import Structure
from ..model.snapshot import Recording, Role, Snapshot, are_equal

SIDE_NAMES = Names("now", "on the base")  # what follows each side's value in a message
OTHER_BITS = Problem("has other bits")


@dataclass(frozen=True)
class Scope:
    """The leaves that the other rules cover. As a rule of its own, it asks for the same bits."""

    now: Recording  # this tree's
    own_weights: Collection[str]  # the names of the weights that don't hold the base's values
    run_to_run_noise: Mapping[str, float]  # between two runs of the base, by `leaf_key`
    names: Names = SIDE_NAMES

    def covers(self, pair: Pair) -> bool:
        role = pair.snapshot.role
        own = next((snapshot for snapshot in self.now if snapshot.key == pair.snapshot.key), None)
        if own is None:
            # Only the outputs of the case's own calls must still be there.
            return role is Role.OUTPUT and not pair.snapshot.resized
        is_on_both = pair.actual is not ABSENT and pair.expected is not ABSENT
        if role in (Role.GRADIENT, Role.PARAMETER):
            return is_on_both and pair.path not in self.own_weights and not _is_none_or_zeros(pair)
        if role is Role.STATE:
            return is_on_both and self._covers_state(pair, own)
        if is_on_both:
            return True
        if role in (Role.OUTPUT, Role.INPUT):
            return _would_caller_notice(pair)
        return role is not Role.BUFFER

    def judge(self, pair: Pair) -> Problem | None:
        return None if are_equal(pair.actual, pair.expected) else OTHER_BITS

    def noise(self, pair: Pair) -> float:
        """Returns how far the leaf's elements differed at most between two runs of the base."""
        return self.run_to_run_noise.get(leaf_key(pair.snapshot.role, pair.path), 0.0)

    def _covers_state(self, pair: Pair, own: Snapshot) -> bool:
        """Covers what a call wrote on either side, but no cache of another form, and no clock."""
        now, before = pair.actual, pair.expected
        # State has a label if a call wrote to it.
        is_written_now = pair.path in own.labels
        was_written = pair.path in pair.snapshot.labels
        if own.labels.get(pair.path) == COUNTED and not was_written:
            return False  # a new counter, whose effect would show in the outputs
        has_same_form = (
            now.shape == before.shape and now.is_floating_point() == before.is_floating_point()
        )
        is_clock = before.dim() == 0 and self.noise(pair) > 0
        return (was_written or is_written_now) and has_same_form and not is_clock


def leaf_key(role: Role, path: str) -> str:
    """Names a leaf across all the calls of a run."""
    return f"{role} {path}"


def is_private(path: str) -> bool:
    """Tells whether the path leads through an attribute that starts with an underscore."""
    return "._" in path


def _would_caller_notice(pair: Pair) -> bool:
    """Tells whether it matters that a part of an output or input is on one side only."""
    if pair.expected is ABSENT:
        is_none = isinstance(pair.actual, Structure) and pair.actual.description == "None"
        return not is_private(pair.path) and not is_none
    # A private attribute may go, unless it holds numbers.
    return not is_private(pair.path) or isinstance(pair.expected, torch.Tensor)


def _is_none_or_zeros(pair: Pair) -> bool:
    """Tells whether one side has no gradient, and the other has none either or only zeros."""
    tensors = [side for side in (pair.actual, pair.expected) if isinstance(side, torch.Tensor)]
    return len(tensors) < 2 and not any(tensor.count_nonzero() for tensor in tensors)
