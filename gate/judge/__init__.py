"""Measurements, the baseline and thresholds to findings and verdicts. Pure functions."""

import math
from collections.abc import Iterable
from dataclasses import replace

from ..records import (
    CaseResult,
    Check,
    Decision,
    Effect,
    FailOn,
    Finding,
    Kind,
    Metrics,
    Row,
    Sampling,
    Status,
    Verdict,
    verdict_by,
)
from ..stats import LOOKS, keep_sampling
from .evidence import Evidence
from .figures import defect
from .rules import budgets, counts, coverage, duel, known, missing, outputs, scripts, speed
from .rules.status import status_findings, verdict_by_status

__all__ = [
    "Evidence",
    "decide",
    "judge_case",
    "judge_orphan",
    "next_sampling",
    "worst_first",
]

# Those that more processes of a case's own can decide.
_TIMED_CHECKS = (speed.speedup_floor, speed.stored_speedup, speed.latency, budgets.latency)
_CHECKS = (
    duel.slowdown,
    *_TIMED_CHECKS,
    counts.findings,
    budgets.compile_time,
    scripts.findings,
    outputs.stored_outputs,
    outputs.warnings,
    known.now_passing,
    duel.limits,
    missing.findings,
    coverage.missing_row,
)
_WRITTEN = (Decision.ADD, Decision.UPDATE)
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
    findings = [_adjust(finding, evidence) for finding in findings]
    if verdict in (Verdict.PASS, Verdict.SKIPPED):
        verdict = verdict_by(findings, verdict)
    return CaseResult(
        id=case.id,
        name=case.name,
        dev=case.device.name,
        backend=case.backend.name,
        status=measurement.status,
        verdict=verdict,
        metrics=evidence.metrics,
        findings=tuple(sorted(findings, key=_severity, reverse=True)),
        duel=evidence.duel_answer,
        standing=speed.standing(evidence),
        is_own_reference=case.is_own_reference,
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
    parts = [""] * 4 + row.id.split("/")
    dev, backend = parts[-2:] if parts[-1] == "script" else parts[-4:-2]
    status, verdict = Status.REMOVED, Verdict.FAIL
    return CaseResult(row.id, row.name, dev, backend, status, verdict, Metrics(), (finding,))


def next_sampling(evidence: Evidence) -> Sampling | None:
    """What a case needs more processes for. The duel is first, as it can make the rest moot."""
    case, measurement = evidence.case, evidence.measurement
    if case.is_script:
        return Sampling.SPEEDUP if scripts.needs_another_run(evidence) else None
    if Check.PERFORMANCE not in case.checks or defect(measurement):
        return None
    if duel.needs_another_pair(evidence, duel.is_settled(evidence)):
        return Sampling.DUEL
    out_of_time = measurement.timing_seconds > case.timing_budget
    if keep_sampling(len(measurement.timings), _is_timed_enough(evidence), out_of_time):
        return Sampling.SPEEDUP
    undecided = (f.effect is Effect.UNDECIDED for f in budgets.compile_time(evidence))
    return Sampling.COMPILE_TIME if any(undecided) else None


def decide(evidence: Evidence) -> Decision:
    """What `accept` does with a case. Moves within noise are kept out, so rows can't drift."""
    result = judge_case(evidence)
    if result.verdict in (Verdict.SKIPPED, Verdict.KNOWN):
        return Decision.IGNORE
    if result.status is not Status.PASS or defect(evidence.measurement):
        return Decision.REFUSE
    if any(not finding.acceptable for finding in result.having(Effect.MISSING)):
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


def _is_timed_enough(evidence: Evidence) -> bool:
    if any(f.effect is Effect.UNDECIDED for check in _TIMED_CHECKS for f in check(evidence)):
        return False
    if not evidence.speedup or evidence.speedup.margin <= evidence.case.thresholds.slowdown:
        return True
    # This run may become a row, where a wide interval would blunt every later run.
    may_be_stored = evidence.rows is not None and decide(evidence) in _WRITTEN
    is_wanted_narrow = may_be_stored and len(evidence.measurement.timings) < LOOKS[2]
    return not (is_wanted_narrow or evidence.feeds_geomean)


def _adjust(finding: Finding, evidence: Evidence) -> Finding:
    """Fits a finding to what was accepted, to the spec's version, and to what the user asked."""
    if finding.signature and evidence.accepts(finding.signature):
        message = f"accepted: {finding.message}"
        return replace(finding, effect=Effect.INFORMS, message=message, remedy="", acceptable=False)
    if finding.blocking and finding.since > evidence.case.version:
        message = (
            f"warning: {finding.message}. This blocks with `version: {finding.since}` in the spec"
        )
        is_acceptable = finding.acceptable and not finding.signature
        return replace(
            finding, effect=Effect.INFORMS, message=message, signature="", acceptable=is_acceptable
        )
    if finding.acceptable and evidence.rows is None:
        remedy = f"{finding.remedy} To accept it, add `baseline: baseline.csv` to the spec."
        return replace(finding, acceptable=False, remedy=remedy.lstrip())
    if finding.effect is Effect.UNDECIDED and evidence.is_strict:
        remedy = (
            "An undecided timing is set to fail. Raise `timing_budget`, or use a quieter runner."
        )
        message = f"inconclusive: {finding.message}"
        return replace(finding, effect=Effect.BLOCKS, message=message, remedy=remedy)
    if FailOn.SKIPPED in evidence.fail_on and verdict_by_status(evidence) is Verdict.SKIPPED:
        remedy = "A skipped case is set to fail. Let it run, or leave it out of the selection."
        return replace(finding, effect=Effect.BLOCKS, remedy=remedy)
    return finding


def _severity(finding: Finding) -> tuple[bool, float]:
    """A wrong result or a crash outranks any distance."""
    if finding.kind in (Kind.STATUS, Kind.ACCURACY, Kind.MEASUREMENT, Kind.STORED_OUTPUTS):
        return finding.blocking, math.inf
    if finding.distance is None:  # from a target of zero, each step counts as 100%
        return finding.blocking, finding.actual or 0.0
    return finding.blocking, abs(finding.distance)
