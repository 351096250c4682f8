"""Checks that need no reference model: finite outputs, and shapes within recorded ranges.

The functions and errors follow NVIDIA AITune's. A sample is one call's `(args, kwargs)`, and a
tensor is known by its path, such as `args[0]` or `output.logits`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from ..worker.correctness.closeness import chunks
from ..worker.model.leaves import as_tensor, leaves, tensors_in
from ..worker.model.samples import Sample, copy_samples
from ..worker.model.shapes import resized
from ..worker.process.failures import headline

Call = tuple[Sequence[Any], Mapping[str, Any]]
Shape = tuple[int, ...]
ShapeRanges = dict[str, tuple[Shape, Shape]]  # by path: the smallest and the largest


class _Boundary(IntEnum):
    """One end of a range of shapes, as its index in that range."""

    SMALLEST = 0
    LARGEST = 1


class CorrectnessValueError(ValueError):
    """An output holds NaN or Inf."""


class CorrectnessTensorShapeError(ValueError):
    """An output has a shape outside its recorded range, is missing, or is new."""


class CorrectnessDynamicShapeError(ValueError):
    """Inference failed at the smallest or largest input shapes."""


@dataclass(frozen=True)
class OutputSpec:
    """The range of each output's shape."""

    outputs: ShapeRanges

    @classmethod
    def from_samples(cls, data: Iterable[Call], infer: Callable[..., Any]) -> "OutputSpec":
        """Runs `infer`, which should be the trusted model, on each `(args, kwargs)`."""
        outputs = [_output_tensors(infer, sample) for sample in _parse_samples(data)]
        return cls(_shape_ranges(outputs))


@dataclass(frozen=True)
class GraphSpec:
    """The range of each input's and output's shape."""

    inputs: ShapeRanges
    outputs: ShapeRanges

    @classmethod
    def from_samples(cls, data: Iterable[Call], infer: Callable[..., Any]) -> "GraphSpec":
        """Runs `infer` on each `(args, kwargs)`, and at the smallest and largest input shapes.

        Those take each axis at its extreme, which no single sample need do.
        """
        samples = _parse_samples(data)
        input_ranges = _shape_ranges([tensors_in(sample.by_name) for sample in samples])
        extremes = [_resize_to(boundary, samples[0], input_ranges) for boundary in _Boundary]
        outputs = [_output_tensors(infer, sample) for sample in samples + extremes]
        return cls(input_ranges, _shape_ranges(outputs))


def check_inference_output_correctness(
    data: Iterable[Call], output_spec: OutputSpec, infer: Callable[..., Any], name: str
) -> None:
    """Runs each `(args, kwargs)`, and raises on any NaN, Inf or wrong shape in its outputs."""
    for number, sample in enumerate(_parse_samples(data), start=1):
        where = f"{name}, sample {number}"
        outputs = _output_tensors(infer, sample)
        for path, tensor in outputs.items():
            if count := _count_non_finite(tensor):
                raise CorrectnessValueError(
                    f"{where}: `{path}` has {count} NaN or Inf of {tensor.numel()}"
                )
        _check_shapes(outputs, output_spec.outputs, where)


def check_dynamic_shape_boundary_inference(
    sample: Call, graph_spec: GraphSpec, infer: Callable[..., Any], name: str
) -> None:
    """Runs the smallest and largest inputs. Only shapes count: resized values may be invalid."""
    [original] = _parse_samples([sample])
    for boundary in _Boundary:
        extreme = _resize_to(boundary, original, graph_spec.inputs)
        inputs = tensors_in(extreme.by_name)
        shapes = ", ".join(f"`{path}` {tuple(tensor.shape)}" for path, tensor in inputs.items())
        where = f"{name}, at the {boundary.name.lower()} shapes ({shapes})"
        try:
            outputs = _output_tensors(infer, extreme)
        except Exception as error:
            raise CorrectnessDynamicShapeError(f"{where}: {headline(error)}") from error
        _check_shapes(outputs, graph_spec.outputs, where)


def _parse_samples(data: Iterable[Call]) -> list[Sample]:
    samples = [Sample(tuple(args), dict(kwargs)) for args, kwargs in data]
    if not samples:
        raise ValueError("there are no samples, so nothing would be checked")
    return samples


def _output_tensors(infer: Callable[..., Any], sample: Sample) -> dict[str, torch.Tensor]:
    """Calls `infer` on a copy of the sample, and returns the output's tensors by path."""
    [copy] = copy_samples([sample])
    with torch.no_grad():
        output = infer(*copy.args, **copy.kwargs)
    found = {path: as_tensor(leaf) for path, leaf in leaves(output, "output")}
    return {path: leaf for path, leaf in found.items() if isinstance(leaf, torch.Tensor)}


def _count_non_finite(tensor: torch.Tensor) -> int:
    count = 0
    for [values] in chunks(tensor):
        is_non_finite = ~values.isfinite()
        count += int(is_non_finite.sum())
    return count


def _resize_to(boundary: _Boundary, sample: Sample, ranges: ShapeRanges) -> Sample:
    """Returns a copy of the sample, each tensor sliced or repeated to that end of its range."""
    [copy] = copy_samples([sample])
    tensors = tensors_in(copy.by_name)
    if tensors.keys() != ranges.keys():
        raise ValueError(f"the sample has the inputs {list(tensors)}, and the spec {list(ranges)}")
    for path, tensor in tensors.items():
        shape = ranges[path][boundary]
        for axis, size in enumerate(shape):
            tensor.data = resized(tensor.data, axis, size)
    return copy


def _shape_ranges(calls: list[dict[str, torch.Tensor]]) -> ShapeRanges:
    """Returns the smallest and largest size of each tensor's axes, over all the calls."""
    if any(_ranks(call) != _ranks(calls[0]) for call in calls):
        raise ValueError("the samples differ in their tensors or ranks. Make a spec for each kind")
    ranges = {}
    for path in calls[0]:
        shapes = [call[path].shape for call in calls]
        sizes_by_axis = list(zip(*shapes, strict=True))
        smallest = tuple(min(sizes) for sizes in sizes_by_axis)
        largest = tuple(max(sizes) for sizes in sizes_by_axis)
        ranges[path] = (smallest, largest)
    return ranges


def _ranks(tensors: dict[str, torch.Tensor]) -> dict[str, int]:
    return {path: tensor.dim() for path, tensor in tensors.items()}


def _check_shapes(outputs: dict[str, torch.Tensor], ranges: ShapeRanges, where: str) -> None:
    """Raises unless the outputs are exactly those of `ranges`, and each is within its range."""
    if outputs.keys() != ranges.keys():
        raise CorrectnessTensorShapeError(f"{where}: has {list(outputs)}, not {list(ranges)}")
    for path, (smallest, largest) in ranges.items():
        shape = tuple(outputs[path].shape)
        if not _is_between(smallest, shape, largest):
            wanted = smallest if smallest == largest else f"from {smallest} to {largest}"
            raise CorrectnessTensorShapeError(f"{where}: `{path}` has shape {shape}, not {wanted}")


def _is_between(smallest: Shape, shape: Shape, largest: Shape) -> bool:
    if len(shape) != len(smallest):
        return False
    axes = zip(smallest, shape, largest, strict=False)
    return all(low <= size <= high for low, size, high in axes)
