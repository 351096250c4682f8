"""CUDA, and whatever else `torch.accelerator` serves."""

from typing import Any

import torch

from ...records import Device, Status
from ..process.failures import CaseFailed
from .base import Hardware, Work


class Accelerator(Hardware):
    def __init__(self, settings: Device) -> None:
        super().__init__(settings)
        built_for = torch.accelerator.current_accelerator()
        if built_for is None or built_for.type != settings.name:
            remedy = "Install a build that has it: https://pytorch.org/get-started/locally"
            cause = f"torch {torch.__version__} was built without `{settings.name}`. {remedy}"
            raise CaseFailed(Status.UNAVAILABLE, cause)
        if not torch.accelerator.is_available():
            cause = f"torch finds no `{settings.label}` device. Check the runner and its driver"
            raise CaseFailed(Status.UNAVAILABLE, cause)
        self.device = torch.device(settings.name, torch.accelerator.current_device_index())
        self._module = torch.get_device_module(self.device)
        self.kind = getattr(self._module, "get_device_name", lambda: settings.name)()

    def configure(self) -> None:
        super().configure()
        allow_tf32(self.settings.tf32)

    def wait(self) -> None:
        torch.accelerator.synchronize()

    def seconds(self, work: Work) -> float:
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        self.wait()
        start.record()
        work()
        self.wait()  # for every stream, since an event only waits for its own
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def peak_allocation(self, work: Work) -> int | None:
        if not hasattr(self._module, "max_memory_allocated"):
            return None
        self.wait()
        self._module.reset_peak_memory_stats()
        before = self._module.memory_allocated()
        work()
        self.wait()
        return int(self._module.max_memory_allocated() - before)

    def allocated(self) -> int:
        return int(getattr(self._module, "memory_allocated", int)())

    def release_memory(self) -> None:
        getattr(self._module, "empty_cache", int)()


def allow_tf32(is_allowed: bool) -> None:
    """Through both of torch's APIs, as reading either raises once they disagree.

    By default convolutions use TF32 and matrix products don't.
    """
    backends: Any = torch.backends
    backends.fp32_precision = backends.cudnn.fp32_precision = "none"
    torch.set_float32_matmul_precision("high" if is_allowed else "highest")
    backends.cudnn.allow_tf32 = is_allowed
