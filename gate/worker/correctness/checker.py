"""Checks the candidate (the model on a backend) against the reference (the model in eager).

Each side has left a recording of its first calls. `expected` is the reference's, and `actual` the
candidate's. A difference is blamed on the backend only if eager agrees with itself.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch

from ...records import Discrepancy, Failure, Gap, OutputError, Status
from ...units import some
from ..model.copies import Copies
from ..model.snapshot import SIDE_EFFECTS, Recording, Role, leaf_of
from ..workloads.base import Workload
from . import evidence
from .closeness import discrepancy
from .exact import Names
from .reruns import EagerReruns
from .rules import Rules
from .tolerance import Tolerance

# A choice: enough rows for a report's table, while a model with hundreds of outputs stays readable.
_MAX_ERRORS = 24


class Checker:
    """Call `judge` first. The other methods report on what it found."""

    def __init__(
        self, rules: Rules, copies: Copies, reference: Workload, expected: Recording
    ) -> None:
        self._rules = rules
        self._reference = reference
        self._expected = expected
        self._reruns = EagerReruns(copies, rules.case, reference, expected)
        self.comparison = Tolerance(
            expected,
            rules,
            precise=functools.cache(self._reruns.precise),
            tie_allowance=functools.cache(self._reruns.tie_allowance),
            names=Names(f"with `{rules.case.backend.name}`", "in eager"),
        )

    def judge(self, actual: Recording) -> Failure | None:
        """Returns the case's failure, or None if the candidate agrees with the reference."""
        if nan := evidence.nan_failure(self._expected, self._rules.case):
            return replace(nan, cause=f"{nan.cause}, already in eager", is_eagers=True)
        cause = evidence.why_nothing_to_compare(
            self._expected, self._rules, mutates_inputs=self._reference.mutates_inputs
        )
        if cause:
            return Failure(Status.FAIL_ACCURACY, cause, is_eagers=True)
        failure = self.comparison.failure(actual)
        if failure is None:
            return None
        return self._eager_differs_from_itself() or failure

    def finish(self) -> None:
        """Undoes what further eager runs did to the model's global tensors."""
        self._reruns.restore_globals()

    def discrepancy(self, actual: Recording) -> Discrepancy | None:
        """Returns the figures of PyTorch's tolerance check, over all outputs that line up."""
        pairs = []
        for output in evidence.checked_leaves(self._expected, self._rules, Role.OUTPUT):
            got = leaf_of(actual, output.snapshot, output.path)
            wanted = output.value
            are_tensors = isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor)
            if are_tensors and got.shape == wanted.shape:
                pairs.append((got, wanted))
        return discrepancy(pairs)

    def worst_errors(self) -> tuple[OutputError, ...]:
        """Returns the tensors' errors, starting with the largest share of what is allowed."""
        errors = self.comparison.errors.values()
        ranked = sorted(errors, key=lambda found: -found.error / found.allowed)
        return tuple(ranked[:_MAX_ERRORS])

    def warnings(self) -> Iterator[str]:
        """Yields a warning for each kind of tensor on which agreement proves little."""
        yield from evidence.weak_evidence(self._expected, self._rules)
        if noisy := self.comparison.noisy_paths:
            yield f"eager's own rounding is about as large as the values of {some(noisy)}"

    def gaps(self) -> Iterator[Gap]:
        """Yields the reasons why even a comparison without differences would not be a pass."""
        return evidence.missing_evidence(
            self._expected, self._rules, mutates_inputs=self._reference.mutates_inputs
        )

    def notes(self) -> Iterator[str]:
        """Yields sentences for the summary, on what was left out or excused."""
        ignored = [rule.pattern for rule in self._rules.case.outputs if rule.ignore]
        if ignored:
            yield f"Ignored, as the spec says: {some(ignored)}."
        unseen = [word for role, word in SIDE_EFFECTS.items() if role in self._rules.unseen]
        if unseen:
            yield f"Not checked, as this backend or device doesn't show them: {', '.join(unseen)}."
        if torch.float32 in self._reruns.failed_precisions:
            yield "The model runs in no wider dtype, so eager's own rounding was not allowed for."
        elif self._reruns.failed_precisions:
            yield "The model doesn't run in float64, so eager's rounding was measured in float32."
        if tied := self.comparison.tied_paths:
            yield f"Differed only where rounding or a tie decides: {some(tied)}."

    def _eager_differs_from_itself(self) -> Failure | None:
        """Compares a second eager run with the first, under the candidate's rules."""
        names = Names("in the second", "in the first")
        comparison = replace(
            self.comparison, names=names, errors={}, tallies={}, tied_paths=[], noisy_paths=[]
        )
        failure = comparison.failure(self._reruns.run())
        if failure is None:
            return None
        return Failure(Status.EAGER_TWO_RUNS_DIFFER, f"in a second eager run, {failure.cause}")
