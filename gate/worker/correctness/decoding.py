"""A model that generates must agree with itself: with and without its cache, alone and in a batch.

They are compared in float64, so that rounding, even of a bfloat16 model, neither hides a fault nor
passes for one. That is slow for a large model, so there float32 first settles what it can.
"""

import functools
import math
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

import torch

from ...records import ANY_DTYPE, Failure, ModelCase, Status
from ..model.copies import Copies
from ..model.precision import widened
from ..model.snapshot import Role
from ..workloads.generation import Generation
from .closeness import gap, typical_size
from .decoding_checks import Check, Checks, Run
from .exact import Names, describe_elements, element_problem, form_problem
from .rules import Rules
from .trace import Call, find_culprit, first_tensor, tracing

_DOUBT, _RESOLUTION = 2e-5, 1e-6  # in float32, and in float64


def check(copies: Copies, case: ModelCase, warn: Callable[[str], None]) -> Failure | None:
    """Returns the first disagreement."""
    rules, doubts = Rules(case), None
    is_set = bool(case.tolerance.keys() & {ANY_DTYPE, case.dtype, "float32"})
    allowed = rules.tolerance(Role.OUTPUT, "logits", torch.float32) if is_set else 0
    with suppress(Exception):
        if copies.shares_weights:
            with _Side(copies, case, torch.float32, warn).running() as side:
                failure, doubts = side.screen()
            if not doubts or failure:
                return failure
            steps = min(max(doubts.values()) + 1, case.generation.new_tokens)
            case = replace(case, generation=replace(case.generation, new_tokens=steps))
    for precision, usual in ((torch.float64, _RESOLUTION), (torch.float32, 0)):
        try:
            with _Side(copies, case, precision, warn).running() as side:
                return side.failure(allowed or usual, doubts)
        except Exception:
            traceback.print_exc(limit=-1)
    with _Side(copies, case, None, warn).running() as side:
        return side.failure(allowed, doubts)


class _Side:
    def __init__(
        self,
        copies: Copies,
        case: ModelCase,
        precision: torch.dtype | None,
        warn: Callable[[str], None],
    ) -> None:
        self._case, self._precision, self._warn = case, precision, warn
        plain = replace(case, autocast=None) if precision else case
        self._side = Generation(copies.reference(precision), plain)
        self._checks = Checks(self._side, warn)

    @contextmanager
    def running(self) -> Iterator["_Side"]:
        with self._side.context(), widened(self._precision) if self._precision else nullcontext():
            yield self

    def screen(self) -> tuple[Failure | None, dict[str, int]]:
        """Each check that is left in doubt, with the steps that it takes to show."""
        doubts: dict[str, int] = {}
        for check in self._checks:
            errors = [error for *_, error in self._errors(check)]
            if (worst := max(errors, default=0)) > _DOUBT:
                step = next(n for n, error in enumerate(errors, start=1) if error >= worst / 2)
                doubts[check.fault] = max(step, doubts.get(check.fault, 0))
        return self._checks.wrong_token, doubts

    def failure(self, allowed: float, only: Collection[str] | None) -> Failure | None:
        for check in self._checks:
            if (only is None or check.fault in only) and (failure := self._judge(check, allowed)):
                if check.is_demanded:
                    return failure
                self._warn(f"{check.fault}, though its `generate` pads nothing")
        return self._checks.wrong_token

    def _errors(self, check: Check) -> Iterator[tuple[torch.Tensor, torch.Tensor, float]]:
        steps = self._side.steps
        pairs = zip(check.tested.logits(steps), check.reference.logits(steps), strict=False)
        for actual, expected in pairs:
            is_odd = _problem(actual, expected, Names("", ""))
            error = math.inf if is_odd else gap(actual, expected, typical_size(expected)).worst
            yield actual, expected, error

    def _judge(self, check: Check, allowed: float) -> Failure | None:
        names = Names(check.tested.name, check.reference.name)
        for step, (actual, expected, error) in enumerate(self._errors(check), start=1):
            if error <= (limit := allowed or Rules(self._case).usual_tolerance(expected.dtype)):
                continue
            if not (text := _problem(actual, expected, names)):
                found = gap(actual, expected, typical_size(expected), limit)
                text = describe_elements(actual, expected, found.worst_index, found.beyond, names)
            cause = (
                f"{check.fault} at step {step}{self._culprit(check, step, limit)}: `logits` {text}"
            )
            size = error if error < math.inf else None
            return Failure(Status.FAIL_ACCURACY, cause, size, limit, check.remedy, is_eagers=True)
        return None

    def _culprit(self, check: Check, step: int, allowed: float) -> str:
        def last_calls(run: Run) -> list[Call]:
            with tracing(self._side.copy.model, first_tensor) as calls:
                run.logits(step)
            last = {call["path"]: call | {"number": 1} for call in calls}
            return sorted(last.values(), key=lambda call: call["end"])

        end = check.prompt_length and check.prompt_length + step - 1
        agree = functools.partial(_agree, allowed=allowed / 10, end=end)
        culprit = find_culprit(last_calls(check.reference), last_calls(check.tested), agree)
        return f", first in {culprit}" if culprit else ""


def _problem(actual: torch.Tensor, expected: torch.Tensor, names: Names) -> str | None:
    return form_problem(actual, expected, names) or element_problem(actual, expected, names)


def _agree(one: list[torch.Tensor], other: list[torch.Tensor], allowed: float, end: int) -> bool:
    """In the row and at the positions that both have. What can't be lined up agrees."""
    if not one or not other or one[0].dim() != other[0].dim():
        return True
    pair = [one[0], other[0]]
    for axis, sizes in enumerate(zip(one[0].shape, other[0].shape, strict=True)):
        least, most = sorted(sizes)
        is_batch = axis == 0 and not end and one[0].dim() > 1
        start = 0 if is_batch else (end if least <= end <= most else most) - least
        pair = [t.narrow(axis, start, least) if t.size(axis) > least else t for t in pair]
    actual, expected = (tensor.double() for tensor in pair)
    return not gap(actual, expected, typical_size(expected), allowed).beyond
