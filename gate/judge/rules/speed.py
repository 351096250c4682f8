"""Findings about speedup and stored latency. One blocks only when its whole interval does."""

from collections.abc import Iterator

from ...records import Change, Effect, Finding, Kind, Metrics, Standing
from ...stats import Estimate
from ...units import lines, significant
from .. import figures
from ..evidence import Evidence
from .limits import against, against_limit, doubt

# Two runs of the same code on a shared machine differ by 10% as a rule, and sometimes by 1.7x.
_LATENCY_SUSPICION, _LATENCY_NOISE = 1.25, 2.0


def speedup_floor(evidence: Evidence) -> Iterator[Finding]:
    speedup, thresholds = evidence.speedup, evidence.case.thresholds
    if speedup is None or thresholds.speedup is None:
        return
    target = float(f"{thresholds.speedup * thresholds.scale:.12g}")  # 1.3 x 0.95 is 1.235
    remedy = "This minimum is set in the spec. If it is too high, lower `speedup` there."
    yield from against_limit(Kind.SPEEDUP, "", speedup, target, _explain(speedup, evidence), remedy)


def stored_speedup(evidence: Evidence) -> Iterator[Finding]:
    speedup, row = evidence.speedup, evidence.own_row
    if speedup is None or row is None or (stored := row.metrics.speedup) is None:
        return
    low, high = _stored_interval(stored, row.metrics)
    slowdown = evidence.case.thresholds.slowdown
    allowed = evidence.allowed_ratio
    target, bar = stored / allowed, low / allowed
    kind, moved = Kind.BASELINE_SPEEDUP, f"from {stored:.3f}x to {speedup.value:.3f}x"
    blocks = speedup.sure_high < bar
    if speedup.low > high * (1 + slowdown):
        message = f"speedup rose {moved}"
        yield Finding(kind, Effect.IMPROVES, message, speedup.value, stored, acceptable=True)
    elif evidence.duel_overrules:
        if blocks:
            cause = _eager_got_faster(evidence) or "The duel is the judge of this change."
            message = f"speedup fell {moved}. {cause}"
            yield Finding(kind, Effect.INFORMS, message, speedup.value, stored, acceptable=True)
    elif speedup.low < bar or speedup.value < target:
        yield Finding(
            kind,
            Effect.BLOCKS if blocks else Effect.UNDECIDED,
            against(speedup.value, target) + doubt(speedup, blocks),
            speedup.value,
            target,
            detail=lines(
                f"The baseline has {stored:.3f}x ({low:.3f}x to {high:.3f}x), "
                f"and a slowdown of {(allowed - 1) * 100:.3g}% is allowed.",
                evidence.torch_change(row.torch),
                _explain(speedup, evidence),
            ),
            acceptable=blocks,
        )


def latency(evidence: Evidence) -> Iterator[Finding]:
    actual, row = figures.latency(evidence.measurement, evidence.timed_cases), evidence.own_row
    if not actual or not row or not (stored := row.metrics.abs_latency):
        return
    slowdown = evidence.case.thresholds.slowdown
    is_trusted = evidence.case.device.dedicated and not evidence.duel_overrules
    target, ratio = stored * evidence.allowed_ratio, actual.value / stored
    change = f"from {significant(stored)} ms to {significant(actual.value)} ms"
    if is_trusted and actual.high > target:
        detail = f"The baseline has {significant(stored)} ms, which counts on a `dedicated` runner."
        detail = lines(detail, evidence.torch_change(row.torch))
        yield from against_limit(Kind.LATENCY, "latency", actual, target, detail)
    elif ratio > max(_LATENCY_SUSPICION, 1 + slowdown) and not evidence.duel_overrules:
        advice = "" if evidence.measurement.duel else ": `--base` would settle it"
        message = f"latency rose {change}, which is only a suspicion{advice}"
        beyond_noise = ratio > _LATENCY_NOISE
        yield Finding(
            Kind.LATENCY, Effect.INFORMS, message, actual.value, stored, acceptable=beyond_noise
        )
    elif evidence.duel_answer in (Change.SLOWER, Change.UNCHANGED):
        return  # the duel knows better
    elif ratio < 1 / _LATENCY_NOISE or (is_trusted and actual.high * (1 + slowdown) < stored):
        message = f"latency fell {change}" + ", which may be the runner's doing" * (not is_trusted)
        yield Finding(Kind.LATENCY, Effect.IMPROVES, message, actual.value, stored, acceptable=True)


def standing(evidence: Evidence) -> Standing | None:
    """By the sharpest comparison that the case had."""
    if ratio := evidence.duel_ratio:
        return Standing("the base", ratio.value, ratio.low, ratio.high, evidence.allowed_ratio)
    if not (speedup := evidence.speedup):
        return None
    stored, thresholds = evidence.stored.speedup, evidence.case.thresholds
    floor = (thresholds.speedup or 0) * thresholds.scale
    floor = max(floor, (stored or 0) / evidence.allowed_ratio)
    against, usual = ("the baseline", stored) if stored else ("eager", 1)
    ratios = usual / speedup.value, usual / speedup.high, usual / speedup.low
    return Standing(against, *ratios, usual / floor if floor else None)


def _stored_interval(speedup: float, stored: Metrics) -> tuple[float, float]:
    low, high = stored.speedup_low, stored.speedup_high
    if low is None or high is None or not low <= speedup <= high:  # a row edited by hand
        return speedup, speedup
    return low, high


def _explain(speedup: Estimate, evidence: Evidence) -> str:
    figures = evidence.metrics
    return lines(
        f"Eager took {significant(figures.eager_latency or 0)} ms and "
        f"{evidence.case.backend.name} {significant(figures.abs_latency or 0)} ms. "
        f"The speedup's interval is {speedup.low:.3f}x to {speedup.high:.3f}x, "
        f"over {len(evidence.measurement.timings)} processes.",
        _eager_got_faster(evidence),
    )


def _eager_got_faster(evidence: Evidence) -> str:
    """A sentence, if that is why the speedup fell."""
    now, stored, growth = evidence.metrics, evidence.stored, 1 + evidence.case.thresholds.slowdown
    if not (now.abs_latency and now.eager_latency and stored.abs_latency and stored.speedup):
        return ""
    before = stored.abs_latency * stored.speedup
    is_no_slower = (
        evidence.duel_answer in (Change.FASTER, Change.UNCHANGED)
        if evidence.duel_overrules
        else now.abs_latency <= stored.abs_latency * growth
    )
    if not is_no_slower or now.eager_latency * growth >= before:
        return ""
    return (
        f"Only eager got faster, from {significant(before)} ms to "
        f"{significant(now.eager_latency)} ms: {evidence.case.backend.name} is no slower."
    )
