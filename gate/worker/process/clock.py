"""Clocks that leave out what is not the worker's own work. Only their differences have meaning.

The controller freezes a worker while another is timed, and keeps the total of those pauses in a
file.
"""

import importlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The environment variable with the path of that file.
PAUSES = "TORCHGATE_PAUSES"

_import_seconds = 0.0  # the total that `imports_discounted` has seen


def working_seconds() -> float:
    """Reads a clock that stands still while the worker is frozen."""
    return _less_pauses(time.perf_counter)


def controllers_seconds() -> float:
    """Reads the clock that the controller goes by, which also stands still while frozen."""
    return _less_pauses(time.monotonic)


def loading_seconds() -> float:
    """Reads a clock that also stands still during the imports inside `imports_discounted`."""
    return working_seconds() - _import_seconds


@contextmanager
def imports_discounted() -> Iterator[None]:
    """Keeps the main thread's imports out of `loading_seconds`.

    Whether a library still has to be imported depends on the server that a worker was forked from,
    and not on the model.
    """
    machinery: Any = importlib._bootstrap
    find_and_load = machinery._find_and_load

    def timed_find_and_load(name: str, *arguments: object) -> object:
        global _import_seconds
        if name in sys.modules or threading.current_thread() is not threading.main_thread():
            return find_and_load(name, *arguments)
        total_before = _import_seconds
        start = working_seconds()
        try:
            return find_and_load(name, *arguments)
        finally:
            # This replaces what nested imports added, so that they aren't counted twice.
            _import_seconds = total_before + working_seconds() - start

    machinery._find_and_load = timed_find_and_load
    try:
        yield
    finally:
        machinery._find_and_load = find_and_load


def _less_pauses(clock: Callable[[], float]) -> float:
    while True:
        paused = _paused_seconds()
        now = clock()
        if _paused_seconds() == paused:  # otherwise a pause fell between the readings
            return now - paused


def _paused_seconds() -> float:
    if PAUSES not in os.environ:
        return 0.0
    return float(Path(os.environ[PAUSES]).read_text())
