"""Makes layers: virtual environments with a few packages of their own, and links to the rest.

While a layer is a *draft*, it holds only a copy of the metadata of the user's packages. So an
installer sees what is there and fetches only what differs, yet removes nothing of the user's.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...errors import GateError
from ...system.files import digest, locked, write_text
from .inventory import Inventory, Package, packages_in
from .links import link_packages
from .tools import CannotBuild

_FORMAT = 1  # of the cache's entries
_KEY_LENGTH = 24  # a choice: a script's first line holds the path, and may have 127 characters
_UNUSED_SECONDS = 14 * 86400  # a choice: a base is seldom needed again after two weeks
_DONE = "complete"  # the file that marks a whole entry of the cache. Its time is the last use
_STAND_IN = "torchgate-stand-in"  # the file that marks a copy of metadata
_PIP = '#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n'
# Python runs `.pth` files in the order of their names, and this one must have the last word.
_HOOK_FILE = "zzz_torchgate.pth"
_HOOK_MODULE = "_torchgate_path"
_HOOK = '''"""Keeps the layer's packages ahead of those of the Python that it was made from."""
import os, sys

def arrange():
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) not in {sites!r}]
    sys.path += [entry for entry in {appended!r} if entry not in sys.path]
'''


@dataclass(frozen=True)
class Draft:
    prefix: Path
    inventory: Inventory  # of the Python that it is made from

    @classmethod
    def start(cls, prefix: Path, inventory: Inventory, without: Iterable[str] = ()) -> "Draft":
        """Makes a draft in which all packages seem to be installed, except those named."""
        draft = cls(prefix, inventory)
        draft._create()
        for name in inventory.packages.keys() - set(without):
            _write_stand_in(inventory.packages[name], draft.site)
        draft._write_hook(inventory.sites)  # so that a build can import them
        return draft

    @property
    def python(self) -> str:
        return python_in(self.prefix)

    @property
    def site(self) -> Path:
        major, minor, *_ = self.inventory.version.split(".")
        return next(self.prefix.glob(f"lib/*{major}.{minor}*/site-packages"))

    def packages(self) -> dict[str, Package]:
        """Returns the packages that it will have: its own, and the user's that still stand in."""
        return {
            package.name: self.inventory.packages[package.name]
            if _is_stand_in(package)
            else package
            for package in packages_in(self.site)
        }

    def finish(self, hidden: Iterable[str] = ()) -> None:
        """Replaces each stand-in that is left by links to its package, unless that is hidden."""
        stand_ins = [package for package in packages_in(self.site) if _is_stand_in(package)]
        for package in stand_ins:
            shutil.rmtree(package.info)
        linked = {package.name for package in stand_ins} - set(hidden)
        link_packages(self.site, self.inventory, self.inventory.packages.keys() - linked)
        self._write_hook(())

    def _create(self) -> None:
        command = [self.inventory.executable, "-I", "-m", "venv", "--without-pip", str(self.prefix)]
        made = subprocess.run(command, capture_output=True, text=True, check=False)
        if made.returncode:
            raise CannotBuild(f"`python -m venv` failed: {made.stderr.strip() or made.stdout}")
        for name in ("pip", "pip3"):  # or a command would find the user's own on the PATH
            (self.prefix / "bin" / name).write_text(_PIP)
            (self.prefix / "bin" / name).chmod(0o755)
        with suppress(FileNotFoundError):
            shutil.copy(self.inventory.prefix / "pip.conf", self.prefix)

    def _write_hook(self, sites_to_keep: Iterable[Path]) -> None:
        inventory = self.inventory
        others = [entry for entry in inventory.path if entry not in inventory.sites]
        code = _HOOK.format(
            sites=sorted(os.path.realpath(site) for site in inventory.sites),
            appended=[str(entry) for entry in (*sites_to_keep, *others)],
        )
        write_text(self.site / f"{_HOOK_MODULE}.py", code)
        write_text(self.site / _HOOK_FILE, f"import {_HOOK_MODULE}; {_HOOK_MODULE}.arrange()\n")
        shutil.rmtree(self.site / "__pycache__", ignore_errors=True)  # dated only to the second


def mix(prefix: Path, new: Inventory, old: Inventory, held_back: set[str]) -> str:
    """Makes a Python with the packages of `new`, but some as `old` has them, and returns it."""
    draft = Draft.start(prefix, new, without=held_back)
    link_packages(draft.site, old, old.packages.keys() - held_back, with_loose_files=False)
    draft.finish()
    return python_in(prefix)


def python_in(prefix: Path) -> str:
    return str(prefix / "bin/python")


def state_of(inventory: Inventory) -> object:
    """Returns all that a layer's links depend on."""
    # A package that is installed again may have other files under the same version.
    entries = [
        (entry, entry.lstat().st_mtime_ns if entry.name.endswith("-info") else 0)
        for site in inventory.sites
        for entry in sorted(site.iterdir())
        if entry.name != "__pycache__"
    ]
    return inventory.executable, inventory.version, inventory.path, entries


def cached(wishes: object, make: Callable[[Path], None]) -> Path:
    """Returns the cache's folder for these wishes. If there is none yet, `make` makes it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torchgate")
    entry = cache.absolute() / digest(_FORMAT, wishes)[:_KEY_LENGTH]
    content = entry / "content"
    with locked(entry, wait=True):
        if not (entry / _DONE).exists():
            _remove_unused(cache)
            shutil.rmtree(content, ignore_errors=True)  # what a failed run left
            make(content)
        (entry / _DONE).touch()
    return content


def _remove_unused(cache: Path) -> None:
    for entry in cache.glob("[0-9a-f]" * _KEY_LENGTH):
        with suppress(OSError, GateError):
            last_used = max(path.stat().st_mtime for path in (entry, *entry.glob(_DONE)))
            if time.time() - last_used > _UNUSED_SECONDS:
                with locked(entry):
                    (entry / _DONE).unlink(missing_ok=True)
                    shutil.rmtree(entry)


def _write_stand_in(package: Package, site: Path) -> None:
    info = site / f"{package.name.replace('-', '_')}-{package.version}.dist-info"
    info.mkdir()
    metadata = [f"Name: {package.name}", f"Version: {package.version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in package.requirements]
    metadata += [f"Provides-Extra: {extra}" for extra in package.extras]
    files = {"METADATA": "\n".join(["Metadata-Version: 2.1", *metadata, ""]), _STAND_IN: ""}
    files["RECORD"] = "".join(f"{info.name}/{name},,\n" for name in (*files, "RECORD"))
    for name, text in files.items():
        (info / name).write_text(text, encoding="utf-8")


def _is_stand_in(package: Package) -> bool:
    return (package.info / _STAND_IN).exists()
