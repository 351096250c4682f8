"""The time, less that for which this worker was frozen so that another could be timed."""

import importlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PAUSES = "TORCHGATE_PAUSES"

_import_seconds = [0.0]


def working_seconds() -> float:
    while True:
        paused, now = _paused(), time.perf_counter()
        if _paused() == paused:  # or a pause fell between the two readings
            return now - paused


def loading_seconds() -> float:
    """Without the imports that `imports_discounted` saw."""
    return working_seconds() - _import_seconds[0]


@contextmanager
def imports_discounted() -> Iterator[None]:
    """Whether a library is there already depends on the server that a worker was forked from."""
    machinery: Any = importlib._bootstrap
    find_and_load = machinery._find_and_load

    def timed(name: str, *arguments: object) -> object:
        if name in sys.modules or threading.current_thread() is not threading.main_thread():
            return find_and_load(name, *arguments)
        before, start = _import_seconds[0], working_seconds()
        try:
            return find_and_load(name, *arguments)
        finally:
            _import_seconds[0] = before + working_seconds() - start

    machinery._find_and_load = timed
    try:
        yield
    finally:
        machinery._find_and_load = find_and_load


def _paused() -> float:
    return float(Path(os.environ[PAUSES]).read_text()) if PAUSES in os.environ else 0.0
