"""Intervals and the stopping rule. Imports nothing of ours.

The process is the unit of evidence. Iterations within one process share its memory layout, so
they agree with each other far better than two processes do, and more of them prove little.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.99

# Sampling may stop only after these numbers of processes: every look is a chance to be fooled.
LOOKS = (3, 5, 8)


@dataclass(frozen=True)
class Estimate:
    """A ratio, its interval, and the p-value of its differing from 1."""

    value: float
    low: float
    high: float
    p_value: float


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """One process's ratio. Pairing cancels drift, and the median ignores interruptions."""
    pairs = zip(numerators, denominators, strict=True)
    return math.exp(statistics.median(math.log(top / bottom) for top, bottom in pairs))


def estimate_ratio(ratios: Sequence[float]) -> Estimate:
    """Student's t on the logarithms of two or more processes' ratios."""
    from scipy.special import stdtr, stdtrit  # slow to import, and `--help` doesn't need it

    logs = [math.log(ratio) for ratio in ratios]
    freedom = len(logs) - 1
    mean = statistics.fmean(logs)
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * error
    p_value = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return Estimate(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin), p_value)


def keep_sampling(processes: int, settled: bool) -> bool:
    return processes < LOOKS[-1] and not (settled and processes in LOOKS)
