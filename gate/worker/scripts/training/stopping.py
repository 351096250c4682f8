"""Ends a whole command from inside, once each of its ranks has made the last step."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import torch.distributed

from ....protocol.watching import Event

if TYPE_CHECKING:
    from ..watcher import Watcher

_POLL_SECONDS = 0.02  # a choice: it is the most that a rank's wait adds to the run


def stop(watcher: "Watcher") -> NoReturn:
    """Kills the command, so that none of its endings runs, such as saving or uploading a model."""
    watcher.write_usage()
    watcher.write(Event(has_stopped=True))
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    # Through files, since a rank that is killed inside a collective would fail the others.
    Path(watcher.folder, f"stopped-{rank()}").touch()
    ranks = torch.distributed.get_world_size() if _is_distributed() else 1
    while len(list(Path(watcher.folder).glob("stopped-*"))) < ranks:
        time.sleep(_POLL_SECONDS)
    with suppress(ProcessLookupError):  # another rank was first
        os.killpg(watcher.process_group, signal.SIGKILL)
    os._exit(0)


def rank() -> int:
    return torch.distributed.get_rank() if _is_distributed() else 0


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
