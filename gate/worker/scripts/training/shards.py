"""Reads and writes a tensor as a whole, though FSDP may have spread it over the ranks.

All ranks must read such a tensor at the same time. `fully_shard` makes each weight a `DTensor`. The
first version of FSDP joins many weights into one flat tensor, and gives each rank a stretch of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed
from torch import nn

from ...model.leaves import as_tensor


@dataclass(frozen=True, eq=False)
class Piece:
    """This rank's part of one weight in a flat tensor, or of its gradient."""

    handle: Any  # FSDP's, for the flat tensor
    index: int
    is_gradient: bool = False

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self.handle.flat_param._shapes[self.index])

    @property
    def dtype(self) -> torch.dtype:
        return self.local.dtype

    @property
    def requires_grad(self) -> bool:
        return parameter_of(self).requires_grad

    @property
    def grad(self) -> "Piece | None":
        has_gradient = self.requires_grad and self.handle.flat_param.grad is not None
        return replace(self, is_gradient=True) if has_gradient else None

    @property
    def local(self) -> torch.Tensor:
        flat = self.handle.flat_param
        shard: torch.Tensor = flat.grad if self.is_gradient else getattr(flat, "_local_shard", flat)
        place = flat._shard_param_infos[self.index]
        return shard.data.narrow(0, place.offset_in_shard or 0, place.numel_in_shard or 0)

    def part_of(self, whole: torch.Tensor) -> torch.Tensor:
        place = self.handle.flat_param._shard_param_infos[self.index]
        return whole.view(-1).narrow(0, place.intra_param_start_idx or 0, len(self.local))


Spread = torch.Tensor | Piece


def pieces_of(module: nn.Module) -> Iterator[tuple[str, Piece]]:
    """Yields the weights that one of FSDP's wrappers has flattened, with their names inside it."""
    handle = vars(module).get("_handle")
    if hasattr(handle, "flat_param") and handle:
        for index, name in enumerate(handle.flat_param._fqns):
            yield name, Piece(handle, index)


def is_flattened(tensor: torch.Tensor) -> bool:
    return getattr(tensor, "_fsdp_flattened", False)


def is_sharded(tensor: object) -> bool:
    return isinstance(tensor, Piece) or hasattr(tensor, "full_tensor")


def parameter_of(weight: Spread) -> torch.Tensor:
    """Returns the tensor by which an optimizer holds a weight."""
    if not isinstance(weight, Piece):
        return weight
    flat = weight.handle.flat_param
    parameter: torch.Tensor = flat._params[weight.index] if flat._params else flat
    return parameter


def local(tensor: Any) -> torch.Tensor:
    """Returns the part that this rank has."""
    if isinstance(tensor, Piece):
        return tensor.local
    part: torch.Tensor = tensor.to_local() if is_sharded(tensor) else tensor
    return part


def whole(tensor: Any) -> torch.Tensor:
    """Returns all the values, densely and on the CPU."""
    if isinstance(tensor, Piece):
        piece, tensor = tensor, tensor.local.new_zeros(tensor.shape)
        piece.part_of(tensor).copy_(piece.local)
        if piece.handle.uses_sharded_strategy:
            torch.distributed.all_reduce(tensor, group=piece.handle.process_group)
    elif is_sharded(tensor):
        tensor = tensor.full_tensor()
    values: torch.Tensor = as_tensor(tensor).cpu()
    return values


def assign(tensor: Any, values: torch.Tensor) -> None:
    """Overwrites a tensor through `.data`, which autograd doesn't count as a write."""
    if isinstance(tensor, Piece):
        tensor.local.copy_(tensor.part_of(values))
    elif is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        mesh, placements = tensor.device_mesh, tensor.placements
        shard = distribute_tensor(values.to(tensor.device), mesh, placements, src_data_rank=None)
        tensor.to_local().data.copy_(shard.to_local())
    elif tensor.is_sparse:
        tensor.copy_(values.to(tensor.device).sparse_mask(tensor.coalesce()))
    elif tensor.layout is torch.strided and not tensor.is_inference():
        tensor.data.copy_(values)
