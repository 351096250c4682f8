"""Runs our code before or after a library's function, where that offers no hook."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def before(owner: object, name: str, action: Callable[..., None]) -> None:
    """Has `action` called with the function's first argument, if it has one."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling():
            action(*arguments[:1])
        return original(*arguments, **keywords)

    setattr(owner, name, patched)


def after(owner: type, method: str, action: Callable[[Any], None]) -> None:
    """Has `action` called with the object of a method that returns nothing."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def patched(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        if not torch.compiler.is_compiling():
            action(self)

    setattr(owner, method, patched)
