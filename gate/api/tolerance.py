"""The gate's correctness check, in the caller's own process."""

import functools
import math
import os
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

from ..catalog.workloads import INFERENCE, TRAINING
from ..protocol import Stage
from ..records import ANY_DTYPE, Backend, Device, Measurement, ModelCase, Status
from ..report.pytorch_csv import TOLERANCE, render_figures
from ..system.files import write_text
from ..worker import devices
from ..worker.backends import dynamo
from ..worker.backends.converted import Converted
from ..worker.model.randomness import generators_kept
from ..worker.model.state import find_state
from ..worker.process.failures import describe
from ..worker.tasks.trial import UNCHANGED, Trial


@dataclass(frozen=True)
class ToleranceResult:
    """True only for a pass or a skip. The figures are of |ref - res| / (1 + |ref|)."""

    name: str
    dev: str
    status: str
    message: str = ""
    batch_size: int | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    warnings: tuple[str, ...] = ()  # on a pass that proves little

    def __bool__(self) -> bool:
        return self.status in (Status.PASS, Status.SKIPPED)


def check_tolerance(
    name: str,
    model: Callable[..., Any],
    example_inputs: Any,
    optimize_ctx: Callable[[Any], Any],
    base_device: str = "cpu",
    *,
    training: bool = False,
    tolerance: float | None = None,
    skip: Collection[str] = (),
) -> ToleranceResult:
    """Compares `optimize_ctx(model)` with eager on `base_device`, both on copies.

    `example_inputs` are a factory's samples, except that a list of tensors is one call.
    It resets Dynamo, whose recompile limit would otherwise count earlier models too.
    """
    if tolerance is not None and math.isnan(tolerance):
        raise ValueError("`tolerance` is NaN, which no error would exceed")
    tensors = find_state((model, example_inputs)).tensors.values()
    dev = next((tensor.device.type for tensor in tensors), "cpu")
    if name in skip:
        return ToleranceResult(name, dev, Status.SKIPPED.value)
    if isinstance(example_inputs, list) and any(map(torch.is_tensor, example_inputs)):
        example_inputs = tuple(example_inputs)
    case = ModelCase.outside_a_spec(
        name,
        device=Device(
            dev,
            torch.get_num_threads(),
            None,
            False,
            base_device=None if base_device == dev else base_device,
        ),
        backend=Backend("optimize_ctx", ":optimize_ctx"),
        mode=TRAINING if training else INFERENCE,
        tolerance={} if tolerance is None else {ANY_DTYPE: tolerance},
    )
    found = _try(case, lambda: (model, example_inputs), optimize_ctx)
    message = found.failure.cause if found.failure else ""
    figures = vars(found.discrepancy) if found.discrepancy else {}
    doubts = (*found.warnings, *(gap.cause for gap in found.gaps))
    for doubt in (doubt for doubt in doubts if doubt != UNCHANGED):  # an identity may be meant
        warnings.warn(f"{name}: {doubt}", stacklevel=2)
    status = found.status.value
    return ToleranceResult(name, dev, status, message, found.batch_size, **figures, warnings=doubts)


def write_tolerance_csv(path: str | os.PathLike[str], results: Iterable[ToleranceResult]) -> None:
    """Writes PyTorch's `dev,name,batch_size,max,mean,std`."""
    write_text(Path(path), render_figures(TOLERANCE, map(vars, results)))


def _try(
    case: ModelCase, factory: Callable[[], Any], optimize: Callable[[Any], Any]
) -> Measurement:
    trial = Trial(case, checked=True, announce=lambda stage: None)
    backend = functools.partial(
        Converted, folder=Path(), convert=lambda model, samples: optimize(model)
    )
    config = torch._inductor.config
    torch.compiler.reset()
    with (
        generators_kept(),
        dynamo.settings_kept(),
        config.patch(fallback_random=config.fallback_random),
    ):
        try:
            trial.enter(Stage.LOAD)
            trial.run_reference(factory, devices.open_device(case.device))
            trial.run_candidate(backend)
            trial.check()
        except Exception as error:
            trial.record(failure=describe(error, trial.stage))
        finally:
            if hasattr(trial, "copies"):
                trial.copies.restore()
    return trial.measurement
