"""Recorded samples. No format here can run code as it loads."""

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
    try:
        if file.suffix == ".npz":
            with numpy.load(file, allow_pickle=False) as arrays:
                return [_call({name: from_numpy(array) for name, array in arrays.items()})]
        if file.suffix == ".safetensors":
            return [_call(_read_safetensors(file))]
        return parse_samples(torch.load(file, map_location="cpu", weights_only=True))
    except (CaseFailed, MemoryError):
        raise
    except Exception as error:
        is_pickle = "weights_only" in str(error)
        problem = (
            "it holds more than tensors and plain containers" if is_pickle else headline(error)
        )
        cause = f"can't load the samples in `{file}`: {problem}. Save the tensors again"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause) from error


def _call(tensors: dict[str, Any]) -> Sample:
    """Names such as `0` and `arr_0` are positions, and the others keywords."""
    matches = {name: re.fullmatch(r"(?:arr_)?(\d+)", name) for name in tensors}
    positional = {int(match[1]): tensors[name] for name, match in matches.items() if match}
    keywords = {name: tensors[name] for name, match in matches.items() if not match}
    return Sample(tuple(positional[position] for position in sorted(positional)), keywords)


def _read_safetensors(file: Path) -> dict[str, torch.Tensor]:
    """Read here, because the user's environment need not have the library."""
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        dtype = _SAFETENSORS_DTYPES[entry["dtype"]]
        raw = bytearray(data[begin:end])
        flat = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
        tensors[name] = flat.reshape(entry["shape"]).clone()
    return tensors
