"""Gives a model or its samples another dtype or device, in place.

`root` may be a module, or anything else that holds tensors, such as a closure or a list of samples.
"""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import nn

from .state import find_state, storage_of


def cast(root: object, dtype: torch.dtype, *, except_addresses: Collection[int] = ()) -> None:
    """Casts the floating-point tensors, but for those whose `data_ptr()` is excepted.

    In a module it reaches the tensors that `.to()` would, and in anything else every tensor.
    """
    cast_storages: dict[int, torch.Tensor] = {}  # by the address of the old storage
    old_storages: list[torch.UntypedStorage] = []  # kept, or a freed one's address could recur

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.dtype is dtype:
            return tensor
        storage = storage_of(tensor)
        if storage and tensor.data_ptr() in except_addresses:
            return tensor
        if isinstance(root, nn.Module) or storage is None:
            return tensor.to(dtype)
        # An input's whole storage is cast, so that its strides and its aliases stay.
        address = storage.data_ptr()
        if address not in cast_storages:
            old_storages.append(storage)
            cast_storages[address] = tensor.new_empty(0).set_(storage).to(dtype)
        whole = cast_storages[address]
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    if isinstance(root, nn.Module):
        root._apply(convert)
    else:
        for tensor in find_state(root).tensors.values():
            tensor.data = convert(tensor.data)


def move(root: object, device: torch.device, *, except_ids: Collection[int] = ()) -> None:
    """Moves the tensors to a device, but for those whose `id()` is excepted."""
    state = find_state(root)
    if all(tensor.device == device for tensor in state.tensors.values()):
        return
    for module in state.modules.values():
        slots = _parameter_slots(module)
        if any(id(slot.parameter) in except_ids for slot in slots):
            continue
        module.to(device)
        _tie_again(slots)
        if module is root:
            return
    for tensor in find_state(root).tensors.values():
        if tensor.device != device and id(tensor) not in except_ids:
            _move_tensor(tensor, device)


class _Slot(NamedTuple):
    """A place where a module registers a parameter."""

    module: nn.Module
    name: str
    parameter: nn.Parameter | None  # what was there before the move


def _parameter_slots(root: nn.Module) -> list[_Slot]:
    slots = []
    for module in root.modules():
        for name, parameter in module._parameters.items():
            slots.append(_Slot(module, name, parameter))
    return slots


def _tie_again(slots: list[_Slot]) -> None:
    """Makes the slots that shared a parameter share one again. Moving to XLA gives each its own."""
    new_by_old_id: dict[int, nn.Parameter | None] = {}
    for slot in slots:
        parameters = slot.module._parameters
        if id(slot.parameter) not in new_by_old_id:
            new_by_old_id[id(slot.parameter)] = parameters[slot.name]
        parameters[slot.name] = new_by_old_id[id(slot.parameter)]


def _move_tensor(tensor: torch.Tensor, device: torch.device) -> None:
    """Moves a tensor so that it stays the same object, for whatever refers to it."""
    moved = tensor.detach().to(device)
    if torch._has_compatible_shallow_copy_type(tensor, moved):
        tensor.data = moved
    elif isinstance(tensor, nn.Parameter):
        torch.utils.swap_tensors(tensor, nn.Parameter(moved, tensor.requires_grad))
    else:
        torch.utils.swap_tensors(tensor, moved.requires_grad_(tensor.requires_grad))
