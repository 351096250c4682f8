"""Checks that the files which a spec names are there."""

import os
from pathlib import Path

from .syntax.containers import Settings
from .syntax.document import Document


def check_files(settings: Settings, key: str, where: str, document: Document) -> None:
    """Reports a fault for each file that the key names and that doesn't exist."""
    for file in _files_in(settings[key] or ()):
        if not os.path.isfile(document.path.parent / file):  # noqa: PTH113, as it never raises
            cause = f"there is no file `{file}`. Paths are relative to the spec's folder."
            document.report(settings.entries[key].value, f"{where}.{key}: {cause}")


def _files_in(value: str | Path | tuple[Path, ...]) -> tuple[str | Path, ...]:
    """Returns the files in a value: paths, or text such as `file.py:function` or `a.module`."""
    if isinstance(value, Path):
        return (value,)
    if isinstance(value, str):
        source = value.rpartition(":")[0] or value
        return (source,) if source.endswith(".py") else ()
    return value
