"""The correctness check: compares the sides, and works out whose fault a difference is."""

import functools
import traceback
from dataclasses import dataclass

import torch

from ..records import Case, Discrepancy, Failure, Status
from .closeness import discrepancy
from .compare import Comparison, first_nan
from .copies import Copies
from .side import Side
from .snapshot import Opaque, Role, Snapshot


@dataclass(frozen=True)
class Outcome:
    failure: Failure | None
    discrepancy: Discrepancy | None = None
    notes: tuple[str, ...] = ()


def check(case: Case, copies: Copies, expected: list[Snapshot], actual: list[Snapshot]) -> Outcome:
    precise = functools.cache(lambda: _run_precisely(case, copies))
    comparison = Comparison(expected, precise, case.tolerance)
    failure: Failure | None
    if nan := first_nan(expected):
        failure = Failure(Status.FAIL_ACCURACY, f"{nan}, already in eager")
    elif failure := comparison.first_mismatch(actual):
        if unsteady := comparison.first_mismatch(Side(copies.make(), case.mode).observe()):
            cause = f"in a second eager run, {unsteady.cause}"
            failure = Failure(Status.EAGER_TWO_RUNS_DIFFER, cause)
    elif precise.cache_info().currsize:
        copies.make()  # a global tensor that the precise run widened gets its own dtype back
    return Outcome(failure, discrepancy(_output_pairs(actual, expected)), _notes(expected))


def check_for_nan(actual: list[Snapshot]) -> Outcome:
    """What remains of the check when only performance is asked for."""
    nan = first_nan(actual)
    return Outcome(Failure(Status.FAIL_ACCURACY, nan) if nan else None)


def has_numbers(snapshots: list[Snapshot]) -> bool:
    return any(expected.numel() for expected, _ in _output_pairs(snapshots, snapshots))


def _run_precisely(case: Case, copies: Copies) -> list[Snapshot] | None:
    for precision in (torch.float64, torch.float32):
        try:
            return Side(copies.make(precision), case.mode).observe()
        except Exception:
            print(f"torchgate: the model does not run in {precision}, to measure its rounding:")
            traceback.print_exc(limit=-1)
    return None


def _output_pairs(
    actual: list[Snapshot], expected: list[Snapshot]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    pairs = (
        (got.leaves.get(path), leaf)
        for got, wanted in zip(actual, expected, strict=True)
        if wanted.role is Role.OUTPUT
        for path, leaf in wanted.leaves.items()
    )
    return [
        (got, wanted)
        for got, wanted in pairs
        if isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor)
        if got.shape == wanted.shape
    ]


def _notes(snapshots: list[Snapshot]) -> tuple[str, ...]:
    notes = (
        f"`{path}` is {leaf}, and only its type was compared."
        for snapshot in snapshots
        if snapshot.role is Role.OUTPUT
        for path, leaf in snapshot.leaves.items()
        if isinstance(leaf, Opaque)
    )
    return tuple(dict.fromkeys(notes))
