"""Each case's log: all that its workers printed."""

import os
import re
from pathlib import Path
from typing import IO

from ..files import ANY_SLUG, access, slug

_FOLDER = "logs"
_TAIL_LINES, _TAIL_BYTES = 20, 8000
# What the stack dump of a crash or a hang says about us and Python, rather than the model.
_CLUTTER = re.compile(r'  File ".*/gate/worker/.*", line \d+ in |Extension modules: ')


def log_name(case_id: str) -> str:
    """Relative to `--out`."""
    return f"{_FOLDER}/{slug(case_id)}.log"


def reset_logs(out: Path) -> None:
    folder = out / _FOLDER
    with access(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        # Only our own, since `--out` may be a folder with other logs in it.
        for log in folder.glob(f"{ANY_SLUG}.log"):
            log.unlink()


def tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = log.read().decode(errors="replace").split("\n")
    lines = [line for line in lines if not _CLUTTER.match(line)]
    # A progress bar redraws its line, and only the last drawing was ever seen.
    shown = [line.rstrip().rpartition("\r")[2] for line in lines if line.strip()]
    return "\n".join(shown[-_TAIL_LINES:])
