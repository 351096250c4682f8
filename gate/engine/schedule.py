"""Which cases run side by side, and the threads that see them through."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..records import Case, ModelCase
from ..system.host import usable_cores
from .machine import Cancelled, MachineLock

_ADMISSION_SECONDS = 0.5


def is_on_cpu(case: Case) -> bool:
    device = case.device
    kind = device.pjrt_device or os.environ.get("PJRT_DEVICE")
    return device.name == "cpu" or (device.name, kind) == ("xla", "CPU")


def needs_the_machine(case: Case) -> bool:
    """It is on another device, or takes times that we can't clear the machine for."""
    if not isinstance(case, ModelCase):
        return True
    is_tuned = "autotune" in str(case.backend.options)
    has_budget = case.thresholds.compile_seconds is not None
    return not is_on_cpu(case) or is_tuned or has_budget


def shares_cards(case: Case) -> bool:
    """Whether it can run beside cases on other cards."""
    if not isinstance(case, ModelCase):
        return False
    return case.device.name == "cuda" and not case.thresholds.compile_seconds


def usual_jobs(cases: Sequence[Case]) -> int:
    return max(1, usable_cores() // max((case.device.threads for case in cases), default=1))


def run_all(
    cases: Sequence[Case],
    work: Callable[[Case], None],
    jobs: int,
    machine: MachineLock,
    has_room: Callable[[Case, int], bool],
    deadline: float | None,
) -> None:
    """Returns early, with the machine closing, on an interruption or at the deadline."""
    pending, running = deque(cases), set[str]()
    errors: list[BaseException] = []

    def serve(is_done: threading.Event) -> None:
        try:
            with suppress(Cancelled), machine.turn():
                while pending and not machine.is_closing:
                    fitting = (c for c in pending if not running or has_room(c, len(running) + 1))
                    if not (case := next(fitting, None)):
                        machine.wait([], _ADMISSION_SECONDS)
                        continue
                    pending.remove(case)
                    running.add(case.id)
                    work(case)
                    running.remove(case.id)
        except BaseException as error:
            errors.append(error)
            machine.is_closing = True
        finally:
            is_done.set()

    ends: list[threading.Event] = []
    try:
        for _ in range(min(jobs, len(cases))):
            threading.Thread(target=serve, args=[end := threading.Event()], daemon=True).start()
            ends.append(end)
        for end in ends:
            if not end.wait(deadline and max(0, deadline - time.monotonic())):
                machine.is_closing = True
    except KeyboardInterrupt:
        machine.is_closing = True
    for end in ends:
        end.wait()
    if errors:
        raise errors[0]
