"""The rule for a backend, and for stored outputs: within a tolerance, or eager's own rounding."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch

from ...records import Failure, OutputError, Similarity, Status
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, Snapshot, leaf_of
from . import similarity
from .closeness import distance, gap, slope, typical_size
from .compare import Fault, Pair, Problem, compare
from .exact import Names, describe_elements, element_problem
from .rules import Rules
from .scales import local_scales
from .ties import slope_of, tied

# How many times eager's own rounding error the candidate may have.
_WORST_FACTOR, _RMS_FACTOR = 4.0, 3.0
# A gradient this far below the model's largest may be nothing but rounding noise.
_NOISE_SHARE = 1e-2
# A small gradient is a long float32 sum of large terms, which eager adds up in float64. So it may
# be off by this share of the largest gradient, but no more than this share of itself.
_SUM_SHARE_OF_LARGEST, _SUM_SHARE = 3e-5, 3e-3
# With this much error of its own, eager has no digit right.
_ALL_NOISE = 0.25
# Noise is no larger than so many roundings of a value of 1, and two draws differ by up to so much.
_NOISE_ULPS, _NOISE_FACTOR = 1000, 30
_SHARED_SCALE = (Role.GRADIENT, Role.PARAMETER)
_MEANT_TO_DIFFER = (
    "A model that is meant to differ, such as a quantised one, is better judged by `quality`, or "
    "by `top_k`, `kl` or `cosine` under `outputs`."
)

Rerun = Callable[[], Recording | None]


@dataclass
class Tolerance:
    """Holds the reference's snapshots, to judge others against.

    The two reruns cost further eager calls, so they are only made for a tensor that is
    beyond its tolerance. `precise` is a run in higher precision, and `slack` comes from `ties`.
    """

    expected: Recording
    rules: Rules
    precise: Rerun
    slack: Rerun
    names: Names
    excused: list[str] = field(default_factory=list)  # the paths that passed by their slack
    drowned: list[str] = field(default_factory=list)  # those that eager itself barely gets right
    errors: dict[str, OutputError] = field(default_factory=dict)
    tallies: dict[str, similarity.Tally] = field(default_factory=dict)
    is_lossy: bool = False  # an output was left to `quality`

    @property
    def similarities(self) -> tuple[Similarity, ...]:
        found = ((path, tally.achieved()) for path, tally in self.tallies.items())
        return tuple(Similarity(path, *item) for path, each in found for item in each.items())

    def failure(self, actual: Recording) -> Failure | None:
        problems = list(self._problems(actual))
        if not problems:
            return None
        first_by_tensor: dict[tuple[Role, str], Problem] = {}
        for tensor, problem in problems:
            first_by_tensor.setdefault(tensor, problem)
        first, *others = first_by_tensor.values()
        remedy = first.remedy
        if all(coverings := [problem.covering_tolerance or 0 for _, problem in problems]):
            setting = f"`tolerance: {max(coverings) * 1.05:.2g}`"
            remedy = f"If rounding explains it, {setting} would pass."
            if max(coverings) > _ALL_NOISE:
                remedy = f"It would take {setting} to pass, which is too much for rounding."
            if self.rules.may_be_lossy:
                remedy += f" {_MEANT_TO_DIFFER}"
        causes = tuple(problem.text for problem in others)
        return Failure(Status.FAIL_ACCURACY, first.text, first.error, first.allowed, remedy, causes)

    def covers(self, pair: Pair) -> bool:
        return not self.rules.ignores(pair.snapshot.role, pair.path)

    def judge(self, pair: Pair) -> Problem | None:
        snapshot, path, expected = pair.snapshot, pair.path, pair.expected
        rule = self.rules.rule(snapshot.role, path)
        if is_inexact(expected) and similarity.applies(rule, expected):
            self.tallies.setdefault(path, similarity.Tally(rule)).add(pair.actual, expected)
            return None
        if torch.equal(pair.actual, expected):
            if is_inexact(expected):
                allowed = self.rules.tolerance(snapshot.role, path, expected.dtype)
                self._note(snapshot, path, 0, allowed)
            return None
        check = self._float_problem if is_inexact(expected) else self._integer_problem
        if not (problem := check(pair, None)):
            return None
        if snapshot.role is Role.OUTPUT and self.rules.may_be_lossy and self.rules.case.quality:
            self.is_lossy = True
            return None
        is_exact = self.rules.tolerance(snapshot.role, path, torch.float32) == 0
        slack = None if is_exact else _leaf_of(self.slack, snapshot, path)
        if slack is None or self._is_rescaled(pair):
            return problem
        if problem := check(pair, slack):
            return problem
        self.excused.append(path)
        return None

    def _problems(self, actual: Recording) -> Iterator[tuple[tuple[Role, str], Problem]]:
        for pair, problem in compare(actual, self.expected, self):
            if problem.fault is not Fault.UNREADABLE:  # that is missing evidence, and no failure
                self._note(pair.snapshot, pair.path, problem.error, problem.allowed)
                named = replace(problem, text=f"{pair.name} {problem.text}")
                yield (pair.snapshot.role, pair.path), named
        for path, tally in self.tallies.items():
            if found := tally.shortfall():
                self._note(Snapshot(Role.OUTPUT, "", {}), path, found.error, found.allowed)
                yield (Role.OUTPUT, path), Problem(f"`{path}` {found.problem}", *found[1:])

    def _note(
        self, snapshot: Snapshot, path: str, error: float | None, allowed: float | None
    ) -> None:
        """For the reports: every output, and whatever else is beyond its tolerance."""
        if error is None or not allowed or (snapshot.role is not Role.OUTPUT and error <= allowed):
            return
        name = path if snapshot.role is Role.OUTPUT else f"{snapshot.role} {path}"
        if not (worst := self.errors.get(name)) or error / allowed > worst.error / worst.allowed:
            self.errors[name] = OutputError(name, float(error), allowed)

    def _integer_problem(self, pair: Pair, slack: torch.Tensor | None) -> Problem | None:
        if slack is not None:
            slack = tied(pair.actual, self.slack(), pair.snapshot, pair.path)
        text = element_problem(pair.actual, pair.expected, self.names, slack=slack)
        return Problem(text) if text else None

    def _is_rescaled(self, pair: Pair) -> bool:
        """A ReLU's kinks give a gradient enough slack to hide a wrong factor, so look for that."""
        snapshot, path, actual, expected = pair
        tipped = _leaf_of(self.slack, snapshot, slope_of(path))
        if tipped is None:
            return False
        exact = _leaf_of(self.precise, snapshot, path)
        eager = 0.0 if exact is None else _WORST_FACTOR * slope(exact, expected)
        allowed = self.rules.tolerance(Role.GRADIENT, path, expected.dtype) + _SUM_SHARE
        return slope(actual, expected) > allowed + float(tipped) + eager

    def _float_problem(self, pair: Pair, slack: torch.Tensor | None) -> Problem | None:
        snapshot, path, actual, expected = pair
        allowed = tolerance = self.rules.tolerance(snapshot.role, path, expected.dtype)
        is_result = snapshot.role in (Role.OUTPUT, Role.INPUT)
        scales = local_scales(expected) if is_result else []
        whole = typical_size(expected)
        found = gap(actual, expected, [*scales, _scalar(whole)], allowed, slack)
        if not found.beyond:
            self._note(snapshot, path, found.worst, allowed)
            return None
        # Whoever asks for less than the usual tolerance means it, whatever eager's own error.
        is_strict = allowed < self.rules.usual_tolerance(expected.dtype)
        exact = None if is_strict else _leaf_of(self.precise, snapshot, path)
        if exact is not None and _is_noise(exact, expected, snapshot):
            self.drowned.append(path)
            error, allowed = _against_noise(actual, expected, exact)
        elif exact is not None and _is_credible(exact, expected, snapshot.role):
            error, allowed, noise = _arbitrate(actual, expected, exact, snapshot, allowed, slack)
            if noise > _ALL_NOISE:
                self.drowned.append(path)
            elif is_result and error <= allowed:
                scales = local_scales(exact, expected, tolerance)
                error, allowed = _against_exact(actual, expected, exact, scales, tolerance, slack)
        else:
            scale = min(whole, float(scales[0]) if scales else whole)
            scale = max(scale, _NOISE_SHARE * _largest_size(snapshot))
            error = gap(actual, expected, scale, slack=slack).worst
        if error <= allowed:
            self._note(snapshot, path, error, allowed)
            return None
        text = describe_elements(actual, expected, found.worst_index, found.beyond, self.names)
        return Problem(text, error, allowed, covering_tolerance=found.worst)


