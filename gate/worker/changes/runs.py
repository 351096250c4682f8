"""Makes the runs of one side of the comparison: this tree, or the base.

A *native* run is in the case's own dtype, as users make it. A *wide* run is in a wider one, usually
float64. A *table* is a float tensor that is no parameter, such as rotary angles. A run with a
*leader*, which is an earlier recording, makes the same calls on resized and masked inputs as that.
"""

import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...catalog.workloads import TRAINING
from ...protocol import Stage
from ...records import ModelCase
from ..correctness.closeness import distance
from ..correctness.evidence import nan_failure
from ..correctness.rules import Rules
from ..correctness.trace import Call, tracing
from ..model.copies import Copies, Copy
from ..model.draws import FreshDraws
from ..model.factories import call_factory
from ..model.leaves import is_inexact
from ..model.precision import widened
from ..model.randomness import seed_all
from ..model.snapshot import Recording, Role
from ..process.failures import headline
from ..workloads import workload
from ..workloads.base import Workload
from . import backward
from .exchange import tensor_or_text
from .narrow_values import NarrowValues
from .projections import project_first_few
from .weights import checkpoint, named_tensors

# A model of so many elements isn't built again for its tables. A choice: 1.6 GB in float64.
_MAX_WIDE_BUILD = 2 * 10**8
# The share of its norm by which a table may differ from its wide build, and still be the same one.
# A choice, somewhat above bfloat16's machine epsilon of 0.008.
_TABLE_TOLERANCE = 0.01

# Returns the context in which a copy's calls are made.
_Surrounding = Callable[[Copy], AbstractContextManager[object]]


@dataclass(frozen=True)
class Run:
    recording: Recording
    draws: dict[str, int] = field(default_factory=dict)  # how many numbers, by distribution
    calls: list[Call] = field(default_factory=list)  # of its submodules, if they were traced
    # The checksums of the tensors that entered a wide run with less than float64's precision.
    narrow_values: frozenset[str] = frozenset()
    no_backward: str = ""  # why its backward pass could not run


@dataclass
class Runs:
    """Makes each run on a fresh copy of the model."""

    factory: Callable[..., Any]
    case: ModelCase
    copies: Copies
    # Names each stage, so that a crash in the added backward pass isn't blamed on the model.
    announce: Callable[[Stage], None] = lambda stage: None
    has_backward: bool = True  # false if that pass has already crashed a process
    random_weights: Collection[str] = ()  # their names, as far as they are known
    adopt: Callable[[Copy], Copy] = lambda copy: copy  # may give a copy other weights and inputs
    draws_random_numbers: bool = False  # set by the first run in which a call does
    _wide_tables: dict[str, torch.Tensor] | None = None  # built when they are first needed

    def native(
        self, leader: Recording | None = None, mode: AbstractContextManager[Any] | None = None
    ) -> Run:
        """Makes a native run, under the dispatch `mode` if there is one."""

        def under_mode(copy: Copy) -> AbstractContextManager[object]:
            return mode or nullcontext()

        was_known_to_draw = self.draws_random_numbers
        run = self._run(
            self.copy, self.case, leader, around_calls=under_mode, around_backward=under_mode
        )
        if self.draws_random_numbers and not was_known_to_draw:
            return self.native(leader, mode)  # this time with each draw seeded afresh
        return run

    def native_with_constants_filled(self) -> Run:
        """Makes a native run with seeded values in as many constant weights as the model bears.

        Constants hide whether they are used, but some models are only valid with theirs. Later
        copies are filled as this run's was.
        """
        *fills, no_fill = self.copies.fills
        for fill in fills:
            self.copies.fill = fill
            try:
                run = self.native()
                if not nan_failure(run.recording, self.case):
                    return run
            except Exception:
                traceback.print_exc(limit=-1)
        self.copies.fill = no_fill
        return self.native()

    def wide(
        self,
        precision: torch.dtype,
        leader: Recording,
        mode: AbstractContextManager[Any] | None = None,
    ) -> Run:
        """Makes a wide run, which is traced unless it is under a dispatch `mode`."""
        narrow_values = NarrowValues(self.copies.shared_addresses)
        calls: list[Call] = []

        def make_copy() -> Copy:
            copy = self.wide_copy(precision)
            for tensor in named_tensors(copy.model).values():
                if _is_table(tensor):
                    narrow_values.note_table(tensor)
            return copy

        @contextmanager
        def untraced(copy: Copy) -> Iterator[None]:
            with widened(precision), mode or nullcontext():
                yield

        @contextmanager
        def traced(copy: Copy) -> Iterator[None]:
            with tracing(copy.model, project_first_few) as trace, widened(precision), narrow_values:
                yield
            calls.extend(trace)

        run = self._run(
            make_copy,
            replace(self.case, autocast=None),
            leader,
            around_calls=untraced if mode else traced,
            around_backward=untraced,
        )
        _widen_leaves(run.recording, precision)
        return replace(run, calls=calls, narrow_values=frozenset(narrow_values.checksums))

    def trace_calls(self) -> list[Call]:
        """Makes a native run that keeps only the calls of the submodules."""
        copy = self.copy()
        with tracing(copy.model, project_first_few) as calls, self.drawing(copy):
            recording_workload(copy, self.case).observe(keep=False)
        return calls

    def copy(self, precision: torch.dtype | None = None) -> Copy:
        """Returns a fresh copy, with the weights and inputs that this side runs on."""
        return self.adopt(self.copies.reference(precision))

    def wide_copy(self, precision: torch.dtype) -> Copy:
        """Returns a fresh copy whose tables are computed in `precision`, not just cast to it."""
        if self._wide_tables is None:
            self._wide_tables = {}  # so that a failure below isn't repeated
            if self._is_worth_building_wide():
                self.copies.restore()
                self._wide_tables = _build_tables(self.factory, self.case, precision)
        copy = self.copy(precision)
        for name, tensor in named_tensors(copy.model).items():
            table = self._wide_tables.get(name)
            if table is None or name in self.random_weights:
                continue
            if _is_same_table(table, tensor):
                tensor.data = table.to(tensor.device, copy=True)
        return copy

    @contextmanager
    def drawing(self, copy: Copy, draws: FreshDraws | None = None) -> Iterator[FreshDraws]:
        """Seeds each random operator afresh, so that both sides draw the same numbers."""
        draws = draws or FreshDraws()
        with ExitStack() as stack:
            # A dispatch mode changes which kernels run, so it is only for a model that draws.
            if self.draws_random_numbers:
                stack.enter_context(draws)
                if copy.dropout and copy.hardware.device.type != "cpu":
                    # A fused attention kernel would draw in its own way.
                    stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            yield draws

    def _run(
        self,
        make_copy: Callable[[], Copy],
        case: ModelCase,
        leader: Recording | None,
        around_calls: _Surrounding,
        around_backward: _Surrounding,
    ) -> Run:
        """Records the case's calls on one copy, and then any backward pass on another."""
        copy = make_copy()
        side = recording_workload(copy, case)
        with self.drawing(copy) as draws, around_calls(copy):
            recording = side.observe() + side.observe_boundaries(leader)
        self.draws_random_numbers |= side.draws_random_numbers
        run = Run(compared_part(recording, case, set(checkpoint(copy.model))), dict(draws.counts))
        if not backward.takes_backward(copy, case):
            return run
        if not self.has_backward:
            return replace(run, no_backward=backward.CRASHED)
        del side, copy  # so that only one copy is in memory
        copy = make_copy()
        self.announce(Stage.BACKWARD)
        try:
            with self.drawing(copy), around_backward(copy):
                gradients = backward.observe_backward(copy, case)
            return replace(run, recording=run.recording + compared_part(gradients, case, set()))
        except Exception as error:
            traceback.print_exc(limit=-1)
            return replace(run, no_backward=headline(error))
        finally:
            self.announce(Stage.REFERENCE)

    def _is_worth_building_wide(self) -> bool:
        """Tells whether the model has tables, and is small enough to be built in float64."""
        tensors = named_tensors(self.copies.reference().model).values()
        has_tables = any(_is_table(tensor) for tensor in tensors)
        return has_tables and sum(tensor.numel() for tensor in tensors) < _MAX_WIDE_BUILD


