"""Gives this tree's model the base's weights and inputs, and says what of them doesn't fit."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...units import count, some
from ..correctness.closeness import gap, typical_size
from ..model.copies import Copy
from ..model.digests import checksum
from ..model.placement import cast, move
from ..model.samples import Sample
from ..process.failures import headline
from .exchange import Reader
from .weights import checkpoint, named_inputs, named_tensors

_ROUNDINGS = 4  # by which a tensor that is worked out, not drawn, may differ


class Handover:
    """Call it on each copy. The first call finds out what fits."""

    def __init__(self, base: Reader, random: set[str], in_place: bool) -> None:
        """`in_place` is for a large model, whose checkpoint must not be held beside it."""
        self.takes_inputs = True
        self.has_other_draws = False
        self.edited: list[str] = []  # parameters that are the model's own, and that differ
        self.renames: dict[str, str] = {}  # this tree's key for each of the base's
        self.breaches: list[str] = []
        self.unchanged: set[str] = set()  # the names that hold the very values of the base's
        self._base, self._weights, self._in_place = base, base.manifest["weights"], in_place
        self._random = random | set(base.manifest["random"])
        self._kept: set[str] | None = None

    def __call__(self, copy: Copy) -> Copy:
        own = named_tensors(copy.model)
        is_first = self._kept is None
        if self._kept is None:
            self._kept = {
                name for name in own.keys() & self._weights.keys() if self._is_own(name, own[name])
            }
        if isinstance(copy.model, nn.Module):
            self._load(copy.model, is_first)
        self._set_unsaved(own, checkpoint(copy.model))
        if is_first:
            by_own_name = {
                self.renames.get(key, key): entry for key, entry in self._weights.items()
            }
            self.unchanged = {
                name
                for name, tensor in own.items()
                if not self._weights or self._holds(tensor, by_own_name.get(name))
            }
        return replace(copy, samples=self._samples(copy)) if self.takes_inputs else copy

    def _holds(self, tensor: torch.Tensor, entry: Any) -> bool:
        if not entry or list(tensor.shape) != entry["shape"]:
            return False
        is_cast = tensor.dtype is not vars(torch)[entry["dtype"]]
        return is_cast or bool(checksum(tensor) == entry["checksum"])

    def _is_own(self, name: str, tensor: torch.Tensor) -> bool:
        """A tensor that no seed moves, on either side, belongs to the model, like a mask."""
        entry = self._weights[name]
        if checksum(tensor) == entry["checksum"] or list(tensor.shape) != entry["shape"]:
            return False
        if name in self._random:
            self.has_other_draws = True
            return False
        theirs = self._base.value(entry)
        if tensor.is_floating_point() and theirs.is_floating_point():
            rounding = _ROUNDINGS * max(torch.finfo(t.dtype).eps for t in (tensor, theirs))
            if gap(tensor.detach().cpu(), theirs, typical_size(theirs)).worst <= rounding:
                return False
        self.edited += [name] * isinstance(tensor, nn.Parameter)
        return True

    def _load(self, model: nn.Module, is_first: bool) -> None:
        """Through `load_state_dict`, so that the model's own hooks can migrate old keys."""
        if not self._weights:
            return
        try:
            result = model.load_state_dict(self._state(model, fitting=False), strict=False)
            missing, unexpected = result.missing_keys, result.unexpected_keys
        except Exception as error:
            now, keys = checkpoint(model), self._base.manifest["keys"]
            resized = [
                k for k in keys if k in now and list(getattr(now[k], "shape", ())) != keys[k]
            ]
            cause = (
                f"{some(resized)} changed shape, from {tuple(keys[resized[0]])} to"
                f" {tuple(now[resized[0]].shape)}"
                if resized
                else headline(error)
            )
            self.breaches += [f"the base's checkpoint no longer loads: {cause}"] * is_first
            missing, unexpected = (
                [k for k in now if k not in keys],
                [k for k in keys if k not in now],
            )
        else:
            if not missing and not unexpected:
                return
        if is_first:
            self.renames = _pair(
                unexpected, missing, self._base.manifest["keys"], checkpoint(model)
            )
            self.breaches += _misfits(missing, unexpected, self.renames)
        model.load_state_dict(self._state(model, fitting=True), strict=False)

    def _state(self, model: nn.Module, fitting: bool) -> dict[str, Any]:
        now, state = checkpoint(model), OrderedDict[str, Any]()
        vars(state)["_metadata"] = self._base.manifest["metadata"]
        for key, shape in self._base.manifest["keys"].items():
            name = self.renames.get(key, key) if fitting else key
            fits = name in now and list(getattr(now[name], "shape", ())) == shape
            if key not in self._weights or key in (self._kept or ()):  # or no tensor of ours
                state |= {name: now[name]} if name in now else {}
            elif fits and self._in_place:
                state[name] = now[name].detach().copy_(self._base.value(self._weights[key]))
            elif fits or not fitting:
                state[name] = self._base.value(self._weights[key])
        return state

    def _set_unsaved(self, own: dict[str, torch.Tensor], saved: dict[str, Any]) -> None:
        """Random tensors in closures and attributes. One that was renamed is found by its shape."""
        theirs = [name for name in self._weights if name not in self._base.manifest["keys"]]
        ours = {name: t for name, t in own.items() if name not in saved and name in self._random}
        shapes = {name: self._weights[name]["shape"] for name in theirs}
        pairs = _pair(
            [n for n in theirs if n not in ours], [n for n in ours if n not in theirs], shapes, ours
        )
        self.renames |= pairs
        for name in theirs:
            if (tensor := ours.get(pairs.get(name, name))) is not None and list(
                tensor.shape
            ) == shapes[name]:
                tensor.detach().copy_(self._base.value(self._weights[name]))

    def _samples(self, copy: Copy) -> list[Sample]:
        own, theirs = named_inputs(copy.samples), self._base.manifest["inputs"]
        given = {name: self._base.value(entry) for name, entry in theirs.items()}
        fitting = [name for name in own if name in given and own[name].shape == given[name].shape]
        self.has_other_draws |= any(
            not torch.equal(own[n].cpu(), given[n].to(own[n].dtype)) for n in fitting
        )
        if "samples" not in self._base.manifest:
            for name in fitting:
                own[name].data = torch.empty_like(own[name]).copy_(given[name])
            return copy.samples
        samples = [Sample(*self._base.value(entry)) for entry in self._base.manifest["samples"]]
        # In the dtypes that this copy's own have, which are wider in a precise run.
        usual = next((t.dtype for t in own.values() if t.is_floating_point()), None)
        for name, tensor in named_inputs(samples).items():
            if tensor.is_floating_point() and usual:
                cast(
                    tensor,
                    own[name].dtype if name in own and own[name].is_floating_point() else usual,
                )
        move(samples, copy.hardware.device)
        return samples


def _pair(
    old: list[str], new: list[str], shapes: dict[str, Any], tensors: dict[str, Any]
) -> dict[str, str]:
    """Each old name with the first new one of its shape, and if possible of its last word."""
    pairs: dict[str, str] = {}
    for name in old:
        alike = [
            n
            for n in new
            if n not in pairs.values()
            and list(getattr(tensors.get(n), "shape", ())) == shapes.get(name)
        ]
        if alike:
            pairs[name] = max(alike, key=lambda n: n.rpartition(".")[2] == name.rpartition(".")[2])
    return pairs


def _misfits(missing: list[str], unexpected: list[str], renames: dict[str, str]) -> Iterator[str]:
    start = "the base's checkpoint no longer loads"
    if renames:
        old, new = next(iter(renames.items()))
        more = f", and {count(len(renames) - 1, 'more key')} likewise" * (len(renames) > 1)
        yield f"{start}: `{old}` was renamed to `{new}`{more}"
    if new_keys := [key for key in missing if key not in renames.values()]:
        yield f"{start}: it lacks the new {some(new_keys)}"
    if lost := [key for key in unexpected if key not in renames]:
        yield f"{start}: the model no longer has {some(lost)}"
