"""Finds the files in which a tree declares its dependencies, and gathers what they say."""

import configparser
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ... import limits
from ...errors import FileAccessError
from ...globs import is_selected
from ...system.files import digest
from ...system.text import read_text
from . import locks
from .declared import Declared, Dependency, Entry, Include, IndexOption, Unreadable, is_aside
from .pyproject import read_pyproject
from .requirements import read_requirements, read_workflow
from .setuptools import read_setup_cfg, read_setup_py

_Reader = Callable[[str], Iterator[Entry]]

_READERS: dict[str, _Reader] = {
    "pyproject.toml": read_pyproject,
    "setup.py": read_setup_py,
    "setup.cfg": read_setup_cfg,
    "uv.lock": locks.read_uv_lock,
    "poetry.lock": locks.read_poetry_lock,
    "pdm.lock": locks.read_poetry_lock,
    "Pipfile.lock": locks.read_pipfile_lock,
    "pylock.toml": locks.read_pylock,
}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MAIN_FILES = (*_READERS, "requirements.txt", "constraints.txt")
_WORKFLOWS = PurePosixPath(".github/workflows")
_LIST_SUFFIXES = (".txt", ".in", ".lock", ".pip")
# What a reader raises for a file with bad syntax, or with a value of the wrong type.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, SyntaxError, configparser.Error)
_CACHED_FILES = 64  # a choice: most files are the same in both trees, and a lock is slow to parse


class _Source(NamedTuple):
    file: PurePosixPath
    is_main: bool
    is_constraint: bool


def may_declare(name: str) -> bool:
    """Tells whether a file may hold dependencies. Any list may, as another file can include it."""
    file = PurePosixPath(name)
    return _is_declaring(file) or file.suffix in _LIST_SUFFIXES


def read_declared(tree: Path, names: Iterable[str], spec_folder: PurePosixPath) -> Declared:
    """Reads those of the files that declare dependencies, and what they include.

    The main files are the usual ones in the spec's folder and above it, with what those include.
    """
    sources = []
    for file in map(PurePosixPath, sorted(names)):
        if _is_declaring(file) and not is_aside(file, spec_folder):
            is_main = file.name in _MAIN_FILES and spec_folder.is_relative_to(file.parent)
            sources.append(_Source(file, is_main, "constraints" in file.name))
    pending = sorted(sources, key=lambda source: source.is_main)  # taken from the end
    dependencies = []
    options: dict[str, tuple[IndexOption, ...]] = {}
    unreadable = {}
    while pending:
        source = pending.pop()
        name = str(source.file)
        if name in options or not (tree / name).is_file():
            continue
        entries = _read(tree, source.file)
        options[name] = tuple(entry for entry in entries if isinstance(entry, IndexOption))
        unreadable[name] = frozenset(_unreadable(entries, source))
        for entry in entries:
            if isinstance(entry, Dependency):
                is_main = source.is_main and entry.group in ("", "locked")
                is_constraint = source.is_constraint or entry.is_constraint
                dependencies.append(
                    replace(entry, file=name, is_main=is_main, is_constraint=is_constraint)
                )
            elif isinstance(entry, Include):
                pending += _included(entry, source, tree)
    return Declared(tuple(dependencies), options, unreadable)


def _is_declaring(file: PurePosixPath) -> bool:
    if file.name in _READERS or is_selected(("pylock.*.toml",), file.name):
        return True
    if file.parent == _WORKFLOWS:
        return True
    is_named = is_selected(("*requirements*", "*constraints*"), file.name, file.parent.name)
    return is_named and file.suffix in _LIST_SUFFIXES


def _unreadable(entries: Iterable[Entry], source: _Source) -> Iterator[str]:
    """Yields what can't be read, unless the file may only be named like one of dependencies."""
    is_certain = source.is_main or source.file.name == "setup.py"
    for entry in entries:
        if isinstance(entry, Unreadable) and (is_certain or "://" in entry.text):
            yield entry.text


def _included(include: Include, source: _Source, tree: Path) -> list[_Source]:
    path = PurePosixPath(os.path.normpath(source.file.parent / include.path))
    files = [path / name for name in _PROJECT_FILES] if (tree / path).is_dir() else [path]
    is_constraint = source.is_constraint or include.is_constraint
    return [_Source(file, source.is_main, is_constraint) for file in files]


def _read(tree: Path, file: PurePosixPath) -> tuple[Entry, ...]:
    usual: _Reader = locks.read_pylock if file.suffix == ".toml" else read_requirements
    if file.parent == _WORKFLOWS:
        usual = read_workflow
    try:
        text = read_text(tree / file, limits.DEPENDENCY_BYTES).content
    except FileAccessError:
        return (Unreadable(str((tree / file).stat().st_size)),)
    return _parse(_READERS.get(file.name, usual), text)


@functools.lru_cache(_CACHED_FILES)
def _parse(reader: _Reader, text: str) -> tuple[Entry, ...]:
    try:
        return tuple(reader(text))
    except _MALFORMED:
        return (Unreadable(digest(text)),)
