"""Measures peak memory: the most bytes that tensors hold at once while the model runs."""

import gc

from ..model.state import held_tensors, storage_of
from ..workloads.base import Workload


def peak_bytes(side: Workload, weights: object) -> int | None:
    """Returns the bytes of the weights and inputs, plus the most that one iteration allocates.

    `weights` is whatever holds the model's tensors, or None if torch can't see them. Then there
    is no figure, nor is there on a device that keeps no account of its memory.
    """
    if weights is None:
        return None
    iteration = side.prepare(1)
    held = _bytes_held_by((weights, iteration))
    gc.collect()  # so that no earlier garbage is freed in the middle
    allocated = side.copy.hardware.peak_allocation(lambda: side.run(iteration))
    if allocated is None:
        return None
    return held + allocated


def _bytes_held_by(root: object) -> int:
    """Adds up the storage of all the tensors under `root`, counting shared memory once."""
    tensors = list(held_tensors(root))  # all alive at once, so that no address is used twice
    bytes_by_address = {}
    for tensor in tensors:
        if storage := storage_of(tensor):
            bytes_by_address[storage.data_ptr()] = storage.nbytes()
    return sum(bytes_by_address.values())
