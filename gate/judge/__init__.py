"""Measurements, the baseline and thresholds to findings and verdicts. Pure functions."""

import math
from collections.abc import Iterable
from dataclasses import replace

from ..records import (
    CaseResult,
    Check,
    Decision,
    Demand,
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
from .rules import (
    budgets,
    counts,
    coverage,
    creep,
    duel,
    known,
    missing,
    outputs,
    quality,
    results,
    scripts,
    speed,
)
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
    results.findings,
    quality.findings,
    duel.slowdown,
    *_TIMED_CHECKS,
    counts.findings,
    budgets.compile_time,
    creep.memory_growth,
    creep.load_time,
    scripts.findings,
    outputs.stored_outputs,
    outputs.warnings,
    known.now_passing,
    duel.limits,
    missing.findings,
    coverage.missing_row,
)
_USEFUL_MARGIN = 0.08  # of a speedup, where no target asks for less
_WRITTEN = (Decision.ADD, Decision.UPDATE)
_WRONG = (
    Kind.STATUS,
    Kind.ACCURACY,
    Kind.MEASUREMENT,
    Kind.STORED_OUTPUTS,
    Kind.RESULTS,
    Kind.CONTRACT,
    Kind.QUALITY,
)
_TIMES = (Kind.DUEL, Kind.SPEEDUP, Kind.BASELINE_SPEEDUP, Kind.LATENCY, Kind.LATENCY_BUDGET)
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
    if results.have_changed(evidence):  # a broken model is often a faster one
        findings = [finding for finding in findings if finding.effect is not Effect.IMPROVES]
    if any(finding.blocking and finding.kind in _TIMES for finding in findings):
        findings = [f for f in findings if f.effect is not Effect.IMPROVES or f.kind not in _TIMES]
    findings = [_adjust(finding, evidence) for finding in findings]
    change = measurement.duel.results if measurement.duel and is_sound else None
    if verdict in (Verdict.PASS, Verdict.SKIPPED):
        verdict = verdict_by(findings, verdict)
    return CaseResult(
        id=case.id,
        name=case.name,
        dev=case.device.label,
        backend=case.backend.name,
        status=measurement.status,
        verdict=verdict,
        metrics=evidence.metrics,
        findings=tuple(sorted(findings, key=_severity, reverse=True)),
        duel=evidence.duel_answer,
        results=change.answer if change and case.results is not Demand.IGNORE else None,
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
    """What a case needs more of before it is decided."""
    if evidence.case.is_script:
        return Sampling.SPEEDUP if scripts.needs_another_run(evidence) else None
    # Last, since the examples' shapes may compile graphs that no timing should use.
    if (wanted := _next_timing(evidence)) or not quality.needs_more_examples(evidence):
        return wanted
    return Sampling.QUALITY_WITH_BASE if quality.wants_base(evidence) else Sampling.QUALITY


def _next_timing(evidence: Evidence) -> Sampling | None:
    case, measurement = evidence.case, evidence.measurement
    if Check.PERFORMANCE not in case.checks or defect(measurement):
        return None
    spent = measurement.timing_seconds / case.timing_budget
    wants_speedup = keep_sampling(len(measurement.timings), _is_timed_enough(evidence), spent)
    is_red = any(_adjust(finding, evidence).blocking for finding in results.findings(evidence))
    if pair := duel.next_pair(evidence, duel.is_settled(evidence), is_red):
        return Sampling.BOTH if wants_speedup and pair is Sampling.DUEL else pair
    if wants_speedup:
        return Sampling.SPEEDUP
    for rule, sampling in (
        (budgets.compile_time, Sampling.COMPILE_TIME),
        (creep.load_time, Sampling.LOAD_TIME),
    ):
        if any(finding.effect is Effect.UNDECIDED for finding in rule(evidence)):
            return sampling
    return None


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
    samples = len(evidence.measurement.timings)
    if evidence.feeds_geomean or (evidence.speedup.margin > _USEFUL_MARGIN and samples < LOOKS[3]):
        return False
    # This run may become a row, where a wide interval would blunt every later run.
    return samples >= LOOKS[2] or evidence.rows is None or decide(evidence) not in _WRITTEN


def _adjust(finding: Finding, evidence: Evidence) -> Finding:
    """Fits a finding to what was accepted, to the spec's version, and to what the user asked."""
    if finding.signature and finding.signature in evidence.accepted:
        message = f"accepted: {finding.message}"
        return replace(finding, effect=Effect.INFORMS, message=message, remedy="", acceptable=False)
    if finding.effect is Effect.UNDECIDED and finding.since > 1 and not evidence.is_strict:
        message = f"undecided, but too large to pass: {finding.message}"
        if evidence.case.version < finding.since:
            return replace(
                finding, message=f"{finding.message}. This blocks with `version: 2` in the spec"
            )
        remedy = "Raise `timing_budget`, or use a quieter runner."
        return replace(finding, effect=Effect.MISSING, message=message, remedy=remedy)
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
    if finding.kind in _WRONG:
        return finding.blocking, math.inf
    if finding.distance is None:  # from a target of zero, each step counts as 100%
        return finding.blocking, finding.actual or 0.0
    return finding.blocking, abs(finding.distance)
