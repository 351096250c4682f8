"""A recording: what each call returned and did, copied out of later calls' reach."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from ...records import Word
from .leaves import Opaque, Structure, as_tensor, from_numpy, is_wrapper, raw_leaves


class Role(Word):
    OUTPUT = "output"
    ALIASING = "the memory of"
    OVERWRITTEN = "the earlier"  # outputs that a later call wrote to
    LOSS = "loss"
    INPUT = "input"
    GRADIENT = "gradient"
    BUFFER = "buffer"
    STATE = "state"  # whatever else the model keeps from call to call
    PARAMETER = "parameter"


# What a call does besides returning its results.
SIDE_EFFECTS = {Role.INPUT: "inputs", Role.BUFFER: "buffers", Role.ALIASING: "aliasing"}


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Values of one role at one moment."""

    role: Role
    moment: str
    leaves: MutableMapping[str, Any]
    resized: bool = False  # made from inputs of our making, which need not be numerically valid
    # What a leaf was, if it is held as a dense tensor and wasn't one. For state: that it changed.
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[Role, str]:
        return self.role, self.moment

    def name(self, path: str) -> str:
        prefix = "" if self.role in (Role.OUTPUT, Role.LOSS) else f"{self.role} "
        return f"{prefix}`{path}` {self.moment}"


Recording = list[Snapshot]


@dataclass
class Recorder:
    """Collects snapshots. A tensor that is as it was in the last one is not held twice."""

    resized: bool = False
    snapshots: Recording = field(default_factory=list)

    def record(
        self,
        role: Role,
        moment: str,
        values: Mapping[str, object],
        labels: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """Returns the leaves themselves, since an iterator gives them only once."""
        last = next((s.leaves for s in reversed(self.snapshots) if s.role is role), {})
        live = {
            path: leaf
            for name, value in values.items()
            for path, leaf in raw_leaves(value, name, is_thorough=role is Role.OUTPUT)
        }
        frozen = {
            path: last[path] if _is_same(leaf, last.get(path)) else _frozen(leaf, path, live)
            for path, leaf in live.items()
        }
        if labels is None:
            labels = {path: label for path, leaf in live.items() if (label := _label(leaf))}
        self.snapshots.append(Snapshot(role, moment, frozen, self.resized, labels))
        return live


def leaf_of(recording: Recording | None, snapshot: Snapshot, path: str) -> Any:
    """The leaf at the same place in another recording, or None."""
    found = next((other for other in recording or () if other.key == snapshot.key), None)
    return found.leaves.get(path) if found else None


def are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    """In dtype, shape and every element. NaN equals NaN."""
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return torch.equal(one, other) or bool(((one == other) | (one.isnan() & other.isnan())).all())


def _label(leaf: object) -> str:
    if isinstance(leaf, numpy.ndarray):
        return "a numpy array"
    if isinstance(leaf, int | float | complex | numpy.generic):
        return "a number"
    if isinstance(leaf, torch.Tensor) and leaf.layout is not torch.strided:
        return f"a {str(leaf.layout).removeprefix('torch.')} tensor"
    return ""


def _is_same(leaf: object, last: object) -> bool:
    return (
        type(leaf) is torch.Tensor
        and isinstance(last, torch.Tensor)
        and (leaf.dtype, leaf.layout, leaf.device) == (last.dtype, last.layout, last.device)
        and torch.equal(leaf, last)
    )


def _frozen(leaf: Any, path: str, others: Mapping[str, Any]) -> Any:
    if isinstance(leaf, numpy.ndarray | numpy.generic):
        leaf = from_numpy(leaf)
    if isinstance(leaf, set):
        return leaf.copy()
    if not isinstance(leaf := as_tensor(leaf), torch.Tensor):
        return leaf
    if is_wrapper(leaf) or leaf.is_meta:
        inside = (part for place, part in others.items() if place.startswith(f"{path}."))
        is_read = any(isinstance(part, torch.Tensor | numpy.ndarray) for part in inside)
        description = f"a {type(leaf).__name__} of shape {tuple(leaf.shape)}"
        return Structure(description) if is_read else Opaque(description)
    return leaf.to("cpu", memory_format=torch.contiguous_format, copy=True)
