"""Shows which results hang on a tie or on rounding.

Eager runs again and again, and each decision that rounding could tip (an argmax, a sort, a
comparison, a ReLU's kink) is tipped at random. How far an element moves is its slack. Values are
otherwise untouched, so an element that no close call reaches has none. One exception: batch norm
and convolution sum in channels-last order, as compilers prefer, which rounds far more coarsely.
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
from .rules import default_tolerance

aten = torch.ops.aten

_PAIRS = 8  # each run has a mirror image, which tips every decision the other way
_MARGIN = 2.0
_FLOAT32_NUDGE = 1e-5

_PICKS = {aten.argmax.default, aten.argmin.default}
# Operators that return (values, indices), with where their `dim` is among the arguments.
_RANKINGS = {
    aten.max.dim: 1,
    aten.min.dim: 1,
    aten.median.dim: 1,
    aten.sort.default: 1,
    aten.sort.stable: 1,
    aten.topk.default: 2,
    aten.kthvalue.default: 2,
}
_THRESHOLDS = {aten.lt, aten.le, aten.gt, aten.ge}
_THRESHOLDS |= {aten.round, aten.floor, aten.ceil, aten.trunc, aten.sign}
_POOLS = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}
_LONG_SUMS = {
    aten.native_batch_norm.default,
    aten.native_batch_norm_backward.default,
    aten.convolution_backward.default,
}
_KINKS = {aten.relu.default, aten.relu_.default}


def find_slack(
    expected: Recording, rerun: Callable[[TorchDispatchMode], Recording], nudge: float | None = None
) -> Recording:
    """Snapshots that match `expected`, with a leaf for each tensor that has any slack.

    `nudge` is the share by which rounding may move a value, if its dtype doesn't tell.
    """
    slack = [replace(snapshot, leaves={}) for snapshot in expected]
    for trial in range(2 * _PAIRS):
        perturbation = _Perturbation(seed=trial // 2, direction=(-1) ** trial, share=nudge)
        try:
            tipped = rerun(perturbation)
        except Exception:  # a tipped decision may lead nowhere, which shows nothing
            continue
        if not perturbation.decisions:
            break
        for found, original in zip(slack, expected, strict=True):
            for path, leaf in original.leaves.items():
                other = leaf_of(tipped, original, path)
                if _can_subtract(leaf, other) and not torch.equal(leaf, other):
                    (_widen if is_inexact(leaf) else _note_alternatives)(found, path, leaf, other)
    return slack


def nudge_for(dtype: torch.dtype) -> float:
    """The share by which rounding in that dtype may move a value."""
    return _FLOAT32_NUDGE if dtype is torch.float32 else default_tolerance(dtype)


def tied(
    actual: torch.Tensor, slack: Recording | None, snapshot: Snapshot, path: str
) -> torch.Tensor | None:
    """Which integers a tie explains. In a tie of two, only the other value will do."""
    if (others := leaf_of(slack, snapshot, path)) is None:
        return None
    return torch.logical_or(actual == leaf_of(slack, snapshot, _alternative_of(path)), others > 1)


def slope_of(path: str) -> str:
    """The path under which a gradient's slack holds how far its overall scale moved."""
    return f"slope of {path}"


def _alternative_of(path: str) -> str:
    """The path under which an integer tensor's slack holds the first other value of each element.

    Under its own path is how many other values each has taken: 0, 1, or 2 for more.
    """
    return f"alternative of {path}"


def _note_alternatives(
    slack: Snapshot, path: str, original: torch.Tensor, moved: torch.Tensor
) -> None:
    counts = slack.leaves.setdefault(path, torch.zeros(original.shape, dtype=torch.float32))
    others = slack.leaves.setdefault(_alternative_of(path), original.double())
    is_new = (moved != original) & (moved != others)
    others.copy_(torch.where(is_new & (counts == 0), moved.double(), others))
    counts.add_(is_new).clamp_(max=2)


def _widen(slack: Snapshot, path: str, original: torch.Tensor, moved: torch.Tensor) -> None:
    changes = {path: distance(original, moved).nan_to_num(0, 0)}
    if slack.role is Role.GRADIENT:  # one tipped decision stirs all its elements
        changes[path].clamp_(min=typical_size(changes[path]))
        changes[slope_of(path)] = torch.tensor(slope(moved, original))
    for key, change in changes.items():
        slack.leaves[key] = torch.maximum(_MARGIN * change, slack.leaves.get(key, change))


def _can_subtract(one: object, other: object) -> bool:
    if not (isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)):
        return False
    return (one.shape, one.dtype) == (other.shape, other.dtype)


class _Perturbation(TorchDispatchMode):
    def __init__(self, seed: int, direction: int, share: float | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.decisions = 0
        self._generator = torch.Generator().manual_seed(seed)
        self._direction, self._share = direction, share

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        x, rest = (args[0], args[1:]) if args else (None, ())
        if type(x) is not torch.Tensor or x.is_complex() or x.is_sparse or not x.numel():
            return op(*args, **kwargs)
        if op in _LONG_SUMS and x.dim() == 4 and x.is_contiguous():
            self.decisions += 1
            results = op(*tree_map_only(torch.Tensor, _channels_last, args), **kwargs)
            return tree_map_only(torch.Tensor, torch.Tensor.contiguous, results)
        if op in _PICKS:
            return op(self._nudged(x), *rest, **kwargs)
        if op in _RANKINGS and x.dim():
            indices = op(self._nudged(x), *rest, **kwargs)[1]
            dim = args[_RANKINGS[op]] if len(args) > _RANKINGS[op] else kwargs.get("dim", -1)
            spread = indices if indices.dim() == x.dim() else indices.unsqueeze(dim)
            return x.gather(dim, spread).view_as(indices), indices
        if op in _POOLS:
            indices = op(self._nudged(x), *rest, **kwargs)[1]
            flat = x.flatten(-_POOLS[op]).gather(-1, indices.flatten(-_POOLS[op]))
            return op(*args, **kwargs)[0].copy_(flat.view_as(indices)), indices
        if x.is_floating_point() and op in _KINKS:
            flipped = torch.where((self._nudged(x) > 0) == (x > 0), x, -x)
            return op(x.copy_(flipped) if op is aten.relu_.default else flipped)
        if _is_threshold(op, x, kwargs):
            # A zero is exact, as after a ReLU, and so is a tensor of whole numbers, such as a mask.
            result = op(*args, **kwargs)
            return result.copy_(op(self._nudged(x).where(x != 0, 0), *rest, **kwargs))
        return op(*args, **kwargs)

    def _nudged(self, x: torch.Tensor) -> torch.Tensor:
        self.decisions += 1
        noise = torch.rand(x.shape, generator=self._generator, dtype=torch.float64) - 0.5
        noise = self._direction * (noise + noise.sign() / 2).to(x.device)  # 0.5 to 1, either way
        values = x.double().nan_to_num(torch.nan, 1e300, -1e300)
        if not x.is_floating_point():
            return values + noise / 4  # breaks ties, and nothing else
        share = self._share or nudge_for(x.dtype)
        return values + noise * share * (values.abs() + (typical_size(x) or 1.0))


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def _is_threshold(op: Any, x: torch.Tensor, kwargs: dict[str, Any]) -> bool:
    dtype = kwargs.get("dtype")
    truncates = op is aten._to_copy.default and dtype in (torch.int32, torch.int64, torch.uint8)
    decides = truncates or (
        getattr(op, "overloadpacket", None) in _THRESHOLDS and "out" not in kwargs
    )
    return decides and x.is_floating_point() and not torch.equal(x, x.round())
