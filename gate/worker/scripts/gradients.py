"""Remembers the tensors whose gradients a backward pass may fill, and names them.

They are the parameters of the modules that the recorded calls were given, and those calls' inputs.
"""

import weakref
from collections.abc import Iterable

import torch
from torch import nn

from .values import parameters_in


class Gradients:
    def __init__(self) -> None:
        self._tensors: weakref.WeakValueDictionary[str, torch.Tensor]
        self._tensors = weakref.WeakValueDictionary()
        self._known: weakref.WeakValueDictionary[int, torch.Tensor]  # the same, by their ids
        self._known = weakref.WeakValueDictionary()
        self._owners = 0  # modules and inputs are numbered in the order of first sight

    def note(self, arguments: Iterable[object], inputs: Iterable[torch.Tensor]) -> None:
        """Frozen parameters count too, so that it shows when one is no longer trained."""
        for module in arguments:
            if isinstance(module, nn.Module):
                self._add("module", parameters_in(module))
        for tensor in inputs:
            if tensor.requires_grad and tensor.is_leaf:
                self._add("input", {"": tensor})

    def current(self) -> dict[str, torch.Tensor | None]:
        return {name: tensor.grad for name, tensor in self._tensors.items() if tensor.is_leaf}

    def _add(self, kind: str, tensors: dict[str, torch.Tensor]) -> None:
        if any(id(tensor) not in self._known for tensor in tensors.values()):
            self._owners += 1
            for path, tensor in tensors.items():
                self._known[id(tensor)] = self._tensors[f"{kind} {self._owners}{path}"] = tensor
