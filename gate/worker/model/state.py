"""Finds the tensors and modules that a model can reach, through closures and globals too.

A model may be any callable, so `parameters()` and `buffers()` would not be enough.
"""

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
_WITHOUT_STATE = (str, int, float, type, ModuleType)
# The attributes in which an `nn.Module` keeps what it has registered. Paths leave them out.
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


@dataclass(frozen=True)
class State:
    """What can be reached from an object, by dotted paths such as `layers.0.weight`."""

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    modules: dict[str, nn.Module] = field(default_factory=dict)


def find_state(root: object) -> State:
    """Searches breadth first, so that each tensor and module is found by its shortest path.

    Two builds of one model give the same order.
    """
    state = State()
    seen: dict[int, object] = {}  # holds the objects too, so that no id is reused
    queue: deque[tuple[str, object]] = deque([("", root)])
    while queue:
        path, value = queue.popleft()
        if id(value) in seen or isinstance(value, _WITHOUT_STATE):
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            state.tensors[_unique_path(path, state.tensors)] = value
            continue
        if isinstance(value, nn.Module):
            state.modules[_unique_path(path, state.modules)] = value
        for name, part in _parts(value):
            queue.append((f"{path}.{name}".strip("."), part))
    return state


def saved_buffers(state: State) -> set[int]:
    """Returns the ids of the buffers that a checkpoint holds."""
    ids = set()
    for module in state.modules.values():
        for name, buffer in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set:
                ids.add(id(buffer))
    return ids


def held_tensors(root: object) -> Iterator[torch.Tensor]:
    """Yields the tensors that hold an object's memory.

    These include the weights that a quantised layer has packed, or wrapped in a tensor subclass.
    """
    state = find_state(root)
    for tensor in state.tensors.values():
        inner_tensors = _inner_tensors(tensor)
        if inner_tensors:
            yield from held_tensors(inner_tensors)
        else:
            yield tensor
    for module in state.modules.values():
        for value in vars(module).values():
            if isinstance(value, torch.ScriptObject):  # such as packed weights
                with suppress(AttributeError, RuntimeError):
                    yield from held_tensors(value.__getstate__())


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Returns a tensor's storage, or None if it has no plain memory: sparse, lazy or wrapped."""
    if nn.parameter.is_lazy(tensor):
        return None
    try:
        storage = tensor.untyped_storage()
        return storage if storage.data_ptr() else None
    except RuntimeError:
        return None


def attributes(value: object) -> dict[str, Any]:
    """Returns an object's own attributes: those in its `__slots__` and in its `__dict__`."""
    in_slots = {}
    for base in type(value).__mro__:
        if "__slots__" not in vars(base):
            continue
        # By their descriptors, which also have a private slot's mangled name.
        for name, member in vars(base).items():
            if isinstance(member, MemberDescriptorType):
                in_slots[name] = getattr(value, name, None)
    return in_slots | dict(getattr(value, "__dict__", {}))


def _inner_tensors(tensor: torch.Tensor) -> list[object]:
    """Returns the tensors that a tensor subclass says it is made of."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return []
    names = tensor.__tensor_flatten__()[0]
    return [getattr(tensor, name) for name in names]


def _unique_path(path: str, taken: dict[str, Any]) -> str:
    return f"{path}#{len(taken)}" if path in taken else path


def _parts(value: Any) -> Iterator[tuple[object, object]]:
    """Yields what a value refers to, each with its name. An empty name adds nothing to a path."""
    if isinstance(value, FunctionType):
        yield from _closure_variables(value)
        yield "defaults", value.__defaults__
        yield "", value.__kwdefaults__
        yield from _global_variables(value)
    elif isinstance(value, MethodType):
        yield "", value.__self__
        yield "", value.__func__
    elif isinstance(value, functools.partial):
        yield "", value.func
        yield "args", value.args
        yield "", value.keywords
    elif isinstance(value, dict):
        yield from dict.items(value)  # not a subclass's own, which may load things lazily
    elif isinstance(value, _CONTAINERS):
        yield from enumerate(value)
    else:
        yield from _object_parts(value)


def _object_parts(value: object) -> Iterator[tuple[object, object]]:
    for name, part in attributes(value).items():
        if name in _MODULE_TABLES and isinstance(part, dict):
            yield from part.items()
        else:
            yield name, part
    if callable(value) and not type(value).__module__.startswith("torch."):
        # Its methods may use tensors in closures and globals.
        for member in vars(type(value)).values():
            if inspect.isfunction(member):
                yield "", member


def _closure_variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _global_variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yields the globals that a function names, also as attributes of the project's modules."""
    names = list(dict.fromkeys(_names_used(function.__code__)))
    scopes = [function.__globals__]
    for scope in scopes:  # the list grows on the way
        for name in names:
            if name not in scope:
                continue
            value = scope[name]
            if isinstance(value, ModuleType):
                is_listed = any(vars(value) is listed for listed in scopes)
                if _is_project_module(value.__name__) and not is_listed:
                    scopes.append(vars(value))
            elif _is_worth_following(value, function):
                yield name, value


def _is_worth_following(value: object, function: FunctionType) -> bool:
    """Admits only data, and code near the function, since libraries lead to all of Python."""
    if isinstance(value, (torch.Tensor, nn.Module, *_CONTAINERS)):
        return True
    module_name = getattr(value, "__module__", "")
    return module_name == function.__module__ or _is_project_module(module_name)


def _is_project_module(name: object) -> bool:
    """Tells whether a module is loaded, and is neither installed nor in the standard library."""
    if not isinstance(name, str) or name.split(".")[0] in sys.stdlib_module_names:
        return False
    module = sys.modules.get(name)
    if not module:
        return False
    location = str(vars(module).get("__file__") or vars(module).get("__path__") or "")
    return bool(location) and not re.search(r"\b(site|dist)-packages\b", location)


def _names_used(code: CodeType) -> Iterator[str]:
    """Yields the names of the globals and attributes in some code, and in the code nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)
