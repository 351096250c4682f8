"""Recordings of what each call returned and did, copied out of later calls' reach.

A *snapshot* holds the values of one role, such as the output, at one moment, such as "in call 2".
They are flattened into *leaves*: tensors and plain values, each under a path like `output.logits`.
A *recording* is a list of snapshots.
"""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from ...records import Word
from .leaves import Opaque, Structure, as_tensor, from_numpy, is_wrapper, raw_leaves


class Role(Word):
    """What a snapshot's values are to the model. Each word goes before a path in messages."""

    OUTPUT = "output"
    ALIASING = "the memory of"  # which input an output shares its memory with
    OVERWRITTEN = "the earlier"  # outputs that a later call wrote to
    LOSS = "loss"
    INPUT = "input"
    GRADIENT = "gradient"
    BUFFER = "buffer"
    STATE = "state"  # whatever else the model keeps from call to call
    PARAMETER = "parameter"


# What a call does besides returning its results, each with its name in messages.
SIDE_EFFECTS = {Role.INPUT: "inputs", Role.BUFFER: "buffers", Role.ALIASING: "aliasing"}


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Values of one role at one moment."""

    role: Role
    moment: str
    leaves: MutableMapping[str, Any]
    # Whether we altered the call's inputs, which then need not be numerically valid.
    resized: bool = False
    # By path: what a leaf was before it became a dense tensor, such as "a numpy array". In a
    # snapshot of state, a label says instead that the leaf has changed.
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[Role, str]:
        """Identifies the same snapshot in another recording."""
        return self.role, self.moment

    def name(self, path: str) -> str:
        """Returns the words by which a message refers to one of the leaves."""
        prefix = "" if self.role in (Role.OUTPUT, Role.LOSS) else f"{self.role} "
        return f"{prefix}`{path}` {self.moment}"


Recording = list[Snapshot]


@dataclass
class Recorder:
    """Collects snapshots. A tensor that is as it was in the last one is not held twice."""

    resized: bool = False  # is passed on to each snapshot
    snapshots: Recording = field(default_factory=list)

    def record(
        self,
        role: Role,
        moment: str,
        values: Mapping[str, object],
        labels: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """Adds a snapshot with copies of the values' leaves.

        Returns the leaves themselves, by path, since an iterator gives them only once.
        """
        live: dict[str, Any] = {}
        for name, value in values.items():
            live.update(raw_leaves(value, name, is_thorough=role is Role.OUTPUT))

        previous = self._last_leaves(role)
        copies = {}
        for path, leaf in live.items():
            if _is_unchanged(leaf, previous.get(path)):
                copies[path] = previous[path]
            else:
                copies[path] = _copy_leaf(leaf, path, live)

        if labels is None:
            labels = _original_forms(live)
        self.snapshots.append(Snapshot(role, moment, copies, resized=self.resized, labels=labels))
        return live

    def _last_leaves(self, role: Role) -> Mapping[str, Any]:
        for snapshot in reversed(self.snapshots):
            if snapshot.role is role:
                return snapshot.leaves
        return {}


def leaf_of(recording: Recording | None, snapshot: Snapshot, path: str) -> Any:
    """Returns the leaf that another recording has at the same role, moment and path, or None."""
    for other in recording or ():
        if other.key == snapshot.key:
            return other.leaves.get(path)
    return None


def are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Tells whether two tensors agree in dtype, shape and every element. NaN equals NaN."""
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    if torch.equal(one, other):
        return True
    are_both_nan = one.isnan() & other.isnan()
    return bool(((one == other) | are_both_nan).all())


def _original_forms(leaves: Mapping[str, object]) -> dict[str, str]:
    """Describes the leaves that are recorded as dense tensors, but are something else."""
    forms = {}
    for path, leaf in leaves.items():
        if isinstance(leaf, numpy.ndarray):
            forms[path] = "a numpy array"
        elif isinstance(leaf, int | float | complex | numpy.generic):
            forms[path] = "a number"
        elif isinstance(leaf, torch.Tensor) and leaf.layout is not torch.strided:
            forms[path] = f"a {str(leaf.layout).removeprefix('torch.')} tensor"
    return forms


def _is_unchanged(leaf: object, previous: object) -> bool:
    if type(leaf) is not torch.Tensor or not isinstance(previous, torch.Tensor):
        return False
    return (
        leaf.dtype == previous.dtype
        and leaf.layout == previous.layout
        and leaf.device == previous.device
        and torch.equal(leaf, previous)
    )


def _copy_leaf(leaf: Any, path: str, all_leaves: Mapping[str, Any]) -> Any:
    """Returns a leaf in a form that no later call can change: for numbers, a tensor on the CPU."""
    if isinstance(leaf, numpy.ndarray | numpy.generic):
        leaf = from_numpy(leaf)
    if isinstance(leaf, set):
        return leaf.copy()
    leaf = as_tensor(leaf)
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if is_wrapper(leaf) or leaf.is_meta:
        # It has no values of its own. If it holds tensors, those are leaves and stand for it.
        description = f"a {type(leaf).__name__} of shape {tuple(leaf.shape)}"
        if _has_tensor_below(path, all_leaves):
            return Structure(description)
        return Opaque(description)
    return leaf.to("cpu", memory_format=torch.contiguous_format, copy=True)


def _has_tensor_below(path: str, all_leaves: Mapping[str, Any]) -> bool:
    return any(
        other_path.startswith(f"{path}.") and isinstance(leaf, torch.Tensor | numpy.ndarray)
        for other_path, leaf in all_leaves.items()
    )
