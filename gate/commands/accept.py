"""`torchgate accept`: writes a finished run into the baseline, the table of accepted figures."""

import secrets
from contextlib import suppress
from pathlib import Path

from ..errors import GitError, NoEvidenceError, NotAcceptableError
from ..globs import is_selected
from ..judge import decide, judge_case
from ..protocol import new_outputs_name
from ..records import CaseResult, Decision, ModelCase, Run, Status
from ..repo.git import Repository
from ..report.console import Console
from ..spec import Spec
from ..store.baseline import Baseline
from ..store.migrations import FIRST_DIGEST
from ..store.project import Criteria, Project
from ..store.results import read_results
from ..system.files import access, locked, write_bytes, write_text
from ..units import some

_MARK_BYTES = 4  # a choice: a mark only has to differ from a row's earlier ones


def accept_run(
    own: Project, out: Path, only: tuple[str, ...], console: Console
) -> list[CaseResult]:
    """Accepts the run in the folder `out`, and returns the cases that had to be refused."""
    if own.spec.baseline is None:
        raise NotAcceptableError(
            f"{own.path}: it names no baseline. Add `baseline: baseline.csv`, and try again."
        )
    run = read_results(out)
    with locked(own.spec.baseline.resolve().parent, wait=True):
        # Read again, since another `accept` may have written it meanwhile.
        return _accept(run, Project.load(own.path, own.given_baseline), out, only, console)


def _accept(
    run: Run, own: Project, out: Path, only: tuple[str, ...], console: Console
) -> list[CaseResult]:
    spec = own.spec
    assert spec.baseline
    _check_origin(run, own, out)
    criteria = Criteria(own, own, run.timed_cases)

    # Judged anew, since the baseline may have changed since the run.
    measurements = {r.id: r.measurement for r in run.cases if r.status is not Status.REMOVED}
    decided = []
    for case in spec.select(only):
        if case.id in measurements:
            evidence = criteria.evidence(case, measurements[case.id])
            decided.append((decide(evidence), judge_case(evidence)))
    for orphan in own.orphans():  # rows whose case has left the spec
        if is_selected(only, orphan.name, orphan.id):
            decided.append((Decision.REMOVE, orphan))
    if not decided:
        raise NoEvidenceError(
            f"{out}: the run has no case to accept. Check --only, here and in that run."
        )

    def having(*decisions: Decision) -> list[CaseResult]:
        return [result for decision, result in decided if decision in decisions]

    written = having(Decision.ADD, Decision.UPDATE)
    removed = having(Decision.REMOVE)
    _store_outputs(spec, out, written, removed)
    if written or removed:
        baseline = own.baseline or Baseline.empty()
        gone = {result.id for result in removed}
        # A new mark on a row tells a later comparison with the base that its change is accepted.
        # The letter keeps a spreadsheet from reading it as a number.
        mark = f"m{secrets.token_hex(_MARK_BYTES)}"
        write_text(spec.baseline, baseline.render(written, gone, mark))
    console.show_acceptance(spec.baseline, decided)
    if ignored := _ignored_by_git(spec):
        remedy = "Commit with `git add --force`, or change `.gitignore`."
        console.warn(f"git ignores {some(ignored)}, which CI would then lack. {remedy}")
    return having(Decision.REFUSE)


def _ignored_by_git(spec: Spec) -> list[str]:
    models = [case for case in spec.cases if isinstance(case, ModelCase)]
    files = [spec.baseline, *(spec.stored_outputs(c.id) for c in models if c.stored_outputs)]
    with suppress(GitError):
        repository = Repository.around(spec.folder)
        return [str(file) for file in files if file and file.exists() and repository.ignores(file)]
    return []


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


def _is_from(run: Run, spec: Spec) -> bool:
    if run.spec_digest.startswith(FIRST_DIGEST):  # an older format: only its cases can tell
        ids = {result.id for result in run.cases if result.status is not Status.REMOVED}
        return ids <= {case.id for case in spec.cases}
    return run.spec_digest == spec.digest


def _check_origin(run: Run, own: Project, out: Path) -> None:
    """Refuses a run that is incomplete, or that was made from another spec."""
    if not run.complete:
        problem = "was cut short"
    elif not _is_from(run, own.spec):
        problem = f"was made from another spec than {own.path}, or before its last edit"
    else:
        return
    remedy = "Run the gate again."
    if run.invocation.ci and run.complete:
        remedy = "CI runs a pull request merged with its base branch, so merge that branch first."
    raise NotAcceptableError(f"{out}: this run {problem}. {remedy}")
