"""Gives a model or its samples another dtype or device, in place."""

from collections.abc import Callable, Collection

import torch
from torch import nn

from .state import find_state, storage_of


def cast(root: object, dtype: torch.dtype, but: Collection[int] = ()) -> None:
    """`but` has the addresses of tensors to leave."""
    storages: dict[int, torch.Tensor] = {}

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.dtype is dtype:
            return tensor
        if (storage := storage_of(tensor)) and tensor.data_ptr() in but:
            return tensor
        if isinstance(root, nn.Module) or storage is None:
            return tensor.to(dtype)
        # An input's whole storage is cast, so that its strides and its aliases stay.
        if storage.data_ptr() not in storages:
            kept.append(storage)
            storages[storage.data_ptr()] = tensor.new_empty(0).set_(storage).to(dtype)
        whole = storages[storage.data_ptr()]
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    kept: list[torch.UntypedStorage] = []  # or a freed one's address could come round again
    _convert(root, convert)


def move(root: object, device: torch.device, shared: Collection[int] = ()) -> None:
    """The tensors whose ids are `shared` with the other side stay where they are."""
    state = find_state(root)
    if all(tensor.device == device for tensor in state.tensors.values()):
        return
    for module in state.modules.values():
        slots = [(part._parameters, name) for part in module.modules() for name in part._parameters]
        before = [table[name] for table, name in slots]
        if any(id(tensor) in shared for tensor in before):
            continue
        module.to(device)
        # Moving to XLA makes new parameters, which unties those that were one.
        first: dict[int, nn.Parameter | None] = {}
        for (table, name), old in zip(slots, before, strict=True):
            table[name] = first.setdefault(id(old), table[name])
        if module is root:
            return
    for tensor in find_state(root).tensors.values():
        if tensor.device != device and id(tensor) not in shared:
            _move_tensor(tensor, device)


def _move_tensor(tensor: torch.Tensor, device: torch.device) -> None:
    moved = tensor.detach().to(device)
    if torch._has_compatible_shallow_copy_type(tensor, moved):
        tensor.data = moved
    else:
        kind = nn.Parameter if isinstance(tensor, nn.Parameter) else torch.Tensor.requires_grad_
        torch.utils.swap_tensors(tensor, kind(moved, tensor.requires_grad))


def _convert(root: object, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Reaches a module's tensors as `.to()` would, and in anything else every tensor."""
    if isinstance(root, nn.Module):
        root._apply(convert)
    else:
        for tensor in find_state(root).tensors.values():
            tensor.data = convert(tensor.data)
