"""Values from one worker to another: JSON, and the raw bytes of tensors. Nothing is pickled."""

import json
from pathlib import Path
from typing import Any

import torch

from ..model.digests import raw_bytes
from ..model.snapshot import Role, Snapshot, Structure, as_tensor

Entry = Any  # a value as JSON


class NotPlain(Exception):
    """A value that holds more than tensors, numbers, text and the usual containers."""


class Writer:
    """Streams each tensor to disk at once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._file = folder, (folder / "tensors").open("wb")

    def finish(self, manifest: dict[str, Any]) -> None:
        self._file.close()
        (self._folder / "manifest.json").write_text(json.dumps(manifest))

    def tensor(self, tensor: torch.Tensor) -> Entry:
        tensor = as_tensor(tensor)
        offset = self._file.tell()
        self._file.write(raw_bytes(tensor))
        return {"offset": offset, "dtype": str(tensor.dtype)[6:], "shape": tuple(tensor.shape)}

    def value(self, value: Any) -> Entry:
        if type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested:
            order = sorted(range(value.dim()), key=value.stride, reverse=True)
            return self.tensor(value) | {"order": order, "requires_grad": value.requires_grad}
        if type(value) in (tuple, list):
            return {type(value).__name__: list(map(self.value, value))}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: self.value(item) for key, item in value.items()}}
        if value is None or type(value) in (bool, int, float, str):
            return {"plain": value}
        raise NotPlain

    def snapshots(self, snapshots: list[Snapshot]) -> Entry:
        written: dict[int, Entry] = {}

        def leaf(value: Any) -> Entry:
            if not isinstance(value, torch.Tensor):
                return {"text": repr(value)}
            return written.get(id(value)) or written.setdefault(id(value), self.tensor(value))

        return [
            [s.role, s.moment, {k: leaf(v) for k, v in s.leaves.items()}, s.resized]
            for s in snapshots
        ]


class Reader:
    """Reads each tensor only when asked."""

    def __init__(self, folder: Path) -> None:
        self.manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_text())
        self._tensors = folder / "tensors"

    def value(self, entry: Entry) -> Any:
        if "offset" in entry:
            return self._tensor(entry)
        [(kind, content)] = entry.items()
        if kind == "dict":
            return {key: self.value(item) for key, item in content.items()}
        if kind in ("tuple", "list"):
            return {"tuple": tuple, "list": list}[kind](map(self.value, content))
        return Structure(content) if kind == "text" else content

    def snapshots(self, entry: Entry) -> list[Snapshot]:
        """Their leaves are still entries, for `value`."""
        return [Snapshot(Role(role), *rest) for role, *rest in entry]

    def _tensor(self, entry: Entry) -> torch.Tensor:
        tensor = torch.empty(entry["shape"], dtype=vars(torch)[entry["dtype"]])
        with self._tensors.open("rb") as file:
            file.seek(entry["offset"])
            file.readinto(raw_bytes(tensor)) if tensor.numel() else None
        if "order" not in entry:
            return tensor
        laid_out = torch.empty_permuted(tensor.shape, entry["order"], dtype=tensor.dtype)
        return laid_out.copy_(tensor).requires_grad_(entry["requires_grad"])
