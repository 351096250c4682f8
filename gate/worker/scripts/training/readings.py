"""Hashes a step's tensors. A leader also leaves them on disk, and a follower compares with those.

Each rank has a folder. It holds all tensors in one file, and for each step an *index*: each
tensor's checksum and where it lies, by kind and name.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ....protocol.steps import Reading, Stepping, Tensors
from ...changes.exchange import Entry, Reader, Writer, dtype_name, dtype_named, is_tensor_entry
from ...model.digests import checksum
from . import distances, shards
from .shards import Spread

# By so many machine epsilons of its value, two ways to write one operation may leave an element
# apart. A choice: an update or an average rounds it two or three times, and a norm more often.
_EPSILONS = {Tensors.UPDATED: 2, Tensors.COPIES: 2, Tensors.WEIGHTS: 4}
# How far a perturbed weight moves. A choice: in float32 a few roundings, as many as a sum in
# another order gathers, and in a 16-bit dtype one.
_LEAST_PERTURBATION = 4 * torch.finfo(torch.float32).eps

_Index = dict[str, Any]


class Readings:
    def __init__(self, room: int, folder: Path, leader: Path | None) -> None:
        self._room = room
        self._is_leader = room > 0
        self._folder = folder
        self._leader = leader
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
        return cls(stepping.room, folder, leader)

    def read(
        self, position: int, kind: Tensors, tensors: Mapping[str, Spread], factor: float = 1.0
    ) -> dict[str, Reading]:
        """Reads tensors, `factor` times their true values. A follower takes over the leader's."""
        if sum(map(_bytes, tensors.values())) > self._room:
            self._room = 0  # a part of them would be of no use
        readings = {}
        for name, tensor in tensors.items():
            values = shards.whole(tensor) if factor == 1 else shards.whole(tensor) / factor
            reading = Reading(dtype_name(values.dtype), tuple(values.shape), checksum(values))
            if kind is Tensors.GRADIENTS:
                reading = replace(reading, size=distances.size(values))
            self._leave(kind, name, values, reading)

            entry = self._leaders_entry(position, kind, name)
            if entry.get("checksum") != reading.checksum and _fits(entry, values):
                leaders = self._load(entry)
                error = distances.distance(values, leaders, _EPSILONS.get(kind, 0))
                scale = self._scale(position, kind, name, leaders) if error else 0.0
                reading = replace(reading, error=error, scale=scale)
                if kind is not Tensors.EVALUATED:
                    shards.assign(tensor, leaders if factor == 1 else leaders * factor)
            readings[name] = reading
        return readings

    def leaders_names(
        self, position: int, kind: Tensors, tensors: Mapping[str, Spread]
    ) -> dict[str, str]:
        """Returns the leader's name for each tensor that it has, bit for bit, under another."""
        entries = self._leaders_index(position).get(kind, {})
        if entries.keys() <= tensors.keys():
            return {}
        own, leaders = defaultdict(list), defaultdict(list)
        for name, tensor in tensors.items():
            own[checksum(shards.whole(tensor))].append(name)
        for name, entry in entries.items():
            leaders[entry["checksum"]].append(name)
        names: dict[str, str] = {}
        for text, equals in own.items():
            if len(equals) == len(leaders[text]) and set(equals) != set(leaders[text]):
                names.update(zip(equals, leaders[text], strict=True))
        is_unique = len({names.get(name, name) for name in tensors}) == len(tensors)
        return names if is_unique else {}

    def perturb(self, position: int, weights: Mapping[str, Spread]) -> None:
        """Moves each weight by about as much as the leader's coarsest dtype rounds."""
        dtype = self._leaders_index(position).get("dtype", "float32")
        share = max(_LEAST_PERTURBATION, torch.finfo(dtype_named(dtype)).eps / 2)
        generator = torch.Generator().manual_seed(position)
        for weight in weights.values():
            if weight.dtype.is_floating_point or weight.dtype.is_complex:
                values = shards.whole(weight)
                is_up = torch.empty_like(values, dtype=torch.bool).random_(generator=generator)
                moves = values * share
                shards.assign(weight, moves.where(is_up, -moves).add_(values))

    def restore(self, position: int, weights: Mapping[str, Spread]) -> None:
        """Undoes `perturb`."""
        for name, weight in weights.items():
            entry = self._leaders_entry(position, Tensors.WEIGHTS, name)
            if _fits(entry, weight):
                shards.assign(weight, self._load(entry))

    def finish(self, position: int, dtype: str) -> None:
        """Writes the index of all that was read for one step."""
        if self._is_leader:
            index = self._own | {"dtype": dtype}
            (self._folder / f"{position}.json").write_text(json.dumps(index))
        self._own = {}

    def _leave(self, kind: Tensors, name: str, values: torch.Tensor, reading: Reading) -> None:
        text = reading.checksum
        if text not in self._entries and 0 < values.nbytes <= self._room:
            self._room -= values.nbytes
            with (self._folder / "tensors").open("ab") as file:
                self._entries[text] = Writer(self._folder, file).write_tensor(values)
        entry = self._entries.get(text, {}) | {"checksum": text, "size": reading.size}
        self._own.setdefault(kind, {})[name] = entry

    def _scale(self, position: int, kind: Tensors, name: str, leaders: torch.Tensor) -> float:
        """Returns the size by which an error counts: a weight itself hardly moves in one step."""
        if kind is Tensors.GRADIENTS:
            return float(self._leaders_entry(position, kind, name)["size"])
        earlier: Entry = {}
        if kind is Tensors.UPDATED:
            earlier = self._leaders_entry(position, Tensors.WEIGHTS, name)
        elif kind is not Tensors.EVALUATED:
            earlier = self._leaders_entry(position - 1, kind, name)
        if _fits(earlier, leaders):
            return distances.distance(leaders, self._load(earlier))
        size = distances.size(leaders)
        # Logits may be masked with infinities.
        return size if math.isfinite(size) else distances.size(leaders.nan_to_num(0, 0, 0))

    def _leaders_index(self, position: int) -> _Index:
        if position not in self._leaders:
            file = self._leader / f"{position}.json" if self._leader else None
            self._leaders[position] = json.loads(file.read_text()) if file and file.exists() else {}
            self._leaders.pop(position - 2, None)
        return self._leaders[position]

    def _leaders_entry(self, position: int, kind: Tensors, name: str) -> Entry:
        entry: Entry = self._leaders_index(position).get(kind, {}).get(name, {})
        return entry

    def _load(self, entry: Entry) -> torch.Tensor:
        assert self._leader
        tensor: torch.Tensor = Reader(self._leader).read(entry)
        return tensor


def _bytes(tensor: Spread) -> int:
    return tensor.shape.numel() * tensor.dtype.itemsize


def _fits(entry: Entry, tensor: Spread) -> bool:
    return is_tensor_entry(entry) and tuple(entry["shape"]) == tensor.shape
