"""Boils a measurement down to its figures."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from ..catalog.metrics import METRICS, SERIES
from ..records import Compilation, Count, Measurement, Metrics, Observation, Series, Timing
from ..stats import LOOKS, Estimate, estimate, typical_ratio


def defect(measurement: Measurement) -> str | None:
    """What makes the measurement worthless as evidence, if anything does."""
    pairs = measurement.duel.pairs if measurement.duel else ()
    for timing in measurement.timings + pairs:
        every = (timing, *timing.series.values())
        for seconds in (time for one in every for time in one.reference + one.candidate):
            if not 0 < seconds < math.inf:
                return f"a measured time is {str(seconds).replace('nan', 'NaN')}"
    if measurement.compilation and not math.isfinite(measurement.compilation.seconds):
        return "the measured compile time is NaN"
    return None


def speedup(measurement: Measurement, cases: int) -> Estimate | None:
    return _estimate(measurement, measurement.timings, lambda t: 1 / _typical(t), cases)


def duel_ratio(measurement: Measurement, cases: int, series: str = "") -> Estimate | None:
    """This tree's typical time / the base's: of a whole iteration, or in a further series."""
    pairs = [t for t in _pairs(measurement) if not series or series in t.series]
    return _estimate(measurement, pairs, lambda t: _typical(t.series.get(series, t)), cases)


def total_ratio(measurement: Measurement, cases: int) -> Estimate | None:
    """The same of all iterations together, which shows a stall in a few of them."""

    def total(timing: Timing) -> float:
        return sum(timing.candidate) / sum(timing.reference)

    return _estimate(measurement, _pairs(measurement), total, cases, trim=False)


def latency(
    measurement: Measurement, cases: int, percentile: float | None = None, series: str = ""
) -> Estimate | None:
    """In ms."""

    def milliseconds(timing: Timing) -> float:
        if percentile is None or not timing.singles:
            return 1e3 * statistics.median(timing.series.get(series, timing).candidate)
        nearest_rank = math.ceil(percentile / 100 * len(timing.singles))
        return 1e3 * max(sorted(timing.singles)[nearest_rank - 1], 1e-9)

    timings = [t for t in measurement.timings if not series or series in t.series]
    return _estimate(measurement, timings, milliseconds, cases)


def reference_ms(timings: Sequence[Timing], series: str = "") -> float:
    medians = (statistics.median(t.series.get(series, t).reference) for t in timings)
    return 1e3 * statistics.median(medians)


def counts(side: Observation) -> dict[str, Count]:
    """By metric."""
    compilation, peak = (
        side.compilation or Compilation(0, None),
        side.memory.candidate if side.memory else None,
    )
    fallbacks, captured = compilation.fallbacks, compilation.captured
    found = {
        "graph_breaks": (compilation.graph_breaks, compilation.break_reasons),
        "recompiles": (compilation.recompiles, compilation.failed_guards),
        "fallbacks": (
            None if fallbacks is None else len(fallbacks),
            tuple(f"XLA has no lowering for `{name}`." for name in fallbacks or ()),
        ),
        "dynamo_peak_mem": (None if peak is None else peak / 1e9, ()),
        "flops": (side.flops, ()),
        "captured_operators": (None if captured is None else sum(op.calls for op in captured), ()),
    }
    return {
        k: Count(value, why) for k, (value, why) in found.items() if value is not None
    } | side.counts


def summarise(measurement: Measurement, cases: int) -> Metrics:
    found: dict[str, Any] = dict.fromkeys(metric.name for metric in METRICS)
    found |= {name: count.value for name, count in counts(measurement).items()}
    if (memory := measurement.memory) and memory.reference is not None:
        found["eager_peak_mem"] = memory.reference / 1e9
        if memory.reference and memory.candidate:
            found["compression_ratio"] = memory.reference / memory.candidate
    if error := measurement.discrepancy:
        found |= {f"error_{name}": value for name, value in vars(error).items()}
    if runs := measurement.printed:
        found["scores"] = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    if measurement.compilation and not measurement.compilation.is_warm and not defect(measurement):
        seconds = (measurement.compilation.seconds, *measurement.compile_retries)
        found["compilation_latency"] = min(seconds)
    if (ratio := speedup(measurement, cases)) and (time := latency(measurement, cases)):
        found |= {"speedup": ratio.value, "speedup_low": ratio.low, "speedup_high": ratio.high}
        found |= {"p_value": ratio.p_value, "abs_latency": time.value}
        is_eager = all(timing.reference == timing.candidate for timing in measurement.timings)
        found["eager_latency"] = time.value if is_eager else reference_ms(measurement.timings)
    if measurement.duel and (ratio := duel_ratio(measurement, cases)):
        found |= {"duel_ratio": ratio.value, "duel_low": ratio.low, "duel_high": ratio.high}
        found["base_latency"] = reference_ms(measurement.duel.pairs)
    for metric in SERIES:
        if time := latency(measurement, cases, series=metric.name):
            found[metric.name] = time.value
    if per_token := found["per_token_ms"]:
        found["tokens_per_second"] = 1e3 / per_token * (measurement.batch_size or 1)
    if scores := measurement.quality:
        found |= {"quality": scores.candidate, "eager_quality": scores.reference}
        found["quality_examples"] = scores.examples
    if measurement.duel and measurement.duel.quality:
        found["base_quality"] = measurement.duel.quality.reference
    if measurement.load_seconds:
        found["load_seconds"] = min(measurement.load_seconds)
    if measurement.growth:
        found["memory_growth"] = measurement.growth.bytes_per_call
    return Metrics.of(found)


def _pairs(measurement: Measurement) -> Sequence[Timing]:
    return measurement.duel.pairs if measurement.duel and not measurement.duel.obstacle else ()


def _typical(times: Series) -> float:
    return typical_ratio(times.candidate, times.reference)


def _estimate(
    measurement: Measurement,
    timings: Sequence[Timing],
    figure: Callable[[Timing], float],
    cases: int,
    trim: bool = True,
) -> Estimate | None:
    if len(timings) < LOOKS[0] or measurement.failure or defect(measurement):
        return None
    if len(steady := [timing for timing in timings if not timing.disturbance]) >= LOOKS[0]:
        timings = steady
    return estimate(list(map(figure, timings)), cases, [t.parent for t in timings], trim)
