"""Intervals and the stopping rule.

The process is the unit of evidence. Iterations within one process share its memory layout, so
they agree with each other far better than two processes do, and more of them prove little.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..records import Change

# Of a whole run: every case at every look, together.
CONFIDENCE = 0.99

# An answer may end the sampling only after these numbers of processes.
LOOKS = (4, 6, 9, 13, 19, 28, 40)

# Now and then a whole process is fast or slow, so this share at each end is left out.
_TRIM = 0.15


@dataclass(frozen=True)
class Estimate:
    """A positive quantity, such as a ratio of times, with its interval."""

    value: float
    low: float
    high: float
    p_value: float  # of its differing from 1, uncorrected
    error: float  # the standard error of its logarithm
    freedom: float

    @property
    def margin(self) -> float:
        """The smallest change whose interval would exclude no change."""
        return self.high / self.value - 1


class Span(NamedTuple):
    value: float
    low: float
    high: float


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """Of blocks timed back to back. Pairing cancels drift, and the median ignores interruptions."""
    pairs = zip(numerators, denominators, strict=True)
    return math.exp(statistics.median(math.log(top / bottom) for top, bottom in pairs))


def estimate(values: Sequence[float], cases: int) -> Estimate:
    """From one value for each of two or more processes, in a run that times so many cases.

    It is the trimmed mean of their logarithms, with Yuen's standard error and Student's t.
    """
    return _interval(*_trimmed_mean(list(map(math.log, values))), cases * len(LOOKS))


def linear_estimate(values: Sequence[float], cases: int) -> Span:
    """The same, without logarithms, for a quantity that may be zero or negative."""
    if len(set(values)) == 1:
        return Span(values[0], values[0], values[0])
    centre, error, freedom = _trimmed_mean(values)
    margin = _quantile(freedom, cases * len(LOOKS)) * error
    return Span(centre, centre - margin, centre + margin)


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    variance = sum(item.error**2 for item in estimates)
    doubt = sum(item.error**4 / item.freedom for item in estimates)
    centre = statistics.fmean(math.log(item.value) for item in estimates)
    freedom = variance**2 / doubt if doubt else 1.0
    return _interval(centre, math.sqrt(variance) / len(estimates), freedom, len(LOOKS))


def answer(ratio: Estimate, threshold: float) -> Change:
    """What new time / old time says, when changes up to `threshold` don't matter."""
    if ratio.low > 1 and ratio.value > 1 + threshold:
        return Change.SLOWER
    if ratio.value < 1 / (1 + threshold):
        return Change.FASTER if ratio.high < 1 else Change.INCONCLUSIVE
    return Change.UNCHANGED if ratio.high <= 1 + threshold else Change.INCONCLUSIVE


def is_clear(ratio: Estimate, threshold: float) -> bool:
    """Whether more processes would be wasted. A slowdown barely past the threshold gets more."""
    if answer(ratio, threshold) is Change.SLOWER:
        return ratio.value / math.exp(2 * ratio.error) > 1 + threshold
    return answer(ratio, threshold) is not Change.INCONCLUSIVE


def keep_sampling(processes: int, clear: bool, out_of_time: bool) -> bool:
    """Ending for lack of time takes the place of the next look, so it adds none."""
    if processes < LOOKS[0]:
        return True
    return processes < LOOKS[-1] and not out_of_time and not (clear and processes in LOOKS)


def _trimmed_mean(values: Sequence[float]) -> tuple[float, float, int]:
    """With its standard error and degrees of freedom."""
    cut = int(_TRIM * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(winsorised)
    squares = math.fsum((value - centre) ** 2 for value in winsorised)
    return statistics.fmean(kept), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1


def _quantile(freedom: float, chances: int) -> float:
    """Bonferroni's correction: each chance to be fooled gets an equal share of the risk."""
    from scipy.special import stdtrit  # slow to import, and `--help` doesn't need it

    return -float(stdtrit(freedom, (1 - CONFIDENCE) / 2 / chances))


def _interval(centre: float, error: float, freedom: float, chances: int) -> Estimate:
    from scipy.special import stdtr

    margin = _quantile(freedom, chances) * error
    p_value = 2 * float(stdtr(freedom, -abs(centre) / error)) if error else float(centre == 0)
    low, high = (math.exp(centre + sign * min(margin, 50)) for sign in (-1, 1))
    return Estimate(math.exp(centre), low, high, p_value, error, freedom)
