"""The rule for how close a backend must be to eager, and today's outputs to stored ones.

A tensor passes if it is within its tolerance. Failing that, it passes if eager's own rounding
explains the difference, as a precise run in a wider dtype shows. Failing that, it passes if
rounding decided a near tie: the tie allowance says how far that can move each element.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from ...records import Failure, OutputError, Similarity, Status
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, leaf_of
from . import eager_rounding, similarity, ties
from .closeness import gap, slope, typical_size
from .compare import Fault, Pair, Problem, compare
from .eager_rounding import Estimate
from .exact import Names, describe_elements, element_problem
from .rules import Rules
from .scales import local_scales

_MEANT_TO_DIFFER = (
    "A model that is meant to differ, such as a quantised one, is better judged by `quality`, or "
    "by `top_k`, `kl` or `cosine` under `outputs`."
)

# Returns a further recording of the reference's calls, or None if there is none to be had.
Rerun = Callable[[], Recording | None]


class _WrongTensor(NamedTuple):
    role: Role
    path: str
    problem: Problem  # whose text starts with the tensor's name


@dataclass
class Tolerance:
    """Judges recordings against `expected`, and keeps what the reports need to know of that.

    `precise` and `tie_allowance` cost further eager runs, so they are only called for a tensor
    that is beyond its tolerance. They may be called often, and should cache their result.
    """

    expected: Recording
    rules: Rules
    precise: Rerun
    tie_allowance: Rerun
    names: Names

    # What the judging has found so far.
    tied_paths: list[str] = field(default_factory=list)  # these passed only by their tie allowance
    noisy_paths: list[str] = field(default_factory=list)  # eager itself barely gets these right
    errors: dict[str, OutputError] = field(default_factory=dict)  # each tensor's worst
    tallies: dict[str, similarity.Tally] = field(default_factory=dict)
    is_lossy: bool = False  # an output was beyond its tolerance, and was left to `quality`

    @property
    def similarities(self) -> tuple[Similarity, ...]:
        found = []
        for path, tally in self.tallies.items():
            for measure, value in tally.achieved().items():
                found.append(Similarity(path, measure, value))
        return tuple(found)

    def failure(self, actual: Recording) -> Failure | None:
        """Returns a failure that names each wrong tensor once, or None if all pass."""
        wrong_tensors = list(self._wrong_tensors(actual))
        if not wrong_tensors:
            return None
        first_problems: dict[tuple[Role, str], Problem] = {}
        for wrong in wrong_tensors:
            first_problems.setdefault((wrong.role, wrong.path), wrong.problem)
        first, *others = first_problems.values()
        remedy = self._tolerance_remedy([wrong.problem for wrong in wrong_tensors]) or first.remedy
        causes = tuple(problem.text for problem in others)
        return Failure(Status.FAIL_ACCURACY, first.text, first.error, first.allowed, remedy, causes)

    def covers(self, pair: Pair) -> bool:
        """Tells `compare` whether the spec wants this leaf compared."""
        return not self.rules.ignores(pair.snapshot.role, pair.path)

    def judge(self, pair: Pair) -> Problem | None:
        """Tells `compare` what is wrong with a tensor of the right shape and dtype, if anything."""
        role, path, expected = pair.snapshot.role, pair.path, pair.expected
        rule = self.rules.rule(role, path)
        if is_inexact(expected) and similarity.applies(rule, expected):
            # It is judged once all calls are in.
            self.tallies.setdefault(path, similarity.Tally(rule)).add(pair.actual, expected)
            return None
        if torch.equal(pair.actual, expected):
            if is_inexact(expected):
                self._record_error(role, path, 0, self.rules.tolerance(role, path, expected.dtype))
            return None

        if is_inexact(expected):
            problem = self._float_problem(pair, allowance=None)
        else:
            problem = self._integer_problem(pair, excused=None)
        if problem is None:
            return None
        if role is Role.OUTPUT and self.rules.may_be_lossy and self.rules.case.quality:
            self.is_lossy = True
            return None
        return self._allowing_for_ties(pair, problem)

    def _wrong_tensors(self, actual: Recording) -> Iterator[_WrongTensor]:
        for pair, problem in compare(actual, self.expected, self):
            if problem.fault is Fault.UNREADABLE:  # that is missing evidence, and no failure
                continue
            role = pair.snapshot.role
            self._record_error(role, pair.path, problem.error, problem.allowed)
            named = replace(problem, text=f"{pair.name} {problem.text}")
            yield _WrongTensor(role, pair.path, named)
        for path, tally in self.tallies.items():
            if missed := tally.problem():
                self._record_error(Role.OUTPUT, path, missed.error, missed.allowed)
                named = replace(missed, text=f"`{path}` {missed.text}")
                yield _WrongTensor(Role.OUTPUT, path, named)

    def _tolerance_remedy(self, problems: list[Problem]) -> str:
        """Names the tolerance that would pass, or returns "" if none would cure all problems."""
        needed = [problem.covering_tolerance or 0 for problem in problems]
        if not all(needed):
            return ""
        setting = f"`tolerance: {max(needed) * similarity.SUGGESTION_MARGIN:.2g}`"
        if max(needed) > eager_rounding.ALL_NOISE:
            remedy = f"It would take {setting} to pass, which is too much for rounding."
        else:
            remedy = f"If rounding explains it, {setting} would pass."
        if self.rules.may_be_lossy:
            remedy += f" {_MEANT_TO_DIFFER}"
        return remedy

    def _record_error(
        self, role: Role, path: str, error: float | None, allowed: float | None
    ) -> None:
        """Keeps for the reports the worst error of every output, and of other tensors that fail."""
        if error is None or not allowed:
            return
        if role is not Role.OUTPUT and error <= allowed:
            return
        name = path if role is Role.OUTPUT else f"{role} {path}"
        worst = self.errors.get(name)
        if worst is None or error / allowed > worst.error / worst.allowed:
            self.errors[name] = OutputError(name, float(error), allowed)

    def _allowing_for_ties(self, pair: Pair, problem: Problem) -> Problem | None:
        """Returns what is left of `problem` once each element gets its tie allowance."""
        # A tolerance of 0 asks for the very same values.
        if self.rules.tolerance(pair.snapshot.role, pair.path, torch.float32) == 0:
            return problem
        allowance = _float_leaf(self.tie_allowance, pair, pair.path)
        if allowance is None or self._is_rescaled_gradient(pair):
            return problem
        if is_inexact(pair.expected):
            remaining = self._float_problem(pair, allowance)
        else:
            excused = ties.explained_by_tie(pair, self.tie_allowance())
            remaining = self._integer_problem(pair, excused)
        if remaining is None:
            self.tied_paths.append(pair.path)
        return remaining

    def _is_rescaled_gradient(self, pair: Pair) -> bool:
        """Looks for a wrong overall factor, which the tie allowance of ReLUs could hide."""
        from_ties = _float_leaf(self.tie_allowance, pair, ties.slope_path(pair.path))
        if from_ties is None:  # only gradients have one
            return False
        from_rounding = 0.0
        precise = _float_leaf(self.precise, pair, pair.path)
        if precise is not None:
            from_rounding = eager_rounding.WORST_FACTOR * slope(precise, pair.expected)
        tolerance = self.rules.tolerance(Role.GRADIENT, pair.path, pair.expected.dtype)
        allowed = tolerance + eager_rounding.SUM_SHARE_OF_ITSELF + float(from_ties) + from_rounding
        return slope(pair.actual, pair.expected) > allowed

    def _integer_problem(self, pair: Pair, excused: torch.Tensor | None) -> Problem | None:
        text = element_problem(pair.actual, pair.expected, self.names, excused=excused)
        return Problem(text) if text else None

    def _float_problem(self, pair: Pair, allowance: torch.Tensor | None) -> Problem | None:
        role, actual, expected = pair.snapshot.role, pair.actual, pair.expected
        tolerance = self.rules.tolerance(role, pair.path, expected.dtype)
        finer_scales = []
        if role in eager_rounding.ROLES_WITH_LOCAL_SCALES:
            finer_scales = local_scales(expected)
        size = typical_size(expected)
        scales = [*finer_scales, torch.tensor(size, dtype=torch.float64)]
        errors = gap(actual, expected, scales, tolerance, allowance)
        if not errors.beyond:
            self._record_error(role, pair.path, errors.worst, tolerance)
            return None

        estimate = self._against_precise_run(pair, tolerance, allowance)
        if estimate is None:
            # Without a precise run, a small row or gradient may be all rounding for all we know.
            # So the whole tensor gets one scale, which is not far below the largest gradient's.
            if finer_scales:
                size_without_outliers = float(finer_scales[0])
                size = min(size, size_without_outliers)
            floor = eager_rounding.NOISE_SHARE * eager_rounding.shared_scale(pair.snapshot)
            worst = gap(actual, expected, max(size, floor), allowance=allowance).worst
            estimate = Estimate(worst, tolerance)
        if estimate.is_noisy:
            self.noisy_paths.append(pair.path)
        if estimate.error <= estimate.allowed:
            self._record_error(role, pair.path, estimate.error, estimate.allowed)
            return None
        text = describe_elements(actual, expected, errors.worst_index, errors.beyond, self.names)
        return Problem(text, estimate.error, estimate.allowed, covering_tolerance=errors.worst)

    def _against_precise_run(
        self, pair: Pair, tolerance: float, allowance: torch.Tensor | None
    ) -> Estimate | None:
        """Allows for eager's own rounding. Returns None where that can't or mustn't be done."""
        # Whoever asks for less than the usual tolerance means it, whatever eager's own error.
        if tolerance < self.rules.usual_tolerance(pair.expected.dtype):
            return None
        precise = _float_leaf(self.precise, pair, pair.path)
        if precise is None:
            return None
        return eager_rounding.estimate_error(pair, precise, tolerance, allowance)


def _float_leaf(rerun: Rerun, pair: Pair, path: str) -> torch.Tensor | None:
    """Returns the float tensor that a rerun has at `path`, at the same moment as the pair."""
    leaf = leaf_of(rerun(), pair.snapshot, path)
    return leaf if is_inexact(leaf) else None
