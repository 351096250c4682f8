"""Makes a duel's base run the base's code.

An editable install points into the user's tree, and an ordinary one is a copy of it. Left alone,
both sides would import the same files, and the duel would pass for ever.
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

_OURS = Path(__file__).resolve().parents[2]


class SourceGuard:
    """On the base's side, it is also the first finder of every import."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._tree, self._head = Path(sources.tree), Path(sources.head)
        if self._tree != self._head:
            sys.path[:] = [str(self._counterpart(entry) or entry) for entry in sys.path]
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if not (spec and spec.origin and spec.has_location):
            return spec
        file = self._counterpart(spec.origin) or self._installed_from(name, Path(spec.origin))
        if file is None or file.resolve() == Path(spec.origin).resolve():
            return spec
        if not file.exists():
            missing = file.relative_to(self._tree)
            raise ModuleNotFoundError(f"the base has no `{missing}`", name=name)
        return spec_from_file_location(name, file)

    def checked(self, usage: Usage) -> Usage:
        """With any changed file that the base read from the working tree."""
        changed = set(self._sources.changed) if self._tree != self._head else set()
        ours = filter(None, map(self._counterpart, sorted(usage.files)))
        names = (str(file.relative_to(self._tree)) for file in ours)
        return replace(usage, foreign=next(filter(changed.__contains__, names), None))

    def _counterpart(self, place: str) -> Path | None:
        """Where this side keeps what the user's tree has at `place`."""
        path = Path(os.path.realpath(place))
        if not path.is_relative_to(self._head) or path.is_relative_to(self._tree):
            return None
        if self._is_installed(path) or path.is_relative_to(_OURS):
            return None
        return self._tree / path.relative_to(self._head)

    def _is_installed(self, path: Path) -> bool:
        """The user's environment often lies inside their tree."""
        prefixes = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
        inner = (prefix for prefix in prefixes if self._head in prefix.parents)
        return "site-packages" in path.parts or any(map(path.is_relative_to, inner))

    def _installed_from(self, name: str, origin: Path) -> Path | None:
        """This side's version of a module that was installed from the user's tree."""
        file = self._sources.packages.get(name)
        if file and not origin.is_relative_to(self._tree) and _are_equal(origin, self._head / file):
            return self._tree / file
        return None


def _are_equal(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
