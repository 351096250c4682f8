"""Intervals and the stopping rule.

The process is the unit of evidence. Iterations within one process share its memory layout, so
they agree with each other far better than two processes do, and more of them prove little.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..records import Change

# An answer may end the sampling only after these numbers of samples.
LOOKS = (4, 6, 9, 13, 19, 28, 40, 60, 90, 135, 200, 300)
# An estimate past this ratio gets more than its budget, and may not stay undecided.
LARGE = 1.25

# That a case's interval misses on one side, at one look. Passing needs no more than this: another
# case's luck can't make this one pass.
_CASE_RISK = 0.005
# That anything in a run blocks by chance. It is split over the cases and the looks, which share
# their samples, and so are worth fewer independent ones.
_RUN_RISK, _INDEPENDENT_LOOKS = 0.01, 8
# Now and then a whole process is fast or slow, so this share at each end is left out. It is a share
# of the samples past the first look, which has none to spare.
_TRIM = 0.25
# The standard deviation of the luck that forks inherit, and so can't average away.
_INHERITED = 0.007
_EXACT = 1e-9
_BUDGETS_WHEN_LARGE = 4


@dataclass(frozen=True)
class Estimate:
    """A quantity with two intervals: the case's own, and a wider one that a block must clear."""

    value: float
    low: float
    high: float
    sure_low: float
    sure_high: float
    p_value: float  # of its differing from no change, uncorrected
    error: float  # the standard error: for a ratio, of its logarithm
    freedom: float

    @property
    def margin(self) -> float:
        """The smallest change in a ratio whose interval would exclude no change."""
        return self.high / self.value - 1

    @property
    def is_exact(self) -> bool:
        return self.error < _EXACT


def typical_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """Of interleaved blocks: the median of each over each, which is Hodges and Lehmann's shift.

    It ignores interruptions, as the median over adjacent blocks would, and scatters less.
    """
    import numpy  # slow to import, and `--help` doesn't need it

    return math.exp(numpy.median(numpy.log(numpy.divide.outer(numerators, denominators))))


def estimate(
    values: Sequence[float], cases: int, parents: Sequence[int] = (), trim: bool = True
) -> Estimate:
    """Of a ratio, from two or more samples, in a run that judges so many figures.

    It is the trimmed mean of their logarithms, with Yuen's standard error and Student's t.
    `parents` has a number for each sample, which forks of one process share, or else 0.
    """
    logarithms = list(map(math.log, values))
    centre, error, freedom = _trimmed_mean(logarithms, _TRIM * trim)
    if inherited := _inherited_error(logarithms, parents, error * math.sqrt(len(values))):
        total = math.hypot(error, inherited)
        error, freedom = total, min(freedom * (total / error) ** 4, 10 * freedom)
    return _exponential(_interval(centre, error, freedom, cases))


def linear_estimate(values: Sequence[float], cases: int, trim: bool = True) -> Estimate:
    """The same, without logarithms, for a quantity that may be zero or negative."""
    if len(set(values)) == 1:
        return _interval(values[0], 0, 1, cases)
    return _interval(*_trimmed_mean(values, _TRIM * trim), cases)


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    variance = sum(item.error**2 for item in estimates)
    doubt = sum(item.error**4 / item.freedom for item in estimates)
    centre = statistics.fmean(math.log(item.value) for item in estimates)
    freedom = variance**2 / doubt if doubt else 1.0
    return _exponential(_interval(centre, math.sqrt(variance) / len(estimates), freedom, 1))


def answer(ratio: Estimate, threshold: float) -> Change:
    """What new time / old time says, when changes up to `threshold` don't matter."""
    if ratio.sure_low > 1 and ratio.value > 1 + threshold:
        return Change.SLOWER
    if ratio.high < 1 and ratio.value < 1 / (1 + threshold):
        return Change.FASTER
    is_near = ratio.value >= 1 / (1 + threshold)
    return Change.UNCHANGED if is_near and ratio.high <= 1 + threshold else Change.INCONCLUSIVE


def is_clear(ratio: Estimate, threshold: float) -> bool:
    """Whether more samples would be wasted. A slowdown barely past the threshold gets more."""
    if answer(ratio, threshold) is Change.SLOWER:
        return ratio.value / math.exp(2 * ratio.error) > 1 + threshold
    return answer(ratio, threshold) is not Change.INCONCLUSIVE


def keep_sampling(samples: int, clear: bool, budgets_spent: float, is_large: bool = False) -> bool:
    """Ending for lack of time takes the place of the next look, so it adds none."""
    if samples < LOOKS[0] or (is_large and not clear and samples < LOOKS[3]):
        return True
    has_time = budgets_spent <= (_BUDGETS_WHEN_LARGE if is_large and not clear else 1)
    return samples < LOOKS[-1] and has_time and not (clear and samples in LOOKS)


def risks(cases: int) -> tuple[float, float]:
    """Of a case's own interval, and of the one that a block must clear."""
    return _CASE_RISK, _RUN_RISK / _INDEPENDENT_LOOKS / cases


def _trimmed_mean(values: Sequence[float], share: float) -> tuple[float, float, float]:
    """With its standard error and degrees of freedom."""
    cut = int(share * max(0, len(values) - LOOKS[0]))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(winsorised)
    squares = math.fsum((value - centre) ** 2 for value in winsorised)
    return statistics.fmean(kept), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1


def _inherited_error(values: Sequence[float], parents: Sequence[int], scatter: float) -> float:
    """The usual amount, or more where the parents are seen to differ."""
    sizes = Counter(filter(None, parents))
    if not sizes or scatter < _EXACT:
        return 0.0
    variance = min(_INHERITED, scatter) ** 2
    groups = [[v for v, p in zip(values, parents, strict=True) if p == parent] for parent in sizes]
    if len(groups := [group for group in groups if len(group) >= LOOKS[0]]) > 1:
        centres, errors, _ = zip(*(_trimmed_mean(group, _TRIM) for group in groups), strict=True)
        by_chance = statistics.fmean(error**2 for error in errors)
        variance = max(variance, statistics.variance(centres) - 2 * by_chance)
    return math.sqrt(variance * sum(size**2 for size in sizes.values())) / len(values)


def _interval(centre: float, error: float, freedom: float, cases: int) -> Estimate:
    from scipy.special import stdtr, stdtrit  # slow to import, and `--help` doesn't need it

    own, sure = (-float(stdtrit(freedom, risk)) * error for risk in risks(cases))
    p_value = 2 * float(stdtr(freedom, -abs(centre) / error)) if error else float(centre == 0)
    bounds = centre - own, centre + own, centre - sure, centre + sure
    return Estimate(centre, *bounds, p_value, error, freedom)


def _exponential(log: Estimate) -> Estimate:
    bounds = (log.low, log.high, log.sure_low, log.sure_high)
    low, high, sure_low, sure_high = (math.exp(max(-100, min(100, bound))) for bound in bounds)
    return Estimate(
        math.exp(log.value), low, high, sure_low, sure_high, log.p_value, log.error, log.freedom
    )
