"""Quick checksums of tensors and other values, to tell whether they are the same bit for bit."""

import ctypes
import zlib
from collections.abc import Mapping

import torch

from ...system.files import digest
from .leaves import Structure, as_tensor, is_wrapper, leaves
from .state import storage_of

# A choice: 64 bits in hexadecimal, which is short to store and unlikely to collide.
_DIGEST_LENGTH = 16


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    """Returns the bytes of a tensor's elements in row-major order, copying only if it must."""
    on_cpu = as_tensor(tensor).cpu()
    flat = on_cpu.resolve_conj().resolve_neg().contiguous().reshape(-1)
    if not storage_of(flat):  # a wrapper, or zeros that autograd never allocated
        flat = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
    if not flat.numel():
        return memoryview(b"")
    # Not through numpy, after which torch would refuse to resize the tensor.
    memory = (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr())
    vars(memory)["owner"] = flat  # keeps the memory alive for as long as the view
    return memoryview(memory).cast("B")


def checksum(value: object) -> str:
    """Returns a text that changes when a tensor, or another leaf of a nested value, does."""
    if isinstance(value, Structure):
        return f"{value} {value.uses} {value.positions}"
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        return type(value).__name__  # it has no values
    if is_wrapper(value):
        _wrapper_itself, *parts = leaves(value, "", is_thorough=True)
        return digest_of(dict(parts))
    return f"{value.dtype} {tuple(value.shape)} {zlib.crc32(raw_bytes(value)):08x}"


def digest_of(values: Mapping[str, object], known: dict[int, str] | None = None) -> str:
    """Returns one digest of several named values, whatever their order.

    `known` caches checksums by the value's id, for a tensor that comes again in a later call.
    """
    if known is None:
        known = {}
    for value in values.values():
        if id(value) not in known:
            known[id(value)] = checksum(value)
    checksums = sorted((name, known[id(value)]) for name, value in values.items())
    return digest(checksums)[:_DIGEST_LENGTH]
