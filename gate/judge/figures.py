"""Boils a measurement down to its figures."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..records import Compilation, Measurement, Metrics, PeakMemory, Timing
from ..stats import LOOKS, Estimate, estimate, paired_ratio


def defect(measurement: Measurement) -> str | None:
    """What makes the measurement worthless as evidence, if anything does."""
    pairs = measurement.duel.pairs if measurement.duel else ()
    for timing in measurement.timings + pairs:
        for seconds in timing.reference + timing.candidate:
            if not 0 < seconds < math.inf:
                return f"a measured time is {str(seconds).replace('nan', 'NaN')}"
    if measurement.compilation and not math.isfinite(measurement.compilation.seconds):
        return "the measured compile time is NaN"
    return None


def speedup(measurement: Measurement, cases: int) -> Estimate | None:
    ratios = (paired_ratio(t.reference, t.candidate) for t in measurement.timings)
    return _estimate(measurement, ratios, cases)


def duel_ratio(measurement: Measurement, cases: int) -> Estimate | None:
    """This tree's time / the base's."""
    if not measurement.duel or measurement.duel.obstacle:
        return None
    ratios = (paired_ratio(t.candidate, t.reference) for t in measurement.duel.pairs)
    return _estimate(measurement, ratios, cases)


def latency(
    measurement: Measurement, cases: int, percentile: float | None = None
) -> Estimate | None:
    """In ms."""

    def seconds(timing: Timing) -> float:
        if percentile is None or not timing.singles:
            return statistics.median(timing.candidate)
        nearest_rank = math.ceil(percentile / 100 * len(timing.singles))
        return max(sorted(timing.singles)[nearest_rank - 1], 1e-9)

    return _estimate(measurement, (1e3 * seconds(t) for t in measurement.timings), cases)


def counts(
    compilation: Compilation | None, memory: PeakMemory | None, flops: int | None
) -> Metrics:
    metrics = Metrics(flops=flops)
    if memory:
        eager, candidate = memory.reference, memory.candidate
        metrics = replace(
            metrics,
            eager_peak_mem=None if eager is None else eager / 1e9,
            dynamo_peak_mem=None if candidate is None else candidate / 1e9,
            compression_ratio=eager / candidate if eager and candidate else None,
        )
    if compilation:
        captured = compilation.captured
        metrics = replace(
            metrics,
            graph_breaks=compilation.graph_breaks,
            recompiles=compilation.recompiles,
            fallbacks=None if compilation.fallbacks is None else len(compilation.fallbacks),
            captured_operators=None if captured is None else sum(op.calls for op in captured),
        )
    return metrics


def summarise(measurement: Measurement, cases: int) -> Metrics:
    metrics = counts(measurement.compilation, measurement.memory, measurement.flops)
    if error := measurement.discrepancy:
        metrics = replace(metrics, error_max=error.max, error_mean=error.mean, error_std=error.std)
    if runs := measurement.printed:
        scores = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        metrics = replace(metrics, scores=scores)
    if measurement.compilation and not measurement.compilation.is_warm and not defect(measurement):
        seconds = min((measurement.compilation.seconds, *measurement.compile_retries))
        metrics = replace(metrics, compilation_latency=seconds)
    if (ratio := speedup(measurement, cases)) and (time := latency(measurement, cases)):
        metrics = replace(
            metrics,
            speedup=ratio.value,
            speedup_low=ratio.low,
            speedup_high=ratio.high,
            p_value=ratio.p_value,
            abs_latency=time.value,
            eager_latency=_reference_ms(measurement.timings),
        )
    if measurement.duel and (ratio := duel_ratio(measurement, cases)):
        metrics = replace(
            metrics,
            duel_ratio=ratio.value,
            duel_low=ratio.low,
            duel_high=ratio.high,
            base_latency=_reference_ms(measurement.duel.pairs),
        )
    return metrics


def _estimate(measurement: Measurement, values: Iterable[float], cases: int) -> Estimate | None:
    if measurement.failure or defect(measurement):
        return None
    values = list(values)
    return estimate(values, cases) if len(values) >= LOOKS[0] else None


def _reference_ms(timings: Sequence[Timing]) -> float:
    return 1e3 * statistics.median(statistics.median(t.reference) for t in timings)
