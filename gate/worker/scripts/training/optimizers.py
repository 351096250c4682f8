"""Sees each optimizer once its gradients are final, and again after its update.

torch's global hooks show all optimizers, whichever trainer wraps them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class Updates:
    before: Callable[[Optimizer], None]
    after: Callable[[Optimizer], None]
    _is_running: bool = False  # between the two
    _depth: int = 0  # an optimizer may call the `step` of another, or of its own parent class

    def install(self) -> None:
        register_optimizer_step_pre_hook(torch.compiler.disable(self._on_step))
        register_optimizer_step_post_hook(torch.compiler.disable(self._on_return))

    def _on_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Arguments | None:
        self._depth += 1
        if self._depth > 1 or is_skipping(optimizer):
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._begin(optimizer)
            return None

        def closure_then_begin() -> Any:  # as under Lightning, whose closure makes both passes
            loss = closure()
            if not self._is_running:
                self._begin(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], closure_then_begin, *args[2:]), kwargs
        return args, kwargs | {"closure": closure_then_begin}

    def _begin(self, optimizer: Optimizer) -> None:
        self.before(optimizer)
        self._is_running = True

    def _on_return(self, optimizer: Optimizer, *_: object) -> None:
        self._depth -= 1
        if not self._depth and self._is_running:
            self._is_running = False
            self.after(optimizer)


def is_skipping(optimizer: Optimizer) -> bool:
    """Tells whether a loss scaler has found an overflow. It still calls a fused optimizer."""
    return bool(getattr(optimizer, "found_inf", 0))


def gradient_factor(optimizer: Optimizer) -> float:
    """Returns the loss scale that is still in the gradients, as a fused optimizer gets them."""
    scale = getattr(optimizer, "grad_scale", None)
    return 1.0 if scale is None else float(scale)


def settings_of(group: dict[str, Any]) -> dict[str, str]:
    """Returns a parameter group's numbers and switches as text, such as "0.9, 0.999"."""
    settings = {}
    for name, value in group.items():
        parts = value if isinstance(value, tuple | list) else [value]
        if name != "params" and parts and all(map(_is_number, parts)):
            texts = [repr(part if isinstance(part, bool) else float(part)) for part in parts]
            settings[name] = ", ".join(texts)
    return settings


def _is_number(value: object) -> bool:
    is_scalar = isinstance(value, torch.Tensor) and value.numel() == 1
    return is_scalar or isinstance(value, int | float)
