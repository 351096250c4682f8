"""Checks that a model that generates agrees with itself, such as with and without its cache.

The logits are compared in float64, so that rounding, even of a bfloat16 model, neither hides a
fault nor passes for one. That is slow for a large model, which is therefore screened in float32
first. Only the checks that this leaves in doubt are then repeated in float64.
"""

import functools
import math
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from ...records import ANY_DTYPE, Failure, ModelCase, Status
from ..model.copies import Copies
from ..model.precision import widened
from ..model.snapshot import Role
from ..workloads.generation import Generation
from .closeness import gap, typical_size
from .decoding_checks import Check, Checks, Decoding
from .exact import Names, describe_elements, element_problem, form_problem
from .rules import Rules
from .trace import Call, find_culprit, tracing

# An error above this in float32 is looked at again in float64. A choice: a fifth of float32's usual
# tolerance. A lower one would send more healthy models through the slow run.
_SCREENING_TOLERANCE = 2e-5
# A choice: far above float64's rounding, with room for constants that were computed in float32.
_FLOAT64_TOLERANCE = 1e-6
# The search for the submodule at fault is this many times stricter than the check. A choice: a
# difference may be smaller where it starts than it is in the logits.
_CULPRIT_STRICTNESS = 10

Warn = Callable[[str], None]


class _Step(NamedTuple):
    """One decoding step's logits, from the two ways that a check compares."""

    number: int  # from 1
    actual: torch.Tensor
    expected: torch.Tensor
    error: float  # the worst element's. It is infinite where no tolerance could excuse them


def check(copies: Copies, case: ModelCase, warn: Warn) -> Failure | None:
    """Returns the first disagreement of the eager model with itself. `warn` gets the warnings."""
    tolerance = _tolerance_in_spec(case)
    doubtful: dict[str, int] | None = None
    if copies.shares_weights:  # only those of a large model do
        with suppress(Exception):  # the screening only saves time
            with _running(copies, case, torch.float32, warn) as side:
                doubtful = side.screen()
            if side.wrong_token or not doubtful:
                return side.wrong_token
            case = _with_fewer_tokens(case, max(doubtful.values()) + 1)

    for precision, default in ((torch.float64, _FLOAT64_TOLERANCE), (torch.float32, None)):
        try:
            with _running(copies, case, precision, warn) as side:
                return side.failure(tolerance or default, only=doubtful)
        except Exception:  # the model may not run in this dtype
            traceback.print_exc(limit=-1)
    with _running(copies, case, None, warn) as side:
        return side.failure(tolerance, only=doubtful)


def _tolerance_in_spec(case: ModelCase) -> float | None:
    if case.tolerance.keys() & {ANY_DTYPE, case.dtype, "float32"}:
        return Rules(case).tolerance(Role.OUTPUT, "logits", torch.float32)
    return None


def _with_fewer_tokens(case: ModelCase, at_most: int) -> ModelCase:
    new_tokens = min(at_most, case.generation.new_tokens)
    return replace(case, generation=replace(case.generation, new_tokens=new_tokens))


@contextmanager
def _running(
    copies: Copies, case: ModelCase, precision: torch.dtype | None, warn: Warn
) -> Iterator["_Side"]:
    """Yields a fresh eager copy that computes in `precision`, or else in the case's own dtype."""
    case_to_run = replace(case, autocast=None) if precision else case
    generation = Generation.create(copies.reference(precision), case_to_run)
    widening = widened(precision) if precision else nullcontext()
    with generation.context(), widening:
        yield _Side(generation, Rules(case), warn)


