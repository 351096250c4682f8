"""Gives seeded values to the weights whose values would hide a fault.

A new model has many of them. A zero hides the whole branch before it, a one hides whether it is
applied at all, and two equal tensors hide which is used where. All of these are called *constants*
here, and to *fill* one is to give it random values that depend only on its path in the model.
"""

import math
import zlib
from collections import defaultdict
from enum import IntEnum

import torch
from torch import nn

from .digests import checksum
from .state import State, find_state, saved_buffers, storage_of

# A choice: a layer scale starts at 1e-6, which hides as much as zero does.
_NEARLY_ZERO = 1e-4
# A choice: only parameters of up to so many elements are checked for duplicates. Biases and norms
# are enough to tell copied layers apart, and filling them costs next to no memory.
_MAX_DUPLICATE_ELEMENTS = 2**14

# These three are choices: large enough for a fault to show, and small enough for the model to stay
# finite. Stored outputs depend on them.
_FACTOR_RANGE = (1.02, 1.2)  # multiplies a constant that is neither zeros nor ones
_VECTOR_OFFSET_RANGE = (0.01, 0.1)  # is added to a vector or a buffer of zeros or ones
_MATRIX_GAIN = 0.3  # the noise added to a matrix has this deviation, over the root of its fan-in


class Fill(IntEnum):
    """Which tensors get seeded values. Each level includes those before it."""

    NOTHING = 0
    ZEROS_AND_ONES = 1  # the parameters that are all zeros or all ones
    PARAMETERS = 2  # all parameters that are constant, or equal to another
    BUFFERS = 3  # the constant buffers in the checkpoint, such as running statistics


def generator_for(name: str) -> torch.Generator:
    """Returns a generator seeded by a name, so that the order of building doesn't matter."""
    return torch.Generator().manual_seed(zlib.crc32(name.encode(errors="replace")))


def constants(model: object, fill: Fill) -> dict[str, torch.Tensor]:
    """Returns the model's tensors that get seeded values at the level `fill`, by path."""
    if fill == Fill.NOTHING:
        return {}
    state = find_state(model)
    parameters: dict[str, torch.Tensor] = {
        path: tensor
        for path, tensor in state.tensors.items()
        if type(tensor) is nn.Parameter and _is_fillable(tensor)
    }
    found = {path: tensor for path, tensor in parameters.items() if _is_zeros_or_ones(tensor)}
    if fill >= Fill.PARAMETERS:
        found |= {path: tensor for path, tensor in parameters.items() if _is_constant(tensor)}
        found |= _duplicates(parameters)
    if fill >= Fill.BUFFERS:
        found |= _constant_buffers(state)
    return found


def fill_constants(model: object, fill: Fill) -> None:
    """Gives the model's constants their seeded values, in new memory."""
    for path, tensor in constants(model, fill).items():
        values = _seeded_values(tensor, generator_for(path))
        tensor.data = torch.empty_like(tensor).copy_(values)


def _seeded_values(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Returns values near a tensor's own. A vector keeps its sign, as it may be a variance."""
    noise = torch.empty(tensor.shape, dtype=torch.float32)
    values = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))
    if not _is_zeros_or_ones(tensor):
        noise.uniform_(*_FACTOR_RANGE, generator=generator)
        return values * noise.to(tensor.device)
    if tensor.dim() > 1 and type(tensor) is nn.Parameter:
        fan_in = tensor[0].numel()
        noise.normal_(0, _MATRIX_GAIN * fan_in**-0.5, generator=generator)
    else:
        noise.uniform_(*_VECTOR_OFFSET_RANGE, generator=generator)
    # Rounding turns values that are nearly zero into zeros.
    return noise.to(tensor.device) + values.float().round()


def _is_fillable(tensor: torch.Tensor) -> bool:
    """Tells whether a tensor is a plain one that holds floats of at least 16 bits."""
    if type(tensor) not in (nn.Parameter, torch.Tensor):
        return False
    if not storage_of(tensor) or not tensor.numel():
        return False
    return tensor.is_floating_point() and tensor.element_size() > 1


def _constant_buffers(state: State) -> dict[str, torch.Tensor]:
    # A buffer outside the checkpoint may be padding or scratch space, and a scalar may be a flag.
    saved_ids = saved_buffers(state)
    found = {}
    for path, tensor in state.tensors.items():
        is_eligible = id(tensor) in saved_ids and _is_fillable(tensor) and tensor.numel() > 1
        if is_eligible and _is_constant(tensor):
            found[path] = tensor
    return found


def _duplicates(parameters: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns the parameters that equal another without sharing its memory, as deep copies do."""
    by_checksum: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for path, tensor in parameters.items():
        if tensor.numel() <= _MAX_DUPLICATE_ELEMENTS:
            by_checksum[checksum(tensor)][path] = tensor
    found: dict[str, torch.Tensor] = {}
    for group in by_checksum.values():
        addresses = {tensor.data_ptr() for tensor in group.values()}
        if len(group) > 1 and len(addresses) == len(group):
            found |= group
    return found


def _is_constant(tensor: torch.Tensor) -> bool:
    """Tells whether all elements have the same finite value."""
    first = _first_element(tensor)
    last = _last_element(tensor)
    if tensor.numel() == 1:
        return first == 1  # a single element of any other value may well be random
    # Comparing the two ends spares most tensors a full pass.
    return math.isfinite(first) and first == last and bool((tensor == first).all())


def _is_zeros_or_ones(tensor: torch.Tensor) -> bool:
    first = _first_element(tensor)
    if abs(first) < _NEARLY_ZERO:
        return bool((tensor == first).all())
    return first == 1 and tensor.numel() > 1 and _is_constant(tensor)


def _first_element(tensor: torch.Tensor) -> float:
    return float(tensor.detach()[(0,) * tensor.dim()])


def _last_element(tensor: torch.Tensor) -> float:
    return float(tensor.detach()[(-1,) * tensor.dim()])
