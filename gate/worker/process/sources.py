"""Makes a worker that is to run the base commit import the base's code.

The base is checked out beside the user's own tree, the *head*. But an editable install points into
the head, and an ordinary install is a copy of it. Left alone, both sides of a comparison would
import the same files, and it would pass for ever.
"""

import filecmp
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from ...protocol import Sources, Usage

_TORCHGATE_FOLDER = Path(__file__).resolve().parents[2]


class SourceGuard:
    """Redirects imports from the head to this worker's tree. On the head, it does nothing."""

    def __init__(self, sources: Sources, *, tree: Path, head: Path) -> None:
        self._sources = sources
        self._tree = tree
        self._head = head

    @classmethod
    def install(cls, sources: Sources) -> "SourceGuard":
        """Returns a guard. On the base, it rewrites `sys.path` and becomes the first finder."""
        guard = cls(sources, tree=Path(sources.tree), head=Path(sources.head))
        if guard._is_on_base:
            sys.path[:] = [str(guard._counterpart(entry) or entry) for entry in sys.path]
            sys.meta_path.insert(0, guard)
        return guard

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Finds a module as Python would, but answers with the base's file for one of the head."""
        spec = self._ask_other_finders(name, path, target)
        if not (spec and spec.origin and spec.has_location):
            return spec
        origin = Path(spec.origin)
        file = self._counterpart(spec.origin) or self._counterpart_of_installed(name, origin)
        if file is None or file.resolve() == origin.resolve():
            return spec
        if not file.exists():
            missing = file.relative_to(self._tree)
            raise ModuleNotFoundError(f"the base has no `{missing}`", name=name)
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
        return replace(usage, foreign=None)

    @property
    def _is_on_base(self) -> bool:
        return self._tree != self._head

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
        file = self._sources.packages.get(name)
        if not file or origin.is_relative_to(self._tree):
            return None
        if not _have_same_contents(origin, self._head / file):
            return None
        return self._tree / file


def _have_same_contents(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
