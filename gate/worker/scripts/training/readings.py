"""Hashes a step's tensors. A leader also leaves them on disk, and a follower compares with those.

Each rank has a folder. It holds all tensors in one file, and for each call of an optimizer an
*index*: where each tensor lies, by kind and name.
"""

import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ....protocol.steps import Reading, Stepping, Tensors
from ...changes.exchange import Entry, Reader, Writer, dtype_named, is_tensor_entry
from ...correctness.closeness import chunks
from ...model.digests import checksum
from ...model.leaves import as_tensor, is_inexact

# By so many machine epsilons, two ways to write one update may leave a weight apart.
_WEIGHT_EPSILONS = 2
# How far a perturbed weight moves. A choice: in float32 a few roundings, as many as a sum in
# another order gathers, and in a 16-bit dtype one.
_LEAST_PERTURBATION = 4 * torch.finfo(torch.float32).eps

_Index = dict[str, Any]


class Readings:
    def __init__(self, stepping: Stepping, folder: Path, leader: Path | None) -> None:
        self._stepping = stepping
        self._folder = folder
        self._leader = leader
        self._room = stepping.room
        self._entries: dict[str, Entry] = {}  # by checksum, so that no tensor is written twice
        self._own: _Index = {}
        self._leaders: dict[int, _Index] = {}  # by position

    @classmethod
    def of_rank(cls, stepping: Stepping, pass_folder: str, rank: int) -> "Readings":
        """A rank follows the leader's of its number or, where that has none, the first."""
        leader = None
        if stepping.leader:
            leader = Path(stepping.leader, f"rank-{rank}")
            leader = leader if leader.exists() else Path(stepping.leader, "rank-0")
        folder = Path(pass_folder, f"rank-{rank}")
        folder.mkdir(exist_ok=True)
        return cls(stepping, folder, leader)

    def read(
        self, position: int, kind: Tensors, tensors: Mapping[str, torch.Tensor], scale: float = 1.0
    ) -> dict[str, Reading]:
        """Reads tensors, `scale` times their true values. A follower takes over the leader's."""
        readings = {}
        for name, tensor in tensors.items():
            values = _whole(tensor) if scale == 1 else _whole(tensor) / scale
            reading = Reading(checksum(values))
            if kind is Tensors.GRADIENTS and values.numel():
                size = float(torch.linalg.vector_norm(values, dtype=_summing_dtype(values)))
                reading = Reading(reading.checksum, size / math.sqrt(values.numel()))
            entry = self._leaders_entry(position, kind, name)
            if entry and entry["checksum"] != reading.checksum and _fits(entry, values):
                leaders = self._load(entry)
                earlier = self._earlier(position, kind, name, values)
                reading = _compared(reading, kind, values, leaders, earlier)
                if kind is not Tensors.EVALUATED:
                    _assign(tensor, leaders if scale == 1 else leaders * scale)
            self._leave(kind, name, values, reading.checksum)
            readings[name] = reading
        return readings

    def perturb(self, position: int, weights: Mapping[str, torch.Tensor]) -> None:
        """Moves each weight by about as much as the leader's coarsest dtype rounds."""
        dtype = self._leaders_index(position).get("dtype") or "float32"
        share = max(_LEAST_PERTURBATION, torch.finfo(dtype_named(dtype)).eps / 2)
        generator = torch.Generator().manual_seed(position)
        for weight in filter(is_inexact, weights.values()):
            values = _whole(weight)
            signs = torch.randint(2, values.shape, generator=generator, dtype=torch.int8) * 2 - 1
            _assign(weight, values + values * signs * share)

    def restore(self, position: int, weights: Mapping[str, torch.Tensor]) -> None:
        """Undoes `perturb`."""
        for name, weight in weights.items():
            entry = self._leaders_entry(position, Tensors.WEIGHTS, name)
            if entry and _fits(entry, weight):
                _assign(weight, self._load(entry))

    def finish(self, position: int, dtype: str) -> None:
        """Writes the index of all that was read for one call of an optimizer."""
        if self._stepping.room:
            index = self._own | {"dtype": dtype}
            (self._folder / f"{position}.json").write_text(json.dumps(index))
        self._own = {}

    def _leave(self, kind: Tensors, name: str, values: torch.Tensor, text: str) -> None:
        if text not in self._entries and values.nbytes <= self._room:
            self._room -= values.nbytes
            with (self._folder / "tensors").open("ab") as file:
                self._entries[text] = Writer(self._folder, file).write_tensor(values)
        self._own.setdefault(kind, {})[name] = self._entries.get(text, {}) | {"checksum": text}

    def _leaders_index(self, position: int) -> _Index:
        if position not in self._leaders:
            file = self._leader / f"{position}.json" if self._leader else None
            self._leaders[position] = json.loads(file.read_text()) if file and file.exists() else {}
            self._leaders.pop(position - 2, None)
        return self._leaders[position]

    def _leaders_entry(self, position: int, kind: Tensors, name: str) -> Entry | None:
        entry: Entry | None = self._leaders_index(position).get(kind, {}).get(name)
        return entry

    def _earlier(
        self, position: int, kind: Tensors, name: str, like: torch.Tensor
    ) -> torch.Tensor | None:
        """Returns the leader's values before the step moved them, if their move is what counts."""
        entry = None
        if kind is Tensors.UPDATED:
            entry = self._leaders_entry(position, Tensors.WEIGHTS, name)
        elif kind is Tensors.COPIES:
            entry = self._leaders_entry(position - 1, kind, name)
        return self._load(entry) if entry and _fits(entry, like) else None

    def _load(self, entry: Entry) -> torch.Tensor:
        assert self._leader
        tensor: torch.Tensor = Reader(self._leader).read(entry)
        return tensor


