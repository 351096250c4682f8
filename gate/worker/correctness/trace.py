"""Finds the first submodule whose inputs agree on both sides, and whose outputs don't."""

import functools
import inspect
import itertools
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

_NOT_THE_MODEL = tuple(
    str(Path(file).parent) + "/" for file in (torch.__file__, Path(__file__).parent)
)
_MAX_CALLS = 20_000

# One call of a submodule, as JSON: its `path`, the `number` of that call, summaries of its
# `inputs` and `outputs`, and its `source`. They are listed in the order in which they end.
Call = dict[str, Any]


@contextmanager
def tracing(
    model: object, summarise: Callable[[Iterator[torch.Tensor]], Any]
) -> Iterator[list[Call]]:
    calls: list[Call] = []
    entered: list[Call] = []
    numbers: Counter[str] = Counter()

    def summary(value: object) -> Any:
        with _disable_current_modes():
            return summarise(_tensors(value))

    def enter(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        numbers[path] += 1
        call = {
            "path": path,
            "number": numbers[path],
            "source": source_of(module),
            "site": _call_site() or type(module).__name__,
        }
        entered.append(call | {"inputs": summary((args, kwargs)), "start": numbers.total()})

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        call = entered.pop()
        if len(calls) < _MAX_CALLS:
            calls.append(call | {"outputs": summary(output), "end": len(calls)})

    hooks = []
    for path, module in find_state(model).modules.items():
        if not isinstance(module, torch.jit.ScriptModule):
            hooks.append(
                module.register_forward_pre_hook(functools.partial(enter, path), with_kwargs=True)
            )
            hooks.append(module.register_forward_hook(leave, always_call=True))
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


def find_culprit(before: list[Call], now: list[Call], agree: Callable[[Any, Any], bool]) -> str:
    """Empty if no submodule's outputs differ."""
    earlier = {(call["path"], call["number"]): call for call in before}
    pairs = [
        (earlier[key], call) for call in now if (key := (call["path"], call["number"])) in earlier
    ]
    fed_otherwise = [new for old, new in pairs if not agree(old["inputs"], new["inputs"])]
    first = min(fed_otherwise, key=lambda call: call["start"], default=None)
    before_first = f", before `{first['path']}`{_at(first['site'])}" if first else ""
    for old, new in pairs:
        if agree(old["inputs"], new["inputs"]) and not agree(old["outputs"], new["outputs"]):
            is_inside = first and first["start"] > new["start"] and first["end"] < new["end"]
            module = describe(new["path"], new["source"] or new["site"])
            return module + before_first if is_inside else module
    return f"the model's own code{before_first}" * bool(first)


def describe(path: str, source: str) -> str:
    return (f"`{path}`" if path else "the model's own `forward`") + _at(source)


def source_of(module: nn.Module) -> str:
    """Empty for torch's own layers, of which the place of the call says more."""
    with suppress(AttributeError):
        code = inspect.unwrap(module.forward).__code__
        if not code.co_filename.startswith(_NOT_THE_MODEL):
            return place(code.co_filename, code.co_firstlineno)
    return ""


def _at(source: str) -> str:
    return f" ({source})" if source else ""


def _call_site() -> str:
    frame: Any = sys._getframe()
    while frame and not _is_the_models(frame):
        frame = frame.f_back
    is_found = frame and frame.f_code.co_filename.endswith(".py")
    return place(frame.f_code.co_filename, frame.f_lineno) if is_found else ""


def _is_the_models(frame: FrameType) -> bool:
    is_standard = frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names
    is_torchs = frame.f_code.co_filename.startswith(_NOT_THE_MODEL)
    return not is_standard and not is_torchs and frame.f_code.co_name != "__call__"


def first_tensor(tensors: Iterator[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.detach().clone() for tensor in itertools.islice(tensors, 1)]


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    """Those that are passed plainly. A cache holds what earlier layers did."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif isinstance(value, torch.Tensor) and not value.is_quantized:
        yield from (t.to_dense() for _, t in leaves(value, "") if isinstance(t, torch.Tensor))
