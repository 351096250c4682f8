"""Forks a process, and tells whether that is safe for one that has run a model.

A fork has only the thread that made it, and its parent's child processes are not its own.
"""

import gc
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...system.processes import reap_children
from .threads import TASKS, Activity, activity_of_other_threads, end_openmp_threads

_IDLE_THREADS: set[int] = set()  # by id: they wake now and then, but never work for a model


def fork(child: Callable[[], None]) -> int:
    """Runs `child` in a fork, which then exits. Returns the fork's process id."""
    gc.freeze()  # or each child's first collection would scan, and so copy, all of torch
    with warnings.catch_warnings():
        # Python warns of a fork beside other threads, but those are idle.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid != 0:
        return pid
    exit_code = 1
    try:
        child()
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)  # waits for none of the model's threads or exit handlers


def fork_warm(child: Callable[[], None]) -> int:
    """Forks a process that has run a model, and returns the fork's process id.

    The fork leads a process group, so that it can be frozen apart from its parent.
    """

    def run_in_own_group() -> None:
        os.setpgid(0, 0)
        child()

    reap_children()
    end_openmp_threads()  # or the fork would wait for its parent's pool for ever
    pid = fork(run_in_own_group)
    with suppress(OSError):  # both set the group, since either may run first
        os.setpgid(pid, 0)
    return pid


def is_safe(iteration: Callable[[], object]) -> bool:
    """Tells whether an iteration needs no thread or process that a fork would not have.

    If there are other threads, it runs one iteration to see whether they take part.
    """
    if sys.platform != "linux":
        return False
    with suppress(OSError):
        if _has_child_processes():
            return False
        before = _activity_outside_openmp()
        if before:
            iteration()
        after = _activity_outside_openmp()
        return all(before.get(thread) == activity for thread, activity in after.items())
    return False


@contextmanager
def starting_idle_threads() -> Iterator[None]:
    """Keeps the threads that start meanwhile from counting against `is_safe`."""
    before = set(TASKS.glob("*"))
    yield
    _IDLE_THREADS.update(int(task.name) for task in set(TASKS.glob("*")) - before)


def _has_child_processes() -> bool:
    return any(file.read_text() for file in TASKS.glob("*/children"))


def _activity_outside_openmp() -> dict[int, Activity]:
    end_openmp_threads()  # they don't count, since a fork starts its own
    # Any progress bar leaves a monitor behind. It wakes every 10 s, and so in a long iteration.
    monitors = [item for item in threading.enumerate() if type(item).__module__ == "tqdm._monitor"]
    idle = _IDLE_THREADS | {monitor.native_id for monitor in monitors}
    activities = activity_of_other_threads()
    return {thread: activity for thread, activity in activities.items() if thread not in idle}
