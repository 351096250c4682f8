"""The rule for the two sides' runs in the case's own dtype: close in every element, row and column.

Both are measured against the base's float64 run, whose values count as *exact*. What is allowed
comes from the base's error, since lost precision would otherwise excuse itself. A *tie* is a close
decision, such as an argmax, that rounding may turn. An *allowance* is how far an element may be off
before its error starts. In a `Pair`, `actual` is this tree's leaf and `expected` is the base's.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch

from ...units import relative_size
from ..correctness.closeness import distance, gap
from ..correctness.compare import Fault, Pair, Problem
from ..correctness.exact import Names, describe_elements, element_problem
from ..correctness.rules import Rules
from ..correctness.scales import largest_size, local_scales, size_without_outliers, slice_sizes
from ..correctness.ties import explained_by_tie
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, are_equal, leaf_of
from .error_measures import ALL_NOISE, has_32_bits_or_more, typical_error
from .mathematics import GRADIENT_FACTOR
from .scope import SIDE_NAMES, Scope

# Each of these is a choice between blocking honest rounding and passing a small loss of precision.
# `benchmarks/changes` measures how often each of the two happens.

# How many times the base's error is clearly more.
_TYPICAL_FACTOR = 4.0  # for a tensor's typical error, and for a row's or a column's
_FEW_ELEMENTS_FACTOR = 16.0  # for a small tensor's typical error, which proves less
_WORST_FACTOR = 8.0  # for the worst element, and for counts of elements, which vary more
_NOISE_FACTOR = 30  # for a tensor that is all noise, of which two draws may differ so much

_FEW_ELEMENTS = 64  # a tensor with fewer is small
_LEAST_SLICE = 16  # a row or column with fewer elements has no error of its own
_TIE_FACTOR = 10  # times the typical error, beyond which the base's worst may come from a tie
_ONE_DIGIT = 0.1  # a value with less error than this has its first digit right
_MAX_TOLERANCE = 0.5  # for a tensor as a whole, however coarse its dtype
# Nothing is judged at a scale so many times below the whole's: a gradient or parameter beside the
# largest one, or a row or column beside its tensor.
_SCALE_RANGE = 100

# Typical errors that always pass.
_ANY_ORDER_EPSILONS = 32  # of float32 or float64, which another order of summing may give
_FLOAT32_KERNEL_ERROR = 2e-5  # what a table or a kernel in float32 may be off by

# The base's error counts as at least that of rounding the exact result once.
_ONE_ROUNDING_EPSILONS = 1 / 8

# An exact value below `_ZERO_SHARE` of its tensor's size may be the root of a rounded zero, as on
# the diagonal of a matrix of distances. It may then be off by `_ROOT_OF_ZERO` of that size.
_ZERO_SHARE = 1e-6
_ROOT_OF_ZERO = 4 * math.sqrt(torch.finfo(torch.float32).eps)

# Integers that ties may change although they changed none on the base: a number, plus a share.
_CHANCE_FLIPS = 8
_CHANCE_FLIP_SHARE = 1e-3


@dataclass(frozen=True)
class Rounding:
    scope: Scope
    rules: Rules
    exact: Recording | None
    # Returns how far ties move each element. It takes further runs, so it is the last resort.
    tie_allowance: Callable[[], Recording | None]
    is_coarse: bool  # whether float32 took part in a float64 run, or a side has no such run
    same_weight_moments: Collection[str]  # at which both sides' weights have the same bits
    other_output_moments: Collection[str]  # at which outputs differ, so that a ReLU may have turned
    top_level_error: float  # of the base's outermost code alone, given its submodules' results
    names: Names = SIDE_NAMES

    def covers(self, pair: Pair) -> bool:
        return self.scope.covers(pair)

    def judge(self, pair: Pair) -> Problem | None:
        if are_equal(pair.actual, pair.expected):
            return None
        exact = leaf_of(self.exact, pair.snapshot, pair.path)
        if not isinstance(exact, torch.Tensor) or exact.shape != pair.expected.shape:
            exact = pair.expected  # for want of better
        if is_inexact(pair.expected):
            return self._judge_floats(pair, exact)
        return self._judge_integers(pair, exact)

    def _judge_integers(self, pair: Pair, exact: torch.Tensor) -> Problem | None:
        """Lets an integer or boolean differ only if it has the exact value, or a tie decides it."""
        now, before = pair.actual, pair.expected
        is_excused = now == exact
        if not element_problem(now, before, SIDE_NAMES, excused=is_excused):
            return None
        # Ties that the base hardly meets are of this tree's making.
        flips = int((now != exact).sum())
        base_flips = int((before != exact).sum())
        if flips > _WORST_FACTOR * base_flips + _CHANCE_FLIPS + _CHANCE_FLIP_SHARE * now.numel():
            return Problem(f"{element_problem(now, before, SIDE_NAMES)}, more than ties explain")
        is_tied = explained_by_tie(pair, self.tie_allowance())
        if is_tied is not None:
            is_excused |= is_tied
        text = element_problem(now, before, SIDE_NAMES, excused=is_excused)
        return Problem(f"{text}, with no tie behind it") if text else None

    def _judge_floats(self, pair: Pair, exact: torch.Tensor) -> Problem | None:
        role, moment = pair.snapshot.key
        if role is Role.OUTPUT and (problem := _underflow(pair, exact)):
            return problem

        base_error = typical_error(pair.expected, exact)
        has_same_weights = moment in self.same_weight_moments
        may_cross_kink = role is Role.GRADIENT and moment in self.other_output_moments
        can_compare_errors = has_same_weights and base_error <= ALL_NOISE and not may_cross_kink
        if can_compare_errors and (problem := self._lost_precision(pair, exact, base_error)):
            return problem

        if role is Role.OUTPUT and self._shares_no_digit(pair, base_error):
            return _worst_element(pair, pair.expected, ALL_NOISE)
        if not has_same_weights or role is Role.GRADIENT or base_error > ALL_NOISE:
            return self._far_as_a_whole(pair, exact, base_error)
        return self._far_despite_allowances(pair, exact, base_error)

    def _lost_precision(self, pair: Pair, exact: torch.Tensor, base_error: float) -> Problem | None:
        """Finds a typical error that is clearly larger than the base's."""
        dtype = pair.expected.dtype
        epsilon = torch.finfo(dtype).eps
        is_wider = torch.finfo(exact.dtype).eps < epsilon or exact.dtype is torch.float64
        if exact is pair.expected or not (is_wider or self.rules.case.autocast):
            return None  # there is nothing more precise to measure against

        error = typical_error(pair.actual, exact)
        negligible = _ANY_ORDER_EPSILONS * epsilon if has_32_bits_or_more(pair.expected) else 0.0
        if self.is_coarse or pair.snapshot.role is Role.GRADIENT:
            negligible = max(negligible, _FLOAT32_KERNEL_ERROR)
        factor = error / max(base_error, _ONE_ROUNDING_EPSILONS * epsilon)
        allowed = _TYPICAL_FACTOR if exact.numel() >= _FEW_ELEMENTS else _FEW_ELEMENTS_FACTOR
        if error > ALL_NOISE:  # to lose the last digit that was right takes less
            allowed /= 2
        if factor <= allowed or error <= negligible:
            return None
        if error > ALL_NOISE:  # which is reported as a change, not as less precision
            return _worst_element(pair, exact, self.rules.usual_tolerance(dtype))
        text = f"has an error of {contrast_errors(error, base_error)}"
        return Problem(text, factor, allowed, fault=Fault.PRECISION)

    def _shares_no_digit(self, pair: Pair, base_error: float) -> bool:
        """Tells whether the outputs are unrelated, with no submodule's error to vouch for them."""
        # A far larger error means that the exact tensor is zeros, around which noise is harmless.
        is_chaotic = self.top_level_error > _ONE_DIGIT and base_error < _NOISE_FACTOR
        return is_chaotic and typical_error(pair.actual, pair.expected) > ALL_NOISE

    def _far_as_a_whole(self, pair: Pair, exact: torch.Tensor, base_error: float) -> Problem | None:
        """Judges by RMS error alone what rounding moves far: gradients, later steps and noise."""
        snapshot, _, now, before = pair
        scale = size_without_outliers(exact)
        if snapshot.role in (Role.GRADIENT, Role.PARAMETER):
            scale = max(scale, largest_size(snapshot) / _SCALE_RANGE)
        scale = max(scale, torch.finfo(torch.float32).eps)
        tolerance = min(_MAX_TOLERANCE, GRADIENT_FACTOR * self.rules.usual_tolerance(before.dtype))
        factor = _NOISE_FACTOR if base_error > ALL_NOISE else _TYPICAL_FACTOR
        allowed = tolerance + factor * gap(before, exact, scale).rms
        if gap(now, exact, scale).rms <= allowed:
            return None
        return _worst_element(pair, exact, allowed)

    def _far_despite_allowances(
        self, pair: Pair, exact: torch.Tensor, base_error: float
    ) -> Problem | None:
        """Judges with no allowance, then with the cheap ones, and only then with that for ties."""
        if not self._far_in_part(pair, exact, base_error, allowance=None):
            return None
        size = size_without_outliers(exact)
        is_zero = distance(exact, exact.new_zeros(())) <= _ZERO_SHARE * size
        for_zeros = (is_zero * _ROOT_OF_ZERO * size).double()
        allowance = for_zeros + _WORST_FACTOR * self.scope.noise(pair)
        if not self._far_in_part(pair, exact, base_error, allowance):
            return None
        for_ties = leaf_of(self.tie_allowance(), pair.snapshot, pair.path)
        if is_inexact(for_ties):
            allowance = allowance + for_ties
        return self._far_in_part(pair, exact, base_error, allowance)

    def _far_in_part(
        self, pair: Pair, exact: torch.Tensor, base_error: float, allowance: torch.Tensor | None
    ) -> Problem | None:
        """Finds an element, a row or a column that is clearly further off than the base's."""
        now, before = pair.actual, pair.expected
        tolerance = self.rules.usual_tolerance(before.dtype)
        scales = local_scales(exact, before, tolerance)
        base_worst = gap(before, exact, scales, allowance=allowance).worst
        if allowance is None:  # a tie on the base must not excuse every element
            base_worst = min(base_worst, _TIE_FACTOR * base_error)
        allowed = tolerance + _WORST_FACTOR * base_worst
        found = gap(now, exact, scales, allowed, allowance)
        if found.beyond:
            text = describe_elements(now, before, found.worst_index, found.beyond, SIDE_NAMES)
            return Problem(text, found.worst, allowed)

        if allowance is not None:  # an excused element counts with the base's error
            now = torch.where(distance(now, exact) <= allowance, before, now)
        least_size = float(scales[0]) / _SCALE_RANGE
        return _far_slice(now, before, exact, tolerance, base_error, least_size)


