"""How two sides' snapshots differ: in form, in their mathematics, or in their precision."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..correctness.closeness import CHUNK, distance, gap
from ..correctness.exact import ABSENT, Names, describe_elements, element_problem, form_problem
from ..correctness.scales import size_without_outliers
from ..model.snapshot import Role, Snapshot, Structure, is_inexact

NAMES = Names("now", "on the base")

# A tensor that is nothing but rounding noise has no size of its own. This multiple of its noise in
# the case's dtype stands in, or this share of its snapshot's largest tensor.
_NOISE_FACTOR, _LEAST_SHARE = 30, 1e-8
# How many times the base's error against float64 is clearly more. Few elements prove less.
_LOSS, _LOSS_OF_FEW, _FEW = 4.0, 16.0, 64
_KEPT = 0.9  # of the errors, the smallest. A tie that rounding decides moves the rest


class Pair(NamedTuple):
    snapshot: Snapshot  # this tree's
    path: str
    now: Any
    before: Any

    @property
    def key(self) -> tuple[Role, str, str]:
        return self.snapshot.role, self.snapshot.moment, self.path

    @property
    def name(self) -> str:
        return self.snapshot.name(self.path)

    @property
    def are_tensors(self) -> bool:
        both = isinstance(self.now, torch.Tensor) and isinstance(self.before, torch.Tensor)
        return both and self.now.shape == self.before.shape


class Difference(NamedTuple):
    pair: Pair
    text: str
    size: float | None = None
    allowed: float | None = None


Side = Callable[[tuple[Role, str, str]], Any]  # a leaf by its key, or ABSENT


def by_key(snapshots: list[Snapshot], read: Callable[[Any], Any] = lambda leaf: leaf) -> Side:
    leaves = {(s.role, s.moment, path): leaf for s in snapshots for path, leaf in s.leaves.items()}
    return lambda key: read(leaves[key]) if key in leaves else ABSENT


def pairs(now: list[Snapshot], before: Side, weights: set[str]) -> Iterator[Pair]:
    """A gradient only compares where both sides' parameter of that name held the same `weights`."""
    for snapshot in now:
        for path, leaf in snapshot.leaves.items():
            is_weights = snapshot.role in (Role.GRADIENT, Role.PARAMETER) and not path.startswith(
                "input "
            )
            if is_weights and path not in weights:
                continue
            other = before((snapshot.role, snapshot.moment, path))
            if other is not ABSENT or snapshot.role is Role.OUTPUT:
                yield Pair(
                    snapshot,
                    path,
                    leaf if isinstance(leaf, torch.Tensor) else Structure(repr(leaf)),
                    other,
                )


def form_difference(pair: Pair) -> str | None:
    text = pair.snapshot.role is Role.OUTPUT and form_problem(pair.now, pair.before, NAMES)
    return f"{pair.name} {text}" if text else None


def is_same(pair: Pair) -> bool:
    if not pair.are_tensors or pair.now.dtype != pair.before.dtype:
        return not form_problem(pair.now, pair.before, NAMES)
    return torch.equal(pair.now, pair.before) or bool(
        ((pair.now == pair.before) | (pair.now.isnan() & pair.before.isnan())).all()
    )


def beyond(pair: Pair, resolution: float, noisy: Any, largest: float) -> Difference | None:
    """`noisy` is the base's tensor in the case's own dtype."""
    now, before = pair.now, pair.before
    if not pair.are_tensors or is_same(pair):
        return None
    if is_inexact(now) != is_inexact(before):
        return None  # a change of form
    if text := element_problem(now, before, NAMES, finite_only=pair.snapshot.resized):
        return Difference(pair, f"{pair.name} {text}")
    if not is_inexact(before):
        return None
    scale = max(size_without_outliers(before), _LEAST_SHARE * largest)
    if is_inexact(noisy) and noisy.shape == before.shape:
        noise = size_without_outliers(noisy - before)
        scale = max(scale, _NOISE_FACTOR * noise) if noise > scale else scale
    found = gap(now, before, scale, resolution)
    if not found.beyond:
        return None
    text = describe_elements(now, before, found.worst_index, found.beyond, NAMES)
    return Difference(pair, f"{pair.name} {text}", found.worst, resolution)


def lost_precision(pair: Pair, exact: Any) -> Difference | None:
    """The allowance comes from the base's error, or lost precision would excuse itself."""
    if not (pair.are_tensors and all(map(is_inexact, (pair.now, pair.before, exact)))):
        return None
    if (
        exact.shape != pair.now.shape
        or exact.numel() == 0
        or not (scale := size_without_outliers(exact))
    ):
        return None
    now, before = (_typical_error(side, exact) / scale for side in (pair.now, pair.before))
    floor = torch.finfo(pair.before.dtype).eps / 8  # of rounding the exact result once
    allowed = _LOSS if exact.numel() >= _FEW else _LOSS_OF_FEW
    if before > 0.25 or (loss := now / max(before, floor)) <= allowed:
        return None
    text = f"{pair.name} has an error of {NAMES.contrast(f'{now:.1e}', f'{before:.1e}')}"
    return Difference(pair, text, loss, allowed)


def _typical_error(tensor: torch.Tensor, exact: torch.Tensor) -> float:
    step = exact.numel() // CHUNK * 2 + 1
    errors = distance(tensor.reshape(-1)[::step], exact.reshape(-1)[::step])
    errors = errors[errors.isfinite() & (exact.reshape(-1)[::step] != 0)].sort().values
    return (
        float(errors[: int(_KEPT * len(errors)) + 1].square().mean().sqrt()) if len(errors) else 0.0
    )
