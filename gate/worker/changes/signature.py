"""Condenses all that was compared of this tree into the short signature that `accept` records.

What must match exactly is hashed. The floats, from the float64 (*wide*) run if there is one, become
a few random projections, which another machine gives again but for rounding. Each tensor weighs
alike, and so does each row and column. Users' baselines hold signatures, so a change to any
formula, constant or hashed value here voids their acceptances.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ...records import Signature
from ...system.files import digest
from ..correctness.closeness import gap, typical_size
from ..correctness.eager_rounding import ROLES_WITH_SHARED_SCALE, shared_scale
from ..correctness.rules import default_tolerance
from ..correctness.scales import local_scales, size_without_outliers
from ..model.digests import checksum
from ..model.leaves import Structure, is_inexact
from ..model.snapshot import Recording, Role, Snapshot, leaf_of
from .error_measures import typical_error
from .mathematics import FINE
from .projections import DIRECTIONS, project, signs_for
from .recipes import Mismatch
from .sides import Sides
from .weights import checkpoint, generation_settings, shapes_of, tied_keys

# Each of these is a choice between covering a further small change, and failing on another machine.
_LEAST_SLICE_SHARE = 1e-8  # of a tensor's size, below which a row or column is float64's own noise
_LEAST_ELEMENT_SHARE = 1e-12  # of a tensor's size, below which an element is such noise
_SMALL_GRADIENT_SHARE = 1e-3  # of the largest. A smaller gradient may be noise, so it weighs less
_NOISE_ERROR = 100  # a tensor with more typical error is truly zero, and only noise is left of it
_TOLERANCE_PARTS = 10  # without float64, a tensor may move by one such part of its tolerance

_DIGEST_LENGTH = 8  # hex digits. A choice: short enough for a cell of the baseline


def sign(sides: Sides) -> Signature:
    """Returns the signature of this tree's results, on the base's weights and inputs."""
    parts = _Parts(exact=[_facts_outside_recording(sides)])
    wide = sides.wide.recording if sides.wide else None
    for number, snapshot in _numbered_by_role(sides.now.recording):
        for path in _signed_paths(snapshot):
            name = f"{snapshot.role} {number} {path}"
            parts.add_leaf(name, snapshot, path, leaf_of(wide, snapshot, path))
    for mismatch in sides.match.mismatches:
        parts.add_mismatch(mismatch)

    total = torch.zeros(DIRECTIONS, dtype=torch.float64)
    for name, numbers in parts.projections.items():
        total += torch.tensor(numbers, dtype=torch.float64) * signs_for(name)
    is_fine = sides.wide_dtype is torch.float64
    return Signature(
        exact=digest(sorted(repr(part) for part in parts.exact))[:_DIGEST_LENGTH],
        given=sides.base.given,
        numbers=tuple(total.tolist()),
        tensors=len(parts.projections),
        resolution=FINE if is_fine else sides.tolerance / _TOLERANCE_PARTS,
        error=parts.worst_error,
        module_error=max(sides.module_errors.values(), default=0.0),
    )


@dataclass
class _Parts:
    """Collects what goes into a signature."""

    exact: list[object]  # each is hashed by its `repr`
    projections: dict[str, list[float]] = field(default_factory=dict)  # by the tensor's name
    worst_error: float = 0.0  # of the case's own dtype against float64, which no projection shows

    def add_leaf(self, name: str, snapshot: Snapshot, path: str, wide: object) -> None:
        """Adds a leaf of the run in the case's own dtype. `wide` is that leaf in the wide run."""
        native = snapshot.leaves[path]
        if not isinstance(native, torch.Tensor):
            self.exact.append((name, _form(native)))
            return
        if not isinstance(wide, torch.Tensor) or wide.shape != native.shape:
            wide = native
        self.exact.append((name, native.dtype, tuple(native.shape), snapshot.labels.get(path)))
        if not is_inexact(native):
            self.exact.append(checksum(wide))
            flipped_share = float((native != wide).sum()) / max(1, native.numel())
            self.worst_error = max(self.worst_error, flipped_share)
        elif native.numel():
            self.exact.append(checksum(_non_finite_marks(native)))
            if typical_error(native, wide) > _NOISE_ERROR:
                return
            self.projections[name] = _project_evenly(wide, _least_size(snapshot))
            self.worst_error = max(self.worst_error, _error(native, wide, snapshot))

    def add_mismatch(self, mismatch: Mismatch) -> None:
        """Adds a weight or input that really differs, by its value with order-independent draws."""
        if mismatch.recipe is None:
            self.exact.append((mismatch.name, None))
            return
        self.exact.append((mismatch.name, mismatch.recipe.form))
        for index, (*products, norm) in enumerate(mismatch.recipe.projections):
            if norm:  # its logarithm makes another scale show too
                numbers = [product / norm + math.log(norm) for product in products]
                self.projections[f"{mismatch.name} {index}"] = numbers


