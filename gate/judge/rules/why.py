"""What changed between a duel's sides that could explain a slowdown."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...catalog.metrics import METRICS, Scale
from ...records import Count, Measurement, Observation, Operator
from ...units import count, flops_text, significant
from ..evidence import Evidence
from ..figures import counts

_MAX_NAMED = 3
# A profile is one iteration, so an operator's small gain in it is noise.
_LEAST_SHARE_OF_SLOWDOWN = 0.2


def new_reasons(measurement: Measurement, metric: str) -> list[str]:
    before, now = _counts(measurement, metric)
    return _new(before.reasons, now.reasons)


def _counts(measurement: Measurement, metric: str) -> list[Count]:
    sides = (measurement.duel or Observation(), measurement)
    return [counts(side).get(metric, Count(0)) for side in sides]


def differences(evidence: Evidence) -> Iterator[str]:
    measurement = evidence.measurement
    duel = measurement.duel
    assert duel and duel.environment
    for metric in (metric for metric in METRICS if metric.scale is Scale.EVENTS):
        before, now = _counts(measurement, metric.name)
        if now.value > before.value or len(now.reasons) > len(before.reasons):
            reasons = new_reasons(measurement, metric.name)[:_MAX_NAMED]
            yield from (f"New {metric.label}: {text}" for text in reasons)
    if measurement.environment and measurement.environment.torch != duel.environment.torch:
        yield f"torch went from {duel.environment.torch} to {measurement.environment.torch}."
    if duel.flops and measurement.flops and measurement.flops != duel.flops:
        yield f"Work went from {flops_text(duel.flops)} to {flops_text(measurement.flops)}."
    if gains := _gained_time(evidence):
        yield f"Gained the most time: {', '.join(gains)}."
    if gains := _gained_calls(duel.profile, measurement.profile):
        yield f"Gained the most calls: {', '.join(gains)}."
    graphs = (
        (side.compilation and side.compilation.captured) or () for side in (duel, measurement)
    )
    if gains := _gained_calls(*graphs):
        yield f"More in the captured graph: {', '.join(gains)}."


def _new(before: Sequence[str], now: Sequence[str]) -> list[str]:
    """Edits move lines, so an old `file:line: reason` accounts for one with its file and reason."""

    def without_line(text: str) -> tuple[str, str]:
        place, _, reason = text.partition(": ")
        return place.rpartition(":")[0], reason

    fresh = [text for text in now if text not in before]
    moved = Counter(without_line(text) for text in before if text not in now)
    surplus = Counter(map(without_line, fresh)) - moved
    return [text for text in fresh if without_line(text) in surplus] or list(now)


def _gained_time(evidence: Evidence) -> list[str]:
    """The profiles were not taken side by side, so only their shares are used."""
    duel, metrics = evidence.measurement.duel, evidence.metrics
    assert duel and metrics.base_latency and metrics.duel_ratio
    base_ms, head_ms = metrics.base_latency, metrics.base_latency * metrics.duel_ratio
    before = {operator.name: operator.share * base_ms for operator in duel.profile}
    gains = sorted(
        (before.get(operator.name, 0) - operator.share * head_ms, operator.name)
        for operator in evidence.measurement.profile
    )
    return [
        f"{f'`{name}`' if ' ' not in name else name} +{significant(-loss, 2)} ms"
        for loss, name in gains[:_MAX_NAMED]
        if -loss > _LEAST_SHARE_OF_SLOWDOWN * (head_ms - base_ms)
    ]


def _gained_calls(before: Sequence[Operator], now: Sequence[Operator]) -> list[str]:
    earlier = {operator.name: operator.calls for operator in before}
    gains = sorted((earlier.get(op.name, 0) - op.calls, op.name, op.calls) for op in now)
    return [
        f"`{name}` {calls + loss} to {count(calls, 'call')}"
        for loss, name, calls in gains[:_MAX_NAMED]
        if loss < 0
    ]
