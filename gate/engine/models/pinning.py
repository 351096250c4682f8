"""Cores differ in speed from moment to moment, so all sides of a sample get the same ones."""

import os
import random
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from ..workers.worker import Worker

_LOAD_SAMPLE_SECONDS = 0.02


def pin(workers: Sequence[Worker]) -> None:
    """To the idlest cores."""
    if sys.platform != "linux":
        return
    allowed, threads = list(os.sched_getaffinity(0)), workers[0].job.case.device.threads
    if threads > len(allowed):
        return
    load = dict(enumerate(psutil.cpu_percent(_LOAD_SAMPLE_SECONDS, percpu=True)))
    random.SystemRandom().shuffle(allowed)
    cores = sorted(allowed, key=lambda core: load.get(core, 0))[:threads]
    for worker in workers:
        with suppress(psutil.Error, OSError):
            # The busiest get a core each. Two that spin on one core wait out its time slices.
            ranked = sorted(
                psutil.Process(worker.pid).threads(),
                key=lambda thread: (
                    thread.id != worker.pid,
                    -thread.user_time - thread.system_time,
                ),
            )
            for rank, thread in enumerate(ranked):
                os.sched_setaffinity(thread.id, cores[rank : rank + 1] or cores)
