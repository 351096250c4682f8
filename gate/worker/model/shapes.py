"""Finds the axes that a spec calls dynamic, and makes calls at the edges of what a model takes.

A *dimension* is an entry under the spec's `dynamic`: a name, a range of sizes, and the axes of the
inputs that have this size. A *boundary* is a further call, made from the first sample: at the
smallest shapes, at the largest, or with part of its attention mask hidden.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn

from ...globs import is_selected
from ...records import Dimension, Status
from ..process.failures import CaseFailed
from .copies import Copy, Model
from .leaves import tensors_in
from .masks import hide_part
from .samples import Sample, copy_samples


class Boundary(NamedTuple):
    description: str
    sample: Sample
    mask: torch.Tensor | None = None  # the input of which part was hidden


class Axis(NamedTuple):
    """One axis of one input tensor, whose size may vary."""

    dimension: Dimension
    path: str
    tensor: torch.Tensor
    number: int  # never negative


class NamedInput(NamedTuple):
    tensor: torch.Tensor
    spellings: list[str]  # every way to write its path, such as `x`, `args[0]` and `0`


def dynamic_axes(copy: Copy, dimensions: Sequence[Dimension]) -> list[Axis]:
    """Returns the dynamic axes of all samples. Raises `CaseFailed` if a sample doesn't fit."""
    axes = []
    for sample in copy.samples:
        axes += _axes_of_sample(copy.model, sample, dimensions)
    return axes


def boundaries(copy: Copy, dimensions: Sequence[Dimension]) -> Iterator[Boundary]:
    """Yields the first sample with every dimension at its min, and then at its max."""
    if not dimensions:
        return
    smallest = {dimension.name: dimension.min for dimension in dimensions}
    largest = {dimension.name: dimension.max for dimension in dimensions}
    for extreme, sizes in (("smallest", smallest), ("largest", largest)):
        [sample] = copy_samples(copy.samples[:1])
        axes = _axes_of_sample(copy.model, sample, dimensions)
        for axis in axes:
            axis.tensor.data = resized(axis.tensor.data, axis.number, sizes[axis.dimension.name])
        settings = ", ".join(f"{name}={size}" for name, size in sizes.items())
        shapes = [f"`{axis.path}` {tuple(axis.tensor.shape)}" for axis in axes]
        distinct_shapes = ", ".join(dict.fromkeys(shapes))
        yield Boundary(f"at the {extreme} shapes ({settings}: {distinct_shapes})", sample)


def masked_calls(copy: Copy) -> Iterator[Boundary]:
    """Yields the first sample with part of its `attention_mask` hidden, if that hides nothing."""
    [sample] = copy_samples(copy.samples[:1])
    for path, named in named_inputs(copy.model, sample).items():
        if path == "attention_mask" or path.endswith(".attention_mask"):
            if hide_part(named.tensor):
                yield Boundary(f"with part of `{path}` hidden", sample, mask=named.tensor)
            return


def resized(tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Returns a tensor that is sliced or repeated along an axis, and keeps its memory layout."""
    indices = torch.arange(size, device=tensor.device) % tensor.size(axis)
    picked = tensor.index_select(axis, indices)
    axes_by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    result = torch.empty_permuted(
        picked.shape, axes_by_stride, dtype=tensor.dtype, device=tensor.device
    )
    return result.copy_(picked)


def named_inputs(model: Model, sample: Sample) -> dict[str, NamedInput]:
    """Returns a sample's tensors by path. A path starts with its parameter's name, if known."""
    parameters = _positional_parameters(model)
    names_by_argument = []
    for index in range(len(sample.args)):
        names = [f"args[{index}]", str(index)]
        if index < len(parameters):
            names.insert(0, parameters[index])
        names_by_argument.append(names)
    names_by_argument += [[keyword] for keyword in sample.kwargs]

    inputs = {}
    for names, argument in zip(names_by_argument, sample.by_name.values(), strict=True):
        for inner_path, tensor in tensors_in({"": argument}).items():
            spellings = [name + inner_path for name in names]
            inputs[spellings[0]] = NamedInput(tensor, spellings)
    return inputs


def _positional_parameters(model: Model) -> list[str]:
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    except ValueError:  # a built-in
        return []
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, parameter in signature.parameters.items() if parameter.kind in kinds]


def _axes_of_sample(model: Model, sample: Sample, dimensions: Sequence[Dimension]) -> list[Axis]:
    inputs = named_inputs(model, sample)
    found = []
    for dimension in dimensions:
        axes = _axes_of_dimension(dimension, inputs)
        _check_sizes(dimension, axes)
        found += axes
    return found


def _axes_of_dimension(dimension: Dimension, inputs: dict[str, NamedInput]) -> list[Axis]:
    axes = []
    for glob, index in dimension.axes.items():
        matched = {
            path: named.tensor
            for path, named in inputs.items()
            if is_selected((glob,), *named.spellings)
        }
        if not matched:
            raise _mismatch(dimension, f"no input is `{glob}`. Use one of: {', '.join(inputs)}")
        for path, tensor in matched.items():
            if not -tensor.dim() <= index < tensor.dim():
                raise _mismatch(dimension, f"`{path}` {tuple(tensor.shape)} has no axis {index}")
            axes.append(Axis(dimension, path, tensor, index % tensor.dim()))
    return axes


def _check_sizes(dimension: Dimension, axes: list[Axis]) -> None:
    """Raises `CaseFailed` unless a dimension's axes all have one size, within its range."""
    sizes = {axis.tensor.size(axis.number) for axis in axes}
    if len(sizes) > 1:
        raise _mismatch(dimension, f"one sample has the sizes {sorted(sizes)}. Check its `axes`")
    size = sizes.pop()
    if not dimension.min <= size <= dimension.max:
        raise _mismatch(dimension, f"a sample has the size {size}. Widen `min` and `max`")


def _mismatch(dimension: Dimension, problem: str) -> CaseFailed:
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"in `dynamic.{dimension.name}`, {problem}")
