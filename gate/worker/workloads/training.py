"""Training: each call is a forward pass, a backward pass and then the optimizer's step.

The loss is the spec's, or else the model's own. Without either, the backward pass starts from a
projection: a seeded random gradient for each output. A plain sum would not do, as it has no
gradient through a softmax.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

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

# For the default optimizer, SGD. A choice: a step must move the weights enough for a wrong update
# to show, but not so far that the sides' rounding errors grow from step to step.
_LEARNING_RATE = 0.01


class _ProjectionKey(NamedTuple):
    output_index: int
    shape: torch.Size
    dtype: torch.dtype


class Training(Workload):
    """Make one with `create`, which loads the loss function and the optimizer."""

    has_gradients = True

    _loss_function: Callable[..., Any] | None
    _optimizer: torch.optim.Optimizer

    def __init__(
        self,
        copy: Copy,
        case: ModelCase,
        candidate: Model | None,
        parameters: dict[str, torch.Tensor],
    ) -> None:
        super().__init__(copy, case, candidate)
        self.parameters = parameters
        self.first_calls = case.training.steps
        self._projections: dict[_ProjectionKey, torch.Tensor] = {}
        self._reference_gradients: list[Mapping[str, Any]] = []  # for each step still to come
        self._loss: torch.Tensor | None = None

    @classmethod
    def create(cls, copy: Copy, case: ModelCase, candidate: Model | None = None) -> "Training":
        parameters = trainable(copy.model)
        # A plain function still has a backward pass: that of its inputs.
        if not parameters and not trainable(copy.samples):
            for tensor in find_state(copy.samples).tensors.values():
                tensor.requires_grad_(tensor.is_floating_point())
        side = cls(copy, case, candidate, parameters)
        loss = case.training.loss
        side._loss_function = load_function(loss, Path.cwd()) if loss else None
        side._optimizer = _make_optimizer(case, copy.model, list(parameters.values()))
        return side

    def call(self, sample: Sample) -> object:
        """Runs the forward and the backward pass, and returns the forward pass's output."""
        output = super().call(sample)
        with autocast(self.case, self.copy):
            if self._loss_function:
                loss = self._loss_function(output, sample.as_given)
            else:
                loss = _own_loss(output)
        if loss is None:
            self._backward_from_projection(output)
        else:
            loss.backward()
            self._loss = loss.detach()
        return output

    def after_call(self, *, is_observed: bool) -> None:
        """Takes the optimizer's step.

        A timed step does the same work at a learning rate of 0, so that the weights can't diverge.
        """
        if self._reference_gradients:
            self._replace_gradients(self._reference_gradients.pop(0))
        for group in self._optimizer.param_groups:
            if not is_observed:
                group["lr"] = 0.0
            elif not self.case.training.optimizer:
                # This bounds the step, whatever the loss's scale.
                group["lr"] = _LEARNING_RATE / max(1.0, self._gradient_norm())
        self._optimizer.step()
        self._forget_gradients()
        if is_observed:
            self.copy.hardware.step()

    def observe(self, *, keep: bool = True, reference: Sequence[Snapshot] = ()) -> list[Snapshot]:
        """Takes the first steps, and then records the parameters too.

        Adam and its kin blow rounding noise up into full steps. So with the user's optimizer, this
        side steps on the `reference`'s gradients, once its own are recorded.
        """
        if self.case.training.optimizer:
            self._reference_gradients = [
                snapshot.leaves
                for snapshot in reference
                if snapshot.role is Role.GRADIENT and not snapshot.resized
            ]
        recorder = Recorder(snapshots=super().observe(keep=keep))
        if keep:
            steps = max(len(self.copy.samples), self.first_calls)
            recorder.record(Role.PARAMETER, f"after step {steps}", self.parameters)
        return recorder.snapshots

    def record(self, recorder: Recorder, moment: str, sample: Sample, output: object) -> None:
        super().record(recorder, moment, sample, output)
        if self._loss_function:
            recorder.record(Role.LOSS, moment, {"loss": self._loss})
        inputs = {f"input {path}": tensor for path, tensor in trainable(sample.by_name).items()}
        gradients = {path: tensor.grad for path, tensor in (self.parameters | inputs).items()}
        recorder.record(Role.GRADIENT, moment, gradients)
        if recorder.resized:  # no step follows a boundary call, to clear them
            self._forget_gradients()

    def _backward_from_projection(self, output: object) -> None:
        all_leaves = leaves(output, "", is_sorted=self.is_against_base)
        tensors = [leaf for _, leaf in all_leaves if is_differentiable(leaf)]
        if not tensors:
            cause = "no output has a gradient, so there is nothing to train. Use `mode: inference`"
            raise CaseFailed(Status.EAGER_FAIL_TO_RUN, cause)
        # This is the gradient of sum(output * projection). A masked -inf would spoil that sum.
        projections = [self._projection(index, tensor) for index, tensor in enumerate(tensors)]
        torch.autograd.backward(tensors, projections)

    def _projection(self, index: int, output: torch.Tensor) -> torch.Tensor:
        """Draws each projection only once, so that drawing it is not timed."""
        key = _ProjectionKey(index, output.shape, output.dtype)
        if key not in self._projections:
            # A dispatch mode that widens dtypes would draw other numbers.
            with _disable_current_modes() if self.is_against_base else nullcontext():
                self._projections[key] = projection(index, output)
        return self._projections[key]

    def _forget_gradients(self) -> None:
        self._loss = None
        for parameter in self.parameters.values():
            parameter.grad = None

    def _replace_gradients(self, gradients: Mapping[str, Any]) -> None:
        for path, parameter in self.parameters.items():
            if parameter.grad is not None and isinstance(gradients.get(path), torch.Tensor):
                gradient = gradients[path].to(parameter, copy=True)
                parameter.grad = gradient.to_sparse(1) if parameter.grad.is_sparse else gradient

    def _gradient_norm(self) -> float:
        gradients = [
            parameter.grad.cpu().to_dense()
            for parameter in self.parameters.values()
            if parameter.grad is not None
        ]
        norms = [float(gradient.abs().double().norm()) for gradient in gradients]
        return math.hypot(*norms)


