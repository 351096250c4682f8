"""The devices that `torch.accelerator` serves, such as CUDA, MPS and XPU."""

from types import ModuleType
from typing import Any

import torch

from ...records import Device, Status
from ..process.failures import CaseFailed
from .base import Hardware, Work


class Accelerator(Hardware):
    def __init__(
        self, settings: Device, device: torch.device, module: ModuleType, kind: str
    ) -> None:
        super().__init__(settings)
        self.device = device
        self.kind = kind
        self._module = module  # such as `torch.cuda`. Not every device's has every function

    @classmethod
    def open(cls, settings: Device) -> "Accelerator":
        built_for = torch.accelerator.current_accelerator()
        if built_for is None or built_for.type != settings.name:
            remedy = "Install a build that has it: https://pytorch.org/get-started/locally"
            cause = f"torch {torch.__version__} was built without `{settings.name}`. {remedy}"
            raise CaseFailed(Status.UNAVAILABLE, cause)
        if not torch.accelerator.is_available():
            cause = f"torch finds no `{settings.label}` device. Check the runner and its driver"
            raise CaseFailed(Status.UNAVAILABLE, cause)
        device = torch.device(settings.name, torch.accelerator.current_device_index())
        module = torch.get_device_module(device)
        kind = module.get_device_name() if hasattr(module, "get_device_name") else settings.name
        return cls(settings, device, module, kind)

    def configure(self) -> None:
        super().configure()
        allow_tf32(self.settings.tf32)

    def wait(self) -> None:
        torch.accelerator.synchronize()

    def seconds(self, work: Work) -> float:
        start = self._module.Event(enable_timing=True)
        end = self._module.Event(enable_timing=True)
        self.wait()
        start.record()
        work()
        self.wait()  # for every stream, since an event only waits for its own
        end.record()
        end.synchronize()
        milliseconds = float(start.elapsed_time(end))
        return milliseconds / 1e3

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
        if not hasattr(self._module, "memory_allocated"):
            return 0
        return int(self._module.memory_allocated())

    def release_memory(self) -> None:
        if hasattr(self._module, "empty_cache"):
            self._module.empty_cache()


def allow_tf32(is_allowed: bool) -> None:
    """Switches TF32 on or off for both convolutions and matrix products.

    By default the first use it and the second don't. torch has two APIs for this, and reading
    either raises once they disagree, so both are set.
    """
    backends: Any = torch.backends
    backends.fp32_precision = "none"
    backends.cudnn.fp32_precision = "none"
    torch.set_float32_matmul_precision("high" if is_allowed else "highest")
    backends.cudnn.allow_tf32 = is_allowed