def _compared(
    reading: Reading,
    kind: Tensors,
    values: torch.Tensor,
    leaders: torch.Tensor,
    earlier: torch.Tensor | None,
) -> Reading:
    rounding = 0.0
    if kind not in (Tensors.GRADIENTS, Tensors.EVALUATED) and is_inexact(leaders):
        rounding = _WEIGHT_EPSILONS * torch.finfo(leaders.dtype).eps
    start = leaders.new_zeros(()).expand(leaders.shape) if earlier is None else earlier
    squares = torch.zeros(3, dtype=torch.float64)
    for pieces in chunks(values, leaders, start):
        own, other, before = (piece if is_inexact(piece) else piece.double() for piece in pieces)
        is_same = (own == other) | (own.isnan() & other.isnan())
        error = ((own - other).abs() - rounding * other.abs()).clamp(min=0).where(~is_same, 0)
        moves = (own - before).abs().nan_to_num(0, 0), (other - before).abs().nan_to_num(0, 0)
        squares += torch.stack([part.square().sum() for part in (error, *moves)])
    means = (squares / max(1, values.numel())).sqrt().nan_to_num(sys.float_info.max)
    error_size, size, leader_size = means.tolist()
    return Reading(reading.checksum, size, error_size, leader_size)


def _summing_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _fits(entry: Entry, tensor: torch.Tensor) -> bool:
    return is_tensor_entry(entry) and tuple(entry["shape"]) == tensor.shape


def _whole(tensor: Any) -> torch.Tensor:
    """Returns a tensor's values on the CPU. For a sharded one, all ranks must ask at once."""
    if hasattr(tensor, "full_tensor"):
        tensor = tensor.full_tensor()
    whole: torch.Tensor = as_tensor(tensor).cpu()
    return whole


def _assign(tensor: Any, values: torch.Tensor) -> None:
    if hasattr(tensor, "full_tensor"):
        from torch.distributed.tensor import distribute_tensor

        mesh, placements = tensor.device_mesh, tensor.placements
        shard = distribute_tensor(values.to(tensor.device), mesh, placements, src_data_rank=None)
        tensor.to_local().data.copy_(shard.to_local())
    elif tensor.layout is torch.strided and not tensor.is_inference():
        tensor.data.copy_(values)  # which autograd doesn't count as a write
