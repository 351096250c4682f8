"""The backward pass and the optimizer's step."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ..records import Status
from .failures import CaseFailed
from .snapshot import leaves

LEARNING_RATE = 0.01


class Trainer:
    def __init__(self, parameters: dict[str, torch.Tensor]) -> None:
        self.parameters = parameters
        self._optimizer = torch.optim.SGD([{"params": list(parameters.values())}], lr=0)
        self._projections: dict[tuple[int, torch.Size, torch.dtype], torch.Tensor] = {}

    def backward(self, output: object) -> None:
        if (loss := _own_loss(output)) is not None:
            loss.backward()
            return
        tensors = [leaf for _, leaf in leaves(output, "") if _is_differentiable(leaf)]
        if not tensors:
            cause = "no output has a gradient, so there is nothing to train. Use `mode: inference`"
            raise CaseFailed(Status.EAGER_FAIL_TO_RUN, cause)
        # The gradient of a projection's sum, without the sum, which a masked -inf would spoil.
        torch.autograd.backward(tensors, [self._projection(*pair) for pair in enumerate(tensors)])

    def step(self, learn: bool) -> None:
        """Without `learn`, does the same work but keeps the weights, so timing can't diverge."""
        rate = LEARNING_RATE / max(1.0, self._gradient_norm()) if learn else 0.0
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _gradient_norm(self) -> float:
        """Bounds the step, whatever the loss's scale."""
        gradients = [p.grad for p in self.parameters.values() if p.grad is not None]
        return math.hypot(*(float(gradient.abs().double().norm()) for gradient in gradients))

    def _projection(self, index: int, output: torch.Tensor) -> torch.Tensor:
        key = (index, output.shape, output.dtype)
        if key not in self._projections:
            generator = torch.Generator().manual_seed(index)
            values = torch.randn(output.shape, generator=generator, dtype=torch.float32)
            # Rounded, and scaled by a power of two, so that every dtype holds the same numbers.
            scale = 2.0 ** -(output.numel().bit_length() // 2)
            self._projections[key] = (values.bfloat16() * scale).to(output)
        return self._projections[key]


def _is_differentiable(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _own_loss(output: Any) -> torch.Tensor | None:
    """The output itself, its `loss` entry, or a tuple's only scalar."""
    if isinstance(output, Mapping):
        options = [output.get("loss")]
    elif isinstance(output, tuple | list):
        options = list(output)
    else:
        options = [getattr(output, "loss", output)]
    scalars: list[torch.Tensor] = [
        option
        for option in options
        if option is not None and _is_differentiable(option) and option.dim() == 0
    ]
    return scalars[0] if len(scalars) == 1 else None
