"""Whether each side ran its own tree's code, and which files that took."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from ..protocol import Sources, Usage
from ..records import Duel, Gap, Measurement
from ..repo.installed import SourceTree

_REINSTALL = "Install the project in editable mode, or install it again before the gate runs."


@dataclass(frozen=True)
class Tree:
    """Where one side of a case runs, and whose code it must use."""

    folder: str  # its spec's
    cache: str  # its own scratch folder, two levels inside the run's
    sources: Sources | None
    code: SourceTree | None


def with_usage(found: Measurement, head: Tree, usage: Usage | None) -> Measurement:
    if not usage:
        return found
    passing = (str(Path(head.cache).parents[1]), f"{tempfile.gettempdir()}/torchinductor_")
    found = replace(found, reads=tuple(f for f in usage.files if not f.startswith(passing)))
    if head.code and (stale := head.code.stale_copy(usage.packages)):
        gap = Gap(f"it did not run this tree's code: {stale}", _REINSTALL)
        found = replace(found, gaps=tuple({*found.gaps, gap}))
    return found


def with_wrong_source(duel: Duel, base: Tree, usage: Usage | None) -> Duel:
    if usage and usage.foreign:
        cause = f"it read `{usage.foreign}` from the working tree"
        remedy = "Have the factory find that file by a relative path."
    elif usage and base.code and (stale := base.code.stale_copy(usage.packages)):
        cause, remedy = stale, _REINSTALL
    else:
        return duel
    return replace(duel, no_base=Gap(f"the base did not run its code: {cause}", remedy))


def sharing_advice(found: Measurement, head: Tree, base: Tree) -> str:
    """For a base that can't run: the line that gives it the files that only this tree has."""
    if not (sources := base.sources):
        return ""
    inside = (Path(f) for f in found.reads if Path(f).is_relative_to(sources.head))
    lacking = sorted(
        os.path.relpath(file, head.folder)
        for file in inside
        if file.is_file() and not Path(sources.tree, file.relative_to(sources.head)).exists()
    )
    line = f"`untracked: [{', '.join(lacking[:5])}]`"
    return f"If both sides may share what the base lacks, add {line} to the spec." * bool(lacking)
