"""Which cases a change provably can't affect. Any doubt runs the case."""

from collections.abc import Iterable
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
_PROSE = ("*.md", "*.rst", "LICENSE*", "CODEOWNERS", ".gitignore")
_BUILD_SCRIPTS = ("setup.py", "sitecustomize.py", "usercustomize.py")


class Changes:
    def __init__(self, base: Base, has_other_python: bool) -> None:
        self._base, self._own = base, (own := base.own)
        self._root = root = Path(base.sources.head)
        # These are compared case by case.
        judges = {
            own.path.resolve(),
            own.spec.baseline and own.spec.baseline.resolve(),
        }
        judges |= {(own.spec.stored_outputs(case.id) or root).resolve() for case in own.spec.cases}
        self._changed = {Path(name) for name in base.sources.changed}
        unseen = [
            str(n) for n in sorted(self._changed) if root / n not in judges and self._is_unseen(n)
        ]
        self._changes_code = any(name.suffix == ".py" for name in self._changed)
        self.changes_prose = any(is_selected(_PROSE, name.name) for name in self._changed)
        self.doubt = None
        if not base.project:
            self.doubt = "the base has no spec that can be read"
        elif has_other_python:
            self.doubt = "the base has another Python"
        elif unseen:
            self.doubt = f"there is no telling what depends on {some(unseen)}"
        elif own.spec.untracked and self._changes_code:
            self.doubt = "the changed code may be what makes the `untracked` files"
        files = [*Repository(root).files(), *base.sources.changed]
        self._graph, self._in_git = ImportGraph(root, files), {root / name for name in files}

    def may_skip(self, case: Case) -> bool:
        """Whether a trace of the case could show it to be untouched."""
        before, own = self._base.project, self._own
        if self.doubt or not before or self._base.twin(case) != case or case.device.base_python:
            return False
        if any(
            read(before, case.id) != read(own, case.id)
            for read in (Project.rows, Project.stored_outputs)
        ):
            return False
        # A trace doesn't go through a script, or the code of a backend that isn't ours.
        if not isinstance(case, ModelCase):
            return False
        if case.backend.use not in BACKENDS and self._changes_code:
            return False
        return not self._reaches([own.spec.folder / case.factory.rpartition(":")[0]])

    def is_untouched(self, case: Case, found: Measurement, usage: Usage) -> bool:
        # An upgrade that no file records still shows against the baseline's rows.
        versions = {row.torch for row in self._own.rows(case.id) if row.torch}
        if not found.environment or (versions and found.environment.torch not in versions):
            return False
        if usage.starts_programs and self._changed:
            return False
        named = (self._own.spec.folder / name for name in case.data_files)
        files = [*map(Path, usage.files), *(file.resolve() for file in named)]
        if self._changes_code and any(map(self._may_be_generated, files)):
            return False
        if {(self._root / name).parent for name in self._changed if name.suffix != ".py"} & set(
            map(Path, usage.listed)
        ):
            return False
        return not self._reaches(files, usage.modules)

    def _may_be_generated(self, file: Path) -> bool:
        is_ignored = file.is_relative_to(self._root) and file not in self._in_git
        return is_ignored and file.suffix != ".pyc" and file.is_file()

    def _reaches(self, files: Iterable[Path], modules: Iterable[str] = ()) -> bool:
        inside = (file.relative_to(self._root) for file in files if file.is_relative_to(self._root))
        return bool(self._graph.reach(inside, modules) & self._changed)

    def _is_unseen(self, name: Path) -> bool:
        """Native code reads files behind Python's back, and nothing shows who misses a file."""
        path = self._root / name
        if path.is_symlink() or not path.exists():
            return True
        if is_selected(_PROSE, name.name):
            return False
        return name.suffix != ".py" or name.name in _BUILD_SCRIPTS
