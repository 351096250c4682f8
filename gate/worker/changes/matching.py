"""Matches this tree's weights and inputs with the base's, to decide which may be handed over.

A weight takes the base's values if the two differ only by the order of random draws, or by
rounding. Any other keeps its own, so that a real change to it shows. Throughout, `old` is the
base's and `new` is this tree's.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...units import count, some
from ..correctness.closeness import gap, typical_size
from . import recipes
from .exchange import is_tensor_entry
from .handover import Handover, LoadResult
from .origins import Origin, Origins, find_origins
from .recipes import Cause, Mismatch
from .runs import Runs
from .summary import summarise
from .weights import checkpoint, in_order_of_use, is_plain, named_weights, shapes_of, tied_keys

# How far each element of a tensor that is computed, not drawn, may differ. A choice: four roundings
# leave room for another form of a short formula.
_LEAST_ROUNDING = 4 * torch.finfo(torch.float32).eps
_NO_LOAD = "the base's checkpoint no longer loads"


@dataclass
class Match:
    """How this tree's weights and inputs differ from the base's."""

    has_other_draws: bool = False  # whether any was drawn in another order
    has_other_rounding: bool = False  # whether any that is computed rounds otherwise
    mismatches: list[Mismatch] = field(default_factory=list)  # those that really differ
    breaches: list[str] = field(default_factory=list)  # why the base's checkpoint doesn't load


def match_with_base(runs: Runs, origins: Origins | None, handover: Handover) -> Match:
    """Compares the two sides' origins, and fills in the handover's `renames` and `kept`.

    There are no origins if both sides are known to have the same weights and inputs.
    """
    base_origins = handover.base.origins
    if not origins or not base_origins:
        return Match()
    rebuild = functools.cache(lambda: find_origins(runs.factory, runs.case))
    matcher = _Matcher(runs, handover, old=base_origins, new=origins, rebuild=rebuild)
    matcher.rename_unsaved_weights()
    matcher.match_weights()
    matcher.match_inputs()
    return matcher.found


@dataclass
class _Matcher:
    runs: Runs
    handover: Handover
    old: Origins
    new: Origins
    rebuild: Callable[[], Origins]  # finds this tree's origins again, to see what no seed fixes
    found: Match = field(default_factory=Match)

    def rename_unsaved_weights(self) -> None:
        """Pairs weights outside the checkpoint that went with new ones, in their order of use."""
        old, new = self.old.weights, self.new.weights
        gone = [name for name in self.handover.base.weights.unsaved if name not in new]
        if not gone:
            return
        copy = self.runs.copies.reference(as_built=True)
        unsaved = named_weights(copy.model).keys() - checkpoint(copy.model).keys()
        added = [
            name
            for name, origin in new.items()
            if name in unsaved and name not in old and (origin.is_random or origin.is_parameter)
        ]
        added = in_order_of_use(copy, self.runs.case, added)
        self.handover.renames |= _pair_by_shape(
            {name: old[name].usual.form for name in gone},
            {name: new[name].usual.form for name in added},
        )

    def match_weights(self) -> None:
        model = self.runs.copies.reference(as_built=True).model
        renames = self.handover.renames
        old = {renames.get(name, name): origin for name, origin in self.old.weights.items()}
        values = named_weights(model)
        for name, origin in self.new.weights.items():
            if name in old and name in values:
                self._match_weight(name, old[name], origin, values[name])
        if isinstance(model, nn.Module):
            self._match_by_loading(model)
        # A change to which weights are tied is reported as a breach of the contract instead.
        tied = {
            key for keys in (*self.handover.base.weights.ties, *tied_keys(model)) for key in keys
        }
        untied = {name: origin for name, origin in self.new.weights.items() if name not in tied}
        self.found.mismatches += recipes.copy_mismatches(old, untied, Cause.INITIALISATION)

    def match_inputs(self) -> None:
        self.found.mismatches += recipes.input_mismatches(self.old, self.new, self.rebuild)
        for old, new in zip(self.old.samples, self.new.samples, strict=False):
            for path in old.keys() & new.keys():
                if old[path].usual.checksum == new[path].usual.checksum:
                    continue
                if new[path].is_random:
                    self.found.has_other_draws = True
                else:
                    self.found.has_other_rounding = True

    def _match_weight(self, name: str, old: Origin, new: Origin, value: Any) -> None:
        if old.usual.checksum == new.usual.checksum:
            return
        if recipes.is_other_draw(old, new, lambda: self.rebuild().weights.get(name)):
            self.found.has_other_draws = True
            return
        is_random = old.is_random or new.is_random
        if not is_random and self._differs_by_rounding(name, value):
            self.found.has_other_rounding = True
            return
        self.handover.kept.add(name)
        # A computed table is judged by its effect on the outputs, and a new shape by the contract.
        is_table = not new.is_parameter and not is_random
        is_reshaped = old.usual.form != new.usual.form and name in self.handover.base.weights.shapes
        if not is_table and not is_reshaped:
            self.found.mismatches.append(recipes.weight_mismatch(name, old, new))

    def _differs_by_rounding(self, name: str, value: Any) -> bool:
        old_name = next((old for old, new in self.handover.renames.items() if new == name), name)
        entry = self.handover.base.weights.as_built.get(old_name, {})
        if not is_tensor_entry(entry) or not is_plain(value):
            return False
        old = self.handover.reader.read(entry)
        new = value.detach().cpu()
        if new.shape != old.shape or not new.is_floating_point() or not old.is_floating_point():
            return False
        tolerance = max(_LEAST_ROUNDING, torch.finfo(new.dtype).eps, torch.finfo(old.dtype).eps)
        if not torch.equal(new.isfinite(), old.isfinite()):
            return False
        return gap(new, old, typical_size(old)).worst <= tolerance

    def _match_by_loading(self, model: nn.Module) -> None:
        """Loads the base's checkpoint, to find keys that were renamed or that a hook migrates."""
        old_shapes = self.handover.base.weights.shapes
        new_shapes = shapes_of(checkpoint(model))
        loading = self.handover.try_loading(model, self.handover.base.weights.as_built)
        if loading.error:
            reason = _describe_reshaped(old_shapes, new_shapes) or loading.error
            self.found.breaches.append(f"{_NO_LOAD}: {reason}")
        renames = _pair_by_shape(
            {key: old_shapes[key] for key in loading.unexpected},
            {key: new_shapes.get(key) for key in loading.missing},
        )
        self.handover.renames |= renames
        self.found.breaches += _describe_other_keys(loading, renames)
        for old_key, key in renames.items():
            if old_key in self.old.weights and key in self.new.weights:
                value = checkpoint(model)[key]
                self._match_weight(key, self.old.weights[old_key], self.new.weights[key], value)
        if loading.error:
            return
        for key, value in checkpoint(model).items():
            is_migrated = key not in old_shapes and key not in loading.missing
            if is_migrated and key in self.new.weights:
                self._match_migrated(key, self.new.weights[key], value)

    def _match_migrated(self, key: str, new: Origin, loaded_value: Any) -> None:
        """Compares a weight with what the model's hook made for it from the base's checkpoint."""
        old = summarise(loaded_value)
        if old.checksum == new.usual.checksum or old.is_near(new.recipe):
            return
        # A fused or split tensor has another recipe, so its distribution has to do.
        if new.is_random and old.is_drawn_like(new.usual):
            self.found.has_other_draws = True
        else:
            text = recipes.contrast(new.usual, old)
            self.found.mismatches.append(Mismatch(Cause.INITIALISATION, key, text, new.recipe))


