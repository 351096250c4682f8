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

# Folders with these names hold other people's code, or copies of the project's.
_NOT_THE_PROJECT = {"site-packages", "third_party", "vendor", "_vendor", "build"}


class SourceTree:
    """A tree's Python modules and packages, by the top-level name that could import each."""

    def __init__(self, root: Path, places: dict[str, set[Path]]) -> None:
        self.root = root
        self._places = places  # relative to the root
        self._compare_once = functools.cache(self._compare)

    @classmethod
    def around(cls, folder: Path) -> "SourceTree":
        """Indexes the repository around a folder, or outside git, the project around it."""
        with suppress(GitError):
            repository = Repository.around(folder)
            files = [Path(name) for name in (*repository.files(), *repository.untracked())]
            return cls(repository.root, _places_by_name(repository.root, files))
        return cls.under(import_roots(folder)[-1])

    @classmethod
    def under(cls, root: Path) -> "SourceTree":
        files = [file.relative_to(root) for file in _python_files(root)]
        return cls(root, _places_by_name(root, files))

    def stale_copy(self, packages: Mapping[str, str]) -> str | None:
        """Describes the first import that got a differing copy of this tree's code, if any did.

        `packages` are the top-level modules that a process imported, each with its path.
        """
        for name, path in packages.items():
            if name in self._places and (problem := self._compare_once(name, Path(path))):
                return problem
        return None

    def _compare(self, name: str, imported: Path) -> str | None:
        if imported.is_relative_to(self.root) and "site-packages" not in imported.parts:
            return None
        if imported.is_file() and _is_from_an_index(imported):
            return None
        files = [file.relative_to(imported) for file in _python_files(imported)]
        if not files:  # a lone module, which the empty path stands for
            files = [Path()]
        differences = []
        for place in sorted(self._places[name]):
            shared = [file for file in files if (self.root / place / file).is_file()]
            if len(shared) <= len(files) / 2:  # another package, which only shares the name
                continue
            differing = _first_difference(self.root / place, imported, shared)
            if differing is None:
                return None
            differences.append(place / differing)
        if not differences:
            return None
        return f"it imported `{name}` from `{imported}`, not from `{differences[0]}`"


def _places_by_name(root: Path, files: Iterable[Path]) -> dict[str, set[Path]]:
    """Finds the files and folders that could be imported at the top level: those in no package."""
    places: dict[str, set[Path]] = {}
    for file in files:
        if file.suffix != ".py" or _NOT_THE_PROJECT & set(file.parts):
            continue
        for place in (file, *file.parents[:-1]):
            is_at_root = not place.parent.name
            if is_at_root or not (root / place.parent / "__init__.py").exists():
                places.setdefault(place.stem, set()).add(place)
    return places


def _first_difference(source: Path, copy: Path, files: Iterable[Path]) -> Path | None:
    for file in files:
        is_written_by_builds = "version" in file.name
        if not is_written_by_builds and not filecmp.cmp(source / file, copy / file, shallow=False):
            return file
    return None


def _is_from_an_index(module: Path) -> bool:
    """Returns whether a lone module came from a package index, and so only shares its name."""
    entry = f"\n{module.name},".encode()
    for record in module.parent.glob("*.dist-info/RECORD"):
        is_owner = entry in b"\n" + record.read_bytes()
        # Installers write direct_url.json for whatever comes from a path or a URL.
        if is_owner and not record.with_name("direct_url.json").exists():
            return True
    return False


def _python_files(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        if "pyvenv.cfg" in files or "conda-meta" in folders:  # a Python environment
            folders.clear()
        else:
            folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in files if name.endswith(".py"))
