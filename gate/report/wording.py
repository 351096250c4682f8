"""Words a run's verdict, and picks the cases and findings to mention, for every report.

A finding is one thing that the judge noticed. A gap is evidence that the run should have had.
"""

from collections import Counter

from ..records import (
    CaseResult,
    Effect,
    Finding,
    Kind,
    Run,
    Status,
    Verdict,
)
from ..units import count, some
from .scripts import noun_for

# The kinds of finding that a reviewer should see even when they don't block.
_CAVEAT_KINDS = (
    Kind.DUEL,
    Kind.STATUS,
    Kind.ACCURACY,
    Kind.RESULTS,
    Kind.TESTS,
    Kind.CONTRACT,
    Kind.QUALITY,
    Kind.WARNING,
    Kind.MEMORY_GROWTH,
)
_TALLY = {
    Verdict.FAIL: "failed",
    Verdict.ERROR: "without evidence",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.KNOWN: "known to fail",
    Verdict.PASS: "passed",
    Verdict.SKIPPED: "skipped",
}


def with_verdict(run: Run, *verdicts: Verdict) -> list[CaseResult]:
    return [result for result in run.cases if result.verdict in verdicts]


def problems(run: Run) -> list[CaseResult]:
    """Returns the cases to explain, without those that an interruption kept from starting."""
    found = with_verdict(run, Verdict.FAIL, Verdict.ERROR)
    return [r for r in found if r.status is not Status.NOT_RUN or r.measurement.log]


def problems_of_run(run: Run) -> list[str]:
    """Returns a line for each thing that keeps the run from passing and is about no one case."""
    findings = [f"{finding.kind}: {finding.message}" for finding in run.blocking]
    return [*findings, *map(str, run.gaps)]


def regressed_models(run: Run) -> list[str]:
    """Returns the names of the models that failed, in the run's order, which is worst first."""
    return list(dict.fromkeys(result.name for result in with_verdict(run, Verdict.FAIL)))


def headline(run: Run) -> str:
    text = _verdict_sentence(run)
    if run.invocation.shard:
        text += f" (shard {run.invocation.shard})"
    if run.invocation.report_only and run.verdict in (Verdict.FAIL, Verdict.ERROR):
        text += " (report only: it does not block)"
    return text


def _verdict_sentence(run: Run) -> str:
    if run.verdict is Verdict.PASS:
        return "torchgate passed"
    if run.verdict is Verdict.INCONCLUSIVE:
        return f"torchgate is inconclusive: {_coverage_sentence(run)}"
    kinds = {finding.kind for finding in run.findings if finding.effect is Effect.BLOCKS}
    for result in with_verdict(run, Verdict.FAIL):
        kinds.update(finding.kind for finding in result.blocking)
    if kinds == {Kind.LOOSENED}:
        return "torchgate failed: this change weakens the gate"
    if run.verdict is not Verdict.FAIL:
        return "torchgate can't pass this run: evidence is missing"
    if regressed := regressed_models(run):
        noun = noun_for(with_verdict(run, Verdict.FAIL))
        return f"torchgate failed: {count(len(regressed), noun)} regressed"
    if Kind.COVERAGE in kinds:
        return f"torchgate failed: {_coverage_sentence(run)}"
    if kinds:  # no case failed, so the finding is about the run as a whole
        return "torchgate failed: the mean speedup is too low"
    return "torchgate failed: results are missing"


def _coverage_sentence(run: Run) -> str:
    return "the change was not checked" if run.is_unchecked else "too little of the change ran"


def variant(result: CaseResult) -> str:
    """Returns a case's id without its model's name."""
    return result.id.removeprefix(result.name).removeprefix("/")


def tally(run: Run) -> str:
    """Counts the cases by verdict: "3 cases: 1 failed, 2 passed"."""
    verdicts = Counter(r.verdict for r in run.cases if r.status is not Status.UNCHANGED)
    parts = [f"{verdicts[verdict]} {word}" for verdict, word in _TALLY.items() if verdicts[verdict]]
    if unchanged := len(run.cases) - verdicts.total():
        parts.append(f"{unchanged} unchanged")
    sentences = [f"{count(len(run.cases), 'case')}: {', '.join(parts) or 'nothing ran'}."]
    if new := sum(_is_new(result) for result in run.cases):
        sentences.append(f"{new} lacked a baseline, in whole or in part.")
    speedups = sum(result.metrics.speedup is not None for result in run.cases)
    if run.geomean_speedup and speedups > 1:
        sentences.append(f"Geometric-mean speedup {run.geomean_speedup:.3f}x.")
    return " ".join(sentences)


def _is_new(result: CaseResult) -> bool:
    return any(finding.kind is Kind.NEW for finding in result.findings)


def loosened(run: Run) -> list[str]:
    """Returns a line for each edit that weakens the gate, with the models that it touches."""
    models: dict[str, list[str]] = {}
    for item in run.loosened:
        models.setdefault(item.message, []).append(item.name)
    return [f"{some(names)}: {message}" for message, names in models.items()]


def undecided(result: CaseResult) -> list[str]:
    return [f"undecided: {finding.message}" for finding in result.having(Effect.UNDECIDED)]


def told(finding: Finding) -> str:
    """Returns the message of a finding that doesn't block."""
    return f"improved: {finding.message}" if finding.effect is Effect.IMPROVES else finding.message


def news(result: CaseResult) -> list[Finding]:
    """Returns what doesn't affect the verdict: improvements, new cases, skips and suspicions."""
    return result.having(Effect.IMPROVES) + result.having(Effect.INFORMS)


def caveats(result: CaseResult) -> list[Finding]:
    """Returns the news that weakens a pass, such as an accepted slowdown or a skip."""
    return [
        finding
        for finding in result.having(Effect.INFORMS)
        if finding.kind in _CAVEAT_KINDS or finding.acceptance
    ]
