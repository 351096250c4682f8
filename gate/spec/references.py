"""Checks that the files which a spec names are there."""

import os
from pathlib import Path

from .syntax.containers import Settings
from .syntax.document import Document


def check_files(settings: Settings, key: str, where: str, document: Document) -> None:
    """The key holds either paths, or one reference to a function in a file or module."""
    value = settings[key] or ()
    if isinstance(value, str):
        source = value.rpartition(":")[0] or value
        value = (source,) * source.endswith(".py")
    for file in [value] if isinstance(value, Path) else value:
        if not os.path.isfile(document.path.parent / file):  # noqa: PTH113, as it never raises
            cause = f"there is no file `{file}`. Paths are relative to the spec's folder."
            document.report(settings.entries[key].value, f"{where}.{key}: {cause}")
