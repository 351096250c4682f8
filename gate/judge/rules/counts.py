"""Findings that need no clock, so any change is real."""

from collections.abc import Callable, Iterator, Sequence

from ...records import Effect, Finding, Kind
from ...units import count, flops_text, from_target, lines, size
from ..evidence import Evidence, Target
from .why import fallen_back, new_breaks, new_guards

_MAX_REASONS = 5
_XLA_HINT = "XLA compiles anew when a shape or a branch changes. PT_XLA_DEBUG_LEVEL=1 shows where."
# The baseline rounds memory to four digits, and a spreadsheet rounds FLOPs. Neither may block.
_ROUNDING = 5e-4


def graph_breaks(evidence: Evidence) -> Iterator[Finding]:
    return _events(evidence, Kind.GRAPH_BREAKS, "graph break", new_breaks(evidence.measurement))


def recompiles(evidence: Evidence) -> Iterator[Finding]:
    reasons = new_guards(evidence.measurement)
    if evidence.case.device.name != "xla":
        return _events(evidence, Kind.RECOMPILES, "recompile", reasons)
    # Dynamo has a limit of its own. XLA has none, so it needs a target from the first run on.
    unless_known = 0 if evidence.case.thresholds.recompiles is None else None
    return _events(evidence, Kind.RECOMPILES, "recompile", [*reasons, _XLA_HINT], unless_known)


def fallbacks(evidence: Evidence) -> Iterator[Finding]:
    return _events(evidence, Kind.FALLBACKS, "CPU fallback", fallen_back(evidence.measurement))


def memory(evidence: Evidence) -> Iterator[Finding]:
    allowed = evidence.case.thresholds.memory
    return _growth(evidence, Kind.MEMORY, "dynamo_peak_mem", "peak memory", size, allowed)


def flops(evidence: Evidence) -> Iterator[Finding]:
    allowed = evidence.case.thresholds.flops
    return _growth(evidence, Kind.FLOPS, "flops", "work", flops_text, allowed)


def operators(evidence: Evidence) -> Iterator[Finding]:
    allowed, label = evidence.case.thresholds.operators, "captured operators"
    return _growth(evidence, Kind.OPERATORS, "captured_operators", label, "{:g}".format, allowed)


def _events(
    evidence: Evidence,
    kind: Kind,
    noun: str,
    reasons: Sequence[str],
    unless_known: int | None = None,
) -> Iterator[Finding]:
    """For counts in which one more is too many."""
    actual, earlier = getattr(evidence.metrics, kind), evidence.target(kind)
    if earlier is None and unless_known is not None:
        earlier = Target(unless_known, "default", "")
    if actual is None or earlier is None or actual == earlier.value:
        return
    target = int(earlier.value)
    is_worse = actual > target
    yield Finding(
        kind,
        Effect.BLOCKS if is_worse else Effect.IMPROVES,
        f"{count(actual, noun)} "
        f"({'>' if is_worse else '<'} {target}; {actual - target:+} from target)",
        actual,
        target,
        detail=lines(*reasons[:_MAX_REASONS] * is_worse, _upgrade(evidence, earlier)),
        acceptable=True,
    )


def _growth(
    evidence: Evidence,
    kind: Kind,
    metric: str,
    label: str,
    spell: Callable[[float], str],
    allowed: float | None,
) -> Iterator[Finding]:
    """Without a threshold, a change is only mentioned."""
    actual, earlier = getattr(evidence.metrics, metric), evidence.target(metric)
    if actual is None or earlier is None:
        return
    growth = 1 + max(allowed or 0, 0 if kind is Kind.OPERATORS else _ROUNDING)
    target = earlier.value * (1 + (allowed or 0))
    moved = f"from {spell(earlier.value)} to {spell(actual)}"
    if actual > earlier.value * growth and allowed is not None:
        distance = f"; {from_target(actual, target)}" if target else ""
        yield Finding(
            kind,
            Effect.BLOCKS,
            f"{label} {spell(actual)} (> {spell(target)}{distance})",
            actual,
            target,
            detail=lines(
                f"The {earlier.source} has {spell(earlier.value)}, "
                f"and {allowed * 100:g}% more is allowed.",
                evidence.torch_change(earlier.torch),
            ),
            acceptable=True,
        )
    elif actual > earlier.value * growth or actual * growth < earlier.value:
        effect = Effect.INFORMS if allowed is None else Effect.IMPROVES
        message = f"{label} {'rose' if actual > target else 'fell'} {moved}"
        detail = _upgrade(evidence, earlier)
        yield Finding(kind, effect, message, actual, earlier.value, detail, acceptable=True)


def _upgrade(evidence: Evidence, earlier: Target) -> str:
    change = evidence.torch_change(earlier.torch)
    return change and f"The target is the {earlier.source}'s. {change}"
