"""Finds the tensors, numbers and text in what a call returned or was given.

A *result* is a value that a caller gets directly, also inside lists, tuples and dicts. *State* is
what lies inside other objects, such as a module's weights or an optimizer's rate. A refactor may
rearrange state, so it only counts where both sides have it under one path.
"""

import dataclasses
import inspect
import itertools
import logging
import unittest
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any, TypeGuard
from unittest.mock import NonCallableMock

import numpy
import torch
from torch import nn

from ..model.digests import checksum, raw_bytes
from ..model.leaves import Structure, from_numpy, is_wrapper, open_container
from ..model.state import attributes

# Choices: enough to reach a scheduler's rate, but not to walk from a logger through all of Python.
_MAX_OBJECT_DEPTH = 2
_MAX_CONTAINER_DEPTH = 8
_MAX_STATE_VISITS = 2000
_LONG_LIST = 16  # numbers, which then count as one array. A choice, for speed
# A larger tensor is watched by its version and a sample. A choice: hashing this takes 50 µs.
_FULLY_WATCHED = 2**14
_LEAST_ADDRESS = 2**32  # a choice: an `id` on a 64-bit system is nearly always larger

_CLOSED = (type, ModuleType, logging.Logger, unittest.TestCase, NonCallableMock, BaseException)
_AN_OBJECT = Structure("an object")
NONE = Structure("None")


class Text(Structure):
    """Stands for a string."""


@dataclass
class Found:
    """The leaves of some values, by path. Arrays and numbers have become tensors."""

    results: dict[str, Any] = field(default_factory=dict)
    state: dict[str, torch.Tensor] = field(default_factory=dict)
    numbers: set[str] = field(default_factory=set)  # the paths at which Python's numbers were
    arrays: set[str] = field(default_factory=set)  # and numpy's arrays
    _seen: set[int] = field(default_factory=set)
    _visits: int = 0

    @property
    def tensors(self) -> int:
        """Counts the tensors and arrays."""
        leaves = {**self.results, **self.state}
        return sum(
            isinstance(leaf, torch.Tensor) and path not in self.numbers
            for path, leaf in leaves.items()
        )

    def count_values(self) -> int:
        """Counts the results that hold something, unlike None, a container or a bare object."""
        return sum(isinstance(leaf, torch.Tensor | Text) for leaf in self.results.values())

    def add_result(self, path: str, value: Any, depth: int = 0) -> None:
        if (tensor := self._as_tensor(path, value)) is not None:
            self.results[path] = tensor
        elif value is None:
            self.results[path] = NONE
        elif isinstance(value, str):
            is_named = "." in path  # as a setting is, such as a version in a configuration
            if is_portable(value) and not is_named:
                self.results[path] = Text(repr(value))
        elif depth < _MAX_CONTAINER_DEPTH and (opened := _open(value)):
            self.results[path], parts = opened
            for step, part in parts.items():
                self.add_result(path + step, part, depth + 1)
        else:
            self.results[path] = _AN_OBJECT
            self.add_state(path, value)

    def add_state(self, path: str, value: Any, objects: int = 0, *, weights: bool = True) -> None:
        """Adds the tensors and public floats in a value. `weights` includes modules' parameters."""
        self._visits += 1
        if isinstance(value, int | str | None) or self._visits > _MAX_STATE_VISITS:
            return
        if isinstance(value, float) and "._" in path:
            return
        if (tensor := self._as_tensor(path, value)) is not None:
            self.state[path] = tensor
            return
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, nn.Module):
            self._add_module(path, value, weights=weights)
        elif isinstance(value, dict):
            for index, (key, part) in enumerate(dict.items(value)):
                self.add_state(path + _step_to(key, index), part, objects, weights=weights)
        elif isinstance(value, list | tuple):
            for index, part in enumerate(value):
                self.add_state(f"{path}[{index}]", part, objects, weights=weights)
        elif objects < _MAX_OBJECT_DEPTH and _may_open(value):
            for name, part in attributes(value).items():
                self.add_state(f"{path}.{name}", part, objects + 1, weights=weights)

    def _add_module(self, path: str, module: nn.Module, *, weights: bool) -> None:
        """Adds what a checkpoint would hold, without calling any of the module's own code."""
        own = vars(module)
        tensors = dict(own.get("_parameters", {}).items()) if weights else {}
        for name, buffer in own.get("_buffers", {}).items():
            if name not in own.get("_non_persistent_buffers_set", ()):
                tensors[name] = buffer
        for name, tensor in tensors.items():
            if is_readable(tensor):
                self.state[f"{path}.{name}"] = tensor
        for name, child in own.get("_modules", {}).items():
            if child is not None and id(child) not in self._seen:
                self._seen.add(id(child))
                self._add_module(f"{path}.{name}", child, weights=weights)

    def _as_tensor(self, path: str, value: Any) -> torch.Tensor | None:
        if isinstance(value, torch.Tensor):
            return value if is_readable(value) else None
        is_long_list = type(value) is list and len(value) > _LONG_LIST
        if isinstance(value, int | float | complex) or (is_long_list and _are_numbers(value)):
            kinds = self.numbers
        elif isinstance(value, numpy.ndarray | numpy.generic) or _is_image(value):
            kinds = self.arrays
        else:
            return None
        tensor = from_numpy(numpy.array(value))
        if not isinstance(tensor, torch.Tensor):
            return None
        kinds.add(path)
        return tensor


