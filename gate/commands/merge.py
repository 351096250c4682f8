"""Joins the shards of a run into one."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import FileAccessError, NoEvidenceError, NotAcceptableError
from ..judge.shards import reconcile
from ..judge.suite import conclude
from ..records import CiRun, Gap, Run
from ..report.console import Console
from ..store.journal import PER_CASE
from ..store.reports import claim, publish
from ..store.results import JSON, read_results
from ..system.files import access, locked, make_ignored_folder


def merge_runs(
    folders: Sequence[str],
    out: str,
    console: Console,
    ci: CiRun | None = None,
    report_only: bool = False,
) -> Run:
    # A lone artifact is downloaded without a folder of its own, so a glob finds its files.
    if lone := [Path(name).parent for name in folders if Path(name).name == JSON]:
        others = [name for name in folders if Path(name).parent not in lone]
        folders = [*map(str, lone), *others]
    if Path(out).resolve() in (Path(folder).resolve() for folder in folders):
        raise NotAcceptableError(f"{out}: it is one of the shards. Give another --out.")
    make_ignored_folder(Path(out))
    with locked(Path(out)):
        claim(Path(out))
        found, unreadable = _read(folders)
        members, misfits = reconcile(found)
        runs = list(members.values())
        first, gaps = runs[0], (*unreadable, *misfits)
        invocation = replace(first.invocation, out=out, shard=None, ci=ci, report_only=report_only)
        run = replace(
            first,
            invocation=invocation,
            complete=not gaps and all(run.complete for run in runs),
            gaps=tuple(dict.fromkeys([*gaps, *(gap for run in runs for gap in run.gaps)])),
            cases=tuple(r for run in runs for r in run.cases),
            notes=_once(note for run in runs for note in run.notes),
            loosened=tuple(dict.fromkeys(item for run in runs for item in run.loosened)),
            was_interrupted=False,
        )
        _collect_files(members, Path(out))
        publish(run := conclude(run), Path(out))
    console.show_run(run)
    return run


def _read(folders: Sequence[str]) -> tuple[list[tuple[str, Run]], list[Gap]]:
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
    with access(out, "write"):
        for source in (Path(folder, name) for folder in folders for name in PER_CASE):
            if source.is_dir():
                shutil.copytree(source, out / source.name, dirs_exist_ok=True)


def _once(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))
