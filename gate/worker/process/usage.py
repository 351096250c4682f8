"""Notes what a worker imports, reads and starts.

From that the controller learns which files a case depends on, and which libraries are worth
importing ahead of its next workers.
"""

import functools
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ...protocol import Usage

_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_STDLIB_FOLDER = str(Path(os.__file__).parent)
_TORCHGATE_FOLDER = str(Path(__file__).parents[2])
_SYSTEM_FOLDERS = (f"{_STDLIB_FOLDER}/", f"{_TORCHGATE_FOLDER}/", "/proc/", "/sys/", "/dev/")

# Python's audit events for starting a program, and for listing a folder.
_SPAWNS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.spawn")
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset(("open", *_LISTINGS, *_SPAWNS))
# These files start programs only to look up facts about the system, for one library or another.
_HARMLESS_SPAWNERS = ("/ctypes/util.py", f"{_STDLIB_FOLDER}/platform.py")


class Tracker:
    """Watches this process from `Tracker.install()` on, until it ends."""

    def __init__(self, inherited_modules: set[str]) -> None:
        self.opened: set[str] = set()  # the files that were opened for reading
        self._inherited_modules = inherited_modules
        self._listed: set[str] = set()
        self._sets_variables = False
        self._starts_programs = False

    @classmethod
    def install(cls) -> "Tracker":
        """Returns a tracker that is hooked into `os.environ` and Python's audit events."""
        tracker = cls(inherited_modules=set(sys.modules))
        for name in ("putenv", "unsetenv"):  # `os.environ` calls these
            setattr(os, name, functools.partial(tracker._change_variable, getattr(os, name)))
        sys.addaudithook(tracker._audit)
        return tracker

    def usage(self, *, with_modules: bool = False) -> Usage:
        """Returns what was used so far. `with_modules` adds the names of the loaded modules."""
        modules = dict(_loaded_modules())
        libraries = tuple(
            name
            for name, file in modules.items()
            if name not in self._inherited_modules and _INSTALLED.search(file)
        )
        packages: dict[str, str] = {}
        for name, file in modules.items():
            top_level_name = name.partition(".")[0]
            if top_level_name not in packages:
                packages[top_level_name] = _top_level_location(name, file)
        files = {
            os.path.realpath(_source_of(file))
            for file in {*self.opened, *modules.values()}
            if _is_project_file(file)
        }
        return Usage(
            libraries=libraries,
            sets_variables=self._sets_variables,
            packages=packages,
            files=tuple(files),
            listed=tuple(os.path.realpath(folder) for folder in self._listed),
            modules=tuple(modules) if with_modules else (),
            starts_programs=self._starts_programs,
        )

    def _change_variable(self, change: Callable[..., None], *arguments: bytes) -> None:
        """Calls `os.putenv` or `os.unsetenv`, and notes if the project's own code asked for it."""
        for file in _calling_files():
            if not _only_relays(file):
                if not _INSTALLED.search(file) and not file.startswith(_TORCHGATE_FOLDER):
                    self._sets_variables = True
                break
        change(*arguments)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":  # its arguments are the path, the mode and the flags
            path = _absolute_path(arguments[0])
            if path and not arguments[2] & os.O_WRONLY:
                self.opened.add(path)
        elif event in _LISTINGS:
            path = _absolute_path(arguments[0] or ".")
            # An import lists every folder on `sys.path`, which says nothing about the project.
            if path and "importlib" not in next(_calling_files(), ""):
                self._listed.add(path)
        elif not any(file.endswith(_HARMLESS_SPAWNERS) for file in _calling_files()):
            self._starts_programs = True


def project_files() -> Iterator[str]:
    """Yields the Python files of the loaded modules that are neither installed nor torchgate's."""
    for _, file in _loaded_modules():
        if file.endswith(".py") and _is_project_file(file) and os.path.isfile(file):  # noqa: PTH113
            yield file


def _loaded_modules() -> Iterator[tuple[str, str]]:
    """Yields the name and the file of each loaded module outside the standard library."""
    for name, module in list(sys.modules.items()):
        if not isinstance(module, ModuleType):
            continue
        # Through `vars`, since lazy modules import things when asked for an attribute.
        file = vars(module).get("__file__")
        if isinstance(file, str) and name.partition(".")[0] not in sys.stdlib_module_names:
            yield name, file


def _absolute_path(argument: Any) -> str | None:
    if not isinstance(argument, str | bytes | os.PathLike):
        return None  # a file descriptor
    return os.path.abspath(os.fsdecode(argument))  # noqa: PTH100


def _is_project_file(file: str) -> bool:
    return not _INSTALLED.search(file) and not file.startswith(_SYSTEM_FOLDERS)


def _source_of(file: str) -> str:
    """Returns the source of a `.pyc`, which Python never opens while that cache is fresh."""
    if file.endswith(".pyc"):
        with suppress(ValueError):
            return importlib.util.source_from_cache(file)
    return file


def _top_level_location(name: str, file: str) -> str:
    """Returns the folder of a module's outermost package, or its file if it is in none."""
    levels_up = name.count(".")
    if file.endswith("__init__.py"):
        levels_up += 1
    return file.rsplit("/", levels_up)[0]


def _calling_files() -> Iterator[str]:
    """Returns the files on the stack, the innermost first, above the hook that calls this."""
    hooks_caller = sys._getframe(2)
    return (frame.f_code.co_filename for frame, _ in traceback.walk_stack(hooks_caller))


def _only_relays(file: str) -> bool:
    """Tells whether a file sets variables only for its caller, as `os` and python-dotenv do."""
    is_stdlib = file.startswith(("<frozen", _STDLIB_FOLDER)) and not _INSTALLED.search(file)
    return is_stdlib or "/dotenv/" in file
