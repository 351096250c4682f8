"""Values from one worker to another: JSON, and the raw bytes of tensors. Nothing is pickled."""

import json
from collections import UserDict
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch

from ...records import codec
from ..model.digests import raw_bytes
from ..model.leaves import Opaque, Structure, as_tensor, is_wrapper
from ..model.snapshot import Recording, Role, Snapshot
from .weights import tensors_of

T = TypeVar("T")

Entry = dict[str, Any]  # a value as JSON


class NotPlain(Exception):
    """A value that holds more than tensors, numbers, text and the usual containers."""


class Parts(list[torch.Tensor]):
    """The tensors inside a tensor subclass, which only its own class can put together again."""


class Writer:
    """Streams each tensor to disk at once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._file = folder, (folder / "tensors").open("wb")

    def finish(self, manifest: Any = None) -> None:
        """`manifest` is a record."""
        self._file.close()
        if manifest:
            (self._folder / "manifest.json").write_text(json.dumps(asdict(manifest)))

    def tensor(self, tensor: torch.Tensor) -> Entry:
        tensor = as_tensor(tensor)
        offset = self._file.tell()
        self._file.write(raw_bytes(tensor))
        return {"offset": offset, "dtype": _name(tensor.dtype), "shape": list(tensor.shape)}

    def value(self, value: Any) -> Entry:
        if type(value) is torch.Tensor and value.is_quantized:
            return self._quantised(value)
        if type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested:
            order = sorted(range(value.dim()), key=value.stride, reverse=True)
            return self.tensor(value) | {"order": order, "requires_grad": value.requires_grad}
        if type(value) in (tuple, list):
            return {type(value).__name__: list(map(self.value, value))}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: self.value(item) for key, item in value.items()}}
        if isinstance(value, torch.dtype):
            return {"torch": _name(value)}
        if value is None or type(value) in (bool, int, float, str):
            return {"plain": value}
        raise NotPlain

    def weight(self, value: Any) -> Entry:
        if isinstance(value, torch.Tensor) and is_wrapper(value):
            return {"parts": list(map(self.tensor, tensors_of(value)))}
        if isinstance(value, torch.Tensor) and not value.is_quantized:
            if value.layout is not torch.strided or not tensors_of(value):
                raise NotPlain
            return self.tensor(value)
        if isinstance(value, torch.ScriptObject):  # a quantised layer's packed weights
            raise NotPlain
        if type(value) in (tuple, list):
            return {type(value).__name__: list(map(self.weight, value))}
        return self.value(value)

    def recording(self, recording: Recording) -> tuple[Entry, ...]:
        written: dict[int, Entry] = {}

        def leaf(value: Any) -> Entry:
            if not isinstance(value := as_text(value), torch.Tensor):
                return {"opaque" if isinstance(value, Opaque) else "structure": asdict(value)}
            if id(value) not in written:
                written[id(value)] = self.tensor(value)
            return written[id(value)]

        return tuple(
            {
                "role": snapshot.role,
                "moment": snapshot.moment,
                "leaves": {path: leaf(value) for path, value in snapshot.leaves.items()},
                "resized": snapshot.resized,
                "labels": dict(snapshot.labels),
            }
            for snapshot in recording
        )

    def _quantised(self, tensor: torch.Tensor) -> Entry:
        if tensor.qscheme() is torch.per_tensor_affine:
            settings: list[Any] = [tensor.q_scale(), tensor.q_zero_point()]
        else:
            settings = [tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()]
            settings.append(tensor.q_per_channel_axis())
        return {"quantised": list(map(self.value, [tensor.int_repr(), *settings]))}


class Reader:
    """Reads each tensor only when asked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def manifest(self, kind: type[T]) -> T:
        return codec.loads(kind, (self._folder / "manifest.json").read_bytes())

    def value(self, entry: Entry) -> Any:
        if "offset" in entry:
            return self._tensor(entry)
        [(kind, content)] = entry.items()
        match kind:
            case "dict":
                return {key: self.value(item) for key, item in content.items()}
            case "tuple" | "list" | "parts":
                return {"tuple": tuple, "list": list, "parts": Parts}[kind](
                    map(self.value, content)
                )
            case "quantised":
                return _quantised(*map(self.value, content))
            case "structure" | "opaque":
                return _structure(Opaque if kind == "opaque" else Structure, **content)
            case "torch":
                return vars(torch)[content]
        return content

    def recording(self, entries: tuple[Entry, ...], renames: dict[str, str]) -> Recording:
        """`renames` has this side's name for each of the other's weights."""
        return [
            Snapshot(
                Role(entry["role"]),
                entry["moment"],
                _Leaves(self, {renames.get(k, k): leaf for k, leaf in entry["leaves"].items()}),
                entry["resized"],
                {renames.get(k, k): label for k, label in entry["labels"].items()},
            )
            for entry in entries
        ]

    def _tensor(self, entry: Entry) -> torch.Tensor:
        tensor = torch.empty(entry["shape"], dtype=vars(torch)[entry["dtype"]], device="cpu")
        if tensor.numel():
            with (self._folder / "tensors").open("rb") as file:
                file.seek(entry["offset"])
                file.readinto(raw_bytes(tensor))
        if "order" not in entry:
            return tensor
        laid_out = torch.empty_permuted(tensor.shape, entry["order"], dtype=tensor.dtype)
        return laid_out.copy_(tensor).requires_grad_(entry["requires_grad"])


def as_text(leaf: Any) -> Any:
    """A leaf as it arrives on the other side: a tensor or a structure, and else its `repr`."""
    return leaf if isinstance(leaf, torch.Tensor | Structure) else Structure(repr(leaf))


class _Leaves(UserDict[str, Any]):
    def __init__(self, reader: Reader, entries: dict[str, Entry]) -> None:
        super().__init__(entries)
        self._reader = reader

    def __getitem__(self, path: str) -> Any:
        return self._reader.value(self.data[path])


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _structure(
    kind: type[Structure], description: str, uses: list[str], positions: list[str] | None
) -> Structure:
    return kind(description, tuple(uses), None if positions is None else tuple(positions))


def _quantised(integers: torch.Tensor, scale: Any, zero: Any, axis: int = 0) -> torch.Tensor:
    if isinstance(scale, torch.Tensor):
        return torch._make_per_channel_quantized_tensor(integers, scale, zero, axis)
    return torch._make_per_tensor_quantized_tensor(integers, scale, zero)
