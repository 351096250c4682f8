"""Forks a process that has run a model, where that is safe."""

import ctypes
import gc
import os
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ...system.processes import reap_children

_TASKS = Path("/proc/self/task")
_OMP_PAUSE_HARD = 2
_GRAIN_SIZE = 2**15  # the fewest elements that torch gives a thread


def fork(child: Callable[[], None]) -> int:
    gc.freeze()  # or each child's first collection would scan, and so copy, all of torch
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which are idle
        if pid := os.fork():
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
    """The child leads a process group, so that it can be frozen apart from its parent."""

    def lead() -> None:
        os.setpgid(0, 0)
        child()

    reap_children()
    _end_openmp_threads()
    pid = fork(lead)
    with suppress(OSError):  # whichever of the two is first
        os.setpgid(pid, 0)
    return pid


def is_safe(iteration: Callable[[], object]) -> bool:
    """Whether an iteration needs no thread or process that a fork would lack."""
    if sys.platform != "linux":
        return False
    with suppress(OSError):
        if any(file.read_text() for file in _TASKS.glob("*/children")):
            return False
        if before := _other_threads():
            iteration()
        return all(before.get(thread) == ran for thread, ran in _other_threads().items())
    return False


@contextmanager
def threads_apart() -> Iterator[None]:
    """Keeps torch's threads off each other's cores, where each would wait out the other's spin."""
    cores, count = sorted(os.sched_getaffinity(0)), torch.get_num_threads()
    if not 1 < count <= len(cores):
        yield
        return
    before = set(_threads())
    torch.zeros(count * _GRAIN_SIZE)  # starts OpenMP's pool, which a fork ends
    team = [threading.get_native_id(), *set(_threads()) - before]
    for rank, thread in enumerate(team):
        _confine(thread, cores[rank % count :: count])
    try:
        yield
    finally:
        for thread in team:
            _confine(thread, cores)


def _confine(thread: int, cores: list[int]) -> None:
    with suppress(OSError):  # it has ended
        os.sched_setaffinity(thread, cores)


def _threads() -> Iterator[int]:
    return (int(task.name) for task in _TASKS.iterdir())


def count_threads() -> int:
    return len(list(_TASKS.glob("*"))) or threading.active_count()


def _other_threads() -> dict[str, list[str]]:
    """Each with how often it has been switched to, and its processor time."""
    _end_openmp_threads()
    others = (task for task in _TASKS.iterdir() if int(task.name) != threading.get_native_id())
    return {
        task.name: re.findall(r"ctxt_switches:\s+(\d+)", (task / "status").read_text())
        + (task / "stat").read_text().rpartition(")")[2].split()[11:13]
        for task in others
    }


def _end_openmp_threads() -> None:
    """A fork would wait for its parent's pool for ever. The next parallel region starts another."""
    if count_threads() > 1:
        maps = Path("/proc/self/maps").read_text(errors="replace")
        for library in set(re.findall(r"/\S*lib[gi]?omp[^/\s]*$", maps, re.MULTILINE)):
            with suppress(OSError, AttributeError):
                ctypes.CDLL(library).omp_pause_resource_all(_OMP_PAUSE_HARD)
