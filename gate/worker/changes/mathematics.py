"""The rule for two wide runs, in which rounding is so small that what remains is a change."""

import functools
from dataclasses import dataclass

import torch

from ..correctness.closeness import gap, typical_size
from ..correctness.compare import Pair, Problem
from ..correctness.exact import Names, describe_elements, element_problem
from ..correctness.scales import local_scales, size_without_outliers
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, Snapshot, leaf_of
from .recipes import NAMES
from .scope import Scope

FINE = 3e-7  # in float64, less than float32 can hold is rounding, such as a constant's last digit
COARSE = 1e-4  # where float32 took part. It is that dtype's tolerance for a backend

# Where both sides round, a ReLU's kink moves a gradient far more than any output.
COARSER_GRADIENTS = 100
# A tensor that is nothing but rounding noise has no size of its own. This multiple of its noise in
# the case's dtype stands in, or this share of its snapshot's largest tensor.
_NOISE_FACTOR, _LEAST_SHARE = 30, 1e-8
_REPEAT_FACTOR = 8  # times what a kernel differs from itself, or float32 from float64
_SHARED_SCALE = (Role.GRADIENT, Role.PARAMETER, Role.BUFFER)


@dataclass(frozen=True)
class SameMathematics:
    scope: Scope
    resolution: float
    native: Recording  # the base's, which shows how much float32 would round
    names: Names = NAMES

    def covers(self, pair: Pair) -> bool:
        return self.scope.covers(pair)

    def judge(self, pair: Pair) -> Problem | None:
        snapshot, path, now, before = pair
        if torch.equal(now, before):
            return None
        if not is_inexact(before):
            text = element_problem(now, before, NAMES)
            return Problem(text) if text else None
        allowed = self.resolution
        if allowed > FINE and snapshot.role is Role.GRADIENT:
            allowed *= COARSER_GRADIENTS
        native = leaf_of(self.native, snapshot, path)
        if not is_inexact(native) or native.shape != before.shape:
            native = before
        scales, room = self._scales(pair, native)
        found = gap(now, before, scales, allowed, torch.tensor(room).expand(now.shape))
        if not found.beyond:
            return None
        text = describe_elements(now, before, found.worst_index, found.beyond, NAMES)
        return Problem(text, found.worst, allowed)

    def _scales(self, pair: Pair, native: torch.Tensor) -> tuple[list[torch.Tensor], float]:
        """What an element's error is relative to, and how much of it is free."""
        snapshot, _, _, before = pair
        is_fine, is_shared = self.resolution <= FINE, snapshot.role in _SHARED_SCALE
        share = _LEAST_SHARE if is_fine else 1e-2 * is_shared
        size = size_without_outliers(before)
        whole = max(size, share * largest_size(snapshot))
        noise = size_without_outliers(native - before)
        as_float32 = min(1.0, torch.finfo(torch.float32).eps / torch.finfo(native.dtype).eps)
        room = _REPEAT_FACTOR * self.scope.noise(pair) * as_float32
        if not is_fine:
            room += _REPEAT_FACTOR * noise * as_float32
        if noise > whole:
            whole, room = _NOISE_FACTOR * noise, room + noise * as_float32
        if whole > size or snapshot.role in (Role.GRADIENT, Role.PARAMETER):
            return [torch.tensor(whole, dtype=torch.float64)], room
        # A small row or column has its own scale, down to where float32 would round it.
        scales = local_scales(before, native, 2 * self.resolution / as_float32)
        least = (_LEAST_SHARE if is_fine or native.dtype is not before.dtype else 1e-2) * whole
        return [scale.clamp(min=least) for scale in scales], room


@functools.lru_cache(maxsize=1)  # asked once for each of a snapshot's tensors
def largest_size(snapshot: Snapshot) -> float:
    return max((typical_size(t) for t in snapshot.leaves.values() if is_inexact(t)), default=0.0)
