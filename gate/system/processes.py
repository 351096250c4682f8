"""Ends everything that a worker started. Without Linux's help, that is its process group.

As a script, it runs its arguments for as long as its standard input stays open.
"""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36  # from <linux/prctl.h>
_OOM_SCORE_ADJ_MAX = 1000  # from <linux/oom.h>
_EXIT_NOT_FOUND = 127  # a shell's exit code for a command that it can't find
_EXIT_SIGNAL_BASE = 128  # a shell adds the number of a fatal signal to this


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant that loses its own, even a daemon."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def volunteer_for_oom_killer() -> None:
    """Asks Linux to kill this process first when memory runs out."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(_OOM_SCORE_ADJ_MAX))


def reap_children() -> None:
    """Collects the children that have ended, without waiting for the others."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024  # macOS counts bytes, and Linux KiB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def end_descendants(worker: int) -> None:
    """Kills a worker's process group, and then every child of this process."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, signal.SIGKILL)
    while children := _children():  # each round's orphans are the next round's children
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _children() -> list[int]:
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            # The line is "pid (name) state parent ...", and the name may hold anything.
            after_name = (process / "stat").read_bytes().rsplit(b")", 1)[1]
            _state, parent, *_ = after_name.split()
            if int(parent) == os.getpid():
                children.append(int(process.name))
    return children


def _supervise(command: list[str]) -> int:
    """Runs a command until it ends or our input closes, and returns a shell's exit code for it."""

    def kill_when_cut_off() -> None:
        os.read(0, 1)
        process.kill()

    adopt_orphans()
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"can't start {command[0]}: {error.strerror}", file=sys.stderr)
        return _EXIT_NOT_FOUND
    threading.Thread(target=kill_when_cut_off, daemon=True).start()
    exit_code = process.wait()
    end_descendants(process.pid)
    return exit_code if exit_code >= 0 else _EXIT_SIGNAL_BASE - exit_code


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
