"""Findings about times that the spec gives an absolute budget."""

from collections.abc import Iterator

from ...catalog.metrics import SERIES
from ...records import Check, Effect, Finding, Kind
from ...stats import Figure, Interval, Outcome
from ...units import from_target, significant
from .. import estimates
from ..evidence import ModelEvidence
from ..findings import budget_remedy, for_outcome, resolution_note
from .speed import milliseconds_against

# The shortest of so many compile times counts. A choice: each takes from seconds to minutes.
_COMPILATIONS = 3


def latency(evidence: ModelEvidence) -> Iterator[Finding]:
    percentile = evidence.case.thresholds.percentile
    label = f"p{percentile:g} latency" if percentile else "median latency"
    yield from _time_budget(evidence, "latency_ms", label, percentile=percentile)
    for metric in SERIES:
        yield from _time_budget(evidence, metric.budget, metric.label, series=metric.name)


def compile_time(evidence: ModelEvidence) -> Iterator[Finding]:
    budget, seconds = evidence.case.thresholds.compile_seconds, evidence.metrics.compilation_latency
    if not budget or not seconds or Check.PERFORMANCE not in evidence.case.checks:
        return
    times = [seconds, *evidence.measurement.compile_retries]
    outcome = Figure(Interval.shortest(times, _COMPILATIONS), budget).outcome
    if outcome is Outcome.MET:
        return
    miss = Finding(
        Kind.COMPILE_TIME,
        Effect.BLOCKS,
        f"compile time {significant(seconds)} s (> {budget:g} s; {from_target(seconds, budget)})",
        seconds,
        budget,
        detail=f"That is the shortest of {len(times)} compilations, each from an empty cache.",
        remedy=budget_remedy("compile_seconds"),
    )
    yield for_outcome(outcome, miss)


def _time_budget(
    evidence: ModelEvidence, key: str, label: str, percentile: float | None = None, series: str = ""
) -> Iterator[Finding]:
    budget = evidence.case.thresholds.get(key)
    if not budget:
        return
    time = estimates.latency(evidence.measurement, evidence.timed_cases, percentile, series)
    if not time:
        return
    outcome = Figure(time, budget).outcome
    if outcome is Outcome.MET:
        return
    miss = Finding(
        Kind.LATENCY_BUDGET,
        Effect.BLOCKS,
        f"{label} {milliseconds_against(time.value, budget)}{resolution_note(outcome, time)}",
        time.value,
        budget,
        detail=f"Its interval is {significant(time.low)} ms to {significant(time.high)} ms, "
        f"over {len(evidence.measurement.timings)} processes.",
        remedy=budget_remedy(key),
    )
    yield for_outcome(outcome, miss)