def contrast_errors(error: float, base_error: float) -> str:
    return SIDE_NAMES.contrast(relative_size(error), relative_size(base_error))


def _far_slice(
    now: torch.Tensor,
    before: torch.Tensor,
    exact: torch.Tensor,
    tolerance: float,
    base_error: float,
    least_size: float,
) -> Problem | None:
    """Finds an index of an axis, such as a row, whose RMS error is clearly above the base's."""
    most_slices = now.numel() // _LEAST_SLICE
    axes = [axis for axis, length in enumerate(now.shape) if 1 < length <= most_slices]
    for axis, sizes, errors, base_errors in zip(
        axes,
        slice_sizes(exact, None, axes),
        slice_sizes(exact, now, axes),
        slice_sizes(exact, before, axes),
        strict=True,
    ):
        sizes = sizes.clamp(min=least_size)
        usual_errors = torch.maximum(base_errors, sizes * base_error)
        limits = sizes * tolerance / 2 + _TYPICAL_FACTOR * usual_errors
        excess = (errors / limits).flatten()
        if excess.max() > 1:
            index = int(excess.argmax())
            error = float((errors / sizes).flatten()[index])
            error_on_base = float((base_errors / sizes).flatten()[index])
            allowed = float((limits / sizes).flatten()[index])
            both = contrast_errors(error, error_on_base)
            text = f"has, at index {index} of axis {axis}, an error of {both}"
            return Problem(text, error, allowed)
    return None


