"""Finds a model's weights, inputs and settings by name.

Its *checkpoint* is its `state_dict`. Its *weights* are those, and every other tensor that it can
reach. A model may be any callable, and only a module has a checkpoint.
"""

import inspect
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...catalog.workloads import GENERATION
from ...records import ModelCase
from ..model.copies import Copy, Model
from ..model.leaves import is_wrapper, leaves, tensors_in
from ..model.samples import Sample, copy_samples
from ..model.state import find_state, storage_of
from ..workloads import workload

# The settings in transformers' `GenerationConfig` that don't decide which tokens are generated.
_NO_EFFECT_ON_TOKENS = (
    "transformers_version",
    "use_cache",
    "cache_implementation",
    "compile_config",
)


def checkpoint(model: Model) -> dict[str, Any]:
    """Returns the model's `state_dict`, with its very tensors rather than detached ones."""
    return model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else {}


def shapes_of(state: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {key: shape_of(value) for key, value in state.items()}


def shape_of(value: object) -> tuple[int, ...]:
    """Returns the shape of a checkpoint's value, which is empty if that is no tensor."""
    return tuple(getattr(value, "shape", ()))


def parent_path(name: str) -> str:
    """Returns the path of the module that holds a tensor or submodule. The model's own is ""."""
    return name.rpartition(".")[0]


def named_weights(model: Model) -> dict[str, Any]:
    """Returns the checkpoint's values by key, and the model's other tensors by path."""
    saved = checkpoint(model)
    saved_ids = {id(value) for value in saved.values()}
    others = {
        path: tensor
        for path, tensor in find_state(model).tensors.items()
        if id(tensor) not in saved_ids and (storage_of(tensor) or is_wrapper(tensor))
    }
    return others | saved


def named_tensors(model: Model) -> dict[str, torch.Tensor]:
    """Returns those of the model's weights that are plain tensors."""
    return {name: value for name, value in named_weights(model).items() if is_plain(value)}


def is_plain(value: object) -> bool:
    """Tells whether the value is a tensor that has memory of its own and isn't quantised."""
    return isinstance(value, torch.Tensor) and bool(storage_of(value)) and not value.is_quantized


def tensors_of(weight: object) -> list[torch.Tensor]:
    """Returns the tensors that hold a weight's values: itself, or a quantised weight's parts."""
    if isinstance(weight, torch.Tensor) and not is_wrapper(weight):
        if weight.is_meta or nn.parameter.is_lazy(weight):
            return []
        return [weight]
    return [
        leaf
        for _, leaf in leaves(weight, "", is_thorough=True)
        if isinstance(leaf, torch.Tensor) and not is_wrapper(leaf)
    ]


def tied_keys(model: Model) -> list[list[str]]:
    """Returns each group of the checkpoint's keys that are one tensor."""
    groups: dict[object, list[str]] = {}
    for key, tensor in checkpoint(model).items():
        if isinstance(tensor, torch.Tensor) and storage_of(tensor) and tensor.numel():
            groups.setdefault((tensor.data_ptr(), tensor.numel()), []).append(key)
    return [keys for keys in groups.values() if len(keys) > 1]


def named_inputs(samples: list[Sample]) -> dict[str, torch.Tensor]:
    """Returns the tensors of all the samples, under names such as `sample 1 args[0]`."""
    inputs = {}
    for number, sample in enumerate(samples, start=1):
        for path, tensor in tensors_in(sample.by_name).items():
            inputs[f"sample {number} {path}"] = tensor
    return inputs


def input_leaves(model: Model, sample: Sample) -> dict[str, Any]:
    """Returns all that one call is given. An argument has the same path by position or by name."""
    positional = positional_names(model)
    [own_sample] = copy_samples([sample])  # a thorough walk uses up iterators
    found: dict[str, Any] = {}
    for name, value in own_sample.by_name.items():
        path = f"args[{positional.index(name)}]" if name in positional else name
        found.update(leaves(value, path, is_thorough=True))
    return found


def positional_names(model: Model) -> list[str]:
    """Returns the names of the model's arguments that can be passed by position."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    except (ValueError, TypeError):  # a built-in has no signature
        return []
    return [
        parameter.name
        for parameter in signature.parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]


def generation_settings(model: Model, case: ModelCase) -> dict[str, str]:
    """Returns a transformers model's settings that choose tokens and aren't the defaults."""
    if case.mode != GENERATION:
        return {}
    config = getattr(model, "generation_config", None)
    if not hasattr(config, "to_diff_dict") or not config:
        return {}
    return {
        name: repr(value)
        for name, value in config.to_diff_dict().items()
        if not name.startswith(("_", "output_")) and name not in _NO_EFFECT_ON_TOKENS
    }


def in_order_of_use(copy: Copy, case: ModelCase, names: list[str]) -> list[str]:
    """Sorts weights by when a call first reads them, which no renaming changes.

    It calls the model, so `copy` is no longer fresh afterwards.
    """
    weights = named_weights(copy.model)
    side = workload(copy, case)
    watcher = _FirstUses()
    with suppress(Exception), side.context(), watcher:
        side.call(copy.samples[0])
    never = len(watcher.order)

    def first_use(name: str) -> int:
        uses = [watcher.order.get(address, never) for address in _addresses(weights[name])]
        return min(uses, default=never)

    return sorted(names, key=first_use)


class _FirstUses(TorchDispatchMode):
    """Numbers storages in the order in which operators first take them."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.order: dict[int, int] = {}  # by the address of a storage

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        for value in tree_leaves((args, kwargs)):
            for address in _addresses(value):
                self.order.setdefault(address, len(self.order))
        return op(*args, **(kwargs or {}))


def _addresses(weight: object) -> list[int]:
    storages = [storage_of(tensor) for tensor in tensors_of(weight)]
    return [storage.data_ptr() for storage in storages if storage]
