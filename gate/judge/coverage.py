"""Judges whether enough of a change ran while results were being compared with the base's."""

from collections.abc import Sequence
from dataclasses import replace

from ..records import Coverage, Effect, FailOn, Finding, Kind, Run

_REMEDY = "Add a sample, model or test that runs those lines, and that the base can run too."


def with_findings(run: Run) -> Run:
    """Returns a whole run with a finding if too little of the change ran."""
    finding = _finding(run) if run.is_coverage_known else None
    if not finding:
        return run
    if finding.effect is Effect.UNDECIDED and FailOn.INCONCLUSIVE in run.invocation.fail_on:
        remedy = f"An inconclusive run is set to fail. {finding.remedy}"
        finding = replace(finding, effect=Effect.BLOCKS, remedy=remedy)
    return replace(run, findings=(*run.findings, finding))


def is_inconclusive(run: Run) -> bool:
    return any(f.kind is Kind.COVERAGE and f.effect is Effect.UNDECIDED for f in run.findings)


def joined(parts: Sequence[Coverage | None]) -> Coverage | None:
    """Returns the coverage of several shards together: what all of them missed is missed."""
    known = [part for part in parts if part]
    if not known:
        return None
    missed = {
        name: set(lines).intersection(*(part.missed.get(name, ()) for part in known))
        for name, lines in known[0].missed.items()
    }
    return Coverage.of(known[0].changed, missed)


def _finding(run: Run) -> Finding | None:
    coverage, floor = run.coverage, run.coverage_floor
    assert coverage
    if floor and coverage.changed and coverage.ran / coverage.changed < floor:
        return _below_floor(coverage, floor, is_partial=bool(run.invocation.only))
    if run.is_unchecked:
        message = f"not checked: {coverage}"
        if not coverage.changed:
            message = "not checked: the change only removes code, at places that did not run"
        return Finding(Kind.COVERAGE, Effect.UNDECIDED, message, remedy=_REMEDY)
    return None


def _below_floor(coverage: Coverage, floor: float, *, is_partial: bool) -> Finding:
    share = coverage.ran / coverage.changed
    percent = 100 * coverage.ran // coverage.changed  # rounded down, so it never reads as enough
    message = f"{coverage} ({percent}% < {100 * floor:g}%)"
    if is_partial:
        remedy = "The cases that were not selected may run the rest. Run them all."
        return Finding(Kind.COVERAGE, Effect.UNDECIDED, message, share, floor, remedy=remedy)
    remedy = f"{_REMEDY} If the minimum is too high, lower `coverage` under `thresholds`."
    return Finding(Kind.COVERAGE, Effect.BLOCKS, message, share, floor, remedy=remedy)
