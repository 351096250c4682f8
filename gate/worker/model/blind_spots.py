"""Takes away what would hide a fault: parameters of zeros, and masks that hide nothing."""

import zlib

import torch
from torch import nn

from .state import find_state, storage_of

_TINY = 1e-4  # a layer scale starts at 1e-6, which hides as much as zero does


def generator_for(name: str) -> torch.Generator:
    """By name, so that the order in which a model is built doesn't matter."""
    return torch.Generator().manual_seed(zlib.crc32(name.encode(errors="replace")))


def constant_parameters(model: object) -> dict[str, torch.Tensor]:
    """Those of zeros, and those of ones, which hide whether they are used at all."""

    def is_constant(tensor: torch.Tensor) -> bool:
        first = float(tensor.detach().reshape(-1)[0])
        return (abs(first) < _TINY or (first == 1 and tensor.numel() > 1)) and bool(
            (tensor == first).all()
        )

    return {
        path: tensor
        for path, tensor in find_state(model).tensors.items()
        if type(tensor) is nn.Parameter and tensor.is_floating_point() and tensor.element_size() > 1
        if storage_of(tensor) and tensor.numel() and is_constant(tensor)
    }


def fill_constants(model: object) -> bool:
    """Whether there were any. A vector stays positive, as it may be a variance or a scale."""
    found = constant_parameters(model)
    for path, parameter in found.items():
        noise = torch.empty(parameter.shape, dtype=torch.float32)
        if parameter.dim() > 1:
            noise.normal_(0, 0.3 * parameter[0].numel() ** -0.5, generator=generator_for(path))
        else:
            noise.uniform_(0.01, 0.1, generator=generator_for(path))
        values = noise.to(parameter.device) + parameter.detach().float().round()
        parameter.data = torch.empty_like(parameter).copy_(values)
    return bool(found)


def hide_part(mask: torch.Tensor) -> bool:
    """Of the last row's middle, if the mask hides nothing. Padding at either end would not do:
    a causal model never looks at the right, and has nothing else to look at on the left.
    """
    if (
        mask.dim() != 2
        or not mask.numel()
        or (length := mask.size(1)) < 3
        or not bool((mask == 1).all())
    ):
        return False
    mask.data = mask.detach().clone()
    mask.data[-1, length // 3 : length // 3 + max(1, length // 4)] = 0
    return True


def visible_part(tensor: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """What a model returns at a hidden position is its own business."""
    batch, length = mask.shape
    for axis in range(1, tensor.dim()) if tensor.dim() and len(tensor) == batch else ():
        if tensor.size(axis) == length:
            shape = [batch, *(length if a == axis else 1 for a in range(1, tensor.dim()))]
            tensor = tensor.masked_fill(mask.cpu().reshape(shape) == 0, 0)
    return tensor
