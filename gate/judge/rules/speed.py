"""Findings about the speedup over eager, and about the latency against the baseline's."""

from collections.abc import Iterator

from ...records import Change, Effect, Finding, Kind, Metrics, Standing
from ...stats import Estimate, Figure, Outcome
from ...units import from_target, lines, significant
from .. import estimates
from ..evidence import ModelEvidence
from ..findings import for_outcome, resolution_note

# Two runs of the same code on a shared machine differ by 10% as a rule, and sometimes by 1.7x. So
# a rise past the first of these is worth a mention, and only one past the second is surely real.
_SUSPICIOUS_LATENCY = 1.25
_BEYOND_NOISE = 2.0


def speedup_floor(evidence: ModelEvidence) -> Iterator[Finding]:
    speedup, thresholds = evidence.speedup, evidence.case.thresholds
    if speedup is None or thresholds.speedup is None:
        return
    floor = float(f"{thresholds.speedup * thresholds.scale:.12g}")  # so that 1.3 x 0.95 is 1.235
    outcome = Figure(speedup, floor, higher_is_better=True).outcome
    if outcome is Outcome.MET:
        return
    miss = Finding(
        Kind.SPEEDUP,
        Effect.BLOCKS,
        speedup_against(speedup.value, floor) + resolution_note(outcome, speedup),
        speedup.value,
        floor,
        detail=_explain(speedup, evidence),
        remedy="This minimum is set in the spec. If it is too high, lower `speedup` there.",
    )
    yield for_outcome(outcome, miss)


def stored_speedup(evidence: ModelEvidence) -> Iterator[Finding]:
    speedup, row, stored = evidence.speedup, evidence.own_row, evidence.stored.speedup
    if speedup is None or row is None or stored is None:
        return
    low, high = _stored_interval(stored, row.metrics)
    allowed = evidence.allowed_ratio
    # The stored speedup is noisy too, so a block must also clear the low end of its interval.
    figure = Figure(speedup, stored / allowed, higher_is_better=True, noise_threshold=low / allowed)
    outcome = figure.outcome

    def news(effect: Effect, message: str) -> Finding:
        kind = Kind.BASELINE_SPEEDUP
        return Finding(kind, effect, message, speedup.value, stored, acceptable=True)

    moved = f"from {stored:.3f}x to {speedup.value:.3f}x"
    if speedup.low > high * (1 + evidence.case.thresholds.slowdown):
        yield news(Effect.IMPROVES, f"speedup rose {moved}")
    elif evidence.duel_overrules:
        if outcome is Outcome.MISSED:
            cause = _eager_got_faster(evidence) or "The duel is the judge of this change."
            yield news(Effect.INFORMS, f"speedup fell {moved}. {cause}")
    elif outcome is not Outcome.MET:
        miss = Finding(
            Kind.BASELINE_SPEEDUP,
            Effect.BLOCKS,
            speedup_against(speedup.value, figure.limit) + resolution_note(outcome, speedup),
            speedup.value,
            figure.limit,
            detail=lines(
                f"The baseline has {stored:.3f}x ({low:.3f}x to {high:.3f}x), "
                f"and a slowdown of {(allowed - 1) * 100:.3g}% is allowed.",
                evidence.torch_change(row.torch),
                _explain(speedup, evidence),
            ),
            acceptable=True,
            acceptance=evidence.acceptance_of("speedup", float(significant(speedup.value, 4))),
        )
        yield for_outcome(outcome, miss)


def stored_latency(evidence: ModelEvidence) -> Iterator[Finding]:
    """A stored latency blocks only on a `dedicated` runner. Elsewhere a large move is mentioned."""
    time = estimates.latency(evidence.measurement, evidence.timed_cases)
    row, stored = evidence.own_row, evidence.stored.abs_latency
    if not time or not row or not stored:
        return
    is_trusted = evidence.case.device.dedicated and not evidence.duel_overrules
    target = stored * evidence.allowed_ratio
    outcome = Figure(time, target).outcome
    if not is_trusted or outcome is Outcome.MET:
        yield from _latency_news(evidence, time, stored, is_trusted)
        return
    miss = Finding(
        Kind.LATENCY,
        Effect.BLOCKS,
        f"latency {milliseconds_against(time.value, target)}{resolution_note(outcome, time)}",
        time.value,
        target,
        detail=lines(
            f"The baseline has {significant(stored)} ms, which counts on a `dedicated` runner.",
            evidence.torch_change(row.torch),
        ),
        acceptable=True,
        acceptance=evidence.acceptance_of("abs_latency", float(significant(time.value, 4))),
    )
    yield for_outcome(outcome, miss)


