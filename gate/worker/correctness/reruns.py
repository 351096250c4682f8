"""Runs the model in eager again, to learn whether a difference is the backend's fault.

A plain rerun shows whether eager agrees with itself. The precise run, in a wider dtype, shows how
much eager itself rounds. Perturbed runs show which results depend on a near tie.
"""

import traceback
from collections import defaultdict, deque
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from ...records import ModelCase
from ..model.copies import Copies
from ..model.precision import widened
from ..model.randomness import generator_state
from ..model.snapshot import Recording
from ..workloads import workload
from ..workloads.base import Workload
from .ties import find_tie_allowance


class EagerReruns:
    """Repeats the calls that `reference` recorded in `expected`, each time on a fresh copy."""

    def __init__(
        self, copies: Copies, case: ModelCase, reference: Workload, expected: Recording
    ) -> None:
        self.failed_precisions: list[torch.dtype] = []  # those in which the model raised
        self._copies = copies
        self._case = case
        self._reference = reference
        self._expected = expected
        self._has_run = False

    def run(
        self, mode: TorchDispatchMode | None = None, precision: torch.dtype | None = None
    ) -> Recording:
        """Records one run, under a dispatch `mode` and in a wider `precision` if they are given."""
        self._has_run = True
        case = replace(self._case, autocast=None) if precision else self._case
        side = workload(self._copies.reference(precision), case)
        with ExitStack() as stack:
            # Shared weights keep their dtype, so each operator has to widen its arguments.
            if precision and self._copies.shares_weights:
                stack.enter_context(widened(precision))
            if mode is not None:
                stack.enter_context(mode)
            return side.observe_all(self._expected)

    def precise(self) -> Recording | None:
        """Records a run in float64, or else in float32. Returns None if both raise."""
        for precision in (torch.float64, torch.float32):
            try:
                return self._run_with_eagers_draws(precision)
            except Exception:
                print(f"torchgate: the model does not run in {precision}, to measure its rounding:")
                traceback.print_exc(limit=-1)
                self.failed_precisions.append(precision)
        return None

    def tie_allowance(self) -> Recording:
        """Returns how far each element may be off because rounding decides a near tie."""
        return find_tie_allowance(self._expected, self.run)

    def restore_globals(self) -> None:
        """Gives a global tensor that a precise run widened its own dtype back."""
        if self._has_run:
            self._copies.reference()  # making a copy resets the globals

    def _run_with_eagers_draws(self, precision: torch.dtype) -> Recording:
        if not self._reference.draws_random_numbers:
            return self.run(precision=precision)
        draws = SameDraws()
        self.run(draws)
        draws.replaying = True
        return self.run(draws, precision)


class SameDraws(TorchDispatchMode):
    """Records what random operators return, and once `replaying` is set, returns it again.

    Seeding alike is not enough for a precise run: one seed draws other numbers in another dtype.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.replaying = False
        self._draws_by_operator: dict[Any, deque[Any]] = defaultdict(deque)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
            return op(*args, **kwargs)
        state_before = generator_state()
        result = op(*args, **kwargs)
        if state_before == generator_state():  # it drew nothing, like attention without dropout
            return result
        draws = self._draws_by_operator[op]
        if self.replaying:
            return tree_map(lambda new, recorded: new.copy_(recorded), result, draws.popleft())
        draws.append(tree_map_only(torch.Tensor, torch.clone, result))
        return result
