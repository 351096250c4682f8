"""Gives each timed process a random memory layout of its own.

Forks of one process that run the same code would put every tensor in the same place. The few
percent that a layout is worth would then show in all of one commit's processes, and pass for a real
change.
"""

import random
from collections import defaultdict
from typing import NamedTuple

import numpy
import torch

from ..model.state import find_state, storage_of
from .heap import fill_holes

# Choices: enough allocations to scatter what comes later, and few enough to cost little.
_BLOCK_COUNT = 100
_SMALL_OBJECT_COUNT = 2000
# Choices: the blocks' sizes are spread evenly on a log scale, from 32 bytes to 2 MiB.
_MIN_BLOCK_LOG2 = 5
_MAX_BLOCK_LOG2 = 21
# Python keeps objects of up to 512 bytes in pools of its own, and a `bytes` has 33 of overhead.
_SMALL_OBJECT_BYTES = 480
# For all tensors together. A choice: past the size of the caches, places no longer matter.
_MAX_MOVED_BYTES = 2**26
# The usual size of a page, so that a gap can shift a tensor to any offset within one.
_MAX_GAP_BYTES = 4096

_NEVER_FREED: list[object] = []


class _Storage(NamedTuple):
    nbytes: int
    views: list[torch.Tensor]  # the tensors that use it


def shuffle_heap() -> None:
    """Allocates at random and frees half, which leaves random holes for what comes later.

    The inherited holes are filled first. They tell of the parent's past, such as a model that it
    freed, which may differ between the commits that are compared.
    """
    fill_holes()
    generator = random.Random()  # seeded by the system, unlike the global one
    allocations: list[object] = []
    for _ in range(_BLOCK_COUNT):
        size = round(2 ** generator.uniform(_MIN_BLOCK_LOG2, _MAX_BLOCK_LOG2))
        allocations.append(numpy.empty(size, numpy.uint8))
    for _ in range(_SMALL_OBJECT_COUNT):
        allocations.append(bytes(generator.randrange(_SMALL_OBJECT_BYTES)))
    for allocation in allocations:
        if generator.getrandbits(1):
            _NEVER_FREED.append(allocation)


def move_tensors(root: object) -> None:
    """Copies the smallest tensors that `root` can reach to new places, in random order.

    A fork would otherwise have them where its parent does.
    """
    storages = _smallest(_movable_storages(root))
    generator = random.Random()
    generator.shuffle(storages)
    for storage in storages:
        old = storage.views[0].untyped_storage()
        _NEVER_FREED.append(old)  # native code may still point there
        gap = numpy.empty(generator.randrange(_MAX_GAP_BYTES), numpy.uint8)
        _NEVER_FREED.append(gap)
        new = old.clone()
        for tensor in storage.views:
            tensor.data = tensor.new_empty(0).set_(
                new, tensor.storage_offset(), tensor.shape, tensor.stride()
            )


def _movable_storages(root: object) -> list[_Storage]:
    views_by_place: dict[tuple[int, int], list[torch.Tensor]] = defaultdict(list)
    for tensor in find_state(root).tensors.values():
        if (
            type(tensor.data) is not torch.Tensor or tensor.is_quantized
        ):  # a subclass may wrap others
            continue
        storage = storage_of(tensor)  # none for a sparse or meta tensor
        if storage and not tensor.is_conj() and not tensor.is_neg():  # `set_` would lose those
            views_by_place[storage.data_ptr(), storage.nbytes()].append(tensor)
    return [_Storage(nbytes, views) for (_, nbytes), views in views_by_place.items()]


def _smallest(storages: list[_Storage]) -> list[_Storage]:
    """Returns as many of the smallest storages as fit in `_MAX_MOVED_BYTES` together."""
    chosen = []
    total_bytes = 0
    for storage in sorted(storages, key=lambda storage: storage.nbytes):
        total_bytes += storage.nbytes
        if total_bytes > _MAX_MOVED_BYTES:
            break
        chosen.append(storage)
    return chosen
