"""Finds the user's functions, with the imports that they would have in their own project."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ...system.modules import import_roots


@functools.cache
def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """The function that `file.py:name` or `package.module:name` means to a spec in `folder`."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        module = _import_file((folder / source).resolve(), import_roots(folder))
    else:
        _search_first(import_roots(folder))
        module = importlib.import_module(source)
    function: Any = functools.reduce(getattr, name.split("."), module)
    if not callable(function):
        raise TypeError(f"`{reference}` is a {type(function).__name__}. Name a function.")
    return function  # type: ignore[no-any-return]


def _search_first(roots: list[Path]) -> None:
    entries = [str(root) for root in roots if root.is_dir()]
    sys.path[:] = dict.fromkeys(entries + sys.path)


def _import_file(file: Path, roots: list[Path]) -> ModuleType:
    outside = next(parent for parent in file.parents if not (parent / "__init__.py").exists())
    _search_first([outside, *roots])
    sys.path.append(str(file.parent))  # last, since a package's files may shadow the stdlib's
    # Under its dotted name, the file's relative imports work and it is never loaded twice.
    for root in (*roots, outside):
        if file.is_relative_to(root):
            parts = file.relative_to(root).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            if all(part.isidentifier() for part in parts) and _origin(name) == file:
                return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"_spec_{file.stem.replace('.', '_')}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None
