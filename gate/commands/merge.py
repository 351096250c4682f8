"""`torchgate merge`: joins the shards of a run, each from its own CI job, into one run."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..errors import FileAccessError, NoEvidenceError, NotAcceptableError
from ..judge import coverage
from ..judge.shards import reconcile
from ..judge.split_suites import join_suites
from ..judge.suite import conclude
from ..records import CiRun, Gap, Run
from ..report.console import Console
from ..store.journal import PER_CASE
from ..store.reports import claim, publish
from ..store.results import JSON, read_results
from ..system.files import access, locked, make_ignored_folder

T = TypeVar("T")


def merge_runs(
    folders: Sequence[str],
    out: str,
    console: Console,
    ci: CiRun | None = None,
    *,
    report_only: bool = False,
) -> Run:
    """Merges the shards in `folders`, and writes the reports to `out`."""
    folders = _shard_folders(folders)
    out_folder = Path(out)
    if any(Path(folder).resolve() == out_folder.resolve() for folder in folders):
        raise NotAcceptableError(f"{out}: it is one of the shards. Give another --out.")
    make_ignored_folder(out_folder)
    with locked(out_folder):
        claim(out_folder)
        found, unreadable = _read(folders)
        members, misfits = reconcile(found)
        run = _join(list(members.values()), [*unreadable, *misfits])
        invocation = replace(run.invocation, out=out, shard=None, ci=ci, report_only=report_only)
        _collect_files(members, out_folder)
        run = conclude(replace(run, invocation=invocation))
        publish(run, out_folder)
    console.show_run(run)
    return run


def _shard_folders(names: Sequence[str]) -> Sequence[str]:
    """Replaces the files of a shard by their folder.

    A lone artifact is downloaded without a folder of its own, so a glob finds its files.
    """
    lone = [Path(name).parent for name in names if Path(name).name == JSON]
    others = [name for name in names if Path(name).parent not in lone]
    return [str(folder) for folder in lone] + others


def _join(shards: Sequence[Run], gaps: Sequence[Gap]) -> Run:
    """Joins shards into one run. `gaps` says which shards are missing or don't belong."""
    shards_gaps = [gap for shard in shards for gap in shard.gaps]
    unread = set.intersection(*(set(shard.unread) for shard in shards))
    return replace(
        shards[0],
        complete=not gaps and all(shard.complete for shard in shards),
        gaps=_unique([*gaps, *shards_gaps]),
        cases=join_suites([result for shard in shards for result in shard.cases]),
        notes=_unique(note for shard in shards for note in shard.notes),
        loosened=_unique(item for shard in shards for item in shard.loosened),
        was_interrupted=False,
        coverage=coverage.joined([shard.coverage for shard in shards]),
        removals=coverage.joined([shard.removals for shard in shards]),
        unread=tuple(sorted(unread)),
    )


def _read(folders: Sequence[str]) -> tuple[list[tuple[str, Run]], list[Gap]]:
    """Returns each readable shard with its folder, and a gap for each of the others."""
    found, gaps = [], []
    for folder in folders:
        try:
            found.append((folder, read_results(Path(folder))))
        except (NotAcceptableError, FileAccessError) as error:
            is_there = Path(folder, JSON).exists()
            gaps.append(Gap(str(error) if is_there else f"`{folder}` holds no finished shard"))
    if not found:
        raise NoEvidenceError(
            "\n".join([*map(str, gaps), "There is no shard to merge. See their jobs' logs."])
        )
    return found, gaps


def _collect_files(folders: Iterable[str], out: Path) -> None:
    """Copies the files of each shard's cases, such as their logs."""
    with access(out, "write"):
        for folder in folders:
            for name in PER_CASE:
                source = Path(folder, name)
                if source.is_dir():
                    shutil.copytree(source, out / source.name, dirs_exist_ok=True)


def _unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))
