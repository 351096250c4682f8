"""Tells whether a call that both sides made differs by more than rounding.

It takes the same proofs as a model: the same mathematics in float64, which its shadows give, and
close results in its own dtype.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from ...protocol.watching import Answer
from ...records import ModelCase, Results
from ..changes.mathematics import COARSE, FINE, SameMathematics
from ..changes.rounding import Rounding
from ..changes.scope import SIDE_NAMES, Scope
from ..correctness.closeness import distance
from ..correctness.compare import Difference, Fault, Pair, Problem, Rule, compare
from ..correctness.exact import ABSENT, Names
from ..correctness.rules import Rules, default_tolerance
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from .calls import SINK
from .sides import Side

# A result that is zero but for rounding has no size of its own, as a loss on a perfect prediction.
# It may be off by so many machine epsilons of its call's inputs. A choice, as for a sum's order.
_INPUT_EPSILONS = 32
_EXACT_EPSILON = 1e-13  # for float64 against that. A choice: it leaves room for a few cancellations
# The share of a tensor that near ties may move. A choice: more is no longer a matter of chance.
_TIE_SHARE = 0.01
_DEFAULT_RULES = Rules(ModelCase.outside_a_spec("a test"))


@dataclass(frozen=True)
class CallPair:
    """One call that both sides made."""

    base: Side
    head: Side
    old: int
    new: int
    is_by_recipe: bool
    has_same_state: bool  # no earlier call has left other bits, as training does in the weights

    @cached_property
    def before(self) -> Recording:
        return self.base.calls[self.old].recording(self.base.folder, self._moment)

    @cached_property
    def now(self) -> Recording:
        return self.head.calls[self.new].recording(self.head.folder, self._moment)

    @cached_property
    def resolution(self) -> float:
        """The smallest relative change that the two runs in float64 can tell from rounding."""
        old, new = self.base.exact(self.old), self.head.exact(self.new)
        if old and new and old.narrow_values == new.narrow_values:
            return FINE
        outputs, _ = self.before
        dtypes = {leaf.dtype for leaf in outputs.leaves.values() if is_inexact(leaf)}
        return max([COARSE, *map(default_tolerance, dtypes)])

    def differs(self) -> bool:
        return any(self._differences(self.now, self.before, self._scope(self.now)))

    def leaves_other_state(self) -> bool:
        differences = self._differences(self.now, self.before, self._scope(self.now))
        return any(pair.snapshot.role is not Role.OUTPUT for pair, _ in differences)

    def first_failed_proof(self) -> Answer | None:
        if lost := self._lost_gradient():
            return Answer("", Results.CHANGED, lost)
        now, before = self.now, self.before
        scope = self._scope(now)
        bits = list(self._differences(now, before, scope))
        for difference in bits:
            if difference.problem.fault is Fault.FORM:
                return _answer(difference)
        if not bits:
            return None

        exact = None
        old, new = self.base.exact(self.old), self.head.exact(self.new)
        if old and new:
            exact = old.recording(self.base.exact_folder, self._moment)
            exact_now = new.recording(self.head.exact_folder, self._moment)
            rule = SameMathematics(self._scope(exact_now), self.resolution, native=before)
            epsilon = _EXACT_EPSILON if self.resolution <= FINE else torch.finfo(torch.float32).eps
            for difference in self._differences(exact_now, exact, self._lenient(rule, epsilon)):
                if difference.problem.fault is Fault.VALUE:
                    return _answer(difference)
            if self.is_by_recipe:  # which has no run in the call's own dtype
                return None
        return self._beyond_rounding(now, before, exact)

    def _beyond_rounding(
        self, now: Recording, before: Recording, exact: Recording | None
    ) -> Answer | None:
        moments = [self._moment]
        rule = Rounding(
            scope=self._scope(now),
            rules=_DEFAULT_RULES,
            exact=exact,
            tie_allowance=lambda: None,
            is_coarse=True,
            same_weight_moments=moments if self.has_same_state or not exact else [],
            other_output_moments=moments,
            top_level_error=1.0,  # no submodule's error vouches for results with no digit in common
        )
        old, new = self.base.exact(self.old), self.head.exact(self.new)
        has_ties = bool(old and new and (old.ties or new.ties))
        for difference in self._differences(now, before, self._lenient(rule, epsilon=None)):
            pair = difference.pair
            if exact and _is_float64(pair.expected) and difference.problem.error is not None:
                continue  # the same mathematics is all that there is to prove
            if not (has_ties and _differs_in_few(pair)):
                return _answer(difference)
        return None

    def _lost_gradient(self) -> str:
        old, new = self.base.calls[self.old], self.head.calls[self.new]
        outputs, _ = self.now
        for path in old.with_gradients:
            if path in outputs.leaves and path not in new.with_gradients and old.name != SINK:
                return f"`{path}` {self._moment} no longer takes part in a backward pass"
        return ""

    def _differences(self, now: Recording, before: Recording, rule: Rule) -> Iterator[Difference]:
        """Leaves out what this tree adds to a result, and a script's other way to print a value."""
        is_sink = self.base.calls[self.old].name == SINK
        for difference in compare(now, before, rule):
            pair, problem = difference
            is_other_spelling = problem.fault is Fault.FORM and (is_sink or _is_same_number(pair))
            if pair.expected is not ABSENT and not is_other_spelling:
                yield difference

    def _scope(self, now: Recording) -> Scope:
        return Scope(now, own_weights=(), run_to_run_noise={})

    def _lenient(self, rule: Rule, epsilon: float | None) -> Rule:
        return _AboveInputNoise(rule, self.base.calls[self.old].input_size, epsilon)

    @property
    def _moment(self) -> str:
        name = self.head.calls[self.new].name
        return "that the script reads out" if name == SINK else f"of `{name}`"


