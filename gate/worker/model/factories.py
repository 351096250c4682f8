"""Finds and calls a case's *factory*: the function that returns `(model, samples)`."""

import copy
import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...records import ModelCase, Status
from ..process.failures import CaseFailed
from . import hub
from .loading import load_function
from .randomness import seed_all
from .sample_files import load_samples
from .samples import Sample, copy_samples, parse_samples
from .state import find_state

Factory = Callable[..., Any]

# A workload seeds each call with its number, from 1.
_FIRST_CALL_SEED = 1


def find_factory(case: ModelCase) -> Factory:
    """Returns the user's function, or ours for a model that is given by its id."""
    if case.hub:
        return functools.partial(hub.build, case)
    return load_function(case.factory, Path.cwd())


def call_factory(factory: Factory, case: ModelCase) -> tuple[Callable[..., Any], object]:
    """Returns the factory's model, and its samples in the form in which it gave them."""
    result = factory(**copy.deepcopy(case.params))
    if case.samples and callable(result):  # with samples in files, the model alone is enough
        result = (result, None)
    if not isinstance(result, tuple | list) or len(result) != 2 or not callable(result[0]):
        cause = f"the factory returned a {type(result).__name__}. Return `(model, samples)`"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{cause}, with a callable model")
    model, samples = result
    _initialise_lazy_modules(model, case, samples)
    return model, samples


def samples_of(case: ModelCase, given: object) -> list[Sample]:
    """Returns the samples in the case's files, or else a copy of those that the factory gave."""
    recorded: list[Sample] = []
    for file in case.samples:
        recorded += load_samples(Path(file))
    return recorded or copy_samples(parse_samples(given))


def _initialise_lazy_modules(model: Callable[..., Any], case: ModelCase, samples: object) -> None:
    """Calls a model that has lazy modules, whose weights can't be compared before a first call."""
    state = find_state(model)
    if not any(nn.parameter.is_lazy(tensor) for tensor in state.tensors.values()):
        return
    modes = [(module, module.training) for module in state.modules.values()]
    sample = samples_of(case, samples)[0]
    seed_all(_FIRST_CALL_SEED)
    with suppress(Exception), torch.no_grad():  # the case's own first call reports any error
        for module in state.modules.values():
            module.training = False
        model(*sample.args, **sample.kwargs)
    for module, was_training in modes:
        module.training = was_training
