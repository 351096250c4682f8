"""What is wrong at the end of a range of commits, and whether a commit has it too."""

import math
from dataclasses import dataclass

from ..catalog.metrics import COUNTS
from ..judge import Evidence, ModelEvidence, estimates, judge_case, next_sampling
from ..judge.rules import duel, overheads, results
from ..judge.sampling import is_undecided
from ..records import Check, Effect, Kind, Sampling, Status

_OF_RESULTS = (Kind.STORED_OUTPUTS, Kind.CONTRACT, Kind.RESULTS)
_AGAINST_THE_BASE = (*(metric.kind for metric in COUNTS), Kind.MEMORY_GROWTH, Kind.LOAD_TIME)


@dataclass(frozen=True)
class Symptom:
    description: str
    status: Status = Status.PASS
    kind: Kind | None = None
    ratio: float | None = None  # of a slowdown

    @classmethod
    def of(cls, evidence: Evidence) -> "Symptom | None":
        """A slowdown comes before a count, which may only be its cause."""
        result = judge_case(evidence)
        if evidence.measurement.failure:
            return cls(result.findings[0].message, result.status)
        blocking = {finding.kind: finding for finding in reversed(result.having(Effect.BLOCKS))}
        if changed := next(filter(None, map(blocking.get, _OF_RESULTS)), None):
            return cls(changed.message, kind=changed.kind)
        if (slower := blocking.get(Kind.DUEL)) and slower.actual:
            return cls(slower.message, ratio=slower.actual)
        kind = next((kind for kind in _AGAINST_THE_BASE if kind in blocking), None)
        return cls(blocking[kind].message, kind=kind) if kind else None

    def is_in(self, evidence: Evidence) -> bool | None:
        """None for a commit that can't tell."""
        measurement = evidence.measurement
        if self.status is not Status.PASS:
            return {self.status: True, Status.PASS: False}.get(measurement.status)
        if self.kind is Kind.STORED_OUTPUTS:
            stored = measurement.stored_outputs
            return bool(stored.change) if stored else None
        if measurement.failure or not measurement.base:
            return None
        if self.kind:
            return any(f.kind is self.kind for f in judge_case(evidence).having(Effect.BLOCKS))
        ratio = estimates.duel_ratio(measurement, evidence.timed_cases)
        return ratio.value > math.sqrt(self.ratio or 1) if ratio else None

    def sampling(self, evidence: Evidence) -> Sampling | None:
        """A commit is as fast as the good one or as slow as the bad, and need only tell which."""
        if not self.ratio:
            return _duel_until(evidence, None)
        ratio = estimates.duel_ratio(evidence.measurement, evidence.timed_cases)
        return _duel_until(evidence, bool(ratio and (ratio.low > 1) != (ratio.high < self.ratio)))


def full_duel(evidence: Evidence) -> Sampling | None:
    return _duel_until(evidence, isinstance(evidence, ModelEvidence) and duel.is_settled(evidence))


def _duel_until(evidence: Evidence, is_clear: bool | None) -> Sampling | None:
    """None wants no pair at all. A script's runs are all the evidence that it has."""
    if not isinstance(evidence, ModelEvidence):
        return next_sampling(evidence)
    if is_undecided(overheads.load_time(evidence)):
        return Sampling.LOAD_TIME
    if Check.PERFORMANCE not in evidence.case.checks or results.have_changed(evidence):
        return None
    return None if is_clear is None else duel.next_pair(evidence, is_clear)
