"""Flattens a nested value into leaves by path. What can't be read is a leaf that says so."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping, MappingView, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeGuard

import numpy
import torch

from .state import attributes, storage_of

_PLAIN = (type(None), int, float, complex, str, bytes, Enum, type, range, torch.dtype, torch.device)
_NUMBER_DTYPES = {bool: torch.bool, float: torch.float64, complex: torch.complex128}
_MAX_ITEMS = 10_000  # of an iterator, which may have no end
_MAX_DEPTH = 100  # well within Python's limit on recursion
_TRACING_TENSORS = "torch._subclasses"  # their attributes are the tracer's, not the model's


@dataclass(frozen=True)
class Structure:
    """Stands for a container, with what a caller can do with it."""

    description: str
    uses: tuple[str, ...] = field(default=(), compare=False)  # such as "keys" and "attributes"
    # The step to each position, such as `.mean` or `[0]`, where a caller may rely on their order.
    positions: tuple[str, ...] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return self.description


class Opaque(Structure):
    """Stands for a value that we can't look into."""


@dataclass(frozen=True)
class Flattened:
    """An exported graph's tensors, standing in for the nested output that they came from."""

    layout: Mapping[str, object]  # that output's leaves by path, each tensor as its index
    tensors: Sequence[Any]

    @dataclass(frozen=True)
    class Slot:
        index: int


class _Container(NamedTuple):
    structure: Structure
    parts: dict[str, Any]  # by the step that leads to each


def leaves(
    value: Any, path: str, is_thorough: bool = False, is_sorted: bool = False
) -> Iterator[tuple[str, Any]]:
    """Each container's `Structure`, and then what it holds. Arrays become tensors.

    A thorough walk uses up iterators, and opens tensors' attributes and native objects.
    A sorted one doesn't depend on the order of keys and attributes.
    """
    for place, leaf in raw_leaves(value, path, is_thorough, is_sorted):
        yield place, from_numpy(leaf) if _is_numeric_array(leaf) else leaf


def raw_leaves(
    value: Any,
    path: str,
    is_thorough: bool = False,
    is_sorted: bool = False,
    parents: tuple[int, ...] = (),
) -> Iterator[tuple[str, Any]]:
    """As `leaves`, but numpy's arrays stay what they are."""
    if isinstance(value, Flattened):
        for step, leaf in value.layout.items():
            part = value.tensors[leaf.index] if isinstance(leaf, Flattened.Slot) else leaf
            yield from raw_leaves(part, path + step)
        return
    if id(value) in parents:
        yield path, Structure(f"a {type(value).__name__}")
        return
    value = _unwrapped(value)
    parts: dict[str, Any] = {}
    if isinstance(value, torch.Tensor):
        yield path, value
        parts = _tensor_attributes(value) if is_thorough else {}
    elif _is_plain(value) or _is_numeric_array(value) or isinstance(value, Structure):
        yield path, value
    elif len(parents) < _MAX_DEPTH and (container := _open(value, is_thorough)):
        yield path, container.structure
        parts = container.parts
        if is_sorted and container.structure.positions is None:
            parts = dict(sorted(parts.items()))
    else:
        yield path, Opaque(f"a {type(value).__name__}")
    for step, part in parts.items():
        yield from raw_leaves(part, path + step, is_thorough, is_sorted, (*parents, id(value)))


def tensors_in(values: Mapping[str, object]) -> dict[str, torch.Tensor]:
    found = (pair for name, value in values.items() for pair in leaves(value, name))
    return {path: leaf for path, leaf in found if isinstance(leaf, torch.Tensor)}


def is_inexact(leaf: object) -> TypeGuard[torch.Tensor]:
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether its values are in other tensors that it holds, as a quantised weight's are."""
    handles_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return handles_operators and storage_of(tensor) is None and bool(tensor.numel())


def from_numpy(value: Any) -> Any:
    """A tensor on the same memory where torch allows, or for text and objects a list."""
    if value.dtype.kind not in "biufc":
        return value.tolist()
    return torch.from_numpy(numpy.require(value, value.dtype.newbyteorder("="), ["C", "W"]))


def as_tensor(leaf: Any) -> Any:
    """A number or tensor as a plain dense tensor, and anything else as it is."""
    if type(leaf) is int and abs(leaf) < 2**63:
        return torch.tensor(leaf)
    if type(leaf) in _NUMBER_DTYPES:
        return torch.tensor(leaf, dtype=_NUMBER_DTYPES[type(leaf)])
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if is_wrapper(leaf):
        return leaf
    with torch._C.DisableTorchFunctionSubclass():
        return leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()


def _unwrapped(value: Any) -> Any:
    if isinstance(value, torch.SymInt):  # a size, while a graph is being exported
        return torch.scalar_tensor(value, dtype=torch.int64)  # type: ignore[arg-type]
    if isinstance(value, torch.Tensor) and value.is_nested:
        return value.unbind()
    if isinstance(value, numpy.ma.MaskedArray):
        return {"data": value.data, "mask": numpy.ma.getmaskarray(value)}
    if isinstance(value, numpy.ndarray | numpy.generic) and not _is_numeric_array(value):
        return value.tolist()
    return value


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc"


def _is_plain(value: Any) -> bool:
    if isinstance(value, set | frozenset):
        return all(map(_is_key, value))
    return isinstance(value, _PLAIN)


