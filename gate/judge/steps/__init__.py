"""Finds the first thing in which two training runs differ, in the order of cause and effect.

The *follower* started each step from the *leader's* weights, and stepped on its gradients, so every
step is judged by itself. *Noise* is the leader's run against itself with its weights off by a
rounding error.

comparison  goes through the steps
pairs       pairs them, and says how far each tensor is off
limits      says how far rounding could move it
start       judges what a step starts from: parameters, weights, copies and evaluations
gradients   judges the gradients, and finds the cause in the batches, the modes or the loss
update      judges the optimizer's settings and its update
words       the topics and the wording
"""

from .comparison import (
    StepComparison,
    are_cut_alike,
    are_equal_alike,
    compare_steps,
    lacks_values,
    may_be_shifted_by_evaluation,
    varies_by_itself,
)
from .pairs import mean_loss
from .words import Difference, Topic, Words

__all__ = [
    "Difference",
    "StepComparison",
    "Topic",
    "Words",
    "are_cut_alike",
    "are_equal_alike",
    "compare_steps",
    "lacks_values",
    "may_be_shifted_by_evaluation",
    "mean_loss",
    "varies_by_itself",
]
