"""Gives each worker a heap of its own shape.

Forks of one server that run the same code would put every tensor in the same place. The few percent
that a layout is worth would then show in all of a side's processes, and pass for a real change.
"""

import itertools
import random

import numpy
import torch

from ..model.state import find_state, storage_of
from .heap import fill_holes

_BLOCKS, _OBJECTS = 100, 2000
_SMALLEST, _LARGEST = 5, 21  # powers of two
_LARGEST_OBJECT = 480  # Python keeps those up to about here in pools of its own
_MOVED_BYTES = 2**26  # past the caches' size, a tensor's place no longer matters
_KEPT: list[object] = []


def shuffle_heap() -> None:
    """Allocates at random and frees half, which leaves holes for what comes later.

    They replace the inherited ones, which tell of a side's past, such as a model that it freed.
    """
    fill_holes()
    draw = random.Random()
    sizes = (round(2 ** draw.uniform(_SMALLEST, _LARGEST)) for _ in range(_BLOCKS))
    blocks: list[object] = [numpy.empty(size, numpy.uint8) for size in sizes]
    blocks += [bytes(draw.randrange(_LARGEST_OBJECT)) for _ in range(_OBJECTS)]
    _KEPT.extend(block for block in blocks if draw.getrandbits(1))


def move_tensors(root: object) -> None:
    """Gives the smallest new places, in random order. A fork would otherwise share its parent's."""
    views: dict[int, list[torch.Tensor]] = {}
    for tensor in find_state(root).tensors.values():
        if (
            type(tensor.data) is torch.Tensor
            and not tensor.is_quantized
            and (storage := storage_of(tensor))
        ):
            views.setdefault(storage.data_ptr(), []).append(tensor)
    groups = sorted(views.values(), key=lambda group: group[0].untyped_storage().nbytes())
    sizes = itertools.accumulate(group[0].untyped_storage().nbytes() for group in groups)
    moved = [group for group, total in zip(groups, sizes, strict=True) if total <= _MOVED_BYTES]
    draw = random.Random()
    for group in draw.sample(moved, len(moved)):
        # The old place stays taken, as native code may still point there.
        _KEPT.extend(
            [old := group[0].untyped_storage(), numpy.empty(draw.randrange(4096), numpy.uint8)]
        )
        new = old.clone()
        for tensor in group:
            tensor.data = tensor.new_empty(0).set_(
                new, tensor.storage_offset(), tensor.shape, tensor.stride()
            )
