"""Flattens a nested value, such as a model's output, into leaves by path.

A *leaf* is a tensor, an array, a plain value, a `Structure` that stands for a container, or an
`Opaque` that stands for what can't be read. A *path* is made of *steps*, as in `output.layers[0]`.
"""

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

# The types whose values are leaves as they are.
_PLAIN = (type(None), int, float, complex, str, bytes, Enum, type, range, torch.dtype, torch.device)
_NUMBER_DTYPES = {bool: torch.bool, float: torch.float64, complex: torch.complex128}
# numpy's codes for booleans, signed and unsigned integers, floats and complex numbers.
_NUMERIC_KINDS = "biufc"
# Whole numbers of a smaller magnitude fit in `torch.int64`.
_INT64_LIMIT = 2**63
# A choice: an iterator may have no end, so one with more items counts as unreadable.
_MAX_ITEMS = 10_000
# A choice: this is well within Python's default limit on recursion, of 1,000.
_MAX_DEPTH = 100
# The package of the tensors with which torch traces a model. Their attributes are the tracer's.
_TRACING_TENSORS = "torch._subclasses"


@dataclass(frozen=True)
class Structure:
    """Stands for a container, with what a caller can do with it."""

    description: str
    # The ways to read it, such as by "keys" and by "attributes".
    uses: tuple[str, ...] = field(default=(), compare=False)
    # The step to each position, such as `.mean` or `[0]`, where a caller may rely on their order.
    positions: tuple[str, ...] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return self.description


class Opaque(Structure):
    """Stands for a value that we can't look into."""


@dataclass(frozen=True)
class Flattened:
    """An exported graph's tensors, standing in for the nested output that they came from."""

    layout: Mapping[str, object]  # that output's leaves by path, each tensor as a `Slot`
    tensors: Sequence[Any]

    @dataclass(frozen=True)
    class Slot:
        """Stands for `tensors[index]`."""

        index: int


class _Container(NamedTuple):
    structure: Structure
    parts: dict[str, Any]  # by the step that leads to each


def leaves(
    value: Any, path: str, *, is_thorough: bool = False, is_sorted: bool = False
) -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path, which starts with `path`. Arrays become tensors.

    A container's `Structure` comes before what it holds. A thorough walk uses up iterators, and
    opens tensors' attributes and native objects. A sorted one doesn't depend on the order of keys
    and attributes.
    """
    for leaf_path, leaf in raw_leaves(value, path, is_thorough=is_thorough, is_sorted=is_sorted):
        if _is_numeric_array(leaf):
            yield leaf_path, from_numpy(leaf)
        else:
            yield leaf_path, leaf


def raw_leaves(
    value: Any,
    path: str,
    *,
    is_thorough: bool = False,
    is_sorted: bool = False,
    parent_ids: tuple[int, ...] = (),
) -> Iterator[tuple[str, Any]]:
    """Yields what `leaves` does, but with numpy's arrays as they are.

    `parent_ids` is for its own recursion: the ids of the containers around `value`.
    """
    if isinstance(value, Flattened):
        for step, leaf in value.layout.items():
            part = value.tensors[leaf.index] if isinstance(leaf, Flattened.Slot) else leaf
            yield from raw_leaves(part, path + step)
        return
    if id(value) in parent_ids:  # it contains itself
        yield path, Structure(f"a {type(value).__name__}")
        return

    value = _in_ordinary_form(value)
    if isinstance(value, torch.Tensor):
        yield path, value
        parts = _tensor_attributes(value) if is_thorough else {}
    elif _is_plain(value) or _is_numeric_array(value) or isinstance(value, Structure):
        yield path, value
        return
    else:
        is_too_deep = len(parent_ids) >= _MAX_DEPTH
        container = None if is_too_deep else _open(value, is_thorough=is_thorough)
        if container is None:
            yield path, Opaque(f"a {type(value).__name__}")
            return
        yield path, container.structure
        parts = container.parts
        if is_sorted and container.structure.positions is None:
            parts = dict(sorted(parts.items()))

    for step, part in parts.items():
        yield from raw_leaves(
            part,
            path + step,
            is_thorough=is_thorough,
            is_sorted=is_sorted,
            parent_ids=(*parent_ids, id(value)),
        )


def tensors_in(values: Mapping[str, object]) -> dict[str, torch.Tensor]:
    """Returns the tensors in some named values, by paths that start with those names."""
    tensors = {}
    for name, value in values.items():
        for path, leaf in leaves(value, name):
            if isinstance(leaf, torch.Tensor):
                tensors[path] = leaf
    return tensors


def is_inexact(leaf: object) -> TypeGuard[torch.Tensor]:
    """Tells whether a leaf is a tensor whose values are rounded: floats or complex numbers."""
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Tells whether a tensor keeps its values in other tensors, as a quantised weight does."""
    handles_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return handles_operators and storage_of(tensor) is None and bool(tensor.numel())


