"""Where each weight and input comes from: a checkpoint, a formula, or a random recipe.

The factory runs twice: as usual, and with draws that don't depend on their order. A value that
differs between the two is random, and the second one shows its recipe.
"""

import gc
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import nn

from ...records import ModelCase
from ...system.files import digest
from ..model.digests import checksum
from ..model.draws import TracedDraws, building_by_recipe
from ..model.factories import call_factory, samples_of
from ..model.leaves import Structure, as_tensor, is_inexact, tensors_in
from ..model.randomness import seed_all
from ..model.samples import Sample, parse_samples
from .sketch import are_among, sketch
from .weights import checkpoint, input_leaves, named_weights, parameter_names, tensors_of

# By how much two ways to work out one value may differ, as a share of its tensor's norm.
_ROUNDING = 32 * torch.finfo(torch.float32).eps
# Standard errors by which two draws' mean or deviation may differ. Chance stays below about 5.
_CHANCE = 8
_MAX_SUMMARISED = 2**20  # elements


@dataclass(frozen=True)
class Values:
    """A weight or an input in one build, in brief."""

    form: str  # the shapes of its tensors, or the value if it has none
    checksum: str
    size: int = 0  # of the elements behind the next two figures
    mean: float = 0.0
    deviation: float = 0.0
    extremes: tuple[str, ...] = ()  # as text, since they may be infinite
    sketches: tuple[tuple[float, ...], ...] = ()
    rounding: float = 0.0

    @property
    def figures(self) -> str:
        return f"mean {self.mean:.3g} and deviation {self.deviation:.3g}"

    def is_near(self, other: "Values") -> bool:
        """Equal but for rounding."""
        if self.checksum == other.checksum:
            return True
        share = max(self.rounding, other.rounding)
        if self.form != other.form or not share or len(self.sketches) != len(other.sketches):
            return False
        extremes = zip(map(float, self.extremes), map(float, other.extremes), strict=False)
        room = 4 * share * (abs(self.mean) + self.deviation)
        return all(
            math.isclose(a, b, rel_tol=4 * share, abs_tol=room) for a, b in extremes
        ) and all(
            are_among([list(one)], [list(two)], share)
            for one, two in zip(self.sketches, other.sketches, strict=True)
        )

    def is_drawn_like(self, other: "Values") -> bool:
        """Whether chance explains how their mean and deviation differ."""
        size = min(self.size, other.size)
        error = _CHANCE * max(self.deviation, other.deviation) * math.sqrt(2 / max(size, 1))
        gap = max(abs(self.mean - other.mean), abs(self.deviation - other.deviation))
        return size < 2 or gap <= error


@dataclass(frozen=True)
class Origin:
    usual: Values
    recipe: Values
    is_parameter: bool = False
    is_loaded: bool = False  # by `load_state_dict`

    @property
    def is_random(self) -> bool:
        return self.usual.checksum != self.recipe.checksum


@dataclass(frozen=True)
class Origins:
    weights: dict[str, Origin]
    samples: tuple[dict[str, Origin], ...]
    # In each sample, how many draws each two of its inputs share. Their recipes can't tell.
    shared_draws: tuple[tuple[int, ...], ...]
    arguments: tuple[str, ...]  # the model's names for its positions

    @property
    def random_weights(self) -> set[str]:
        return {name for name, origin in self.weights.items() if origin.is_random}


@dataclass(frozen=True)
class _Build:
    weights: dict[str, Values]
    samples: list[dict[str, Values]]
    parameters: set[str]
    loaded: set[str]
    shared_draws: tuple[tuple[int, ...], ...]
    arguments: tuple[str, ...]


def find_origins(factory: Callable[..., Any], case: ModelCase) -> Origins:
    usual = _build(factory, case, by_recipe=False)
    recipe = _build(factory, case, by_recipe=True)
    weights = {
        name: Origin(
            values, recipe.weights.get(name, values), name in usual.parameters, name in usual.loaded
        )
        for name, values in usual.weights.items()
    }
    samples = (
        {path: Origin(values, other.get(path, values)) for path, values in sample.items()}
        for sample, other in zip(usual.samples, recipe.samples, strict=False)
    )
    gc.collect()
    return Origins(weights, tuple(samples), recipe.shared_draws, usual.arguments)


def summarise(value: object, is_sketched: bool = True) -> Values:
    tensors = [as_tensor(tensor).cpu() for tensor in tensors_of(value)]
    if not any(tensor.numel() for tensor in tensors):
        return Values(repr(value) if not tensors else str(tuple(tensors[0].shape)), checksum(value))
    largest = max(tensors, key=torch.Tensor.numel).reshape(-1)
    picked = largest[:: len(largest) // _MAX_SUMMARISED + 1]
    picked = (picked.real if picked.is_complex() else picked).double()
    deviation, mean = torch.std_mean(picked.nan_to_num(0, 0, 0), correction=0)
    steps = [torch.finfo(tensor.dtype).eps for tensor in tensors if is_inexact(tensor)]
    return Values(
        form=" ".join(str(tuple(tensor.shape)) for tensor in tensors),
        checksum=digest(*map(checksum, tensors))[:16],
        size=len(picked),
        mean=float(mean),
        deviation=float(deviation),
        extremes=tuple(repr(float(extreme)) for extreme in picked.aminmax()),
        sketches=tuple(tuple(sketch(tensor)) for tensor in tensors if is_sketched),
        rounding=max(_ROUNDING, *steps) if steps else 0.0,
    )


def _build(factory: Callable[..., Any], case: ModelCase, by_recipe: bool) -> _Build:
    gc.collect()  # an earlier build, which may be large
    seed_all()
    loaded: dict[int, object] = {}
    with building_by_recipe() if by_recipe else _noting_loads(loaded) as draws:
        model, given = call_factory(factory, case)
    weights = named_weights(model)
    samples = [
        {
            path: summarise(leaf, by_recipe)
            for path, leaf in input_leaves(model, sample).items()
            if type(leaf) is not Structure
        }
        for sample in samples_of(case, given)
    ]
    return _Build(
        {name: summarise(value, by_recipe) for name, value in weights.items()},
        samples,
        parameters={name for name, value in weights.items() if isinstance(value, nn.Parameter)},
        loaded={name for name, value in weights.items() if id(value) in loaded},
        shared_draws=tuple(_shared_draws(s, draws) for s in parse_samples(given))
        if draws and not case.samples
        else (),
        arguments=tuple(parameter_names(model)),
    )


def _shared_draws(sample: Sample, draws: TracedDraws) -> tuple[int, ...]:
    sources = map(draws.sources, tensors_in(sample.by_name).values())
    shared = (len(one & other) for one, other in itertools.combinations(sources, 2))
    return tuple(sorted(filter(None, shared)))


@contextmanager
def _noting_loads(loaded: dict[int, object]) -> Iterator[None]:
    """A checkpoint of random weights has the recipe of a fresh model, so only this tells."""
    load = nn.Module.load_state_dict

    def load_and_note(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = load(model, *args, **kwargs)
        missing = set(result.missing_keys)
        loaded.update({id(v): v for key, v in checkpoint(model).items() if key not in missing})
        return result

    with mock.patch.object(nn.Module, "load_state_dict", load_and_note):
        yield
