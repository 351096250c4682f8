"""Decides which cases run side by side, and runs them from a queue with a pool of asyncio tasks."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence

from ..records import Case, ModelCase
from ..system.host import usable_cores
from .machine import Machine

# How often a case that found no room asks again, since nothing announces free memory.
# A choice: a shorter time starts it sooner, and reads the machine's memory more often.
_ADMISSION_SECONDS = 0.5


def is_on_cpu(case: Case) -> bool:
    device = case.device
    if device.name == "xla":
        return (device.pjrt_device or os.environ.get("PJRT_DEVICE")) == "CPU"
    return device.name == "cpu"


def needs_the_machine(case: Case) -> bool:
    """Tells whether a case can't share the CPU with others.

    Freezing them only helps the timings that the controller takes. A script, an autotuner and a
    compile that has a budget all take their own times.
    """
    if not isinstance(case, ModelCase):
        return True
    is_tuned = "autotune" in str(case.backend.options)
    has_budget = case.thresholds.compile_seconds is not None
    return not is_on_cpu(case) or is_tuned or has_budget


def shares_cards(case: Case) -> bool:
    """Tells whether a case can run beside cases on other CUDA cards."""
    if not isinstance(case, ModelCase):
        return False
    return case.device.name == "cuda" and not case.thresholds.compile_seconds


def usual_jobs(cases: Sequence[Case]) -> int:
    """Returns how many of these cases the machine has cores for at once."""
    most_threads = max((case.device.threads for case in cases), default=1)
    return max(1, usable_cores() // most_threads)


async def run_all(
    cases: Sequence[Case],
    work: Callable[[Case], Awaitable[None]],
    jobs: int,
    machine: Machine,
    has_room: Callable[[Case, int], bool],
) -> None:
    """Awaits `work` for each case, up to `jobs` at a time. An error cancels the other cases.

    `has_room` gets a case and the number that would then be running. Later cases may pass one that
    has no room, and a case always has room if no other is running.
    """
    pending = list(cases)
    running: set[str] = set()

    def first_with_room() -> Case | None:
        for case in pending:
            if not running or has_room(case, len(running) + 1):
                return case
        return None

    async def work_through_queue() -> None:
        while pending:
            case = first_with_room()
            if case is None:
                await machine.sleep(_ADMISSION_SECONDS)
                continue
            pending.remove(case)
            running.add(case.id)
            await work(case)
            running.remove(case.id)
            await machine.sleep(0)  # lets a cancellation in, also if the case never had to wait

    tasks = [asyncio.create_task(work_through_queue()) for _ in range(min(jobs, len(cases)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)  # each ends its workers as it unwinds
