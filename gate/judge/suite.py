"""What only all of a run's cases together can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..records import CaseResult, Effect, FailOn, Finding, Kind, Run, Status, Verdict
from ..stats import Estimate, geometric_mean
from ..units import count
from . import figures, worst_first
from .loosening import enforce
from .rules.limits import against

_NAME = "geomean_speedup"
_MAX_NAMED = 3


def conclude(run: Run) -> Run:
    """With its verdict, and its cases in order. A shard leaves the rest to `merge`."""
    cases, gaps, notes = list(run.cases), list(run.gaps), list(run.notes)
    findings: list[Finding] = []
    speedups = {
        result.id: speedup
        for result in cases
        if not result.is_own_reference
        and (speedup := figures.speedup(result.measurement, run.timed_cases))
    }
    if not run.invocation.shard:
        is_partial = run.invocation.only or any(r.status is Status.UNCHANGED for r in cases)
        if run.geomean_floor and is_partial:
            notes.append(f"`{_NAME}` was not gated, since that takes a run of every case.")
        elif run.geomean_floor and run.complete:
            is_strict = FailOn.INCONCLUSIVE in run.invocation.fail_on
            findings += _geomean(speedups, run.geomean_floor, is_strict)
        if FailOn.LOOSENED in run.invocation.fail_on:
            cases = enforce(cases, run.loosened)
        if _are_all_skipped(cases):
            gaps.append("Every selected case was skipped, so nothing was checked.")
    run = replace(
        run,
        cases=worst_first(cases),
        findings=tuple(findings),
        gaps=tuple(gaps),
        notes=tuple(notes),
        geomean_speedup=geometric_mean(list(speedups.values())).value if speedups else None,
    )
    return replace(run, verdict=verdict_of(run))


def verdict_of(run: Run) -> Verdict:
    verdicts = {result.verdict for result in run.results}
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL
    is_empty = not run.invocation.shard and (not run.cases or _are_all_skipped(run.cases))
    return Verdict.ERROR if run.gaps or is_empty or Verdict.ERROR in verdicts else Verdict.PASS


def _are_all_skipped(cases: Sequence[CaseResult]) -> bool:
    """That a case is unchanged is evidence."""
    return {(r.verdict, r.status is Status.UNCHANGED) for r in cases} == {(Verdict.SKIPPED, False)}


def _geomean(speedups: dict[str, Estimate], floor: float, strict: bool) -> Iterator[Finding]:
    mean = geometric_mean(list(speedups.values())) if speedups else None
    if mean is None:
        message = "no case has a speedup, so this minimum can't be checked"
        yield Finding(Kind.GEOMEAN_SPEEDUP, Effect.MISSING, message)
    elif mean.low < floor:
        ranked = sorted((speedup.value, name) for name, speedup in speedups.items())
        lowest = ", ".join(f"`{name}` {value:.3f}x" for value, name in ranked[:_MAX_NAMED])
        yield Finding(
            Kind.GEOMEAN_SPEEDUP,
            Effect.BLOCKS if mean.sure_high < floor or strict else Effect.UNDECIDED,
            "inconclusive: " * (strict and mean.sure_high >= floor) + against(mean.value, floor),
            mean.value,
            floor,
            detail=f"Its interval is {mean.low:.3f}x to {mean.high:.3f}x, "
            f"over {count(len(speedups), 'case')}. The lowest: {lowest}.",
            remedy=f"This minimum is set in the spec. If it is too high, lower `{_NAME}` there.",
        )
