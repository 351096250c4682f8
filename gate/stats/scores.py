"""Estimates the loss in a task score, from two sides' scores on the same examples.

Most examples score alike on both sides, so pairing them needs far fewer than two separate means.
"""

import math
import statistics
from collections.abc import Sequence

from ..records import PairedScores
from .figure import Figure, Outcome
from .intervals import Interval, risks

FIRST_LOOK = 100  # examples. A choice: fewer can't bound a loss to a few percent
# A choice: after so many differing examples, the largest of them shows what one example can do.
_ENOUGH_DIFFERING = 10
_MOST_EXAMPLES = 10**8  # nobody would score more


def pair(reference: Sequence[float], candidate: Sequence[float]) -> PairedScores:
    differences = [new - old for old, new in zip(reference, candidate, strict=True)]
    every = (*reference, *candidate)
    return PairedScores(
        examples=len(differences),
        reference=statistics.fmean(reference),
        candidate=statistics.fmean(candidate),
        variance=statistics.pvariance(differences),
        differing=sum(difference != 0 for difference in differences),
        largest=max(abs(difference) for difference in differences),
        spread=max(every) - min(every),
    )


def loss(scores: PairedScores, cases: int, examples: int | None = None) -> Interval:
    """Estimates the fall of the mean score, as a share of the reference's.

    As in Wilson's interval, each bound has the variance that would hold at that bound: a further
    loss comes with further differing examples. So a run of equal scores proves only so much.
    With `examples`, it is what so many would show if they were like these.
    """
    number = examples or scores.examples
    scale = abs(scores.reference) or math.ulp(1)
    # The most by which one further example could differ.
    step = scores.largest if scores.differing >= _ENOUGH_DIFFERING else scores.spread or scale

    def margin(risk: float) -> float:
        z = -statistics.NormalDist().inv_cdf(risk)
        shift = z**2 * step / number / 2
        return (shift + math.sqrt(shift**2 + z**2 * scores.variance / number)) / scale

    value = (scores.reference - scores.candidate) / scale
    own, sure = (margin(risk) for risk in risks(cases))
    return Interval(value, value - own, value + own, value - sure, value + sure)


def figure(found: Interval, drop: float) -> Figure:
    """As in a duel, a loss blocks when it is surely real and its value is past `drop`."""
    return Figure(found, drop, noise_threshold=0)


def is_clear(found: Interval, drop: float) -> bool:
    """Whether the loss is surely on one side of `drop`, so that more examples would be wasted."""
    return not Figure(found, drop).outcome.is_undecided


def next_look(examples: int) -> int:
    return max(FIRST_LOOK, math.ceil(1.5 * examples))


def examples_needed(scores: PairedScores, cases: int, drop: float) -> int | None:
    """Returns about how many examples would decide, or None if the loss is too near to `drop`."""
    examples = scores.examples
    while examples < _MOST_EXAMPLES:
        examples = math.ceil(1.1 * examples)
        if figure(loss(scores, cases, examples), drop).outcome is not Outcome.UNDECIDED:
            return examples
    return None
