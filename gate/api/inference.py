"""Checks that need no reference: finite outputs, and shapes within recorded ranges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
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
        return cls(_ranges([_outputs(infer, sample) for sample in _samples(data)]))


@dataclass(frozen=True)
class GraphSpec:
    """The range of each input's and output's shape."""

    inputs: ShapeRanges
    outputs: ShapeRanges

    @classmethod
    def from_samples(cls, data: Iterable[Call], infer: Callable[..., Any]) -> "GraphSpec":
        """Also runs `infer` at the two boundaries, which no one sample need reach on every axis."""
        samples = _samples(data)
        inputs = _ranges([tensors_in(sample.by_name) for sample in samples])
        calls = samples + [_at_boundary(samples[0], inputs, end) for end in (0, 1)]
        return cls(inputs, _ranges([_outputs(infer, sample) for sample in calls]))


def check_inference_output_correctness(
    data: Iterable[Call], output_spec: OutputSpec, infer: Callable[..., Any], name: str
) -> None:
    """Runs each `(args, kwargs)`, and raises on any NaN, Inf or wrong shape in its outputs."""
    for number, sample in enumerate(_samples(data), start=1):
        outputs = _outputs(infer, sample)
        for path, tensor in outputs.items():
            if count := sum(int((~values.isfinite()).sum()) for (values,) in chunks(tensor)):
                raise CorrectnessValueError(
                    f"{name}, sample {number}: `{path}` has {count} NaN or Inf of {tensor.numel()}"
                )
        _check_shapes(outputs, output_spec.outputs, f"{name}, sample {number}")


def check_dynamic_shape_boundary_inference(
    sample: Call, graph_spec: GraphSpec, infer: Callable[..., Any], name: str
) -> None:
    """Runs the smallest and largest inputs. Only shapes count: resized values may be invalid."""
    for end, extreme in enumerate(("smallest", "largest")):
        boundary = _at_boundary(_samples([sample])[0], graph_spec.inputs, end)
        inputs = tensors_in(boundary.by_name).items()
        shapes = ", ".join(f"`{path}` {tuple(tensor.shape)}" for path, tensor in inputs)
        place = f"{name}, at the {extreme} shapes ({shapes})"
        try:
            outputs = _outputs(infer, boundary)
        except Exception as error:
            raise CorrectnessDynamicShapeError(f"{place}: {headline(error)}") from error
        _check_shapes(outputs, graph_spec.outputs, place)


def _samples(data: Iterable[Call]) -> list[Sample]:
    samples = [Sample(tuple(args), dict(kwargs)) for args, kwargs in data]
    if not samples:
        raise ValueError("there are no samples, so nothing would be checked")
    return samples


def _outputs(infer: Callable[..., Any], sample: Sample) -> dict[str, torch.Tensor]:
    [copy] = copy_samples([sample])
    with torch.no_grad():
        output = infer(*copy.args, **copy.kwargs)
    found = {path: as_tensor(leaf) for path, leaf in leaves(output, "output")}
    return {path: leaf for path, leaf in found.items() if isinstance(leaf, torch.Tensor)}


def _at_boundary(sample: Sample, ranges: ShapeRanges, end: int) -> Sample:
    [boundary] = copy_samples([sample])
    tensors = tensors_in(boundary.by_name)
    if tensors.keys() != ranges.keys():
        raise ValueError(f"the sample has the inputs {list(tensors)}, and the spec {list(ranges)}")
    for path, tensor in tensors.items():
        for axis, size in enumerate(ranges[path][end]):
            tensor.data = resized(tensor.data, axis, size)
    return boundary


def _ranges(calls: list[dict[str, torch.Tensor]]) -> ShapeRanges:
    if len({frozenset((path, t.dim()) for path, t in call.items()) for call in calls}) > 1:
        raise ValueError("the samples differ in their tensors or ranks. Make a spec for each kind")
    sizes = {
        path: list(zip(*(call[path].shape for call in calls), strict=True)) for path in calls[0]
    }
    return {path: (tuple(map(min, axes)), tuple(map(max, axes))) for path, axes in sizes.items()}


def _check_shapes(outputs: dict[str, torch.Tensor], ranges: ShapeRanges, place: str) -> None:
    if outputs.keys() != ranges.keys():
        raise CorrectnessTensorShapeError(f"{place}: has {list(outputs)}, not {list(ranges)}")
    for path, (smallest, largest) in ranges.items():
        shape = tuple(outputs[path].shape)
        axes = zip(smallest, shape, largest, strict=False)
        if len(shape) != len(smallest) or not all(low <= size <= high for low, size, high in axes):
            wanted = smallest if smallest == largest else f"from {smallest} to {largest}"
            raise CorrectnessTensorShapeError(f"{place}: `{path}` has shape {shape}, not {wanted}")
