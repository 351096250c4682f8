"""Reads each case's past from the commits of the baseline, the table of accepted figures."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

from ..errors import GateError
from ..records import CaseResult, Revision
from ..spec import Spec
from ..store.baseline import Baseline, read_baseline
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
