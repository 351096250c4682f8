"""Describes a weight or an input in a few numbers, to compare it with one that isn't in memory.

Stored outputs hold these summaries, so their fields and formulas are part of that file's format.
"""

import math
from dataclasses import dataclass

import torch

from ...system.files import digest
from ..model.digests import checksum
from ..model.leaves import as_tensor, is_inexact
from .projections import are_near, project
from .weights import tensors_of

# How far two ways to compute one tensor may differ, as a share of its norm. A choice: 32 roundings
# leave room for a formula of several steps.
_LEAST_ROUNDING = 32 * torch.finfo(torch.float32).eps
# A choice: the smallest and the largest element may be off by more than the tensor as a whole.
_EXTREMES_FACTOR = 4
# How many standard errors two draws' mean or deviation may differ by. Chance stays below about 5.
_STANDARD_ERRORS = 8
# About the most elements that the statistics come from. A choice: it bounds time and memory.
_MAX_ELEMENTS = 2**20
_CHECKSUM_LENGTH = 16  # hex digits, as the stored outputs have them


@dataclass(frozen=True)
class Summary:
    form: str  # the shapes of the value's tensors, or the value itself if it has none
    checksum: str
    size: int = 0  # how many elements the next three fields come from
    mean: float = 0.0
    deviation: float = 0.0
    extremes: tuple[str, ...] = ()  # the minimum and the maximum, as text since JSON has no Inf
    projections: tuple[tuple[float, ...], ...] = ()  # one for each tensor, if they were asked for
    rounding: float = 0.0  # the share by which rounding may move it, which is 0 for integers

    @property
    def figures(self) -> str:
        return f"mean {self.mean:.3g} and deviation {self.deviation:.3g}"

    def is_near(self, other: "Summary") -> bool:
        """Tells whether the two values are equal but for rounding."""
        if self.checksum == other.checksum:
            return True
        tolerance = max(self.rounding, other.rounding)
        if self.form != other.form or len(self.projections) != len(other.projections):
            return False
        if not tolerance or not self._has_extremes_of(other, _EXTREMES_FACTOR * tolerance):
            return False
        pairs = zip(self.projections, other.projections, strict=True)
        return all(are_near(one, two, tolerance) for one, two in pairs)

    def is_drawn_like(self, other: "Summary") -> bool:
        """Tells whether chance explains how the two means and deviations differ."""
        size = min(self.size, other.size)
        if size < 2:
            return True
        allowed = _STANDARD_ERRORS * max(self.deviation, other.deviation) * math.sqrt(2 / size)
        difference = max(abs(self.mean - other.mean), abs(self.deviation - other.deviation))
        return difference <= allowed

    def _has_extremes_of(self, other: "Summary", tolerance: float) -> bool:
        absolute_tolerance = tolerance * (abs(self.mean) + self.deviation)
        return all(
            math.isclose(float(one), float(two), rel_tol=tolerance, abs_tol=absolute_tolerance)
            for one, two in zip(self.extremes, other.extremes, strict=False)
        )


def summarise(value: object, *, with_projections: bool = True) -> Summary:
    """Describes a tensor, a quantised weight made of several, or any other value."""
    tensors = [as_tensor(tensor).cpu() for tensor in tensors_of(value)]
    if not any(tensor.numel() for tensor in tensors):
        form = str(tuple(tensors[0].shape)) if tensors else repr(value)
        return Summary(form, checksum(value))
    elements = _sample_elements(max(tensors, key=torch.Tensor.numel))
    deviation, mean = torch.std_mean(elements.nan_to_num(0, 0, 0), correction=0)
    checksums = [checksum(tensor) for tensor in tensors]
    projections = [project(tensor) for tensor in tensors] if with_projections else []
    epsilons = [torch.finfo(tensor.dtype).eps for tensor in tensors if is_inexact(tensor)]
    return Summary(
        form=" ".join(str(tuple(tensor.shape)) for tensor in tensors),
        checksum=digest(*checksums)[:_CHECKSUM_LENGTH],
        size=len(elements),
        mean=float(mean),
        deviation=float(deviation),
        extremes=tuple(repr(float(extreme)) for extreme in elements.aminmax()),
        projections=tuple(tuple(projection) for projection in projections),
        rounding=max(_LEAST_ROUNDING, *epsilons) if epsilons else 0.0,
    )


def _sample_elements(tensor: torch.Tensor) -> torch.Tensor:
    """Returns evenly spaced elements, or their real parts, in float64."""
    step = tensor.numel() // _MAX_ELEMENTS + 1
    elements = tensor.reshape(-1)[::step]
    if elements.is_complex():
        elements = elements.real
    return elements.double()
