"""Finds out whether each side ran its own tree's code, and which files that took.

A *side* is the working tree (`head`) or the base commit. One that ran the other's code, or an
installed copy, would make their comparison meaningless, so that is recorded as a `Gap`.
"""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from ..protocol import Sources, Usage
from ..records import Duel, Gap, Measurement
from ..repo.installed import SourceTree

_REINSTALL = "Install the project in editable mode, or install it again before the gate runs."
_MAX_FILES_IN_ADVICE = 5  # a choice: the advice must stay readable as one line


@dataclass(frozen=True)
class Tree:
    """Where one side of a case runs, and whose code it must use."""

    folder: str  # the folder of its spec
    cache: str  # its own scratch folder, two levels inside the run's
    sources: Sources | None
    code: SourceTree | None


def with_usage(found: Measurement, head: Tree, usage: Usage | None) -> Measurement:
    """Adds the files that the working tree's side read, and a gap if it ran a stale copy."""
    if not usage:
        return found
    run_scratch = str(Path(head.cache).parents[1])
    temporary_places = (run_scratch, f"{tempfile.gettempdir()}/torchinductor_")
    reads = tuple(file for file in usage.files if not file.startswith(temporary_places))
    found = replace(found, reads=reads)
    if head.code and (stale := head.code.stale_copy(usage.packages)):
        gap = Gap(f"it did not run this tree's code: {stale}", _REINSTALL)
        found = replace(found, gaps=tuple({*found.gaps, gap}))
    return found


def with_wrong_source(duel: Duel, base: Tree, usage: Usage | None) -> Duel:
    """Marks the duel as having no base, if the base's side ran other code than its own."""
    if not usage:
        return duel
    if usage.foreign:
        cause = f"it read `{usage.foreign}` from the working tree"
        remedy = "Have the factory find that file by a relative path."
    elif base.code and (stale := base.code.stale_copy(usage.packages)):
        cause = stale
        remedy = _REINSTALL
    else:
        return duel
    return replace(duel, no_base=Gap(f"the base did not run its code: {cause}", remedy))


def with_lacking_data(found: Measurement, sources: Sources | None) -> Measurement:
    """Voids the comparison of a case that needs data whose base version could not be had."""
    duel = found.duel
    if not sources or not duel:
        return found
    for name, gap in sources.lacking.items():
        data = Path(sources.head, name).resolve()
        is_read = any(Path(file).is_relative_to(data) for file in found.reads)
        is_missed = duel.no_base and Path(name).name in duel.no_base.cause  # by native code too
        if is_read or is_missed:
            return replace(found, duel=Duel(commit=duel.commit, marks=duel.marks, no_base=gap))
    return found


def sharing_advice(found: Measurement, head: Tree, base: Tree) -> str:
    """Advises how to give a base that can't run the files that only the working tree has."""
    sources = base.sources
    if not sources:
        return ""
    missing = []
    for file in map(Path, found.reads):
        if not file.is_relative_to(sources.head) or not file.is_file():
            continue
        in_base = Path(sources.tree, file.relative_to(sources.head))
        if not in_base.exists():
            missing.append(os.path.relpath(file, head.folder))
    if not missing:
        return ""
    names = ", ".join(sorted(missing)[:_MAX_FILES_IN_ADVICE])
    return f"If both sides may share what the base lacks, add `untracked: [{names}]` to the spec."
