"""Finds the cases that a change provably can't affect, for `--changed`. Any doubt runs the case.

`may_skip` decides from the files alone. The case is then traced, which records the files and
modules that it uses, and `is_untouched` decides from that trace.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..catalog.backends import BACKENDS
from ..globs import is_selected
from ..protocol import Usage
from ..records import Case, Measurement, ModelCase
from ..store.project import Project
from ..system.modules import ImportGraph
from ..units import some
from .base import Base
from .git import Repository

# No build or library reads these, so they only matter to a model that does.
PROSE = ("*.md", "*.rst", "LICENSE*", "CODEOWNERS", ".gitignore")
# These take effect without being imported by the project's code.
_BUILD_SCRIPTS = ("setup.py", "sitecustomize.py", "usercustomize.py")


@dataclass(frozen=True, eq=False)
class Changes:
    """What differs between one base and the working tree."""

    base: Base
    root: Path  # of the working tree
    changed: set[Path]  # relative to the root
    doubt: str | None  # why no case at all can be skipped
    imports: ImportGraph
    in_git: set[Path]  # the files that are tracked or changed, as absolute paths

    @classmethod
    def since(cls, base: Base, *, has_other_python: bool) -> "Changes":
        root = Path(base.sources.head)
        changed = {Path(name) for name in base.sources.changed}
        doubt = _find_doubt(base, changed, has_other_python=has_other_python)
        files = [*Repository(root).files(), *base.sources.changed]
        in_git = {root / name for name in files}
        return cls(base, root, changed, doubt, ImportGraph.of(root, files), in_git)

    @property
    def changes_prose(self) -> bool:
        return any(is_selected(PROSE, name.name) for name in self.changed)

    def may_skip(self, case: Case) -> bool:
        """Returns whether a trace of the case could show it to be untouched."""
        before, own = self.base.project, self.base.own
        if self.doubt or not before or self.base.twin(case) != case or case.device.base_python:
            return False
        if before.rows(case.id) != own.rows(case.id):
            return False
        if before.stored_outputs(case.id) != own.stored_outputs(case.id):
            return False
        # A trace doesn't go through a script, or the code of a backend that isn't ours.
        if not isinstance(case, ModelCase):
            return False
        if case.backend.use not in BACKENDS and _has_code(self.changed):
            return False
        factory_file = own.spec.folder / case.factory.rpartition(":")[0]
        return not self._reaches_a_change([factory_file])

    def is_untouched(self, case: Case, found: Measurement, usage: Usage) -> bool:
        """Returns whether nothing that the case used in its trace has changed."""
        own = self.base.own
        # An upgrade that no file records still shows against the baseline's rows.
        versions = {row.torch for row in own.rows(case.id) if row.torch}
        if not found.environment or (versions and found.environment.torch not in versions):
            return False
        if usage.starts_programs and self.changed:
            return False
        files = [Path(name) for name in usage.files]
        files += [(own.spec.folder / name).resolve() for name in case.data_files]
        if _has_code(self.changed) and any(self._may_be_generated(file) for file in files):
            return False
        data_folders = {(self.root / name).parent for name in self.changed if name.suffix != ".py"}
        if any(Path(folder) in data_folders for folder in usage.listed):
            return False
        return not self._reaches_a_change(files, usage.modules)

    def _may_be_generated(self, file: Path) -> bool:
        is_ignored = file.is_relative_to(self.root) and file not in self.in_git
        return is_ignored and file.suffix != ".pyc" and file.is_file()

    def _reaches_a_change(self, files: Iterable[Path], modules: Iterable[str] = ()) -> bool:
        inside = [file.relative_to(self.root) for file in files if file.is_relative_to(self.root)]
        return bool(self.imports.reach(inside, modules) & self.changed)


def _find_doubt(base: Base, changed: set[Path], *, has_other_python: bool) -> str | None:
    """Returns the reason why every case has to run, if there is one."""
    if not base.project:
        return "the base has no spec that can be read"
    if has_other_python:
        return "the base has another Python"
    root = Path(base.sources.head)
    compared_by_case = gate_files(base.own)
    untraceable = [
        str(name)
        for name in sorted(changed)
        if root / name not in compared_by_case and _is_untraceable(root / name)
    ]
    if untraceable:
        return f"there is no telling what depends on {some(untraceable)}"
    if base.own.spec.untracked and _has_code(changed):
        return "the changed code may be what makes the `untracked` files"
    return None


def gate_files(own: Project) -> set[Path]:
    """Returns the spec, the baseline and the stored outputs."""
    files = [own.path, own.spec.baseline]
    files += [own.spec.stored_outputs(case.id) for case in own.spec.cases]
    return {file.resolve() for file in files if file}


def _has_code(files: Iterable[Path]) -> bool:
    return any(file.suffix == ".py" for file in files)


def _is_untraceable(file: Path) -> bool:
    """Returns whether a case could depend on a changed file without its trace showing that."""
    if file.is_symlink() or not file.exists():  # no trace shows who misses a file
        return True
    if is_selected(PROSE, file.name):
        return False
    # Native code reads data files behind Python's back.
    return file.suffix != ".py" or file.name in _BUILD_SCRIPTS
