"""The backward pass and the optimizer's step."""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...records import ModelCase, Status
from ..model.copies import Copy, Model
from ..model.leaves import leaves
from ..model.loading import load_function
from ..model.samples import Sample
from ..model.snapshot import Recorder, Role, Snapshot
from ..model.state import find_state
from ..process.failures import CaseFailed
from .base import Workload, autocast

LEARNING_RATE = 0.01


class Training(Workload):
    has_gradients = True

    def __init__(self, copy: Copy, case: ModelCase, candidate: Model | None = None) -> None:
        self.parameters, settings = trainable(copy.model), case.training
        # A plain function still has a backward pass: that of its inputs.
        if not self.parameters and not trainable(copy.samples):
            for tensor in find_state(copy.samples).tensors.values():
                tensor.requires_grad_(tensor.is_floating_point())
        super().__init__(copy, case, candidate)
        self.first_calls = settings.steps
        self._loss_function = settings.loss and load_function(settings.loss, Path.cwd())
        parameters = list(self.parameters.values())
        if settings.optimizer:
            make = load_function(settings.optimizer, Path.cwd())
            takes_model = "model" in list(inspect.signature(make).parameters)[1:]
            self._optimizer = make(parameters, **{"model": copy.model} if takes_model else {})
        else:
            self._optimizer = torch.optim.SGD([{"params": parameters}], lr=0)
        self._projections: dict[tuple[int, torch.Size, torch.dtype], torch.Tensor] = {}
        self._leaders_gradients: list[Mapping[str, Any]] = []
        self._loss: torch.Tensor | None = None

    def call(self, sample: Sample) -> object:
        output = super().call(sample)
        with autocast(self.case, self.copy):
            given = self._loss_function
            loss = given(output, sample.as_given) if given else _own_loss(output)
        if loss is not None:
            loss.backward()
            self._loss = loss.detach()
            return output
        tensors = [
            leaf
            for _, leaf in leaves(output, "", is_sorted=self.is_against_base)
            if is_differentiable(leaf)
        ]
        if not tensors:
            cause = "no output has a gradient, so there is nothing to train. Use `mode: inference`"
            raise CaseFailed(Status.EAGER_FAIL_TO_RUN, cause)
        # The gradient of a projection's sum, without the sum, which a masked -inf would spoil.
        torch.autograd.backward(tensors, [self._projection(*pair) for pair in enumerate(tensors)])
        return output

    def record(self, recorder: Recorder, moment: str, sample: Sample, output: object) -> None:
        super().record(recorder, moment, sample, output)
        if self._loss_function:
            recorder.record(Role.LOSS, moment, {"loss": self._loss})
        inputs = {f"input {path}": t for path, t in trainable(sample.by_name).items()}
        gradients = {path: tensor.grad for path, tensor in (self.parameters | inputs).items()}
        recorder.record(Role.GRADIENT, moment, gradients)
        if recorder.resized:  # no step follows
            self._forget_gradients()

    def after_call(self, is_observed: bool) -> None:
        """A timed step does the same work but keeps the weights, so that timing can't diverge."""
        if self._leaders_gradients:
            self._borrow_gradients(self._leaders_gradients.pop(0))
        for group in self._optimizer.param_groups:
            if not is_observed:
                group["lr"] = 0.0
            elif not self.case.training.optimizer:
                group["lr"] = LEARNING_RATE / max(1.0, self._gradient_norm())
        self._optimizer.step()
        self._forget_gradients()
        if is_observed:
            self.copy.hardware.step()

    def observe(self, keep: bool = True, leader: Sequence[Snapshot] = ()) -> list[Snapshot]:
        if self.case.training.optimizer:
            self._leaders_gradients = [
                s.leaves for s in leader if s.role is Role.GRADIENT and not s.resized
            ]
        recorder = Recorder(snapshots=super().observe(keep))
        if keep:
            steps = max(len(self.copy.samples), self.first_calls)
            recorder.record(Role.PARAMETER, f"after step {steps}", self.parameters)
        return recorder.snapshots

    def _forget_gradients(self) -> None:
        self._loss = None
        for parameter in self.parameters.values():
            parameter.grad = None

    def _borrow_gradients(self, gradients: Mapping[str, Any]) -> None:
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
        key = (index, output.shape, output.dtype)
        if key not in self._projections:
            with _disable_current_modes() if self.is_against_base else nullcontext():
                self._projections[key] = projection(index, output)
        return self._projections[key]


def projection(index: int, output: torch.Tensor) -> torch.Tensor:
    """The seeded gradient for the output of that index, in place of a loss."""
    if not output.dim():
        return torch.ones_like(output)
    generator = torch.Generator().manual_seed(index)
    values = torch.randn(output.shape, generator=generator, dtype=torch.float32)
    # Rounded, and scaled by a power of two, so that every dtype holds the same numbers.
    scale = 2.0 ** -(output.numel().bit_length() // 2)
    return (values.bfloat16() * scale).to(output.device, output.dtype)


def trainable(root: object) -> dict[str, torch.Tensor]:
    tensors = find_state(root).tensors
    return {path: t for path, t in tensors.items() if t.requires_grad and t.is_leaf}


def is_differentiable(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _own_loss(output: Any) -> torch.Tensor | None:
    """The output itself or its `loss` entry.

    A scalar in a tuple may be just an auxiliary loss, so it joins the projection instead.
    """
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    return loss if is_differentiable(loss) and loss.dim() == 0 else None
