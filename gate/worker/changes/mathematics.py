"""The rule for the two sides' float64 runs, which round so little that a difference is a change.

An element's error is its difference, less an *allowance* for noise, over its size plus a *scale*.
The error may be as large as the comparison's *resolution*: `FINE`, or `COARSE` if float32 took part
in either run. The *native* run is the base's in the case's own dtype.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..correctness.closeness import gap
from ..correctness.compare import Pair, Problem
from ..correctness.exact import Names, describe_elements, element_problem
from ..correctness.scales import largest_size, local_scales, size_without_outliers
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, leaf_of
from .scope import SIDE_NAMES, Scope

# A choice, a little above float32's machine epsilon of 1.2e-7: what float32 can't hold, such as a
# constant's last digit, counts as rounding.
FINE = 3e-7
COARSE = 1e-4  # float32's tolerance in the check of a backend
# Times the tolerance, for a gradient where both sides round. A choice: an input that crosses a
# ReLU's kink moves a gradient far more than any output.
GRADIENT_FACTOR = 100

# The smallest scale, as a share of the tensor's size or of its snapshot's largest tensor's. Both
# are choices: below them, a value is taken for the noise of float64, or of float32.
_LEAST_FINE_SHARE = 1e-8
_LEAST_COARSE_SHARE = 1e-2
# A tensor that is all rounding noise has no size of its own, so this multiple of the native run's
# error stands in. A choice, as in the check of backends.
_NOISE_FACTOR = 30
# The allowance, in multiples of noise that was seen once. A choice: another run may have more.
_ALLOWANCE_FACTOR = 8
# The roles whose tensors are measured against their snapshot's largest at either resolution.
_ROLES_WITH_SHARED_SCALE = (Role.GRADIENT, Role.PARAMETER, Role.BUFFER)


class _Yardstick(NamedTuple):
    scales: list[torch.Tensor]  # they broadcast, and each element has the smallest
    allowance: float


@dataclass(frozen=True)
class SameMathematics:
    scope: Scope
    resolution: float
    native: Recording  # shows how much float32 would round each tensor
    names: Names = SIDE_NAMES

    def covers(self, pair: Pair) -> bool:
        return self.scope.covers(pair)

    def judge(self, pair: Pair) -> Problem | None:
        now, before = pair.actual, pair.expected
        if torch.equal(now, before):
            return None
        if not is_inexact(before):
            text = element_problem(now, before, SIDE_NAMES)
            return Problem(text) if text else None
        allowed = self.resolution
        if not self._is_fine and pair.snapshot.role is Role.GRADIENT:
            allowed *= GRADIENT_FACTOR
        scales, allowance = self._yardstick(pair)
        found = gap(now, before, scales, allowed, torch.tensor(allowance).expand(now.shape))
        if not found.beyond:
            return None
        text = describe_elements(now, before, found.worst_index, found.beyond, SIDE_NAMES)
        return Problem(text, found.worst, allowed)

    @property
    def _is_fine(self) -> bool:
        return self.resolution <= FINE

    def _yardstick(self, pair: Pair) -> _Yardstick:
        before = pair.expected
        native = leaf_of(self.native, pair.snapshot, pair.path)
        if not is_inexact(native) or native.shape != before.shape:
            native = before
        size = size_without_outliers(before)
        scale = max(size, self._least_share_of_largest(pair) * largest_size(pair.snapshot))

        # Noise that was measured in a 16-bit dtype is scaled down to what float32 would have.
        to_float32 = min(1.0, torch.finfo(torch.float32).eps / torch.finfo(native.dtype).eps)
        native_error = size_without_outliers(native - before)
        allowance = _ALLOWANCE_FACTOR * self.scope.noise(pair) * to_float32
        if not self._is_fine:
            allowance += _ALLOWANCE_FACTOR * native_error * to_float32
        if native_error > scale:  # the tensor is all noise
            scale = _NOISE_FACTOR * native_error
            allowance += native_error * to_float32

        if scale > size or pair.snapshot.role in (Role.GRADIENT, Role.PARAMETER):
            return _Yardstick([torch.tensor(scale, dtype=torch.float64)], allowance)
        # A small row or column has its own scale, down to where float32 would round it.
        scales = local_scales(before, native, 2 * self.resolution / to_float32)
        if self._is_fine or native.dtype is not before.dtype:
            least = _LEAST_FINE_SHARE * scale
        else:  # the base ran in no wider dtype, so nothing shows how a small row rounds
            least = _LEAST_COARSE_SHARE * scale
        return _Yardstick([local.clamp(min=least) for local in scales], allowance)

    def _least_share_of_largest(self, pair: Pair) -> float:
        """Returns the tensor's smallest scale, as a share of its snapshot's largest tensor."""
        if self._is_fine:
            return _LEAST_FINE_SHARE
        if pair.snapshot.role in _ROLES_WITH_SHARED_SCALE:
            return _LEAST_COARSE_SHARE
        return 0.0
