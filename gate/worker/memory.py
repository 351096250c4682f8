"""The most memory that tensors hold at once, from the allocator's own events."""

import gc
import itertools

from torch.autograd import profiler

from .side import Side
from .state import find_state, storage_of


def peak_bytes(side: Side, weights: object) -> int:
    """Weights and inputs, plus the highest point of what one iteration allocates.

    Compiled code takes its buffers from the same allocator, so they count.
    """
    iteration = side.prepare(1)
    storages = filter(None, map(storage_of, find_state((weights, iteration)).tensors.values()))
    resident = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
    gc.collect()  # so that no earlier garbage is freed in the middle
    with profiler.profile(profile_memory=True) as profile:
        side.run(iteration)
    assert profile.kineto_results
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return resident + max(itertools.accumulate((event.nbytes() for event in events), initial=0))
