"""The time, less that for which this worker was frozen so that another could be timed."""

import os
import time
from pathlib import Path

PAUSES = "TORCHGATE_PAUSES"


def working_seconds() -> float:
    while True:
        paused, now = _paused(), time.perf_counter()
        if _paused() == paused:  # or a pause fell between the two readings
            return now - paused


def _paused() -> float:
    return float(Path(os.environ[PAUSES]).read_text()) if PAUSES in os.environ else 0.0
