"""Cores differ in speed from moment to moment, so all workers of a sample get the same ones."""

import os
import random
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from ..workers.worker import Worker

_LOAD_SAMPLE_SECONDS = 0.02  # a choice: Linux counts load in steps of 10 ms, and each sample waits


def pin(workers: Sequence[Worker]) -> None:
    """Pins the workers to the idlest cores, if the system allows it and has enough of them."""
    if sys.platform != "linux":
        return
    allowed = list(os.sched_getaffinity(0))
    thread_count = workers[0].job.case.device.threads
    if thread_count > len(allowed):
        return
    load = dict(enumerate(psutil.cpu_percent(_LOAD_SAMPLE_SECONDS, percpu=True)))
    random.SystemRandom().shuffle(allowed)  # to break ties
    cores = sorted(allowed, key=lambda core: load.get(core, 0))[:thread_count]
    for worker in workers:
        with suppress(psutil.Error, OSError):
            # The busiest get a core each. Two that spin on one core wait out its time slices.
            for rank, thread in enumerate(_busiest_threads_first(worker.pid)):
                own_cores = [cores[rank]] if rank < len(cores) else cores
                os.sched_setaffinity(thread, own_cores)


def _busiest_threads_first(pid: int) -> list[int]:
    """Lists the ids of a process's threads: the main one, and then the rest by their CPU time."""
    threads = psutil.Process(pid).threads()
    threads.sort(key=lambda thread: (thread.id != pid, -thread.user_time - thread.system_time))
    return [thread.id for thread in threads]