def _leaf_of(rerun: Rerun, snapshot: Snapshot, path: str) -> torch.Tensor | None:
    leaf = leaf_of(rerun(), snapshot, path)
    return leaf if is_inexact(leaf) else None


def _is_credible(exact: torch.Tensor, expected: torch.Tensor, role: Role) -> bool:
    """A model that computes something else in another dtype says nothing about its rounding."""
    if exact.shape != expected.shape:
        return False
    return role in _SHARED_SCALE or gap(expected, exact, typical_size(exact)).rms < _ALL_NOISE


def _is_noise(exact: torch.Tensor, expected: torch.Tensor, snapshot: Snapshot) -> bool:
    """A buffer or output that is truly about zero, like the mean of what was just normalised.

    A wider dtype shrinks such a tensor by orders of magnitude, which it does to no real value.
    """
    if (
        snapshot.role in _SHARED_SCALE
        or exact.shape != expected.shape
        or exact.dtype is expected.dtype
    ):
        return False
    size = typical_size(expected)
    return (
        typical_size(exact) <= _NOISE_SHARE * size
        and size < _NOISE_ULPS * torch.finfo(expected.dtype).eps
    )


def _against_noise(
    actual: torch.Tensor, expected: torch.Tensor, exact: torch.Tensor
) -> tuple[float, float]:
    """Another order of summing gives other noise, of any size that the dtype's rounding allows."""
    floor = torch.finfo(expected.dtype).eps
    eager, candidate = (
        float(distance(side, exact).nan_to_num(0, 0).max()) for side in (expected, actual)
    )
    return candidate, max(_NOISE_FACTOR * eager, min(floor, 1e-6))


