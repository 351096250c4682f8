"""All that `gate` offers, under the name that it is installed by. It loads on first use."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gate import *  # noqa: F403


def __getattr__(name: str) -> object:
    if name not in ("__all__", "__version__") and name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_gate(), name)


def __dir__() -> list[str]:
    return list(_gate().__all__)


@functools.cache
def _gate() -> ModuleType:
    """Under another name, where the user's project has a `gate` of its own."""
    ours = Path(__file__).parents[1] / "gate/__init__.py"
    if (found := importlib.util.find_spec("gate")) and found.origin == str(ours):
        return importlib.import_module("gate")
    spec = importlib.util.spec_from_file_location("_torchgate", ours)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