def recording_workload(copy: Copy, case: ModelCase) -> Workload:
    """Returns the case's workload, set up to record what is compared with the base."""
    side = workload(copy, case)
    side.records_state = True
    side.is_against_base = True
    return side


def forward_workload(copy: Copy, case: ModelCase) -> Workload:
    """Returns the case's workload, but in place of a training step just its forward pass."""
    return Workload(copy, case) if case.mode == TRAINING else workload(copy, case)


def compared_part(recording: Recording, case: ModelCase, checkpoint_keys: set[str]) -> Recording:
    """Leaves out what the spec ignores, and turns each leaf that is no tensor into text.

    Buffers outside the checkpoint are left out too, since they are also recorded as state.
    """
    rules = Rules(case, unseen=(Role.ALIASING,))

    def is_compared(role: Role, path: str) -> bool:
        if rules.ignores(role, path):
            return False
        return role is not Role.BUFFER or path in checkpoint_keys

    compared = []
    for snapshot in recording:
        leaves = {
            path: tensor_or_text(leaf)
            for path, leaf in snapshot.leaves.items()
            if is_compared(snapshot.role, path)
        }
        compared.append(replace(snapshot, leaves=leaves))
    return compared


def _widen_leaves(recording: Recording, precision: torch.dtype) -> None:
    for snapshot in recording:
        for path, leaf in snapshot.leaves.items():
            if is_inexact(leaf):
                snapshot.leaves[path] = leaf.to(torch.promote_types(leaf.dtype, precision))


def _is_table(tensor: torch.Tensor) -> bool:
    return is_inexact(tensor) and not isinstance(tensor, nn.Parameter)


def _build_tables(
    factory: Callable[..., Any], case: ModelCase, precision: torch.dtype
) -> dict[str, torch.Tensor]:
    """Runs the factory in `precision` if it can, and returns the tensors that are no parameters."""
    with suppress(Exception), widened(precision):
        seed_all()
        tensors = named_tensors(call_factory(factory, case)[0])
        return {
            name: tensor.data
            for name, tensor in tensors.items()
            if not isinstance(tensor, nn.Parameter)
        }
    return {}


def _is_same_table(wide: torch.Tensor, own: torch.Tensor) -> bool:
    """Tells whether the two differ only by rounding, unlike one that was filled or handed over."""
    if wide.shape != own.shape or not is_inexact(own) or not is_inexact(wide):
        return False
    difference = distance(wide.cpu(), own.detach().cpu()).nan_to_num(0, 0, 0).norm()
    norm = wide.nan_to_num(0, 0, 0).abs().double().norm()
    return bool(difference <= _TABLE_TOLERANCE * norm)
