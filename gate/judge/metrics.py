"""Boils a measurement down to its figures."""

import math
import statistics
from dataclasses import replace

from ..records import Measurement, Metrics, Timing
from ..stats import estimate_ratio, paired_ratio


def defect(measurement: Measurement) -> str | None:
    """What makes the measurement worthless as evidence, if anything does."""
    times = [t for timing in measurement.timings for t in timing.reference + timing.candidate]
    for seconds in times:
        if not 0 < seconds < math.inf:
            return f"a measured time is {str(seconds).replace('nan', 'NaN')}"
    if measurement.compilation and not math.isfinite(measurement.compilation.seconds):
        return "the measured compile time is NaN"
    return None


def summarise(measurement: Measurement) -> Metrics:
    metrics = Metrics()
    if error := measurement.discrepancy:
        metrics = replace(metrics, error_max=error.max, error_mean=error.mean, error_std=error.std)
    if memory := measurement.memory:
        metrics = replace(
            metrics,
            eager_peak_mem=memory.reference / 1e9,
            dynamo_peak_mem=memory.candidate / 1e9,
            compression_ratio=memory.reference / memory.candidate if memory.candidate else None,
        )
    if defect(measurement):
        return metrics
    if compilation := measurement.compilation:
        metrics = replace(
            metrics, compilation_latency=compilation.seconds, graph_breaks=compilation.graph_breaks
        )
    if len(measurement.timings) > 1 and not measurement.failure:
        metrics = _with_times(metrics, measurement.timings)
    return metrics


def _with_times(metrics: Metrics, timings: tuple[Timing, ...]) -> Metrics:
    speedup = estimate_ratio([paired_ratio(t.reference, t.candidate) for t in timings])
    return replace(
        metrics,
        speedup=speedup.value,
        speedup_low=speedup.low,
        speedup_high=speedup.high,
        p_value=speedup.p_value,
        abs_latency=1e3 * statistics.median(statistics.median(t.candidate) for t in timings),
        eager_latency=1e3 * statistics.median(statistics.median(t.reference) for t in timings),
    )
