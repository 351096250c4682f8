"""Gives copies of this tree's model the base's weights and inputs.

Both sides then compute on the same values, in whatever order their factories drew them.
`matching.py` decides which weights are handed over, and under which names.
"""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import nn

from ..model.copies import Copy, Model
from ..model.placement import cast, move
from ..model.samples import Sample
from ..process.failures import headline
from .exchange import Entry, Parts, Reader
from .manifest import Manifest
from .weights import checkpoint, is_plain, named_inputs, named_weights, shape_of, tensors_of


class LoadResult(NamedTuple):
    missing: list[str]  # the keys that only this tree's model has
    unexpected: list[str]  # the keys that only the base's checkpoint has
    error: str = ""


@dataclass
class Handover:
    reader: Reader
    base: Manifest
    # Whether to write each weight as it is read, so that no large checkpoint is held as a whole.
    in_place: bool
    renames: dict[str, str] = field(default_factory=dict)  # from the base's names to this tree's
    kept: set[str] = field(default_factory=set)  # the weights that stay this tree's own
    input_error: str = ""  # what the model raised on the base's inputs. It then keeps its own

    @property
    def takes_inputs(self) -> bool:
        return not self.input_error

    def adopt(self, copy: Copy) -> Copy:
        """Writes the base's weights into the copy, and returns it with the base's samples."""
        entries = self.base.weights.as_built | self.base.weights.filled
        if entries and isinstance(copy.model, nn.Module):
            self._load_checkpoint(copy.model, entries)
        if self.base.weights.unsaved:
            self._overwrite_unsaved(copy.model, entries)
        # The base has no origins if both sides are known to have the same inputs.
        if not self.base.origins or not self.takes_inputs:
            return copy
        return replace(copy, samples=self._base_samples(copy))

    def try_loading(self, model: nn.Module, entries: Mapping[str, Entry]) -> LoadResult:
        """Loads the base's checkpoint as a user would, so that the model's hooks can migrate it."""
        try:
            state = self._state_dict(model, entries, only_what_fits=False)
            result = model.load_state_dict(state, strict=False)
        except Exception as error:
            own_keys, base_keys = checkpoint(model), self.base.weights.shapes
            return LoadResult(
                missing=[key for key in own_keys if key not in base_keys],
                unexpected=[key for key in base_keys if key not in own_keys],
                error=headline(error),
            )
        return LoadResult(result.missing_keys, result.unexpected_keys)

    def _load_checkpoint(self, model: nn.Module, entries: Mapping[str, Entry]) -> None:
        result = self.try_loading(model, entries)
        if result.missing or result.unexpected or result.error:
            state = self._state_dict(model, entries, only_what_fits=True)
            model.load_state_dict(state, strict=False)

    def _state_dict(
        self, model: nn.Module, entries: Mapping[str, Entry], *, only_what_fits: bool
    ) -> dict[str, Any]:
        """Reads the base's checkpoint, with the model's own values for those not handed over.

        With `only_what_fits`, keys are renamed, and those that the model can't take are left out.
        """
        own = checkpoint(model)
        state = OrderedDict[str, Any]()
        vars(state)["_metadata"] = self.base.weights.metadata
        for key, shape in self.base.weights.shapes.items():
            name = self.renames.get(key, key) if only_what_fits else key
            fits = name in own and shape_of(own[name]) == shape
            if only_what_fits and not fits:
                continue
            if key not in entries or (name in self.kept and fits):
                if name in own:
                    state[name] = own[name]
                continue
            value = self.reader.read(entries[key])
            if fits and (isinstance(value, Parts) or (self.in_place and is_plain(own[name]))):
                _overwrite(own[name], value)
                state[name] = own[name].detach()
            else:
                state[name] = value
        return state

    def _overwrite_unsaved(self, model: Model, entries: Mapping[str, Entry]) -> None:
        """Hands over the weights that are outside the checkpoint."""
        own = named_weights(model)
        for base_name in self.base.weights.unsaved:
            name = self.renames.get(base_name, base_name)
            if name in own and name not in self.kept:
                _overwrite(own[name], self.reader.read(entries[base_name]))

    def _base_samples(self, copy: Copy) -> list[Sample]:
        own_inputs = named_inputs(copy.samples)
        if self.base.samples is None:
            # They hold objects that can't be written, so only their tensors are replaced.
            for name, tensor in own_inputs.items():
                entry = self.base.inputs.get(name)
                if entry and list(tensor.shape) == entry["shape"]:
                    tensor.data = torch.empty_like(tensor).copy_(self.reader.read(entry))
            return copy.samples
        samples = [Sample(*self.reader.read(entry)) for entry in self.base.samples]
        _cast_like(named_inputs(samples), own_inputs)
        move(samples, copy.hardware.device)
        return samples


def _overwrite(weight: Any, value: Any) -> None:
    for own, given in zip(tensors_of(weight), tensors_of(value), strict=False):
        if own.shape == given.shape:
            own.detach().copy_(given)


def _cast_like(inputs: dict[str, torch.Tensor], own_inputs: dict[str, torch.Tensor]) -> None:
    """Gives float inputs the dtypes of the copy's own, which are wider in a float64 run."""
    dtypes = {name: own.dtype for name, own in own_inputs.items() if own.is_floating_point()}
    if not dtypes:
        return
    first_dtype = next(iter(dtypes.values()))
    for name, tensor in inputs.items():
        if tensor.is_floating_point():
            cast(tensor, dtypes.get(name, first_dtype))
