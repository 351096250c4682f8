"""Describes what a forward pass was given, so that two runs can tell if they saw the same data."""

import torch

from ....system.files import digest
from ...model.digests import checksum
from ..values import Found

_MAX_EXAMPLES = 4096  # of one batch. A choice: hashing more rows one by one would take a second
_DIGEST_LENGTH = 10  # hex digits. A choice: a million examples then hardly ever collide


def tensors_in(value: object) -> list[torch.Tensor]:
    found = Found()
    found.add_result("", value)
    leaves = {**found.results, **found.state}
    return [
        leaf
        for path, leaf in leaves.items()
        if isinstance(leaf, torch.Tensor) and path not in found.numbers
    ]


def data_in(arguments: object) -> list[torch.Tensor]:
    """Returns the arguments that come from a batch, unlike an earlier layer's outputs."""
    return [tensor for tensor in tensors_in(arguments) if tensor.grad_fn is None]


def batch_digest(data: list[torch.Tensor]) -> str:
    return digest(sorted(map(checksum, data)))[:_DIGEST_LENGTH]


def example_digests(data: list[torch.Tensor]) -> list[str]:
    """Returns a digest of each row of the first input, which is the same in any batch."""
    rows = next((tensor for tensor in data if tensor.dim()), ())
    return [digest(checksum(_unpadded(row)))[:_DIGEST_LENGTH] for row in rows[:_MAX_EXAMPLES]]


def _unpadded(row: torch.Tensor) -> torch.Tensor:
    """Drops what a batch may have added to a row's end: zeros, or for tokens any repeated value."""
    values = row.detach().to_dense().reshape(-1)
    if len(values) <= 1:
        return values
    is_content = values != 0
    if not values.is_floating_point() and values[-1] == values[-2]:
        is_content &= values != values[-1]
    positions = is_content.nonzero()
    return values[: int(positions[-1]) + 1] if len(positions) else values[:0]
