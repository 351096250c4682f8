"""From an entry in `catalog/` to its code."""

import importlib
from typing import Any


def find_code(folder: str, code: str) -> Any:
    file, _, name = code.partition(":")
    return getattr(importlib.import_module(f".{folder}.{file}", __package__), name)
