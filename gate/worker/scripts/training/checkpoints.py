"""Keeps a script from changing the user's files outside its tree, such as an earlier checkpoint.

The tree is a scratch copy, so only absolute paths and links lead to the user's own files. A write
to one of those goes to a *stand-in*, which later reads find too, and a removal is skipped. What
can't be steered is refused.
"""

import builtins
import functools
import io
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ....protocol.watching import Event
from ....system.files import slug
from ..imports import after_import

if TYPE_CHECKING:
    from ..watcher import Watcher

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".distcp")
_NOT_THE_USERS = ("/.cache/", "/__pycache__/", "/torchinductor_", "/huggingface/")
_REMOVALS = ("os.remove", "os.rename", "shutil.rmtree")  # Python's audit events
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")


def protect(watcher: "Watcher") -> None:
    files = _Files(watcher)
    builtins.open = io.open = files.steering_open(builtins.open)
    torch.save = files.steering(torch.save, files.for_writing, position=1, keyword="f")
    torch.load = files.steering(torch.load, files.for_reading, position=0, keyword="f")
    os.replace = files.steering_move(os.replace)
    os.rename = files.steering_move(os.rename)
    os.remove = os.unlink = files.sparing(os.unlink)
    shutil.rmtree = files.sparing(shutil.rmtree)

    def on_safetensors(module: ModuleType) -> None:
        vars(module).update(
            save_file=files.steering(module.save_file, files.for_writing, 1, "filename"),
            load_file=files.steering(module.load_file, files.for_reading, 0, "filename"),
        )

    after_import("safetensors.torch", on_safetensors)
    sys.addaudithook(files.audit)


class _Files:
    def __init__(self, watcher: "Watcher") -> None:
        self._watcher = watcher
        self._tree = watcher.watch.tree + os.sep
        self._stand_ins = Path(watcher.folder, "stand-ins")
        self._new_folders: set[Path] = set()

    def steering_open(self, real_open: Any) -> Any:
        @functools.wraps(real_open)
        def steered(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
            if set(mode) & set("wax+"):
                file = self.for_writing(file, keeps_content="w" not in mode)
            else:
                file = self.for_reading(file)
            return real_open(file, mode, *arguments, **keywords)

        return steered

    def steering(
        self, function: Callable[..., Any], steer: Callable[[Any], Any], position: int, keyword: str
    ) -> Any:
        """Wraps a function that opens, outside Python, the file which one argument names."""

        @functools.wraps(function)
        def steered(*arguments: Any, **keywords: Any) -> Any:
            given = list(arguments)
            if keyword in keywords:
                keywords[keyword] = steer(keywords[keyword])
            elif len(given) > position:
                given[position] = steer(given[position])
            return function(*given, **keywords)

        return steered

    def steering_move(self, move: Callable[..., None]) -> Any:
        @functools.wraps(move)
        def steered(src: Any, dst: Any, **folders: Any) -> None:
            is_kept = not folders and self._holds_users(src)
            target = dst if folders or os.path.islink(dst) else self.for_writing(dst)  # noqa: PTH114
            if not is_kept and target is dst:
                move(src, dst, **folders)
            elif Path(src).is_dir():
                shutil.copytree(src, target, dirs_exist_ok=True)
            else:
                shutil.copyfile(src, target)  # a stand-in may be on another file system
                Path(src).unlink()

        return steered

    def sparing(self, remove: Callable[..., None]) -> Any:
        @functools.wraps(remove)
        def spared(path: Any, *arguments: Any, **keywords: Any) -> None:
            if keywords.get("dir_fd") is not None or not self._holds_users(path):
                remove(path, *arguments, **keywords)

        return spared

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Notes new folders, and stops what would still remove or overwrite a user's file."""
        if event == "os.mkdir":
            if (folder := self._outside(arguments[0])) and not folder.exists():
                self._new_folders.add(folder)
            return
        if event == "open" and arguments[2] & os.O_TRUNC:
            path = self._outside(arguments[0])
            is_loss = path and self._is_users(path)
        else:
            is_loss = event in _REMOVALS and self._holds_users(arguments[0])
        if is_loss:
            raise PermissionError(
                f"torchgate keeps the command from removing or overwriting `{arguments[0]}`. "
                "Have it write to a relative path, or to an empty folder."
            )

    def for_reading(self, file: Any) -> Any:
        path = self._outside(file) if self._stand_ins.exists() else None
        return str(self._stand_in(path)) if path and self._stand_in(path).exists() else file

    def for_writing(self, file: Any, *, keeps_content: bool = False) -> Any:
        path = self._outside(file)
        if not path:
            return file
        if not self._is_users(path):
            if path.suffix in _CHECKPOINT_SUFFIXES and not path.exists():
                whole = path.parent if path.parent in self._new_folders else path
                self._watcher.write(Event(created=str(whole)))
            return file
        stand_in = self._stand_in(path)
        self._stand_ins.mkdir(exist_ok=True)
        if keeps_content and not stand_in.exists():
            shutil.copyfile(path, stand_in)
        return str(stand_in)

    def _outside(self, file: Any) -> Path | None:
        """Returns a file's real path, unless it is the tree's, a cache's or the system's."""
        if not isinstance(file, str | os.PathLike):
            return None
        path = os.path.realpath(os.fsdecode(file))
        is_ours = path.startswith((self._tree, self._watcher.folder, *_SYSTEM_FOLDERS))
        return None if is_ours or any(part in path for part in _NOT_THE_USERS) else Path(path)

    def _holds_users(self, file: Any) -> bool:
        """Tells whether removing a path would lose a file of the user's, as no link would."""
        path = self._outside(file)
        if not path or os.path.islink(file):  # noqa: PTH114
            return False
        return self._is_users(path) or any(map(self._is_users, path.rglob("*")))

    def _is_users(self, path: Path) -> bool:
        if not path.is_file():
            return False
        facts = path.stat()
        return facts.st_size > 0 and facts.st_ctime < self._watcher.watch.started

    def _stand_in(self, path: Path) -> Path:
        return self._stand_ins / (slug(str(path)) + path.suffix)
