"""Boils a measurement down to its figures."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from ..catalog.metrics import METRICS
from ..records import Compilation, Count, Measurement, Metrics, Observation, Timing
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
        found["eager_latency"] = _reference_ms(measurement.timings)
    if measurement.duel and (ratio := duel_ratio(measurement, cases)):
        found |= {"duel_ratio": ratio.value, "duel_low": ratio.low, "duel_high": ratio.high}
        found["base_latency"] = _reference_ms(measurement.duel.pairs)
    return Metrics.of(found)


def _estimate(measurement: Measurement, values: Iterable[float], cases: int) -> Estimate | None:
    if measurement.failure or defect(measurement):
        return None
    values = list(values)
    return estimate(values, cases) if len(values) >= LOOKS[0] else None


def _reference_ms(timings: Sequence[Timing]) -> float:
    return 1e3 * statistics.median(statistics.median(t.reference) for t in timings)