def _is_key(value: Any) -> bool:
    """Whether its `repr` tells all of it."""
    return all(map(_is_key, value)) if isinstance(value, tuple) else _is_plain(value)


def _tensor_attributes(tensor: torch.Tensor) -> dict[str, Any]:
    home = type(tensor).__module__
    if home.startswith(_TRACING_TENSORS):
        return {}
    found = attributes(tensor)
    if not is_wrapper(tensor):  # torch and its libraries leave marks on tensors
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        marks = "_" if is_plain else "_dynamo"
        found = {name: part for name, part in found.items() if not name.startswith(marks)}
    return {f".{name}": part for name, part in found.items()}


def _open(value: Any, is_thorough: bool) -> _Container | None:
    kind = type(value).__name__
    if isinstance(value, Mapping):
        return _open_mapping(value)
    if isinstance(value, list | tuple | deque):
        return _open_sequence(value)
    if isinstance(value, FunctionType | BuiltinFunctionType) and _is_global(value):
        return _Container(Structure(f"a {kind}"), {".__name__": value.__name__})
    if is_thorough and isinstance(value, MappingView | set | frozenset | memoryview):
        return _open_iterator(value.tolist() if isinstance(value, memoryview) else value, kind)
    if isinstance(value, ModuleType) or (callable(value) and not _has_python_call(value)):
        return None
    if callable(value) and not is_thorough:
        return None
    parts = {f".{name}": part for name, part in attributes(value).items()}
    if is_thorough and isinstance(value, Iterator):
        return _open_iterator(value, kind)
    if is_thorough and not _is_all_attributes(value):
        if (state := _pickled_state(value)) is None:
            return None
        parts = {".__reduce__()": state}
    elif not parts and not is_thorough:
        return None
    # A project may rename its own class. One of torch's, such as a distribution, means something.
    classes = [
        base.__name__ for base in type(value).__mro__ if base.__module__.startswith("torch.")
    ]
    return _Container(Structure(f"a {kind}", ("attributes", *classes)), parts)


def _open_mapping(value: Mapping[Any, Any]) -> _Container:
    parts = {}
    for index, (key, item) in enumerate(value.items()):
        if isinstance(key, str) and key.isidentifier():
            parts[f".{key}"] = item
        elif _is_key(key):
            parts[f"[{key!r}]"] = item
        else:
            parts[f".items()[{index}]"] = key, item
    # transformers' outputs can also be read by attribute and by position.
    is_output_class = hasattr(type(value), "to_tuple")
    uses = ("keys", "attributes") if is_output_class else ("keys",)
    positions = tuple(parts) if is_output_class else None
    structure = Structure(f"a {type(value).__name__} of {len(parts)}", uses, positions)
    return _Container(structure, parts | _further_attributes(value, parts))


def _open_sequence(value: Any) -> _Container:
    uses = ["tuple" if isinstance(value, tuple) else "list"]
    steps = [f"[{index}]" for index in range(len(value))]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        uses.append("attributes")
        steps = [f".{name}" for name in value._asdict()]
    parts = dict(zip(steps, value, strict=True))
    structure = Structure(f"a {type(value).__name__} of {len(parts)}", tuple(uses), tuple(steps))
    return _Container(structure, parts | _further_attributes(value, parts))


def _open_iterator(value: Any, kind: str) -> _Container | None:
    items = list(itertools.islice(value, _MAX_ITEMS + 1))
    is_unordered = isinstance(value, set | frozenset) and len(items) > 1
    if len(items) > _MAX_ITEMS or is_unordered:
        return None
    parts = {f"[{index}]": item for index, item in enumerate(items)}
    return _Container(Structure(f"a {kind}", ("iteration",), tuple(parts)), parts)


def _further_attributes(container: object, items: dict[str, Any]) -> dict[str, Any]:
    """Those of a container's subclass, unless they only repeat its items."""
    if type(container).__module__ in ("builtins", "collections"):
        return {}
    held = {id(item) for item in items.values()}

    def repeats_items(part: object) -> bool:
        is_store = isinstance(part, Mapping) and {id(item) for item in part.values()} == held
        return part is None or part is container or id(part) in held or is_store

    return {
        f".__dict__.{name}" if f".{name}" in items else f".{name}": part
        for name, part in attributes(container).items()
        if not repeats_items(part)
    }


def _is_global(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    is_bound = owner is not None and not isinstance(owner, ModuleType)
    return not is_bound and not re.search("<lambda>|<locals>", function.__qualname__)


def _has_python_call(value: object) -> bool:
    """A module or another object that can be called, as opposed to a function."""
    return isinstance(type(value).__call__, FunctionType)


def _is_all_attributes(value: object) -> bool:
    """False where native code holds part of the value."""
    try:
        object.__new__(type(value))
    except TypeError:
        return False
    # A class that says how to pickle it may wrap a native object, as an image does.
    return not hasattr(value, "__array_interface__")


def _pickled_state(value: Any) -> tuple[Any, ...] | None:
    """What pickle would save of it. Nothing is pickled."""
    with suppress(Exception):
        _, *state = value.__reduce_ex__(2)
        return tuple(None if part is type(value) else part for part in (*state[0], *state[1:]))
    return None
