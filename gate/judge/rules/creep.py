"""Findings about costs that no one call shows: memory that grows, and the time to load."""

from collections.abc import Iterator
from contextlib import suppress

from ...records import Effect, Finding, Kind
from ...units import from_target, significant, size
from ..evidence import Evidence

_FAR_SLOWER = 2.0
_UNNOTICED_SECONDS = 0.02  # added to both sides, so that no ratio of two trifles counts
# Noise only ever adds to a load time, so the shortest of a few is the one that counts.
_LOADS = 5


def memory_growth(evidence: Evidence) -> Iterator[Finding]:
    accepted = max((row.metrics.memory_growth or 0 for row in evidence.rows or ()), default=0)
    if not (growth := evidence.measurement.growth):
        if evidence.stored.memory_growth:
            yield Finding(
                Kind.MEMORY_GROWTH, Effect.IMPROVES, "memory no longer grows", acceptable=True
            )
        return
    message = f"memory grows by {size(growth.bytes_per_call / 1e9)} with every call"
    if growth.bytes_per_call <= 2 * accepted:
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
        since=2,
    )


def load_time(evidence: Evidence) -> Iterator[Finding]:
    duel, own = evidence.measurement.duel, evidence.measurement.load_seconds
    if not duel or duel.obstacle or not duel.load_seconds or not own:
        return
    before, now = min(duel.load_seconds), min(own)
    target = (before + _UNNOTICED_SECONDS) * _FAR_SLOWER - _UNNOTICED_SECONDS
    if now <= target:
        return
    ratio = (now + _UNNOTICED_SECONDS) / (before + _UNNOTICED_SECONDS)
    signature = next((s for s in evidence.accepted if _allows(s, ratio)), f"load:{ratio:.3g}")
    yield Finding(
        Kind.LOAD_TIME,
        Effect.BLOCKS if len(own) >= _LOADS else Effect.UNDECIDED,
        f"loading takes {significant(now)} s, and {significant(before)} s on the base "
        f"(> {significant(target)} s; {from_target(now, target)})",
        now,
        target,
        detail=f"Each is the shortest of {len(own)} loads, without the imports of libraries.",
        acceptable=True,
        signature=signature,
        since=2 if len(own) >= _LOADS else 1,
    )


def _allows(signature: str, ratio: float) -> bool:
    with suppress(ValueError):
        return ratio <= _FAR_SLOWER * float(signature.removeprefix("load:"))
    return False
