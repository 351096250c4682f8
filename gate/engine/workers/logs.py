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
_TAIL_LINES, _TAIL_BYTES = 20, 8000
# What the stack dump of a crash or a hang says about us and Python, rather than the model.
_CLUTTER = re.compile(r'  File ".*gate/worker/.*", line \d+ in |Extension modules: ')
_PROGRESS_BAR = re.compile(r"\d%\|[^|]*\| *[\d.]+\w?/.*\]\W*\w?$|(it/s|s/it)\]$")


def log_name(case_id: str) -> str:
    """Relative to `--out`."""
    return f"{_FOLDER}/{slug(case_id)}.log"


def open_log(out: Path, case_id: str) -> AbstractContextManager[IO[bytes]]:
    return masked_file(out / log_name(case_id))


def tail(log: IO[bytes]) -> str:
    # Twice as much is masked, so that the cut can't fall inside a secret.
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2 * _TAIL_BYTES))
    lines = mask(log.read().decode(errors="replace"))[-_TAIL_BYTES:].split("\n")
    lines = [line for line in lines if not _CLUTTER.match(line)]
    # A progress bar redraws its line, and only the last drawing was ever seen.
    shown = [line.rstrip().rpartition("\r")[2] for line in lines if line.strip()]
    shown = [line for line in shown if not _PROGRESS_BAR.search(line)]
    return "\n".join(shown[-_TAIL_LINES:])
