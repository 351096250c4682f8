"""Keeps a script from changing the user's files outside its tree, such as an earlier checkpoint.

The tree is a scratch copy, so only absolute paths and links lead to the user's own files. A write
to one of those goes to a *stand-in*, which later reads find too. What can't be steered is refused.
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
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")


def protect(watcher: "Watcher") -> None:
    files = _Files(watcher)
    builtins.open = io.open = files.steering_open(builtins.open)
    torch.save = files.steering_write(torch.save, position=1, keyword="f")
    os.replace = files.steering_write(os.replace, position=1, keyword="dst")
    os.rename = files.steering_write(os.rename, position=1, keyword="dst")

    def on_safetensors(module: ModuleType) -> None:
        vars(module)["save_file"] = files.steering_write(module.save_file, 1, "filename")

    after_import("safetensors.torch", on_safetensors)
    sys.addaudithook(files.refuse_loss)


class _Files:
    def __init__(self, watcher: "Watcher") -> None:
        self._watcher = watcher
        self._tree = watcher.watch.tree + os.sep
        self._stand_ins = Path(watcher.folder, "stand-ins")

    def steering_open(self, real_open: Any) -> Any:
        @functools.wraps(real_open)
        def steered(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
            if set(mode) & set("wax+"):
                file = self._for_writing(file, keeps_content="w" not in mode)
            elif self._stand_ins.exists() and (path := self._outside(file)):
                file = self._stand_in(path) if self._stand_in(path).exists() else file
            return real_open(file, mode, *arguments, **keywords)

        return steered

    def steering_write(self, function: Callable[..., Any], position: int, keyword: str) -> Any:
        """Wraps a function that replaces the file which one of its arguments names."""

        @functools.wraps(function)
        def steered(*arguments: Any, **keywords: Any) -> Any:
            given = list(arguments)
            if keyword in keywords:
                keywords[keyword] = self._for_writing(keywords[keyword], keeps_content=False)
            elif len(given) > position:
                target = self._for_writing(given[position], keeps_content=False)
                if keyword == "dst" and target is not given[position]:
                    return shutil.move(given[0], target)  # which may cross file systems
                given[position] = target
            return function(*given, **keywords)

        return steered

    def refuse_loss(self, event: str, arguments: tuple[Any, ...]) -> None:
        """An audit hook, which stops what would remove, move or overwrite a file of the user's."""
        is_overwrite = event == "open" and arguments[2] & os.O_TRUNC
        if not is_overwrite and event not in ("os.remove", "os.rename", "shutil.rmtree"):
            return
        path = self._outside(arguments[0])
        if not path:
            return
        files = path.rglob("*") if event == "shutil.rmtree" else [path]
        if any(map(self._is_users, files)):
            raise PermissionError(
                f"torchgate keeps the command from removing or overwriting `{path}`. "
                "Have it write to a relative path, or to an empty folder."
            )

    def _for_writing(self, file: Any, *, keeps_content: bool) -> Any:
        path = self._outside(file)
        if not path:
            return file
        if not self._is_users(path):
            if path.suffix in _CHECKPOINT_SUFFIXES and not path.exists():
                self._watcher.write(Event(created=str(path)))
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

    def _is_users(self, path: Path) -> bool:
        if not path.is_file():
            return False
        facts = path.stat()
        return facts.st_size > 0 and facts.st_ctime < self._watcher.watch.started

    def _stand_in(self, path: Path) -> Path:
        return self._stand_ins / (slug(str(path)) + path.suffix)
