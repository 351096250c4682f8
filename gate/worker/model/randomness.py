"""Seeds and restores the global generators of Python, numpy and torch, so that runs draw alike."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy
import torch


def seed_all(seed: int = 0) -> None:
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)


def generator_state() -> list[bytes]:
    """Returns a value that changes when torch draws, on the CPU or an accelerator in use."""
    states = [torch.get_rng_state()]
    for accelerator in (torch.cuda, torch.xpu):
        if accelerator.is_initialized():
            states.append(accelerator.get_rng_state())
    return [state.numpy().tobytes() for state in states]


@contextmanager
def generators_kept() -> Iterator[None]:
    """Puts the generators back as they were, when the block ends."""
    python_state = random.getstate()
    numpy_state = numpy.random.get_state()
    try:
        with torch.random.fork_rng():
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
