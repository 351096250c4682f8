"""Reads each case's past from the commits of the baseline and of the accepted changes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from ..errors import GateError, GitError
from ..records import ACCEPTED_FOLDER, AcceptedChange, CaseResult, Revision
from ..spec import Spec
from ..store.accepted import in_order, parse_change
from ..store.baseline import Baseline, read_baseline
from ..store.project import Project
from ..system.files import scratch_folder, write_bytes
from .git import Repository

_HISTORY_COMMITS = 30  # a choice: enough to show a trend, and each costs a git command
_LABEL_DIGITS = 7  # git's default for a short hash


class _Version(NamedTuple):
    commit: str
    date: str
    baseline: Baseline


def with_history(results: Sequence[CaseResult], spec: Spec) -> list[CaseResult]:
    """Adds to each result its accepted figures on this kind of machine, as they changed."""
    histories: dict[str, list[Revision]] = {result.id: [] for result in results}
    machines = {
        result.id: result.measurement.environment.machine
        for result in results
        if result.measurement.environment
    }
    for version in _versions(spec, _HISTORY_COMMITS):
        for case_id, machine in machines.items():
            for row in version.baseline.rows.get(case_id, ()):
                if row.machine == machine:
                    revision = Revision(
                        version.commit[:_LABEL_DIGITS],
                        version.date,
                        row.metrics.speedup,
                        row.metrics.abs_latency,
                        row.metrics.dynamo_peak_mem,
                        row.metrics.scores,
                    )
                    _prepend(histories[case_id], revision)
    return [replace(result, history=tuple(histories[result.id])) for result in results]


def last_accepted(spec: Spec) -> dict[str, str]:
    """Returns, by case id, the commit that last changed one of its rows or accepted a change."""
    repository = Repository.around(spec.folder)
    commits = _last_rewritten(spec)
    pending = set(commits)
    for commit, file in repository.additions(spec.folder / ACCEPTED_FOLDER):
        change = _change_in(repository, commit, file)
        ids = pending & {case.id for case in change.cases} if change else set()
        rewrites = {commits[case_id] for case_id in ids}
        earlier = {old for old in rewrites if repository.is_ancestor(old, commit)}
        commits |= {case_id: commit for case_id in ids if commits[case_id] in earlier}
        pending -= ids
    return commits


def with_changes_since(commit: str, marks: Collection[str], own: Project) -> Project:
    """Adds the accepted changes that came after a base with these `marks`, and are gone again.

    A release is compared with a base from before many pull requests, whose files lapsed in turn.
    """
    wanted = {mark for change in own.changes for mark in change.removed if mark not in marks}
    if not wanted:
        return own
    repository = Repository.around(own.spec.folder)
    changes = {change.mark: change for change in own.changes}
    with suppress(GitError):
        for added_in, file in repository.additions(own.spec.folder / ACCEPTED_FOLDER, commit):
            if file.stem in wanted and (change := _change_in(repository, added_in, file)):
                changes.setdefault(change.mark, change)
                wanted.update(change.removed)  # which were added earlier, and so come later here
    return replace(own, given_changes=in_order(changes.values()))


def is_merged(file: Path) -> bool:
    """Returns whether the main branch has a file, or no such branch is known."""
    with suppress(GitError):
        repository = Repository.around(file.parent)
        if branches := repository.main_branches():
            return any(repository.content(commit, file) is not None for commit in branches)
    return True


def _change_in(repository: Repository, commit: str, file: Path) -> AcceptedChange | None:
    with suppress(GateError):
        return parse_change(repository.content(commit, file) or "", file)
    return None


def _last_rewritten(spec: Spec) -> dict[str, str]:
    """Returns, by case id, the commit that last changed one of its rows, or gave it its first."""
    commits: dict[str, str] = {}
    pending = {case.id for case in spec.cases}
    before_the_first = _Version("", "", Baseline.empty())
    for newer, older in pairwise(chain(_versions(spec), [before_the_first])):
        pending &= newer.baseline.rows.keys()
        for case_id in pending:
            if _was_accepted(case_id, older.baseline, newer.baseline):
                commits[case_id] = newer.commit
        pending -= commits.keys()
        if not pending:
            break
    return commits


def _prepend(history: list[Revision], older: Revision) -> None:
    """Puts a revision first. Of neighbours with equal figures, only the oldest is kept."""
    if history and replace(history[0], commit=older.commit, date=older.date) == older:
        del history[0]
    history.insert(0, older)


def _was_accepted(case_id: str, older: Baseline, newer: Baseline) -> bool:
    """Returns whether a case's rows differ in more than how long the case took to run."""
    before = {row.machine: replace(row, duration=None) for row in older.rows.get(case_id, ())}
    if not before:
        return True
    for row in newer.rows[case_id]:
        if row.machine in before:
            if before[row.machine] != replace(row, duration=None):
                return True
        elif row.marks:  # a further machine's row only counts if something was accepted with it
            return True
    return False


def _versions(spec: Spec, most: int = -1) -> Iterator[_Version]:
    """Yields the baseline's versions, newest first, leaving out any that can't be read."""
    if not spec.baseline:
        return
    with suppress(GateError, ValueError), scratch_folder() as scratch:
        copy = scratch / "baseline.csv"
        for commit, date, content in Repository.around(spec.folder).versions(spec.baseline, most):
            with suppress(GateError):
                write_bytes(copy, content)
                yield _Version(commit, date, read_baseline(copy))
