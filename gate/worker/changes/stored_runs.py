"""Makes the eager runs whose outputs are stored, or compared with those that were.

The *native* run is as the case has it. The *portable* run is in float64, and each of its random
weights and inputs is drawn by name, so the order in which the factory draws doesn't matter. A
tensor's *recipe* is its value when every random operator is seeded afresh.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy as shallow_copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...records import ModelCase
from ..correctness.ties import find_tie_allowance
from ..model.blind_spots import Fill, generator_for
from ..model.copies import Copies, Copy
from ..model.digests import checksum, digest_of
from ..model.draws import building_by_recipe
from ..model.factories import call_factory, samples_of
from ..model.leaves import is_inexact
from ..model.precision import widened
from ..model.randomness import seed_all
from ..model.snapshot import Recording, Role
from ..workloads import workload
from .stored_file import (
    FORMAT,
    Distribution,
    StoredFile,
    abridged,
    abridged_allowance,
    encode_recipe,
)
from .summary import Summary, summarise
from .weights import named_inputs, named_tensors


@dataclass
class EagerRuns:
    copies: Copies
    case: ModelCase
    recipes: dict[str, Summary]  # of the random weights and inputs
    native: Recording  # the outputs, whole
    _tie_allowance: Recording | None = None

    @classmethod
    def start(cls, factory: Callable[..., Any], copies: Copies, case: ModelCase) -> "EagerRuns":
        """Finds which weights and inputs are random, and makes the native run."""
        copies = shallow_copy(copies)  # the portable run changes its `fill`
        recipes = _find_recipes(factory, case)
        native = _observe_outputs(copies.reference(as_built=True), case)
        return cls(copies, case, recipes, native)

    def to_store(self) -> StoredFile:
        """Makes the float64 and the portable run, and returns all that `accept` would store."""
        tensors = _weights_and_inputs(self.copies.reference(as_built=True))
        random = {name: tensor.detach() for name, tensor in tensors.items() if name in self.recipes}
        distributions = {name: _distribution(tensor) for name, tensor in random.items()}
        return StoredFile(
            format=FORMAT,
            calls=abridged(self.native),
            float64=self._in_float64(lambda: self.copies.reference(torch.float64, as_built=True)),
            portable=self.portable(distributions, FORMAT),
            distributions=distributions,
            recipes={name: encode_recipe(recipe) for name, recipe in self.recipes.items()},
            names=digest_of(dict.fromkeys(tensors)),
            draws=digest_of(random),
        )

    def portable(
        self, distributions: dict[str, Distribution], file_format: int
    ) -> Recording | None:
        """Makes the portable run as that format has it, unless the model can't run in float64."""

        def redrawn_copy() -> Copy:
            self.copies.fill = Fill.ZEROS_AND_ONES if file_format == 1 else self.copies.fills[0]
            copy = self.copies.reference(torch.float64)
            for name, tensor in _weights_and_inputs(copy).items():
                if name in distributions:
                    values = _draw_by_name(name, distributions[name], like=tensor)
                    tensor.data = torch.empty_like(tensor).copy_(values)
            return copy

        calls = self._in_float64(redrawn_copy)
        if not calls:
            return None
        # Each output is cast back to its usual dtype, so that it gets that dtype's tolerance.
        for call, native_call in zip(calls, abridged(self.native), strict=True):
            for path, leaf in call.leaves.items():
                native_leaf = native_call.leaves.get(path)
                if is_inexact(leaf) and is_inexact(native_leaf):
                    call.leaves[path] = leaf.to(native_leaf.dtype)
        return calls

    def tie_allowance(self) -> Recording:
        """Returns how far close decisions, which rounding may turn, move each abridged output."""

        def rerun(mode: Any) -> Recording:
            copy = self.copies.reference(as_built=True)
            with mode:
                return _observe_outputs(copy, self.case)

        if not self._tie_allowance:
            self._tie_allowance = abridged_allowance(find_tie_allowance(self.native, rerun))
        return self._tie_allowance

    def _in_float64(self, make_copy: Callable[[], Copy]) -> Recording | None:
        with suppress(Exception):  # without this run, the native outputs are still compared
            side = workload(make_copy(), replace(self.case, autocast=None))
            with widened(torch.float64):
                return abridged(side.observe())
        return None


def _observe_outputs(copy: Copy, case: ModelCase) -> Recording:
    recording = workload(copy, case).observe()
    return [snapshot for snapshot in recording if snapshot.role is Role.OUTPUT]


def _find_recipes(factory: Callable[..., Any], case: ModelCase) -> dict[str, Summary]:
    """Returns the recipes of the weights and inputs that other random numbers would change."""

    def build(context: AbstractContextManager[object]) -> dict[str, torch.Tensor]:
        seed_all()
        with context:
            model, samples = call_factory(factory, case)
        return named_tensors(model) | named_inputs(samples_of(case, samples))

    usual_checksums = {name: checksum(tensor) for name, tensor in build(nullcontext()).items()}
    return {
        name: summarise(tensor)
        for name, tensor in build(building_by_recipe()).items()
        if usual_checksums.get(name) != checksum(tensor)
    }


def _weights_and_inputs(copy: Copy) -> dict[str, torch.Tensor]:
    return named_tensors(copy.model) | named_inputs(copy.samples)


def _distribution(tensor: torch.Tensor) -> Distribution:
    values = (tensor.real if tensor.is_complex() else tensor).float()
    deviation, mean = torch.std_mean(values, correction=0)
    low, high = values.aminmax()
    return Distribution(float(deviation), float(mean), float(low), float(high))


def _draw_by_name(name: str, distribution: Distribution, like: torch.Tensor) -> torch.Tensor:
    """Draws uniform floats of that mean and deviation, or integers from 0 or `low` to `high`."""
    deviation, mean, low, high = distribution
    noise = torch.rand(like.shape, generator=generator_for(name), dtype=torch.float64)
    if is_inexact(like):
        width: float = deviation * 12**0.5  # a uniform distribution's variance is width² / 12
        return (mean + width * (noise - 0.5)).clamp(low, high)
    low = max(low, 0)
    return (low + noise * (high + 1 - low)).floor()
