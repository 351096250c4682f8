"""Flattens nested values into leaves by path, and copies them out of later calls' reach."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import ModuleType
from typing import Any, TypeGuard

import numpy
import torch

from ...records import Word
from .state import attributes

_PLAIN = (type(None), str, bytes, Enum, type, torch.dtype, torch.device, set, frozenset, range)
_NUMBER_DTYPES = {bool: torch.bool, float: torch.float64, complex: torch.complex128}


class Role(Word):
    OUTPUT = "output"
    ALIASING = "the memory of"
    LOSS = "loss"
    INPUT = "input"
    GRADIENT = "gradient"
    BUFFER = "buffer"
    PARAMETER = "parameter"


# What a call does besides returning its results.
SIDE_EFFECTS = {Role.INPUT: "inputs", Role.BUFFER: "buffers", Role.ALIASING: "aliasing"}


@dataclass(frozen=True)
class Structure:
    """Stands for a container, so that its type and length are compared too."""

    description: str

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


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Values of one role at one moment."""

    role: Role
    moment: str
    leaves: dict[str, Any]
    resized: bool = False  # made from resized inputs, which need not be numerically valid

    def name(self, path: str) -> str:
        prefix = "" if self.role in (Role.OUTPUT, Role.LOSS) else f"{self.role} "
        return f"{prefix}`{path}` {self.moment}"


@dataclass
class Recorder:
    """Collects snapshots. A tensor that is as it was in the last one is not held twice."""

    resized: bool = False
    snapshots: list[Snapshot] = field(default_factory=list)

    def record(self, role: Role, moment: str, values: Mapping[str, object]) -> None:
        last = next((s.leaves for s in reversed(self.snapshots) if s.role is role), {})
        frozen = {
            path: last[path] if _is_same(leaf, last.get(path)) else _frozen(leaf)
            for name, value in values.items()
            for path, leaf in leaves(value, name)
        }
        self.snapshots.append(Snapshot(role, moment, frozen, self.resized))


def tensors_in(values: Mapping[str, object]) -> dict[str, torch.Tensor]:
    found = (pair for name, value in values.items() for pair in leaves(value, name))
    return {path: leaf for path, leaf in found if isinstance(leaf, torch.Tensor)}


def is_inexact(leaf: object) -> TypeGuard[torch.Tensor]:
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def leaves(value: Any, path: str, parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Flattened):
        for step, leaf in value.layout.items():
            part = value.tensors[leaf.index] if isinstance(leaf, Flattened.Slot) else leaf
            yield from leaves(part, path + step)
        return
    if isinstance(value, torch.SymInt):  # a size, while a graph is being exported
        value = torch.scalar_tensor(value, dtype=torch.int64)  # type: ignore[arg-type]
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = value.unbind()
    if isinstance(value, numpy.ndarray | numpy.generic):
        value = from_numpy(value)
    if isinstance(value, (torch.Tensor, int, float, complex, Structure, *_PLAIN)):
        yield path, value
        return
    kind = type(value).__name__
    parts = None if id(value) in parents else _parts(value)
    if parts is None:
        yield path, Opaque(f"a {kind}")
        return
    is_sized = isinstance(value, Mapping | list | tuple | deque)
    yield path, Structure(f"a {kind} of {len(parts)}" if is_sized else f"a {kind}")
    for step, part in parts.items():
        yield from leaves(part, path + step, (*parents, id(value)))


def from_numpy(value: Any) -> Any:
    """A tensor on the same memory where torch allows, or for text and objects a list."""
    if value.dtype.kind not in "biufc":
        return value.tolist()
    return torch.from_numpy(numpy.require(value, value.dtype.newbyteorder("="), ["C", "W"]))


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {_step(key): item for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _parts(value._asdict())
    if isinstance(value, list | tuple | deque):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if callable(value) or isinstance(value, ModuleType):
        return None
    return {f".{name}": item for name, item in attributes(value).items()} or None


def _step(key: object) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"


def _is_same(leaf: object, last: object) -> bool:
    return (
        type(leaf) is torch.Tensor
        and isinstance(last, torch.Tensor)
        and (leaf.dtype, leaf.layout, leaf.device) == (last.dtype, last.layout, last.device)
        and torch.equal(leaf, last)
    )


def as_tensor(leaf: Any) -> Any:
    """A number or tensor as a plain dense tensor, and anything else as it is."""
    if type(leaf) is int and abs(leaf) < 2**63:
        return torch.tensor(leaf)
    if type(leaf) in _NUMBER_DTYPES:
        return torch.tensor(leaf, dtype=_NUMBER_DTYPES[type(leaf)])
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()


def _frozen(leaf: Any) -> Any:
    leaf = as_tensor(leaf)
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return leaf.to("cpu", memory_format=torch.contiguous_format, copy=True)
