"""Findings about what was asked for, but not done. None of it may pass."""

from collections.abc import Iterator

from ...catalog.metrics import METRICS, Scale
from ...records import Check, Effect, Finding, Kind
from ...stats import LOOKS
from ...system.files import digest
from ..evidence import Evidence


def findings(evidence: Evidence) -> Iterator[Finding]:
    for omission in evidence.measurement.omissions:
        yield _missing(omission.cause, omission.remedy, since=omission.since)
    yield from _comparison_with_base(evidence)
    if Check.PERFORMANCE in evidence.case.checks and not evidence.measurement.printed:
        yield from _figures(evidence)


def _comparison_with_base(evidence: Evidence) -> Iterator[Finding]:
    if not (duel := evidence.measurement.duel):
        return
    if duel.former_id:
        message = f"compared with `{duel.former_id}`, as the base has no case of this id"
        yield Finding(Kind.DUEL, Effect.INFORMS, message)
    if not duel.obstacle:
        return
    has_row = "the baseline" if evidence.rows else "the spec's thresholds"
    message = f"no duel, so only {has_row} can gate it: {duel.obstacle}"
    if duel.is_new:
        yield Finding(Kind.DUEL, Effect.INFORMS, message)
        return
    yield Finding(
        Kind.DUEL,
        Effect.BLOCKS if evidence.is_strict else Effect.MISSING,
        message,
        remedy=duel.remedy or "Let the base run. If this change repairs it, accept that.",
        acceptable=True,
        signature=f"uncompared:{digest(duel.obstacle)[:8]}",
        since=1 if evidence.is_strict else 2,
    )


def _figures(evidence: Evidence) -> Iterator[Finding]:
    measurement = evidence.measurement
    if len(measurement.timings) < LOOKS[0]:
        yield _missing("it was not timed often enough to be judged", "Run it again.", since=1)
    for metric in METRICS:
        # A count of events is rightly absent where nothing is compiled.
        key = metric.change if metric.kind is Kind.FLOPS else metric.budget
        is_asked = (
            metric.scale is not Scale.EVENTS and evidence.case.thresholds.get(key) is not None
        )
        if is_asked and evidence.metrics.get(metric.name) is None:
            remedy = "Its log may say why. Otherwise, take that threshold off this model."
            yield _missing(f"`{key}` is set, but its figure could not be measured", remedy)


def _missing(message: str, remedy: str, since: int = 2) -> Finding:
    return Finding(Kind.EVIDENCE, Effect.MISSING, message, remedy=remedy, since=since)
