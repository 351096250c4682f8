"""Finds how far each result may be off because rounding decides a near tie: its tie allowance.

Eager runs again and again, and each decision that rounding could flip (an argmax, a sort, a
comparison, a ReLU's sign) is made on slightly perturbed values. The values that flow on stay as
they are, so an element that no near tie reaches gets no allowance. One exception: batch norm and
convolution sum in channels-last order, as compilers prefer, which rounds far more coarsely.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role, Snapshot, leaf_of
from .closeness import distance, slope, typical_size
from .compare import Pair
from .rules import default_tolerance

aten = torch.ops.aten

# Each seed gives two runs, with opposite noise. A choice: more runs find more of the possible
# outcomes, and each costs as much as the reference's calls.
_SEEDS = 8
# An element may be off by this many times as far as it moved. A choice: the runs only sample the
# outcomes, but a larger margin would hide more faults.
_MARGIN = 2.0
# A choice: a tenth of float32's tolerance, or about 80 roundings. More would invent ties.
_FLOAT32_PERTURBATION = 1e-5
# Noise of at most a quarter breaks ties between integers, and can't reorder different ones.
_INTEGER_PERTURBATION = 0.25
# Stands in for infinity, with room below float64's 1.8e308 to add noise.
_HUGE = 1e300
# The count of an integer's other values stops here, and then means that any value will do.
_MANY_ALTERNATIVES = 2

_INDEX_PICKS = {aten.argmax.default, aten.argmin.default}
# Operators that return (values, indices), with the position of `dim` among their arguments.
_RANKINGS = {
    aten.max.dim: 1,
    aten.min.dim: 1,
    aten.median.dim: 1,
    aten.sort.default: 1,
    aten.sort.stable: 1,
    aten.topk.default: 2,
    aten.kthvalue.default: 2,
}
# Max-pools, with how many trailing axes they pool over.
_POOLS = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}
_RELUS = {aten.relu.default, aten.relu_.default}
_COMPARISONS = {aten.lt, aten.le, aten.gt, aten.ge}
_ROUNDINGS = {aten.round, aten.floor, aten.ceil, aten.trunc, aten.sign}
_STEP_FUNCTIONS = _COMPARISONS | _ROUNDINGS
_TRUNCATING_DTYPES = (torch.int32, torch.int64, torch.uint8)
_LONG_SUMS = {
    aten.native_batch_norm.default,
    aten.native_batch_norm_backward.default,
    aten.convolution_backward.default,
}


def find_tie_allowance(
    expected: Recording,
    rerun: Callable[[TorchDispatchMode], Recording],
    perturbation: float | None = None,
) -> Recording:
    """Returns snapshots that match `expected`, with leaves for the tensors that a tie can move.

    For floats, the leaf is how far each element may be off. For integers, it is how many other
    values each element took, and `explained_by_tie` reads it.

    `rerun` repeats the calls of `expected` under a dispatch mode. `perturbation` is the share by
    which rounding may move a value. By default, each value's dtype decides that.
    """
    allowances = [replace(snapshot, leaves={}) for snapshot in expected]
    for run in range(2 * _SEEDS):
        direction = 1 if run % 2 == 0 else -1
        mode = _PerturbedDecisions(seed=run // 2, direction=direction, share=perturbation)
        try:
            perturbed = rerun(mode)
        except Exception:  # the model may not cope with a flipped decision, which shows nothing
            continue
        if not mode.decisions:
            break
        for allowance, snapshot in zip(allowances, expected, strict=True):
            _add_run(allowance, snapshot, perturbed)
    return allowances


def perturbation_for(dtype: torch.dtype) -> float:
    """Returns the share by which rounding in that dtype may move a value."""
    return _FLOAT32_PERTURBATION if dtype is torch.float32 else default_tolerance(dtype)


def explained_by_tie(pair: Pair, allowances: Recording | None) -> torch.Tensor | None:
    """Returns which elements of two integer tensors a tie explains, or None if none moved them.

    In a tie of two values, only those two will do. In a tie of more, any value will. The ties may
    have been sought in either side's run.
    """
    counts = leaf_of(allowances, pair.snapshot, pair.path)
    if counts is None:
        return None
    usual = leaf_of(allowances, pair.snapshot, _usual_path(pair.path))
    other = leaf_of(allowances, pair.snapshot, _alternative_path(pair.path))
    took_the_other = pair.actual == other
    kept_the_usual = (pair.actual == usual) & (pair.expected == other)
    is_explained: torch.Tensor = (counts > 1) | ((counts == 1) & (took_the_other | kept_the_usual))
    return is_explained


def slope_path(path: str) -> str:
    """Returns the path of the allowance for a change in a gradient's overall scale."""
    return f"slope of {path}"


def _usual_path(path: str) -> str:
    """Returns the path of the values that an integer tensor has when nothing is perturbed."""
    return f"usual values of {path}"


def _alternative_path(path: str) -> str:
    """Returns the path of the first other value that each element of an integer tensor took."""
    return f"alternative of {path}"


def _add_run(allowance: Snapshot, snapshot: Snapshot, perturbed: Recording) -> None:
    """Widens `allowance` to cover how each tensor of `snapshot` moved in a perturbed run."""
    for path, original in snapshot.leaves.items():
        moved = leaf_of(perturbed, snapshot, path)
        if not _have_same_form(original, moved) or torch.equal(original, moved):
            continue
        if is_inexact(original):
            _add_distances(allowance, path, original, moved)
        else:
            _add_alternatives(allowance, path, original, moved)


