"""Finds the first thing in which two training runs differ, in the order of cause and effect.

The *follower* started each step from the *leader's* weights, and stepped on its gradients, so every
step is judged by itself. *Noise* is the leader's run against itself with its weights off by a
rounding error. Batches and the loss only explain: what doesn't move a gradient does no harm.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..protocol.steps import Reading, Step, Tensors
from ..records import Results
from ..units import amount, count, relative_size, significant, some
from .step_settings import other_settings
from .step_words import Difference, Topic, Words

__all__ = ["Topic", "Words", "compare_steps", "lacks_values", "varies_by_itself"]

# The relative errors that pass with no noise at all. Each is a choice, above what fused, `foreach`
# and compiled code gave in `benchmarks/training`. An update's and a copy's is of their move.
_TOLERANCES = {
    Tensors.WEIGHTS: 1e-6,
    Tensors.GRADIENTS: 2e-6,
    Tensors.UPDATED: 3e-4,  # a bias correction in float32 is off by 3e-5
    Tensors.COPIES: 1e-3,
    Tensors.EVALUATED: 1e-4,
}
_TOLERANCES_IN_16_BITS = {"float16": 4e-3, "bfloat16": 3e-2}  # about four machine epsilons
_LOSS_TOLERANCE = 2e-6
_NOISE_FACTOR = 4  # times the noise is clearly more. A choice, as for a model's typical error
# An input that rounding takes across a ReLU's kink moves the gradients of one step by up to this
# much. A choice, as for a model. A smaller error only counts if most steps have it.
_KINK = 1e-2
_SMALL_GRADIENT_SHARE = 1e-3  # of the largest. A smaller gradient may be nothing but rounding
_ALL_NOISE = 0.25  # gradients that rounding moves so far show nothing
_CLEAR_FACTOR = 1.5  # by which all gradients must differ in size to be told as "times smaller"


@dataclass(frozen=True)
class StepComparison:
    answer: Results
    difference: Difference | None = None
    unproved: str = ""  # why the steps from some point on could not be compared


@dataclass(frozen=True)
class _Pair:
    own: Step
    leader: Step

    def readings(self, kind: Tensors) -> tuple[dict[str, Reading], dict[str, Reading]]:
        return self.own.readings.get(kind, {}), self.leader.readings.get(kind, {})

    def errors(self, kind: Tensors) -> dict[str, float]:
        """Returns the relative error of each tensor that differs."""
        own, leaders = self.readings(kind)
        least = 0.0
        if kind is Tensors.GRADIENTS:
            least = _SMALL_GRADIENT_SHARE * max((r.size for r in leaders.values()), default=0.0)
        errors = {}
        for name, reading in own.items():
            if reading.error:
                scale = max(reading.leader_size, least) or reading.size or reading.error
                errors[name] = min(reading.error / scale, 1e300)
        return errors

    def unproved(self) -> Iterator[str]:
        """Yields the tensors that differ, and of which the leader left no values."""
        for kind in Tensors:
            own, leaders = self.readings(kind)
            for name in own.keys() & leaders.keys():
                differs = own[name].checksum != leaders[name].checksum
                if differs and own[name].error is None and own[name].form == leaders[name].form:
                    yield name

    @property
    def loss_error(self) -> float:
        own, leaders = self.own.loss, self.leader.loss
        if own is None or leaders is None or own == leaders:
            return 0.0
        return abs(own - leaders) / max(abs(own), abs(leaders))


def lacks_values(own: Sequence[Step], leader: Sequence[Step]) -> bool:
    return any(next(pair.unproved(), None) for pair in _pairs(own, leader))


def varies_by_itself(noise: Sequence[Step], leader: Sequence[Step]) -> bool:
    """Tells whether the leader, run again, has other weights, batches or gradients."""
    pairs = _pairs(noise, leader)
    if not pairs or pairs[0].errors(Tensors.WEIGHTS):
        return True
    if any(pair.own.examples != pair.leader.examples for pair in pairs[:1]):
        return True
    errors = [statistics.median(pair.errors(Tensors.GRADIENTS).values() or [0]) for pair in pairs]
    return statistics.median(errors) > _ALL_NOISE


def compare_steps(
    own: Sequence[Step],
    leader: Sequence[Step],
    noise: Sequence[Step],
    words: Words,
    *,
    has_other_draws: bool = False,
) -> StepComparison:
    """`has_other_draws` says that the first weights are known to differ by their order alone."""
    pairs = _pairs(own, leader)
    judge = _Judge(pairs, _pairs(noise, leader), words, has_other_draws)
    for pair in pairs:
        if difference := next(judge.differences(pair), None):
            return StepComparison(Results.CHANGED, difference)
        if next(pair.unproved(), None):
            unproved = f"the disk had no room to compare step {pair.own.number} or any later one"
            return StepComparison(Results.ROUNDING, unproved=unproved)
    if difference := _other_length(own, leader, words):
        return StepComparison(Results.CHANGED, difference)
    differs = any(
        reading.error is not None
        for step in own
        for readings in step.readings.values()
        for reading in readings.values()
    )
    return StepComparison(Results.ROUNDING if differs else Results.IDENTICAL)


class _Judge:
    def __init__(
        self, pairs: list[_Pair], noise: list[_Pair], words: Words, has_other_draws: bool
    ) -> None:
        self._pairs = pairs
        self._words = words
        self._has_other_draws = has_other_draws
        self._loss_noise = max((pair.loss_error for pair in noise), default=0.0)
        # By kind and name: the most that rounding moved a tensor in any step.
        self._noise: dict[Tensors, dict[str, float]] = {
            kind: defaultdict(float) for kind in Tensors
        }
        for pair in noise:
            for kind, worst in self._noise.items():
                for name, error in pair.errors(kind).items():
                    worst[name] = max(worst[name], error)
        self._usual_noise = {
            kind: statistics.median(worst.values() or [0.0]) for kind, worst in self._noise.items()
        }

    def differences(self, pair: _Pair) -> Iterator[Difference]:
        yield from self._in_evaluation(pair)
        if not pair.own.optimizer or not pair.leader.optimizer:
            return
        for stage in (self._in_parameters, self._in_gradients, self._in_settings, self._in_update):
            for difference in stage(pair):
                summary = f"step {pair.own.number}: {difference.summary}"
                yield replace(difference, summary=summary, step=pair.own.number)

    def _in_evaluation(self, pair: _Pair) -> Iterator[Difference]:
        if worst := self._worst(pair, Tensors.EVALUATED):
            _, error, allowed = worst
            step = pair.own.number - 1 if pair.own.optimizer else pair.own.number
            summary = f"after step {step}: on the same weights and inputs, an evaluation differs"
            summary += f" by {relative_size(error)}"
            yield Difference(Topic.EVALUATION, summary, size=error, allowed=allowed, step=step)

    def _in_parameters(self, pair: _Pair) -> Iterator[Difference]:
        own, leaders = pair.readings(Tensors.WEIGHTS)
        sentences = []
        if added := [name for name in own if name not in leaders]:
            sentences.append(f"it has {some(added)}, not there {self._words.there}")
        if gone := [name for name in leaders if name not in own]:
            sentences.append(f"it lacks {some(gone)}, there {self._words.there}")
        for name in own.keys() & leaders.keys():
            if own[name].form != leaders[name].form and not sentences:
                forms = (
                    reading.form.removeprefix("torch.") for reading in (own[name], leaders[name])
                )
                sentences.append(f"`{name}` is {self._words.contrast(*forms)}")
        if sentences:
            yield Difference(
                Topic.PARAMETERS, f"the parameters differ: {'; '.join(sentences)}", is_certain=True
            )
        if frozen := [name for name in pair.leader.groups if name not in pair.own.groups]:
            yield Difference(Topic.TRAINED, f"it no longer trains {some(frozen)}", is_certain=True)
        if thawed := [name for name in pair.own.groups if name not in pair.leader.groups]:
            yield Difference(Topic.TRAINED, f"it now trains {some(thawed)}", is_certain=True)

        is_first = pair.own.position == 0
        if not (is_first and self._has_other_draws) and (
            worst := self._worst(pair, Tensors.WEIGHTS)
        ):
            name, error, allowed = worst
            topic = Topic.INITIAL if is_first else Topic.WEIGHTS
            summary = f"it starts from other weights: `{name}` differs by {relative_size(error)}"
            yield Difference(topic, summary, size=error, allowed=allowed)

    def _in_gradients(self, pair: _Pair) -> Iterator[Difference]:
        effect = self._other_gradients(pair)
        if not effect:
            return
        cause = next(self._causes_of_gradients(pair), None)
        if cause:
            topic, summary = cause
            yield replace(
                effect,
                topic=topic,
                summary=summary,
                detail=f"So {effect.summary}.",
                is_certain=False,
            )
        else:
            yield effect

    def _other_gradients(self, pair: _Pair) -> Difference | None:
        own, leaders = pair.readings(Tensors.GRADIENTS)
        least = _SMALL_GRADIENT_SHARE**2 * max((r.size for r in leaders.values()), default=0.0)
        if lost := [name for name in leaders if name not in own and leaders[name].size > least]:
            return Difference(
                Topic.GRADIENTS, f"no gradient reaches {some(lost)} any more", is_certain=True
            )
        if new := [name for name in own if name not in leaders and own[name].size > least]:
            return Difference(
                Topic.GRADIENTS, f"a gradient now reaches {some(new)}", is_certain=True
            )
        worst = self._worst(pair, Tensors.GRADIENTS)
        if not worst:
            return None
        name, error, allowed = worst
        if (
            error < _KINK
            and not self._is_lasting(pair)
            and not any(self._causes_of_gradients(pair))
        ):
            return None
        factor = (pair.own.gradient_norm or 0) / (pair.leader.gradient_norm or math.inf)
        if _CLEAR_FACTOR < factor < math.inf:
            summary = f"the gradients are {amount(factor)} times larger"
        elif 0 < factor < 1 / _CLEAR_FACTOR:
            summary = f"the gradients are {amount(1 / factor)} times smaller"
        else:
            summary = f"the gradient of `{name}` differs by {relative_size(error)}"
        norms = (significant(step.gradient_norm or 0, 4) for step in (pair.own, pair.leader))
        detail = f"The norm of all gradients is {self._words.contrast(*norms)}."
        return Difference(Topic.GRADIENTS, summary, detail, size=error, allowed=allowed)

    def _is_lasting(self, first: _Pair) -> bool:
        """Tells whether the gradients are too far off in most steps from this one on."""
        later = [
            pair
            for pair in self._pairs
            if pair.own.position >= first.own.position and pair.own.optimizer
        ]
        off = {pair.own.position for pair in later if self._worst(pair, Tensors.GRADIENTS)}
        steps = {pair.own.position for pair in later}
        is_only_step = first.own.position == 0 and len(steps) == 1
        return is_only_step or len(off) > max(1, len(steps) / 2)

    def _causes_of_gradients(self, pair: _Pair) -> Iterator[tuple[Topic, str]]:
        own, leader, words = pair.own, pair.leader, self._words
        examples, leaders_examples = Counter(own.examples), Counter(leader.examples)
        if own.examples and leader.examples and examples != leaders_examples:
            if len(own.examples) != len(leader.examples):
                counts = words.contrast(count(len(own.examples), "example"), len(leader.examples))
                yield Topic.EXAMPLES, f"its batches hold {counts}"
            else:
                others = (examples - leaders_examples).total()
                yield (
                    Topic.EXAMPLES,
                    f"its batches hold other examples: {others} of {len(own.examples)}",
                )
        is_cut_alike = own.examples == leader.examples and len(own.batches) == len(leader.batches)
        if is_cut_alike and own.batches != leader.batches:
            yield (
                Topic.BATCHES,
                "its batches hold the same examples with other labels, masks or dtypes",
            )
        if own.dtype != leader.dtype:
            yield Topic.PRECISION, f"it computes in {words.contrast(own.dtype, leader.dtype)}"
        if pair.loss_error > _LOSS_TOLERANCE + _NOISE_FACTOR * self._loss_noise:
            losses = (significant(step.loss or 0, 7) for step in (own, leader))
            yield Topic.LOSS, f"the loss is {words.contrast(*losses)}"

    def _in_settings(self, pair: _Pair) -> Iterator[Difference]:
        return other_settings(pair.own, pair.leader, self._words)

    def _in_update(self, pair: _Pair) -> Iterator[Difference]:
        if worst := self._worst(pair, Tensors.UPDATED):
            name, error, allowed = worst
            summary = (
                f"on the same gradients, the update of `{name}` differs by {relative_size(error)}"
            )
            optimizers = pair.own.optimizer, pair.leader.optimizer
            if len(set(optimizers)) > 1:
                detail = f"The optimizer is {self._words.contrast(*optimizers)}."
            else:
                detail = "The optimizer's settings are the same, so its code or its state differs."
            yield Difference(Topic.UPDATE, summary, detail, size=error, allowed=allowed)
        if worst := self._worst(pair, Tensors.COPIES):
            name, error, allowed = worst
            summary = f"the buffer or average `{name}` moves otherwise, by {relative_size(error)}"
            yield Difference(Topic.COPIES, summary, size=error, allowed=allowed)

    def _worst(self, pair: _Pair, kind: Tensors) -> tuple[str, float, float] | None:
        """Returns the tensor that is furthest past its limit, with its error and that limit."""
        own, _ = pair.readings(kind)
        beyond = []
        for name, error in pair.errors(kind).items():
            dtype = (
                pair.leader.dtype
                if kind is Tensors.EVALUATED
                else own[name].form[len("torch.") :].partition(" ")[0]
            )
            tolerance = max(_TOLERANCES[kind], _TOLERANCES_IN_16_BITS.get(dtype, 0))
            noise = max(self._noise[kind][name], self._usual_noise[kind])
            allowed = tolerance + _NOISE_FACTOR * noise
            if error > allowed:
                beyond.append((name, error, allowed))
        return max(beyond, key=lambda found: found[1] / found[2], default=None)


def _pairs(own: Sequence[Step], leader: Sequence[Step]) -> list[_Pair]:
    """Pairs each rank's steps with the leader's. Batches and losses are those of all ranks."""
    leaders = {(step.position, step.rank): step for step in _pooled(leader)}
    pairs = []
    for step in _pooled(own):
        if other := leaders.get((step.position, step.rank)) or leaders.get((step.position, 0)):
            pairs.append(_Pair(step, other))
    return pairs


def _pooled(steps: Sequence[Step]) -> Iterator[Step]:
    by_position: dict[tuple[int, bool], list[Step]] = defaultdict(list)
    for step in steps:
        # Between two commands of a resumed run, an ending has the position of the next step.
        by_position[step.position, bool(step.optimizer)].append(step)
    for (position, is_step), ranks in by_position.items():
        if not is_step and (position, True) in by_position:
            continue
        losses = [step.loss for step in ranks if step.loss is not None]
        batches = tuple(batch for step in ranks for batch in step.batches)
        examples = tuple(example for step in ranks for example in step.examples)
        for step in ranks:
            loss = statistics.fmean(losses) if losses else None
            yield replace(step, loss=loss, batches=batches, examples=examples)


def _other_length(own: Sequence[Step], leader: Sequence[Step], words: Words) -> Difference | None:
    def length(steps: Sequence[Step]) -> tuple[int, int]:
        made = [step for step in steps if step.optimizer]
        return max((step.number for step in made), default=0), len({step.position for step in made})

    (steps, calls), (leaders_steps, leaders_calls) = length(own), length(leader)
    if (steps, calls) == (leaders_steps, leaders_calls):
        return None
    if steps == leaders_steps:
        summary = f"it calls its optimizers {words.contrast(count(calls, 'time'), leaders_calls)}"
    else:
        summary = f"it makes {words.contrast(count(steps, 'step'), leaders_steps)}"
    step = min(steps, leaders_steps) + 1
    return Difference(Topic.LENGTH, f"step {step}: {summary}", step=step, is_certain=True)
