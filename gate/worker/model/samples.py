"""A factory's samples: the arguments of each call."""

import copy
import itertools
from typing import Any, NamedTuple

import torch

from ...records import InputSummary, Status
from ..process.failures import CaseFailed
from .leaves import as_tensor, leaves
from .state import find_state

_SUMMARISED, _MAX_SUMMARIES = 2**18, 64


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def as_given(self) -> tuple[Any, ...] | dict[str, Any]:
        return self.kwargs or self.args

    @property
    def by_name(self) -> dict[str, object]:
        return {f"args[{index}]": value for index, value in enumerate(self.args)} | self.kwargs


def parse_samples(samples: object) -> list[Sample]:
    if isinstance(samples, torch.Tensor):
        return [Sample((samples,), {})]
    if not isinstance(samples, list):
        return [_parse_call(samples)]
    if not samples:
        raise _refusal("are an empty list. Give at least one call's arguments")
    if any(isinstance(item, torch.Tensor) for item in samples):
        raise _refusal(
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
    raise _refusal(
        f"hold a {type(call).__name__}. "
        "A call's arguments are a tensor, a tuple, or a dict of keywords"
    )


def _refusal(problem: str) -> CaseFailed:
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"the samples {problem}")


def copy_samples(samples: list[Sample]) -> list[Sample]:
    """Keeps strides, and which tensors share memory."""
    memo: dict[Any, Any] = {}
    for tensor in find_state(samples).tensors.values():
        if tensor.layout is not torch.strided:
            memo[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        elif not tensor.is_leaf:  # deepcopy refuses a tensor with a history
            memo[id(tensor)] = copy.deepcopy(tensor.detach(), memo).requires_grad_()
    return copy.deepcopy(samples, memo)


def batch_size(params: dict[str, Any], samples: list[Sample]) -> int | None:
    """The parameter of that name, or else the first input's first dimension."""
    if type(params.get("batch_size")) is int:
        return int(params["batch_size"])
    tensors = find_state(samples[0]).tensors.values()
    return next((tensor.size(0) for tensor in tensors if tensor.dim()), None)


def summarise(samples: list[Sample]) -> tuple[InputSummary, ...]:
    def summary(path: str, leaf: Any) -> InputSummary:
        if not isinstance(leaf, torch.Tensor):
            return InputSummary(path, f"{leaf!r:.100}")
        values = as_tensor(leaf).flatten()[:_SUMMARISED].cpu()
        values = (values.abs() if values.is_complex() else values).double().nan_to_num(0, 0, 0)
        std, mean = torch.std_mean(values, correction=0) if len(values) else (0, 0)
        form = f"{leaf.dtype} {tuple(leaf.shape)}".removeprefix("torch.")
        return InputSummary(path, form, len(values), float(mean), float(std))

    found = (
        summary(path + f" in sample {number}" * (number > 1), leaf)
        for number, sample in enumerate(samples, start=1)
        for name, value in sample.by_name.items()
        for path, leaf in leaves(value, name)
    )
    return tuple(itertools.islice(found, _MAX_SUMMARIES))
