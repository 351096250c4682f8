"""A case's factory, wherever it comes from."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...records import ModelCase
from . import hub
from .loading import load_function


def find_factory(case: ModelCase) -> Callable[..., Any]:
    if case.hub:
        return functools.partial(hub.build, case)
    return load_function(case.factory, Path.cwd())
