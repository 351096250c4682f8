"""What `accept` records of a change: all that was compared, in a few characters.

What must match exactly is hashed. The floats become a few random projections, which another
machine gives again but for rounding. Each tensor weighs alike, and so does each row and column.
"""

import math
from collections.abc import Iterable, Iterator

import torch

from ...records import Signature
from ...system.files import digest
from ..correctness.closeness import gap, typical_size
from ..correctness.rules import default_tolerance
from ..correctness.scales import local_scales, size_without_outliers
from ..model.blind_spots import generator_for
from ..model.digests import checksum
from ..model.leaves import Structure, is_inexact
from ..model.snapshot import Recording, Role, Snapshot, leaf_of
from .mathematics import largest_size
from .recipes import Mismatch
from .rounding import typical_error
from .sketch import SIZE, sketch

_LEAST_SHARE = 1e-8  # of a tensor's size, below which a row or column is float64's own noise
_TRUE_ZERO = 1e-12  # likewise for an element
_SMALL_GRADIENT = 1e-3  # of the largest. One that is smaller may be noise, so it weighs less
_NOISE = 100  # times its own size, by which the native run is off where a tensor is truly zero


def sign(
    native: Recording,
    wide: Recording | None,
    facts: object,
    mismatches: Iterable[Mismatch],
    given: str,
    resolution: float,
) -> Signature:
    """`facts` is whatever else was compared, such as the checkpoint's keys."""
    exact: list[object] = [facts]
    parts: dict[str, list[float]] = {}
    errors = [0.0]
    for number, snapshot, path, own in _leaves(native):
        name, leaf = f"{snapshot.role} {number} {path}", leaf_of(wide, snapshot, path)
        if not isinstance(own, torch.Tensor):
            exact.append((name, _form(own)))
            continue
        if not isinstance(leaf, torch.Tensor) or leaf.shape != own.shape:
            leaf = own
        exact.append((name, own.dtype, tuple(own.shape), snapshot.labels.get(path)))
        if not is_inexact(own):
            exact.append(checksum(leaf))
            errors.append(float((own != leaf).sum()) / max(1, own.numel()))
        elif own.numel():
            exact.append(checksum(own.real.nan_to_num(1, 2, 3).float().where(~own.isfinite(), 0)))
            if not _is_noise(own, leaf):
                parts[name] = _projections(leaf, _least_size(snapshot))
                errors.append(_error(own, leaf, snapshot))
    for mismatch in mismatches:
        exact.append((mismatch.name, mismatch.recipe and mismatch.recipe.form))
        for index, (*numbers, norm) in enumerate(
            mismatch.recipe.sketches if mismatch.recipe else ()
        ):
            if norm:
                parts[f"{mismatch.name} {index}"] = [n / norm + math.log(norm) for n in numbers]
    total = torch.zeros(SIZE, dtype=torch.float64)
    for name, numbers in parts.items():
        total += torch.tensor(numbers, dtype=torch.float64) * _signs(name)
    return Signature(
        exact=digest(sorted(map(repr, exact)))[:8],
        given=given,
        numbers=tuple(total.tolist()),
        tensors=len(parts),
        resolution=resolution,
        error=max(errors),
    )


def _leaves(recording: Recording) -> Iterator[tuple[int, Snapshot, str, object]]:
    """Each with its snapshot's number among those of its role, which no wording of ours moves."""
    for role in Role:
        for number, snapshot in enumerate(s for s in recording if s.role is role):
            for path, leaf in snapshot.leaves.items():
                is_clock = (
                    isinstance(leaf, torch.Tensor)
                    and leaf.dtype is torch.float64
                    and not leaf.dim()
                )
                if role is not Role.STATE or (path in snapshot.labels and not is_clock):
                    yield number, snapshot, path, leaf


def _form(leaf: object) -> object:
    if isinstance(leaf, Structure) and leaf.uses:
        return leaf.uses, leaf.positions
    return repr(leaf)


def _is_noise(native: torch.Tensor, exact: torch.Tensor) -> bool:
    return typical_error(native, exact) > _NOISE


def _least_size(snapshot: Snapshot) -> float:
    is_shared = snapshot.role in (Role.GRADIENT, Role.PARAMETER)
    return _SMALL_GRADIENT * largest_size(snapshot) if is_shared else 0.0


def _projections(tensor: torch.Tensor, least: float) -> list[float]:
    values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    values = values.double().nan_to_num(0, 0, 0)
    # Sizes leave out zeros, so what is zero but for noise must be zero on every machine.
    values = values.where(values.abs() > _TRUE_ZERO * typical_size(values), 0)
    whole = size_without_outliers(values) or float(values.abs().max())
    if not whole:
        return [0.0] * SIZE
    if least:
        scales = [torch.tensor(whole, dtype=torch.float64)]
        weight = min(1.0, whole / least)
    else:
        scales = [
            s.where(s > 0, whole).clamp(min=_LEAST_SHARE * whole) for s in local_scales(values)
        ]
        weight = 1.0
    smallest = scales[0]
    for scale in scales[1:]:
        smallest = torch.minimum(smallest, scale)
    total = torch.zeros(SIZE, dtype=torch.float64)
    for index, part in enumerate([(values / smallest).asinh(), *(s.log() for s in scales)]):
        numbers = torch.tensor(sketch(part)[:SIZE], dtype=torch.float64)
        total += numbers * _signs(str(index)) / math.sqrt(part.numel())
    return list((weight * total).tolist())


def _error(native: torch.Tensor, exact: torch.Tensor, snapshot: Snapshot) -> float:
    """How far the run that users make is from the wide one, which the projections can't show."""
    if snapshot.role in (Role.GRADIENT, Role.PARAMETER):
        return (
            typical_error(native, exact)
            if size_without_outliers(exact) > _least_size(snapshot)
            else 0.0
        )
    return gap(native, exact, size_without_outliers(exact) or default_tolerance(native.dtype)).worst


def _signs(name: str) -> torch.Tensor:
    return torch.randint(2, (SIZE,), generator=generator_for(name)) * 2 - 1
