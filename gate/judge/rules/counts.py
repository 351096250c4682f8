"""Findings that need no clock, so any change is real."""

from collections.abc import Iterator

from ...catalog.metrics import COUNTS, Metric, Scale
from ...records import Effect, Finding, Kind
from ...units import from_target, lines
from ..evidence import Evidence, Target
from .why import new_reasons

_MAX_REASONS = 5
_XLA_HINT = "XLA compiles anew when a shape or a branch changes. PT_XLA_DEBUG_LEVEL=1 shows where."
# The baseline rounds memory to four digits, and a spreadsheet rounds FLOPs. Neither may block.
_ROUNDING = 5e-4


def findings(evidence: Evidence) -> Iterator[Finding]:
    for metric in COUNTS:
        if (actual := evidence.metrics.get(metric.name)) is not None:
            yield from _against_earlier(evidence, metric, actual)
            yield from _against_budget(evidence, metric, actual)


def _against_earlier(evidence: Evidence, metric: Metric, actual: float) -> Iterator[Finding]:
    earlier, thresholds = evidence.target(metric), evidence.case.thresholds
    reasons = new_reasons(evidence.measurement, metric.name)[:_MAX_REASONS]
    if metric.kind is Kind.RECOMPILES and evidence.case.device.name == "xla":
        # Dynamo has a limit of its own. XLA has none, so it needs a target from the first run on.
        earlier = earlier or (Target(0, "default", "") if thresholds.recompiles is None else None)
        reasons.append(_XLA_HINT)
    if earlier is None:
        return
    allowed = 0 if metric.scale is Scale.EVENTS else thresholds.get(metric.change)
    growth = 1 + max(allowed or 0, _ROUNDING if metric.unit else 0)
    target = earlier.value * (1 + (allowed or 0))
    upgrade = evidence.torch_change(earlier.torch)
    detail = upgrade and f"The target is the {earlier.source}'s. {upgrade}"
    if actual > earlier.value * growth and allowed is not None:
        effect, message = Effect.BLOCKS, _against(metric, actual, target)
        if metric.scale is Scale.AMOUNT:
            room = f"and {allowed * 100:g}% more is allowed."
            detail = lines(
                f"The {earlier.source} has {metric.spell(earlier.value)}, {room}", upgrade
            )
        detail = lines(*reasons, detail)
    elif actual > earlier.value * growth or actual * growth < earlier.value:
        effect, target = Effect.INFORMS if allowed is None else Effect.IMPROVES, earlier.value
        moved = f"from {metric.spell(target)} to {metric.spell(actual)}"
        message = f"{metric.label} {'rose' if actual > target else 'fell'} {moved}"
        message = _against(metric, actual, target) if metric.scale is Scale.EVENTS else message
    else:
        return
    since = metric.since if effect is Effect.BLOCKS else 1
    yield Finding(
        metric.kind, effect, message, actual, target, detail, acceptable=True, since=since
    )


def _against_budget(evidence: Evidence, metric: Metric, actual: float) -> Iterator[Finding]:
    if (budget := evidence.case.thresholds.get(metric.budget)) is None:
        return
    if actual > (target := budget / 1e9 if metric.kind is Kind.MEMORY else budget):
        yield Finding(
            Kind.MEMORY_BUDGET if metric.kind is Kind.MEMORY else metric.kind,
            Effect.BLOCKS,
            _against(metric, actual, target),
            actual,
            target,
            detail=lines(*new_reasons(evidence.measurement, metric.name)[:_MAX_REASONS]),
            remedy=budget_remedy(metric.budget),
        )


def budget_remedy(key: str) -> str:
    return f"This budget is set in the spec. If it is too tight, raise `{key}` there."


def _against(metric: Metric, actual: float, target: float) -> str:
    if metric.scale is Scale.EVENTS:
        sign = ">" if actual > target else "<"
        return f"{metric.spell(actual)} ({sign} {target:g}; {actual - target:+g} from target)"
    distance = f"; {from_target(actual, target)}" if target else ""
    return f"{metric.label} {metric.spell(actual)} (> {metric.spell(target)}{distance})"
