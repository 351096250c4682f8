"""Findings that need no clock, so any change is real."""

from collections.abc import Iterator

from ..records import Effect, Finding, Kind
from ..units import count, from_target, size
from .evidence import Evidence

_MAX_REASONS = 5
# The baseline rounds its figures to four digits, and rounding alone must never block.
_ROUNDING = 5e-4


def graph_breaks(evidence: Evidence) -> Iterator[Finding]:
    actual, target = evidence.metrics.graph_breaks, evidence.stored_graph_breaks
    if actual is None or target is None or actual == target:
        return
    is_worse = actual > target
    compilation = evidence.measurement.compilation
    reasons = compilation.break_reasons[:_MAX_REASONS] if compilation and is_worse else ()
    yield Finding(
        Kind.GRAPH_BREAKS,
        Effect.BLOCKS if is_worse else Effect.IMPROVES,
        f"{count(actual, 'graph break')} "
        f"({'>' if is_worse else '<'} {target}; {actual - target:+} from target)",
        actual,
        target,
        detail="\n".join(reasons),
        acceptable=True,
    )


def memory(evidence: Evidence) -> Iterator[Finding]:
    actual, stored = evidence.metrics.dynamo_peak_mem, evidence.stored.dynamo_peak_mem
    if actual is None or stored is None:
        return
    allowed = evidence.case.thresholds.memory
    growth = 1 + max(allowed, _ROUNDING)
    target = stored * growth
    if actual > target:
        distance = f"; {from_target(actual, target)}" if target else ""
        yield Finding(
            Kind.MEMORY,
            Effect.BLOCKS,
            f"peak memory {size(actual)} (> {size(target)}{distance})",
            actual,
            target,
            detail=f"The baseline has {size(stored)}, and {allowed * 100:g}% more is allowed.",
            acceptable=True,
        )
    elif actual * growth < stored:
        message = f"peak memory fell from {size(stored)} to {size(actual)}"
        yield Finding(Kind.MEMORY, Effect.IMPROVES, message, actual, stored, acceptable=True)
