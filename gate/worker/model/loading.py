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
    """Returns the function that a spec in `folder` means by `file.py:name` or `module:name`."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        module = _import_file((folder / source).resolve(), import_roots(folder))
    else:
        _put_first_on_path(import_roots(folder))
        module = importlib.import_module(source)
    function: Any = module
    for attribute in name.split("."):  # the name may be dotted, as in `Model.build`
        function = getattr(function, attribute)
    if not callable(function):
        raise TypeError(f"`{reference}` is a {type(function).__name__}. Name a function.")
    return function  # type: ignore[no-any-return]


def _put_first_on_path(roots: list[Path]) -> None:
    entries = [str(root) for root in roots if root.is_dir()]
    sys.path[:] = dict.fromkeys(entries + sys.path)  # without duplicates, in order


def _import_file(file: Path, roots: list[Path]) -> ModuleType:
    package_root = next(parent for parent in file.parents if not (parent / "__init__.py").exists())
    _put_first_on_path([package_root, *roots])
    sys.path.append(str(file.parent))  # last, since a package's files may shadow the stdlib's
    # Under its dotted name, the file's relative imports work and it is never loaded twice.
    name = _dotted_name(file, [*roots, package_root])
    if name is not None:
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"_spec_{file.stem.replace('.', '_')}", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def _dotted_name(file: Path, roots: list[Path]) -> str | None:
    """Returns a name under which `import` finds this very file, if there is one."""
    for root in roots:
        if file.is_relative_to(root):
            parts = file.relative_to(root).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            if all(part.isidentifier() for part in parts) and _file_of_module(name) == file:
                return name
    return None


def _file_of_module(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin).resolve()
