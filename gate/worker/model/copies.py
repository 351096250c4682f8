"""Copies of a model that start equal and share no state.

Calling the factory again is the only way to separate what closures hold, so that comes first.
A factory that caches its model, or has randomness that we can't seed, gets a deep copy instead.
Tensors that are shared even then, such as globals, are put back to their first values.
"""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...catalog.workloads import TRAINING
from ...records import Case, DType, Status
from ..devices import Hardware, open_base
from ..process.failures import CaseFailed, headline
from .placement import cast, move
from .randomness import disable_dropout, seed_all
from .sample_files import load_samples
from .samples import Sample, copy_samples, parse_samples
from .state import State, find_state, storage_of

Model = Callable[..., Any]


@dataclass(frozen=True)
class Copy:
    model: Model
    samples: list[Sample]
    had_dropout: bool
    hardware: Hardware


class Copies:
    def __init__(self, factory: Callable[..., Any], case: Case, hardware: Hardware) -> None:
        self._factory = factory
        self._hardware, self._base_hardware = hardware, open_base(hardware)
        self._case = case
        self._original, samples = self._build()  # never run beside a copy
        recorded = [sample for file in case.samples for sample in load_samples(Path(file))]
        self._samples = recorded or copy_samples(parse_samples(samples))
        self._state = find_state(self._original)
        self._first_settings = [
            (module, {k: v for k, v in vars(module).items() if isinstance(v, bool | float)})
            for module in self._state.modules.values()
        ]
        self._first_values = {
            id(tensor): tensor.data for tensor in self._state.tensors.values() if storage_of(tensor)
        }

    def reference(self, precision: torch.dtype | None = None) -> Copy:
        """A new copy. With `precision`, the case's very values are held in that wider type."""
        return self._prepare(self._separate_model(), self._base_hardware, precision)

    def candidate(self) -> Copy:
        is_elsewhere = self._hardware.device != self._base_hardware.device
        shared = self._first_values if is_elsewhere else ()
        return self._prepare(self._separate_model(), self._hardware, shared=shared)

    def only(self) -> Copy:
        """The factory's own model, for a process that needs no other."""
        return self._prepare(self._original, self._hardware)

    def _prepare(
        self,
        model: Model,
        hardware: Hardware,
        precision: torch.dtype | None = None,
        shared: Collection[int] = (),
    ) -> Copy:
        samples = copy_samples(self._samples)
        dtype = None if self._case.dtype is DType.DEFAULT else getattr(torch, self._case.dtype)
        for target in filter(None, (dtype, precision)):
            cast(model, target)
            cast(samples, target)
        move(model, hardware.device, shared)
        move(samples, hardware.device)
        hardware.wait()
        training = self._case.mode == TRAINING
        modules = list(find_state(model).modules.values())
        for module in [model] if isinstance(model, nn.Module) else _outermost(modules):
            with suppress(NotImplementedError):  # an exported module's mode is fixed
                module.train(training)
        return Copy(model, samples, training and disable_dropout(modules), hardware)

    def _build(self) -> tuple[Model, object]:
        seed_all()
        result = self._factory(**copy.deepcopy(self._case.params))
        self._hardware.configure()
        if self._case.samples and callable(result):
            return result, None
        if not isinstance(result, tuple | list) or len(result) != 2 or not callable(result[0]):
            cause = f"the factory returned a {type(result).__name__}. Return `(model, samples)`"
            raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{cause}, with a callable model")
        return result[0], result[1]

    def restore(self) -> None:
        """Gives shared tensors their first values back, and modules their mode and dropout."""
        for module, settings in self._first_settings:
            vars(module).update(settings)
        for tensor in self._state.tensors.values():
            if id(tensor) in self._first_values:
                tensor.grad, tensor.data = None, self._first_values[id(tensor)]

    def _separate_model(self) -> Model:
        self.restore()
        model, _ = self._build()
        if model is self._original or not _are_twins(find_state(model), self._state):
            try:
                model = copy.deepcopy(self._original)
            except Exception as error:
                raise CaseFailed(
                    Status.MODEL_FAIL_TO_LOAD,
                    f"the factory gives no second, equal model, and copying failed with "
                    f"{headline(error)}. Build the model anew, from seeded values, in each call",
                ) from error
        original_memory = {
            data.untyped_storage().data_ptr() for data in self._first_values.values()
        }
        memo: dict[Any, Any] = {}
        for tensor in find_state(model).tensors.values():
            if (storage := storage_of(tensor)) and storage.data_ptr() in original_memory:
                tensor.data = copy.deepcopy(tensor.data, memo)
        return model


def _are_twins(one: State, other: State) -> bool:
    """Equal, but not made of the same modules."""
    if set(map(id, one.modules.values())) & set(map(id, other.modules.values())):
        return False
    return list(one.tensors) == list(other.tensors) and all(
        storage_of(tensor) is None or torch.equal(tensor, other.tensors[path])
        for path, tensor in one.tensors.items()
    )


def _outermost(modules: list[nn.Module]) -> list[nn.Module]:
    children = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in children]
