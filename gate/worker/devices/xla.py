"""torch_xla's device. It only computes when asked to, and then without waiting.

PJRT is the runtime through which XLA reaches the hardware, such as a TPU or the CPU.
"""

import importlib
from typing import Any, NamedTuple

import torch

from ...records import Device, Status
from ..process.failures import CaseFailed, headline, pip_install
from .base import Hardware, Work


class _Library(NamedTuple):
    """torch_xla's modules, which are imported only on demand since it is optional."""

    torch_xla: Any
    xla_model: Any
    metrics: Any


class Xla(Hardware):
    has_own_threads = True
    shows_aliasing = False

    def __init__(
        self, settings: Device, device: torch.device, library: _Library, kind: str
    ) -> None:
        super().__init__(settings)
        self.device = device
        self.kind = kind
        self._library = library

    @classmethod
    def open(cls, settings: Device) -> "Xla":
        library = _import_library()
        wanted_type = settings.pjrt_device
        device = _open_pjrt_device(library.torch_xla, wanted_type)
        actual_type = library.xla_model.xla_device_hw(device)  # such as "TPU"
        model = library.xla_model.xla_device_kind()  # such as "TPU v4"
        if wanted_type not in (None, actual_type):
            cause = f"the spec asks for XLA on a {wanted_type}, but it runs on a {actual_type}"
            raise CaseFailed(Status.UNAVAILABLE, cause)
        name = model if model.startswith(actual_type) else actual_type
        return cls(settings, device, library, kind=f"XLA {name}")

    @staticmethod
    def preload() -> None:
        importlib.import_module("torch_xla")

    def step(self) -> None:
        self._library.torch_xla.sync()

    def wait(self) -> None:
        self._library.torch_xla.sync()
        self._library.xla_model.wait_device_ops()

    def peak_allocation(self, work: Work) -> None:
        return None

    def compilations(self) -> int:
        compile_times = self._library.metrics.metric_data("CompileTime")
        if not compile_times:
            return 0
        return int(compile_times[0])  # its first item is how many times were recorded

    def take_fallbacks(self) -> tuple[str, ...]:
        operators = tuple(sorted(self._library.metrics.executed_fallback_ops()))
        self._library.metrics.clear_counters()
        return operators


def _import_library() -> _Library:
    try:
        import torch_xla
        from torch_xla.core import xla_model
        from torch_xla.debug import metrics
    except ImportError as error:
        command = pip_install("torch==2.9.0 torch_xla==2.9.0")
        cause = (
            f"{headline(error)}. It needs a torch of its own version, so give the device its "
            f"own `python`, and there run the likes of {command}"
        )
        raise CaseFailed(Status.UNAVAILABLE, cause) from error
    return _Library(torch_xla, xla_model, metrics)


def _open_pjrt_device(torch_xla: Any, wanted_type: str | None) -> torch.device:
    if wanted_type:
        torch_xla.runtime.set_device_type(wanted_type)
    try:
        return torch.device(torch_xla.device())
    except (OSError, RuntimeError) as error:
        device_type = torch_xla.runtime.device_type()
        if device_type == "TPU":
            command = pip_install("'torch_xla[tpu]'")
            remedy = f"On a TPU host, run {command}"
        else:
            remedy = "Install its PJRT plugin"
        first_sentence = headline(error).partition(". ")[0]
        cause = f"XLA can't open a {device_type}: {first_sentence}. {remedy}"
        raise CaseFailed(Status.UNAVAILABLE, cause) from error
