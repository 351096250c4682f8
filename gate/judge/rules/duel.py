"""Findings from timing the base and this tree side by side."""

from collections.abc import Iterator

from ...records import Change, Effect, Finding, Kind
from ...stats import Estimate, is_clear, keep_sampling
from ...units import count, from_target, lines, significant
from ..evidence import Evidence
from .why import differences

_MAX_NAMED = 3


def slowdown(evidence: Evidence) -> Iterator[Finding]:
    ratio, duel = evidence.duel_ratio, evidence.measurement.duel
    if not ratio or not duel:
        return
    limit, allowance = 1 + evidence.case.thresholds.slowdown, evidence.allowance
    target = evidence.allowed_ratio
    measured = _explain(evidence, ratio)
    time = f"{ratio.value:.3f}x the base's time"

    def finding(effect: Effect, message: str, detail: str = measured) -> Finding:
        blocks = effect is Effect.BLOCKS
        bound = min(ratio.high, ratio.value * limit) if blocks else None
        return Finding(Kind.DUEL, effect, message, ratio.value, target, detail, "", blocks, bound)

    match evidence.duel_answer:
        case Change.FASTER:
            yield finding(Effect.IMPROVES, f"faster: {time}")
        case Change.SLOWER if allowance and ratio.value <= allowance:
            yield finding(Effect.INFORMS, f"slower, as accepted: {time} (<= {allowance:.2f}x)")
        case Change.SLOWER if not allowance or ratio.low > allowance:
            message = f"{time} (> {target:.2f}x; {from_target(ratio.value, target)})"
            yield finding(Effect.BLOCKS, message, lines(measured, *differences(evidence)))
        case Change.SLOWER | Change.INCONCLUSIVE if ratio.high > target:
            seen = max(limit - 1, ratio.margin)
            message = f"{time}; the smallest slowdown that this run could have seen is {seen:.1%}"
            yield finding(Effect.UNDECIDED, message)


def limits(evidence: Evidence) -> Iterator[Finding]:
    """What the duel could not see. None of it may pass for "no change"."""
    duel = evidence.measurement.duel
    if duel and duel.unseen and not duel.obstacle:
        files = ", ".join(f"`{name}`" for name in duel.unseen[:_MAX_NAMED])
        message = (
            f"the duel could not see what the edit to {files} does, since both sides share one "
            "environment. The stored speedup still counts; `--base-python` would show it all"
        )
        yield Finding(Kind.DUEL, Effect.INFORMS, message)


def is_settled(evidence: Evidence) -> bool:
    ratio = evidence.duel_ratio
    effects = {finding.effect for finding in slowdown(evidence)}
    if not ratio or Effect.UNDECIDED in effects:
        return False
    is_allowed = ratio.high <= (evidence.allowance or 0)
    return is_allowed or is_clear(ratio, evidence.case.thresholds.slowdown)


def needs_another_pair(evidence: Evidence, is_clear: bool) -> bool:
    if not (duel := evidence.measurement.duel) or duel.obstacle:
        return False
    return keep_sampling(len(duel.pairs), is_clear, duel.seconds > evidence.case.timing_budget)


def _explain(evidence: Evidence, ratio: Estimate) -> str:
    duel, base_ms = evidence.measurement.duel, evidence.metrics.base_latency
    assert duel and base_ms
    turns = ", which took turns for lack of memory" if duel.took_turns else ""
    return (
        f"The base took {significant(base_ms)} ms and this change "
        f"{significant(base_ms * ratio.value)} ms. The interval is {ratio.low:.3f}x to "
        f"{ratio.high:.3f}x, over {count(len(duel.pairs), 'pair')} of processes{turns}."
    )
