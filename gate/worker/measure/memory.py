"""The most memory that tensors hold at once."""

import gc

from ..model.state import held_tensors, storage_of
from ..workloads.base import Workload


def peak_bytes(side: Workload, weights: object) -> int | None:
    """Weights and inputs, plus the highest point of what one iteration allocates.

    None where the weights lie beyond torch's sight, or the device keeps no account.
    """
    if weights is None:
        return None
    iteration = side.prepare(1)
    storages = filter(None, map(storage_of, list(held_tensors((weights, iteration)))))
    resident = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
    gc.collect()  # so that no earlier garbage is freed in the middle
    allocated = side.copy.hardware.peak_allocation(lambda: side.run(iteration))
    return None if allocated is None else resident + allocated
