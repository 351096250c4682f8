"""Judges what a step starts from: its parameters and weights, and what the step before led to."""

from collections.abc import Iterator

from ...protocol.steps import Reading, Step, Tensors
from ...units import relative_size, some
from .limits import Limits
from .pairs import Pair
from .words import Difference, Topic, Words


def other_parameters(pair: Pair, words: Words) -> Iterator[Difference]:
    own, leaders = pair.tensors(Tensors.WEIGHTS)
    own_copies, leaders_copies = pair.tensors(Tensors.COPIES)
    sentences = []
    if added := [name for name in own if name not in leaders and name not in leaders_copies]:
        sentences.append(f"it has {some(added)}, not there {words.there}")
    if gone := [name for name in leaders if name not in own and name not in own_copies]:
        sentences.append(f"it lacks {some(gone)}, there {words.there}")
    for name in own:
        if name in leaders and _form(own[name]) != _form(leaders[name]) and not sentences:
            forms = words.contrast(_form(own[name]), _form(leaders[name]))
            sentences.append(f"`{name}` is {forms}")
    if sentences:
        summary = f"the parameters differ: {'; '.join(sentences)}"
        yield Difference(Topic.PARAMETERS, summary, is_certain=True)
    if frozen := _trained_only_by(pair.leader, pair.own):
        yield Difference(Topic.TRAINED, f"it no longer trains {some(frozen)}", is_certain=True)
    if thawed := _trained_only_by(pair.own, pair.leader):
        yield Difference(Topic.TRAINED, f"it now trains {some(thawed)}", is_certain=True)


def other_weights(pair: Pair, before: Pair | None, limits: Limits) -> Iterator[Difference]:
    worst = limits.worst(pair, Tensors.WEIGHTS)
    if not before:
        worst = worst or limits.worst(pair, Tensors.COPIES)
    if not worst:
        return
    size = f"`{worst.name}` differs by {relative_size(worst.error)}"
    if not before:
        summary = f"it starts from other weights: {size}"
        yield Difference(Topic.INITIAL, summary, size=worst.error, allowed=worst.allowed)
        return
    if pair.own.command != before.own.command:
        summary = f"it resumes from other weights: {size}"
    else:
        summary = f"the weights were changed outside the optimizer: {size}"
    detail = "That is against their move in the step before, after which they were the same."
    yield Difference(Topic.WEIGHTS, summary, detail, worst.error, worst.allowed)


def other_aftermath(pair: Pair, before: Pair, limits: Limits, words: Words) -> Iterator[Difference]:
    """Yields the differences in what followed the update of the step `before`."""
    if worst := limits.worst(pair, Tensors.COPIES):
        summary = f"the buffer or average `{worst.name}` moves otherwise, by "
        summary += relative_size(worst.error)
        yield Difference(Topic.COPIES, summary, size=worst.error, allowed=worst.allowed)
    own, leaders = pair.tensors(Tensors.COPIES)
    earlier = before.leader.tensors(Tensors.COPIES)
    moving = [name for name in leaders if leaders[name] != earlier.get(name, leaders[name])]
    lost = [name for name in moving if name not in own]
    # Often only the first rank keeps an average, and at a script's end its variables may be gone.
    if lost and pair.own.rank == pair.leader.rank and not pair.own.is_ending:
        summary = f"it lacks the buffer or average {some(lost)}, which moves {words.there}"
        yield Difference(Topic.COPIES, summary, is_certain=True)
    if worst := limits.worst(pair, Tensors.EVALUATED):
        summary = "on the same weights and inputs, an evaluation differs by "
        summary += relative_size(worst.error)
        detail = "Check that it calls `eval()`."
        yield Difference(Topic.EVALUATION, summary, detail, worst.error, worst.allowed)


def _trained_only_by(step: Step, other: Step) -> list[str]:
    """Leaves out a weight that gets no gradient, since no optimizer would move it anyway."""
    return [name for name in step.tensors(Tensors.GRADIENTS) if name not in other.groups]


def _form(reading: Reading) -> str:
    return f"{reading.dtype} {reading.shape}"
