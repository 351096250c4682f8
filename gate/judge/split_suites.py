"""Joins the results of a test suite that ran in several shards, so that a cause is one finding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace

from ..records import CaseResult, Divergence, Kind, Results, ScriptResults, Status, Tests
from .findings import verdict_by
from .rules import script_results


def join_suites(results: Sequence[CaseResult]) -> tuple[CaseResult, ...]:
    by_id: dict[str, list[CaseResult]] = defaultdict(list)
    for result in results:
        by_id[result.id].append(result)
    return tuple(map(_join, by_id.values()))


def _join(shards: list[CaseResult]) -> CaseResult:
    scripts = [result.measurement.script for result in shards if result.measurement.script]
    for result in shards:
        if result.status is not Status.PASS or not result.measurement.script:
            return result  # a shard that could not run outweighs what the others saw
    if not any(script.is_shard for script in scripts):
        return shards[0]
    joined = _join_results(scripts)
    earlier = [finding for result in shards for finding in result.findings]
    accepted = [f.acceptance for f in earlier if f.acceptance and not f.blocking]
    # Those about a cause or about tests are made again from the whole.
    kept = [
        f
        for f in earlier
        if f.kind is not Kind.TESTS and not (f.kind is Kind.RESULTS and f.acceptance)
    ]
    findings = [
        *script_results.about(joined, accepted),
        *script_results.missing_tensors(joined),
        *kept,
    ]

    measurements = [result.measurement for result in shards]
    ran: dict[str, set[int]] = defaultdict(set)
    for measurement in measurements:
        for file, lines in measurement.ran.items():
            ran[file].update(lines)
    measurement = replace(
        measurements[0],
        script=joined,
        ran={file: tuple(sorted(lines)) for file, lines in ran.items()},
        seconds=sum(measurement.seconds for measurement in measurements),
    )
    return replace(
        shards[0],
        verdict=verdict_by(findings),
        findings=tuple(sorted(dict.fromkeys(findings), key=lambda finding: not finding.blocking)),
        results=joined.answer,
        measurement=measurement,
    )


def _join_results(shards: Sequence[ScriptResults]) -> ScriptResults:
    by_cause: dict[tuple[str, str], list[Divergence]] = defaultdict(list)
    for shard in shards:
        for divergence in shard.divergences:
            by_cause[divergence.file, divergence.function].append(divergence)
    totals = vars(Tests()).copy()
    for tests in (shard.tests for shard in shards if shard.tests):
        for field in fields(Tests):  # counts add up, and so do tuples of ids
            totals[field.name] += getattr(tests, field.name)
    answers = [shard.answer for shard in shards if shard.answer]
    return ScriptResults(
        answer=max(answers, key=list(Results).index, default=None),
        divergences=tuple(map(_join_divergences, by_cause.values())),
        tensors=sum(shard.tensors for shard in shards),
        tests=Tests(**totals),
    )


def _join_divergences(parts: list[Divergence]) -> Divergence:
    worst = max(parts, key=lambda part: (part.answer is Results.CHANGED, part.size or 0))
    tests = dict.fromkeys(test for part in (worst, *parts) for test in part.tests)
    edits = {edit for part in parts for edit in part.edits}
    return replace(worst, tests=tuple(tests), edits=tuple(sorted(edits)))
