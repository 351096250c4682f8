"""Quick digests of tensors, to tell whether they are the same bit for bit."""

import zlib
from collections.abc import Mapping

import torch

from ...system.files import digest
from .snapshot import as_tensor


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = as_tensor(tensor).cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    return flat.view(torch.uint8).numpy().data if flat.numel() else memoryview(b"")


def checksum(value: object) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if torch.nn.parameter.is_lazy(value) or value.is_meta or type(value.data) is not torch.Tensor:
        return type(value).__name__  # it has no plain values
    return f"{value.dtype} {tuple(value.shape)} {zlib.crc32(raw_bytes(value)):08x}"


def digest_of(values: Mapping[str, object], known: dict[int, str] | None = None) -> str:
    """`known` spares a tensor that comes again."""
    known = {} if known is None else known
    for value in values.values():
        known[id(value)] = known.get(id(value)) or checksum(value)
    return digest(sorted((name, known[id(value)]) for name, value in values.items()))[:16]
