"""Findings from a duel, which times the base and this tree in turns, and when to end it.

A duel's sample is a pair of processes, one for each commit. Pairs are forked from warm parent
processes, and share a little of their parents' luck, so a block is confirmed from other parents.
"""

from collections import Counter
from collections.abc import Iterator

from ...records import Acceptance, Change, Duel, Effect, Finding, Kind, Sampling, Topic
from ...stats import LARGE, LOOKS, Figure, Outcome, is_clear, keep_sampling
from ...units import count, from_target, lines, rounded_up, significant
from ..estimates import inferred_ratio, reference_ms
from ..evidence import Contest, ModelEvidence
from ..findings import for_outcome
from .why import differences

# No parent process has been seen to be this lucky, so such a slowdown needs no confirming.
_BEYOND_LUCK = 1.5
# A long duel gets new parents at these looks. A choice: each costs a load and a warm-up.
_FRESH_STARTS = (19, 60, 90, 135, 200)
# The share of its budget for a case that is red anyway. A choice: enough for a rough figure.
_BUDGET_WHEN_RED = 0.05


def slowdown(evidence: ModelEvidence) -> Iterator[Finding]:
    """Yields each time that is too slow. Failing that, the news, and the worst undecided time."""
    blocking, news, undecided = [], [], []
    for contest in evidence.contests:
        outcome = _outcome(evidence, contest)
        if outcome is Outcome.MISSED:
            blocking.append(_slower(evidence, contest))
        elif outcome.is_undecided:
            undecided.append(_undecided(evidence, contest, outcome))
        elif outcome is Outcome.ACCEPTED:
            news.append(_slower_as_accepted(evidence, contest))
        elif contest.answer is Change.FASTER:
            news.append(_finding(evidence, contest, Effect.IMPROVES, f"faster: {_time(contest)}"))
    if blocking or evidence.resized_input:  # with other inputs, only a sure slowdown says anything
        yield from blocking
        return
    yield from news
    if undecided:
        yield max(undecided, key=lambda finding: finding.actual or 0)


def caveats(evidence: ModelEvidence) -> Iterator[Finding]:
    """Yields what was inferred and not timed, and what disturbed the timing."""
    duel = evidence.measurement.duel
    if evidence.duel_answer is Change.UNCHANGED and inferred_ratio(evidence.measurement):
        yield _inferred(evidence)
    samples = duel.pairs if duel and duel.pairs else evidence.measurement.timings
    disturbances = Counter(sample.disturbance for sample in samples if sample.disturbance)
    for cause, number in disturbances.items():
        message = f"warning: in {number} of {count(len(samples), 'timing sample')}, {cause}"
        yield Finding(Kind.WARNING, Effect.INFORMS, message)


def is_settled(evidence: ModelEvidence) -> bool:
    """Whether further pairs could no longer change the duel's answer."""
    contests = evidence.contests
    if any(c.answer is Change.SLOWER and _is_decided(evidence, c) for c in contests):
        return not _needs_confirming(evidence)
    return bool(contests) and all(_is_decided(evidence, contest) for contest in contests)


def next_pair(evidence: ModelEvidence, is_clear: bool, is_red: bool = False) -> Sampling | None:
    """Returns the next kind of pair to time, if any.

    A case that `is_red` for its results gets its full duel once those are fixed or accepted.
    """
    base = evidence.measurement.base
    if not base or (is_clear and inferred_ratio(evidence.measurement)):
        return None
    is_large = any(contest.ratio.value > LARGE for contest in evidence.contests)
    budget = evidence.case.timing_budget
    if is_red and not is_large:
        budget *= _BUDGET_WHEN_RED
    if not keep_sampling(len(base.pairs), is_clear, base.seconds / budget, is_large):
        return None
    return Sampling.FRESH_START if _needs_new_parents(evidence, base) else Sampling.DUEL


def _outcome(evidence: ModelEvidence, contest: Contest) -> Outcome:
    limit = 1 + evidence.case.thresholds.slowdown
    accepted = evidence.accepted_amount(Topic.SLOWDOWN)
    figure = Figure(
        contest.ratio,
        limit,
        noise_threshold=limit if contest.is_total else 1,
        accepted=accepted,
        too_large=LARGE * (accepted or 1),
    )
    return figure.outcome


def _is_decided(evidence: ModelEvidence, contest: Contest) -> bool:
    accepted = evidence.accepted_amount(Topic.SLOWDOWN)
    if accepted and contest.ratio.high <= accepted:
        return True
    if _outcome(evidence, contest).is_undecided:
        return False
    return is_clear(contest.ratio, evidence.case.thresholds.slowdown)


