"""Findings about time. One blocks only when its whole interval is on the wrong side."""

from collections.abc import Iterator
from typing import NamedTuple

from ..records import Effect, Finding, Kind, Metrics
from ..stats import CONFIDENCE
from ..units import from_target, significant
from .evidence import Evidence

# Two runs of the same code on a shared machine differ by 10% as a rule, and sometimes by 1.7x.
_LATENCY_SUSPICION, _LATENCY_NOISE = 1.25, 2.0


class Speedup(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, metrics: Metrics) -> "Speedup | None":
        value, low, high = metrics.speedup, metrics.speedup_low, metrics.speedup_high
        if value is None:
            return None
        if low is None or high is None or not low <= value <= high:  # a row edited by hand
            return cls(value, value, value)
        return cls(value, low, high)

    def against(self, target: float) -> str:
        sign = "<" if self.value < target else ">="
        return f"{self.value:.3f}x ({sign} {target:.2f}x; {from_target(self.value, target)})"


def measured_speedup(evidence: Evidence) -> Speedup | None:
    return None if evidence.case.is_own_reference else Speedup.of(evidence.metrics)


def speedup_floor(evidence: Evidence) -> Iterator[Finding]:
    speedup, thresholds = measured_speedup(evidence), evidence.case.thresholds
    if speedup is None or thresholds.speedup is None:
        return
    target = float(f"{thresholds.speedup * thresholds.scale:.12g}")  # 1.3 x 0.95 is 1.235
    if speedup.low < target:
        yield Finding(
            Kind.SPEEDUP,
            Effect.BLOCKS if speedup.high < target else Effect.UNDECIDED,
            speedup.against(target),
            speedup.value,
            target,
            detail=_explain(speedup, evidence),
            remedy="This floor is set in the spec. If it is too high, lower `speedup` there.",
        )


def stored_speedup(evidence: Evidence) -> Iterator[Finding]:
    speedup, stored = measured_speedup(evidence), Speedup.of(evidence.stored)
    if speedup is None or stored is None:
        return
    slowdown = evidence.case.thresholds.slowdown
    target, bar = stored.value / (1 + slowdown), stored.low / (1 + slowdown)
    if speedup.low > stored.high * (1 + slowdown):
        message = f"speedup rose from {stored.value:.3f}x to {speedup.value:.3f}x"
        kind, effect = Kind.BASELINE_SPEEDUP, Effect.IMPROVES
        yield Finding(kind, effect, message, speedup.value, stored.value, acceptable=True)
    elif speedup.low < bar or speedup.value < target:
        blocks = speedup.high < bar
        yield Finding(
            Kind.BASELINE_SPEEDUP,
            Effect.BLOCKS if blocks else Effect.UNDECIDED,
            speedup.against(target),
            speedup.value,
            target,
            detail=f"The baseline has {stored.value:.3f}x ({stored.low:.3f}x to "
            f"{stored.high:.3f}x), and a slowdown of {slowdown * 100:g}% is allowed.\n"
            + _explain(speedup, evidence),
            acceptable=blocks,
        )


def latency(evidence: Evidence) -> Iterator[Finding]:
    actual, stored = evidence.metrics.abs_latency, evidence.stored.abs_latency
    if not actual or not stored:
        return
    ratio = actual / stored
    change = f"from {significant(stored)} ms to {significant(actual)} ms"
    if ratio > max(_LATENCY_SUSPICION, 1 + evidence.case.thresholds.slowdown):
        message = f"latency rose {change}, which is only a suspicion: runners vary"
        beyond_noise = ratio > _LATENCY_NOISE
        yield Finding(
            Kind.LATENCY, Effect.INFORMS, message, actual, stored, acceptable=beyond_noise
        )
    elif ratio < 1 / _LATENCY_NOISE:
        message = f"latency fell {change}"
        yield Finding(Kind.LATENCY, Effect.IMPROVES, message, actual, stored, acceptable=True)


def _explain(speedup: Speedup, evidence: Evidence) -> str:
    metrics = evidence.metrics
    return (
        f"Eager took {significant(metrics.eager_latency or 0)} ms and "
        f"{evidence.case.backend.name} {significant(metrics.abs_latency or 0)} ms. "
        f"The speedup's {CONFIDENCE:.0%} interval is {speedup.low:.3f}x to {speedup.high:.3f}x, "
        f"over {len(evidence.measurement.timings)} processes."
    )
