"""Reads the first form of acceptance: four numbers, from a run with dropout off.

Those numbers can only be checked by making that run again, so it is made just for a case whose
baseline holds such an acceptance.
"""

import math
from contextlib import nullcontext
from dataclasses import replace

import torch

from ..correctness.reruns import SameDraws
from ..model.blind_spots import Fill, generator_for
from ..model.precision import widened
from ..model.snapshot import Recording, Role
from ..workloads import workload
from .handover import Handover
from .runs import Runs, compared
from .sketch import SIZE, sketch
from .weights import checkpoint


def first_sketch(
    runs: Runs, handover: Handover, precision: torch.dtype | None, leader: Recording
) -> tuple[float, ...]:
    recording = [
        snapshot
        for snapshot in _run(runs, handover, precision, leader)
        if snapshot.role not in (Role.STATE, Role.OVERWRITTEN)
    ]
    total = torch.zeros(SIZE, dtype=torch.float64)
    for snapshot in (s for s in recording if s.role is not Role.INPUT):
        parts = {
            path: sketch(leaf)
            for path, leaf in snapshot.leaves.items()
            if isinstance(leaf, torch.Tensor)
            if snapshot.role is not Role.OUTPUT or "._" not in path
        }
        if norm := math.hypot(*(part[-1] for part in parts.values())):
            for path, (*numbers, _) in [*parts.items(), ("", [norm * math.log(norm)] * (SIZE + 1))]:
                generator = generator_for(snapshot.name(path))
                signs = torch.randint(2, (SIZE,), generator=generator) * 2 - 1
                total += torch.tensor(numbers, dtype=torch.float64) * signs / norm
    return tuple((total / math.sqrt(len(recording))).tolist())


def _run(
    runs: Runs, handover: Handover, precision: torch.dtype | None, leader: Recording
) -> Recording:
    """All random weights are handed over, whatever their recipe. Zeros and ones are filled."""
    base = handover.base
    random = {*runs.random, *(base.origins.random_weights if base.origins else ())}
    origins = base.origins.weights if base.origins else {}
    filled = {
        name: entry
        for name, entry in base.weights.filled.items()
        if (origin := origins.get(name)) and origin.is_parameter and not origin.usual.deviation
        if abs(origin.usual.mean) < 1e-4 or (origin.usual.mean == 1 and origin.usual.size > 1)
    }
    base = replace(base, weights=replace(base.weights, filled=filled))
    runs = replace(runs, adopt=replace(handover, base=base, kept=handover.kept - random))
    fill, case = runs.copies.fill, runs.case
    runs.copies.fill, runs.copies.keeps_dropout = min(fill, Fill.ZEROS_AND_ONES), False
    try:
        side = workload(copy := runs.copy(), case)
        with (draws := SameDraws()):
            recording = side.observe_all(leader)
        if precision:
            draws.replaying = True
            copy = runs.wide_copy(precision)
            with widened(precision), draws if side.draws_random_numbers else nullcontext():
                recording = workload(copy, replace(case, autocast=None)).observe_all(leader)
        return compared(recording, case, set(checkpoint(copy.model)))
    finally:
        runs.copies.fill, runs.copies.keeps_dropout = fill, True
