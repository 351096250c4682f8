"""Finds the stage that introduces a fault, by running the case with the later stages left out."""

from dataclasses import replace
from typing import Any, NamedTuple

from ...protocol import Stage, Task
from ...records import Backend, Case, Check, Failure, Status
from ..workers.launch import Launch

_DEVICE, _CAPTURE, _AUTOGRAD = "the device", "Dynamo's capture", "AOTAutograd"
_INDUCTOR, _EXPORTER, _RUNTIME = "Inductor", "the exporter", "the runtime"


class _Rung(NamedTuple):
    stage: str
    ways: tuple[Backend, ...]  # that end with this stage. The first that runs is heard


def is_backends_fault(failure: Failure | None) -> bool:
    if not failure or failure.is_eagers:
        return False
    is_crash = failure.status is Status.FAIL_TO_RUN and f"while {Stage.CANDIDATE}" in failure.cause
    return is_crash or failure.status is Status.FAIL_ACCURACY


def for_checking(launch: Launch, **changes: object) -> Launch:
    """Only the comparison, of a variant of the case."""
    case = replace(launch.job.case, checks=(Check.CORRECTNESS,), stored_outputs=False, **changes)  # type: ignore[arg-type]
    return launch.doing(task=Task.CHECK, case=case, kernels=None)


def find_culprit(launch: Launch, failure: Failure, seconds: float) -> str | None:
    """None if that can't be told in so many seconds."""
    clock, case = launch.servers.machine.clock, launch.job.case
    deadline = clock() + seconds
    *rungs, last = _ladder(case)
    suspects = []
    for rung in rungs:
        suspects.append(rung.stage)
        for backend in rung.ways:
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
    return " or ".join([*suspects, last.stage])


def is_same_fault(one: Failure, other: Failure) -> bool:
    """A stage that can't run for reasons of its own shows nothing."""
    if one.status is not other.status:
        return False
    return one.status is Status.FAIL_ACCURACY or _kind(one.cause) == _kind(other.cause)


def _kind(cause: str) -> str:
    return cause.partition(":")[0]


def _ladder(case: Case) -> list[_Rung]:
    use, options = case.backend.use, case.backend.options

    def up_to(stage: str, name: str) -> _Rung:
        kept: dict[str, Any] = {
            key: options[key] for key in ("fullgraph", "dynamic") if key in options
        }
        return _Rung(stage, (Backend(name, name, kept),))

    first = _RUNTIME if case.device.name == "xla" else _DEVICE
    device = [up_to(first, "eager")] * bool(case.device.base_device)
    if use in ("eager", "lazy"):
        return [_Rung(first, ())]
    if use == "export":
        return [*device, _Rung(_EXPORTER, ())]
    if use == "aotinductor":
        return [*device, up_to(_EXPORTER, "export"), _Rung(_INDUCTOR, ())]
    if use == "onnxruntime":
        exporting = {key: value for key, value in options.items() if key != "providers"}
        ways = (Backend(e, use, exporting | {"evaluator": e}) for e in ("reference", "unoptimised"))
        return [_Rung(_EXPORTER, tuple(ways)), _Rung(_RUNTIME, ())]
    if ":" in use:
        return [*device, _Rung(f"`{use}`", ())]
    last = {"inductor": _INDUCTOR, "dynamo": _CAPTURE, "aot_eager": _AUTOGRAD}.get(use, f"`{use}`")
    before = [up_to(_CAPTURE, "dynamo"), up_to(_AUTOGRAD, "aot_eager")]
    return [*device, *before[: {"dynamo": 0, "aot_eager": 1}.get(use, 2)], _Rung(last, ())]
