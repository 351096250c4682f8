"""Dynamic shapes: which axes vary, and the smallest and largest calls."""

import inspect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn

from ...globs import is_selected
from ...records import Dimension, Status
from ..process.failures import CaseFailed
from .blind_spots import hide_part
from .copies import Copy, Model
from .leaves import tensors_in
from .samples import Sample, copy_samples


class Boundary(NamedTuple):
    description: str
    sample: Sample
    mask: torch.Tensor | None = None  # the input of which part was hidden


class Axis(NamedTuple):
    dimension: Dimension
    path: str
    tensor: torch.Tensor
    number: int


def dynamic_axes(copy: Copy, dimensions: Sequence[Dimension]) -> list[Axis]:
    return [axis for sample in copy.samples for axis in _axes(copy.model, sample, dimensions)]


def boundaries(copy: Copy, dimensions: Sequence[Dimension]) -> Iterator[Boundary]:
    """The first sample with every dimension at its min, and then at its max."""
    for extreme in ("smallest", "largest") if dimensions else ():
        [sample] = copy_samples(copy.samples[:1])
        axes = list(_axes(copy.model, sample, dimensions))
        sizes = {d.name: d.min if extreme == "smallest" else d.max for d in dimensions}
        for axis in axes:
            axis.tensor.data = resized(axis.tensor.data, axis.number, sizes[axis.dimension.name])
        settings = ", ".join(f"{name}={size}" for name, size in sizes.items())
        shapes = ", ".join({f"`{axis.path}` {tuple(axis.tensor.shape)}": 0 for axis in axes})
        yield Boundary(f"at the {extreme} shapes ({settings}: {shapes})", sample)


def masked_calls(copy: Copy) -> Iterator[Boundary]:
    """The first sample with part of its `attention_mask` hidden, if that hides nothing."""
    [sample] = copy_samples(copy.samples[:1])
    for path, (tensor, _) in named_inputs(copy.model, sample).items():
        if path == "attention_mask" or path.endswith(".attention_mask"):
            if hide_part(tensor):
                yield Boundary(f"with part of `{path}` hidden", sample, tensor)
            return


def resized(tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Sliced or repeated along an axis, and laid out in memory as it was."""
    picked = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.size(axis))
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return torch.empty_permuted(
        picked.shape, order, dtype=tensor.dtype, device=tensor.device
    ).copy_(picked)


def _axes(model: Model, sample: Sample, dimensions: Sequence[Dimension]) -> Iterator[Axis]:
    inputs = named_inputs(model, sample)
    for dimension in dimensions:
        axes = []
        for glob, index in dimension.axes.items():
            matched = {p: t for p, (t, names) in inputs.items() if is_selected((glob,), *names)}
            if not matched:
                raise _misfit(dimension, f"no input is `{glob}`. Use one of: {', '.join(inputs)}")
            for path, tensor in matched.items():
                if not -tensor.dim() <= index < tensor.dim():
                    raise _misfit(dimension, f"`{path}` {tuple(tensor.shape)} has no axis {index}")
                axes.append(Axis(dimension, path, tensor, index % tensor.dim()))
        sizes = {axis.tensor.size(axis.number) for axis in axes}
        if len(sizes) > 1:
            raise _misfit(dimension, f"one sample has the sizes {sorted(sizes)}. Check its `axes`")
        if not dimension.min <= (size := sizes.pop()) <= dimension.max:
            raise _misfit(dimension, f"a sample has the size {size}. Widen `min` and `max`")
        yield from axes


def named_inputs(model: Model, sample: Sample) -> dict[str, tuple[torch.Tensor, list[str]]]:
    """Each input tensor by its path, with every way to spell that path."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
        parameters = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    except ValueError:  # a built-in
        parameters = []
    spellings = [[*parameters[i : i + 1], f"args[{i}]", str(i)] for i in range(len(sample.args))]
    spellings += [[keyword] for keyword in sample.kwargs]
    return {
        names[0] + inner: (tensor, [name + inner for name in names])
        for names, value in zip(spellings, sample.by_name.values(), strict=True)
        for inner, tensor in tensors_in({"": value}).items()
    }


def _misfit(dimension: Dimension, problem: str) -> CaseFailed:
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"in `dynamic.{dimension.name}`, {problem}")
