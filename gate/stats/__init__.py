"""The statistics of noisy figures. They import nothing but records.

`intervals` estimates a figure from its samples. `figure` holds the one rule by which any figure
meets or misses its limit. `stopping` says when to take no more samples, and `scores` does the
estimating for task scores.
"""

from .figure import Figure, Outcome, answer
from .intervals import (
    Estimate,
    Interval,
    estimate,
    geometric_mean,
    linear_estimate,
    risks,
    typical_ratio,
)
from .stopping import LARGE, LOOKS, is_clear, keep_sampling

__all__ = [
    "LARGE",
    "LOOKS",
    "Estimate",
    "Figure",
    "Interval",
    "Outcome",
    "answer",
    "estimate",
    "geometric_mean",
    "is_clear",
    "keep_sampling",
    "linear_estimate",
    "risks",
    "typical_ratio",
]
