"""Finds the stage that introduces a fault, by running the case with the later stages left out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...catalog import backends
from ...protocol import Stage, Task
from ...records import Backend, Check, Failure, ModelCase, Status
from ..workers.launch import Launch


def is_backends_fault(failure: Failure | None) -> bool:
    if not failure or failure.is_eagers:
        return False
    is_crash = failure.status is Status.FAIL_TO_RUN and failure.stage == Stage.CANDIDATE
    return is_crash or failure.status is Status.FAIL_ACCURACY


def for_checking(launch: Launch, **changes: Any) -> Launch:
    """Only the comparison, of a variant of the case."""
    case = replace(
        launch.job.case, checks=(Check.CORRECTNESS,), stored_outputs=False, quality=None, **changes
    )
    return launch.doing(task=Task.CHECK, case=case, kernels=None, shared_cache=None)


def find_culprit(launch: Launch, failure: Failure, seconds: float) -> str | None:
    """None if that can't be told in so many seconds."""
    clock, case = launch.servers.machine.clock, launch.job.case
    deadline = clock() + seconds
    *stages, last = _stages(case)
    suspects = []
    for stage in stages:
        suspects.append(stage.name)
        for backend in _trials(stage, case.backend):
            if (left := deadline - clock()) <= 0:
                return None
            trial = for_checking(launch, backend=backend, timeout=min(left, case.timeout))
            found = (
                trial.doing(cache=f"{launch.job.cache}-{backend.name}").run().measurement.failure
            )
            if not found:
                suspects.clear()
                break
            if found.status is Status.TIMEOUT:
                return None
            if is_same_fault(found, failure):
                return " or ".join(suspects)
    return " or ".join([*suspects, last.name])


def is_same_fault(one: Failure, other: Failure) -> bool:
    """A stage that can't run for reasons of its own shows nothing."""
    if one.status is not other.status:
        return False
    return one.status is Status.FAIL_ACCURACY or _kind(one.cause) == _kind(other.cause)


def _kind(cause: str) -> str:
    return cause.partition(":")[0]


def _stages(case: ModelCase) -> list[backends.Stage]:
    kind, on_xla = backends.traits(case.backend.use), case.device.name == "xla"
    device = backends.Stage("the runtime" if on_xla else "the device", (("eager", {}),))
    is_moved = case.device.base_device and not kind.takes_onnx
    return [device, *kind.stages] if is_moved or not kind.stages else list(kind.stages)


def _trials(stage: backends.Stage, own: Backend) -> Iterator[Backend]:
    """One with no name is the case's own backend, with other options."""
    for use, options in stage.trials:
        kept = {"fullgraph", "dynamic"} if use else own.options.keys() - {"providers"}
        options = {key: value for key, value in own.options.items() if key in kept} | options
        yield Backend(use or "-".join(map(str, options.values())), use or own.use, options)
