"""Describes what a forward pass was given, so that two runs can tell if they saw the same data."""

import re
import zlib

import torch

from ....protocol.steps import Example
from ....system.files import digest
from ...model.digests import checksum, raw_bytes
from ..values import Found

_MAX_EXAMPLES = 1024  # of one batch. A choice: so many rows are hashed in about 20 ms
_DIGEST_LENGTH = 10  # hex digits. A choice: a million batches then hardly ever collide
_SIDE_INPUTS = re.compile("label|mask|position|type_ids")  # as transformers names them


def tensors_in(value: object) -> dict[str, torch.Tensor]:
    """Returns the tensors and arrays in a nested value, by path."""
    found = Found()
    found.add_result("", value)
    leaves = {**found.results, **found.state}
    return {
        path: leaf
        for path, leaf in leaves.items()
        if isinstance(leaf, torch.Tensor) and path not in found.numbers
    }


def data_in(arguments: object) -> list[torch.Tensor]:
    """Returns the arguments that are no earlier layer's outputs, with the main input first."""
    tensors = tensors_in(arguments)
    paths = sorted(tensors, key=lambda path: bool(_SIDE_INPUTS.search(path)))
    return [tensors[path] for path in paths if tensors[path].grad_fn is None]


def batch_digest(data: list[torch.Tensor]) -> str:
    return digest(sorted(map(checksum, data)))[:_DIGEST_LENGTH]


def examples_in(data: list[torch.Tensor]) -> list[Example]:
    """Describes each row of the main input, so that it is known again in any other batch."""
    batch = next((tensor for tensor in data if tensor.dim()), None)
    if batch is None or batch.layout is not torch.strided or not batch.numel():
        return []
    rows = batch[:_MAX_EXAMPLES].detach().cpu().contiguous()
    rows = rows.reshape(len(rows), -1)
    # Where the equal values at each row's end begin.
    last_other = (rows != rows[:, -1:]).flip(1).to(torch.uint8).argmax(1)
    lengths = rows.shape[1] - last_other
    examples = []
    for row, length in zip(rows, lengths.tolist(), strict=True):
        content = raw_bytes(row)
        trimmed = content[: length * row.element_size()]
        examples.append(Example(f"{zlib.crc32(content):x}", f"{zlib.crc32(trimmed):x}"))
    return examples