@dataclass(frozen=True)
class _AboveInputNoise:
    """Asks another rule only about a tensor that is more than the rounding of its call's inputs."""

    rule: Rule
    input_size: float
    epsilon: float | None  # by default, that of the tensor's dtype
    names: Names = SIDE_NAMES

    def covers(self, pair: Pair) -> bool:
        return self.rule.covers(pair)

    def judge(self, pair: Pair) -> Problem | None:
        if is_inexact(pair.expected) and pair.expected.numel():
            epsilon = self.epsilon or torch.finfo(pair.expected.dtype).eps
            noise = _INPUT_EPSILONS * epsilon * self.input_size
            both = torch.stack([pair.actual, pair.expected]).abs()
            if float(both.nan_to_num(0, 0, 0).max()) <= noise:
                return None
        return self.rule.judge(pair)


def _is_same_number(pair: Pair) -> bool:
    """Tells whether one side has Python's 1, say, and the other its 1.0."""
    sides = pair.actual, pair.expected
    if not all(isinstance(side, torch.Tensor) and side.dim() == 0 for side in sides):
        return False
    is_int_and_float = {side.dtype for side in sides} == {torch.int64, torch.float64}
    return is_int_and_float and pair.actual.item() == pair.expected.item()


def _is_float64(leaf: object) -> bool:
    return is_inexact(leaf) and leaf.dtype.to_real() is torch.float64


def _differs_in_few(pair: Pair) -> bool:
    """Tells whether so few elements are far apart that flipped decisions explain them."""
    now, before = pair.actual, pair.expected
    if not isinstance(now, torch.Tensor) or not bool(now.isfinite().eq(before.isfinite()).all()):
        return False
    tolerance = default_tolerance(before.dtype) if is_inexact(before) else 0.0
    sizes = distance(before, before.new_zeros(())).nan_to_num(0, 0, 0)
    far = distance(now, before) > tolerance * (sizes + sizes.mean())
    return 0 < int(far.sum()) <= math.floor(_TIE_SHARE * now.numel())


def _answer(difference: Difference) -> Answer:
    pair, problem = difference
    results = Results.LESS_PRECISE if problem.fault is Fault.PRECISION else Results.CHANGED
    text = difference.text.removeprefix(f"{Role.STATE} ")
    is_state = pair.snapshot.role is not Role.OUTPUT
    return Answer("", results, text, problem.error, problem.allowed, is_state=is_state)
