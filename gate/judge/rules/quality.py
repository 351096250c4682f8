"""Findings from task scores: the backend's against eager's, and this tree's against the base's."""

from collections.abc import Iterator
from contextlib import suppress

from ...records import Demand, Effect, Finding, Kind, PairedScores, Results
from ...stats import scores as stats
from ...units import significant
from ..evidence import Evidence

_CHANGED = (Results.CHANGED, Results.LESS_PRECISE)


def findings(evidence: Evidence) -> Iterator[Finding]:
    measurement, duel = evidence.measurement, evidence.measurement.duel
    if not evidence.case.scores_quality:
        return
    if not measurement.quality:
        yield Finding(Kind.QUALITY, Effect.MISSING, "its `quality` was not scored")
        return
    yield from _judge(evidence, measurement.quality, "eager", measurement.is_lossy)
    if duel and duel.quality:
        yield from _judge(evidence, duel.quality, "the base", _judges_results(evidence))


def stands_in_for_results(evidence: Evidence) -> bool:
    duel = evidence.measurement.duel
    is_scored_alike = bool(duel and duel.quality and not duel.quality.are_other_examples)
    return evidence.case.results is Demand.QUALITY and is_scored_alike


def wants_base(evidence: Evidence) -> bool:
    duel = evidence.measurement.duel
    return bool(duel and not duel.obstacle and not duel.unscored)


def needs_more_examples(evidence: Evidence) -> bool:
    case, own, duel = evidence.case, evidence.measurement.quality, evidence.measurement.duel
    if not case.scores_quality or not own:
        return case.scores_quality
    if own.is_final or own.seconds > case.timing_budget:
        return False
    drop, cases = _drop(evidence), evidence.timed_cases
    both = (
        (own, evidence.measurement.is_lossy),
        (duel and duel.quality, _judges_results(evidence)),
    )
    return any(
        not stats.is_clear(found := stats.loss(scores, cases), drop)
        and (is_judge or found.value > drop / 2)
        for scores, is_judge in both
        if scores
    )


def _judges_results(evidence: Evidence) -> bool:
    duel = evidence.measurement.duel
    has_changed = duel and duel.results and duel.results.answer in _CHANGED
    return bool(has_changed) and evidence.case.results is Demand.QUALITY


def _judge(
    evidence: Evidence, scores: PairedScores, other: str, is_judge: bool
) -> Iterator[Finding]:
    """Unless it `is_judge`, another check has already found the two sides alike."""
    drop, found = _drop(evidence), stats.loss(scores, evidence.timed_cases)
    examples = f"the same {scores.examples:,} examples"
    if scores.are_other_examples:
        examples = f"{scores.examples:,} examples that `quality.data` now prepares otherwise"
    figures = (
        f"It scores {significant(scores.candidate, 4)} and {other} "
        f"{significant(scores.reference, 4)}, on {examples}, of which "
        f"{scores.differing:,} score otherwise."
    )
    if stats.is_worse(found, drop):
        is_change = other != "eager"
        own = f"quality:{found.high:.3g}"
        signature = next((s for s in evidence.accepted if _allows(s, found.value)), own)
        yield Finding(
            Kind.QUALITY,
            Effect.BLOCKS,
            f"quality is {found.value:.2%} below {other}'s (> {drop:.2%} allowed)",
            found.value,
            drop,
            f"{figures} The loss is at least {found.sure_low:.2%}.",
            "Fix it, unless it is intended."
            if is_change
            else "Convert less lossily, or raise `drop`.",
            acceptable=is_change,
            signature=signature * is_change,
        )
    elif is_judge and found.high > drop:
        needed = stats.examples_needed(scores, evidence.timed_cases, drop)
        cure = "Yield more from `quality.data`" if scores.is_final else "Raise `timing_budget`"
        message = f"too few examples to judge its quality against {other}'s: {scores.examples:,}"
        message += f", where about {significant(needed, 2)} are needed" if needed else ""
        yield Finding(
            Kind.QUALITY,
            Effect.MISSING,
            message,
            detail=f"{figures} The loss could be up to {found.high:.2%}.",
            remedy=f"{cure}, or raise `drop`.",
        )


def _allows(signature: str, loss: float) -> bool:
    with suppress(ValueError):
        return loss <= float(signature.removeprefix("quality:"))
    return False


def _drop(evidence: Evidence) -> float:
    assert evidence.case.quality
    return evidence.case.quality.drop
