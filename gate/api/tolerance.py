"""The gate's check of a backend against eager, without a spec and in the caller's own process.

`check_tolerance` takes the arguments of the method of that name in PyTorch's benchmark runner.
"""

import math
import os
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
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
from ..worker.model.copies import Copy
from ..worker.model.randomness import generators_kept
from ..worker.model.state import find_state
from ..worker.tasks.trial import UNCHANGED, Trial


@dataclass(frozen=True)
class ToleranceResult:
    """The outcome of `check_tolerance`, which is true only for a pass or a skip.

    `max`, `mean` and `std` are of |eager - optimized| / (1 + |eager|), over all output elements.
    """

    name: str
    dev: str  # the type of the model's device, such as `cpu`
    status: str
    message: str = ""  # a failure's cause
    batch_size: int | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    warnings: tuple[str, ...] = ()  # why a pass proves little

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
    dev = _device_type(model, example_inputs)
    if name in skip:
        return ToleranceResult(name, dev, Status.SKIPPED.value)
    if isinstance(example_inputs, list) and any(map(torch.is_tensor, example_inputs)):
        example_inputs = tuple(example_inputs)

    device = Device(
        dev,
        threads=torch.get_num_threads(),
        python=None,
        optional=False,
        base_device=None if base_device == dev else base_device,
    )
    case = ModelCase.outside_a_spec(
        name,
        device=device,
        backend=Backend("optimize_ctx", use=":optimize_ctx"),  # the colon marks a converter
        mode=TRAINING if training else INFERENCE,
        tolerance={} if tolerance is None else {ANY_DTYPE: tolerance},
    )
    measurement = _run_trial(case, lambda: (model, example_inputs), optimize_ctx)

    result = _to_result(name, dev, measurement)
    for warning in result.warnings:
        if warning != UNCHANGED:  # the caller may have meant to pass an identity
            warnings.warn(f"{name}: {warning}", stacklevel=2)
    return result


def write_tolerance_csv(path: str | os.PathLike[str], results: Iterable[ToleranceResult]) -> None:
    """Writes the results as PyTorch's tolerance CSV: `dev,name,batch_size,max,mean,std`."""
    rows = (vars(result) for result in results)
    write_text(Path(path), render_figures(TOLERANCE, rows))


def _device_type(model: object, example_inputs: object) -> str:
    """Returns the device of the first tensor in the model or its inputs, or else `cpu`."""
    tensors = list(find_state((model, example_inputs)).tensors.values())
    return tensors[0].device.type if tensors else "cpu"


def _run_trial(
    case: ModelCase, factory: Callable[[], Any], optimize: Callable[[Any], Any]
) -> Measurement:
    """Runs the check, and then puts back the global settings and the model that it changed."""

    def backend(copy: Copy, case: ModelCase) -> Converted:
        return Converted(copy, case, Path(), converter=lambda model, samples: optimize(model))

    trial = Trial(case, checked=True, announce=lambda stage: None)
    config = torch._inductor.config
    torch.compiler.reset()
    with (
        generators_kept(),
        dynamo.settings_kept(),
        config.patch(fallback_random=config.fallback_random),  # which the trial may switch on
    ):
        try:
            trial.enter(Stage.LOAD)
            trial.run_reference(factory, devices.open_device(case.device))
            trial.run_candidate(backend)
            trial.check()
        except Exception as error:
            trial.record_error(error)
        finally:
            if hasattr(trial, "copies"):  # it has none if the model failed to load
                trial.copies.restore()
    return trial.measurement


def _to_result(name: str, dev: str, measurement: Measurement) -> ToleranceResult:
    missing_evidence = [gap.cause for gap in measurement.gaps]
    result = ToleranceResult(
        name,
        dev,
        status=measurement.status.value,
        message=measurement.failure.cause if measurement.failure else "",
        batch_size=measurement.batch_size,
        warnings=(*measurement.warnings, *missing_evidence),
    )
    if figures := measurement.discrepancy:
        return replace(result, max=figures.max, mean=figures.mean, std=figures.std)
    return result
