"""Flattens nested values into leaves by path, and copies them out of later calls' reach."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any

import numpy
import torch

from ..records import Word
from .state import attributes

_PLAIN = (type(None), str, bytes, Enum, type, torch.dtype, torch.device, set, frozenset, range)
_NUMBER_DTYPES = {bool: torch.bool, float: torch.float64, complex: torch.complex128}


class Role(Word):
    OUTPUT = "output"
    INPUT = "input"
    GRADIENT = "gradient"
    BUFFER = "buffer"
    PARAMETER = "parameter"


@dataclass(frozen=True)
class Structure:
    """Stands for a container, so that its type and length are compared too."""

    description: str

    def __repr__(self) -> str:
        return self.description


class Opaque(Structure):
    """Stands for a value that we can't look into."""


@dataclass(frozen=True)
class Snapshot:
    """Values of one role at one moment."""

    role: Role
    moment: str
    leaves: dict[str, Any]

    @classmethod
    def of(cls, role: Role, moment: str, values: Mapping[str, object]) -> "Snapshot":
        found = (pair for name, value in values.items() for pair in leaves(value, name))
        return cls(role, moment, {path: _frozen(leaf) for path, leaf in found})

    def name(self, path: str) -> str:
        prefix = "" if self.role is Role.OUTPUT else f"{self.role} "
        return f"{prefix}`{path}` {self.moment}"


def leaves(value: Any, path: str, parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = value.unbind()
    if isinstance(value, numpy.ndarray | numpy.generic):
        array = numpy.array(value, order="C")
        value = torch.from_numpy(array) if array.dtype.kind in "biufc" else array.tolist()
    if isinstance(value, (torch.Tensor, int, float, complex, *_PLAIN)):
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


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if callable(value) or isinstance(value, ModuleType):
        return None
    return {f".{name}": item for name, item in attributes(value).items()} or None


def _frozen(leaf: Any) -> Any:
    if type(leaf) is int and abs(leaf) < 2**63:
        return torch.tensor(leaf)
    if type(leaf) in _NUMBER_DTYPES:
        return torch.tensor(leaf, dtype=_NUMBER_DTYPES[type(leaf)])
    if not isinstance(leaf, torch.Tensor):
        return leaf
    tensor = leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
