"""Finds how far near ties may move each element of this tree's results.

A *tie* is a close decision, such as an argmax or a ReLU near zero, that rounding may turn. The
model runs again and again with the values before each decision moved at random by a share, the
*perturbation*. An element's allowance follows from how far it then moves.
"""

import math

import torch

from ...records import ModelCase
from ..correctness.compare import matching_paths
from ..correctness.ties import find_tie_allowance, perturbation_for
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from .manifest import Manifest
from .projections import DIRECTIONS, norm_of
from .runs import Run, Runs

# Times the base's usual error. A choice: the worst element moves further than the usual one.
_ERROR_FACTOR = 4
_MAX_PERTURBATION = 0.25  # a choice: more would make a tie of nearly every decision
# Of the submodules' errors. A choice: rounding gathers, so this is about that of the later layers.
_ERROR_QUANTILE = 0.75


def tie_allowance(
    runs: Runs, base: Manifest, before: Recording, now: Recording, wide: Run | None
) -> Recording:
    """Returns snapshots that hold each element's allowance, also under the base's paths.

    `before` and `now` are the base's and this tree's runs in the case's own dtype. The ties are
    sought in this tree's float64 run, `wide`, if it has one: there, no new cast can make a tie.
    """
    perturbation = _perturbation(runs.case, base, before)
    precision = base.wide_dtype
    if wide and precision:
        allowance = find_tie_allowance(
            wide.recording, lambda mode: runs.wide(precision, now, mode).recording, perturbation
        )
    else:
        allowance = find_tie_allowance(
            now, lambda mode: runs.native(now, mode).recording, perturbation
        )
    _add_base_paths(allowance, now, before)
    return allowance


def _add_base_paths(allowance: Recording, now: Recording, before: Recording) -> None:
    """Repeats each output's leaves under the base's path, as where a tuple has gained names."""
    new_leaves = {snapshot.key: snapshot.leaves for snapshot in now}
    old_leaves = {snapshot.key: snapshot.leaves for snapshot in before}
    for snapshot in allowance:
        if snapshot.role is not Role.OUTPUT or snapshot.key not in old_leaves:
            continue
        paths = matching_paths(new_leaves[snapshot.key], old_leaves[snapshot.key])
        for old_path, new_path in paths.items():
            # An output may have several leaves here, with a prefix before its path.
            names = [name for name in snapshot.leaves if name.endswith(new_path)]
            for name in names:
                snapshot.leaves[name.removesuffix(new_path) + old_path] = snapshot.leaves[name]


def _perturbation(case: ModelCase, base: Manifest, before: Recording) -> float:
    """Returns the share by which the base's rounding may move a value."""
    dtypes = set()
    for snapshot in before:
        if snapshot.role is Role.OUTPUT:
            dtypes |= {leaf.dtype for leaf in snapshot.leaves.values() if is_inexact(leaf)}
    for name in (str(case.autocast), str(case.dtype)):
        if name in vars(torch):  # unlike "None" and "default"
            dtypes.add(vars(torch)[name])
    by_dtype = max(perturbation_for(dtype) for dtype in dtypes or {torch.float32})
    by_measurement = min(_MAX_PERTURBATION, _ERROR_FACTOR * _gathered_error(base))
    return max(by_dtype, by_measurement)


def _gathered_error(base: Manifest) -> float:
    """Estimates the relative error of the base's later submodules, from their traced outputs."""
    if not base.wide:
        return 0.0
    errors = []
    for call, wide_call in zip(base.native.calls, base.wide.calls, strict=False):
        if call["path"] != wide_call["path"]:
            continue
        for native, exact in zip(call["outputs"], wide_call["outputs"], strict=False):
            if norm_of(exact):
                errors.append(math.dist(native, exact) / (math.sqrt(DIRECTIONS) * norm_of(exact)))
    if not errors:
        return 0.0
    return sorted(errors)[int(_ERROR_QUANTILE * len(errors))]
