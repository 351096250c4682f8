"""Times the optimizer steps of a run that records nothing, and finds its peak memory."""

import atexit
import sys
import time
from contextlib import nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ...protocol.steps import StepTimes
from ...protocol.watching import Event
from ...system.processes import peak_resident_bytes
from . import imports

if TYPE_CHECKING:
    from .watcher import Watcher


def install(watcher: "Watcher") -> None:
    imports.install(lambda path: nullcontext())
    watcher.seeds.install()  # so that both sides work on the same batches
    clock = _Clock(watcher)
    imports.after_import("torch", clock.hook)
    atexit.register(clock.report)


class _Clock:
    def __init__(self, watcher: "Watcher") -> None:
        self._watcher = watcher
        self._optimizer: object = None  # the first, whose steps count
        self._ends: list[float] = []  # of its steps
        self._waited = 0.0  # seconds, for batches after the first step

    def hook(self, torch: ModuleType) -> None:
        from .training import checkpoints

        checkpoints.protect(self._watcher)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._after_step)
        batches = torch.utils.data.dataloader._BaseDataLoaderIter
        next_batch = batches.__next__

        def timed_next(iterator: Any) -> Any:
            start = time.perf_counter()
            try:
                return next_batch(iterator)
            finally:
                if self._ends:
                    self._waited += time.perf_counter() - start

        batches.__next__ = timed_next

    def report(self) -> None:
        torch = sys.modules.get("torch")
        on_card = torch and torch.cuda.is_initialized()
        peak = torch.cuda.max_memory_allocated() if torch and on_card else peak_resident_bytes()
        times = StepTimes(peak)
        if steps := max(0, len(self._ends) - 1):  # the first step warms up, and may compile
            times = StepTimes(peak, (self._ends[-1] - self._ends[0]) / steps, self._waited / steps)
        self._watcher.write(Event(times=times))

    def _after_step(self, optimizer: object, *_: object) -> None:
        from .training.stopping import stop

        self._optimizer = self._optimizer or optimizer
        if optimizer is not self._optimizer:
            return
        torch = sys.modules["torch"]
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._ends.append(time.perf_counter())
        stepping = self._watcher.watch.stepping
        if stepping.limit and len(self._ends) >= stepping.limit:
            self.report()
            stop(self._watcher)
