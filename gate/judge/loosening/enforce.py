"""`--fail-on loosened`, which makes each edit that weakens the gate a failure."""

from dataclasses import replace

from ...records import CaseResult, Effect, Finding, Kind, Metrics, Run, Status, Verdict

_REMEDY = "This job fails when a change weakens the gate. Make that edit in a change of its own."


def enforce(run: Run) -> Run:
    """Fails each loosened case, also one that is gone. A spec-wide setting fails the run."""
    cases = {result.id: result for result in run.cases}
    findings = list(run.findings)
    for item in run.loosened:
        finding = Finding(Kind.LOOSENED, Effect.BLOCKS, f"loosened: {item.message}", remedy=_REMEDY)
        if not item.id:
            findings.append(finding)
            continue
        gone = CaseResult(item.id, item.name, "", "", Status.REMOVED, Verdict.FAIL, Metrics(), ())
        result = cases.get(item.id, gone)
        cases[item.id] = replace(result, verdict=Verdict.FAIL, findings=(*result.findings, finding))
    return replace(run, cases=tuple(cases.values()), findings=tuple(findings))
