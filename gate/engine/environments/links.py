"""Fills a layer's site-packages with links to another Python's packages.

A folder is linked whole where it can be. One that several packages share, as a namespace does, is
made anew and filled with links in turn.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .inventory import Inventory, Package


@dataclass(frozen=True)
class _Choice:
    """The files and folders of the packages to link, and of those to leave out."""

    kept: set[str]
    dropped: set[str]
    with_loose_files: bool  # whether to link what no package owns
    own_sites: tuple[Path, ...]

    def leaves_out(self, path: PurePosixPath, source: Path) -> bool:
        if path.name == "__pycache__":  # the layer's Python writes its own
            return True
        if path.suffix == ".pth" and len(path.parts) == 1 and source not in self.own_sites:
            return True  # its Python doesn't run it either
        is_loose = str(path) not in self.dropped
        return str(path) not in self.kept and not (is_loose and self.with_loose_files)


def link_packages(
    site: Path, inventory: Inventory, without: set[str], *, with_loose_files: bool = True
) -> None:
    """Links all of an inventory's packages into `site`, but those named and those already there."""
    packages = inventory.packages.values()
    choice = _Choice(
        kept=_paths(package for package in packages if package.name not in without),
        dropped=_paths(package for package in packages if package.name in without),
        with_loose_files=with_loose_files,
        own_sites=inventory.own_sites,
    )
    _merge(site, PurePosixPath(), inventory.sites, choice)


def _paths(packages: Iterable[Package]) -> set[str]:
    """Returns the packages' files and every folder above those."""
    paths = {file for package in packages for file in package.files}
    level = paths
    while level := {path.rpartition("/")[0] for path in level if "/" in path}:
        paths = paths | level
    return paths


def _merge(site: Path, folder: PurePosixPath, sources: Sequence[Path], choice: _Choice) -> None:
    """Links what the sources have in one of their folders. The first source wins, as in imports."""
    having: dict[PurePosixPath, list[Path]] = {}
    for source in sources:
        for entry in (source / folder).iterdir():
            if not choice.leaves_out(folder / entry.name, source):
                having.setdefault(folder / entry.name, []).append(source)
    for path, found in having.items():
        first, target = found[0] / path, site / path
        is_namespace = first.is_dir() and not (first / "__init__.py").exists()
        is_merged = is_namespace and not path.name.endswith("-info")
        found = [one for one in found if (one / path).is_dir()] if is_merged else found[:1]
        is_whole = len(found) == 1 and str(path) not in choice.dropped
        if not target.exists() and not target.is_symlink() and (is_whole or not first.is_dir()):
            target.symlink_to(first)
        elif first.is_dir() and not target.is_file() and (str(path) in choice.kept or is_namespace):
            _make_own_folder(target)
            _merge(site, path, found, choice)


def _make_own_folder(target: Path) -> None:
    """Makes a folder that can be written to. In place of a link, it holds links to the contents."""
    entries = []
    if target.is_symlink():
        entries = list(target.readlink().iterdir())
        target.unlink()
    target.mkdir(exist_ok=True)
    for entry in entries:
        (target / entry.name).symlink_to(entry)