def standing(evidence: ModelEvidence) -> Standing | None:
    """Returns the case's time against the best reference it had: the base, its row or eager."""
    if ratio := evidence.duel_ratio:
        return Standing("the base", ratio.value, ratio.low, ratio.high, evidence.allowed_ratio)
    speedup, stored, thresholds = (
        evidence.speedup,
        evidence.stored.speedup,
        evidence.case.thresholds,
    )
    if not speedup:
        return None
    reference = stored or 1
    floor = max(
        (thresholds.speedup or 0) * thresholds.scale, (stored or 0) / evidence.allowed_ratio
    )
    return Standing(
        against="the baseline" if stored else "eager",
        ratio=reference / speedup.value,
        low=reference / speedup.high,
        high=reference / speedup.low,
        target=reference / floor if floor else None,
    )


def speedup_against(speedup: float, target: float) -> str:
    sign = "<" if speedup < target else ">="
    return f"{speedup:.3f}x ({sign} {target:.2f}x; {from_target(speedup, target)})"


def milliseconds_against(time: float, target: float) -> str:
    sign = ">" if time > target else "<="
    return f"{significant(time)} ms ({sign} {significant(target)} ms; {from_target(time, target)})"


def _latency_news(
    evidence: ModelEvidence, time: Estimate, stored: float, is_trusted: bool
) -> Iterator[Finding]:
    limit, ratio = 1 + evidence.case.thresholds.slowdown, time.value / stored
    moved = f"from {significant(stored)} ms to {significant(time.value)} ms"
    if ratio > max(_SUSPICIOUS_LATENCY, limit) and not evidence.duel_overrules:
        advice = "" if evidence.measurement.duel else ": `--base` would settle it"
        message = f"latency rose {moved}, which is only a suspicion{advice}"
        is_real = ratio > _BEYOND_NOISE
        yield Finding(Kind.LATENCY, Effect.INFORMS, message, time.value, stored, acceptable=is_real)
        return
    if evidence.duel_answer in (Change.SLOWER, Change.UNCHANGED):  # the duel knows better
        return
    if ratio < 1 / _BEYOND_NOISE or (is_trusted and time.high * limit < stored):
        doubt = "" if is_trusted else ", which may be the runner's doing"
        message = f"latency fell {moved}{doubt}"
        yield Finding(Kind.LATENCY, Effect.IMPROVES, message, time.value, stored, acceptable=True)


def _stored_interval(speedup: float, stored: Metrics) -> tuple[float, float]:
    low, high = stored.speedup_low, stored.speedup_high
    if low is None or high is None or not low <= speedup <= high:  # a row edited by hand
        return speedup, speedup
    return low, high


def _explain(speedup: Estimate, evidence: ModelEvidence) -> str:
    metrics = evidence.metrics
    return lines(
        f"Eager took {significant(metrics.eager_latency or 0)} ms and "
        f"{evidence.case.backend.name} {significant(metrics.abs_latency or 0)} ms. "
        f"The speedup's interval is {speedup.low:.3f}x to {speedup.high:.3f}x, "
        f"over {len(evidence.measurement.timings)} processes.",
        _eager_got_faster(evidence),
    )


def _eager_got_faster(evidence: ModelEvidence) -> str:
    """Returns a sentence if the speedup fell only because eager got faster."""
    now, stored = evidence.metrics, evidence.stored
    if not (now.abs_latency and now.eager_latency and stored.abs_latency and stored.speedup):
        return ""
    limit = 1 + evidence.case.thresholds.slowdown
    if evidence.duel_overrules:
        is_no_slower = evidence.duel_answer in (Change.FASTER, Change.UNCHANGED)
    else:
        is_no_slower = now.abs_latency <= stored.abs_latency * limit
    eager_before = stored.abs_latency * stored.speedup
    if not is_no_slower or now.eager_latency * limit >= eager_before:
        return ""
    return (
        f"Only eager got faster, from {significant(eager_before)} ms to "
        f"{significant(now.eager_latency)} ms: {evidence.case.backend.name} is no slower."
    )
