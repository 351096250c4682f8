"""Gives an optimizer the gradients that float64 would, to show that two runs only round otherwise.

Some kernels round far more than a perturbed weight shows, such as a batch norm in `channels_last`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..shadows import Shadows


class ExactGradients(Shadows):
    def __init__(self, on_dtype: Callable[[torch.dtype], None]) -> None:
        """`on_dtype` is told what each operator returns, since a shadow hides any cast."""
        super().__init__()
        self._on_dtype = on_dtype

    def begin_step(self) -> None:
        """Has the shadows start from the real values, which both runs share."""
        self._shadows.clear()

    def settle(self, values: object) -> None:
        """Overwrites each tensor among `values` with its shadow."""
        for tensor in tree_leaves(values):
            if isinstance(tensor, torch.Tensor) and (shadow := self._find(tensor)) is not None:
                with torch._C._DisableTorchDispatch():
                    tensor.data.copy_(shadow)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(op, "namespace", "") == "c10d":  # which sends only the real values
            self.settle(args)
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if isinstance(result, torch.Tensor):
            self._on_dtype(result.dtype)
        return result
