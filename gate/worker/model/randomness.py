"""Makes both sides draw the same random numbers, or none."""

import inspect
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy
import torch
from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from ...records import Word


class Mode(Word):
    TRAINING = "training"
    EVALUATION = "evaluation"
    FROZEN = "frozen"  # in evaluation mode, inside a model that is not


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


def modes_that_matter(modules: Mapping[str, nn.Module]) -> dict[str, Mode]:
    """Of the modules that compute otherwise in training mode."""

    def has_two_modes(module: nn.Module) -> bool:
        if isinstance(module, _DropoutNd):
            return module.p > 0
        if type(module).__module__.startswith("torch."):
            return bool(getattr(module, "track_running_stats", 0) or getattr(module, "dropout", 0))
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        return bool(code and "training" in code.co_names)

    is_outermost_training = any(module.training for module in list(modules.values())[:1])
    other = Mode.FROZEN if is_outermost_training else Mode.EVALUATION
    return {
        path: Mode.TRAINING if module.training else other
        for path, module in modules.items()
        if has_two_modes(module)
    }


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