def arguments_of(frame: FrameType) -> dict[str, Any]:
    """Returns the arguments of a call that has just begun, by name."""
    names, varargs, keywords, values = inspect.getargvalues(frame)
    return {name: values[name] for name in (*names, varargs, keywords) if name and name in values}


def parameters_in(module: nn.Module) -> dict[str, torch.Tensor]:
    """Returns a module's parameters by path, without calling any of its own code."""
    found = Found()
    found.add_state("", module)
    return {path: each for path, each in found.state.items() if isinstance(each, nn.Parameter)}


def parts_of(value: Any, limit: int) -> Iterator[tuple[str, Any]]:
    """Yields the first items of a container, or attributes of an object, each after its step."""
    parts: Iterable[tuple[str, Any]] = ()
    if isinstance(value, dict):
        parts = ((_step_to(key, at), part) for at, (key, part) in enumerate(dict.items(value)))
    elif isinstance(value, list | tuple):
        parts = ((f"[{index}]", part) for index, part in enumerate(value))
    elif not isinstance(value, int | float | str | torch.Tensor | None) and _may_open(value):
        named = attributes(value).items()
        parts = ((f".{name}", part) for name, part in named if "_hooks" not in name)
    return itertools.islice(parts, limit)


def is_readable(tensor: object) -> TypeGuard[torch.Tensor]:
    """Tells whether a tensor has values, unlike a lazy, meta or fake one."""
    if not isinstance(tensor, torch.Tensor) or nn.parameter.is_lazy(tensor):
        return False
    if tensor.is_meta or tensor.is_nested:
        return False
    return type(tensor) in (torch.Tensor, nn.Parameter) or not is_wrapper(tensor)


def stamp(tensor: torch.Tensor) -> str:
    """Returns a text that changes when a tensor is written to, at a cost that has a bound."""
    if tensor.numel() <= _FULLY_WATCHED or tensor.layout is not torch.strided:
        return checksum(tensor)
    # A write through `.data` leaves the version as it is.
    version = 0 if tensor.is_inference() else tensor._version
    stride = tensor.numel() // _FULLY_WATCHED | 1
    flat = tensor.detach().reshape(-1)
    if not flat.is_cpu or flat.is_quantized:
        return f"{version} {checksum(flat[::stride])}"
    # Through numpy, since torch's aligned copies would leave holes in glibc's heap with each test.
    elements = numpy.frombuffer(raw_bytes(flat), f"V{flat.element_size()}")
    return f"{version} {flat.dtype} {len(flat)} {zlib.crc32(elements[::stride].tobytes())}"


def is_being_transformed() -> bool:
    """Tells whether tensors stand for others just now, as under `vmap` or a tracer."""
    return (
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch._C._get_tracing_state() is not None
        or torch.compiler.is_compiling()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides our own operators from autograd, from Dynamo, and from the command's modes."""
    frames = torch._C._dynamo.eval_frame
    callback = frames.set_eval_frame(None)
    try:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
            yield
    finally:
        frames.set_eval_frame(callback)


def _open(value: Any) -> tuple[Structure, dict[str, Any]] | None:
    if isinstance(value, nn.Module):
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type | dict):
        fields = {f".{name}": part for name, part in attributes(value).items() if name[0] != "_"}
        return _AN_OBJECT, fields
    return open_container(value)


def _step_to(key: object, index: int) -> str:
    """Names a dict's item by its key, unless that may be an address, as in `deepcopy`'s memo."""
    is_name = isinstance(key, str) or (isinstance(key, int) and key < _LEAST_ADDRESS)
    return f"[{key!r}]" if is_name else f"[{index}]"


def is_portable(text: str) -> bool:
    """Tells whether text is free of paths and addresses, in which the two sides always differ."""
    return "/" not in text and "0x" not in text


def _are_numbers(items: list[Any]) -> bool:
    return all(type(item) in (int, float) for item in items)


def _is_image(value: object) -> bool:
    return hasattr(type(value), "__array_interface__")


def _may_open(value: object) -> bool:
    return not isinstance(value, _CLOSED) and not inspect.isroutine(value)
