"""Computes the numbers that an acceptance in the first form of signature is checked with.

Users' baselines may hold such an acceptance: four random projections of a run with dropout off.
They can only be checked by making that run again, in just the same way, so every formula and
constant here is fixed by that form. It is made only for a case whose baseline holds one.
"""

import math
from contextlib import nullcontext
from dataclasses import replace

import torch

from ..correctness.reruns import SameDraws
from ..model.blind_spots import Fill
from ..model.precision import widened
from ..model.snapshot import Recording, Role, Snapshot
from ..workloads import workload
from .handover import Handover
from .mathematics import FINE
from .origins import Origin
from .projections import DIRECTIONS, norm_of, project, signs_for
from .runs import compared_part
from .scope import is_private
from .sides import Sides
from .weights import checkpoint

_RESOLUTION_FACTOR = 3  # times the comparison's resolution, by which the numbers may be off
_NEAR_ZERO = 1e-4  # a constant parameter below this counts as zero, as in `Fill.ZEROS_AND_ONES`


def numbers(sides: Sides) -> tuple[float, ...]:
    """Runs this tree as the first form did, and returns the sum of its results' projections."""
    recording = [
        snapshot for snapshot in _run(sides) if snapshot.role not in (Role.STATE, Role.OVERWRITTEN)
    ]
    total = torch.zeros(DIRECTIONS, dtype=torch.float64)
    for snapshot in recording:
        if snapshot.role is not Role.INPUT:
            for term in _terms(snapshot):
                total += term
    return tuple((total / math.sqrt(len(recording))).tolist())


def resolution(sides: Sides) -> float:
    """Returns how far the numbers may be from the accepted ones."""
    is_fine = sides.wide_dtype is torch.float64
    return _RESOLUTION_FACTOR * (FINE if is_fine else sides.tolerance)


def _terms(snapshot: Snapshot) -> list[torch.Tensor]:
    """Returns each tensor's projection over the snapshot's norm, and then a term for that norm."""
    projections = {}
    for path, leaf in snapshot.leaves.items():
        is_private_output = snapshot.role is Role.OUTPUT and is_private(path)
        if isinstance(leaf, torch.Tensor) and not is_private_output:
            projections[path] = project(leaf)
    norm = math.hypot(*(norm_of(projection) for projection in projections.values()))
    if not norm:
        return []

    def term(path: str, values: list[float]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64) * signs_for(snapshot.name(path)) / norm

    terms = [term(path, projection[:DIRECTIONS]) for path, projection in projections.items()]
    terms.append(term("", [norm * math.log(norm)] * DIRECTIONS))
    return terms


def _run(sides: Sides) -> Recording:
    """Records a run with dropout off, in float64 or float32 if both sides can run in that."""
    precision, leader = sides.wide_dtype, sides.now.recording
    runs = replace(sides.runs, adopt=_handover(sides).adopt)
    copies, case = runs.copies, runs.case
    usual_fill = copies.fill
    copies.fill = min(usual_fill, Fill.ZEROS_AND_ONES)
    copies.keeps_dropout = False
    try:
        copy = runs.copy()
        side = workload(copy, case)
        draws = SameDraws()
        with draws:
            recording = side.observe_all(leader)
        if precision:
            draws.replaying = True  # one seed would draw other numbers in the wider dtype
            copy = runs.wide_copy(precision)
            same_draws = draws if side.draws_random_numbers else nullcontext()
            with widened(precision), same_draws:
                recording = workload(copy, replace(case, autocast=None)).observe_all(leader)
        return compared_part(recording, case, set(checkpoint(copy.model)))
    finally:
        copies.fill = usual_fill
        copies.keeps_dropout = True


def _handover(sides: Sides) -> Handover:
    """Hands over every random weight, however it is drawn, and fills only zeros and ones."""
    base = sides.base
    random_weights = set(sides.runs.random_weights)
    filled = {}
    if base.origins:
        random_weights |= base.origins.random_weights
        for name, entry in base.weights.filled.items():
            origin = base.origins.weights.get(name)
            if origin and _is_parameter_of_zeros_or_ones(origin):
                filled[name] = entry
    base = replace(base, weights=replace(base.weights, filled=filled))
    return replace(sides.handover, base=base, kept=sides.handover.kept - random_weights)


def _is_parameter_of_zeros_or_ones(origin: Origin) -> bool:
    values = origin.usual
    if not origin.is_parameter or values.deviation:
        return False
    return abs(values.mean) < _NEAR_ZERO or (values.mean == 1 and values.size > 1)
