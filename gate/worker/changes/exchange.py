"""Passes values from the base's worker to this tree's through a folder, without pickling anything.

The raw bytes of all tensors go into one file. Each value is described by an *entry*, a piece of
JSON that says where its tensors are. The caller keeps the entries, usually in the *manifest*, a
record that is the folder's other file.
"""

import json
from collections import UserDict
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import torch

from ...records import codec
from ..model.digests import raw_bytes
from ..model.leaves import Opaque, Structure, as_tensor, is_wrapper
from ..model.snapshot import Recording, Role, Snapshot
from .weights import tensors_of

T = TypeVar("T")

# A tensor's entry has an "offset". Any other has a single key, which says what kind it is.
Entry = dict[str, Any]

_TENSORS_FILE = "tensors"
_MANIFEST_FILE = "manifest.json"


class NotWritable(Exception):
    """The value holds more than tensors, numbers, text and the usual containers."""


class Parts(list[torch.Tensor]):
    """The tensors inside a tensor subclass, which only its own class can put together again."""


class Writer:
    """Writes each tensor to disk at once, and returns its entry."""

    def __init__(self, folder: Path, tensors_file: BinaryIO) -> None:
        self._folder = folder
        self._file = tensors_file

    @classmethod
    def create(cls, folder: Path) -> "Writer":
        folder.mkdir(parents=True, exist_ok=True)
        return cls(folder, (folder / _TENSORS_FILE).open("wb"))

    def finish(self, manifest: Any = None) -> None:
        """Closes the file of tensors, and writes the manifest, a dataclass, if there is one."""
        self._file.close()
        if manifest:
            (self._folder / _MANIFEST_FILE).write_text(json.dumps(asdict(manifest)))

    def write_tensor(self, tensor: torch.Tensor) -> Entry:
        """Writes a tensor's values. It is read back as a contiguous one on the CPU."""
        tensor = as_tensor(tensor)
        offset = self._file.tell()
        self._file.write(raw_bytes(tensor))
        return {"offset": offset, "dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape)}

    def write_value(self, value: Any) -> Entry:
        """Writes a call's argument, whose tensors keep their memory layout and `requires_grad`."""
        if type(value) is torch.Tensor and value.is_quantized:
            return self._write_quantised(value)
        if type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested:
            axis_order = sorted(range(value.dim()), key=value.stride, reverse=True)
            details = {"order": axis_order, "requires_grad": value.requires_grad}
            return self.write_tensor(value) | details
        if type(value) in (tuple, list):
            return {type(value).__name__: [self.write_value(item) for item in value]}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: self.write_value(item) for key, item in value.items()}}
        if isinstance(value, torch.dtype):
            return {"torch": dtype_name(value)}
        if value is None or type(value) in (bool, int, float, str):
            return {"plain": value}
        raise NotWritable

    def write_weight(self, value: Any) -> Entry:
        """Writes a checkpoint's value. A subclass that wraps tensors is read back as `Parts`."""
        if isinstance(value, torch.Tensor) and is_wrapper(value):
            return {"parts": [self.write_tensor(part) for part in tensors_of(value)]}
        if isinstance(value, torch.Tensor) and not value.is_quantized:
            if value.layout is not torch.strided or not tensors_of(value):
                raise NotWritable
            return self.write_tensor(value)
        if isinstance(value, torch.ScriptObject):  # a quantised layer's packed weights
            raise NotWritable
        if type(value) in (tuple, list):
            return {type(value).__name__: [self.write_weight(item) for item in value]}
        return self.write_value(value)

    def write_recording(self, recording: Recording) -> tuple[Entry, ...]:
        """Returns an entry for each snapshot. A tensor that several share is written once."""
        written: dict[int, Entry] = {}

        def write_leaf(leaf: Any) -> Entry:
            leaf = tensor_or_text(leaf)
            if not isinstance(leaf, torch.Tensor):
                kind = "opaque" if isinstance(leaf, Opaque) else "structure"
                return {kind: asdict(leaf)}
            if id(leaf) not in written:
                written[id(leaf)] = self.write_tensor(leaf)
            return written[id(leaf)]

        return tuple(
            {
                "role": snapshot.role,
                "moment": snapshot.moment,
                "leaves": {path: write_leaf(leaf) for path, leaf in snapshot.leaves.items()},
                "resized": snapshot.resized,
                "labels": dict(snapshot.labels),
            }
            for snapshot in recording
        )

    def _write_quantised(self, tensor: torch.Tensor) -> Entry:
        if tensor.qscheme() is torch.per_tensor_affine:
            settings: list[Any] = [tensor.q_scale(), tensor.q_zero_point()]
        else:
            settings = [
                tensor.q_per_channel_scales(),
                tensor.q_per_channel_zero_points(),
                tensor.q_per_channel_axis(),
            ]
        return {"quantised": [self.write_value(part) for part in (tensor.int_repr(), *settings)]}


