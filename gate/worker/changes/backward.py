"""One backward pass for a model that is gated in inference, where a cut gradient is invisible."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...records import ModelCase
from ..correctness.rules import Rules
from ..model.blind_spots import generator_for
from ..model.copies import Copy
from ..model.leaves import leaves
from ..model.randomness import seed_all
from ..model.snapshot import Recorder, Recording, Role
from ..workloads.base import Workload
from ..workloads.training import is_differentiable, projection, trainable

MOMENT = "in a backward pass"

_MAX_SAMPLES = 4  # whose gradients add up, as each may take another branch
_MAX_WHOLE = 2**16  # elements of a gradient that is kept whole


def observe_backward(copy: Copy, case: ModelCase) -> Recording:
    """The model stays in evaluation mode. Each gradient is dropped as soon as it is noted."""
    side, rules, samples = Workload(copy, case), Rules(case), copy.samples[:_MAX_SAMPLES]
    side.has_gradients = True
    parameters = trainable(copy.model)
    for number, sample in enumerate(samples, start=1):
        inputs = trainable(sample.by_name).items()
        parameters |= {f"input {path} of sample {number}": tensor for path, tensor in inputs}
    gradients: dict[str, torch.Tensor | None] = dict.fromkeys(parameters)

    def note(path: str, parameter: torch.Tensor) -> None:
        assert parameter.grad is not None
        found, earlier = _abridged(parameter.grad.to_dense()), gradients[path]
        gradients[path] = found if earlier is None else earlier + found
        parameter.grad = None

    hooks = [
        parameter.register_post_accumulate_grad_hook(functools.partial(note, path))
        for path, parameter in parameters.items()
    ]
    try:
        for number, sample in enumerate(samples, start=1):
            seed_all(number)
            with side.context():
                _backward(side.call(sample), rules)
    finally:
        for hook in hooks:
            hook.remove()
    recorder = Recorder(resized=True)  # a model that nobody trains may have NaN for a gradient
    recorder.record(Role.GRADIENT, MOMENT, gradients)
    return recorder.snapshots


def _backward(output: object, rules: Rules) -> None:
    tensors = [
        leaf
        for path, leaf in leaves(output, "output", is_thorough=True, is_sorted=True)
        if is_differentiable(leaf) and not rules.ignores(Role.OUTPUT, path)
    ]
    with _disable_current_modes():  # a wide run would draw other numbers
        projections = [projection(*pair) for pair in enumerate(tensors)]
    with _deterministic():
        torch.autograd.backward(tensors, projections)


@contextmanager
def _deterministic() -> Iterator[None]:
    """Many backward kernels sum with atomics, and then no two runs would have the same bits."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=only_warned)


def _abridged(gradient: torch.Tensor) -> torch.Tensor:
    """A large one as its rows' and its columns' sums under random signs. Each element counts."""
    if gradient.numel() <= _MAX_WHOLE or gradient.dim() < 2 or len(gradient) == 1:
        return gradient
    matrix = gradient.flatten(1).to(torch.promote_types(gradient.dtype, torch.float32))
    sums = matrix @ _signs(matrix.size(1), matrix), _signs(len(matrix), matrix) @ matrix
    return torch.cat(sums).to(gradient.dtype)


def _signs(length: int, like: torch.Tensor) -> torch.Tensor:
    bits = torch.randint(2, (length,), generator=generator_for(f"{length} signs"))
    return ((2 * bits - 1) * 2.0 ** -(length.bit_length() // 2)).to(like.device, like.dtype)
