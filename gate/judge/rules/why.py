"""Finds what differs between a duel's two sides that could explain a slowdown or a higher count."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...catalog.metrics import METRICS, Scale
from ...records import Count, Measurement, Observation, Operator
from ...units import count, flops_text, significant
from ..estimates import counts
from ..evidence import Evidence

_MOST_NAMED = 3  # as many as fit a line
# A profile is of one iteration, so an operator's small gain in it is noise. A choice.
_LEAST_SHARE_OF_SLOWDOWN = 0.2


def new_reasons(measurement: Measurement, metric: str) -> list[str]:
    """Returns a count's reasons that the base lacks, or all of them if none can be told as new.

    A reason reads `file:line: what`. Edits move lines, so one of the base's that is gone accounts
    for one of ours with the same file and text.
    """
    before = _count(measurement.duel, metric).reasons
    now = _count(measurement, metric).reasons
    gained = [reason for reason in now if reason not in before]
    lost = [reason for reason in before if reason not in now]
    surplus = Counter(map(_without_line, gained)) - Counter(map(_without_line, lost))
    return [reason for reason in gained if _without_line(reason) in surplus] or list(now)


def differences(evidence: Evidence) -> Iterator[str]:
    """Yields a sentence for each likely cause of a slowdown."""
    own, base = evidence.measurement, evidence.measurement.duel
    assert base and base.environment
    for metric in METRICS:
        before, now = _count(base, metric.name), _count(own, metric.name)
        has_more = now.value > before.value or len(now.reasons) > len(before.reasons)
        if metric.scale is Scale.EVENTS and has_more:
            for reason in new_reasons(own, metric.name)[:_MOST_NAMED]:
                yield f"New {metric.label}: {reason}"
    if own.environment and own.environment.torch != base.environment.torch:
        yield f"torch went from {base.environment.torch} to {own.environment.torch}."
    if base.flops and own.flops and own.flops != base.flops:
        yield f"Work went from {flops_text(base.flops)} to {flops_text(own.flops)}."
    if gains := _gained_time(evidence):
        yield f"Gained the most time: {', '.join(gains)}."
    if gains := _gained_calls(base.profile, own.profile):
        yield f"Gained the most calls: {', '.join(gains)}."
    if gains := _gained_calls(_captured(base), _captured(own)):
        yield f"More in the captured graph: {', '.join(gains)}."


def _count(side: Observation | None, metric: str) -> Count:
    return counts(side or Observation()).get(metric, Count(0))


def _captured(side: Observation) -> Sequence[Operator]:
    return side.compilation.captured or () if side.compilation else ()


def _without_line(reason: str) -> tuple[str, str]:
    place, _, text = reason.partition(": ")
    file, _, _ = place.rpartition(":")
    return file, text


def _gained_time(evidence: Evidence) -> list[str]:
    """Scales each profile to the duel's times, as the two were not taken side by side."""
    duel, metrics = evidence.measurement.duel, evidence.metrics
    assert duel and metrics.base_latency and metrics.duel_ratio
    base_ms, own_ms = metrics.base_latency, metrics.base_latency * metrics.duel_ratio
    before = {operator.name: operator.share * base_ms for operator in duel.profile}
    gains = {
        operator.name: operator.share * own_ms - before.get(operator.name, 0)
        for operator in evidence.measurement.profile
    }
    phrases = []
    for name in _largest(gains):
        if gains[name] > _LEAST_SHARE_OF_SLOWDOWN * (own_ms - base_ms):
            label = (
                name if " " in name else f"`{name}`"
            )  # "Python and other runtimes" is no operator
            phrases.append(f"{label} +{significant(gains[name], 2)} ms")
    return phrases


def _gained_calls(before: Sequence[Operator], now: Sequence[Operator]) -> list[str]:
    old = {operator.name: operator.calls for operator in before}
    new = {operator.name: operator.calls for operator in now}
    gains = {name: float(calls - old.get(name, 0)) for name, calls in new.items()}
    return [
        f"`{name}` {old.get(name, 0)} to {count(new[name], 'call')}"
        for name in _largest(gains)
        if gains[name] > 0
    ]


def _largest(gains: dict[str, float]) -> list[str]:
    return sorted(gains, key=lambda name: (-gains[name], name))[:_MOST_NAMED]
