"""Makes both sides draw the same random numbers, or none."""

import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy
import torch
from torch import nn
from torch.nn.modules.dropout import _DropoutNd


def seed_all(seed: int = 0) -> None:
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)


def generator_state() -> list[bytes]:
    """Changes when torch draws a number, on the CPU or on an accelerator that is in use."""
    modules = (torch.cuda, torch.xpu)
    states = [module.get_rng_state() for module in modules if module.is_initialized()]
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *states)]


@contextmanager
def generators_kept() -> Iterator[None]:
    """Leaves the caller's generators as they were."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng():
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)


def dropout_rates(modules: Mapping[str, nn.Module]) -> dict[str, float]:
    found = {}
    for path, module in modules.items():
        for name, rate in vars(module).items():
            # Attention modules keep their rate as a bare float.
            is_rate = name == "p" if isinstance(module, _DropoutNd) else "dropout" in name
            if is_rate and isinstance(rate, float) and 0 < rate < 1:
                found[f"{path}.{name}".lstrip(".")] = rate
    return found


def disable_dropout(modules: Mapping[str, nn.Module], rates: Iterable[str]) -> None:
    """Compiled dropout draws other numbers, so a backend can't be compared with it on."""
    for rate in rates:
        path, _, name = rate.rpartition(".")
        setattr(modules[path], name, 0.0)
