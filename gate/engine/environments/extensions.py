"""Finds the projects whose compiled extensions the working tree runs, and builds the base's.

`head` is the root of the user's working tree, and `tree` is the root of the base's.
"""

import operator
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from ...globs import is_selected
from ...records import Gap
from ...repo.compiled import LIBRARIES
from ...repo.dependencies import Dependency
from ...repo.dependencies.declared import parse_all
from ...system.files import write_bytes
from ...system.text import parse_toml
from .inventory import Inventory, Package
from .tools import CannotBuild, Tools

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_DECLARED_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")
_SETUPTOOLS = "setuptools>=40.8"  # pip's choice for a project that names no build system
_SETUPTOOLS_WITH_WHEEL = (70, 1)  # from this release on, setuptools needs no `wheel` package


@dataclass(frozen=True)
class Built:
    """A project whose libraries the working tree has. Paths are relative to the root."""

    folder: PurePosixPath
    in_tree: tuple[PurePosixPath, ...]  # the libraries that were built in place
    installed: Package | None  # the installed copy, if that holds libraries


def built_projects(
    head: Path, libraries: Sequence[Path], near: Sequence[Path], inventory: Inventory
) -> list[Built]:
    """Groups the built libraries by project. An installed one is looked for around `near`."""
    in_tree: dict[Path, list[Path]] = {}
    for library in libraries:
        in_tree.setdefault(_project_around(library, head), []).append(library)
    folders = {*in_tree, *(_project_around(path, head) for path in near)}
    installed = dict(_installed_projects(head, folders, inventory))
    return [
        Built(
            PurePosixPath(folder.relative_to(head)),
            tuple(PurePosixPath(file.relative_to(head)) for file in in_tree.get(folder, ())),
            installed.get(folder),
        )
        for folder in sorted({*in_tree, *installed})
    ]


def outdated(projects: Sequence[Built], changed: Sequence[str], head: Path) -> Gap | None:
    """Returns a gap if a source has changed since the working tree's libraries were built."""
    libraries = [head / file for project in projects for file in project.in_tree]
    libraries += [file for project in projects for file in _libraries_of(project.installed)]
    if not libraries:
        return None
    # setuptools gives the file that it builds in place its time in whole seconds.
    built = max(int(library.stat().st_mtime) for library in libraries)
    for name in changed:
        if (head / name).exists() and int((head / name).stat().st_mtime) > built:
            cause = f"`{name}` is newer than `{libraries[0].name}`, which this tree would run"
            return Gap(cause, "Build or install the project again. `uv sync` needs `--reinstall`.")
    return None


def build_requirements(folder: Path, inventory: Inventory) -> list[Dependency]:
    """Lists what it takes to build a project, but for torch, which must be the one that runs it."""
    texts = [_SETUPTOOLS]
    with suppress(OSError, ValueError, KeyError):
        pyproject = parse_toml((folder / "pyproject.toml").read_text(encoding="utf-8"))
        texts = pyproject["build-system"]["requires"]
    if setuptools := inventory.packages.get("setuptools"):
        release = tuple(int(number) for number in re.findall(r"\d+", setuptools.version))
        texts = [*texts, "wheel"] if release < _SETUPTOOLS_WITH_WHEEL else texts
    found = [entry for entry in parse_all(texts) if isinstance(entry, Dependency)]
    return [one for one in found if one.name != "torch" and inventory.holds(one.requirement.marker)]


def build_wheel(project: Built, tree: Path, python: str, target: Path, tools: Tools) -> None:
    """Builds the base's project into the folder `target`."""
    folder = tree / project.folder
    if not any((folder / name).exists() for name in _BUILD_FILES):
        raise CannotBuild("no `setup.py` or `pyproject.toml` says how")
    # The base's tree has no history from which to take a version.
    version = project.installed.version if project.installed else "0"
    arguments = ("build", "--wheel", "--no-build-isolation", f"--out-dir={target}", str(folder))
    tools.uv(python, *arguments, SETUPTOOLS_SCM_PRETEND_VERSION=version)
    with zipfile.ZipFile(next(target.glob("*.whl"))) as wheel:
        if not any(is_selected(LIBRARIES, name) for name in wheel.namelist()):
            raise CannotBuild("its wheel holds no library, so something else must build that")


def place_libraries(project: Built, wheel: Path, tree: Path) -> None:
    """Puts a wheel's libraries in the base's tree, wherever the working tree has its own."""
    with zipfile.ZipFile(wheel) as archive:
        members = [PurePosixPath(n) for n in archive.namelist() if is_selected(LIBRARIES, n)]
        places = {}
        if project.in_tree:  # which also serves a library that the change renames or removes
            roots = (tree / project.folder / "src", tree / project.folder)
            for member in members:
                root = next((root for root in roots if (root / member.parent).is_dir()), roots[-1])
                places[root / member] = member
        for own in project.in_tree:
            if namesakes := [member for member in members if member.name == own.name]:
                places[tree / own] = max(namesakes, key=lambda member: _shared_end(member, own))
        for place, member in places.items():
            place.unlink(missing_ok=True)
            write_bytes(place, archive.read(str(member)))


def _shared_end(one: PurePosixPath, other: PurePosixPath) -> int:
    """Counts the parts that two paths have in the same place, from their ends."""
    return sum(map(operator.eq, reversed(one.parts), reversed(other.parts)))


def _project_around(path: Path, head: Path) -> Path:
    for folder in (path, *path.parents):
        if folder == head or any((folder / name).is_file() for name in _BUILD_FILES):
            return folder
    return head


def _installed_projects(
    head: Path, folders: set[Path], inventory: Inventory
) -> Iterator[tuple[Path, Package]]:
    """Yields each package with libraries that was installed from the working tree's code."""
    by_name = {name: folder for folder in folders for name in _declared_names(folder)}
    for package in inventory.packages.values():
        folder = by_name.get(package.name)
        url = package.origin.get("url", "")
        if url.startswith("file://"):
            source = Path(unquote(url.removeprefix("file://"))).resolve()
            if source.is_relative_to(head) and source.is_dir():
                folder = source
            elif not folder:  # a wheel, or a copy of the tree, whose name is computed
                folder = next((one for one in folders if _has_its_code(one, package)), None)
        if folder and _libraries_of(package):
            yield folder, package


def _declared_names(folder: Path) -> Iterator[str]:
    """Yields the first name that each of a project's build files gives, outside an extension."""
    for file in (folder / name for name in _BUILD_FILES):
        with suppress(OSError):
            text = re.sub(r"Extension\(\s*name", "", file.read_text(errors="replace"))
            if found := _DECLARED_NAME.search(text):
                yield canonicalize_name(found[1])


def _has_its_code(folder: Path, package: Package) -> bool:
    modules = [file for file in package.files if file.endswith(".py")]
    shared = [f for f in modules if (folder / f).exists() or (folder / "src" / f).exists()]
    return len(shared) > len(modules) / 2


def _libraries_of(package: Package | None) -> list[Path]:
    if not package:
        return []
    files = [package.info.parent / file for file in package.files if is_selected(LIBRARIES, file)]
    return [file for file in files if file.exists()]
