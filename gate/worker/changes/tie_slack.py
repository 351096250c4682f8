"""How far a tie that rounding decides may move each of this tree's results."""

import math

import torch

from ..correctness.compare import matching_paths
from ..correctness.ties import find_tie_allowance, perturbation_for
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from .record import Manifest
from .runs import Run, Runs

_DRIFT_FACTOR, _MAX_NUDGE = 4, 0.25  # the worst element moves further than the usual one


def tie_slack(
    runs: Runs, base: Manifest, before: Recording, now: Run, wide: Run | None
) -> Recording:
    """Under the base's paths. It comes from the wide run, where no new cast can make a tie."""
    nudge, leader = _nudge(runs, base, before), now.recording
    if wide:
        precision = vars(torch)[base.precision]
        slack = find_tie_allowance(
            wide.recording, lambda mode: runs.wide(precision, leader, mode).recording, nudge
        )
    else:
        slack = find_tie_allowance(leader, lambda mode: runs.native(leader, mode).recording, nudge)
    own, old = ({snapshot.key: snapshot.leaves for snapshot in side} for side in (leader, before))
    for snapshot in (s for s in slack if s.role is Role.OUTPUT and s.key in old):
        for old_path, path in matching_paths(own[snapshot.key], old[snapshot.key]).items():
            for name in [name for name in snapshot.leaves if name.endswith(path)]:
                snapshot.leaves[name.removesuffix(path) + old_path] = snapshot.leaves[name]
    return slack


def _nudge(runs: Runs, base: Manifest, before: Recording) -> float:
    """The share by which the base's rounding moves a value."""
    outputs = (snapshot for snapshot in before if snapshot.role is Role.OUTPUT)
    dtypes = {leaf.dtype for s in outputs for leaf in s.leaves.values() if is_inexact(leaf)}
    names = (str(name) for name in (runs.case.autocast, runs.case.dtype))
    dtypes |= {vars(torch)[name] for name in names if name in vars(torch)}
    return max(
        *map(perturbation_for, dtypes or {torch.float32}),
        min(_MAX_NUDGE, _DRIFT_FACTOR * _drift(base)),
    )


def _drift(base: Manifest) -> float:
    """The error that the later submodules' outputs have gathered."""
    errors = sorted(
        math.dist(native, exact) / (2 * exact[-1])
        for one, other in zip(base.native.calls, base.wide.calls if base.wide else (), strict=False)
        for native, exact in zip(one["outputs"], other["outputs"], strict=False)
        if exact[-1] and one["path"] == other["path"]
    )
    return errors[len(errors) * 3 // 4] if errors else 0.0
