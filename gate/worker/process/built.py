"""Lets a package in a tree use the compiled libraries that only its installed copy has.

`pip install .` builds them into site-packages. But a tree's own code comes first on a worker's
path, where it would hide that copy.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# Code like this loads a library by its path, which as a rule is beside the package's own files.
_LOADS_BY_PATH = re.compile(rb"load_library|LoadLibrary|CDLL")


def install_built_finders() -> None:
    """Adds both finders, once."""
    if _BuiltModules not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _InstalledPackages)
        sys.meta_path.append(_BuiltModules)


def link_built_files(installed: Path, own: Path) -> None:
    """Links an installed package's libraries into a scratch copy of its source."""
    for library in _libraries(installed):
        link = own / library.relative_to(installed)
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # the copy has its own, or another worker was faster
            link.symlink_to(library)


class _BuiltModules:
    """The last finder. It takes an extension or a build's version file from the installed copy."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        *packages, module = name.split(".")
        roots = [Path(folder, *[".."] * len(packages)) for folder in path or ()]
        if not roots or any(map(_holds_installs, roots)):
            return None
        spec = PathFinder.find_spec(name, [os.path.join(e, *packages) for e in sys.path])  # noqa: PTH118
        origin = spec.origin if spec else None
        is_built = origin and (origin.endswith(tuple(EXTENSION_SUFFIXES)) or "version" in module)
        return spec if is_built else None


class _InstalledPackages:
    """Takes a whole package from its installed copy, if it loads that copy's libraries by path.

    The controller then checks that this copy has the tree's code.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            return None
        folders = [Path(entry, name) for entry in sys.path]
        packages = [folder for folder in folders if os.path.isfile(folder / "__init__.py")]  # noqa: PTH113
        if len(packages) < 2 or _holds_installs(packages[0].parent):
            return None
        own = packages[0]
        installed = next((folder for folder in packages if _holds_installs(folder.parent)), None)
        if not installed or any(_libraries(own)) or not any(_libraries(installed)):
            return None
        if not any(_LOADS_BY_PATH.search(file.read_bytes()) for file in own.rglob("*.py")):
            return None
        return PathFinder.find_spec(name, [str(installed.parent)])


def _holds_installs(folder: Path) -> bool:
    """Tells whether an installer has put packages in a folder, so that it is no tree's source."""
    return any(folder.glob("*.dist-info"))


def _libraries(package: Path) -> Iterator[Path]:
    for pattern in ("*.so", "*.so.*", "*.dylib"):
        yield from package.rglob(pattern)
