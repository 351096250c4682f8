"""Imports the code that a table in `catalog/` names.

Those tables name their code as text, so that they can be read without importing torch.
"""

import importlib
from typing import Any


def find_code(folder: str, code: str) -> Any:
    """Returns the object that `code`, written as `file:name`, means in a folder of the worker."""
    file, _, name = code.partition(":")
    module = importlib.import_module(f".{folder}.{file}", __package__)
    return getattr(module, name)
