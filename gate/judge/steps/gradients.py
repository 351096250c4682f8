"""Judges the gradients that the optimizer gets, and names the first cause of a difference.

Batches and the loss only explain. What moves no gradient does no harm, as when a script divides
the gradients where it used to divide the loss.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...protocol.steps import Example, Step, Tensors
from ...units import amount, count, relative_size, significant, some
from .limits import Excess, Limits, coarseness
from .pairs import Pair
from .words import Difference, Topic, Words

# An input that rounding takes across a ReLU's kink moves the gradients of one step by up to this
# much. A choice, as for a model. A smaller error needs a cause, or must be there in most steps.
_KINK = 1e-2
_CLEAR_FACTOR = 1.5  # by which all gradients must differ in size to be told as "times smaller"
# Of their error. A choice: rounding hardly changes their norm, so with more there, they are scaled.
_SCALED_SHARE = 0.7
# Of the loss's error. A choice: gradients that are less far off show a loss that is only rescaled.
_FOLLOWING_SHARE = 0.1
_NEGLIGIBLE_SHARE = 1e-3  # of a small gradient. A choice: less is the same as none


def other_gradients(
    pair: Pair, later: Iterable[Pair], limits: Limits, words: Words
) -> Iterator[Difference]:
    """`later` holds the steps from this one on."""
    effect = _missing(pair) or _beyond_rounding(pair, later, limits, words)
    if not effect:
        return
    for topic, summary in _causes(pair, limits, words):
        yield replace(effect, topic=topic, summary=summary, detail=f"So {effect.summary}.")
    yield effect


def _missing(pair: Pair) -> Difference | None:
    own, leaders = pair.tensors(Tensors.GRADIENTS)
    least = _NEGLIGIBLE_SHARE * pair.small_gradient
    if lost := [name for name in leaders if name not in own and leaders[name].size > least]:
        return Difference(Topic.GRADIENTS, f"a gradient no longer reaches {some(lost)}")
    if new := [name for name in own if name not in leaders and own[name].size > least]:
        return Difference(Topic.GRADIENTS, f"a gradient now reaches {some(new)}")
    return None


def _beyond_rounding(
    pair: Pair, later: Iterable[Pair], limits: Limits, words: Words
) -> Difference | None:
    errors = pair.errors(Tensors.GRADIENTS)
    if not errors:
        return None
    worst = limits.worst(pair, Tensors.GRADIENTS)
    is_clear = worst and (worst.error >= _KINK or _is_lasting(later, limits))
    # In 16 bits the noise is large, and these may be all that shows.
    has_sign = _is_scaled(pair, limits) or _follows_loss(pair, limits) or _lost_precision(pair)
    if not is_clear and not has_sign:
        return None
    name = max(errors, key=errors.__getitem__)
    worst = worst or Excess(name, errors[name], 0.0)

    own, leader = pair.own.gradient_norm, pair.leader.gradient_norm
    if own is None:
        return Difference(Topic.GRADIENTS, "the gradients are NaN or infinite")
    if own and leader and (_is_scaled(pair, limits) or pair.norm_error > 1 - 1 / _CLEAR_FACTOR):
        summary = f"the gradients are {_factor(own / leader)}"
    else:
        summary = f"the gradient of `{worst.name}` differs by {relative_size(worst.error)}"
    detail = ""
    if _spell(own) != _spell(leader):
        detail = f"The norm of all gradients is {words.contrast(_spell(own), _spell(leader))}."
    return Difference(Topic.GRADIENTS, summary, detail, worst.error, worst.allowed or None)


def _is_lasting(later: Iterable[Pair], limits: Limits) -> bool:
    """Tells whether the gradients are too far off in most steps from here on."""
    pairs = list(later)
    steps = {pair.own.position for pair in pairs}
    off = {pair.own.position for pair in pairs if limits.worst(pair, Tensors.GRADIENTS)}
    return steps == {0} or len(off) > max(1, len(steps) / 2)


def _total_error(pair: Pair) -> float:
    """Returns the relative error of all gradients as one vector."""
    readings = pair.own.tensors(Tensors.GRADIENTS).values()
    norms = [(each.error or 0) * math.sqrt(math.prod(each.shape)) for each in readings]
    largest = max(pair.own.gradient_norm or 0, pair.leader.gradient_norm or 0)
    return math.hypot(*norms) / largest if largest else 0.0


def _is_scaled(pair: Pair, limits: Limits) -> bool:
    return pair.norm_error > max(limits.for_norm, _SCALED_SHARE * _total_error(pair))


def _follows_loss(pair: Pair, limits: Limits) -> bool:
    return limits.for_loss < pair.loss_error < _total_error(pair) / _FOLLOWING_SHARE


def _lost_precision(pair: Pair) -> bool:
    return coarseness(pair.own.dtype) > coarseness(pair.leader.dtype) or _lost_loss_scale(pair)


def _lost_loss_scale(pair: Pair) -> bool:
    """Tells whether small gradients may now vanish, which few do in the first steps."""
    own, leader = pair.own, pair.leader
    return own.dtype == "float16" and leader.has_loss_scale and not own.has_loss_scale


def _causes(pair: Pair, limits: Limits, words: Words) -> Iterator[tuple[Topic, str]]:
    own, leader = pair.own, pair.leader
    if summary := _other_examples(own, leader, words):
        yield Topic.EXAMPLES, summary
    is_cut_alike = len(own.batches) == len(leader.batches)
    if is_cut_alike and own.examples == leader.examples and own.batches != leader.batches:
        yield Topic.BATCHES, "its batches hold the same examples with other labels, masks or dtypes"
    if names := [name for name in own.in_evaluation_mode if name not in leader.in_evaluation_mode]:
        yield Topic.MODE, f"it trains with {some(names)} in evaluation mode"
    if names := [name for name in leader.in_evaluation_mode if name not in own.in_evaluation_mode]:
        yield Topic.MODE, f"it no longer keeps {some(names)} in evaluation mode"
    if own.draws and leader.draws and own.generator != leader.generator:
        yield Topic.DRAWS, "its random numbers, as for dropout, come from another state"
    if _lost_loss_scale(pair):
        yield Topic.PRECISION, "it computes in float16 without a loss scale"
    if own.dtype != leader.dtype:
        yield Topic.PRECISION, f"it computes in {words.contrast(own.dtype, leader.dtype)}"
    if pair.loss_error > limits.for_loss or (own.loss is None) != (leader.loss is None):
        yield Topic.LOSS, f"the loss is {words.contrast(_spell(own.loss), _spell(leader.loss))}"
    if own.has_old_gradients and not leader.has_old_gradients:
        yield Topic.GRADIENTS, "the gradients of an earlier backward pass were not cleared"


def _other_examples(own: Step, leader: Step, words: Words) -> str:
    if not own.examples or not leader.examples:
        return ""
    number = len(own.examples)
    if number != len(leader.examples):
        examples = words.contrast(count(number, "example"), len(leader.examples))
        return f"its batches together hold {examples}"
    others = _count_unmatched(own.examples, leader.examples)
    return f"its batches hold other examples: {others} of {number}" if others else ""


def _count_unmatched(own: Sequence[Example], leaders: Sequence[Example]) -> int:
    """Counts the examples that the leader lacks. Either side may have padded one, or both."""
    left, others = Counter(own), Counter(leaders)
    ways = (("whole", "whole"), ("whole", "trimmed"), ("trimmed", "whole"), ("trimmed", "trimmed"))
    for own_field, leaders_field in ways:
        candidates: dict[str, list[Example]] = {}
        for example in others.elements():
            candidates.setdefault(getattr(example, leaders_field), []).append(example)
        for example in list(left.elements()):
            if matches := candidates.get(getattr(example, own_field)):
                left[example] -= 1
                others[matches.pop()] -= 1
    return left.total()


def _factor(ratio: float) -> str:
    if ratio >= _CLEAR_FACTOR:
        return f"{amount(ratio)} times larger"
    if ratio <= 1 / _CLEAR_FACTOR:
        return f"{amount(1 / ratio)} times smaller"
    return f"{relative_size(abs(ratio - 1))} {'larger' if ratio > 1 else 'smaller'}"


def _spell(value: float | None) -> str:
    return "no finite number" if value is None else significant(value, 7)
