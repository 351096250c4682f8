"""Gives `Tensor.item`, `tolist` and `numpy` a Python frame, so that the tracer sees them.

What a plain script does with a model's output shows nowhere else. Formatting a number calls `item`.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .imports import after_import

_METHODS = ("item", "tolist", "numpy")


def install() -> None:
    after_import("torch", _wrap_methods)


def uninstall() -> None:
    """Leaves tensors as torch made them, for tests and training, which have other results."""
    if torch := sys.modules.get("torch"):
        for name in _METHODS:
            if hasattr(vars(torch.Tensor).get(name), "__wrapped__"):
                delattr(torch.Tensor, name)


def _wrap_methods(torch: ModuleType) -> None:
    if "pytest" not in sys.modules:
        for name in _METHODS:
            setattr(torch.Tensor, name, _wrapped(getattr(torch.Tensor, name)))
        # Dynamo knows these methods by their identity.
        after_import("torch._dynamo.eval_frame", lambda _: uninstall())


def _wrapped(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def read_out(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        return method(tensor, *arguments, **keywords)

    return read_out
