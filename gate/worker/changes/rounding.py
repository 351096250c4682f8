"""The rule for the two runs that users make: close in every element, row and column.

Each side is held against the base's wide run. What is allowed comes from the base's own error, or
lost precision would excuse itself.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch

from ..correctness.closeness import CHUNK, distance, gap
from ..correctness.compare import Fault, Pair, Problem
from ..correctness.exact import Names, describe_elements, element_problem
from ..correctness.rules import Rules
from ..correctness.scales import local_scales, size_without_outliers, slice_sizes
from ..correctness.ties import explained_by_tie
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, are_equal, leaf_of
from .mathematics import COARSER_GRADIENTS, largest_size
from .recipes import NAMES
from .scope import Scope

# How many times the base's error is clearly more. Few elements prove less.
_LOSS, _LOSS_OF_FEW, _FEW = 4.0, 16.0, 64
_WORST_LOSS = 8.0  # likewise for the worst element, which varies more
_KEPT = 0.9  # of the errors, the smallest. A tie that rounding decides moves the rest
_TAIL = 10  # times the typical error, beyond which the base's worst comes from a tie
_ANY_ORDER = 32  # roundings of float32 or float64, which another order of summing may give
_FLOAT32_KERNEL = 2e-5  # what a table or a kernel in float32 may be off by, typically
_ALL_NOISE = 0.25  # with this much error of its own, the base has no digit right
_ONE_DIGIT = 0.1
_NOISE_FACTOR = 30  # by which two draws of such noise may differ
_ROOT_OF_ZERO = 4 * math.sqrt(torch.finfo(torch.float32).eps)  # as on a distance's diagonal
_CHANCE_FLIPS, _RARE = 8, 1e-3  # integers that ties may move although none moved on the base
_LEAST_SLICE = 16  # elements in a row or column that has an error of its own


@dataclass(frozen=True)
class Rounding:
    scope: Scope
    rules: Rules
    exact: Recording | None  # the base's wide run
    slack: Callable[[], Recording | None]  # how far ties move each element. It takes further runs
    is_coarse: bool  # float32 took part in a wide run, or this tree has none
    exact_moments: Collection[str]  # at which both sides have the same weights to the last bit
    other_outputs: Collection[str]  # the moments at which rounding may have tipped a ReLU
    own_error: float  # of the base's outermost code alone, given its submodules' results
    names: Names = NAMES

    def covers(self, pair: Pair) -> bool:
        return self.scope.covers(pair)

    def judge(self, pair: Pair) -> Problem | None:
        snapshot, path, now, before = pair
        if are_equal(now, before):
            return None
        exact = leaf_of(self.exact, snapshot, path)
        if not isinstance(exact, torch.Tensor) or exact.shape != before.shape:
            exact = before
        if not is_inexact(before):
            return self._other_labels(pair, exact)
        if snapshot.role is Role.OUTPUT and (problem := _underflow(pair, exact)):
            return problem
        is_comparable = snapshot.moment in self.exact_moments
        is_gradient = snapshot.role is Role.GRADIENT
        error = typical_error(before, exact)
        may_be_tipped = is_gradient and snapshot.moment in self.other_outputs
        has_own_error = is_comparable and error <= _ALL_NOISE and not may_be_tipped
        if has_own_error and (problem := self._lost_precision(pair, exact, error)):
            return problem
        is_chaotic = self.own_error > _ONE_DIGIT and error < _NOISE_FACTOR
        if is_chaotic and snapshot.role is Role.OUTPUT and typical_error(now, before) > _ALL_NOISE:
            # It is no tensor of zeros, and no submodule's error can vouch for it.
            return self._worst_element(pair, before, _ALL_NOISE)
        if not is_comparable or is_gradient or error > _ALL_NOISE:
            return self._far_as_a_whole(pair, exact, error)
        if not self._far_in_part(pair, exact, error, None):
            return None
        is_zero = distance(exact, exact.new_zeros(())) <= 1e-6 * (
            size := size_without_outliers(exact)
        )
        slack = (is_zero * _ROOT_OF_ZERO * size).double() + _WORST_LOSS * self.scope.noise(pair)
        if not self._far_in_part(pair, exact, error, slack):
            return None
        if is_inexact(ties := leaf_of(self.slack(), snapshot, path)):
            slack = slack + ties
        return self._far_in_part(pair, exact, error, slack)

    def _other_labels(self, pair: Pair, exact: torch.Tensor) -> Problem | None:
        snapshot, path, now, before = pair
        is_excused = now == exact
        if not element_problem(now, before, NAMES, excused=is_excused):
            return None
        # Ties that the base hardly meets are of this tree's making.
        flips, usual = (int((side != exact).sum()) for side in (now, before))
        if flips > _WORST_LOSS * usual + _CHANCE_FLIPS + _RARE * now.numel():
            return Problem(f"{element_problem(now, before, NAMES)}, more than ties explain")
        if (is_tied := explained_by_tie(now, self.slack(), snapshot, path)) is not None:
            is_excused |= is_tied
        text = element_problem(now, before, NAMES, excused=is_excused)
        return Problem(f"{text}, with no tie behind it") if text else None

    def _lost_precision(self, pair: Pair, exact: torch.Tensor, before: float) -> Problem | None:
        step = torch.finfo(pair.expected.dtype).eps
        is_wider = torch.finfo(exact.dtype).eps < step or exact.dtype is torch.float64
        if exact is pair.expected or not (is_wider or self.rules.case.autocast):
            return None
        now = typical_error(pair.actual, exact)
        negligible = _ANY_ORDER * step if pair.expected.element_size() >= 4 else 0.0
        if self.is_coarse or pair.snapshot.role is Role.GRADIENT:
            negligible = max(negligible, _FLOAT32_KERNEL)
        loss = now / max(before, step / 8)  # of rounding the exact result once
        allowed = _LOSS if exact.numel() >= _FEW else _LOSS_OF_FEW
        if now > _ALL_NOISE:  # to lose the last digit that was right takes less
            allowed /= 2
        if loss <= allowed or now <= negligible:
            return None
        if now > _ALL_NOISE:
            return self._worst_element(pair, exact, self.rules.usual_tolerance(pair.expected.dtype))
        text = f"has an error of {NAMES.contrast(f'{now:.1e}', f'{before:.1e}')}"
        return Problem(text, loss, allowed, fault=Fault.PRECISION)

    def _far_as_a_whole(self, pair: Pair, exact: torch.Tensor, error: float) -> Problem | None:
        """For what rounding moves a long way: gradients, later steps, and tensors of noise."""
        snapshot, _, now, before = pair
        size = size_without_outliers(exact)
        if snapshot.role in (Role.GRADIENT, Role.PARAMETER):
            size = max(size, largest_size(snapshot) / COARSER_GRADIENTS)
        size = max(size, torch.finfo(torch.float32).eps)
        tolerance = min(0.5, COARSER_GRADIENTS * self.rules.usual_tolerance(before.dtype))
        factor = _NOISE_FACTOR if error > _ALL_NOISE else _LOSS
        allowed = tolerance + factor * gap(before, exact, size).rms
        if gap(now, exact, size).rms <= allowed:
            return None
        return self._worst_element(pair, exact, allowed)

    def _far_in_part(
        self, pair: Pair, exact: torch.Tensor, error: float, slack: torch.Tensor | None
    ) -> Problem | None:
        _, _, now, before = pair
        tolerance = self.rules.usual_tolerance(before.dtype)
        scales = local_scales(exact, before, tolerance)
        worst = gap(before, exact, scales, allowance=slack).worst
        allowed = tolerance + _WORST_LOSS * (min(worst, _TAIL * error) if slack is None else worst)
        if (found := gap(now, exact, scales, allowed, slack)).beyond:
            text = describe_elements(now, before, found.worst_index, found.beyond, NAMES)
            return Problem(text, found.worst, allowed)
        if slack is not None:
            now = torch.where(distance(now, exact) <= slack, before, now)
        axes = [a for a, n in enumerate(now.shape) if 1 < n <= now.numel() // _LEAST_SLICE]
        slices = (slice_sizes(exact, other, axes) for other in (None, now, before))
        for axis, size, new, old in zip(axes, *slices, strict=True):
            size = size.clamp(min=float(scales[0]) / COARSER_GRADIENTS)
            limit = size * tolerance / 2 + _LOSS * torch.maximum(old, size * error)
            if (excess := (new / limit).flatten()).max() > 1:
                index = int(excess.argmax())
                now_off, off, most = (float((e / size).flatten()[index]) for e in (new, old, limit))
                errors = NAMES.contrast(f"{now_off:.1e}", f"{off:.1e}")
                return Problem(
                    f"has, at index {index} of axis {axis}, an error of {errors}", now_off, most
                )
        return None

    def _worst_element(self, pair: Pair, exact: torch.Tensor, allowed: float) -> Problem:
        found = gap(pair.actual, exact, size_without_outliers(exact), allowed)
        text = describe_elements(pair.actual, pair.expected, found.worst_index, found.beyond, NAMES)
        return Problem(text, found.worst, allowed)


def _underflow(pair: Pair, exact: torch.Tensor) -> Problem | None:
    """Small values that the base had right and are now zero, so that their logarithm is -Inf."""
    _, _, now, before = pair
    is_lost = (now == 0) & (before != 0)
    gained = int(((before == 0) & (now != 0)).sum())  # at a ReLU's kink, as many go either way
    sizes = exact[is_lost].abs()
    was_right = distance(before[is_lost], exact[is_lost]) < sizes * _ONE_DIGIT
    lost = int((was_right & (sizes > torch.finfo(torch.float32).tiny)).sum())
    if exact is before or lost <= _WORST_LOSS * gained + _CHANCE_FLIPS:
        return None
    first = int(is_lost.flatten().byte().argmax())
    return Problem(f"underflows: it {describe_elements(now, before, first, lost, NAMES)}")


def typical_error(tensor: torch.Tensor, exact: torch.Tensor) -> float:
    """Relative to the tensor's size, and without the largest errors."""
    step = exact.numel() // CHUNK * 2 + 1
    tensor, exact = tensor.reshape(-1)[::step], exact.reshape(-1)[::step]
    errors = distance(tensor, exact)
    errors = errors[errors.isfinite() & (exact != 0)].sort().values
    if not len(errors):
        return math.inf if tensor.nan_to_num(0, 0, 0).count_nonzero() else 0.0
    size = size_without_outliers(exact) or float(exact.nan_to_num(0, 0, 0).abs().max())
    return float(errors[: int(_KEPT * len(errors)) + 1].square().mean().sqrt()) / size


def is_faithful(wide: Recording, native: Recording) -> bool:
    """Not where a kernel has taken float64 for float32, and made nonsense of it."""
    first = next((snapshot for snapshot in native if snapshot.role is Role.OUTPUT), None)
    for path, leaf in first.leaves.items() if first else ():
        exact = leaf_of(wide, first, path) if first else None
        if not is_inexact(leaf) or not is_inexact(exact) or leaf.shape != exact.shape:
            continue
        is_noise = size_without_outliers(leaf) < 1000 * torch.finfo(leaf.dtype).eps * 1e-2
        most = _ALL_NOISE if leaf.element_size() >= 4 else 0.9
        is_lost = bool((leaf.isfinite() & ~exact.isfinite()).any())
        if is_lost or (not is_noise and typical_error(exact, leaf) > most):
            return False
    return True
