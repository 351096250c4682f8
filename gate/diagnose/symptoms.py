"""Recognises, for `bisect`, what is wrong at the bad commit, and whether another commit has it too.

A duel times a commit against the good one, in pairs of samples. Its ratio is above 1 if slower.
"""

import math
from dataclasses import dataclass

from ..catalog.metrics import COUNTS
from ..judge import Evidence, ModelEvidence, estimates, judge_case, next_sampling
from ..judge.rules import duel, overheads, results
from ..judge.sampling import is_undecided
from ..records import Check, Effect, Kind, Sampling, Status

# The kinds of finding that can be a symptom, each in order of preference.
_OF_RESULTS = (Kind.STORED_OUTPUTS, Kind.CONTRACT, Kind.RESULTS)
_AGAINST_THE_BASE = (*(metric.kind for metric in COUNTS), Kind.MEMORY_GROWTH, Kind.LOAD_TIME)


@dataclass(frozen=True)
class Symptom:
    """A failure's status, a kind of blocking finding, or a slowdown. Only one of them is set."""

    description: str
    status: Status = Status.PASS
    kind: Kind | None = None
    ratio: float | None = None  # of a slowdown

    @classmethod
    def of(cls, evidence: Evidence) -> "Symptom | None":
        """Returns the gravest thing that is wrong with a measured case, if anything is."""
        result = judge_case(evidence)
        if evidence.measurement.failure:
            return cls(result.findings[0].message, result.status)
        # Reversed, so that the first finding of each kind is the one that stays.
        blocking = {finding.kind: finding for finding in reversed(result.having(Effect.BLOCKS))}
        for kind in _OF_RESULTS:
            if kind in blocking:
                return cls(blocking[kind].message, kind=kind)
        # A slowdown comes before a count, which may only be its cause.
        slower = blocking.get(Kind.DUEL)
        if slower and slower.actual:
            return cls(slower.message, ratio=slower.actual)
        for kind in _AGAINST_THE_BASE:
            if kind in blocking:
                return cls(blocking[kind].message, kind=kind)
        return None

    def is_in(self, evidence: Evidence) -> bool | None:
        """Returns whether a measured commit has this symptom, or None if it can't tell."""
        measurement = evidence.measurement
        if self.status is not Status.PASS:
            if measurement.status not in (self.status, Status.PASS):
                return None  # another failure may hide this one
            return measurement.status is self.status
        if self.kind is Kind.STORED_OUTPUTS:
            stored = measurement.stored_outputs
            return bool(stored.change) if stored else None
        if measurement.failure or not measurement.base:
            return None
        if self.kind:
            return any(f.kind is self.kind for f in judge_case(evidence).having(Effect.BLOCKS))
        ratio = estimates.duel_ratio(measurement, evidence.timed_cases)
        if not ratio:
            return None
        halfway = math.sqrt(self.ratio or 1)  # between the good and the bad commit, as a ratio
        return ratio.value > halfway

    def sampling(self, evidence: Evidence) -> Sampling | None:
        """Returns the next sample to take, until it is clear whether a commit is good or bad."""
        if not self.ratio:
            return _duel_until(evidence, is_clear=None)
        ratio = estimates.duel_ratio(evidence.measurement, evidence.timed_cases)
        if not ratio:
            return _duel_until(evidence, is_clear=False)
        is_slower_than_good = ratio.low > 1
        is_faster_than_bad = ratio.high < self.ratio
        return _duel_until(evidence, is_clear=is_slower_than_good != is_faster_than_bad)


def full_duel(evidence: Evidence) -> Sampling | None:
    """Returns the next sample to take, until the duel is settled as in an ordinary run."""
    is_settled = isinstance(evidence, ModelEvidence) and duel.is_settled(evidence)
    return _duel_until(evidence, is_clear=is_settled)


def _duel_until(evidence: Evidence, *, is_clear: bool | None) -> Sampling | None:
    """Returns the next sample to take. An `is_clear` of None means that no timing is needed."""
    if not isinstance(evidence, ModelEvidence):  # a script's runs are all its evidence
        return next_sampling(evidence)
    if is_undecided(overheads.load_time(evidence)):
        return Sampling.LOAD_TIME
    if Check.PERFORMANCE not in evidence.case.checks or results.have_changed(evidence):
        return None
    return None if is_clear is None else duel.next_pair(evidence, is_clear)
