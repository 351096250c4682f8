"""Finds and kills a process together with its descendants."""

import os
import signal
from contextlib import suppress

import psutil


def process_tree(pid: int) -> list[psutil.Process]:
    """Lists a process and then its descendants, or nothing if it is gone."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def kill_tree(leader: int) -> None:
    """Kills a group's leader, its descendants and the rest of its group."""
    for process in process_tree(leader):
        with suppress(psutil.Error):
            process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
