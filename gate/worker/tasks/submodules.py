"""Finds a model's submodules and the inputs that they really get, for `torchgate explain`.

To locate a fault, `explain` sets a case's `focus` to the path of a submodule. That submodule is
then checked in place of the model, on the calls that it got inside the model.
"""

import functools
import inspect
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from ...catalog.workloads import GENERATION, INFERENCE
from ...protocol import Message
from ...records import Description, ModelCase, Submodule
from ..backends.dynamo import place
from ..devices import open_base
from ..model.copies import Copies, Copy, Model
from ..model.samples import Sample, copy_samples
from ..model.shapes import boundaries, masked_calls
from ..model.state import find_state
from ..workloads import workload
from .assignment import Assignment
from .describing import project_import_path
from .trial import may_fill

# A choice: a submodule in a loop gets many calls, and each one kept is copied and checked again.
_MAX_FOCUS_CALLS = 6

# The files that the reproducer's script loads, under these names.
_INPUTS_FILE = "inputs.pt"
_CONSTANTS_FILE = "constants.pt"
_MODEL_FILE = "model.pt"


class _Watched(NamedTuple):
    submodules: tuple[Submodule, ...]  # those that ran, in the order of their first calls
    focus_calls: list[Sample]  # empty if the case has no focus


def list_submodules(work: Assignment) -> None:
    """Sends the submodules that run, and saves what a script needs to replay the case.

    That is the calls of the model or of its focus, and the seeded values that replaced its
    constant weights.
    """
    case = work.case
    out = Path(work.job.out)
    copies = _build_copies(work)
    watched = _watch_submodules(copies.reference(), case)
    fresh = copies.reference()

    calls = watched.focus_calls if case.focus else _checked_calls(fresh, case)
    torch.save([tuple(call) for call in calls], out / _INPUTS_FILE)
    tensors = find_state(fresh.model).tensors
    seeded = {path: tensor.detach() for path, tensor in tensors.items() if path in copies.constants}
    torch.save(seeded, out / _CONSTANTS_FILE)
    if case.hub:  # it has no factory for a script to call
        torch.save(fresh.model, out / _MODEL_FILE)

    description = Description(
        module=getattr(work.factory, "__module__", ""),
        import_path=project_import_path(),
        parts=watched.submodules,
    )
    work.channel.send(Message(description=description))


def focus_on_submodule(work: Assignment) -> None:
    """Changes the assignment's factory and its trial's case, so that they run the case's focus."""
    case = work.case
    copies = _build_copies(work)
    calls = _watch_submodules(copies.reference(), case).focus_calls
    module = find_state(copies.reference().model).modules[case.focus or ""]
    # The spec's settings for inputs and outputs describe the whole model, and don't fit a part.
    work.trial.case = replace(
        case,
        mode=INFERENCE if case.mode == GENERATION else case.mode,  # a submodule makes no tokens
        samples=(),
        dynamic=(),
        outputs=(),
        training=replace(case.training, loss=None),
    )
    work.factory = lambda **_: (module, calls)


def _build_copies(work: Assignment) -> Copies:
    """Builds the model, with its constant weights seeded as a check would first try them."""
    copies = Copies.from_factory(work.factory, work.case, open_base(work.hardware))
    if may_fill(work.case):
        copies.fill = copies.fills[0]
    return copies


def _checked_calls(copy: Copy, case: ModelCase) -> list[Sample]:
    """Returns the model's samples, and those that a check derives by resizing or masking."""
    derived = [*boundaries(copy, case.dynamic), *masked_calls(copy)]
    return copy.samples + [boundary.sample for boundary in derived]


def _watch_submodules(copy: Copy, case: ModelCase) -> _Watched:
    """Makes the model's first calls, with hooks on all of its submodules."""
    submodules: dict[str, Submodule] = {}
    focus_calls: list[Sample] = []
    call_stack = [""]  # the paths of the running modules, of which the model's own is empty

    def enter(path: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if path not in submodules:
            submodules[path] = Submodule(
                path,
                caller=call_stack[-1],
                kind=type(module).__name__,
                source=_definition_place(module.forward),
            )
        call_stack.append(path)
        if path == case.focus and len(focus_calls) < _MAX_FOCUS_CALLS:
            focus_calls.extend(copy_samples([Sample(args, kwargs)]))

    def leave(*_: object) -> None:
        call_stack.pop()

    hooks = []
    for path, module in find_state(copy.model).modules.items():
        if path and not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
            enter_this = functools.partial(enter, path)
            hooks.append(module.register_forward_pre_hook(enter_this, with_kwargs=True))
            hooks.append(module.register_forward_hook(leave, always_call=True))
    workload(copy, case).observe(keep=False)
    for hook in hooks:
        hook.remove()
    return _Watched(tuple(submodules.values()), focus_calls)


def _definition_place(function: Model) -> str:
    """Returns the `file:line` of a function, or an empty string if it isn't written in Python."""
    with suppress(AttributeError):
        code = inspect.unwrap(function).__code__
        return place(code.co_filename, code.co_firstlineno)
    return ""
