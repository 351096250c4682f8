"""Estimates a noisy figure from its samples, with confidence intervals.

One sample is one process. Iterations within a process share its memory layout, so they agree with
each other far better than two processes do, and more of them prove little.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# A choice: with fewer samples, Student's t makes any interval too wide to decide anything.
FEWEST_SAMPLES = 4

# The chance that a case's own interval misses on one side, at one look. A choice, which the timing
# benchmark checks. Passing needs no stricter one, as another case's luck can't make this one pass.
_CASE_RISK = 0.005
# The chance that anything in a whole run blocks by luck. It is split over the cases and the looks.
_RUN_RISK = 0.01
# The twelve looks share their samples, so count as fewer. The tests check this by simulation.
_INDEPENDENT_LOOKS = 8
# Now and then a whole process is fast or slow, so this share of the samples at each end is left
# out. A quarter is the usual choice: it gives the interquartile mean.
_TRIM = 0.25
# The standard deviation of the luck that forks inherit from their parent, as a share of the time.
# Four small models, with six parents each, showed from 0 to 1.1%.
_INHERITED = 0.007
# A standard error below this is floating-point rounding: the samples are all the same.
_EXACT = 1e-9
# A choice: a wider bound on a ratio's logarithm says no more, and its exponential could overflow.
_LARGEST_LOGARITHM = 100


@dataclass(frozen=True)
class Interval:
    """A value with two intervals: the case's own, and a wider one that a block must clear."""

    value: float
    low: float
    high: float
    sure_low: float
    sure_high: float

    @staticmethod
    def exact(value: float) -> "Interval":
        return Interval(value, value, value, value, value)

    @staticmethod
    def shortest(times: Sequence[float], enough: int) -> "Interval":
        """Estimates a time that noise only adds to, so that the shortest of `enough` is taken."""
        time = min(times)
        least = time if len(times) >= enough else 0.0
        return Interval(time, least, time, least, time)

    def negated(self) -> "Interval":
        return Interval(-self.value, -self.high, -self.low, -self.sure_high, -self.sure_low)


@dataclass(frozen=True)
class Estimate(Interval):
    """An interval from Student's t."""

    p_value: float  # of its differing from no change, uncorrected
    error: float  # the standard error: for a ratio, of its logarithm
    freedom: float  # the degrees of freedom

    @property
    def margin(self) -> float:
        """The smallest change in a ratio that its interval could have told from none."""
        return self.high / self.value - 1

    @property
    def is_exact(self) -> bool:
        return self.error < _EXACT


class _Mean(NamedTuple):
    value: float
    error: float
    freedom: float


def typical_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """Returns the median of each time over each other time, which is Hodges and Lehmann's shift.

    It ignores interruptions, as the median over adjacent times would, and scatters less.
    """
    import numpy  # slow to import, and `--help` doesn't need it

    ratios = numpy.divide.outer(numerators, denominators)
    return math.exp(numpy.median(numpy.log(ratios)))


def estimate(
    values: Sequence[float], cases: int, parents: Sequence[int] = (), trim: bool = True
) -> Estimate:
    """Estimates a ratio or a time from two or more samples, in a run that judges `cases` figures.

    The estimate is the trimmed mean of the logarithms, with Yuen's standard error. `parents` has a
    number for each sample, which the forks of one process share. It is 0 for a fresh process.
    """
    logarithms = [math.log(value) for value in values]
    mean = _trimmed_mean(logarithms, _TRIM if trim else 0)
    scatter = mean.error * math.sqrt(len(values))
    if inherited := _inherited_error(logarithms, parents, scatter):
        error = math.hypot(mean.error, inherited)
        # Satterthwaite's formula, capped, as the inherited part is assumed rather than known.
        freedom = min(mean.freedom * (error / mean.error) ** 4, 10 * mean.freedom)
        mean = _Mean(mean.value, error, freedom)
    return _exponential(_with_intervals(mean, cases))


def linear_estimate(values: Sequence[float], cases: int, trim: bool = True) -> Estimate:
    """Estimates a quantity that may be zero or negative, and so has no logarithm."""
    if len(set(values)) == 1:
        return _with_intervals(_Mean(values[0], error=0, freedom=1), cases)
    return _with_intervals(_trimmed_mean(values, _TRIM if trim else 0), cases)


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Combines independent ratios, with Welch and Satterthwaite's degrees of freedom."""
    variance = sum(item.error**2 for item in estimates)
    denominator = sum(item.error**4 / item.freedom for item in estimates)
    mean = _Mean(
        statistics.fmean(math.log(item.value) for item in estimates),
        error=math.sqrt(variance) / len(estimates),
        freedom=variance**2 / denominator if denominator else 1.0,
    )
    return _exponential(_with_intervals(mean, cases=1))


def risks(cases: int) -> tuple[float, float]:
    """Returns the one-sided risks of a case's own interval, and of the one that a block clears."""
    return _CASE_RISK, _RUN_RISK / _INDEPENDENT_LOOKS / cases


def _trimmed_mean(values: Sequence[float], share: float) -> _Mean:
    spare = max(0, len(values) - FEWEST_SAMPLES)
    cut = int(share * spare)
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(winsorised)
    squares = math.fsum((value - centre) ** 2 for value in winsorised)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return _Mean(statistics.fmean(kept), error, freedom=len(kept) - 1)


def _inherited_error(values: Sequence[float], parents: Sequence[int], scatter: float) -> float:
    """Returns the standard error that more forks of the same parents can't average away."""
    forks_per_parent = Counter(parent for parent in parents if parent)
    if not forks_per_parent or scatter < _EXACT:
        return 0.0
    variance = min(_INHERITED, scatter) ** 2
    means = [
        _trimmed_mean([v for v, p in zip(values, parents, strict=True) if p == parent], _TRIM)
        for parent, forks in forks_per_parent.items()
        if forks >= FEWEST_SAMPLES
    ]
    if len(means) > 1:  # the parents may be seen to differ by more than the usual amount
        by_chance = statistics.fmean(mean.error**2 for mean in means)
        between_parents = statistics.variance(mean.value for mean in means)
        variance = max(variance, between_parents - 2 * by_chance)
    weight = sum(forks**2 for forks in forks_per_parent.values())
    return math.sqrt(variance * weight) / len(values)


def _with_intervals(mean: _Mean, cases: int) -> Estimate:
    from scipy.special import stdtr, stdtrit  # slow to import, and `--help` doesn't need it

    value, error, freedom = mean
    own, sure = (-float(stdtrit(freedom, risk)) * error for risk in risks(cases))
    p_value = 2 * float(stdtr(freedom, -abs(value) / error)) if error else float(value == 0)
    return Estimate(
        value, value - own, value + own, value - sure, value + sure, p_value, error, freedom
    )


def _exponential(logarithm: Estimate) -> Estimate:
    def bound(value: float) -> float:
        return math.exp(max(-_LARGEST_LOGARITHM, min(_LARGEST_LOGARITHM, value)))

    return Estimate(
        math.exp(logarithm.value),
        bound(logarithm.low),
        bound(logarithm.high),
        bound(logarithm.sure_low),
        bound(logarithm.sure_high),
        logarithm.p_value,
        logarithm.error,
        logarithm.freedom,
    )