def _pair_by_shape(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """Pairs each old name with the first free new one of its shape, preferring the same ending."""
    pairs: dict[str, str] = {}
    for old_name, shape in old.items():
        candidates = [name for name in new if new[name] == shape and name not in pairs.values()]
        same_ending = [name for name in candidates if _ending(name) == _ending(old_name)]
        if same_ending:
            pairs[old_name] = same_ending[0]
        elif candidates:
            pairs[old_name] = candidates[0]
    return pairs


def _ending(name: str) -> str:
    """Returns the last part of a dotted name, such as `bias`."""
    return name.rpartition(".")[2]


def _describe_reshaped(old: dict[str, tuple[int, ...]], new: dict[str, tuple[int, ...]]) -> str:
    reshaped = [key for key in old if key in new and new[key] != old[key]]
    if not reshaped:
        return ""
    return f"{some(reshaped)} changed shape, from {old[reshaped[0]]} to {new[reshaped[0]]}"


def _describe_other_keys(loading: LoadResult, renames: dict[str, str]) -> Iterator[str]:
    """Yields a sentence each for the keys that were renamed, added and removed."""
    if renames:
        old, new = next(iter(renames.items()))
        sentence = f"{_NO_LOAD}: `{old}` was renamed to `{new}`"
        if len(renames) > 1:
            sentence += f", and {count(len(renames) - 1, 'more key')} likewise"
        yield sentence
    if added := [key for key in loading.missing if key not in renames.values()]:
        yield f"{_NO_LOAD}: it lacks the new {some(added)}"
    if removed := [key for key in loading.unexpected if key not in renames]:
        yield f"{_NO_LOAD}: the model no longer has {some(removed)}"
