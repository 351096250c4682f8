"""The *original*: the model that a factory built first, from which its copies are derived.

A copy may still reach the original's tensors and modules, through a global or a cached factory, and
change them as it runs. So the original notes their first values, and can put them back.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from .digests import checksum
from .state import State, find_state, storage_of


class _ModuleSettings(NamedTuple):
    module: nn.Module
    attributes: dict[str, bool | float]  # such as `training` and a dropout rate


@dataclass(frozen=True, eq=False)
class Original:
    model: Callable[..., Any]
    state: State
    shared_weights: dict[str, torch.Tensor]  # by path: those whose memory the copies use too
    shared_checksums: list[str]  # of those weights, before anything ran
    first_settings: list[_ModuleSettings]
    first_values: dict[int, torch.Tensor]  # each tensor's `.data`, by the tensor's id

    @classmethod
    def capture(
        cls, model: Callable[..., Any], state: State, shared_paths: list[str]
    ) -> "Original":
        """Notes the present values of a model, which has not run yet."""
        shared_weights = {path: state.tensors[path] for path in shared_paths}
        return cls(
            model=model,
            state=state,
            shared_weights=shared_weights,
            shared_checksums=[checksum(weight) for weight in shared_weights.values()],
            first_settings=[_settings_of(module) for module in state.modules.values()],
            first_values={
                id(tensor): tensor.data for tensor in state.tensors.values() if storage_of(tensor)
            },
        )

    def were_weights_written(self) -> bool:
        checksums = [checksum(weight) for weight in self.shared_weights.values()]
        return checksums != self.shared_checksums

    def restore(self) -> None:
        """Gives the tensors their first values back, and the modules their mode and dropout."""
        for module, attributes in self.first_settings:
            vars(module).update(attributes)
        for tensor in self.state.tensors.values():
            if id(tensor) in self.first_values:
                tensor.grad = None
                tensor.data = self.first_values[id(tensor)]

    def deep_copy(self, *, share_weights: bool) -> Callable[..., Any] | None:
        """Returns a deep copy of the model, or None if that would not be complete and separate."""
        if any(tensor._backward_hooks for tensor in self.state.tensors.values()):
            return None  # `deepcopy` drops a tensor's hooks
        # What is in the memo, `deepcopy` takes from there instead of copying it.
        memo: dict[int, Any] = {}
        if share_weights:
            for weight in self.shared_weights.values():
                alias = nn.Parameter(weight.data, weight.requires_grad)
                vars(alias).update(vars(weight))
                memo[id(weight)] = alias
        with suppress(Exception):
            model = copy.deepcopy(self.model, memo)
            if not self._is_reachable_from(model):
                return model
        return None

    def is_equalled_by(self, model: object) -> bool:
        """Tells whether another build has equal tensors, in modules of its own."""
        if model is self.model:
            return False
        other = find_state(model)
        module_ids = {id(module) for module in self.state.modules.values()}
        if any(id(module) in module_ids for module in other.modules.values()):
            return False
        if list(other.tensors) != list(self.state.tensors):
            return False
        return all(
            storage_of(tensor) is None or torch.equal(tensor, self.state.tensors[path])
            for path, tensor in other.tensors.items()
        )

    def separate_memory(self, model: object, *, share_weights: bool) -> None:
        """Gives another build's tensors new memory, wherever they use the original's.

        With `share_weights`, the shared weights are pointed at the original's memory instead.
        """
        addresses = {data.untyped_storage().data_ptr() for data in self.first_values.values()}
        memo: dict[Any, Any] = {}  # one for all, so that views of one storage stay so
        for path, tensor in find_state(model).tensors.items():
            if share_weights and path in self.shared_weights:
                tensor.data = self.shared_weights[path].data
                continue
            storage = storage_of(tensor)
            if storage and storage.data_ptr() in addresses:
                tensor.data = copy.deepcopy(tensor.data, memo)

    def _is_reachable_from(self, model: object) -> bool:
        """Tells whether a closure or a global leads from a deep copy back to the original."""
        reached = find_state(model)
        if isinstance(self.model, nn.Module):
            # Only submodules count. A library's activation may be a global module, which another
            # call of the factory would share too.
            own_modules = list(self.model.modules())
        else:
            own_modules = list(self.state.modules.values())
        own_ids = {id(part) for part in (*self.state.tensors.values(), *own_modules)}
        reached_ids = {id(part) for part in (*reached.tensors.values(), *reached.modules.values())}
        return not own_ids.isdisjoint(reached_ids)


def _settings_of(module: nn.Module) -> _ModuleSettings:
    attributes = {
        name: value for name, value in vars(module).items() if isinstance(value, bool | float)
    }
    return _ModuleSettings(module, attributes)
