"""Finds the tensors and modules that a model can reach, through closures and globals too."""

import functools
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

_CONTAINERS = (list, tuple, dict, deque)


@dataclass(frozen=True)
class State:
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    modules: dict[str, nn.Module] = field(default_factory=dict)


def find_state(root: object) -> State:
    """Everything by its shortest path, in the same order for objects of the same build."""
    state = State()
    seen: dict[int, object] = {}  # holds the objects too, so that no id is reused
    queue: deque[tuple[str, object]] = deque([("", root)])
    while queue:
        path, value = queue.popleft()
        if id(value) in seen or isinstance(value, str | int | float | type | ModuleType):
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            state.tensors[_unique(path, state.tensors)] = value
            continue
        if isinstance(value, nn.Module):
            state.modules[_unique(path, state.modules)] = value
        queue.extend((f"{path}.{name}".strip("."), part) for name, part in _parts(value))
    return state


def saved_buffers(state: State) -> set[int]:
    """The ids of the buffers that a checkpoint holds."""
    return {
        id(buffer)
        for module in state.modules.values()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    }


def held_tensors(root: object) -> Iterator[torch.Tensor]:
    """Also the weights that a quantised layer has packed, or has wrapped in a tensor subclass."""
    state = find_state(root)
    for tensor in state.tensors.values():
        inner = getattr(tensor, "__tensor_flatten__", lambda: [()])()[0]
        yield from held_tensors([getattr(tensor, name) for name in inner]) if inner else [tensor]
    for module in state.modules.values():
        for packed in (v for v in vars(module).values() if isinstance(v, torch.ScriptObject)):
            with suppress(AttributeError, RuntimeError):
                yield from held_tensors(packed.__getstate__())


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for tensors without plain memory of their own: sparse, lazy or wrapped ones."""
    if nn.parameter.is_lazy(tensor):
        return None
    try:
        storage = tensor.untyped_storage()
        return storage if storage.data_ptr() else None
    except RuntimeError:
        return None


def attributes(value: object) -> dict[str, Any]:
    # By their descriptors, which also have a private slot's mangled name.
    slots = (
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    )
    named = {name: getattr(value, name, None) for name in slots}
    return named | dict(getattr(value, "__dict__", {}))


def _unique(path: str, taken: dict[str, Any]) -> str:
    return f"{path}#{len(taken)}" if path in taken else path


def _parts(value: Any) -> Iterator[tuple[object, object]]:
    if isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, MethodType):
        yield from (("", value.__self__), ("", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("", value.func), ("args", value.args), ("", value.keywords))
    elif isinstance(value, dict):
        yield from dict.items(value)  # not a subclass's own, which may load things lazily
    elif isinstance(value, _CONTAINERS):
        yield from enumerate(value)
    else:
        for name, part in attributes(value).items():
            if name in ("_parameters", "_buffers", "_modules") and isinstance(part, dict):
                yield from part.items()
            else:
                yield name, part
        if callable(value) and not type(value).__module__.startswith("torch."):
            methods = vars(type(value)).values()
            yield from (("", method) for method in methods if inspect.isfunction(method))


def _variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield from (("defaults", function.__defaults__), ("", function.__kwdefaults__))
    names = list(dict.fromkeys(_names(function.__code__)))
    scopes = [function.__globals__]
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            value = scope[name]
            if isinstance(value, ModuleType):
                if _is_users(value.__name__) and all(vars(value) is not seen for seen in scopes):
                    scopes.append(vars(value))
            elif (  # libraries lead to all of Python, so follow only data and the project's own
                isinstance(value, (torch.Tensor, nn.Module, *_CONTAINERS))
                or (home := getattr(value, "__module__", "")) == function.__module__
                or _is_users(home)
            ):
                yield name, value


def _is_users(module_name: object) -> bool:
    if not isinstance(module_name, str) or module_name.split(".")[0] in sys.stdlib_module_names:
        return False
    module = sys.modules.get(module_name)
    facts = vars(module) if module else {}
    place = str(facts.get("__file__") or facts.get("__path__") or "")
    return bool(place) and not re.search(r"\b(site|dist)-packages\b", place)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
