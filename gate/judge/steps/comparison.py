"""Goes through two runs' steps until one differs, and says what further run could settle it."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...protocol.steps import Step, Tensors
from ...records import Gap, Results
from ...units import count
from .gradients import other_gradients
from .limits import Limits, coarseness
from .pairs import Pair, pairs_of
from .start import other_aftermath, other_parameters, other_weights
from .update import other_settings, other_update
from .words import Difference, Topic, Words

# Choices. Noise beyond these is no rounding, and would excuse anything.
_MOST_GRADIENT_NOISE = 0.25
_MOST_LOSS_NOISE = 1e-3  # and in a 16-bit dtype, so many of its machine epsilons more:
_MOST_LOSS_ROUNDINGS = 16


@dataclass(frozen=True)
class StepComparison:
    answer: Results | None  # None with a gap
    difference: Difference | None = None
    gap: Gap | None = None


def compare_steps(
    own: Sequence[Step],
    leader: Sequence[Step],
    noise: Sequence[Step],
    words: Words,
    *,
    has_other_draws: bool = False,
    is_same_in_float64: bool = False,
) -> StepComparison:
    """Returns the first difference, given what further runs have shown.

    `has_other_draws` says that the first weights differ by the order of their draws alone.
    """
    pairs = pairs_of(own, leader)
    limits = Limits.of(pairs, pairs_of(noise, leader))
    if is_same_in_float64 and not coarseness(limits.dtype):
        limits = replace(limits, is_same_in_float64=True)
    judge = _Judge(pairs, limits, words, has_other_draws)
    last_steps: dict[int, Pair] = {}  # by rank
    for pair in pairs:
        if difference := next(judge.differences(pair, last_steps.get(pair.own.rank)), None):
            return StepComparison(Results.CHANGED, difference)
        last_steps[pair.own.rank] = pair
        if gap := _gap_in(pair):
            return StepComparison(None, gap=gap)
    if difference := _other_length(own, leader, words):
        return StepComparison(Results.CHANGED, difference)
    if not any(step.gradient_norm for step in leader):
        gap = Gap("no optimizer got any gradient but zeros", "Check that the command trains.")
        return StepComparison(None, gap=gap)
    if has_other_draws:
        return StepComparison(Results.OTHER_WEIGHTS)
    readings = [
        each for pair in pairs for kind in Tensors for each in pair.own.tensors(kind).values()
    ]
    is_identical = all(reading.error is None for reading in readings)
    return StepComparison(Results.IDENTICAL if is_identical else Results.ROUNDING)


def lacks_values(own: Sequence[Step], leader: Sequence[Step]) -> bool:
    return any(pair.lacks_values for pair in pairs_of(own, leader))


def varies_by_itself(noise: Sequence[Step], leader: Sequence[Step]) -> bool:
    """Tells whether the leader, run again, differs in a way that no perturbed weight explains."""
    pairs = [pair for pair in pairs_of(noise, leader) if not pair.own.is_ending]
    if not pairs or pairs[0].errors(Tensors.WEIGHTS):
        return True
    # Any later batch may hold what a forward pass made, as in a GAN.
    if pairs[0].own.batches[:1] != pairs[0].leader.batches[:1]:
        return True
    for pair in pairs:
        errors = pair.errors(Tensors.GRADIENTS).values()
        if statistics.median(errors or [0]) > _MOST_GRADIENT_NOISE:
            return True
    roundings = _MOST_LOSS_ROUNDINGS * coarseness(pairs[0].leader.dtype)
    return statistics.median(pair.loss_error for pair in pairs) > _MOST_LOSS_NOISE + roundings


def are_cut_alike(own: Sequence[Step], leader: Sequence[Step]) -> bool:
    """Tells whether each rank of both runs makes as many forward passes in a step."""

    def cuts(steps: Sequence[Step]) -> list[int]:
        return [len(step.batches) for step in steps if step.position == 0]

    return cuts(own) == cuts(leader)


def may_be_shifted_by_evaluation(own: Sequence[Step], leader: Sequence[Step]) -> bool:
    """Tells whether the two runs' random numbers first part ways after an evaluation."""
    for pair in pairs_of(own, leader):
        if pair.own.generator != pair.leader.generator:
            return pair.own.follows_evaluation or pair.leader.follows_evaluation
    return False


