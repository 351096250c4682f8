"""Runs a backward pass of a model that is gated in inference, whose outputs show no cut gradient.

A large gradient is abridged as soon as it is ready, so the pass never holds all of them.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...catalog.workloads import INFERENCE
from ...records import ModelCase
from ..correctness.rules import Rules
from ..model.blind_spots import generator_for
from ..model.copies import Copy
from ..model.leaves import leaves
from ..model.randomness import seed_all
from ..model.snapshot import Recorder, Recording, Role
from ..workloads.base import Workload
from ..workloads.training import is_differentiable, projection, trainable

MOMENT = "in a backward pass"  # the `moment` of its snapshot
CRASHED = "its process crashed or ran out of memory"  # why a second attempt leaves the pass out

# A choice: each sample may take another branch of the model, but each costs a pass.
_MAX_SAMPLES = 4
# Of a gradient that is kept whole. A choice: it trades memory for naming the element that differs.
_MAX_ELEMENTS = 2**16


def takes_backward(copy: Copy, case: ModelCase) -> bool:
    """Tells whether the case is inference, with a parameter or input that requires a gradient."""
    return case.mode == INFERENCE and bool(trainable(copy.model) or trainable(copy.samples))


def observe_backward(copy: Copy, case: ModelCase) -> Recording:
    """Records the gradients, summed over the first few samples, in evaluation mode."""
    side = Workload(copy, case)
    side.has_gradients = True
    rules = Rules(case)
    samples = copy.samples[:_MAX_SAMPLES]
    tensors = trainable(copy.model)
    for number, sample in enumerate(samples, start=1):
        for path, tensor in trainable(sample.by_name).items():
            tensors[f"input {path} of sample {number}"] = tensor
    gradients: dict[str, torch.Tensor | None] = dict.fromkeys(tensors)

    def collect_gradient(path: str, tensor: torch.Tensor) -> None:
        assert tensor.grad is not None
        gradient = _abridged(tensor.grad.to_dense())
        earlier = gradients[path]
        gradients[path] = gradient if earlier is None else earlier + gradient
        tensor.grad = None

    hooks = [
        tensor.register_post_accumulate_grad_hook(functools.partial(collect_gradient, path))
        for path, tensor in tensors.items()
    ]
    try:
        for number, sample in enumerate(samples, start=1):
            seed_all(number)
            with side.context():
                _backpropagate(side.call(sample), rules)
    finally:
        for hook in hooks:
            hook.remove()
    # `resized` allows NaN, which a model that nobody trains may have for a gradient.
    recorder = Recorder(resized=True)
    recorder.record(Role.GRADIENT, MOMENT, gradients)
    return recorder.snapshots


def _backpropagate(output: object, rules: Rules) -> None:
    """Sends a seeded random gradient back from each output that the spec doesn't ignore."""
    tensors = [
        leaf
        for path, leaf in leaves(output, "output", is_thorough=True, is_sorted=True)
        if is_differentiable(leaf) and not rules.ignores(Role.OUTPUT, path)
    ]
    with _disable_current_modes():  # a run that is widened to float64 would draw other numbers
        gradients = [projection(index, tensor) for index, tensor in enumerate(tensors)]
    with _deterministic():
        torch.autograd.backward(tensors, gradients)


@contextmanager
def _deterministic() -> Iterator[None]:
    """Asks for deterministic kernels, since many backward kernels otherwise sum with atomics."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=only_warned)


def _abridged(gradient: torch.Tensor) -> torch.Tensor:
    """Reduces a large gradient to the sums of its rows and its columns, under random signs."""
    if gradient.numel() <= _MAX_ELEMENTS or gradient.dim() < 2 or len(gradient) == 1:
        return gradient
    matrix = gradient.flatten(1).to(torch.promote_types(gradient.dtype, torch.float32))
    row_sums = matrix @ _scaled_signs(matrix.size(1), like=matrix)
    column_sums = _scaled_signs(len(matrix), like=matrix) @ matrix
    return torch.cat([row_sums, column_sums]).to(gradient.dtype)


def _scaled_signs(length: int, like: torch.Tensor) -> torch.Tensor:
    bits = torch.randint(2, (length,), generator=generator_for(f"{length} signs"))
    # A power of two near 1 / sqrt(length) keeps a sum about as large as its terms, and is exact.
    scale = 2.0 ** -(length.bit_length() // 2)
    return ((2 * bits - 1) * scale).to(like.device, like.dtype)
