"""Quick digests of tensors, to tell whether they are the same bit for bit."""

import ctypes
import zlib
from collections.abc import Mapping

import torch

from ...system.files import digest
from .leaves import Structure, as_tensor, is_wrapper, leaves
from .state import storage_of


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    flat = as_tensor(tensor).cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
    if not storage_of(flat):  # a wrapper, or zeros that autograd never allocated
        flat = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
    if not flat.numel():
        return memoryview(b"")
    # Not through numpy, after which torch would refuse to resize the tensor.
    memory = (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr())
    vars(memory)["owner"] = flat
    return memoryview(memory).cast("B")


def checksum(value: object) -> str:
    if isinstance(value, Structure):
        return f"{value} {value.uses} {value.positions}"
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        return type(value).__name__  # it has no values
    if is_wrapper(value):
        _, *parts = leaves(value, "", is_thorough=True)
        return digest_of(dict(parts))
    return f"{value.dtype} {tuple(value.shape)} {zlib.crc32(raw_bytes(value)):08x}"


def digest_of(values: Mapping[str, object], known: dict[int, str] | None = None) -> str:
    """`known` spares a tensor that comes again."""
    known = {} if known is None else known
    for value in values.values():
        known[id(value)] = known.get(id(value)) or checksum(value)
    return digest(sorted((name, known[id(value)]) for name, value in values.items()))[:16]
