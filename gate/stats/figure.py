"""The one rule by which a figure meets or misses its limit, be it a count, a time or a score.

A figure passes when its interval is within the limit. It blocks when its value is past the limit
and even its wider interval shows that this is no noise. Between the two it is undecided. A count
has no interval to speak of, and so is never undecided.
"""

from dataclasses import dataclass
from enum import Enum, auto

from ..records import Change
from .intervals import Interval


class Outcome(Enum):
    MET = auto()
    ACCEPTED = auto()  # past the limit, but by no more than someone has accepted
    UNDECIDED = auto()
    TOO_LARGE = auto()  # undecided, with a value so bad that it must not pass
    MISSED = auto()

    @property
    def is_undecided(self) -> bool:
        return self in (Outcome.UNDECIDED, Outcome.TOO_LARGE)


@dataclass(frozen=True)
class Figure:
    interval: Interval
    limit: float  # the worst value that passes
    higher_is_better: bool = False
    # What the wider interval must clear for a block, if not the limit. Against the base this is
    # "no change": it is enough that a slowdown is real, and that its value is too large.
    noise_threshold: float | None = None
    accepted: float | None = None  # a worse limit, from `torchgate accept`
    too_large: float | None = None  # past this value, being undecided is no pass

    @property
    def outcome(self) -> Outcome:
        # With everything negated where higher is better, more is always worse.
        sign = -1 if self.higher_is_better else 1
        interval = self.interval.negated() if self.higher_is_better else self.interval
        limit = sign * self.limit
        threshold = limit if self.noise_threshold is None else sign * self.noise_threshold

        outcome = _compare(interval, limit, threshold)
        if outcome is not Outcome.MET and self.accepted is not None:
            accepted = sign * self.accepted
            is_settled = outcome is Outcome.MISSED or interval.high <= accepted
            if limit < interval.value <= accepted and is_settled:
                return Outcome.ACCEPTED
            outcome = _compare(interval, max(limit, accepted), accepted)
        is_too_large = self.too_large is not None and interval.value > sign * self.too_large
        return Outcome.TOO_LARGE if outcome is Outcome.UNDECIDED and is_too_large else outcome


def answer(ratio: Interval, threshold: float) -> Change:
    """Says what new time / old time shows, when changes up to `threshold` don't matter."""
    outcome = Figure(ratio, 1 + threshold, noise_threshold=1).outcome
    if outcome is Outcome.MISSED:
        return Change.SLOWER
    if ratio.value < 1 / (1 + threshold):
        return Change.FASTER if ratio.high < 1 else Change.INCONCLUSIVE
    return Change.UNCHANGED if outcome is Outcome.MET else Change.INCONCLUSIVE


def _compare(interval: Interval, limit: float, noise_threshold: float) -> Outcome:
    if interval.value <= limit and interval.high <= max(limit, noise_threshold):
        return Outcome.MET
    if interval.value > limit and interval.sure_low > noise_threshold:
        return Outcome.MISSED
    return Outcome.UNDECIDED
