"""Acts when the command imports a module, so that we never import a library ahead of it.

A script may set variables, such as `CUDA_VISIBLE_DEVICES`, before it imports torch.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from types import ModuleType

Action = Callable[[ModuleType], object]

_actions: dict[str, list[Action]] = defaultdict(list)


def install(around: Callable[[str], AbstractContextManager[object]]) -> None:
    """Makes each Python file load inside the context that `around` returns for its path."""
    load = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        name = module.__name__
        with around(loader.path):
            load(loader, module)
            for action in _actions.pop(name, ()):
                action(module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]


def after_import(name: str, action: Action) -> None:
    """Calls `action` with a module once that has loaded, or at once if it already has."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _actions[name].append(action)
