"""Findings about costs that no single call shows: memory that grows, and the time to load."""

from collections.abc import Iterator

from ...records import GROWTH, Acceptance, Check, Effect, Finding, Kind, Topic
from ...stats import Figure, Interval, Outcome
from ...units import from_target, significant, size
from ..evidence import ModelEvidence
from ..findings import as_accepted, for_outcome

# Both figures are coarse, so only a doubling blocks. A choice.
_FACTOR = 2.0
# Added to both sides' load times, so that no ratio of two trifles counts. Nobody notices 20 ms.
_UNNOTICED_SECONDS = 0.02
_LOADS = 5  # the shortest of so many load times counts. A choice: each is a fresh process


def memory_growth(evidence: ModelEvidence) -> Iterator[Finding]:
    growth = evidence.measurement.growth
    if not growth:
        if evidence.stored.memory_growth:
            message = "memory no longer grows"
            yield Finding(Kind.MEMORY_GROWTH, Effect.IMPROVES, message, acceptable=True)
        return
    message = f"memory grows by {size(growth.bytes_per_call / 1e9)} with every call"
    in_rows = [row.metrics.memory_growth or 0 for row in evidence.rows or ()]
    stored = max([*in_rows, *evidence.accepted_figures(GROWTH)], default=0)
    if Figure(Interval.exact(growth.bytes_per_call), _FACTOR * stored).outcome is Outcome.MET:
        yield Finding(Kind.MEMORY_GROWTH, Effect.INFORMS, f"accepted: {message}")
        return
    yield Finding(
        Kind.MEMORY_GROWTH,
        Effect.BLOCKS,
        message,
        detail=f"It was still growing after {growth.calls:,} calls with the same inputs.",
        remedy="Look for a list, cache or autograd graph that keeps something of each call. "
        "If it stops at some larger size, accept it.",
        acceptable=True,
        acceptance=evidence.acceptance_of(GROWTH, growth.bytes_per_call),
    )


def load_time(evidence: ModelEvidence) -> Iterator[Finding]:
    if Check.PERFORMANCE not in evidence.case.checks:  # then one noisy load is all that there is
        return
    base, times = evidence.measurement.base, evidence.measurement.load_seconds
    if not base or not base.load_seconds or not times:
        return
    before, now = min(base.load_seconds), min(times)
    ratios = [(time + _UNNOTICED_SECONDS) / (before + _UNNOTICED_SECONDS) for time in times]
    accepted = evidence.accepted_amount(Topic.LOAD_TIME)
    figure = Figure(
        Interval.shortest(ratios, _LOADS),
        _FACTOR,
        accepted=None if accepted is None else _FACTOR * accepted,
    )
    if figure.outcome is Outcome.MET:
        return
    target = (before + _UNNOTICED_SECONDS) * _FACTOR - _UNNOTICED_SECONDS
    miss = Finding(
        Kind.LOAD_TIME,
        Effect.BLOCKS,
        f"loading takes {significant(now)} s, and {significant(before)} s on the base "
        f"(> {significant(target)} s; {from_target(now, target)})",
        now,
        target,
        detail=f"Each is the shortest of {len(times)} loads, without the imports of libraries.",
        acceptable=True,
        acceptance=Acceptance(Topic.LOAD_TIME, f"{min(ratios):.3g}"),
    )
    if figure.outcome is Outcome.ACCEPTED:
        yield as_accepted(miss, Acceptance(Topic.LOAD_TIME, f"{accepted:g}"))
    else:
        yield for_outcome(figure.outcome, miss)
