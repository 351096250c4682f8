"""Compares eager's outputs with those that `accept` stored, which needs no base commit.

Other outputs may only mean that the random weights were drawn in another order. Two things tell:
the *portable* run, whose random tensors are each drawn by name, and each such tensor's *recipe*,
which is its value when every random operator is seeded afresh.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...records import Failure, ModelCase, Status, StoredOutputs
from ...system.files import write_bytes
from ..correctness.exact import Names
from ..correctness.rules import Rules
from ..correctness.tolerance import Tolerance
from ..model.copies import Copies
from ..model.snapshot import Recording
from ..process.failures import headline
from . import stored_file
from .stored_file import StoredFile
from .stored_runs import EagerRuns

_NAMES = Names("now", "when it was accepted")  # what follows each value in a message


def compare_and_save(
    factory: Callable[..., Any], copies: Copies, case: ModelCase, stored: Path, new: Path
) -> StoredOutputs:
    """Writes today's outputs to `new`, for `accept` to take, and compares them with `stored`."""
    # What a backend may lose to quantising, eager may not lose against itself.
    case = replace(case, outputs=tuple(rule for rule in case.outputs if rule.is_elementwise))
    runs = EagerRuns.start(factory, copies, case)
    now = runs.to_store()
    write_bytes(new, stored_file.encode(now))
    if not stored.exists():
        return StoredOutputs(found=False)
    try:
        accepted = stored_file.read(stored)
    except stored_file.READ_ERRORS as error:
        return _changed(f"`{stored.name}` can't be read: {headline(error)}")
    if len(accepted.calls) != len(now.calls):
        return _changed(
            f"{len(accepted.calls)} calls are stored, but the model now makes {len(now.calls)}"
        )
    return _Comparison(runs, accepted, now).result()


@dataclass(frozen=True)
class _Comparison:
    runs: EagerRuns
    accepted: StoredFile
    now: StoredFile

    def result(self) -> StoredOutputs:
        accepted, now = self.accepted, self.now
        change = self._change_in_calls()
        if accepted.portable is None or accepted.names != now.names:
            return StoredOutputs(found=True, change=change)
        portable = self.runs.portable(accepted.distributions, accepted.format)
        if not portable:
            return StoredOutputs(found=True, change=change)

        portable_change = self._failure(accepted.portable, portable, precise=None)
        if change and not portable_change and accepted.draws != now.draws:
            # The model computes the same as before, but on other random values.
            if cause := self._first_other_recipe():
                return _changed(cause)
            return StoredOutputs(found=True, has_other_weights=True)
        if portable_change and not change:  # the factory's own weights, such as zeros, hide it
            change = replace(portable_change, cause=f"with seeded weights, {portable_change.cause}")
        return StoredOutputs(found=True, change=change)

    def _change_in_calls(self) -> Failure | None:
        accepted, now = self.accepted, self.now
        change = self._failure(accepted.calls, now.calls, precise=accepted.float64 or now.float64)
        if change or accepted.float64 is not None:
            return change
        # Without the accepted side's own float64 run, neither side's error may excuse the other.
        if self._failure(now.calls, accepted.calls, precise=now.float64):
            return self._failure(accepted.calls, now.calls, precise=None)
        return None

    def _failure(
        self, expected: Recording, actual: Recording, precise: Recording | None
    ) -> Failure | None:
        """Compares two runs. `expected`'s distance from `precise` widens the tolerance."""
        expected = self._with_moments(expected)
        actual = self._with_moments(actual)
        if precise:
            precise = self._with_moments(precise)
        if self.accepted.format == 1:
            expected = stored_file.as_in_format_1(expected, self.accepted.calls)
            actual = stored_file.as_in_format_1(actual, self.accepted.calls)
        rules = Rules(self.runs.case)
        tolerance = Tolerance(expected, rules, lambda: precise, self.runs.tie_allowance, _NAMES)
        failure = tolerance.failure(actual)
        if failure is None:
            return None
        return replace(failure, cause=f"the stored {failure.cause}")

    def _with_moments(self, calls: Recording) -> Recording:
        """Gives the calls the moments of today's, such as "in call 1", since a file has none."""
        pairs = zip(self.now.calls, calls, strict=True)
        return [replace(todays, leaves=call.leaves) for todays, call in pairs]

    def _first_other_recipe(self) -> str | None:
        """Describes the first random tensor that is not just drawn in another order."""
        recipes = self.now.recipes or {}
        for name, distribution in self.accepted.distributions.items():
            if name not in recipes:
                return f"`{name}` is no longer random"
            new = stored_file.decode_recipe(recipes[name])
            if self.accepted.recipes is None:  # format 1, in which only the figures can differ
                old = replace(new, deviation=distribution.deviation, mean=distribution.mean)
            else:
                old = stored_file.decode_recipe(self.accepted.recipes[name])
            if not (new.is_near(old) and new.is_drawn_like(old)):
                return f"`{name}` is drawn otherwise: {_NAMES.contrast(new.figures, old.figures)}"
        return None


def _changed(cause: str) -> StoredOutputs:
    return StoredOutputs(found=True, change=Failure(Status.FAIL_ACCURACY, cause))
