"""Findings against the absolute budgets in the spec."""

from collections.abc import Iterator

from ...catalog.metrics import SERIES
from ...records import Check, Effect, Finding, Kind
from ...units import from_target, significant
from .. import figures
from ..evidence import Evidence
from .counts import budget_remedy
from .limits import against_limit

# Noise only ever adds to a compile time, so the shortest of a few is the one that counts.
_COMPILATIONS = 3


def latency(evidence: Evidence) -> Iterator[Finding]:
    thresholds, percentile = evidence.case.thresholds, evidence.case.thresholds.percentile
    whole = f"p{percentile:g} latency" if percentile else "median latency"
    for key, label, series in (
        ("latency_ms", whole, ""),
        *((m.budget, m.label, m.name) for m in SERIES),
    ):
        if not (budget := thresholds.get(key)):
            continue
        rank = None if series else percentile
        if actual := figures.latency(evidence.measurement, evidence.timed_cases, rank, series):
            detail = f"Its interval is {significant(actual.low)} ms to {significant(actual.high)} "
            detail += f"ms, over {len(evidence.measurement.timings)} processes."
            yield from against_limit(
                Kind.LATENCY_BUDGET, label, actual, budget, detail, budget_remedy(key)
            )


def compile_time(evidence: Evidence) -> Iterator[Finding]:
    budget, actual = evidence.case.thresholds.compile_seconds, evidence.metrics.compilation_latency
    if budget and actual and actual > budget and Check.PERFORMANCE in evidence.case.checks:
        tries = 1 + len(evidence.measurement.compile_retries)
        yield Finding(
            Kind.COMPILE_TIME,
            Effect.BLOCKS if tries >= _COMPILATIONS else Effect.UNDECIDED,
            f"compile time {significant(actual)} s (> {budget:g} s; {from_target(actual, budget)})",
            actual,
            budget,
            detail=f"That is the shortest of {tries} compilations, each from an empty cache.",
            remedy=budget_remedy("compile_seconds"),
        )
