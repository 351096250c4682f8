"""Findings from timing the base and this tree side by side."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ...records import Change, Effect, Finding, Kind, Sampling
from ...stats import LARGE, LOOKS, is_clear, keep_sampling
from ...units import count, from_target, lines, significant, some
from ..evidence import Contest, Evidence
from ..figures import reference_ms
from .why import differences

# No process has been seen to be this lucky.
_BEYOND_LUCK = 1.5
# Further processes to fork from are started after these numbers of samples.
_FRESH_STARTS = (19, 60, 90, 135, 200)
_BUDGET_WHEN_RED = 0.05


def slowdown(evidence: Evidence) -> Iterator[Finding]:
    findings = [finding for contest in evidence.duels if (finding := _judge(evidence, contest))]
    effects = [finding.effect for finding in findings]
    for finding in findings:
        is_moot = Effect.BLOCKS in effects or evidence.resized_input
        is_repeat = finding.effect is Effect.UNDECIDED and finding is not max(
            (f for f in findings if f.effect is Effect.UNDECIDED), key=lambda f: f.actual or 0
        )
        if finding.blocking or not (is_moot or is_repeat):
            yield finding


def _judge(evidence: Evidence, contest: Contest) -> Finding | None:
    ratio, limit = contest.ratio, 1 + evidence.case.thresholds.slowdown
    allowance, target = evidence.allowance, evidence.allowed_ratio
    time = f"{ratio.value:.3f}x the base's {contest.label}"
    finding = Finding(
        Kind.DUEL, Effect.INFORMS, "", ratio.value, target, _explain(evidence, contest)
    )
    match contest.answer:
        case Change.FASTER:
            return replace(finding, effect=Effect.IMPROVES, message=f"faster: {time}")
        case Change.SLOWER if allowance and ratio.value <= allowance:
            return replace(finding, message=f"slower, as accepted: {time} (<= {allowance:.2f}x)")
        case Change.SLOWER if not allowance or ratio.sure_low > allowance:
            return replace(
                finding,
                effect=Effect.BLOCKS,
                message=f"{time} (> {target:.2f}x; {from_target(ratio.value, target)})",
                detail=lines(finding.detail, *differences(evidence)),
                acceptable=True,
                allowance=min(ratio.high, ratio.value * limit),
            )
        case Change.SLOWER | Change.INCONCLUSIVE if ratio.high > target:
            seen = max(limit - 1, ratio.sure_high / ratio.value - 1)
            message = f"{time}, and maybe {ratio.high:.3f}x"
            message += f"; the smallest slowdown that this run could have seen is {seen:.1%}"
            if contest is not evidence.duels[0] and not contest.series:
                typical = evidence.duels[0].ratio.value
                message = f"the typical call is {typical:.3f}x, but all calls take {message}"
            is_large = ratio.value > LARGE * (allowance or 1)
            return replace(finding, effect=Effect.UNDECIDED, message=message, since=1 + is_large)
    return None


def limits(evidence: Evidence) -> Iterator[Finding]:
    """What the duel could not see. None of it may pass for "no change"."""
    duel = evidence.measurement.duel
    if duel and duel.unseen and duel.pairs and not duel.obstacle:
        message = (
            f"the duel could not see what the edit to {some(duel.unseen)} does, since both sides"
            " share one environment. The stored speedup still counts; `--base-python` would show"
            " it all"
        )
        yield Finding(Kind.DUEL, Effect.INFORMS, message)
    samples = duel.pairs if duel and duel.pairs else evidence.measurement.timings
    for cause, number in Counter(t.disturbance for t in samples if t.disturbance).items():
        message = f"warning: in {number} of {count(len(samples), 'timing sample')}, {cause}"
        yield Finding(Kind.WARNING, Effect.INFORMS, message)


def is_settled(evidence: Evidence) -> bool:
    def is_decided(contest: Contest) -> bool:
        if contest.ratio.high <= (evidence.allowance or 0):
            return True
        found = _judge(evidence, contest)
        is_undecided = found and found.effect is Effect.UNDECIDED
        return not is_undecided and is_clear(contest.ratio, evidence.case.thresholds.slowdown)

    contests = evidence.duels
    if any(c.answer is Change.SLOWER and is_decided(c) for c in contests):
        return not _rests_on_one_parent(evidence)
    return bool(contests) and all(map(is_decided, contests))


def next_pair(evidence: Evidence, is_clear: bool, is_red: bool = False) -> Sampling | None:
    """A case that `is_red` anyway gets its full duel once that is fixed or accepted."""
    if not (duel := evidence.measurement.duel) or duel.obstacle:
        return None
    is_large = any(contest.ratio.value > LARGE for contest in evidence.duels)
    share = _BUDGET_WHEN_RED if is_red and not is_large else 1
    spent = duel.seconds / (share * evidence.case.timing_budget)
    if not keep_sampling(len(duel.pairs), is_clear, spent, is_large):
        return None
    return Sampling.FRESH_START if _needs_fresh_start(evidence) else Sampling.DUEL


def _needs_fresh_start(evidence: Evidence) -> bool:
    """Forks share a little of their parent's luck, which only other parents can average away."""
    pairs = evidence.measurement.duel.pairs if evidence.measurement.duel else ()
    if not pairs or not pairs[-1].parent or len(pairs) not in LOOKS:
        return False
    return len(pairs) in _FRESH_STARTS or (
        _rests_on_one_parent(evidence) and pairs[0].parent == pairs[-1].parent
    )


def _rests_on_one_parent(evidence: Evidence) -> bool:
    """Whether a block still has to be confirmed from other processes."""
    assert evidence.measurement.duel
    parents = Counter(pair.parent for pair in evidence.measurement.duel.pairs)
    if 0 in parents or sum(size >= LOOKS[0] for size in parents.values()) > 1:
        return False
    blocking = [c.ratio for c in evidence.duels if (f := _judge(evidence, c)) and f.blocking]
    return bool(blocking) and not any(r.is_exact or r.sure_low > _BEYOND_LUCK for r in blocking)


def _explain(evidence: Evidence, contest: Contest) -> str:
    duel, ratio = evidence.measurement.duel, contest.ratio
    assert duel
    base_ms = reference_ms(duel.pairs, contest.series)
    took = (
        f"The base took {significant(base_ms)} ms and this change"
        f" {significant(base_ms * ratio.value)} ms."
    )
    if contest is not evidence.duels[0] and not contest.series:
        took = (
            f"The typical call is {evidence.duels[0].ratio.value:.3f}x the base's, so some calls"
            " stall."
        )
    turns = ", which took turns, as both don't fit at once" if duel.took_turns else ""
    return (
        f"{took} The interval is {ratio.low:.3f}x to {ratio.high:.3f}x, "
        f"over {count(len(duel.pairs), 'pair')} of processes{turns}."
    )
