"""Intervals for paired scores. Most examples score alike, so pairing needs far fewer of them."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ..records import PairedScores
from . import risks

FIRST_LOOK = 100
_MANY = 10  # differing examples, after which their largest shows what one can do


class Loss(NamedTuple):
    """Of the mean score, as a share of the reference's."""

    value: float
    high: float
    sure_low: float


def pair(reference: Sequence[float], candidate: Sequence[float]) -> PairedScores:
    differences = [new - old for old, new in zip(reference, candidate, strict=True)]
    every = (*reference, *candidate)
    return PairedScores(
        len(differences),
        statistics.fmean(reference),
        statistics.fmean(candidate),
        statistics.pvariance(differences),
        sum(map(bool, differences)),
        max(map(abs, differences)),
        max(every) - min(every),
    )


def loss(scores: PairedScores, cases: int, examples: int | None = None) -> Loss:
    """With `examples`, what so many would show if they were like these.

    As in Wilson's interval, each bound has the variance that would hold at that bound: a further
    loss comes with further differing examples. So a run of equal scores proves only so much.
    """
    number, size = examples or scores.examples, abs(scores.reference) or math.ulp(1)
    step = scores.largest if scores.differing >= _MANY else scores.spread or size
    own, sure = (-statistics.NormalDist().inv_cdf(risk) for risk in risks(cases))

    def margin(z: float) -> float:
        half = z**2 * step / number / 2
        return (half + math.sqrt(half**2 + z**2 * scores.variance / number)) / size

    value = (scores.reference - scores.candidate) / size
    return Loss(value, value + margin(own), value - margin(sure))


def is_clear(found: Loss, drop: float) -> bool:
    return found.high <= drop or found.sure_low > drop


def is_worse(found: Loss, drop: float) -> bool:
    """As in a duel: surely worse, and by its estimate past the threshold."""
    return found.sure_low > 0 and found.value > drop


def next_look(examples: int) -> int:
    return max(FIRST_LOOK, math.ceil(1.5 * examples))


def examples_needed(scores: PairedScores, cases: int, drop: float) -> int | None:
    """None if the loss lies too near to `drop` for any likely number."""
    examples = scores.examples
    while (examples := math.ceil(1.1 * examples)) < 10**8:
        if (found := loss(scores, cases, examples)).high <= drop or is_worse(found, drop):
            return examples
    return None
