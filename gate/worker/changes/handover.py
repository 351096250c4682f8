"""Gives this tree's model the base's weights and inputs, and says what of them doesn't fit."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from ...units import count, some
from ..correctness.closeness import gap, typical_size
from ..model.copies import Copy
from ..model.placement import cast, move
from ..model.samples import Sample
from ..process.failures import headline
from . import recipes
from .exchange import Entry, Parts, Reader
from .origins import Origin, Origins, find_origins, summarise
from .recipes import Cause, Mismatch
from .record import Manifest
from .runs import Runs
from .weights import (
    checkpoint,
    in_order_of_use,
    is_plain,
    named_inputs,
    named_weights,
    tensors_of,
    ties,
)

# By which a tensor that is worked out, not drawn, may differ in each element.
_ROUNDINGS = 4 * torch.finfo(torch.float32).eps
_NO_LOAD = "the base's checkpoint no longer loads"


@dataclass
class Handover:
    """Call `fit` first, and then call it on each copy."""

    reader: Reader
    base: Manifest
    in_place: bool  # for a large model, whose checkpoint must not be held beside it
    refusal: str = ""  # the error that the base's inputs raise
    has_other_draws: bool = False
    has_other_rounding: bool = False  # of weights or inputs that are worked out
    renames: dict[str, str] = field(default_factory=dict)  # this tree's name for each of the base's
    kept: set[str] = field(default_factory=set)  # the weights that stay this tree's own
    mismatches: list[Mismatch] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)

    @property
    def takes_inputs(self) -> bool:
        return not self.refusal

    def fit(self, runs: Runs, own: Origins | None) -> None:
        """Finds out which weights and inputs are the base's in all but the order of draws."""
        if not (own and (old := self.base.origins)):
            return
        again = functools.cache(lambda: find_origins(runs.factory, runs.case))
        self._match_unsaved(runs, own)
        model = runs.copies.reference(as_built=True).model
        before = {self.renames.get(name, name): origin for name, origin in old.weights.items()}
        values = named_weights(model)
        for name in (name for name in own.weights if name in before and name in values):
            self._judge(name, before[name], own.weights[name], values[name], again)
        if isinstance(model, nn.Module):
            self._judge_other_keys(model, old, own, again)
        tied = {key for group in (*self.base.weights.ties, *ties(model)) for key in group}
        untied = {name: origin for name, origin in own.weights.items() if name not in tied}
        self.mismatches += recipes.copies_mismatches(before, untied, Cause.INITIALISATION)
        self.mismatches += recipes.input_mismatches(old, own, again)
        for was, has in zip(old.samples, own.samples, strict=False):
            for path in was.keys() & has.keys():
                if was[path].usual.checksum != has[path].usual.checksum:
                    self.has_other_draws |= has[path].is_random
                    self.has_other_rounding |= not has[path].is_random

    def __call__(self, copy: Copy) -> Copy:
        entries = self.base.weights.as_built | self.base.weights.filled
        if entries and isinstance(copy.model, nn.Module):
            self._load(copy.model, entries)
        values = named_weights(copy.model) if self.base.weights.unsaved else {}
        for old_name in self.base.weights.unsaved:
            name = self.renames.get(old_name, old_name)
            if name in values and name not in self.kept:
                _overwrite(values[name], self.reader.value(entries[old_name]))
        if not self.base.origins or not self.takes_inputs:
            return copy
        return replace(copy, samples=self._samples(copy))

    def _judge(
        self, name: str, old: Origin, new: Origin, value: Any, again: Callable[[], Origins]
    ) -> None:
        if old.usual.checksum == new.usual.checksum:
            return
        if recipes.is_other_draw(
            old, new, lambda: recipes.is_unseeded(new, again().weights.get(name))
        ):
            self.has_other_draws = True
        elif not old.is_random and not new.is_random and self._differs_by_rounding(name, value):
            self.has_other_rounding = True
        else:
            self.kept.add(name)
            # A table that differs is judged by what it does, and a new shape by the contract.
            is_weight = new.is_parameter or old.is_random or new.is_random
            if is_weight and (
                old.usual.form == new.usual.form or name not in self.base.weights.keys
            ):
                self.mismatches.append(recipes.weight_mismatch(name, old, new))

    def _differs_by_rounding(self, name: str, value: Any) -> bool:
        old_name = next((old for old, new in self.renames.items() if new == name), name)
        if "offset" not in (entry := self.base.weights.as_built.get(old_name, {})) or not is_plain(
            value
        ):
            return False
        before, now = self.reader.value(entry), value.detach().cpu()
        if now.shape != before.shape or not (
            now.is_floating_point() and before.is_floating_point()
        ):
            return False
        rounding = max(_ROUNDINGS, *(torch.finfo(tensor.dtype).eps for tensor in (now, before)))
        is_finite_alike = torch.equal(now.isfinite(), before.isfinite())
        return is_finite_alike and gap(now, before, typical_size(before)).worst <= rounding

    def _match_unsaved(self, runs: Runs, own: Origins) -> None:
        """Weights outside the checkpoint that were renamed are matched in the order of use."""
        assert self.base.origins
        old = self.base.origins.weights
        if not (gone := [name for name in self.base.weights.unsaved if name not in own.weights]):
            return
        copy = runs.copies.reference(as_built=True)
        unsaved = named_weights(copy.model).keys() - checkpoint(copy.model).keys()
        new = [
            name
            for name, origin in own.weights.items()
            if name in unsaved and name not in old and (origin.is_random or origin.is_parameter)
        ]
        self.renames |= _pair(
            {name: old[name].usual.form for name in gone},
            {name: own.weights[name].usual.form for name in in_order_of_use(copy, runs.case, new)},
        )

    def _judge_other_keys(
        self, model: nn.Module, old: Origins, own: Origins, again: Callable[[], Origins]
    ) -> None:
        """Those that were renamed, or that the model's own hook makes from the base's."""
        keys, entries = self.base.weights.keys, self.base.weights.as_built
        shapes = {k: tuple(getattr(v, "shape", ())) for k, v in checkpoint(model).items()}
        missing, unexpected, error = self._try_loading(model, entries)
        if error:
            resized = [key for key in keys if shapes.get(key, keys[key]) != keys[key]]
            if resized:
                sizes = f"from {keys[resized[0]]} to {shapes[resized[0]]}"
                error = f"{some(resized)} changed shape, {sizes}"
            self.breaches.append(f"{_NO_LOAD}: {error}")
        renames = _pair({key: keys[key] for key in unexpected}, {k: shapes.get(k) for k in missing})
        self.renames |= renames
        self.breaches += _misfits(missing, unexpected, renames)
        for old_key, key in renames.items():
            if old_key in old.weights and key in own.weights:
                self._judge(
                    key, old.weights[old_key], own.weights[key], checkpoint(model)[key], again
                )
        for key, loaded in checkpoint(model).items() if not error else ():
            if key not in keys and key not in missing and key in own.weights:
                self._judge_migrated(key, own.weights[key], loaded)

    def _judge_migrated(self, key: str, new: Origin, loaded: Any) -> None:
        """Fused or split tensors have other recipes, so their distributions must do."""
        before = summarise(loaded)
        if before.checksum == new.usual.checksum or before.is_near(new.recipe):
            return
        if new.is_random and before.is_drawn_like(new.usual):
            self.has_other_draws = True
        else:
            text = recipes.contrast(new.usual, before)
            self.mismatches.append(Mismatch(Cause.INITIALISATION, key, text, new.recipe))

    def _try_loading(
        self, model: nn.Module, entries: Mapping[str, Entry]
    ) -> tuple[list[str], list[str], str]:
        """Through `load_state_dict`, so that the model's own hooks can migrate old keys.

        Returns the missing keys, the unexpected ones, and any error.
        """
        try:
            result = model.load_state_dict(self._state(model, entries, fitting=False), strict=False)
        except Exception as error:
            now, keys = checkpoint(model), self.base.weights.keys
            return (
                [k for k in now if k not in keys],
                [k for k in keys if k not in now],
                headline(error),
            )
        return result.missing_keys, result.unexpected_keys, ""

    def _load(self, model: nn.Module, entries: Mapping[str, Entry]) -> None:
        if any(self._try_loading(model, entries)):
            model.load_state_dict(self._state(model, entries, fitting=True), strict=False)

    def _state(self, model: nn.Module, entries: Mapping[str, Entry], fitting: bool) -> Any:
        """With `fitting`, it holds only what fits, and under this tree's keys."""
        now, state = checkpoint(model), OrderedDict[str, Any]()
        vars(state)["_metadata"] = self.base.weights.metadata
        for key, shape in self.base.weights.keys.items():
            name = self.renames.get(key, key) if fitting else key
            fits = name in now and tuple(getattr(now[name], "shape", ())) == shape
            if fitting and not fits:
                continue
            if key not in entries or (name in self.kept and fits):
                state.update({name: now[name]} if name in now else {})
                continue
            value = self.reader.value(entries[key])
            is_written = isinstance(value, Parts) or (self.in_place and is_plain(now.get(name)))
            if fits and is_written:
                _overwrite(now[name], value)
                state[name] = now[name].detach()
            else:
                state[name] = value
        return state

    def _samples(self, copy: Copy) -> list[Sample]:
        own = named_inputs(copy.samples)
        if self.base.samples is None:
            for name, tensor in own.items():
                if (entry := self.base.inputs.get(name)) and list(tensor.shape) == entry["shape"]:
                    tensor.data = torch.empty_like(tensor).copy_(self.reader.value(entry))
            return copy.samples
        samples = [Sample(*self.reader.value(entry)) for entry in self.base.samples]
        # In the dtypes that this copy's own have, which are wider in a precise run.
        dtypes = {name: tensor.dtype for name, tensor in own.items() if tensor.is_floating_point()}
        for name, tensor in named_inputs(samples).items():
            if tensor.is_floating_point() and dtypes:
                cast(tensor, dtypes.get(name, next(iter(dtypes.values()))))
        move(samples, copy.hardware.device)
        return samples


def _overwrite(weight: Any, value: Any) -> None:
    for own, given in zip(tensors_of(weight), tensors_of(value), strict=False):
        if own.shape == given.shape:
            own.detach().copy_(given)


def _pair(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """Each old name with the first new one of its shape, and if possible of its last word."""
    pairs: dict[str, str] = {}
    for name, shape in old.items():
        if alike := [n for n in new if new[n] == shape and n not in pairs.values()]:
            pairs[name] = max(alike, key=lambda n: n.rpartition(".")[2] == name.rpartition(".")[2])
    return pairs


def _misfits(
    missing: Sequence[str], unexpected: Sequence[str], renames: dict[str, str]
) -> Iterator[str]:
    if renames:
        old, new = next(iter(renames.items()))
        more = f", and {count(len(renames) - 1, 'more key')} likewise" if len(renames) > 1 else ""
        yield f"{_NO_LOAD}: `{old}` was renamed to `{new}`{more}"
    if new_keys := [key for key in missing if key not in renames.values()]:
        yield f"{_NO_LOAD}: it lacks the new {some(new_keys)}"
    if lost := [key for key in unexpected if key not in renames]:
        yield f"{_NO_LOAD}: the model no longer has {some(lost)}"
