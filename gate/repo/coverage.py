"""Holds what a change touches against the lines that a run's cases ran and the files they read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..records import Case, CaseResult, Coverage, ModelCase
from ..system.modules import module_names
from .base import Base, is_dependency
from .changes import gate_files
from .edits import find_edits
from .pointers import is_dvc_pointer
from .statements import Statement, that_ran


@dataclass(frozen=True)
class Checked:
    """How much of a change a run checked. `Run` has these fields too, and describes them."""

    coverage: Coverage | None = None
    removals: Coverage | None = None
    unread: tuple[str, ...] = ()


def find_checked(base: Base, results: Sequence[CaseResult]) -> Checked:
    """Works out what these cases checked, while the base is still checked out."""
    compared = [result.measurement for result in results if result.results]
    changed, removals = _Tally(), _Tally()
    for name, edits in find_edits(base.sources).items():
        traced = {line for found in compared for line in found.ran.get(name, ())}
        ran = that_ran(edits.statements, traced)
        left_out = _functions_of_the_spec(base, name)
        changed.add(name, [item for item in edits.changed if item.scope not in left_out], ran)
        removals.add(name, [item for item in edits.at_removals if item.scope not in left_out], ran)
    return Checked(changed.total(), removals.total(), _unread(base, results))


class _Tally:
    """Counts statements by their first lines. A line ran if all that starts on it did."""

    def __init__(self) -> None:
        self._lines = 0
        self._missed: dict[str, set[int]] = {}

    def add(self, name: str, statements: Sequence[Statement], ran: set[Statement]) -> None:
        self._lines += len({item.line for item in statements})
        self._missed[name] = {item.line for item in statements if item not in ran}

    def total(self) -> Coverage:
        return Coverage.of(self._lines, self._missed)


def _functions_of_the_spec(base: Base, name: str) -> set[str]:
    """Returns the functions in a file that only set up the gate's cases, such as factories."""
    root, spec = Path(base.sources.head), base.own.spec
    modules = set(module_names(root, Path(name)))
    functions = set()
    for reference in {reference for case in spec.cases for reference in _references(case)}:
        source, _, function = reference.rpartition(":")
        if source in modules or (source and (spec.folder / source).resolve() == root / name):
            functions.add(function)
    return functions


def _references(case: Case) -> Iterator[str]:
    if isinstance(case, ModelCase):
        yield from (case.factory, case.backend.use)
        if case.quality:
            yield from (case.quality.data, case.quality.score)


def _unread(base: Base, results: Sequence[CaseResult]) -> tuple[str, ...]:
    """Returns the changed files that aren't Python, and that neither a case nor the gate read."""
    root, spec = Path(base.sources.head), base.own.spec
    has_run = {result.id for result in results if result.measurement.environment}
    read = gate_files(base.own)
    read |= {Path(file) for result in results for file in result.measurement.reads}
    for case in spec.cases:
        if case.id in has_run:  # native code may open these unseen
            read |= {(spec.folder / name).resolve() for name in case.data_files}
    others = [name for name in base.sources.changed if not name.endswith(".py")]
    others = [name for name in others if not _took_effect(name, results)]
    present = [name for name in others if (root / name).is_file()]
    return tuple(name for name in present if (root / name).resolve() not in read)


def _took_effect(name: str, results: Sequence[CaseResult]) -> bool:
    """Tells whether a file gave the base other packages, extensions or data than this tree's."""
    bases = [base for result in results if (base := result.measurement.base)]
    if is_dependency(name) and any(base.upgrades for base in bases):
        return True
    # The data that a pointer moves is listed in its place.
    return is_dvc_pointer(name) or any(name in base.rebuilt for base in bases)
