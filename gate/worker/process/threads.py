"""Counts, watches, ends and pins this process's threads, mostly through Linux's `/proc`."""

import ctypes
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

# Linux has a folder here for each thread, named by its id.
TASKS = Path("/proc/self/task")

# `omp_pause_hard`, in OpenMP 5.0.
_OMP_PAUSE_HARD = 2
# `at::internal::GRAIN_SIZE`: the fewest elements that torch gives a thread.
_GRAIN_SIZE = 2**15
# `utime` and `stime` in a `stat` file, counted from the field after the name. See proc(5).
_PROCESSOR_TIME_FIELDS = slice(11, 13)
# The path of GNU's, Intel's or LLVM's OpenMP library, at the end of a line of `/proc/self/maps`.
_OPENMP_LIBRARY = re.compile(r"/\S*lib[gi]?omp[^/\s]*$", re.MULTILINE)


class Activity(NamedTuple):
    """The kernel's counters for a thread, of which some change whenever it runs."""

    context_switches: list[str]
    processor_times: list[str]


def count_threads() -> int:
    """Counts native threads too where there is a `/proc`, and elsewhere only Python's."""
    return len(list(TASKS.glob("*"))) or threading.active_count()


def activity_of_other_threads() -> dict[int, Activity]:
    """Returns the counters of every thread but the calling one, by id."""
    activities = {}
    for thread in _thread_ids():
        if thread == threading.get_native_id():
            continue
        status = (TASKS / str(thread) / "status").read_text()
        stat = (TASKS / str(thread) / "stat").read_text()
        fields_after_name = stat.rpartition(")")[2].split()  # the name may hold spaces
        activities[thread] = Activity(
            context_switches=re.findall(r"ctxt_switches:\s+(\d+)", status),
            processor_times=fields_after_name[_PROCESSOR_TIME_FIELDS],
        )
    return activities


def end_openmp_threads() -> None:
    """Ends OpenMP's pool of threads. The next parallel region starts another."""
    if count_threads() <= 1:
        return
    maps = Path("/proc/self/maps").read_text(errors="replace")
    for library in set(_OPENMP_LIBRARY.findall(maps)):
        with suppress(OSError, AttributeError):
            ctypes.CDLL(library).omp_pause_resource_all(_OMP_PAUSE_HARD)


@contextmanager
def threads_apart() -> Iterator[None]:
    """Keeps torch's threads off each other's cores, where each would wait out the other's spin."""
    cores = sorted(os.sched_getaffinity(0))
    count = torch.get_num_threads()
    if not 1 < count <= len(cores):
        yield
        return
    threads_before = set(_thread_ids())
    torch.zeros(count * _GRAIN_SIZE)  # starts OpenMP's pool, which a fork ends
    pool = set(_thread_ids()) - threads_before
    team = [threading.get_native_id(), *pool]
    for rank, thread in enumerate(team):
        _pin(thread, cores[rank % count :: count])  # the cores are dealt out in turn
    try:
        yield
    finally:
        for thread in team:
            _pin(thread, cores)


def _pin(thread: int, cores: list[int]) -> None:
    with suppress(OSError):  # the thread has ended
        os.sched_setaffinity(thread, cores)


def _thread_ids() -> list[int]:
    return [int(task.name) for task in TASKS.iterdir()]
