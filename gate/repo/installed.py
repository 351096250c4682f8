"""Notices an installed copy of the project that ran in place of a tree's own code."""

import filecmp
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import GitError
from ..system.modules import import_roots
from .git import Repository

_NOT_THE_PROJECT = {"site-packages", "third_party", "vendor", "_vendor", "build"}


class SourceTree:
    """A tree's Python files, under each name that could import them."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self._root = root
        self._compare_once = functools.cache(self._compare)
        self._places: dict[str, set[Path]] = {}
        for file in files:
            if file.suffix == ".py" and not _NOT_THE_PROJECT & set(file.parts):
                for place in (file, *file.parents[:-1]):
                    if not place.parent.name or not (root / place.parent / "__init__.py").exists():
                        self._places.setdefault(place.stem, set()).add(place)

    @classmethod
    def around(cls, folder: Path) -> "SourceTree":
        with suppress(GitError):
            repository = Repository.around(folder)
            names = (*repository.files(), *repository.untracked())
            return cls(repository.root, map(Path, names))
        return cls.under(import_roots(folder)[-1])

    @classmethod
    def under(cls, root: Path) -> "SourceTree":
        return cls(root, (file.relative_to(root) for file in _python_files(root)))

    def stale_copy(self, packages: Mapping[str, str]) -> str | None:
        """`packages` are the top-level modules that a process imported, each with its place."""
        found = (
            self._compare_once(name, Path(place))
            for name, place in packages.items()
            if name in self._places
        )
        return next(filter(None, found), None)

    def _compare(self, name: str, used: Path) -> str | None:
        if used.is_relative_to(self._root) and "site-packages" not in used.parts:
            return None
        if used.is_file() and _is_from_an_index(used):
            return None
        theirs = [file.relative_to(used) for file in _python_files(used)] or [Path()]
        differences = []
        for place in sorted(self._places[name]):
            shared = [file for file in theirs if (self._root / place / file).is_file()]
            if 2 * len(shared) <= len(theirs):  # it only shares the name
                continue
            differing = (
                place / file
                for file in shared
                if "version" not in file.name  # builds write such files
                and not filecmp.cmp(self._root / place / file, used / file, shallow=False)
            )
            if not (first := next(differing, None)):
                return None
            differences.append(first)
        return (
            f"it imported `{name}` from `{used}`, not from `{differences[0]}`"
            if differences
            else None
        )


def _is_from_an_index(module: Path) -> bool:
    """A lone module shares its name too easily, so where it came from has to tell."""
    records = (info for info in module.parent.glob("*.dist-info/RECORD"))
    owners = (r for r in records if f"\n{module.name},".encode() in b"\n" + r.read_bytes())
    return any(not owner.with_name("direct_url.json").exists() for owner in owners)


def _python_files(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if name[0] != "."]
        yield from (Path(parent, name) for name in files if name.endswith(".py"))
