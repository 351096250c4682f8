"""torch_xla's device. It only computes when asked to, and then without waiting."""

import importlib

import torch

from ...records import Device, Status
from ..process.failures import CaseFailed, headline, pip_install
from .base import Hardware, Work


class Xla(Hardware):
    has_own_threads = True
    shows_aliasing = False

    def __init__(self, settings: Device) -> None:
        super().__init__(settings)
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
        self._xla, self._model, self._metrics = torch_xla, xla_model, metrics
        self.device = self._open(settings.pjrt_device)
        ran, model = xla_model.xla_device_hw(self.device), xla_model.xla_device_kind()
        if settings.pjrt_device not in (None, ran):
            cause = f"the spec asks for XLA on a {settings.pjrt_device}, but it runs on a {ran}"
            raise CaseFailed(Status.UNAVAILABLE, cause)
        self.kind = f"XLA {model if model.startswith(ran) else ran}"

    @staticmethod
    def preload() -> None:
        importlib.import_module("torch_xla")

    def step(self) -> None:
        self._xla.sync()

    def wait(self) -> None:
        self._xla.sync()
        self._model.wait_device_ops()

    def peak_allocation(self, work: Work) -> None:
        return None

    def compilations(self) -> int:
        number, *_ = self._metrics.metric_data("CompileTime") or (0,)
        return int(number)

    def take_fallbacks(self) -> tuple[str, ...]:
        operators = tuple(sorted(self._metrics.executed_fallback_ops()))
        self._metrics.clear_counters()
        return operators

    def _open(self, wanted: str | None) -> torch.device:
        if wanted:
            self._xla.runtime.set_device_type(wanted)
        try:
            return torch.device(self._xla.device())
        except (OSError, RuntimeError) as error:
            kind = self._xla.runtime.device_type()
            plugin = pip_install("'torch_xla[tpu]'")
            remedy = f"On a TPU host, run {plugin}" if kind == "TPU" else "Install its PJRT plugin"
            cause = f"XLA can't open a {kind}: {headline(error).partition('. ')[0]}. {remedy}"
            raise CaseFailed(Status.UNAVAILABLE, cause) from error
