"""Judges one case: applies the rules to its evidence, and sums their findings up in a verdict."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..records import (
    CaseResult,
    Decision,
    Demand,
    Effect,
    FailOn,
    Finding,
    Kind,
    Metrics,
    Row,
    Status,
    Topic,
    Verdict,
)
from .estimates import clock_fault
from .evidence import Evidence, ModelEvidence, ScriptEvidence
from .findings import blocking_if_undecided, verdict_by
from .rules import (
    budgets,
    counts,
    duel,
    gaps,
    known,
    outputs,
    overheads,
    quality,
    results,
    script_results,
    scripts,
    speed,
    ungated,
    upgrades,
)
from .rules.status import status_findings, verdict_by_status

_MODEL_RULES = (
    results.findings,
    quality.findings,
    duel.slowdown,
    speed.speedup_floor,
    speed.stored_speedup,
    speed.stored_latency,
    budgets.latency,
    counts.findings,
    budgets.compile_time,
    overheads.memory_growth,
    overheads.load_time,
    outputs.stored_outputs,
    outputs.warnings,
    known.now_passing,
    duel.caveats,
    gaps.of_any_case,
    gaps.of_model,
    ungated.missing_row,
)
_SCRIPT_RULES = (script_results.findings, scripts.findings, gaps.of_any_case, ungated.missing_row)

_ABOUT_CORRECTNESS = (
    Kind.STATUS,
    Kind.ACCURACY,
    Kind.MEASUREMENT,
    Kind.STORED_OUTPUTS,
    Kind.RESULTS,
    Kind.TESTS,
    Kind.CONTRACT,
    Kind.QUALITY,
)
_ABOUT_TIME = (Kind.DUEL, Kind.SPEEDUP, Kind.BASELINE_SPEEDUP, Kind.LATENCY, Kind.LATENCY_BUDGET)
_WORST_VERDICT_FIRST = (
    Verdict.FAIL,
    Verdict.ERROR,
    Verdict.INCONCLUSIVE,
    Verdict.KNOWN,
    Verdict.PASS,
    Verdict.SKIPPED,
)


def judge_case(evidence: Evidence) -> CaseResult:
    case, measurement = evidence.case, evidence.measurement
    has_run = not measurement.failure and not clock_fault(measurement)
    findings = list(status_findings(evidence))
    if has_run:
        findings += _apply_rules(evidence)
        findings = upgrades.with_upgrades(findings, evidence)
    findings = _without_false_praise(findings, evidence)
    findings = [_with_users_settings(finding, evidence) for finding in findings]

    verdict = verdict_by_status(evidence)
    if verdict in (Verdict.PASS, Verdict.SKIPPED):
        verdict = verdict_by(findings, otherwise=verdict)
    result = CaseResult(
        id=case.id,
        name=case.name,
        dev=case.device.label,
        backend=case.backend_name,
        status=measurement.status,
        verdict=verdict,
        metrics=evidence.metrics,
        findings=tuple(sorted(findings, key=lambda f: (f.blocking, _severity(f)), reverse=True)),
        ungated=tuple(ungated.notes(evidence)) if has_run else (),
        measurement=measurement,
    )
    if not isinstance(evidence, ModelEvidence):
        compared = measurement.script if has_run else None
        return replace(result, results=compared.answer if compared else None)
    change = evidence.change if has_run and evidence.case.results is not Demand.IGNORE else None
    return replace(
        result,
        duel=evidence.duel_answer,
        results=change.answer if change else None,
        standing=speed.standing(evidence),
        is_own_reference=evidence.case.is_own_reference,
    )


def judge_orphan(row: Row) -> CaseResult:
    """Fails a baseline row whose case is gone, or dropping a model would be a way to turn green."""
    finding = Finding(
        Kind.ORPHAN,
        Effect.BLOCKS,
        "in the baseline, but no longer in the spec",
        remedy="Put the case back, or accept its removal.",
        acceptable=True,
    )
    # An id ends in `device/script` or `device/backend/mode/dtype`, unless it was edited by hand.
    parts = ["", "", "", *row.id.split("/")]
    dev, backend = parts[-2:] if parts[-1] == "script" else parts[-4:-2]
    return CaseResult(
        row.id, row.name, dev, backend, Status.REMOVED, Verdict.FAIL, Metrics(), (finding,)
    )


def decide(evidence: Evidence) -> Decision:
    """Says what `accept` does with a case's row. A move within noise is left out: none drifts."""
    result = judge_case(evidence)
    if result.verdict in (Verdict.SKIPPED, Verdict.KNOWN):
        return Decision.IGNORE
    if result.status is not Status.PASS or clock_fault(evidence.measurement):
        return Decision.REFUSE
    if any(not finding.acceptable for finding in result.having(Effect.MISSING)):
        return Decision.REFUSE
    if not evidence.own_row:
        return Decision.ADD
    has_moved = any(finding.acceptable for finding in result.findings)
    is_behind = evidence.own_row.amended and not evidence.accepted(Topic.FIGURE)
    return Decision.UPDATE if has_moved or is_behind else Decision.KEEP


def worst_first(cases: Iterable[CaseResult]) -> tuple[CaseResult, ...]:
    def rank(result: CaseResult) -> tuple[int, float]:
        worst = max(map(_severity, result.blocking), default=0.0)
        return _WORST_VERDICT_FIRST.index(result.verdict), -worst

    return tuple(sorted(cases, key=rank))


def _apply_rules(evidence: Evidence) -> Iterator[Finding]:
    if isinstance(evidence, ModelEvidence):
        for model_rule in _MODEL_RULES:
            yield from model_rule(evidence)
    elif isinstance(evidence, ScriptEvidence):
        for script_rule in _SCRIPT_RULES:
            yield from script_rule(evidence)


def _without_false_praise(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    """Drops the improvements that a regression explains or contradicts."""
    if results.have_changed(evidence):  # a broken model is often a faster one
        return [finding for finding in findings if finding.effect is not Effect.IMPROVES]
    if any(finding.blocking and finding.kind in _ABOUT_TIME for finding in findings):
        return [f for f in findings if f.effect is not Effect.IMPROVES or f.kind not in _ABOUT_TIME]
    return findings


def _with_users_settings(finding: Finding, evidence: Evidence) -> Finding:
    """Applies `--fail-on`, and allows for a spec that has no baseline to write figures into."""
    if not finding.acceptance and evidence.rows is None:
        finding = replace(finding, acceptable=False)
    if evidence.is_strict:
        finding = blocking_if_undecided(finding)
    if FailOn.SKIPPED in evidence.fail_on and verdict_by_status(evidence) is Verdict.SKIPPED:
        remedy = "A skipped case is set to fail. Let it run, or leave it out of the selection."
        return replace(finding, effect=Effect.BLOCKS, remedy=remedy)
    return finding


def _severity(finding: Finding) -> float:
    """Returns the distance from target, which a wrong result or a crash always outranks."""
    if finding.kind in _ABOUT_CORRECTNESS:
        return math.inf
    if finding.distance is None:  # from a target of zero, each step counts as 100%
        return finding.actual or 0.0
    return abs(finding.distance)
