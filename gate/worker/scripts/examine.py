"""Says how the recordings of some parts differ between this tree and the base.

Each call takes the same proofs as a model: the same mathematics in float64, which its shadows
give, and close results in its own dtype.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...protocol.watching import Answer, Examination, Passes, part_folder
from ...records import ModelCase, Results, codec
from ..changes.mathematics import COARSE, FINE, SameMathematics
from ..changes.projections import are_among
from ..changes.rounding import Rounding
from ..changes.scope import SIDE_NAMES, Scope
from ..correctness.closeness import distance
from ..correctness.compare import Difference, Fault, Pair, Problem, Rule, compare
from ..correctness.exact import ABSENT, Names
from ..correctness.rules import Rules, default_tolerance
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from .alignment import align
from .calls import SINK
from .culprit import find_culprit
from .storing import Stored, read_calls

# A result that is zero but for rounding has no size of its own, as a loss on a perfect prediction.
# It may be off by so many machine epsilons of its call's inputs. A choice, as for a sum's order.
_INPUT_EPSILONS = 32
_EXACT_EPSILON = 1e-13  # for float64 against that. A choice: it leaves room for a few cancellations
# The share of a tensor that near ties may move. A choice: more is no longer a matter of chance.
_TIE_SHARE = 0.01
_CULPRIT_FINENESS = 10  # as for a model: a change may be smaller where it starts
_DEFAULT_RULES = Rules(ModelCase.outside_a_spec("a test"))


@dataclass(frozen=True)
class _Side:
    """One side's recordings of a part."""

    folder: Path
    calls: list[Stored]
    exact_folder: Path
    exact_calls: list[Stored]
    exact_positions: dict[int, int]  # of each call among the exact ones
    varying: set[int]  # the calls that differ between two runs of this side

    @classmethod
    def read(cls, passes: Passes, part: str) -> "_Side":
        folder, exact_folder = part_folder(passes.values, part), part_folder(passes.exact, part)
        calls, exact_calls = read_calls(folder), read_calls(exact_folder)
        varying = set()
        if passes.again:
            again = read_calls(part_folder(passes.again, part))
            steady = {
                at for at, other in align(calls, again) if calls[at].digest == again[other].digest
            }
            varying = set(range(len(calls))) - steady
        positions = dict(align(calls, exact_calls))
        return cls(folder, calls, exact_folder, exact_calls, positions, varying)

    def exact(self, index: int) -> Stored | None:
        position = self.exact_positions.get(index)
        return None if position is None else self.exact_calls[position]


def main(examination_file: str, answers_file: str) -> None:
    examination = codec.loads(Examination, Path(examination_file).read_bytes())
    with Path(answers_file).open("w", encoding="utf-8") as file:
        for part in examination.parts:
            file.write(codec.dumps(examine(part, examination)) + "\n")


def examine(part: str, examination: Examination) -> Answer:
    base, head = _Side.read(examination.base, part), _Side.read(examination.head, part)
    varying = tuple(base.calls[index].name for index in sorted(base.varying))
    return replace(_compare(part, base, head, examination), varying=varying)


def _compare(part: str, base: _Side, head: _Side, examination: Examination) -> Answer:
    matches = align(base.calls, head.calls)
    steady = [(old, new) for old, new in matches if old not in base.varying]
    answer = Answer(part, Results.IDENTICAL if steady else None)
    for old, new in steady:
        if base.calls[old].digest == head.calls[new].digest:
            continue
        call = _Call(base, head, old, new, is_by_recipe=examination.is_by_recipe)
        if found := call.first_failed_proof():
            return _explained(replace(found, part=part), call, examination)
        if call.differs():
            answer = Answer(part, Results.ROUNDING)
    if lost := _lost_call(base, head, {old for old, _ in matches}):
        return Answer(part, Results.CHANGED, lost)
    return answer


def _lost_call(base: _Side, head: _Side, matched: set[int]) -> str:
    """Describes a function whose results this tree gets less often, as from a shorter loader."""
    names = [call.name for call in head.calls]
    for index, call in enumerate(base.calls):
        is_lost = index not in matched and index not in base.varying
        if is_lost and call.has_tensors and not call.is_inner and call.name != SINK:
            before = sum(other.name == call.name for other in base.calls)
            if 0 < names.count(call.name) < before:
                return (
                    f"`{call.name}` returns {SIDE_NAMES.contrast(names.count(call.name), before)}"
                )
    return ""


@dataclass(frozen=True)
class _Call:
    """One call that both sides made."""

    base: _Side
    head: _Side
    old: int
    new: int
    is_by_recipe: bool

    @property
    def before(self) -> Recording:
        return self.base.calls[self.old].recording(self.base.folder, self._moment)

    @property
    def now(self) -> Recording:
        return self.head.calls[self.new].recording(self.head.folder, self._moment)

    @property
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
            same_weight_moments=moments,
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
    is_state = pair.snapshot.role is Role.STATE
    return Answer("", results, text, problem.error, problem.allowed, is_state=is_state)


def _explained(answer: Answer, call: _Call, examination: Examination) -> Answer:
    """Adds where the difference starts, and whether the order of random draws could explain it."""
    base, head = call.base, call.head
    old, new = base.exact(call.old), head.exact(call.new)
    if not old or not new:
        return answer
    before = base.exact_calls[: base.exact_positions[call.old] + 1]
    now = head.exact_calls[: head.exact_positions[call.new] + 1]
    tolerance = call.resolution / _CULPRIT_FINENESS
    culprit = find_culprit(
        [traced for earlier in before for traced in earlier.traced],
        [traced for earlier in now for traced in earlier.traced],
        examination.changed,
        tolerance,
    )
    has_other_inputs = not are_among(old.inputs, new.inputs, call.resolution)
    has_other_draws = old.draws != new.draws or (has_other_inputs and new.draws > 0)
    return replace(answer, culprit=culprit, may_be_other_draws=new.has_drawn or has_other_draws)
