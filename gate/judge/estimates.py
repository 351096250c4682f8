"""Boils a measurement's raw samples down to estimates, counts and the metrics that reports show.

Each `cases` argument is the number of noisy figures in the whole run, which widens the intervals.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from ..catalog.metrics import METRICS, SERIES
from ..records import Count, Measurement, Metrics, Observation, Series, Timing
from ..stats import LOOKS, Estimate, estimate, typical_ratio
from . import same_kernels

_SHORTEST_SECONDS = 1e-9  # stands in for a call that the clock didn't see, as zero has no logarithm


def clock_fault(measurement: Measurement) -> str | None:
    """Returns a sentence if a time is impossible, which makes the measurement worthless."""
    pairs = measurement.duel.pairs if measurement.duel else ()
    for timing in measurement.timings + pairs:
        for series in (timing, *timing.series.values()):
            for seconds in series.reference + series.candidate:
                if not 0 < seconds < math.inf:
                    return f"a measured time is {'NaN' if math.isnan(seconds) else seconds}"
    if measurement.compilation and not math.isfinite(measurement.compilation.seconds):
        return "the measured compile time is NaN"
    return None


def speedup(measurement: Measurement, cases: int) -> Estimate | None:
    """Estimates eager's time / the backend's."""
    return _estimate(measurement, measurement.timings, lambda t: 1 / _typical_ratio(t), cases)


def duel_ratio(measurement: Measurement, cases: int, series: str = "") -> Estimate | None:
    """Estimates this tree's typical time / the base's, of an iteration or of one `series` in it."""
    if not series and (inferred := inferred_ratio(measurement)):
        return inferred
    pairs = _having(series, _pairs(measurement))
    return _estimate(measurement, pairs, lambda t: _typical_ratio(_part(t, series)), cases)


def total_ratio(measurement: Measurement, cases: int) -> Estimate | None:
    """Estimates this tree's total time / the base's, which shows a stall in a few iterations."""

    def total(timing: Timing) -> float:
        return sum(timing.candidate) / sum(timing.reference)

    sampled = _estimate(measurement, _pairs(measurement), total, cases, trim=False)
    return sampled or inferred_ratio(measurement)


def inferred_ratio(measurement: Measurement) -> Estimate | None:
    """Bounds this tree's time / the base's from a single pair, if both run the same kernels."""
    if measurement.failure or clock_fault(measurement):
        return None
    return same_kernels.ratio(measurement)


def latency(
    measurement: Measurement, cases: int, percentile: float | None = None, series: str = ""
) -> Estimate | None:
    """Estimates the candidate's median time in ms, or a percentile of its single iterations."""

    def milliseconds(timing: Timing) -> float:
        if percentile is None or not timing.singles:
            return 1e3 * statistics.median(_part(timing, series).candidate)
        nearest_rank = math.ceil(percentile / 100 * len(timing.singles))
        return 1e3 * max(sorted(timing.singles)[nearest_rank - 1], _SHORTEST_SECONDS)

    return _estimate(measurement, _having(series, measurement.timings), milliseconds, cases)


def reference_ms(timings: Sequence[Timing], series: str = "") -> float:
    """Returns the median time of eager, or in a duel of the base."""
    medians = [statistics.median(_part(timing, series).reference) for timing in timings]
    return 1e3 * statistics.median(medians)


def counts(side: Observation) -> dict[str, Count]:
    """Returns what was counted on one side, by the metric's name."""
    found = {}
    if compilation := side.compilation:
        if compilation.graph_breaks is not None:
            found["graph_breaks"] = Count(compilation.graph_breaks, compilation.break_reasons)
        if compilation.recompiles is not None:
            found["recompiles"] = Count(compilation.recompiles, compilation.failed_guards)
        if compilation.fallbacks is not None:
            reasons = tuple(f"XLA has no lowering for `{name}`." for name in compilation.fallbacks)
            found["fallbacks"] = Count(len(reasons), reasons)
        if compilation.captured is not None:
            found["captured_operators"] = Count(sum(op.calls for op in compilation.captured))
    if side.memory and side.memory.candidate is not None:
        found["dynamo_peak_mem"] = Count(side.memory.candidate / 1e9)
    if side.flops is not None:
        found["flops"] = Count(side.flops)
    return found | side.counts


