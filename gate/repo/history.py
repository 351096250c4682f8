"""Each case's past, from the baseline's commits."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ..errors import GateError
from ..records import CaseResult, Revision
from ..spec import Spec
from ..store.baseline import Baseline, read_baseline
from ..system.files import scratch_folder, write_bytes
from .git import Repository

_COMMITS = 30


def with_history(results: Sequence[CaseResult], spec: Spec) -> list[CaseResult]:
    """From this kind of machine's rows, at each commit that changed them."""
    histories: dict[str, list[Revision]] = {result.id: [] for result in results}
    machines = {r.id: place.machine for r in results if (place := r.measurement.environment)}
    for commit, date, baseline in versions(spec, _COMMITS):
        commit = commit[:7]
        for name, machine in machines.items():
            for row in (row for row in baseline.rows.get(name, ()) if row.machine == machine):
                m, history = row.metrics, histories[name]
                revision = Revision(
                    commit, date, m.speedup, m.abs_latency, m.dynamo_peak_mem, m.scores
                )
                if history and replace(history[0], commit=commit, date=date) == revision:
                    del history[0]  # it was like that before
                history.insert(0, revision)
    return [replace(result, history=tuple(histories[result.id])) for result in results]


def versions(spec: Spec, most: int = -1) -> Iterator[tuple[str, str, Baseline]]:
    """The newest first. History is no evidence, so what can't be read is left out."""
    if not spec.baseline:
        return
    with suppress(GateError, ValueError), scratch_folder() as scratch:
        for commit, date, content in Repository.around(spec.folder).versions(spec.baseline, most):
            with suppress(GateError):
                write_bytes(copy := scratch / "baseline.csv", content)
                yield commit, date, read_baseline(copy)


def last_accepted(spec: Spec) -> dict[str, str]:
    """By case, the commit that last changed one of its rows, or gave it its first.

    A further machine's row is no such change, unless something was accepted with it.
    """
    found: dict[str, str] = {}
    wanted = {case.id for case in spec.cases}
    newer: tuple[str, Baseline] | None = None
    for commit, _, older in chain(versions(spec), [("", "", Baseline.empty())]):
        for name in wanted & (newer[1].rows.keys() - found.keys()) if newer else ():
            assert newer
            before = {row.machine: replace(row, duration=None) for row in older.rows.get(name, ())}
            if not before or any(
                before[row.machine] != replace(row, duration=None)
                if row.machine in before
                else row.marks
                for row in newer[1].rows[name]
            ):
                found[name] = newer[0]
        wanted &= older.rows.keys()
        if wanted <= found.keys():
            break
        newer = commit, older
    return found
