"""Finds where each weight and input comes from: a checkpoint, a formula, or random draws.

The factory runs twice: as usual, and with every random operator seeded afresh. A value that differs
between the two builds is random. Its value in the second is its *recipe*, which depends on the
distribution and on what was done to the draws, but not on what was drawn before.
"""

import gc
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from torch import nn

from ...records import ModelCase
from ..model.copies import Model
from ..model.draws import TracedDraws, building_by_recipe
from ..model.factories import call_factory, samples_of
from ..model.leaves import Structure, tensors_in
from ..model.randomness import seed_all
from ..model.samples import Sample, parse_samples
from .summary import Summary, summarise
from .weights import checkpoint, input_leaves, named_weights, positional_names


@dataclass(frozen=True)
class Origin:
    """One weight or input, as it came out of each of the two builds."""

    usual: Summary
    recipe: Summary
    is_parameter: bool = False
    is_loaded: bool = False  # whether the factory set it with `load_state_dict`

    @property
    def is_random(self) -> bool:
        return self.usual.checksum != self.recipe.checksum


@dataclass(frozen=True)
class Origins:
    weights: dict[str, Origin]
    samples: tuple[dict[str, Origin], ...]  # each sample's inputs, by path
    # For each sample, how many draws each two of its inputs share. Their recipes can't tell.
    shared_draws: tuple[tuple[int, ...], ...]
    argument_names: tuple[str, ...]  # the model's names for its positional arguments

    @property
    def random_weights(self) -> set[str]:
        return {name for name, origin in self.weights.items() if origin.is_random}


@dataclass(frozen=True)
class _Build:
    """What is kept of one call of the factory, so that the model itself can be freed."""

    weights: dict[str, Summary]
    samples: list[dict[str, Summary]]
    parameters: set[str]
    loaded: set[str]
    shared_draws: tuple[tuple[int, ...], ...]
    argument_names: tuple[str, ...]


def find_origins(factory: Callable[..., Any], case: ModelCase) -> Origins:
    usual = _build(factory, case, by_recipe=False)
    recipe = _build(factory, case, by_recipe=True)
    weights = {
        name: Origin(
            usual=summary,
            recipe=recipe.weights.get(name, summary),
            is_parameter=name in usual.parameters,
            is_loaded=name in usual.loaded,
        )
        for name, summary in usual.weights.items()
    }
    samples = []
    for inputs, recipes in zip(usual.samples, recipe.samples, strict=False):
        samples.append(
            {path: Origin(summary, recipes.get(path, summary)) for path, summary in inputs.items()}
        )
    gc.collect()  # frees the second build
    return Origins(weights, tuple(samples), recipe.shared_draws, usual.argument_names)


def _build(factory: Callable[..., Any], case: ModelCase, *, by_recipe: bool) -> _Build:
    gc.collect()  # frees an earlier build, which may be large
    seed_all()
    loaded: dict[int, object] = {}
    draws = None
    if by_recipe:
        with building_by_recipe() as draws:
            model, given_samples = call_factory(factory, case)
    else:
        with _noting_loads() as loaded:
            model, given_samples = call_factory(factory, case)
    weights = named_weights(model)
    samples = [
        _summarise_inputs(model, sample, with_projections=by_recipe)
        for sample in samples_of(case, given_samples)
    ]
    summaries = {
        name: summarise(value, with_projections=by_recipe) for name, value in weights.items()
    }
    shared_draws = []
    if draws and not case.samples:  # samples from files were not drawn
        shared_draws = [_shared_draws(sample, draws) for sample in parse_samples(given_samples)]
    return _Build(
        weights=summaries,
        samples=samples,
        parameters={name for name, value in weights.items() if isinstance(value, nn.Parameter)},
        loaded={name for name, value in weights.items() if id(value) in loaded},
        shared_draws=tuple(shared_draws),
        argument_names=tuple(positional_names(model)),
    )


def _summarise_inputs(
    model: Model, sample: Sample, *, with_projections: bool
) -> dict[str, Summary]:
    return {
        path: summarise(leaf, with_projections=with_projections)
        for path, leaf in input_leaves(model, sample).items()
        if type(leaf) is not Structure  # which stands for a container
    }


def _shared_draws(sample: Sample, draws: TracedDraws) -> tuple[int, ...]:
    """Counts the draws behind both of two inputs, for each two that have any in common."""
    sources = [draws.sources(tensor) for tensor in tensors_in(sample.by_name).values()]
    counts = [len(one & other) for one, other in itertools.combinations(sources, 2)]
    return tuple(sorted(count for count in counts if count))


@contextmanager
def _noting_loads() -> Iterator[dict[int, object]]:
    """Collects, by id, the weights that `load_state_dict` sets.

    A checkpoint of random weights has the recipe of a fresh model, so only this tells them apart.
    """
    loaded: dict[int, object] = {}  # holds the weights too, so that no id is reused
    load = nn.Module.load_state_dict

    def load_and_note(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = load(model, *args, **kwargs)
        missing = set(result.missing_keys)
        for key, value in checkpoint(model).items():
            if key not in missing:
                loaded[id(value)] = value
        return result

    with mock.patch.object(nn.Module, "load_state_dict", load_and_note):
        yield loaded
