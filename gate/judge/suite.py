"""Concludes a run, with the findings that only all of its cases together can give."""

from collections.abc import Sequence
from dataclasses import replace

from ..records import CaseResult, Effect, FailOn, Finding, Gap, Kind, Run, Status, Verdict
from ..stats import Estimate, Figure, Outcome, geometric_mean
from ..units import count
from . import coverage, estimates
from .cases import worst_first
from .findings import blocking_if_undecided, for_gap, for_outcome, verdict_by
from .loosening import enforce
from .rules.speed import speedup_against

_SLOWEST_SHOWN = 3  # cases beside a mean speedup that is too low: as many as fit a line


def conclude(run: Run) -> Run:
    """Returns the run with its verdict, and with its worst cases first."""
    speedups = _speedups(run)
    if speedups:
        run = replace(run, geomean_speedup=geometric_mean(list(speedups.values())).value)
    if not run.invocation.shard:  # a shard leaves these to `merge`
        run = _gate_geomean(run, speedups)
        run = coverage.with_findings(run)
        if FailOn.LOOSENED in run.invocation.fail_on:
            run = enforce(run)
        if _are_all_skipped(run.cases):
            gap = Gap("Every selected case was skipped, so nothing was checked")
            run = replace(run, gaps=(*run.gaps, gap))
    return replace(run, cases=worst_first(run.cases), verdict=verdict_of(run))


def verdict_of(run: Run) -> Verdict:
    verdicts = {verdict_by(run.findings), *(result.verdict for result in run.cases)}
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL
    checked_nothing = not run.invocation.shard and (not run.cases or _are_all_skipped(run.cases))
    if run.gaps or checked_nothing or Verdict.ERROR in verdicts:
        return Verdict.ERROR
    return Verdict.INCONCLUSIVE if coverage.is_inconclusive(run) else Verdict.PASS


def _are_all_skipped(cases: Sequence[CaseResult]) -> bool:
    """A case that `--changed` showed to be untouched counts as checked, not as skipped."""
    return bool(cases) and all(
        result.verdict is Verdict.SKIPPED and result.status is not Status.UNCHANGED
        for result in cases
    )


def _speedups(run: Run) -> dict[str, Estimate]:
    speedups = {}
    for result in run.cases:
        speedup = estimates.speedup(result.measurement, run.timed_cases)
        if speedup and not result.is_own_reference:
            speedups[result.id] = speedup
    return speedups


def _gate_geomean(run: Run, speedups: dict[str, Estimate]) -> Run:
    if not run.geomean_floor:
        return run
    if run.invocation.only or any(result.status is Status.UNCHANGED for result in run.cases):
        note = "`geomean_speedup` was not gated, since that takes a run of every case."
        return replace(run, notes=(*run.notes, note))
    finding = _geomean_finding(speedups, run.geomean_floor) if run.complete else None
    if finding and FailOn.INCONCLUSIVE in run.invocation.fail_on:
        finding = blocking_if_undecided(finding)
    return replace(run, findings=(finding,)) if finding else run


def _geomean_finding(speedups: dict[str, Estimate], floor: float) -> Finding | None:
    if not speedups:
        gap = Gap("no case has a speedup, so this minimum can't be checked")
        return for_gap(gap, Kind.GEOMEAN_SPEEDUP)
    mean = geometric_mean(list(speedups.values()))
    outcome = Figure(mean, floor, higher_is_better=True).outcome
    if outcome is Outcome.MET:
        return None
    ranked = sorted((speedup.value, name) for name, speedup in speedups.items())
    lowest = ", ".join(f"`{name}` {value:.3f}x" for value, name in ranked[:_SLOWEST_SHOWN])
    miss = Finding(
        Kind.GEOMEAN_SPEEDUP,
        Effect.BLOCKS,
        speedup_against(mean.value, floor),
        mean.value,
        floor,
        detail=f"Its interval is {mean.low:.3f}x to {mean.high:.3f}x, "
        f"over {count(len(speedups), 'case')}. The lowest: {lowest}.",
        remedy="This minimum is set in the spec. If it is too high, lower `geomean_speedup` there.",
    )
    return for_outcome(outcome, miss)
