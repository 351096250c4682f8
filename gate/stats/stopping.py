"""When to stop taking samples.

Each look at the samples is a chance to be fooled by noise. So an answer may end the sampling only
at a few fixed sample counts, and the intervals are widened for that many looks.
"""

import math

from ..records import Change
from .figure import answer
from .intervals import FEWEST_SAMPLES, Estimate

# The sample counts at which to look. Each is about half as many again as the one before.
LOOKS = (FEWEST_SAMPLES, 6, 9, 13, 19, 28, 40, 60, 90, 135, 200, 300)
# A slowdown past this ratio gets more time, and may not stay undecided. A choice: five times the
# default threshold, and well past the 15% by which pairs scatter on a busy machine.
LARGE = 1.25

# What such a slowdown gets. Choices: enough samples to trim outliers, at a bearable cost.
_SAMPLES_WHEN_LARGE = LOOKS[3]
_BUDGETS_WHEN_LARGE = 4


def is_clear(ratio: Estimate, threshold: float) -> bool:
    """Whether more samples of a duel would be wasted."""
    change = answer(ratio, threshold)
    if change is Change.SLOWER:  # one that is within two standard errors of passing gets more
        return ratio.value / math.exp(2 * ratio.error) > 1 + threshold
    return change is not Change.INCONCLUSIVE


def keep_sampling(samples: int, clear: bool, budgets_spent: float, is_large: bool = False) -> bool:
    """Whether to take another sample. Running out of time takes the place of the next look."""
    is_urgent = is_large and not clear
    if samples < LOOKS[0] or (is_urgent and samples < _SAMPLES_WHEN_LARGE):
        return True
    if clear and samples in LOOKS:
        return False
    budgets = _BUDGETS_WHEN_LARGE if is_urgent else 1
    return samples < LOOKS[-1] and budgets_spent <= budgets
