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

_SITES = ("site-packages", "dist-packages")
# Code like this loads a library by its path, which as a rule is beside the package's own files.
_LOADS_BY_PATH = re.compile(rb"load_library|LoadLibrary|CDLL")


def install_built_finders() -> None:
    """Adds both finders, once."""
    if _BuiltModules not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _InstalledPackages)
        sys.meta_path.append(_BuiltModules)


def link_built_files(installed: Path, own: Path) -> None:
    """Links an installed package's libraries into a scratch copy of its source."""
    for library in _libraries_lacking(installed, own):
        link = own / library.relative_to(installed)
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # another worker was faster
            link.symlink_to(library)


class _BuiltModules:
    """The last finder. It takes an extension or a build's version file from the installed copy."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not path or any(site in folder for folder in path for site in _SITES):
            return None
        *packages, module = name.split(".")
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
        installed = next((folder for folder in packages if folder.parent.name in _SITES), None)
        if not installed or installed == packages[0]:
            return None
        own = packages[0]
        if not any(_libraries_lacking(installed, own)):
            return None
        if not any(_LOADS_BY_PATH.search(file.read_bytes()) for file in own.rglob("*.py")):
            return None
        return PathFinder.find_spec(name, [str(installed.parent)])


def _libraries_lacking(installed: Path, own: Path) -> Iterator[Path]:
    for pattern in ("*.so", "*.so.*", "*.dylib"):
        for library in installed.rglob(pattern):
            if not (own / library.relative_to(installed)).exists():
                yield library