def summarise(measurement: Measurement, cases: int) -> Metrics:
    found: dict[str, Any] = dict.fromkeys(metric.name for metric in METRICS)
    found |= {name: count.value for name, count in counts(measurement).items()}
    found |= _memory_metrics(measurement)
    found |= _time_metrics(measurement, cases)
    found |= _quality_metrics(measurement)
    if runs := measurement.printed:
        found["scores"] = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    return Metrics.of(found)


def _memory_metrics(measurement: Measurement) -> dict[str, float]:
    found = {}
    memory = measurement.memory
    if memory and memory.reference is not None:
        found["eager_peak_mem"] = memory.reference / 1e9
        if memory.reference and memory.candidate:
            found["compression_ratio"] = memory.reference / memory.candidate
    if measurement.growth:
        found["memory_growth"] = measurement.growth.bytes_per_call
    return found


def _time_metrics(measurement: Measurement, cases: int) -> dict[str, float]:
    found = {}
    compilation = measurement.compilation
    if compilation and not compilation.is_warm and not clock_fault(measurement):
        found["compilation_latency"] = min([compilation.seconds, *measurement.compile_retries])
    if measurement.load_seconds:
        found["load_seconds"] = min(measurement.load_seconds)

    ratio, time = speedup(measurement, cases), latency(measurement, cases)
    if ratio and time:
        found |= {"speedup": ratio.value, "speedup_low": ratio.low, "speedup_high": ratio.high}
        found |= {"p_value": ratio.p_value, "abs_latency": time.value}
        is_eager = all(timing.reference == timing.candidate for timing in measurement.timings)
        found["eager_latency"] = time.value if is_eager else reference_ms(measurement.timings)
    if ratio := duel_ratio(measurement, cases):
        found |= {"duel_ratio": ratio.value, "duel_low": ratio.low, "duel_high": ratio.high}
        found["base_latency"] = reference_ms(_pairs(measurement))
    for metric in SERIES:
        if time := latency(measurement, cases, series=metric.name):
            found[metric.name] = time.value
    if per_token := found.get("per_token_ms"):
        found["tokens_per_second"] = 1e3 / per_token * (measurement.batch_size or 1)
    return found


def _quality_metrics(measurement: Measurement) -> dict[str, float]:
    found: dict[str, float] = {}
    if error := measurement.discrepancy:
        found |= {"error_max": error.max, "error_mean": error.mean, "error_std": error.std}
    if scores := measurement.quality:
        found |= {"quality": scores.candidate, "eager_quality": scores.reference}
        found["quality_examples"] = scores.examples
    if measurement.duel and measurement.duel.quality:
        found["base_quality"] = measurement.duel.quality.reference
    return found


def _pairs(measurement: Measurement) -> Sequence[Timing]:
    return measurement.base.pairs if measurement.base else ()


def _having(series: str, timings: Sequence[Timing]) -> list[Timing]:
    return [timing for timing in timings if not series or series in timing.series]


def _part(timing: Timing, series: str) -> Series:
    """Returns one of a sample's further series, or for no name the times of whole iterations."""
    return timing.series.get(series, timing)


def _typical_ratio(times: Series) -> float:
    return typical_ratio(times.candidate, times.reference)


def _estimate(
    measurement: Measurement,
    timings: Sequence[Timing],
    value_of: Callable[[Timing], float],
    cases: int,
    trim: bool = True,
) -> Estimate | None:
    """Returns None unless there are enough sound samples. Disturbed ones are left out if spare."""
    if len(timings) < LOOKS[0] or measurement.failure or clock_fault(measurement):
        return None
    undisturbed = [timing for timing in timings if not timing.disturbance]
    if len(undisturbed) >= LOOKS[0]:
        timings = undisturbed
    values = [value_of(timing) for timing in timings]
    return estimate(values, cases, [timing.parent for timing in timings], trim)
