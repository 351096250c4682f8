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
_SMALL_BYTES = 2**16  # a choice: so few are copied faster than a view of them is made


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
    if _is_small_and_plain(value):
        data = ctypes.string_at(value.data_ptr(), value.nbytes)
        return f"{value.dtype} {tuple(value.shape)} {zlib.crc32(data):08x}"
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


def _is_small_and_plain(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_cpu:
        return False
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        return False
    is_as_stored = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    return is_as_stored and tensor.nbytes <= _SMALL_BYTES and storage_of(tensor) is not None