def projection(index: int, output: torch.Tensor) -> torch.Tensor:
    """Returns the seeded gradient for the output of that index, to use in place of a loss."""
    if output.dim() == 0:
        return torch.ones_like(output)
    generator = torch.Generator().manual_seed(index)
    values = torch.randn(output.shape, generator=generator, dtype=torch.float32)
    # The scale is about 1 / sqrt(elements), for a norm near 1. It is a power of two, and the values
    # are rounded to bfloat16, so that every dtype holds the same numbers.
    scale = 2.0 ** -(output.numel().bit_length() // 2)
    return (values.bfloat16() * scale).to(output.device, output.dtype)


def trainable(root: object) -> dict[str, torch.Tensor]:
    """Returns by path the tensors inside `root` in which a backward pass leaves a gradient."""
    tensors = find_state(root).tensors
    return {
        path: tensor for path, tensor in tensors.items() if tensor.requires_grad and tensor.is_leaf
    }


def is_differentiable(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _make_optimizer(case: ModelCase, model: Model, parameters: list[torch.Tensor]) -> Any:
    """Returns the spec's optimizer, or else SGD, whose learning rate is set before each step."""
    if not case.training.optimizer:
        return torch.optim.SGD([{"params": parameters}], lr=0)
    make = load_function(case.training.optimizer, Path.cwd())
    further_arguments = list(inspect.signature(make).parameters)[1:]
    if "model" in further_arguments:
        return make(parameters, model=model)
    return make(parameters)


def _own_loss(output: Any) -> torch.Tensor | None:
    """Returns the output's `loss` entry, or the output itself, if that is a scalar to train on.

    A scalar in a tuple may be just an auxiliary loss, so it joins the projection instead.
    """
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if is_differentiable(loss) and loss.dim() == 0:
        return loss
    return None
