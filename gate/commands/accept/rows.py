"""Writes a run's figures into the baseline, and its outputs beside that."""

from collections.abc import Collection
from pathlib import Path

from ...judge import Evidence, decide, judge_case
from ...protocol import new_outputs_name
from ...records import CaseResult, Decision, Run, Status
from ...spec import Spec
from ...store.baseline import Baseline
from ...store.project import Criteria, Project
from ...system.files import access, write_bytes, write_text

Decided = list[tuple[Decision, CaseResult]]

_WRITES = (Decision.ADD, Decision.UPDATE)


def decide_rows(own: Project, run: Run, *, only_if_needed: bool) -> Decided:
    """Says what becomes of each case's row.

    With `only_if_needed`, news such as an improvement is left out, as it would make two branches
    that accept changes conflict.
    """
    criteria = Criteria(own, own, run.timed_cases)
    results = {r.id: r for r in run.cases if r.status is not Status.REMOVED}
    decided = []
    for case in own.spec.cases:
        if case.id not in results:
            continue
        # Judged anew, since the baseline may have changed since the run.
        evidence = criteria.evidence(case, results[case.id].measurement)
        decision = decide(evidence)
        is_spared = only_if_needed and not _needs_row(results[case.id], evidence)
        if decision in _WRITES and (is_spared or not own.spec.baseline):
            decision = Decision.KEEP
        decided.append((decision, judge_case(evidence)))
    return decided


def rows_to_remove(own: Project, ids: Collection[str]) -> Decided:
    return [(Decision.REMOVE, orphan) for orphan in own.orphans() if orphan.id in ids]


def write_rows(own: Project, decided: Decided, out: Path) -> None:
    written = [result for decision, result in decided if decision in _WRITES]
    removed = [result for decision, result in decided if decision is Decision.REMOVE]
    if not own.spec.baseline or not (written or removed):
        return
    _store_outputs(own.spec, out, written, removed)
    baseline = own.baseline or Baseline.empty()
    write_text(own.spec.baseline, baseline.render(written, {result.id for result in removed}))


def _needs_row(result: CaseResult, evidence: Evidence) -> bool:
    """Whether only a row can settle what blocked, or the case is this change's own."""
    if any(finding.acceptable and not finding.acceptance for finding in result.blocking):
        return True
    duel = result.measurement.duel
    is_new_since_base = duel and duel.no_base and duel.no_base.is_expected
    return bool(is_new_since_base) and not evidence.rows


def _store_outputs(
    spec: Spec, out: Path, written: list[CaseResult], removed: list[CaseResult]
) -> None:
    """Deletes the removed cases' stored outputs, and saves those that are new or changed."""
    new_outputs = {}
    for result in written:  # all are read before any is written
        stored = result.measurement.stored_outputs
        if stored and (stored.change or stored.has_other_weights or not stored.found):
            source = out / new_outputs_name(result.id)
            with access(source, "read"):
                new_outputs[result.id] = source.read_bytes()
    for result in removed:
        path = spec.stored_outputs(result.id)
        assert path
        with access(path, "remove"):
            path.unlink(missing_ok=True)
    for case_id, data in new_outputs.items():
        path = spec.stored_outputs(case_id)
        assert path
        write_bytes(path, data)
