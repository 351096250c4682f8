"""Says how far rounding could move each tensor: a tolerance, plus a multiple of its noise."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...protocol.steps import Tensors
from .pairs import Pair

# The machine epsilons of the dtypes that are coarser than float32.
_COARSE_EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7}

# The relative errors that pass with no noise at all. Each is a choice.
_TOLERANCES = {
    Tensors.GRADIENTS: 2e-6,  # 16 machine epsilons. Any more has to be shown by the noise
    # These three are shares of the last move. Adam's `1 - 0.999` is off by 1.3e-5 in float32, and
    # an average's `1 - 0.9999` by 1.7e-4.
    Tensors.UPDATED: 3e-4,
    Tensors.WEIGHTS: 3e-4,
    Tensors.COPIES: 1e-3,
    Tensors.EVALUATED: 1e-4,  # as for a model's outputs
}
# Before the first step, they are shares of the values. A buffer may be a computed table.
_INITIAL_TOLERANCES = {Tensors.WEIGHTS: 1e-6, Tensors.COPIES: 1e-4}
_COARSE_ROUNDINGS = 4  # machine epsilons that pass in a 16-bit dtype. A choice, as for a model
_NOISE_FACTOR = 4  # times the noise is clearly more. A choice, as for a model's typical error
_LOSS_TOLERANCE = 2e-6  # a choice, as for the gradients
_NORM_TOLERANCE = 1e-4  # a choice: clipping sums millions of squares in float32
# Of the gradients' limit, for runs that agree in float64. A choice: a batch norm in `channels_last`
# needs several times the limit, and a cancellation that loses half the digits should still block.
_EXACT_FACTOR = 30


class Excess(NamedTuple):
    name: str
    error: float
    allowed: float


@dataclass(frozen=True)
class Limits:
    # The most that rounding moved each of these in any step.
    gradients: dict[str, float]
    copies: dict[str, float]
    loss: float
    norm: float
    dtype: str  # the coarsest that the leader computed in
    is_same_in_float64: bool = False

    @classmethod
    def of(cls, pairs: Sequence[Pair], noise: Sequence[Pair]) -> "Limits":
        return cls(
            gradients=_largest_errors(noise, Tensors.GRADIENTS),
            copies=_largest_errors(noise, Tensors.COPIES),
            loss=max((pair.loss_error for pair in noise), default=0.0),
            norm=max((pair.norm_error for pair in noise), default=0.0),
            dtype=max((pair.leader.dtype for pair in pairs), key=coarseness, default="float32"),
        )

    @property
    def for_loss(self) -> float:
        allowed = max(_LOSS_TOLERANCE, coarseness(self.dtype)) + _NOISE_FACTOR * self.loss
        return allowed * _EXACT_FACTOR if self.is_same_in_float64 else allowed

    @property
    def for_norm(self) -> float:
        return max(_NORM_TOLERANCE, coarseness(self.dtype)) + _NOISE_FACTOR * self.norm

    def worst(self, pair: Pair, kind: Tensors) -> Excess | None:
        """Returns the tensor that is furthest past its limit, if any is."""
        tolerance = _TOLERANCES[kind]
        if pair.own.position == 0:
            tolerance = _INITIAL_TOLERANCES.get(kind, tolerance)
        # An evaluation runs on unperturbed weights, but rounds no more than a backward pass.
        noises = {
            Tensors.GRADIENTS: self.gradients,
            Tensors.EVALUATED: self.gradients,
            Tensors.COPIES: self.copies,
        }.get(kind, {})
        usual_noise = statistics.median(noises.values() or [0.0])
        if kind is Tensors.COPIES:  # a batch norm's noise says nothing of an average
            usual_noise = 0.0

        excesses = []
        for name, error in pair.errors(kind).items():
            dtype = self.dtype if kind is Tensors.EVALUATED else pair.own.tensors(kind)[name].dtype
            noise = max(noises.get(name, 0.0), usual_noise)
            allowed = max(tolerance, _COARSE_ROUNDINGS * coarseness(dtype)) + _NOISE_FACTOR * noise
            if kind is Tensors.GRADIENTS and self.is_same_in_float64:
                allowed *= _EXACT_FACTOR
            if error > allowed:
                excesses.append(Excess(name, error, allowed))
        return max(excesses, key=lambda excess: excess.error / excess.allowed, default=None)


def coarseness(dtype: str) -> float:
    return _COARSE_EPSILONS.get(dtype, 0.0)


def _largest_errors(pairs: Sequence[Pair], kind: Tensors) -> dict[str, float]:
    largest: dict[str, float] = {}
    for pair in pairs:
        for name, error in pair.errors(kind).items():
            largest[name] = max(largest.get(name, 0.0), error)
    return largest
