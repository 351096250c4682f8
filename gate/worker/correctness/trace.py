"""Traces the calls of a model's submodules, to find the one in which a difference starts.

That is the culprit: the first submodule whose inputs agree in two runs, and whose outputs don't.
"""

import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from ..backends.dynamo import place
from ..model.leaves import leaves
from ..model.state import find_state

_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"
_WORKER_FOLDER = f"{Path(__file__).parents[1]}/"
_NOT_THE_MODEL = (_TORCH_FOLDER, _WORKER_FOLDER)
# Later calls are dropped. A choice: it bounds a trace's size for a model that loops for long.
_MAX_CALLS = 20_000

# One call of a submodule. It is a plain dict, since traces are stored as JSON. Its keys are:
#   path             the submodule's, which is empty for the model itself
#   number           1 for this submodule's first call
#   source           where its `forward` is written, or empty for torch's own layers
#   site             where it was called from, or else its class
#   inputs, outputs  summaries of their tensors
#   start, end       its rank among all calls, by when they start and by when they end
Call = dict[str, Any]


@contextmanager
def tracing(
    model: object, summarise: Callable[[Iterator[torch.Tensor]], Any]
) -> Iterator[list[Call]]:
    """Yields a list, to which each call of a submodule is added as it ends.

    `summarise` gets the tensors that go into a call or come out of it, and returns what to keep.
    """
    calls: list[Call] = []
    running: list[Call] = []  # these have no `outputs` and no `end` yet
    counts: Counter[str] = Counter()

    def summary(value: object) -> Any:
        with _disable_current_modes():
            return summarise(_tensors(value))

    def enter(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        counts[path] += 1
        started = {
            "path": path,
            "number": counts[path],
            "source": source_of(module),
            "site": _call_site() or type(module).__name__,
            "inputs": summary((args, kwargs)),
            "start": counts.total(),
        }
        running.append(started)

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        started = running.pop()
        if len(calls) < _MAX_CALLS:
            calls.append(started | {"outputs": summary(output), "end": len(calls)})

    hooks = []
    for path, module in find_state(model).modules.items():
        if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
            continue
        on_enter = functools.partial(enter, path)
        hooks.append(module.register_forward_pre_hook(on_enter, with_kwargs=True))
        hooks.append(module.register_forward_hook(leave, always_call=True))
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


def find_culprit(before: list[Call], now: list[Call], agree: Callable[[Any, Any], bool]) -> str:
    """Says where two traces start to differ, or returns "" if they don't.

    `agree` compares a summary from `before` with one from `now`. Where a difference first shows in
    a submodule's inputs, it arose in the code just before that call, and the text says so.
    """
    pairs = matching_calls(before, now)
    with_other_inputs = [new for old, new in pairs if not agree(old["inputs"], new["inputs"])]
    first_affected = min(with_other_inputs, key=lambda call: call["start"], default=None)

    for old, new in pairs:
        if agree(old["inputs"], new["inputs"]) and not agree(old["outputs"], new["outputs"]):
            culprit = describe(new["path"], new["source"] or new["site"])
            if first_affected and _is_inside(first_affected, new):
                return f"{culprit}, {_just_before(first_affected)}"
            return culprit
    if first_affected:
        return f"the model's own code, {_just_before(first_affected)}"
    return ""


def describe(path: str, source: str) -> str:
    """Names a submodule for a message, with its file and line if `source` has them."""
    name = f"`{path}`" if path else "the model's own `forward`"
    return name + _in_brackets(source)


def source_of(module: nn.Module) -> str:
    """Returns the file and line of the module's `forward`.

    For torch's own layers it returns "", since the place of their call says more.
    """
    with suppress(AttributeError):
        code = inspect.unwrap(module.forward).__code__
        if not code.co_filename.startswith(_NOT_THE_MODEL):
            return place(code.co_filename, code.co_firstlineno)
    return ""


def matching_calls(before: list[Call], now: list[Call]) -> list[tuple[Call, Call]]:
    """Pairs each submodule's nth call in `before` with its nth call in `now`."""
    earlier = {(call["path"], call["number"]): call for call in before}
    pairs = []
    for call in now:
        key = (call["path"], call["number"])
        if key in earlier:
            pairs.append((earlier[key], call))
    return pairs


def _is_inside(inner: Call, outer: Call) -> bool:
    return bool(inner["start"] > outer["start"] and inner["end"] < outer["end"])


def _just_before(call: Call) -> str:
    return f"before `{call['path']}`{_in_brackets(call['site'])}"


def _in_brackets(source: str) -> str:
    return f" ({source})" if source else ""


def _call_site() -> str:
    """Returns the file and line of the model's innermost code that is running, or ""."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not _is_model_code(frame):
        frame = frame.f_back
    if frame is None or not frame.f_code.co_filename.endswith(".py"):
        return ""
    return place(frame.f_code.co_filename, frame.f_lineno)


def _is_model_code(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package in sys.stdlib_module_names or frame.f_code.co_filename.startswith(_NOT_THE_MODEL):
        return False
    return frame.f_code.co_name != "__call__"  # a wrapper, whose own caller says more


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    """Yields the tensors in tuples, lists and dicts.

    Other objects stay closed, since one such as a cache also holds what earlier layers did.
    """
    if isinstance(value, dict):
        for item in value.values():
            yield from _tensors(item)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, torch.Tensor) and not value.is_quantized:
        for _, leaf in leaves(value, ""):
            if isinstance(leaf, torch.Tensor):
                yield leaf.to_dense()
