"""One side's runs for the comparison: as the case has it, and in a wider dtype."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Any

import torch

from ...records import Case
from ..correctness import nan_failure
from ..correctness.draws import SameDraws
from ..correctness.rules import Rules
from ..correctness.trace import Call, tracing
from ..devices import Hardware, open_base
from ..model.copies import Copies, Copy
from ..model.precision import widened
from ..model.snapshot import Role, Snapshot, is_inexact
from ..workloads import workload
from .sketch import sketches
from .weights import checkpoint, named_tensors, random_names, wide_tables

_MAX_WIDE_BUILD = 2 * 10**8  # elements


class Runs:
    def __init__(
        self,
        factory: Callable[..., Any],
        case: Case,
        hardware: Hardware,
        copies: Copies | None = None,
    ) -> None:
        self.random = random_names(factory, case)
        self.copies = shallow_copy(copies) or Copies(factory, case, open_base(hardware))
        self.copies.fills = True
        # It may give each copy other weights and inputs.
        self.adopt: Callable[[Copy], Copy] = lambda copy: copy
        self.draws_random_numbers = False
        self._factory, self._case = factory, case

    def native(self, leader: Sequence[Snapshot] | None = None) -> list[Snapshot]:
        side = workload(copy := self.adopt(self.copies.reference()), self._case)
        snapshots = side.observe() + side.observe_boundaries(leader)
        self.draws_random_numbers = side.draws_random_numbers
        return self._compared(snapshots, copy)

    def native_or_unfilled(self) -> list[Snapshot]:
        """Some models are only valid with their constants."""
        if self.copies.constants:
            try:
                if not nan_failure(snapshots := self.native(), self._case):
                    return snapshots
            except Exception:
                traceback.print_exc(limit=-1)
        self.copies.fills = False
        return self.native()

    def wide(
        self, precision: torch.dtype, leader: Sequence[Snapshot]
    ) -> tuple[list[Snapshot], list[Call]]:
        """With the calls of its submodules."""
        draws = SameDraws() if self.draws_random_numbers else None
        if draws:
            with draws:
                workload(self.adopt(self.copies.reference()), self._case).observe_all(leader)
            draws.replaying = True
        tables = wide_tables(self._factory, self._case, precision) if self._has_tables() else {}
        copy = self.adopt(self.copies.reference(precision))
        for name, tensor in named_tensors(copy.model).items():
            if name in tables and name not in self.random and tables[name].shape == tensor.shape:
                tensor.data = tables[name].detach().to(tensor.device)
        side = workload(copy, replace(self._case, autocast=None))
        with tracing(copy.model, sketches) as calls, widened(precision), draws or nullcontext():
            snapshots = side.observe() + side.observe_boundaries(leader)
        return self._compared(snapshots, copy), calls

    def _has_tables(self) -> bool:
        """Building a very large model wide would take more memory than the comparison may."""
        tensors = named_tensors(self.copies.reference().model).values()
        has_any = any(is_inexact(t) and not isinstance(t, torch.nn.Parameter) for t in tensors)
        return has_any and sum(tensor.numel() for tensor in tensors) < _MAX_WIDE_BUILD

    def calls(self) -> list[Call]:
        """In the case's own dtype."""
        with tracing((copy := self.adopt(self.copies.reference())).model, sketches) as calls:
            workload(copy, self._case).observe(keep=False)
        return calls

    def _compared(self, snapshots: list[Snapshot], copy: Copy) -> list[Snapshot]:
        return compared(snapshots, self._case, set(checkpoint(copy.model)))


def compared(snapshots: list[Snapshot], case: Case, saved: set[str]) -> list[Snapshot]:
    """What a caller can see: not a private attribute, or a buffer that no checkpoint holds."""
    rules = Rules(case, unseen=(Role.ALIASING,))

    def is_seen(role: Role, path: str) -> bool:
        is_private = "._" in path if role in (Role.OUTPUT, Role.INPUT) else False
        return not (
            rules.ignores(role, path) or is_private or (role is Role.BUFFER and path not in saved)
        )

    return [
        replace(s, leaves={k: v for k, v in s.leaves.items() if is_seen(s.role, k)})
        for s in snapshots
    ]
