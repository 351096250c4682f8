"""Times one fresh pair of processes: the base's candidate, and this tree's."""

import os
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

from ...protocol.interleave import time_alone, time_interleaved
from ...records import Failure, Timing
from ..workers.launch import Launch
from ..workers.server import ServerUnavailable
from ..workers.worker import Worker, WorkerEnded

_LOAD_SAMPLE_SECONDS = 0.05


class SideFailed(Exception):
    def __init__(self, launch: Launch, failure: Failure) -> None:
        self.launch, self.failure = launch, failure


def time_pair(base: Launch, head: Launch, take_turns: bool) -> Timing:
    order = random.SystemRandom().sample([base, head], 2)
    if take_turns:
        times = {launch is head: _time_turn(launch) for launch in order}
        rounds = min(map(len, times.values()))
        return Timing(times[False][:rounds], times[True][:rounds])
    with _ready(order) as workers:
        timing = time_interleaved(*(worker.time_block for worker in workers))
    return timing if order[0] is base else Timing(timing.candidate, timing.reference)


def _time_turn(launch: Launch) -> tuple[float, ...]:
    with _ready([launch]) as [worker]:
        return time_alone(worker.time_block)


@contextmanager
def _ready(launches: Sequence[Launch]) -> Iterator[list[Worker]]:
    """Workers that are warm, frozen and on the same cores. Raises SideFailed if one fails."""
    with ExitStack() as stack:
        workers = {stack.enter_context(_start(launch)): launch for launch in launches}
        finishing = list(workers)
        try:
            for worker in workers:  # they warm up side by side
                worker.wait_until_ready()
            with finishing[0].machine.alone(finishing):
                _pin(finishing)
                yield finishing
        except WorkerEnded as ended:
            finishing = [ended.worker]
        for worker in finishing:
            if failure := worker.finish().measurement.failure:
                raise SideFailed(workers[worker], failure)


def _start(launch: Launch) -> Worker:
    try:
        return launch.start()
    except ServerUnavailable as error:
        raise SideFailed(launch, error.failure) from error


def _pin(workers: Sequence[Worker]) -> None:
    """Cores differ in speed from moment to moment, so both sides get the same ones: the idlest."""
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