def _worst_element(pair: Pair, reference: torch.Tensor, allowed: float) -> Problem:
    """Describes this tree's element that is furthest from the reference."""
    found = gap(pair.actual, reference, size_without_outliers(reference), allowed)
    text = describe_elements(
        pair.actual, pair.expected, found.worst_index, found.beyond, SIDE_NAMES
    )
    return Problem(text, found.worst, allowed)


def _underflow(pair: Pair, exact: torch.Tensor) -> Problem | None:
    """Finds small values that the base had right and this tree makes zero, whose log is -Inf."""
    now, before = pair.actual, pair.expected
    if exact is before:
        return None
    is_zeroed = (now == 0) & (before != 0)
    sizes = exact[is_zeroed].abs()
    was_right = distance(before[is_zeroed], exact[is_zeroed]) < sizes * _ONE_DIGIT
    lost = int((was_right & (sizes > torch.finfo(torch.float32).tiny)).sum())
    gained = int(((before == 0) & (now != 0)).sum())  # at a ReLU's kink, as many go either way
    if lost <= _WORST_FACTOR * gained + _CHANCE_FLIPS:
        return None
    first = int(is_zeroed.flatten().byte().argmax())
    return Problem(f"underflows: it {describe_elements(now, before, first, lost, SIDE_NAMES)}")
