"""Times the optimizer steps of a run that records nothing, and finds its peak memory."""

import atexit
import functools
import sys
import time
from collections.abc import Callable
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
        self._first_weight: object = None  # the steps of whichever optimizer holds it count
        self._ends: list[float] = []  # of those steps
        self._waited = 0.0  # seconds, for batches since the first step
        self._waited_in_steps = 0.0  # and up to the last
        self._depth = 0  # an optimizer may call the `step` of another

    def hook(self, torch: ModuleType) -> None:
        from .training import checkpoints

        checkpoints.protect(self._watcher)
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_pre_hook(self._before_step)
        optimizers.register_optimizer_step_post_hook(self._after_step)
        loaders = torch.utils.data.dataloader
        loaders.DataLoader.__iter__ = self._waiting(loaders.DataLoader.__iter__)  # starts workers
        loaders._BaseDataLoaderIter.__next__ = self._waiting(loaders._BaseDataLoaderIter.__next__)

    def report(self) -> None:
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            times = StepTimes(torch.cuda.max_memory_allocated())
        else:
            times = StepTimes(peak_resident_bytes())
        steps = len(self._ends) - 1  # the first warms up, and may compile
        if steps > 0:
            seconds = self._ends[-1] - self._ends[0]
            times = StepTimes(times.peak_bytes, seconds / steps, self._waited_in_steps / steps)
        self._watcher.write(Event(times=times))

    def _waiting(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(method)
        def timed(loader: Any) -> Any:
            start = time.perf_counter()
            try:
                return method(loader)
            finally:
                if self._ends:
                    self._waited += time.perf_counter() - start

        return timed

    def _before_step(self, *_: object) -> None:
        self._depth += 1

    def _after_step(self, optimizer: Any, *_: object) -> None:
        from .training.optimizers import is_skipping
        from .training.stopping import stop

        self._depth -= 1
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        weight = next(weights, None)
        if self._depth or is_skipping(optimizer):
            return
        if self._first_weight is None:
            self._first_weight = weight
        if weight is not self._first_weight:
            return
        torch = sys.modules["torch"]
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._ends.append(time.perf_counter())
        self._waited_in_steps = self._waited
        stepping = self._watcher.watch.stepping
        if stepping.limit and len(self._ends) >= stepping.limit:
            self.report()
            stop(self._watcher)
