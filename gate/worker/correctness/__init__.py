"""The correctness check: compares the sides, and works out whose fault a difference is."""

import functools
import json
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...records import Discrepancy, Failure, Gap, ModelCase, OutputError, Status
from ...units import some
from ..model.copies import Copies
from ..model.leaves import Opaque, is_inexact
from ..model.precision import widened
from ..model.snapshot import SIDE_EFFECTS, Role, Snapshot, leaf_of
from ..workloads import workload
from ..workloads.base import Workload
from .closeness import discrepancy
from .draws import SameDraws
from .exact import Names, count_nan, has_finite
from .rules import Rules, matches
from .ties import find_slack
from .tolerance import Tolerance

__all__ = ["Checker", "Rules", "nan_failure"]

_MAX_ERRORS = 24


class Checker:
    def __init__(
        self, rules: Rules, copies: Copies, reference: Workload, expected: list[Snapshot]
    ) -> None:
        self._case, self._copies, self._expected = rules.case, copies, expected
        self._reference = reference
        self._rules = rules
        self._has_rerun = False
        self._failed_precisions: list[torch.dtype] = []
        slack = functools.cache(lambda: find_slack(expected, self._rerun))
        names = Names(f"with `{rules.case.backend.name}`", "in eager")
        self.comparison = Tolerance(
            expected, self._rules, functools.cache(self._precise), slack, names
        )

    def judge(self, actual: list[Snapshot]) -> Failure | None:
        if nan := nan_failure(self._expected, self._case):
            return replace(nan, cause=f"{nan.cause}, already in eager", is_eagers=True)
        if cause := self._why_no_evidence():
            return Failure(Status.FAIL_ACCURACY, cause, is_eagers=True)
        failure = self.comparison.failure(actual)
        again = replace(
            self.comparison, names=Names("in the second", "in the first"), errors={}, tallies={}
        )
        if failure and (unsteady := again.failure(self._rerun())):
            return Failure(Status.EAGER_TWO_RUNS_DIFFER, f"in a second eager run, {unsteady.cause}")
        return failure

    def finish(self) -> None:
        if self._has_rerun:  # a global tensor that a precise run widened gets its dtype back
            self._copies.reference()

    def discrepancy(self, actual: list[Snapshot]) -> Discrepancy | None:
        pairs = (
            (leaf_of(actual, snapshot, path), leaf)
            for snapshot, path, leaf in self._leaves(Role.OUTPUT)
        )
        return discrepancy(
            [
                (got, wanted)
                for got, wanted in pairs
                if isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor)
                if got.shape == wanted.shape
            ]
        )

    def worst_errors(self) -> tuple[OutputError, ...]:
        ranked = sorted(self.comparison.errors.values(), key=lambda e: -e.error / e.allowed)
        return tuple(ranked[:_MAX_ERRORS])

    def warnings(self) -> Iterator[str]:
        """Where agreeing proves little."""
        for role in (Role.OUTPUT, Role.GRADIENT):
            floats = [(path, leaf) for _, path, leaf in self._leaves(role) if is_inexact(leaf)]
            alive = {path for path, leaf in floats if not leaf.numel() or leaf.count_nonzero()}
            if zeros := [path for path, _ in floats if path not in alive]:
                yield f"all zero, which proves little: {role} {some(zeros)}"
            if lost := [path for path, leaf in floats if leaf.numel() and not has_finite(leaf)]:
                yield f"no finite value, which proves little: {role} {some(lost)}"
        if drowned := self.comparison.drowned:
            yield f"eager's own rounding is about as large as the values of {some(drowned)}"

    def gaps(self) -> Iterator[Gap]:
        outputs = self._leaves(Role.OUTPUT)
        if unread := {path: leaf for _, path, leaf in outputs if isinstance(leaf, Opaque)}:
            path, leaf = next(iter(unread.items()))
            pattern = json.dumps(path.removeprefix("output").lstrip(".") or "*")
            yield Gap(
                f"{some(unread)} can't be compared, as nothing inside {leaf} can be read",
                f"Return its values, or leave it out: `outputs: {{{pattern}: {{ignore: true}}}}`.",
            )
        roles = (Role.OUTPUT, Role.GRADIENT, *[Role.INPUT] * self._reference.mutates_inputs)
        tensors = (leaf for role in roles for _, _, leaf in self._leaves(role))
        if not any(isinstance(t, torch.Tensor) and t.count_nonzero() for t in tensors):
            remedy = (
                "Give it samples or weights that lead to other results, or return an earlier tensor"
                " too."
            )
            yield Gap("nothing but zeros was compared, which any fault could hide behind", remedy)

    def notes(self) -> Iterator[str]:
        if ignored := [rule.pattern for rule in self._case.outputs if rule.ignore]:
            yield f"Ignored, as the spec says: {some(ignored)}."
        if unseen := [word for role, word in SIDE_EFFECTS.items() if role in self._rules.unseen]:
            yield f"Not checked, as this backend or device doesn't show them: {', '.join(unseen)}."
        if torch.float32 in self._failed_precisions:
            yield "The model runs in no wider dtype, so eager's own rounding was not allowed for."
        elif self._failed_precisions:
            yield "The model doesn't run in float64, so eager's rounding was measured in float32."
        if excused := self.comparison.excused:
            yield f"Differed only where rounding or a tie decides: {some(excused)}."

    def _why_no_evidence(self) -> str | None:
        outputs = [s.leaves for s in self._expected if s.role is Role.OUTPUT]
        paths = [path for leaves in outputs for path in leaves]
        for rule in self._case.outputs:
            if not any(matches(rule, path) for path in paths):
                return f"no output matches the rule `{rule.pattern}`, among {some(paths, 10)}"
        roles = (Role.OUTPUT, Role.INPUT) if self._reference.mutates_inputs else (Role.OUTPUT,)
        leaves = (leaf for role in roles for _, _, leaf in self._leaves(role))
        if not any(isinstance(leaf, torch.Tensor) and has_finite(leaf) for leaf in leaves):
            return "no output holds a finite number that counts, so there is nothing to compare"
        return None

    def _leaves(self, role: Role) -> Iterator[tuple[Snapshot, str, Any]]:
        """The reference's that aren't ignored, each with its snapshot."""
        for snapshot in self._expected:
            for path, leaf in snapshot.leaves.items() if snapshot.role is role else ():
                if not self._rules.ignores(role, path):
                    yield snapshot, path, leaf

    def _rerun(
        self, mode: TorchDispatchMode | None = None, precision: torch.dtype | None = None
    ) -> list[Snapshot]:
        self._has_rerun = True
        case = replace(self._case, autocast=None) if precision else self._case
        side = workload(self._copies.reference(precision), case)
        is_narrow = precision and self._copies.shares_weights
        with (
            widened(precision) if precision and is_narrow else nullcontext(),
            mode or nullcontext(),
        ):
            return side.observe_all(self._expected)

    def _precise(self) -> list[Snapshot] | None:
        for precision in (torch.float64, torch.float32):
            try:
                draws = SameDraws() if self._reference.draws_random_numbers else None
                if draws:
                    self._rerun(draws)
                    draws.replaying = True
                return self._rerun(draws, precision)
            except Exception:
                print(f"torchgate: the model does not run in {precision}, to measure its rounding:")
                traceback.print_exc(limit=-1)
                self._failed_precisions.append(precision)
        return None


def nan_failure(snapshots: list[Snapshot], case: ModelCase) -> Failure | None:
    """A NaN among the results is no evidence, even when both sides have it."""
    rules = Rules(case)
    for snapshot in snapshots:
        for path, leaf in () if snapshot.resized else snapshot.leaves.items():
            if rules.ignores(snapshot.role, path) or rules.allows_nan(snapshot.role, path):
                continue
            if is_inexact(leaf) and (count := count_nan(leaf)):
                cause = f"{snapshot.name(path)} has {count} NaN of {leaf.numel()}"
                remedy = "If the model means to return NaN, set `allow_nan: true`."
                return Failure(Status.FAIL_ACCURACY, cause, remedy=remedy)
    return None