def _needs_new_parents(evidence: ModelEvidence, base: Duel) -> bool:
    pairs = base.pairs
    if len(pairs) not in LOOKS or not pairs[-1].parent:  # fresh processes have no parent
        return False
    has_first_parents = pairs[0].parent == pairs[-1].parent
    return len(pairs) in _FRESH_STARTS or (has_first_parents and _needs_confirming(evidence))


def _needs_confirming(evidence: ModelEvidence) -> bool:
    """Whether a block rests on the forks of one pair of parents, whose luck could explain it."""
    assert evidence.measurement.duel
    pairs_per_parent = Counter(pair.parent for pair in evidence.measurement.duel.pairs)
    has_fresh_processes = 0 in pairs_per_parent
    well_sampled_parents = sum(pairs >= LOOKS[0] for pairs in pairs_per_parent.values())
    if has_fresh_processes or well_sampled_parents > 1:
        return False
    missed = [c.ratio for c in evidence.contests if _outcome(evidence, c) is Outcome.MISSED]
    is_beyond_doubt = any(ratio.is_exact or ratio.sure_low > _BEYOND_LUCK for ratio in missed)
    return bool(missed) and not is_beyond_doubt


def _slower(evidence: ModelEvidence, contest: Contest) -> Finding:
    ratio, target = contest.ratio, evidence.allowed_ratio
    # The next run's estimate will differ from this one, so accepting leaves it some room.
    allowance = min(ratio.high, ratio.value * (1 + evidence.case.thresholds.slowdown))
    return Finding(
        Kind.DUEL,
        Effect.BLOCKS,
        f"{_time(contest)} (> {target:.2f}x; {from_target(ratio.value, target)})",
        ratio.value,
        target,
        lines(_detail(evidence, contest), *differences(evidence)),
        acceptable=True,
        acceptance=Acceptance(Topic.SLOWDOWN, rounded_up(allowance)),
    )


def _inferred(evidence: ModelEvidence) -> Finding:
    base, kernels, ratio = (
        evidence.measurement.base,
        evidence.measurement.kernels,
        evidence.duel_ratio,
    )
    assert base and kernels and ratio
    base_ms = reference_ms(base.pairs)
    message = (
        f"timed for one call, at {ratio.value:.3f}x the base's {significant(base_ms / 1e3)} s. "
        f"The bound of {ratio.high:.3f}x is inferred: both sides run the same "
        f"{count(kernels.calls, 'kernel')} on the same values, "
        f"and all else takes {significant(1e3 * kernels.other_seconds, 2)} ms"
    )
    return Finding(Kind.DUEL, Effect.INFORMS, message)


def _slower_as_accepted(evidence: ModelEvidence, contest: Contest) -> Finding:
    message = f"slower, as accepted: {_time(contest)} (<= {evidence.allowed_ratio:.2f}x)"
    return _finding(evidence, contest, Effect.INFORMS, message)


def _undecided(evidence: ModelEvidence, contest: Contest, outcome: Outcome) -> Finding:
    ratio = contest.ratio
    resolution = max(evidence.case.thresholds.slowdown, ratio.sure_high / ratio.value - 1)
    message = (
        f"{_time(contest)}, and maybe {ratio.high:.3f}x; "
        f"the smallest slowdown that this run could have seen is {resolution:.1%}"
    )
    if contest.is_total:
        typical = evidence.contests[0].ratio.value
        message = f"the typical call is {typical:.3f}x, but all calls take {message}"
    miss = _finding(evidence, contest, Effect.BLOCKS, message)
    return for_outcome(outcome, miss, evidence.is_strict)


def _finding(evidence: ModelEvidence, contest: Contest, effect: Effect, message: str) -> Finding:
    detail = _detail(evidence, contest)
    return Finding(Kind.DUEL, effect, message, contest.ratio.value, evidence.allowed_ratio, detail)


def _time(contest: Contest) -> str:
    return f"{contest.ratio.value:.3f}x the base's {contest.label}"


def _detail(evidence: ModelEvidence, contest: Contest) -> str:
    duel, ratio = evidence.measurement.duel, contest.ratio
    assert duel
    if contest.is_total:
        typical = evidence.contests[0].ratio.value
        times = f"The typical call is {typical:.3f}x the base's, so some calls stall."
    else:
        base_ms = reference_ms(duel.pairs, contest.series)
        own_ms = base_ms * ratio.value
        times = f"The base took {significant(base_ms)} ms and this change {significant(own_ms)} ms."
    turns = ", which took turns, as both don't fit at once" if duel.took_turns else ""
    return (
        f"{times} The interval is {ratio.low:.3f}x to {ratio.high:.3f}x, "
        f"over {count(len(duel.pairs), 'pair')} of processes{turns}."
    )