class Reader:
    """Turns entries back into values. It reads a tensor from disk each time that it is asked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read_manifest(self, kind: type[T]) -> T:
        return codec.loads(kind, (self._folder / _MANIFEST_FILE).read_bytes())

    def read(self, entry: Entry) -> Any:
        if is_tensor_entry(entry):
            return self._read_tensor(entry)
        [(kind, content)] = entry.items()
        match kind:
            case "dict":
                return {key: self.read(item) for key, item in content.items()}
            case "tuple":
                return tuple(self.read(item) for item in content)
            case "list":
                return [self.read(item) for item in content]
            case "parts":
                return Parts(self.read(item) for item in content)
            case "quantised":
                parts = [self.read(item) for item in content]
                return _quantised(*parts)
            case "structure":
                return _structure(Structure, content)
            case "opaque":
                return _structure(Opaque, content)
            case "torch":
                return dtype_named(content)
        return content

    def read_recording(self, entries: tuple[Entry, ...], renames: dict[str, str]) -> Recording:
        """Returns snapshots whose leaves stay on disk. `renames` maps old paths to new ones."""

        def renamed(by_path: dict[str, Any]) -> dict[str, Any]:
            return {renames.get(path, path): value for path, value in by_path.items()}

        return [
            Snapshot(
                Role(entry["role"]),
                entry["moment"],
                _LeavesOnDisk(self, renamed(entry["leaves"])),
                entry["resized"],
                renamed(entry["labels"]),
            )
            for entry in entries
        ]

    def _read_tensor(self, entry: Entry) -> torch.Tensor:
        tensor = torch.empty(entry["shape"], dtype=dtype_named(entry["dtype"]), device="cpu")
        if tensor.numel():
            with (self._folder / _TENSORS_FILE).open("rb") as file:
                file.seek(entry["offset"])
                file.readinto(raw_bytes(tensor))
        if "order" not in entry:
            return tensor
        laid_out = torch.empty_permuted(tensor.shape, entry["order"], dtype=tensor.dtype)
        return laid_out.copy_(tensor).requires_grad_(entry["requires_grad"])


class _LeavesOnDisk(UserDict[str, Any]):
    """Holds entries, and gives out their values."""

    def __init__(self, reader: Reader, entries: dict[str, Entry]) -> None:
        super().__init__(entries)
        self._reader = reader

    def __getitem__(self, path: str) -> Any:
        return self._reader.read(self.data[path])


def is_tensor_entry(entry: Entry) -> bool:
    return "offset" in entry


def tensor_or_text(leaf: Any) -> Any:
    """Returns a leaf as it can be written: a tensor or `Structure` as it is, else its `repr`."""
    return leaf if isinstance(leaf, torch.Tensor | Structure) else Structure(repr(leaf))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = vars(torch)[name]
    return dtype


def _structure(kind: type[Structure], fields: dict[str, Any]) -> Structure:
    positions = None if fields["positions"] is None else tuple(fields["positions"])
    return kind(fields["description"], tuple(fields["uses"]), positions)


def _quantised(integers: torch.Tensor, scale: Any, zero: Any, axis: int = 0) -> torch.Tensor:
    if isinstance(scale, torch.Tensor):
        return torch._make_per_channel_quantized_tensor(integers, scale, zero, axis)
    return torch._make_per_tensor_quantized_tensor(integers, scale, zero)