def _facts_outside_recording(sides: Sides) -> object:
    """Returns all else that was compared, as plain values whose `repr` is hashed."""
    runs = sides.runs
    copy = runs.copy()
    return (
        sorted(shapes_of(checkpoint(copy.model)).items()),
        sorted(sorted(keys) for keys in tied_keys(copy.model)),
        sorted(copy.dropout.items()),
        sorted(generation_settings(copy.model, runs.case).items()),
        sorted(runs.copies.modes_as_built.items()),
        sorted(sides.now.draws.items()),
        (bool(sides.match.breaches), sides.handover.takes_inputs),
    )


def _numbered_by_role(recording: Recording) -> Iterator[tuple[int, Snapshot]]:
    """Numbers the snapshots of each role, so that no signature depends on a moment's wording."""
    for role in Role:
        yield from enumerate(snapshot for snapshot in recording if snapshot.role is role)


def _signed_paths(snapshot: Snapshot) -> list[str]:
    """Returns every path, but of state only those that a call wrote and that may be no clock."""
    if snapshot.role is not Role.STATE:
        return list(snapshot.leaves)
    return [
        path
        for path, leaf in snapshot.leaves.items()
        if path in snapshot.labels and not _may_be_clock(leaf)
    ]


def _may_be_clock(leaf: object) -> bool:
    """Tells whether the leaf is a float64 scalar, which is how a Python float is recorded."""
    return isinstance(leaf, torch.Tensor) and leaf.dtype is torch.float64 and leaf.dim() == 0


def _form(leaf: object) -> object:
    """Returns what a caller can do with a container, whatever its class, or else the `repr`."""
    if isinstance(leaf, Structure) and leaf.uses:
        return leaf.uses, leaf.positions
    return repr(leaf)


def _non_finite_marks(tensor: torch.Tensor) -> torch.Tensor:
    """Returns 0 for each finite element, 1 for NaN, 2 for Inf and 3 for -Inf."""
    marks = tensor.real.nan_to_num(nan=1, posinf=2, neginf=3).float()
    return marks.where(~tensor.isfinite(), 0)


def _least_size(snapshot: Snapshot) -> float:
    """Returns the size below which a gradient or parameter may be noise, and 0 for other roles."""
    return _SMALL_GRADIENT_SHARE * shared_scale(snapshot)


def _project_evenly(tensor: torch.Tensor, least_size: float) -> list[float]:
    """Projects a tensor so that the same relative change moves the result alike, wherever it is.

    With a `least_size`, the tensor has one scale as a whole, and weighs less if it is smaller.
    """
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    values = tensor.double().nan_to_num(0, 0, 0)
    # Sizes leave out zeros, so what is zero but for noise must be zero on every machine.
    values = values.where(values.abs() > _LEAST_ELEMENT_SHARE * typical_size(values), 0)
    size = size_without_outliers(values) or float(values.abs().max())
    if not size:
        return [0.0] * DIRECTIONS
    if least_size:
        scales = [torch.tensor(size, dtype=torch.float64)]
        weight = min(1.0, size / least_size)
    else:
        scales = [
            scale.where(scale > 0, size).clamp(min=_LEAST_SLICE_SHARE * size)
            for scale in local_scales(values)
        ]
        weight = 1.0

    # `asinh` keeps an outlier from hiding the rest. Dividing loses the scales, so they are added.
    smallest_scale = functools.reduce(torch.minimum, scales)
    parts = [(values / smallest_scale).asinh(), *(scale.log() for scale in scales)]
    total = torch.zeros(DIRECTIONS, dtype=torch.float64)
    for index, part in enumerate(parts):
        products = torch.tensor(project(part)[:DIRECTIONS], dtype=torch.float64)
        total += products * signs_for(str(index)) / math.sqrt(part.numel())
    return list((weight * total).tolist())


def _error(native: torch.Tensor, wide: torch.Tensor, snapshot: Snapshot) -> float:
    """Returns a gradient's or parameter's typical error, and any other tensor's worst."""
    size = size_without_outliers(wide)
    if snapshot.role in ROLES_WITH_SHARED_SCALE:
        return typical_error(native, wide) if size > _least_size(snapshot) else 0.0
    return gap(native, wide, size or default_tolerance(native.dtype)).worst
