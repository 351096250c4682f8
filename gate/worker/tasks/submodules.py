"""For `explain`: a model's submodules, each with the inputs that it really gets."""

import functools
import inspect
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...catalog.workloads import GENERATION, INFERENCE
from ...records import Description, ModelCase, Submodule
from ..backends.dynamo import place
from ..devices import open_base
from ..model.copies import Copies, Model
from ..model.samples import Sample, copy_samples
from ..model.shapes import boundaries, masked_calls
from ..model.state import find_state
from ..workloads import workload
from .assignment import Assignment
from .describing import project_import_path
from .trial import may_fill

_MAX_CALLS = 6
INPUTS, MODEL, CONSTANTS = "inputs.pt", "model.pt", "constants.pt"


def list_submodules(work: Assignment) -> None:
    """Saves the calls of the model or its `focus`, for a script to replay."""
    case, out = work.case, Path(work.job.out)
    copies = Copies.from_factory(work.factory, case, open_base(work.hardware))
    copies.fill = copies.fills[0 if may_fill(case) else -1]
    parts, calls = _watch(copies, case)
    whole = copies.reference()
    if not case.focus:
        calls = whole.samples + [
            b.sample for b in (*boundaries(whole, case.dynamic), *masked_calls(whole))
        ]
    torch.save([tuple(call) for call in calls], out / INPUTS)
    seeded = {
        k: v.detach() for k, v in find_state(whole.model).tensors.items() if k in copies.constants
    }
    torch.save(seeded, out / CONSTANTS)
    if case.hub:  # it has no factory for a script to call
        torch.save(whole.model, out / MODEL)
    module = getattr(work.factory, "__module__", "")
    work.send(description=Description(module, project_import_path(), parts=tuple(parts.values())))


def focus(work: Assignment) -> None:
    """Puts the case's `focus` in the model's place."""
    case = work.case
    copies = Copies.from_factory(work.factory, case, open_base(work.hardware))
    copies.fill = copies.fills[0 if may_fill(case) else -1]
    _, calls = _watch(copies, case)
    module = find_state(copies.reference().model).modules[case.focus or ""]
    training = replace(case.training, loss=None)
    mode = INFERENCE if case.mode == GENERATION else case.mode  # a submodule has no tokens
    work.trial.case = replace(
        case, mode=mode, samples=(), dynamic=(), outputs=(), training=training
    )
    work.factory = lambda **_: (module, calls)


def _watch(copies: Copies, case: ModelCase) -> tuple[dict[str, Submodule], list[Sample]]:
    copy = copies.reference()
    parts: dict[str, Submodule] = {}
    calls: list[Sample] = []
    callers = [""]

    def enter(path: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parts.setdefault(
            path, Submodule(path, callers[-1], type(module).__name__, _source(module.forward))
        )
        callers.append(path)
        if path == case.focus and len(calls) < _MAX_CALLS:
            calls.extend(copy_samples([Sample(args, kwargs)]))

    def leave(*_: object) -> None:
        callers.pop()

    hooks = []
    for path, module in find_state(copy.model).modules.items():
        if path and not isinstance(module, torch.jit.ScriptModule):
            hooks.append(
                module.register_forward_pre_hook(functools.partial(enter, path), with_kwargs=True)
            )
            hooks.append(module.register_forward_hook(leave, always_call=True))
    workload(copy, case).observe(keep=False)
    for hook in hooks:
        hook.remove()
    return parts, calls


def _source(function: Model) -> str:
    with suppress(AttributeError):
        code = inspect.unwrap(function).__code__
        return place(code.co_filename, code.co_firstlineno)
    return ""
