"""Findings against the absolute budgets in the spec."""

from collections.abc import Iterator

from ...records import Check, Effect, Finding, Kind
from ...units import count, from_target, lines, significant, size
from .. import figures
from ..evidence import Evidence
from .speed import doubt, milliseconds_against
from .why import fallen_back, new_guards

# Noise only ever adds to a compile time, so the shortest of a few is the one that counts.
_COMPILATIONS = 3


def latency(evidence: Evidence) -> Iterator[Finding]:
    budget, percentile = evidence.case.thresholds.latency_ms, evidence.case.thresholds.percentile
    actual = figures.latency(evidence.measurement, evidence.timed_cases, percentile)
    if budget and actual and actual.high > budget:
        label = f"p{percentile:g}" if percentile else "median"
        blocks = actual.low > budget
        yield Finding(
            Kind.LATENCY_BUDGET,
            Effect.BLOCKS if blocks else Effect.UNDECIDED,
            f"{label} latency {milliseconds_against(actual.value, budget)}{doubt(actual, blocks)}",
            actual.value,
            budget,
            detail=f"Its interval is {significant(actual.low)} ms to {significant(actual.high)} "
            f"ms, over {len(evidence.measurement.timings)} processes.",
            remedy=_remedy("latency_ms"),
        )


def memory(evidence: Evidence) -> Iterator[Finding]:
    budget, actual = evidence.case.thresholds.memory_budget, evidence.metrics.dynamo_peak_mem
    if budget and actual and actual > (target := budget / 1e9):
        message = f"peak memory {size(actual)} (> {size(target)}; {from_target(actual, target)})"
        remedy = _remedy("memory_budget")
        yield Finding(Kind.MEMORY_BUDGET, Effect.BLOCKS, message, actual, target, remedy=remedy)


def counts(evidence: Evidence) -> Iterator[Finding]:
    for kind, noun, reasons in (
        (Kind.RECOMPILES, "recompile", new_guards),
        (Kind.FALLBACKS, "CPU fallback", fallen_back),
    ):
        budget, actual = getattr(evidence.case.thresholds, kind), getattr(evidence.metrics, kind)
        if budget is not None and actual is not None and actual > budget:
            message = f"{count(actual, noun)} (> {budget}; {actual - budget:+} from target)"
            detail = lines(*reasons(evidence.measurement))
            yield Finding(kind, Effect.BLOCKS, message, actual, budget, detail, _remedy(kind))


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
            remedy=_remedy("compile_seconds"),
        )


def _remedy(key: str) -> str:
    return f"This budget is set in the spec. If it is too tight, raise `{key}` there."
