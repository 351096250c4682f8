"""Accepts a finished run, some of its causes, or the causes in codes that a report gave.

A difference from the base goes into a file of its own. Other figures go into the baseline.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import GitError, NoEvidenceError, NotAcceptableError
from ...globs import is_selected
from ...records import CaseResult, Decision, Finding, ModelCase, Offer, Run, Status
from ...repo.git import Repository
from ...report import groups, offers
from ...report.console import Console
from ...spec import Spec
from ...store.migrations import FIRST_DIGEST
from ...store.project import Project
from ...store.results import read_results
from ...system.files import locked
from ...units import some
from .changes import store_offer
from .rows import Decided, decide_rows, rows_to_remove, write_rows

_MAX_IDS_SHOWN = 10  # a choice: enough to pick from, in a message that stays short


@dataclass(frozen=True)
class Request:
    """What the user asked `accept` for."""

    spec: str
    out: Path
    only: tuple[str, ...] = ()
    baseline: str | None = None  # in place of the spec's
    causes: tuple[str, ...] = ()  # each the id of a cause in the run, or a code

    def load(self) -> Project:
        return Project.load(self.spec, self.baseline)


def accept(request: Request, console: Console) -> list[CaseResult]:
    """Accepts what the request names, and returns the cases that had to be refused."""
    coded = [offers.from_code(cause) for cause in request.causes if offers.is_code(cause)]
    ids = [cause for cause in request.causes if not offers.is_code(cause)]
    if coded and (ids or request.only):
        raise NotAcceptableError("A code is accepted whole. Leave out --only, and causes' ids.")
    if coded:
        _accept_codes(coded, request, console)
        return []
    run = read_results(request.out)
    if not run.complete:
        raise NotAcceptableError(f"{request.out}: this run was cut short. Run the gate again.")
    if not run.invocation.has_spec:
        return _accept_without_spec(run, request, console)
    with locked(_folder_to_lock(request), wait=True):
        return _accept_run(run, request, console)


def _accept_codes(offered: Sequence[Offer], request: Request, console: Console) -> None:
    if not any(offer.has_spec for offer in offered):
        _store(offered, None, console)
        return
    with locked(_folder_to_lock(request), wait=True):
        own = request.load()
        known = {case.id for case in own.spec.cases}
        for offer in offered:
            if offer.change.cases and known.isdisjoint(case.id for case in offer.change.cases):
                missing = some(case.id for case in offer.change.cases)
                remedy = "Check out the branch that the report is about."
                raise NotAcceptableError(f"{own.path}: it has no case {missing}. {remedy}")
        _store(offered, own, console)
        orphans = {case_id for offer in offered for case_id in offer.orphans}
        if orphans:
            _write(own, rows_to_remove(own, orphans), request, console)


def _accept_without_spec(run: Run, request: Request, console: Console) -> list[CaseResult]:
    results = [r for r in run.cases if is_selected(request.only, r.name, r.id)]
    if not results:
        raise _nothing_selected(request)
    run = _narrowed(run, results, request)
    offered = [offers.offer_of(run, group) for group in groups.problems(run)]
    _store(offered, None, console)
    refused = [r for r in run.cases if any(not finding.acceptable for finding in r.blocking)]
    console.show_acceptance(None, [(Decision.REFUSE, result) for result in refused])
    if not refused and not offered:
        console.tell("Nothing blocks, so there is nothing to accept.")
    return refused


def _accept_run(run: Run, request: Request, console: Console) -> list[CaseResult]:
    own = request.load()  # under the lock, since another `accept` may have written meanwhile
    _check_origin(run, own, request.out)
    selected = {case.id for case in own.spec.select(request.only)}
    orphans = {r.id for r in own.orphans() if is_selected(request.only, r.name, r.id)}
    results = [result for result in run.cases if result.id in selected | orphans]
    if not results and not orphans:
        raise _nothing_selected(request)
    run = _narrowed(run, results, request)
    if request.causes:
        orphans &= {result.id for result in run.cases}

    offered = [offers.offer_of(run, group) for group in groups.problems(run)]
    has_changes = any(offer.change.cases for offer in offered)
    _store(offered, own, console)
    own = request.load()  # with what was just accepted
    decided = decide_rows(own, run, only_if_needed=has_changes or bool(request.causes))
    _write(own, [*decided, *rows_to_remove(own, orphans)], request, console)
    refused = [result for decision, result in decided if decision is Decision.REFUSE]
    if not own.spec.baseline and not offered:
        console.tell(
            "Nothing blocks, so there is nothing to accept. To keep this run's figures for runs "
            "without a base, add `baseline: baseline.csv` to the spec."
        )
    return refused


def _folder_to_lock(request: Request) -> Path:
    spec = request.load().spec
    return spec.baseline.resolve().parent if spec.baseline else spec.folder


def _narrowed(run: Run, results: Sequence[CaseResult], request: Request) -> Run:
    """Returns the run with these cases alone, and of the causes that were named, if any."""
    if not request.causes:
        return replace(run, cases=tuple(results))
    by_id = {group.id: group for group in groups.problems(run)}
    if unknown := [cause for cause in request.causes if cause not in by_id]:
        known = f"It has {some(by_id, _MAX_IDS_SHOWN)}." if by_id else "Nothing in it blocks."
        raise NotAcceptableError(f"{request.out}: this run has no cause {some(unknown)}. {known}")
    wanted: dict[str, list[Finding]] = {}
    for cause in dict.fromkeys(request.causes):
        for result, finding in by_id[cause].members:
            wanted.setdefault(result.id, []).append(finding)
    narrowed = [replace(r, findings=tuple(wanted[r.id])) for r in results if r.id in wanted]
    if not narrowed:
        raise _nothing_selected(request)
    return replace(run, cases=tuple(narrowed))


def _nothing_selected(request: Request) -> NoEvidenceError:
    remedy = "Check --only, here and in that run."
    return NoEvidenceError(f"{request.out}: the run has no case to accept. {remedy}")


def _store(offered: Iterable[Offer], own: Project | None, console: Console) -> None:
    """Stores each offer that has a change. Without a spec, that is in the current folder."""
    folder = own.spec.folder if own else Path.cwd()
    for offer in offered:
        if offer.change.cases:
            stored = store_offer(offer, folder, own)
            console.show_change(offer.change, stored.file, len(stored.removed))
            _warn_if_ignored([stored.file], folder, console)


def _write(own: Project, decided: Decided, request: Request, console: Console) -> None:
    spec = own.spec
    write_rows(own, decided, request.out)
    console.show_acceptance(spec.baseline, decided)
    models = [case for case in spec.cases if isinstance(case, ModelCase)]
    files = [spec.baseline, *(spec.stored_outputs(c.id) for c in models if c.stored_outputs)]
    _warn_if_ignored(filter(None, files), spec.folder, console)


def _warn_if_ignored(files: Iterable[Path], folder: Path, console: Console) -> None:
    with suppress(GitError):
        repository = Repository.around(folder)
        if ignored := [str(file) for file in files if file.exists() and repository.ignores(file)]:
            remedy = "Commit with `git add --force`, or change `.gitignore`."
            console.warn(f"git ignores {some(ignored)}, which CI would then lack. {remedy}")


def _is_from(run: Run, spec: Spec) -> bool:
    if run.spec_digest.startswith(FIRST_DIGEST):  # an older format: only its cases can tell
        ids = {result.id for result in run.cases if result.status is not Status.REMOVED}
        return ids <= {case.id for case in spec.cases}
    return run.spec_digest == spec.digest


def _check_origin(run: Run, own: Project, out: Path) -> None:
    if _is_from(run, own.spec):
        return
    problem = f"was made from another spec than {own.path}, or before its last edit"
    remedy = "Run the gate again."
    if run.invocation.ci:
        remedy = "CI runs a pull request merged with its base branch, so merge that branch first."
    raise NotAcceptableError(f"{out}: this run {problem}. {remedy}")
