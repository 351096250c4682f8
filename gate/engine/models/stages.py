"""Finds the stage that introduces a fault, by running the case with the later stages left out.

A backend's *stages* are its steps, such as tracing and generating code. The catalog lists *trials*
for each: backends that stop after that stage. The first stage to show the fault is the *culprit*.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...catalog import backends
from ...protocol import Stage, Task
from ...records import Backend, Check, Failure, ModelCase, Status
from ..workers.launch import Launch


def is_backends_fault(failure: Failure | None) -> bool:
    if not failure or failure.is_eagers:
        return False
    is_crash = failure.status is Status.FAIL_TO_RUN and failure.stage == Stage.CANDIDATE
    return is_crash or failure.status is Status.FAIL_ACCURACY


def is_same_fault(one: Failure, other: Failure) -> bool:
    """Tells whether both are wrong results, or both are the same kind of error."""
    if one.status is not other.status:
        return False
    return one.status is Status.FAIL_ACCURACY or _error_kind(one) == _error_kind(other)


def for_checking(launch: Launch, focus: str | None) -> Launch:
    """Returns a launch that only compares the backend with eager, on the submodule `focus`."""
    return _only_checking(launch, replace(launch.job.case, focus=focus), launch.job.cache)


def find_culprit(launch: Launch, failure: Failure, seconds: float) -> str | None:
    """Names the stage that introduces a failure, or returns None if the seconds run out.

    A stage whose trials fail for reasons of their own stays a suspect, and is named too.
    """
    return launch.servers.machine.run(find_culprit_async(launch, failure, seconds))


async def find_culprit_async(launch: Launch, failure: Failure, seconds: float) -> str | None:
    clock = launch.servers.machine.clock
    case = launch.job.case
    deadline = clock() + seconds
    *earlier_stages, last_stage = _stages(case)  # the case itself was the last one's trial
    suspects = []
    for stage in earlier_stages:
        suspects.append(stage.name)
        for backend in _trials(stage, case.backend):
            seconds_left = deadline - clock()
            if seconds_left <= 0:
                return None
            trial = replace(case, backend=backend, timeout=min(seconds_left, case.timeout))
            cache = f"{launch.job.cache}-{backend.name}"
            report = await _only_checking(launch, trial, cache).run_async()
            found = report.measurement.failure
            if not found:  # which clears this stage and all before it
                suspects.clear()
                break
            if found.status is Status.TIMEOUT:
                return None
            if is_same_fault(found, failure):
                return " or ".join(suspects)
    return " or ".join([*suspects, last_stage.name])


def _only_checking(launch: Launch, case: ModelCase, cache: str) -> Launch:
    case = replace(case, checks=(Check.CORRECTNESS,), stored_outputs=False, quality=None)
    job = replace(
        launch.job, task=Task.CHECK, case=case, cache=cache, kernels=None, shared_cache=None
    )
    return launch.with_job(job)


def _error_kind(failure: Failure) -> str:
    """Returns a cause up to its colon, which for an exception is its class."""
    return failure.cause.partition(":")[0]


def _stages(case: ModelCase) -> list[backends.Stage]:
    """Lists the backend's stages, after the device if eager's reference ran on another one."""
    traits = backends.traits(case.backend.use)
    is_moved = case.device.base_device and not traits.takes_onnx
    if traits.stages and not is_moved:
        return list(traits.stages)
    name = "the runtime" if case.device.name == "xla" else "the device"
    device = backends.Stage(name, (("eager", {}),))
    return [device, *traits.stages]


def _trials(stage: backends.Stage, own: Backend) -> Iterator[Backend]:
    """Yields a stage's trials. One that names no backend is the case's own, with other options."""
    for use, trial_options in stage.trials:
        kept_keys = {"fullgraph", "dynamic"} if use else own.options.keys() - {"providers"}
        kept_options = {key: value for key, value in own.options.items() if key in kept_keys}
        options = kept_options | trial_options
        if use:
            yield Backend(use, use, options)
        else:
            name = "-".join(str(value) for value in options.values())
            yield Backend(name, own.use, options)