def from_numpy(value: Any) -> Any:
    """Returns an array as a tensor, on the same memory if possible. Text and objects get a list."""
    if value.dtype.kind not in _NUMERIC_KINDS:
        return value.tolist()
    native_dtype = value.dtype.newbyteorder("=")
    return torch.from_numpy(numpy.require(value, native_dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


def as_tensor(leaf: Any) -> Any:
    """Returns a number or a tensor as a plain dense tensor, and anything else as it is."""
    if type(leaf) is int and abs(leaf) < _INT64_LIMIT:
        return torch.tensor(leaf)
    if type(leaf) in _NUMBER_DTYPES:
        return torch.tensor(leaf, dtype=_NUMBER_DTYPES[type(leaf)])
    if not isinstance(leaf, torch.Tensor) or is_wrapper(leaf):
        return leaf
    with torch._C.DisableTorchFunctionSubclass():
        return leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()


def _in_ordinary_form(value: Any) -> Any:
    """Turns special kinds of tensors and arrays into ordinary ones, or into containers."""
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
    return isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in _NUMERIC_KINDS


def _is_plain(value: Any) -> bool:
    if isinstance(value, set | frozenset):
        return all(_is_plain_key(item) for item in value)
    return isinstance(value, _PLAIN)


def _is_plain_key(value: Any) -> bool:
    """Tells whether the `repr` of a dict's key, or of a set's item, shows all of it."""
    if isinstance(value, tuple):
        return all(_is_plain_key(item) for item in value)
    return _is_plain(value)


def _tensor_attributes(tensor: torch.Tensor) -> dict[str, Any]:
    """Returns what a model has attached to a tensor, or what a wrapper holds, by step."""
    if type(tensor).__module__.startswith(_TRACING_TENSORS):
        return {}
    found = attributes(tensor)
    if not is_wrapper(tensor):
        # torch and its libraries leave private marks on tensors. A subclass may have private
        # attributes of its own, so there only Dynamo's are left out.
        is_subclass = type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        prefix = "_dynamo" if is_subclass else "_"
        found = {name: part for name, part in found.items() if not name.startswith(prefix)}
    return {f".{name}": part for name, part in found.items()}


def open_container(value: Any) -> tuple[Structure, dict[str, Any]] | None:
    """Returns the structure of a mapping, list or tuple, and its parts by step, or else None."""
    if isinstance(value, Mapping):
        return _open_mapping(value)
    if isinstance(value, list | tuple | deque):
        return _open_sequence(value)
    return None


def _open(value: Any, *, is_thorough: bool) -> _Container | None:
    """Returns the structure and the parts of a value, or None if it can't be read."""
    type_name = type(value).__name__
    if isinstance(value, Mapping):
        return _open_mapping(value)
    if isinstance(value, list | tuple | deque):
        return _open_sequence(value)
    if isinstance(value, FunctionType | BuiltinFunctionType) and _is_known_by_name(value):
        return _Container(Structure(f"a {type_name}"), {".__name__": value.__name__})
    if is_thorough and isinstance(value, memoryview):
        return _open_iterable(value.tolist(), type_name)
    if is_thorough and isinstance(value, MappingView | set | frozenset):
        return _open_iterable(value, type_name)
    if isinstance(value, ModuleType):
        return None
    if callable(value) and not (is_thorough and _has_python_call(value)):
        return None
    return _open_object(value, is_thorough=is_thorough)


def _open_object(value: Any, *, is_thorough: bool) -> _Container | None:
    type_name = type(value).__name__
    parts = {f".{name}": part for name, part in attributes(value).items()}
    if not is_thorough:
        if not parts:
            return None
    elif isinstance(value, Iterator):
        return _open_iterable(value, type_name)
    elif _has_native_state(value):
        state = _pickled_state(value)
        if state is None:
            return None
        parts = {".__reduce__()": state}
    # A project may rename its own class. One of torch's, such as a distribution, means something.
    torch_classes = [
        base.__name__ for base in type(value).__mro__ if base.__module__.startswith("torch.")
    ]
    return _Container(Structure(f"a {type_name}", uses=("attributes", *torch_classes)), parts)


def _open_mapping(value: Mapping[Any, Any]) -> _Container:
    parts = {}
    for index, (key, item) in enumerate(value.items()):
        if isinstance(key, str) and key.isidentifier():
            parts[f".{key}"] = item
        elif _is_plain_key(key):
            parts[f"[{key!r}]"] = item
        else:
            parts[f".items()[{index}]"] = (key, item)
    description = f"a {type(value).__name__} of {len(parts)}"
    if hasattr(type(value), "to_tuple"):
        # transformers' outputs can also be read by attribute and by position.
        structure = Structure(description, uses=("keys", "attributes"), positions=tuple(parts))
    else:
        structure = Structure(description, uses=("keys",))
    return _Container(structure, parts | _subclass_attributes(value, parts))


def _open_sequence(value: Any) -> _Container:
    uses = ["tuple" if isinstance(value, tuple) else "list"]
    steps = [f"[{index}]" for index in range(len(value))]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):  # a named tuple
        uses.append("attributes")
        steps = [f".{name}" for name in value._asdict()]
    parts = dict(zip(steps, value, strict=True))
    description = f"a {type(value).__name__} of {len(parts)}"
    structure = Structure(description, uses=tuple(uses), positions=tuple(steps))
    return _Container(structure, parts | _subclass_attributes(value, parts))


def _open_iterable(value: Any, type_name: str) -> _Container | None:
    items = list(itertools.islice(value, _MAX_ITEMS + 1))
    is_unordered = isinstance(value, set | frozenset) and len(items) > 1
    if len(items) > _MAX_ITEMS or is_unordered:
        return None
    parts = {f"[{index}]": item for index, item in enumerate(items)}
    structure = Structure(f"a {type_name}", uses=("iteration",), positions=tuple(parts))
    return _Container(structure, parts)


def _subclass_attributes(container: object, items: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of a container's subclass by step, unless they repeat its items."""
    if type(container).__module__ in ("builtins", "collections"):
        return {}
    item_ids = {id(item) for item in items.values()}

    def adds_nothing(part: object) -> bool:
        if part is None or part is container or id(part) in item_ids:
            return True
        # A mapping such as a `UserDict` stores its items in another.
        return isinstance(part, Mapping) and {id(item) for item in part.values()} == item_ids

    found = {}
    for name, part in attributes(container).items():
        if adds_nothing(part):
            continue
        step = f".{name}"
        if step in items:  # an item has the same name
            step = f".__dict__.{name}"
        found[step] = part
    return found


def _is_known_by_name(function: Any) -> bool:
    """Tells whether a function is a global one, as opposed to a method, lambda or closure."""
    owner = getattr(function, "__self__", None)
    is_bound = owner is not None and not isinstance(owner, ModuleType)
    return not is_bound and not re.search("<lambda>|<locals>", function.__qualname__)


def _has_python_call(value: object) -> bool:
    """Tells whether a callable is an object with a `__call__` in Python, such as a module."""
    return isinstance(type(value).__call__, FunctionType)


def _has_native_state(value: object) -> bool:
    """Tells whether native code holds part of a value, which its attributes then don't show."""
    try:
        object.__new__(type(value))  # refuses a class that has a native base
    except TypeError:
        return True
    # A Python class may wrap a native object, as an image does.
    return hasattr(value, "__array_interface__")


def _pickled_state(value: Any) -> tuple[Any, ...] | None:
    """Returns what pickle would save of a value, or None if it can't. Nothing is pickled."""
    with suppress(Exception):
        _constructor, arguments, *state = value.__reduce_ex__(2)
        # The class itself is left out, since a project may rename it.
        return tuple(None if part is type(value) else part for part in (*arguments, *state))
    return None
