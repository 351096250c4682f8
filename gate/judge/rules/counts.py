"""Findings about figures that have no noise, such as graph breaks and peak memory."""

from collections.abc import Iterator
from dataclasses import replace

from ...catalog.metrics import COUNTS, Metric, Scale
from ...records import Effect, Finding, Kind
from ...stats import Figure, Interval, Outcome
from ...units import from_target, lines
from ..evidence import ModelEvidence, Target
from ..findings import budget_remedy
from .why import new_reasons

_MOST_REASONS = 5  # lines under a finding. A choice: `results.json` has them all
_XLA_HINT = "XLA compiles anew when a shape or a branch changes. PT_XLA_DEBUG_LEVEL=1 shows where."
# Half a unit of the fourth digit, to which the baseline rounds memory, and a spreadsheet FLOPs.
_ROUNDING = 5e-4


def findings(evidence: ModelEvidence) -> Iterator[Finding]:
    for metric in COUNTS:
        actual = evidence.metrics.get(metric.name)
        if actual is not None:
            yield from _against_earlier(evidence, metric, actual)
            yield from _against_budget(evidence, metric, actual)


def _against_earlier(evidence: ModelEvidence, metric: Metric, actual: float) -> Iterator[Finding]:
    earlier = _earlier(evidence, metric)
    if earlier is None:
        return
    # The share by which it may grow. With None, it isn't gated, and a change is only shown.
    allowed = 0 if metric.scale is Scale.EVENTS else evidence.case.thresholds.get(metric.change)
    factor = 1 + max(allowed or 0, _ROUNDING if metric.unit else 0)
    has_risen = _exceeds(actual, earlier.value * factor)
    has_fallen = actual * factor < earlier.value
    if has_risen and allowed is not None:
        yield _regression(evidence, metric, actual, earlier, allowed)
    elif has_risen or has_fallen:
        yield Finding(
            metric.kind,
            Effect.INFORMS if allowed is None else Effect.IMPROVES,
            _movement(metric, actual, earlier.value),
            actual,
            earlier.value,
            _upgrade_note(evidence, earlier),
            acceptable=True,
        )


def _against_budget(evidence: ModelEvidence, metric: Metric, actual: float) -> Iterator[Finding]:
    budget, kind = evidence.case.thresholds.get(metric.budget), metric.kind
    if budget is None:
        return
    if kind is Kind.MEMORY:  # its budget is in bytes, and its figure in GB
        budget, kind = budget / 1e9, Kind.MEMORY_BUDGET
    if _exceeds(actual, budget):
        yield Finding(
            kind,
            Effect.BLOCKS,
            _against(metric, actual, budget),
            actual,
            budget,
            detail=lines(*_reasons(evidence, metric)),
            remedy=budget_remedy(metric.budget),
        )


def _exceeds(actual: float, limit: float) -> bool:
    return Figure(Interval.exact(actual), limit).outcome is Outcome.MISSED


def _earlier(evidence: ModelEvidence, metric: Metric) -> Target | None:
    target = evidence.target(metric)
    has_budget = evidence.case.thresholds.recompiles is not None
    if not target and _counts_xla_recompiles(evidence, metric) and not has_budget:
        # Dynamo has a limit of its own. XLA has none, so it needs a target from the first run on.
        return Target(0, "default", torch="")
    return target


def _regression(
    evidence: ModelEvidence, metric: Metric, actual: float, earlier: Target, allowed: float
) -> Finding:
    details = _reasons(evidence, metric)
    if _counts_xla_recompiles(evidence, metric):
        details.append(_XLA_HINT)
    if metric.scale is Scale.AMOUNT:
        details.append(
            f"The {earlier.source} has {metric.spell(earlier.value)}, "
            f"and {allowed * 100:g}% more is allowed."
        )
        details.append(evidence.torch_change(earlier.torch))
    else:
        details.append(_upgrade_note(evidence, earlier))
    target = earlier.value * (1 + allowed)
    message = _against(metric, actual, target)
    finding = Finding(metric.kind, Effect.BLOCKS, message, actual, target, lines(*details))
    return replace(finding, acceptable=True, acceptance=evidence.acceptance_of(metric.name, actual))


def _counts_xla_recompiles(evidence: ModelEvidence, metric: Metric) -> bool:
    return metric.kind is Kind.RECOMPILES and evidence.case.device.name == "xla"


def _reasons(evidence: ModelEvidence, metric: Metric) -> list[str]:
    return new_reasons(evidence.measurement, metric.name)[:_MOST_REASONS]


def _upgrade_note(evidence: ModelEvidence, earlier: Target) -> str:
    upgrade = evidence.torch_change(earlier.torch)
    return f"The target is the {earlier.source}'s. {upgrade}" if upgrade else ""


def _movement(metric: Metric, actual: float, earlier: float) -> str:
    if metric.scale is Scale.EVENTS:
        return _against(metric, actual, earlier)
    verb = "rose" if actual > earlier else "fell"
    return f"{metric.label} {verb} from {metric.spell(earlier)} to {metric.spell(actual)}"


def _against(metric: Metric, actual: float, target: float) -> str:
    if metric.scale is Scale.EVENTS:
        sign = ">" if actual > target else "<"
        return f"{metric.spell(actual)} ({sign} {target:g}; {actual - target:+g} from target)"
    distance = f"; {from_target(actual, target)}" if target else ""
    return f"{metric.label} {metric.spell(actual)} (> {metric.spell(target)}{distance})"