def are_equal_alike(own: Sequence[Step], leader: Sequence[Step]) -> bool:
    """Tells whether the tensors that start out equal in one run do so in the other.

    Their recipes can't show that ranks, or an average and its model, now draw their own weights.
    """
    pairs = [pair for pair in pairs_of(own, leader) if pair.own.position == 0]
    own_places, leaders_places = defaultdict(set), defaultdict(set)
    for pair in pairs:
        for kind in (Tensors.WEIGHTS, Tensors.COPIES):
            own_tensors, leaders_tensors = pair.tensors(kind)
            for name in own_tensors.keys() & leaders_tensors.keys():
                own_places[own_tensors[name].checksum].add((pair.own.rank, name))
                leaders_places[leaders_tensors[name].checksum].add((pair.own.rank, name))
    return set(map(frozenset, own_places.values())) == set(map(frozenset, leaders_places.values()))


@dataclass(frozen=True)
class _Judge:
    pairs: list[Pair]
    limits: Limits
    words: Words
    has_other_draws: bool

    def differences(self, pair: Pair, before: Pair | None) -> Iterator[Difference]:
        """Yields a step's differences, in the order of cause and effect."""
        limits, words, step = self.limits, self.words, pair.own
        when = "after step" if step.is_ending else "step"
        if not step.is_ending:
            yield from _dated(other_parameters(pair, words), when, step)
        if before or not self.has_other_draws:
            yield from _dated(other_weights(pair, before, limits), when, step)
        if before:
            aftermath = other_aftermath(pair, before, limits, words)
            yield from _dated(aftermath, "after step", before.own)
        if not step.is_ending:
            yield from _dated(other_gradients(pair, self._from(pair), limits, words), when, step)
            yield from _dated(other_settings(pair, words), when, step)
            yield from _dated(other_update(pair, limits, words), when, step)

    def _from(self, first: Pair) -> Iterator[Pair]:
        """Yields the steps of the same parameters, from `first` on."""
        for pair in self.pairs:
            is_later = pair.own.position >= first.own.position
            if is_later and not pair.own.groups.keys().isdisjoint(first.own.groups):
                yield pair


def _dated(differences: Iterable[Difference], when: str, step: Step) -> Iterator[Difference]:
    for difference in differences:
        summary = f"{when} {step.number}: {difference.summary}"
        yield replace(difference, summary=summary, step=step.number)


def _gap_in(pair: Pair) -> Gap | None:
    number = pair.own.number
    if pair.lacks_values:
        cause = f"the disk had no room to compare step {number} or any later one"
        return Gap(cause, "Lower `steps`, or free some space.")
    if pair.own.gradient_norm is None:
        cause = f"the gradients of step {number} are NaN or infinite in both runs"
        return Gap(cause, "Make it train, since such values agree whatever the code does.")
    return None


def _other_length(own: Sequence[Step], leader: Sequence[Step], words: Words) -> Difference | None:
    (steps, turns), (leaders_steps, leaders_turns) = _length(own), _length(leader)
    if (steps, turns) == (leaders_steps, leaders_turns):
        return None
    if steps == leaders_steps:
        summary = f"its optimizers take {words.contrast(count(turns, 'turn'), leaders_turns)}"
    else:
        summary = f"it makes {words.contrast(count(steps, 'step'), leaders_steps)}"
    step = min(steps, leaders_steps) + 1
    return Difference(Topic.LENGTH, f"step {step}: {summary}", step=step, is_certain=True)


def _length(steps: Sequence[Step]) -> tuple[int, int]:
    """Returns the number of the last step, and how many positions there are."""
    made = [step for step in steps if not step.is_ending]
    return max((step.number for step in made), default=0), len({step.position for step in made})
