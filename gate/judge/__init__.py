"""Measurements, the baseline and thresholds to findings and verdicts. Pure functions."""

import math
from collections.abc import Iterable, Sequence

from ..records import (
    CaseResult,
    Check,
    Decision,
    Effect,
    Finding,
    Kind,
    Metrics,
    Row,
    Status,
    Verdict,
)
from ..stats import keep_sampling
from . import counts, coverage, known, outputs, speed
from .evidence import Evidence
from .metrics import defect
from .status import status_findings, verdict_by_status

__all__ = [
    "Evidence",
    "decide",
    "judge_case",
    "judge_orphan",
    "judge_run",
    "needs_more_timing",
    "worst_first",
]

_CHECKS = (
    speed.speedup_floor,
    speed.stored_speedup,
    counts.graph_breaks,
    counts.memory,
    speed.latency,
    outputs.stored_outputs,
    outputs.warnings,
    known.now_passing,
    coverage.missing_row,
)
_URGENCY = (
    Verdict.FAIL,
    Verdict.ERROR,
    Verdict.INCONCLUSIVE,
    Verdict.KNOWN,
    Verdict.PASS,
    Verdict.SKIPPED,
)


def judge_case(evidence: Evidence) -> CaseResult:
    case, measurement = evidence.case, evidence.measurement
    findings = list(status_findings(evidence))
    verdict = verdict_by_status(evidence)
    is_sound = not measurement.failure and not defect(measurement)
    if is_sound:
        findings += [finding for check in _CHECKS for finding in check(evidence)]
    if verdict is Verdict.PASS:
        effects = {finding.effect for finding in findings}
        if Effect.BLOCKS in effects:
            verdict = Verdict.FAIL
        elif Effect.UNDECIDED in effects:
            verdict = Verdict.INCONCLUSIVE
    return CaseResult(
        id=case.id,
        name=case.name,
        dev=case.device.name,
        backend=case.backend.name,
        status=measurement.status,
        verdict=verdict,
        metrics=evidence.metrics,
        findings=tuple(sorted(findings, key=_severity, reverse=True)),
        ungated=tuple(coverage.ungated(evidence)) if is_sound else (),
        measurement=measurement,
    )


def judge_orphan(row: Row) -> CaseResult:
    """A baseline row whose case is gone: dropping a model must not be a way to turn green."""
    finding = Finding(
        Kind.ORPHAN,
        Effect.BLOCKS,
        "in the baseline, but no longer in the spec",
        remedy="Put the case back, or accept its removal.",
        acceptable=True,
    )
    dev, backend, _mode, _dtype = ([""] * 4 + row.id.split("/"))[-4:]
    status, verdict = Status.REMOVED, Verdict.FAIL
    return CaseResult(row.id, row.name, dev, backend, status, verdict, Metrics(), (finding,))


def judge_run(results: Sequence[CaseResult], gaps: Sequence[str]) -> tuple[Verdict, list[str]]:
    """The run's verdict, and `gaps` with whatever other evidence the run as a whole lacks."""
    verdicts = {result.verdict for result in results}
    gaps = list(gaps)
    if verdicts == {Verdict.SKIPPED}:
        gaps.append("Every selected case was skipped, so nothing was checked.")
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL, gaps
    return Verdict.ERROR if gaps or not results or Verdict.ERROR in verdicts else Verdict.PASS, gaps


def needs_more_timing(evidence: Evidence) -> bool:
    if Check.PERFORMANCE not in evidence.case.checks or defect(evidence.measurement):
        return False
    is_settled = judge_case(evidence).having(Effect.UNDECIDED) == []
    if evidence.rows is not None and (speedup := speed.measured_speedup(evidence)):
        # This run may become the baseline, where a wide interval would blunt every later run.
        is_settled &= speedup.high <= speedup.value * (1 + evidence.case.thresholds.slowdown)
    return keep_sampling(len(evidence.measurement.timings), is_settled)


def decide(evidence: Evidence) -> Decision:
    """What `accept` does with a case. Moves within noise are kept out, so rows can't drift."""
    result = judge_case(evidence)
    if result.verdict in (Verdict.SKIPPED, Verdict.KNOWN):
        return Decision.IGNORE
    if result.status is not Status.PASS or defect(evidence.measurement):
        return Decision.REFUSE
    if not evidence.own_row:
        return Decision.ADD
    has_moved = any(finding.acceptable for finding in result.findings)
    return Decision.UPDATE if has_moved else Decision.KEEP


def worst_first(results: Iterable[CaseResult]) -> tuple[CaseResult, ...]:
    def rank(result: CaseResult) -> tuple[int, float]:
        worst = max((_severity(f)[1] for f in result.findings if f.blocking), default=0.0)
        return _URGENCY.index(result.verdict), -worst

    return tuple(sorted(results, key=rank))


def _severity(finding: Finding) -> tuple[bool, float]:
    """A wrong result or a crash outranks any distance."""
    if finding.kind in (Kind.STATUS, Kind.ACCURACY, Kind.MEASUREMENT, Kind.STORED_OUTPUTS):
        return finding.blocking, math.inf
    if finding.distance is None:  # from a target of zero, each step counts as 100%
        return finding.blocking, finding.actual or 0.0
    return finding.blocking, abs(finding.distance)
