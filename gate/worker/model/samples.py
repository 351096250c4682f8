"""Parses, copies and summarises a factory's samples. A *sample* is one call's arguments."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...records import InputSummary, Status
from ..process.failures import CaseFailed
from .leaves import as_tensor, leaves
from .state import find_state

# A choice: a summary covers only a tensor's first elements, so that a large one stays quick.
_MAX_SUMMARISED_ELEMENTS = 2**18
# Choices, which keep the results small: how many values are summarised, and in how much text.
_MAX_SUMMARIES = 64
_MAX_REPR_LENGTH = 100


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def as_given(self) -> tuple[Any, ...] | dict[str, Any]:
        """The keyword arguments if there are any, and otherwise the positional ones."""
        return self.kwargs or self.args

    @property
    def by_name(self) -> dict[str, object]:
        """All the arguments, with the positional ones named `args[0]`, `args[1]` and so on."""
        positional = {f"args[{index}]": value for index, value in enumerate(self.args)}
        return positional | self.kwargs


def parse_samples(samples: object) -> list[Sample]:
    """Reads what a factory gave: a tensor, one call's tuple or dict, or a list of calls."""
    if isinstance(samples, torch.Tensor):
        return [Sample((samples,), {})]
    if not isinstance(samples, list):
        return [_parse_call(samples)]
    if not samples:
        raise _invalid_samples("are an empty list. Give at least one call's arguments")
    if any(isinstance(item, torch.Tensor) for item in samples):
        raise _invalid_samples(
            "are a list of bare tensors, which could mean two things. "
            "Write `(a, b)` for one call with two arguments, or `[(a,), (b,)]` for two calls"
        )
    return [_parse_call(item) for item in samples]


def _parse_call(call: Any) -> Sample:
    if isinstance(call, Sample):
        return call
    if isinstance(call, tuple):
        return Sample(tuple(call), {})
    if hasattr(call, "keys") and all(isinstance(key, str) for key in call):
        return Sample((), dict(call))
    raise _invalid_samples(
        f"hold a {type(call).__name__}. "
        "A call's arguments are a tensor, a tuple, or a dict of keywords"
    )


def _invalid_samples(problem: str) -> CaseFailed:
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"the samples {problem}")


def copy_samples(samples: list[Sample]) -> list[Sample]:
    """Returns a deep copy that keeps strides, and which tensors share memory."""
    # Tensors that need special care are copied first, and `deepcopy` finds them in its memo.
    memo: dict[Any, Any] = {}
    for tensor in find_state(samples).tensors.values():
        if tensor.layout is not torch.strided:
            memo[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        elif not tensor.is_leaf:  # deepcopy refuses a tensor with a history
            memo[id(tensor)] = copy.deepcopy(tensor.detach(), memo).requires_grad_()
    return copy.deepcopy(samples, memo)


def batch_size(params: dict[str, Any], samples: list[Sample]) -> int | None:
    """Returns the parameter `batch_size`, or else the first input tensor's first dimension."""
    if type(params.get("batch_size")) is int:
        return int(params["batch_size"])
    for tensor in find_state(samples[0]).tensors.values():
        if tensor.dim() > 0:
            return tensor.size(0)
    return None


def summarise(samples: list[Sample]) -> tuple[InputSummary, ...]:
    """Describes the samples' values, in enough detail to tell later whether they were edited."""
    first_leaves = itertools.islice(_named_leaves(samples), _MAX_SUMMARIES)
    return tuple(_summary(name, leaf) for name, leaf in first_leaves)


def _named_leaves(samples: list[Sample]) -> Iterator[tuple[str, Any]]:
    for number, sample in enumerate(samples, start=1):
        suffix = f" in sample {number}" if number > 1 else ""
        for name, value in sample.by_name.items():
            for path, leaf in leaves(value, name):
                yield path + suffix, leaf


def _summary(name: str, leaf: Any) -> InputSummary:
    if not isinstance(leaf, torch.Tensor):
        return InputSummary(name, repr(leaf)[:_MAX_REPR_LENGTH])
    values = as_tensor(leaf).flatten()[:_MAX_SUMMARISED_ELEMENTS].cpu()
    if values.is_complex():
        values = values.abs()
    values = values.double().nan_to_num(nan=0, posinf=0, neginf=0)
    form = f"{leaf.dtype} {tuple(leaf.shape)}".removeprefix("torch.")
    if len(values) == 0:
        return InputSummary(name, form)
    std, mean = torch.std_mean(values, correction=0)
    return InputSummary(name, form, size=len(values), mean=float(mean), std=float(std))
