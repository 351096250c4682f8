"""What a worker imports, reads and starts."""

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
_STANDARD, _OURS = str(Path(os.__file__).parent), str(Path(__file__).parents[2])
_SPAWNS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.spawn")
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset(("open", *_LISTINGS, *_SPAWNS))
# These look up facts about the system, for one library or another.
_HARMLESS_SPAWNERS = ("/ctypes/util.py", f"{_STANDARD}/platform.py")


class Tracker:
    def __init__(self) -> None:
        self._inherited = set(sys.modules)
        self.opened: set[str] = set()
        self._listed: set[str] = set()
        self._sets_variables = self._starts_programs = False
        for name in ("putenv", "unsetenv"):
            setattr(os, name, functools.partial(self._change_variable, getattr(os, name)))
        sys.addaudithook(self._audit)

    def usage(self, with_modules: bool = False) -> Usage:
        modules = dict(loaded_modules())
        libraries = tuple(
            name
            for name, file in modules.items()
            if name not in self._inherited and _INSTALLED.search(file)
        )
        packages: dict[str, str] = {}
        for name, file in modules.items():
            if (top := name.partition(".")[0]) not in packages:
                packages[top] = _top_level_place(name, file)
        used = (file for file in {*self.opened, *modules.values()} if not _is_systems(file))
        return Usage(
            libraries,
            self._sets_variables,
            packages,
            files=tuple({os.path.realpath(_source_of(file)) for file in used}),
            listed=tuple(map(os.path.realpath, self._listed)),
            modules=tuple(modules) if with_modules else (),
            starts_programs=self._starts_programs,
        )

    def _change_variable(self, change: Callable[..., None], *arguments: bytes) -> None:
        caller = next((file for file in _callers() if not _only_relays(file)), _OURS)
        self._sets_variables |= not (_INSTALLED.search(caller) or caller.startswith(_OURS))
        change(*arguments)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":
            if (path := _path_in(arguments[0])) and not arguments[2] & os.O_WRONLY:
                self.opened.add(path)
        elif event in _LISTINGS:
            if (path := _path_in(arguments[0] or ".")) and "importlib" not in next(_callers(), ""):
                self._listed.add(path)
        else:
            is_harmless = any(file.endswith(_HARMLESS_SPAWNERS) for file in _callers())
            self._starts_programs |= not is_harmless


def _path_in(argument: Any) -> str | None:
    is_path = isinstance(argument, str | bytes | os.PathLike)
    return os.path.abspath(os.fsdecode(argument)) if is_path else None  # noqa: PTH100


def _is_systems(file: str) -> bool:
    return bool(_INSTALLED.search(file)) or file.startswith(
        (f"{_STANDARD}/", f"{_OURS}/", "/proc/", "/sys/", "/dev/")
    )


def _source_of(file: str) -> str:
    """With a fresh `.pyc`, Python never opens the file that it stands for."""
    with suppress(ValueError):
        return importlib.util.source_from_cache(file) if file.endswith(".pyc") else file
    return file


def _top_level_place(name: str, file: str) -> str:
    levels = name.count(".") + file.endswith("__init__.py")
    return file.rsplit("/", levels)[0]


def _callers() -> Iterator[str]:
    return (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))


def _only_relays(file: str) -> bool:
    is_standard = file.startswith(("<frozen", _STANDARD)) and not _INSTALLED.search(file)
    return is_standard or "/dotenv/" in file


def project_files() -> Iterator[str]:
    """The Python files of the modules that are neither installed nor ours."""
    files = (file for _, file in loaded_modules() if file.endswith(".py") and not _is_systems(file))
    return filter(os.path.isfile, files)


def loaded_modules() -> Iterator[tuple[str, str]]:
    """Each with its file, but for the standard library's."""
    for name, module in list(sys.modules.items()):
        # Through `vars`, since lazy modules import things when asked for an attribute.
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str) and name.partition(".")[0] not in sys.stdlib_module_names:
            yield name, file
