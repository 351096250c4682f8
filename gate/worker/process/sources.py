"""Makes a worker that is to run the base commit import the base's code.

The base is checked out beside the user's own tree, the *head*. But an editable install points into
the head, and an ordinary install is a copy of it. Left alone, both sides of a comparison would
import the same files, and it would pass for ever.
"""

import filecmp
import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from ...protocol import Sources, Usage
from ...system.modules import module_names
from .built import install_built_finders, link_built_files

_TORCHGATE_FOLDER = Path(__file__).resolve().parents[2]
_MAPPED_FILES = Path("/proc/self/maps")  # Linux's list of them, with the path last on each line


class SourceGuard:
    """Redirects imports from the head to this worker's tree. On the head, it does nothing."""

    def __init__(self, sources: Sources, *, tree: Path, head: Path) -> None:
        self._sources = sources
        self._tree = tree
        self._head = head

    @classmethod
    def install(cls, sources: Sources) -> "SourceGuard":
        """Returns a guard. On the base, it rewrites `sys.path` and becomes the first finder."""
        install_built_finders()
        guard = cls(sources, tree=Path(sources.tree), head=Path(sources.head))
        if guard._is_on_base:
            sys.path[:] = [str(guard._counterpart(entry) or entry) for entry in sys.path]
            sys.meta_path.insert(0, guard)
            if guard._may_compile_otherwise():
                # torch keeps what it compiles on demand in one folder, by its name alone.
                os.environ["TORCH_EXTENSIONS_DIR"] = str(guard._tree.with_name("torch-extensions"))
        return guard

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Finds a module as Python would, but answers with the base's file for one of the head."""
        spec = self._ask_other_finders(name, path, target)
        if not spec:
            return self._find_removed(name)
        if not (spec.origin and spec.has_location):
            return self._with_own_folders(spec)
        origin = Path(spec.origin)
        file = self._counterpart(spec.origin) or self._counterpart_of_installed(name, origin)
        if file is None or file.resolve() == origin.resolve():
            return spec
        if not file.exists():
            if removed := self._find_removed(name):  # such as a module that became a package
                return removed
            missing = file.relative_to(self._tree)
            raise ModuleNotFoundError(f"the base has no `{missing}`", name=name)
        if file.name == "__init__.py" and self._is_in_environment(origin.resolve()):
            link_built_files(origin.parent, file.parent)
        return spec_from_file_location(name, file)

    def checked(self, usage: Usage) -> Usage:
        """Returns the usage with `foreign` set to a changed file that the base read in the head."""
        changed = set(self._sources.changed) if self._is_on_base else set()
        for file in sorted(usage.files):
            counterpart = self._counterpart(file)
            if counterpart is None:
                continue
            name = str(counterpart.relative_to(self._tree))
            if name in changed:
                return replace(usage, foreign=name)
        return replace(usage, foreign=self._foreign_library() if changed else None)

    @property
    def _is_on_base(self) -> bool:
        return self._tree != self._head

    def _may_compile_otherwise(self) -> bool:
        """Tells whether the change edits a compiled source, or Python that holds or builds one."""
        files = (self._tree / name for name in self._sources.changed if name.endswith(".py"))
        texts = (file.read_bytes() for file in files if file.is_file())
        return bool(self._sources.compiled) or any(b"cpp_extension" in text for text in texts)

    def _foreign_library(self) -> str | None:
        """Returns a library in the head that this process has loaded, if its sources changed."""
        if not self._sources.compiled or not _MAPPED_FILES.exists():
            return None
        for line in os.fsdecode(_MAPPED_FILES.read_bytes()).splitlines():
            _addresses, permissions, *_, file = line.split(maxsplit=5)
            if "x" in permissions and file.startswith("/") and (own := self._counterpart(file)):
                return str(own.relative_to(self._tree))
        return None

    def _with_own_folders(self, spec: ModuleSpec) -> ModuleSpec:
        """Points a namespace package at this tree's folders, in place of the head's."""
        folders = list(spec.submodule_search_locations or ())
        # An editable install lists a placeholder there too, which is no path.
        own = [str(self._counterpart(one) or one) if "/" in one else one for one in folders]
        if own != folders:
            spec.submodule_search_locations = own
        return spec

    def _find_removed(self, name: str) -> ModuleSpec | None:
        """Finds a module that the change removes or renames, which no install of it knows."""
        place = self._removed.get(name)
        if not place or name in sys.stdlib_module_names:
            return None
        return FileFinder(str(place.parent), (SourceFileLoader, [".py"])).find_spec(name)

    @functools.cached_property
    def _removed(self) -> dict[str, Path]:
        """The modules and packages that only this tree has, by each name that could import them."""
        removed: dict[str, Path] = {}
        for file in map(Path, self._sources.changed):
            if file.suffix != ".py" or not (self._tree / file).exists():
                continue
            for place in (file, *file.parents[:-1]):
                if not (self._head / place).exists():
                    module = place.with_name(f"{place.stem}.py")
                    removed |= dict.fromkeys(module_names(self._tree, module), self._tree / place)
        return removed

    def _ask_other_finders(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec:
                    return spec
        return None

    def _counterpart(self, location: str) -> Path | None:
        """Returns where this tree has a file or folder of the head, or None for any other path."""
        path = Path(os.path.realpath(location))
        if not path.is_relative_to(self._head) or path.is_relative_to(self._tree):
            return None
        if self._is_in_environment(path) or path.is_relative_to(_TORCHGATE_FOLDER):
            return None
        return self._tree / path.relative_to(self._head)

    def _is_in_environment(self, path: Path) -> bool:
        """Tells whether a path belongs to a Python environment, which often lies in the head."""
        if "site-packages" in path.parts:
            return True
        prefixes = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
        prefixes_in_head = [prefix for prefix in prefixes if self._head in prefix.parents]
        return any(path.is_relative_to(prefix) for prefix in prefixes_in_head)

    def _counterpart_of_installed(self, name: str, origin: Path) -> Path | None:
        """Returns this tree's file for a module whose `origin` is a copy of the head's file."""
        file = self._sources.packages.get(name) or self._in_namespace(name)
        if not file or origin.is_relative_to(self._tree):
            return None
        if not _have_same_contents(origin, self._head / file):
            return None
        return self._tree / file

    def _in_namespace(self, name: str) -> str | None:
        """Returns the changed module or package that a namespace package holds under this name."""
        folders, _, last = name.rpartition(".")
        file = self._sources.packages.get(last, "") if folders else ""
        return file if name in module_names(self._head, Path(file)) else None


def _have_same_contents(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
