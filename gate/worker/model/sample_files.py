"""Loads recorded samples from `.npz`, `.safetensors` and `torch.save` files.

None of them can run code as it loads.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy
import torch

from ...records import Status
from ..process.failures import CaseFailed, headline
from .leaves import from_numpy
from .samples import Sample, parse_samples

# These two come from the safetensors format.
_SAFETENSORS_PREFIX_BYTES = 8
_SAFETENSORS_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}


def load_samples(file: Path) -> list[Sample]:
    """Returns the samples in a file, or raises `CaseFailed` with the reason why it can't."""
    try:
        return _read(file)
    except (CaseFailed, MemoryError):
        raise
    except Exception as error:
        if "weights_only" in str(error):  # torch refused to unpickle an object
            problem = "it holds more than tensors and plain containers"
        else:
            problem = headline(error)
        cause = f"can't load the samples in `{file}`: {problem}. Save the tensors again"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause) from error


def _read(file: Path) -> list[Sample]:
    if file.suffix == ".npz":
        with numpy.load(file, allow_pickle=False) as arrays:
            tensors = {name: from_numpy(array) for name, array in arrays.items()}
        return [_as_sample(tensors)]
    if file.suffix == ".safetensors":
        return [_as_sample(_read_safetensors(file))]
    return parse_samples(torch.load(file, map_location="cpu", weights_only=True))


def _as_sample(tensors: dict[str, Any]) -> Sample:
    """Makes one call of named tensors. Names such as `0` and `arr_0` are positions."""
    by_position = {}
    keywords = {}
    for name, tensor in tensors.items():
        match = re.fullmatch(r"(?:arr_)?(\d+)", name)
        if match:
            by_position[int(match[1])] = tensor
        else:
            keywords[name] = tensor
    args = tuple(by_position[position] for position in sorted(by_position))
    return Sample(args, keywords)


def _read_safetensors(file: Path) -> dict[str, torch.Tensor]:
    """Reads the format without its library, which the user's environment need not have.

    A file holds the length of its header, that header in JSON, and then the tensors' bytes.
    """
    data = file.read_bytes()
    header_length = int.from_bytes(data[:_SAFETENSORS_PREFIX_BYTES], "little")
    header_end = _SAFETENSORS_PREFIX_BYTES + header_length
    header = json.loads(data[_SAFETENSORS_PREFIX_BYTES:header_end])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = (header_end + offset for offset in entry["data_offsets"])
        dtype = _SAFETENSORS_DTYPES[entry["dtype"]]
        raw = bytearray(data[begin:end])
        # `frombuffer` refuses an empty buffer.
        flat = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
        tensors[name] = flat.reshape(entry["shape"]).clone()
    return tensors
