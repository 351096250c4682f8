"""Each case's log: all that its workers printed."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from ... import limits
from ...records import Failure, Status
from ...system.files import slug
from ...system.masking import mask, masked_file

FLOOD = Failure(
    Status.FAIL_TO_RUN,
    f"it printed more than the limit of {limits.LOG_BYTES // 2**20} MiB",
    remedy="Have it print less. Timing calls a model many times.",
)

_FOLDER = "logs"
# The end of a log that reports show. A choice: room for a traceback, but not for a page of output.
_TAIL_LINES = 20
_TAIL_BYTES = 8000
# What the stack dump of a crash or a hang says about us and Python, rather than the model.
_CLUTTER = re.compile(r'  File ".*gate/worker/.*", line \d+ in |Extension modules: ')
# A line of tqdm's, such as `50%|##  | 1/2 [00:01<00:01, 1.0it/s]`.
_PROGRESS_BAR = re.compile(r"\d%\|[^|]*\| *[\d.]+\w?/.*\]\W*\w?$|(it/s|s/it)\]$")


def log_name(case_id: str) -> str:
    """Returns the path of a case's log inside `--out`."""
    return f"{_FOLDER}/{slug(case_id)}.log"


def open_log(out: Path, case_id: str) -> AbstractContextManager[IO[bytes]]:
    return masked_file(out / log_name(case_id))


def tail(log: IO[bytes]) -> str:
    """Returns a log's last lines, without secrets, progress bars and torchgate's own frames."""
    # Twice as much is masked, so that the cut can't fall inside a secret.
    size = log.seek(0, os.SEEK_END)
    log.seek(max(0, size - 2 * _TAIL_BYTES))
    text = mask(log.read().decode(errors="replace"))
    shown = []
    for line in text[-_TAIL_BYTES:].split("\n"):
        if not line.strip() or _CLUTTER.match(line):
            continue
        # A carriage return redraws a line, and only the last drawing stays on a screen.
        last_drawing = line.rstrip().rpartition("\r")[2]
        if not _PROGRESS_BAR.search(last_drawing):
            shown.append(last_drawing)
    return "\n".join(shown[-_TAIL_LINES:])
