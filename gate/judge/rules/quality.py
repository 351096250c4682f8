"""Findings from task scores: the backend's against eager's, and this tree's against the base's.

Where the outputs were found to be close, a score is a second opinion, which only speaks if it is
surely worse. Where they differ, the score is the only judge, and has to prove a pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...records import Acceptance, Demand, Effect, Finding, Gap, Kind, PairedScores, Topic
from ...stats import Interval, Outcome
from ...stats import scores as stats
from ...units import significant
from ..evidence import ModelEvidence
from ..findings import as_accepted, for_gap


@dataclass(frozen=True)
class _Comparison:
    reference: str  # "eager" or "the base"
    scores: PairedScores
    loss: Interval
    drop: float  # the loss that the spec allows
    is_only_judge: bool

    @property
    def is_with_base(self) -> bool:
        return self.reference != "eager"


def findings(evidence: ModelEvidence) -> Iterator[Finding]:
    if not evidence.case.scores_quality:
        return
    if not evidence.measurement.quality:
        yield for_gap(Gap("its `quality` was not scored"), Kind.QUALITY)
        return
    for comparison in _comparisons(evidence):
        accepted = evidence.accepted_amount(Topic.QUALITY) if comparison.is_with_base else None
        outcome = stats.figure(comparison.loss, comparison.drop).outcome
        if outcome is Outcome.MISSED and accepted is not None and comparison.loss.value <= accepted:
            yield as_accepted(_worse(comparison), Acceptance(Topic.QUALITY, f"{accepted:g}"))
        elif outcome is Outcome.MISSED:
            yield _worse(comparison)
        elif outcome is Outcome.UNDECIDED and comparison.is_only_judge:
            yield _too_few_examples(comparison, evidence.timed_cases)


def stands_in_for_results(evidence: ModelEvidence) -> bool:
    """Whether the spec lets the score judge changed results, and both sides scored alike."""
    duel = evidence.measurement.duel
    if evidence.case.results is not Demand.QUALITY or not duel or not duel.quality:
        return False
    return not duel.quality.are_other_examples


def wants_base(evidence: ModelEvidence) -> bool:
    base = evidence.measurement.base
    return base is not None and not base.no_quality


def needs_more_examples(evidence: ModelEvidence) -> bool:
    case, own = evidence.case, evidence.measurement.quality
    if not case.scores_quality:
        return False
    if not own:
        return True
    if own.is_final or own.seconds > case.timing_budget:
        return False
    for comparison in _comparisons(evidence):
        is_suspicious = comparison.loss.value > comparison.drop / 2
        matters = comparison.is_only_judge or is_suspicious
        if matters and not stats.is_clear(comparison.loss, comparison.drop):
            return True
    return False


def _comparisons(evidence: ModelEvidence) -> Iterator[_Comparison]:
    case, measurement, duel = evidence.case, evidence.measurement, evidence.measurement.duel
    assert case.quality and measurement.quality
    drop = case.quality.drop
    loss = stats.loss(measurement.quality, evidence.timed_cases)
    yield _Comparison("eager", measurement.quality, loss, drop, is_only_judge=measurement.is_lossy)
    if duel and duel.quality:
        has_changed = duel.results is not None and duel.results.is_worse
        is_only_judge = has_changed and case.results is Demand.QUALITY
        loss = stats.loss(duel.quality, evidence.timed_cases)
        yield _Comparison("the base", duel.quality, loss, drop, is_only_judge)


def _worse(comparison: _Comparison) -> Finding:
    loss, drop = comparison.loss, comparison.drop
    finding = Finding(
        Kind.QUALITY,
        Effect.BLOCKS,
        f"quality is {loss.value:.2%} below {comparison.reference}'s (> {drop:.2%} allowed)",
        loss.value,
        drop,
        detail=f"{_both_scores(comparison)} The loss is at least {loss.sure_low:.2%}.",
        remedy="Convert less lossily, or raise `drop`.",
    )
    if not comparison.is_with_base:
        return finding
    return replace(
        finding,
        remedy="Fix it, unless it is intended.",
        acceptable=True,
        acceptance=Acceptance(Topic.QUALITY, f"{loss.high:.3g}"),
    )


def _too_few_examples(comparison: _Comparison, cases: int) -> Finding:
    scores = comparison.scores
    cause = f"too few examples to judge its quality against {comparison.reference}'s"
    cause += f": {scores.examples:,}"
    if needed := stats.examples_needed(scores, cases, comparison.drop):
        cause += f", where about {significant(needed, 2)} are needed"
    cure = "Yield more from `quality.data`" if scores.is_final else "Raise `timing_budget`"
    detail = f"{_both_scores(comparison)} The loss could be up to {comparison.loss.high:.2%}."
    return for_gap(Gap(cause, f"{cure}, or raise `drop`."), Kind.QUALITY, detail)


def _both_scores(comparison: _Comparison) -> str:
    scores = comparison.scores
    examples = f"the same {scores.examples:,} examples"
    if scores.are_other_examples:
        examples = f"{scores.examples:,} examples that `quality.data` now prepares otherwise"
    return (
        f"It scores {significant(scores.candidate, 4)} and {comparison.reference} "
        f"{significant(scores.reference, 4)}, on {examples}, of which "
        f"{scores.differing:,} score otherwise."
    )
