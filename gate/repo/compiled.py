"""Tells which files a project compiles, and which libraries in its tree were built from them."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from ..globs import is_selected
from ..system.text import parse_toml
from .git import Repository
from .ignored import MAX_FILES

_SOURCE_SUFFIXES = {
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".m", ".mm"),
    *(".cu", ".cuh", ".hip", ".pyx", ".pxd", ".pxi", ".rs", ".f", ".f90", ".S"),
}
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "*.cmake", "meson.build", "Cargo.toml", "Cargo.lock")
_SCRIPTS = ("Makefile", "*.mk", "*.sh")  # these count if they link a library
_BUILD_TOOLS = ("setuptools", "scikit-build", "maturin", "meson-python")  # in pyproject.toml
LIBRARIES = ("*.so", "*.so.*", "*.dylib")
# Folders of tools and environments, and those in which setuptools keeps its drafts.
_NOT_SEARCHED = (".*", "site-packages", "node_modules", "lib.*", "temp.*", "bdist.*")
_AOTINDUCTOR = b"AOTInductorModel"  # starts the names that a compiled model exports


def has_sources(names: Iterable[str]) -> bool:
    return any(PurePosixPath(name).suffix in _SOURCE_SUFFIXES for name in names)


def changed_sources(tree: Path, head: Path, changed: Iterable[str]) -> list[str]:
    """Lists the changed files that a build would compile, or that say how to."""
    return [name for name in changed if _decides_a_build(tree / name, head / name)]


def built_libraries(repository: Repository) -> list[Path]:
    """Lists the libraries that git doesn't hold, in a repository that has sources for them."""
    if not has_sources([*repository.files(), *repository.untracked()]):
        return []
    found = []
    for part in (repository, *repository.submodules()):
        for name in (*part.ignored(), *part.untracked()):
            if not any(is_selected(_NOT_SEARCHED, folder) for folder in name.split("/")[:-1]):
                files = islice(_files_under(part.root / name), MAX_FILES)
                found += [file for file in files if is_selected(LIBRARIES, file.name)]
    return [library for library in found if not _is_a_model(library)]


def _decides_a_build(before: Path, now: Path) -> bool:
    if now.suffix in _SOURCE_SUFFIXES or is_selected(_BUILD_FILES, now.name):
        return True
    if now.name == "pyproject.toml":
        return _build_settings(before) != _build_settings(now)
    if now.suffix == ".py":  # Cython and mypyc compile Python too
        return any(now.parent.glob(f"{now.stem}.cpython-*.so"))
    return is_selected(_SCRIPTS, now.name) and now.is_file() and b"-shared" in now.read_bytes()


def _build_settings(pyproject: Path) -> list[object]:
    document = {}
    with suppress(OSError, ValueError):
        document = parse_toml(pyproject.read_text(encoding="utf-8"))
    tools = document.get("tool", {})
    return [document.get("build-system"), *(tools.get(name) for name in _BUILD_TOOLS)]


def _files_under(path: Path) -> Iterator[Path]:
    """Yields a path's files, outside Python environments and tools' folders."""
    if path.is_file():
        yield path
    for parent, folders, files in os.walk(path):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not is_selected(_NOT_SEARCHED, name)]
        yield from (Path(parent, name) for name in files if Path(parent, name).is_file())


def _is_a_model(library: Path) -> bool:
    """Tells whether a library was compiled from a model, and so from the project's Python."""
    if not library.stat().st_size:
        return False
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(_AOTINDUCTOR) >= 0
