"""The backward pass and the optimizer's step."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import torch

from ...records import Status, Training
from ..model.loading import load_function
from ..model.samples import Sample
from ..model.snapshot import leaves
from ..process.failures import CaseFailed

LEARNING_RATE = 0.01


class Trainer:
    def __init__(self, parameters: dict[str, torch.Tensor], settings: Training) -> None:
        self.parameters = parameters
        self.has_users_optimizer = settings.optimizer is not None
        self._loss = settings.loss and load_function(settings.loss, Path.cwd())
        if settings.optimizer:
            make = load_function(settings.optimizer, Path.cwd())
            self._optimizer = make(list(parameters.values()))
        else:
            self._optimizer = torch.optim.SGD([{"params": list(parameters.values())}], lr=0)
        self._projections: dict[tuple[int, torch.Size, torch.dtype], torch.Tensor] = {}

    def loss(self, output: object, sample: Sample) -> torch.Tensor | None:
        return self._loss(output, sample.as_given) if self._loss else _own_loss(output)

    def backward(self, output: object, loss: torch.Tensor | None) -> None:
        if loss is not None:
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
        for group in self._optimizer.param_groups:
            if not learn:
                group["lr"] = 0.0
            elif not self.has_users_optimizer:
                group["lr"] = LEARNING_RATE / max(1.0, self._gradient_norm())
        self._optimizer.step()
        self.forget_gradients()

    def forget_gradients(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def borrow_gradients(self, gradients: dict[str, Any]) -> None:
        """Adam and its kin blow rounding noise up into full steps, so all sides step on one's."""
        for path, parameter in self.parameters.items():
            if parameter.grad is not None and isinstance(gradients.get(path), torch.Tensor):
                gradient = gradients[path].to(parameter, copy=True)
                parameter.grad = gradient.to_sparse(1) if parameter.grad.is_sparse else gradient

    def _gradient_norm(self) -> float:
        """Bounds the step, whatever the loss's scale."""
        gradients = [
            p.grad.cpu().to_dense() for p in self.parameters.values() if p.grad is not None
        ]
        return math.hypot(*(float(gradient.abs().double().norm()) for gradient in gradients))

    def _projection(self, index: int, output: torch.Tensor) -> torch.Tensor:
        if not output.dim():
            return torch.ones_like(output)
        key = (index, output.shape, output.dtype)
        if key not in self._projections:
            generator = torch.Generator().manual_seed(index)
            values = torch.randn(output.shape, generator=generator, dtype=torch.float32)
            # Rounded, and scaled by a power of two, so that every dtype holds the same numbers.
            scale = 2.0 ** -(output.numel().bit_length() // 2)
            self._projections[key] = (values.bfloat16() * scale).to(output)
        return self._projections[key]


def _is_differentiable(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _own_loss(output: Any) -> torch.Tensor | None:
    """The output itself or its `loss` entry.

    A scalar in a tuple may be just an auxiliary loss, so it joins the projection instead.
    """
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    return loss if _is_differentiable(loss) and loss.dim() == 0 else None