class _Side:
    """Runs the checks on one copy of the model."""

    def __init__(self, generation: Generation, rules: Rules, warn: Warn) -> None:
        self._generation = generation
        self._rules = rules
        self._warn = warn
        self._checks = Checks(generation, warn)

    @property
    def wrong_token(self) -> Failure | None:
        """This is set if the checks so far saw the model's own `generate` pick a wrong token."""
        return self._checks.wrong_token

    def screen(self) -> dict[str, int]:
        """Returns the faults that are left in doubt, each with the steps that it takes to show."""
        doubtful: dict[str, int] = {}
        for check in self._checks:
            errors = {step.number: step.error for step in self._steps(check)}
            worst = max(errors.values(), default=0)
            if worst > _SCREENING_TOLERANCE:
                # The first step with half the worst error will show the fault as well.
                steps = min(number for number, error in errors.items() if error >= worst / 2)
                doubtful[check.fault] = max(steps, doubtful.get(check.fault, 0))
        return doubtful

    def failure(self, tolerance: float | None, only: Collection[str] | None) -> Failure | None:
        """Returns the first failure among the checks for the faults in `only`, or among all.

        Without a `tolerance`, the usual one for the logits' dtype applies.
        """
        for check in self._checks:
            if only is not None and check.fault not in only:
                continue
            failure = self._judge(check, tolerance)
            if failure is None:
                continue
            if check.is_blocking:
                return failure
            self._warn(f"{check.fault}, though its `generate` pads nothing")
        return self.wrong_token

    def _steps(self, check: Check) -> Iterator[_Step]:
        tested = check.tested.logits(self._generation.steps)
        reference = check.reference.logits(self._generation.steps)
        for number, (actual, expected) in enumerate(zip(tested, reference, strict=False), start=1):
            if _exact_problem(actual, expected, Names("", "")):
                error = math.inf
            else:
                error = gap(actual, expected, typical_size(expected)).worst
            yield _Step(number, actual, expected, error)

    def _judge(self, check: Check, tolerance: float | None) -> Failure | None:
        """Returns a failure for the first step whose logits are too far apart."""
        for step in self._steps(check):
            limit = tolerance or self._rules.usual_tolerance(step.expected.dtype)
            if step.error <= limit:
                continue
            text = _describe(step, limit, Names(check.tested.name, check.reference.name))
            where = f"at step {step.number}"
            if culprit := self._culprit(check, step.number, limit):
                where += f", first in {culprit}"
            cause = f"{check.fault} {where}: `logits` {text}"
            error = step.error if step.error < math.inf else None
            return Failure(Status.FAIL_ACCURACY, cause, error, limit, check.remedy, is_eagers=True)
        return None

    def _culprit(self, check: Check, step: int, limit: float) -> str:
        """Names the submodule in which the two ways start to differ at that step, or returns ""."""
        length = check.prompt_length + step - 1 if check.prompt_length else 0
        agree = functools.partial(_agree, tolerance=limit / _CULPRIT_STRICTNESS, length=length)
        reference_calls = self._last_calls(check.reference, step)
        tested_calls = self._last_calls(check.tested, step)
        return find_culprit(reference_calls, tested_calls, agree)

    def _last_calls(self, decoding: Decoding, steps: int) -> list[Call]:
        """Decodes that many steps, and returns the last call of each submodule."""
        with tracing(self._generation.copy.model, _first_tensor) as calls:
            decoding.logits(steps)
        last_calls = {call["path"]: call for call in calls}
        for call in last_calls.values():
            call["number"] = 1  # so that they pair up, however many calls each way took
        return sorted(last_calls.values(), key=lambda call: call["end"])


def _exact_problem(actual: torch.Tensor, expected: torch.Tensor, names: Names) -> str | None:
    """Describes another shape or dtype, or a NaN or an infinity in another place."""
    return form_problem(actual, expected, names) or element_problem(actual, expected, names)


def _describe(step: _Step, limit: float, names: Names) -> str:
    if text := _exact_problem(step.actual, step.expected, names):
        return text
    errors = gap(step.actual, step.expected, typical_size(step.expected), limit)
    return describe_elements(step.actual, step.expected, errors.worst_index, errors.beyond, names)


def _first_tensor(tensors: Iterator[torch.Tensor]) -> torch.Tensor | None:
    first = next(tensors, None)
    return None if first is None else first.detach().clone()


def _agree(
    one: torch.Tensor | None, other: torch.Tensor | None, tolerance: float, length: int
) -> bool:
    """Compares two activations in the part that both have. What can't be lined up agrees.

    `length` is the number of tokens up to the failing step if one side saw later ones too, and
    otherwise 0.
    """
    if one is None or other is None or one.dim() != other.dim():
        return True
    for axis in range(one.dim()):
        shorter, longer = sorted((one.size(axis), other.size(axis)))
        if axis == 0 and not length and one.dim() > 1:
            start = 0  # a batch, whose first row is the one that also ran alone
        elif shorter <= length <= longer:
            start = length - shorter  # the positions that end at the failing step
        else:
            start = longer - shorter  # the last positions, as padding comes first
        if one.size(axis) > shorter:
            one = one.narrow(axis, start, shorter)
        if other.size(axis) > shorter:
            other = other.narrow(axis, start, shorter)
    one, other = one.double(), other.double()
    return not gap(one, other, typical_size(other), tolerance).beyond