def _arbitrate(
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor,
    snapshot: Snapshot,
    tolerance: float,
    slack: torch.Tensor | None,
) -> tuple[float, float, float]:
    """The candidate's error against the precise run, what is allowed, and eager's own RMS error."""
    scale = typical_size(exact)
    eager = gap(expected, exact, scale)
    is_noise = not scale or eager.rms > _ALL_NOISE
    largest = _largest_size(snapshot)
    if is_noise and scale < _NOISE_SHARE * largest:
        scale = largest  # truly zero, like the gradient of a bias in front of a batch norm
        eager = gap(expected, exact, scale)
    elif largest and scale and expected.dtype is not torch.float64:
        tolerance += min(_SUM_SHARE_OF_LARGEST * largest / scale, _SUM_SHARE)
    return *_against_exact(actual, expected, exact, scale, tolerance, slack), eager.rms


def _against_exact(
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor,
    scale: float | list[torch.Tensor],
    tolerance: float,
    slack: torch.Tensor | None,
) -> tuple[float, float]:
    eager, candidate = gap(expected, exact, scale), gap(actual, exact, scale, slack=slack)
    worst = candidate.worst, tolerance + _WORST_FACTOR * eager.worst
    overall = candidate.rms, tolerance + _RMS_FACTOR * eager.rms
    return max(worst, overall, key=lambda pair: pair[0] / pair[1])


def _scalar(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64)


@functools.lru_cache(maxsize=1)  # asked once for each of a snapshot's tensors
def _largest_size(snapshot: Snapshot) -> float:
    """Gradients share one scale, and so do parameters. Outputs each have their own."""
    if snapshot.role not in _SHARED_SCALE:
        return 0.0
    return max(typical_size(leaf) for leaf in snapshot.leaves.values() if is_inexact(leaf))