def _add_distances(
    allowance: Snapshot, path: str, original: torch.Tensor, moved: torch.Tensor
) -> None:
    distances = distance(original, moved).nan_to_num(0, 0)
    changes = {path: distances}
    if allowance.role is Role.GRADIENT:
        # One flipped decision can move all of a gradient's elements, so each gets the typical move.
        distances.clamp_(min=typical_size(distances))
        changes[slope_path(path)] = torch.tensor(slope(moved, original))
    for key, change in changes.items():
        so_far = allowance.leaves.get(key, change)
        allowance.leaves[key] = torch.maximum(_MARGIN * change, so_far)


def _add_alternatives(
    allowance: Snapshot, path: str, original: torch.Tensor, moved: torch.Tensor
) -> None:
    counts = allowance.leaves.setdefault(path, torch.zeros(original.shape, dtype=torch.float32))
    allowance.leaves.setdefault(_usual_path(path), original.double())
    alternatives = allowance.leaves.setdefault(_alternative_path(path), original.double())
    is_new = (moved != original) & (moved != alternatives)
    is_first = is_new & (counts == 0)
    alternatives.copy_(torch.where(is_first, moved.double(), alternatives))
    counts.add_(is_new).clamp_(max=_MANY_ALTERNATIVES)


def _have_same_form(one: object, other: object) -> bool:
    if not (isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)):
        return False
    return one.shape == other.shape and one.dtype == other.dtype


class _PerturbedDecisions(TorchDispatchMode):
    """Has each deciding operator decide on its first argument plus seeded noise."""

    def __init__(self, seed: int, direction: int, share: float | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.decisions = 0  # how many operators were run otherwise than usual
        self._generator = torch.Generator().manual_seed(seed)
        self._direction = direction
        self._share = share

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not args or not _can_perturb(args[0]):
            return op(*args, **kwargs)
        x = args[0]
        if op in _LONG_SUMS and x.dim() == 4 and x.is_contiguous():
            return self._sum_channels_last(op, args, kwargs)
        if op in _INDEX_PICKS:
            return op(self._perturbed(x), *args[1:], **kwargs)
        if op in _RANKINGS and x.dim() > 0:
            return self._rank(op, args, kwargs)
        if op in _POOLS:
            return self._pool(op, args, kwargs)
        if op in _RELUS and x.is_floating_point():
            return self._relu(op, x)
        if _is_step_function(op, kwargs) and _has_fractions(x):
            return self._step(op, args, kwargs)
        return op(*args, **kwargs)

    def _sum_channels_last(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.decisions += 1
        results = op(*tree_map_only(torch.Tensor, _channels_last, args), **kwargs)
        return tree_map_only(torch.Tensor, torch.Tensor.contiguous, results)

    def _rank(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Picks indices on perturbed values, and returns them with the true values there."""
        x, *rest = args
        _, indices = op(self._perturbed(x), *rest, **kwargs)
        dim_position = _RANKINGS[op]
        dim = args[dim_position] if len(args) > dim_position else kwargs.get("dim", -1)
        with_dim_kept = indices if indices.dim() == x.dim() else indices.unsqueeze(dim)
        return x.gather(dim, with_dim_kept).view_as(indices), indices

    def _pool(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Picks each window's maximum on perturbed values, and returns the true value there."""
        x, *rest = args
        _, indices = op(self._perturbed(x), *rest, **kwargs)
        first_pooled_axis = -_POOLS[op]
        picked = x.flatten(first_pooled_axis).gather(-1, indices.flatten(first_pooled_axis))
        values, _ = op(*args, **kwargs)  # for the usual memory layout
        return values.copy_(picked.view_as(indices)), indices

    def _relu(self, op: Any, x: torch.Tensor) -> Any:
        """Negates the values that noise takes across zero, which turns their gradient on or off."""
        keeps_sign = (self._perturbed(x) > 0) == (x > 0)
        flipped = torch.where(keeps_sign, x, -x)
        if op is aten.relu_.default:
            return op(x.copy_(flipped))
        return op(flipped)

    def _step(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x, *rest = args
        result = op(*args, **kwargs)  # for the usual dtype and memory layout
        perturbed = self._perturbed(x).where(x != 0, 0)  # a zero is exact, as after a ReLU
        return result.copy_(op(perturbed, *rest, **kwargs))

    def _perturbed(self, x: torch.Tensor) -> torch.Tensor:
        """Returns `x` in float64, with each element moved as far as rounding might move it."""
        self.decisions += 1
        uniform = torch.rand(x.shape, generator=self._generator, dtype=torch.float64) - 0.5
        away_from_zero = uniform + uniform.sign() / 2  # of size 0.5 to 1, with either sign
        noise = self._direction * away_from_zero.to(x.device)
        values = x.double().nan_to_num(torch.nan, _HUGE, -_HUGE)
        if not x.is_floating_point():
            return values + noise * _INTEGER_PERTURBATION
        share = self._share or perturbation_for(x.dtype)
        scale = typical_size(x) or 1.0
        return values + noise * share * (values.abs() + scale)


def _can_perturb(x: object) -> bool:
    if type(x) is not torch.Tensor:
        return False
    return not x.is_complex() and not x.is_sparse and x.numel() > 0


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def _is_step_function(op: Any, kwargs: dict[str, Any]) -> bool:
    """Returns whether the operator compares, rounds, or truncates by a cast to integers."""
    if op is aten._to_copy.default:
        return kwargs.get("dtype") in _TRUNCATING_DTYPES
    return getattr(op, "overloadpacket", None) in _STEP_FUNCTIONS and "out" not in kwargs


def _has_fractions(x: torch.Tensor) -> bool:
    """A tensor of whole numbers, such as a mask, is exact even if its dtype is a float."""
    return x.is_floating_point() and not torch.equal(x, x.round())
