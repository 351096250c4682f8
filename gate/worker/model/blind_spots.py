"""Takes away what would hide a fault: constant or equal weights, and masks that hide nothing."""

import math
import zlib
from enum import IntEnum

import torch
from torch import nn

from .digests import checksum
from .state import find_state, saved_buffers, storage_of

_TINY = 1e-4  # a layer scale starts at 1e-6, which hides as much as zero does
_MAX_TWIN = 2**14  # elements. Biases and norms tell copied layers apart, at no cost in memory


class Fill(IntEnum):
    """Which tensors get seeded values. Each step includes those before it."""

    NOTHING = 0
    ZEROS_AND_ONES = 1  # among the parameters
    PARAMETERS = 2  # all that are constant, or equal to another
    BUFFERS = 3  # the constant ones in the checkpoint, such as running statistics


def generator_for(name: str) -> torch.Generator:
    """By name, so that the order in which a model is built doesn't matter."""
    return torch.Generator().manual_seed(zlib.crc32(name.encode(errors="replace")))


def constants(model: object, fill: Fill) -> dict[str, torch.Tensor]:
    """The tensors whose values would hide whether, and where, they are used."""
    state = find_state(model)
    floats = {
        path: tensor
        for path, tensor in state.tensors.items()
        if type(tensor) in (nn.Parameter, torch.Tensor) and storage_of(tensor) and tensor.numel()
        if tensor.is_floating_point() and tensor.element_size() > 1
    }
    parameters: dict[str, torch.Tensor] = {
        p: t for p, t in floats.items() if type(t) is nn.Parameter
    }
    found = {path: t for path, t in parameters.items() if _is_zero_or_ones(t)}
    if fill >= Fill.PARAMETERS:
        found |= {path: t for path, t in parameters.items() if _is_constant(t)}
        found |= _twins(parameters)
    if fill >= Fill.BUFFERS:
        # One outside the checkpoint may be padding or scratch space, and a scalar may be a flag.
        saved = saved_buffers(state)
        found |= {
            p: t for p, t in floats.items() if id(t) in saved and t.numel() > 1 and _is_constant(t)
        }
    return found if fill else {}


def fill_constants(model: object, fill: Fill) -> None:
    """A vector keeps its sign, as it may be a variance or a scale."""
    for path, tensor in constants(model, fill).items():
        noise, generator = torch.empty(tensor.shape, dtype=torch.float32), generator_for(path)
        values = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))
        if not _is_zero_or_ones(tensor):
            values = values * noise.uniform_(1.02, 1.2, generator=generator).to(tensor.device)
        else:
            if tensor.dim() > 1 and type(tensor) is nn.Parameter:
                noise.normal_(0, 0.3 * tensor[0].numel() ** -0.5, generator=generator)
            else:
                noise.uniform_(0.01, 0.1, generator=generator)
            values = noise.to(tensor.device) + values.float().round()
        tensor.data = torch.empty_like(tensor).copy_(values)


def _first(tensor: torch.Tensor) -> float:
    return float(tensor.detach()[(0,) * tensor.dim()])


def _is_constant(tensor: torch.Tensor) -> bool:
    """A single element is, if it is one. Any other may well have been drawn."""
    first, last = _first(tensor), float(tensor.detach()[(-1,) * tensor.dim()])
    if tensor.numel() == 1:
        return first == 1
    return math.isfinite(first) and first == last and bool((tensor == first).all())


def _is_zero_or_ones(tensor: torch.Tensor) -> bool:
    if abs(first := _first(tensor)) < _TINY:
        return bool((tensor == first).all())
    return first == 1 and tensor.numel() > 1 and _is_constant(tensor)


def _twins(parameters: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Those that equal another without being tied to it, as in layers that were deep-copied."""
    groups: dict[object, dict[str, torch.Tensor]] = {}
    for path, tensor in parameters.items():
        if tensor.numel() <= _MAX_TWIN:
            groups.setdefault(checksum(tensor), {})[path] = tensor
    return {
        path: tensor
        for group in groups.values()
        if 1 < len(group) == len({tensor.data_ptr() for tensor in group.values()})
        for path, tensor in group.items()
    }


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
