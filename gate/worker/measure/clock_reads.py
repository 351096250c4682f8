"""Finds out whether a model reads a clock, as a loop does that runs until a deadline.

Such a model does less work if it is frozen in mid-call, so it has to be timed in whole calls.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_CLOCKS = ("time", "monotonic", "perf_counter", "clock_gettime")
_READERS = {name + unit for name in _CLOCKS for unit in ("", "_ns")}
_DATE_READERS = ("datetime.now", "datetime.utcnow", "datetime.today")
# Their code reads clocks only to measure.
_MEASURING_FOLDERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/")


@contextmanager
def watching_clock_reads() -> Iterator[set[str]]:
    """Yields a set that receives the name of each clock function that is called meanwhile."""
    names: set[str] = set()

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call" or not _reads_clock(function):
            return
        if not frame.f_code.co_filename.startswith(_MEASURING_FOLDERS):
            names.add(function.__name__)

    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(earlier)


def _reads_clock(function: Any) -> bool:
    if getattr(function, "__self__", None) is time:
        return function.__name__ in _READERS
    return getattr(function, "__qualname__", "") in _DATE_READERS
