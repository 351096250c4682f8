"""One side's runs for the comparison: as the case has it, and in a wider dtype."""

import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...catalog.workloads import INFERENCE, TRAINING
from ...protocol import Stage
from ...records import ModelCase
from ..correctness import nan_failure
from ..correctness.closeness import distance
from ..correctness.rules import Rules
from ..correctness.trace import Call, tracing
from ..model.copies import Copies, Copy
from ..model.draws import FreshDraws
from ..model.leaves import is_inexact
from ..model.precision import widened
from ..model.snapshot import Recording, Role
from ..process.failures import headline
from ..workloads import workload
from ..workloads.base import Workload
from ..workloads.training import trainable
from .backward import observe_backward
from .coarse import CoarseValues
from .exchange import as_text
from .sketch import sketches
from .weights import checkpoint, named_tensors, wide_tables

_MAX_WIDE_BUILD = 2 * 10**8  # elements
_SAME_TABLE = 0.01  # by this share, bfloat16 may round a table. Beyond it, it is another one


@dataclass(frozen=True)
class Run:
    recording: Recording
    draws: dict[str, int] = field(default_factory=dict)  # how many numbers, by distribution
    calls: list[Call] = field(default_factory=list)  # of its submodules, if they were traced
    coarse: frozenset[str] = frozenset()  # checksums of what a wide run took in narrow
    no_backward: str = ""  # why its backward pass could not run


@dataclass
class Runs:
    factory: Callable[..., Any]
    case: ModelCase
    copies: Copies
    # Names each stage, so that a crash in one of our own making isn't blamed on the model.
    announce: Callable[[Stage], None] = lambda stage: None
    has_backward: bool = True
    random: Collection[str] = ()  # the weights that were drawn, as far as they are known
    adopt: Callable[[Copy], Copy] = lambda copy: copy  # may give it other weights and inputs
    draws_random_numbers: bool = False
    _tables: dict[str, torch.Tensor] | None = None

    def native(
        self, leader: Recording | None = None, mode: AbstractContextManager[Any] | None = None
    ) -> Run:
        """With a `leader`, it makes the same further calls as that did."""
        was_known_to_draw = self.draws_random_numbers
        run = self._run(self.copy, self.case, leader, lambda *_: mode or nullcontext())
        return run if self.draws_random_numbers == was_known_to_draw else self.native(leader, mode)

    def fullest_native(self) -> Run:
        """Finds out which constants can be filled. Some models are only valid with theirs."""
        *fills, nothing = self.copies.fills
        for self.copies.fill in fills:
            try:
                if not nan_failure((run := self.native()).recording, self.case):
                    return run
            except Exception:
                traceback.print_exc(limit=-1)
        self.copies.fill = nothing
        return self.native()

    def wide(
        self,
        precision: torch.dtype,
        leader: Recording,
        mode: AbstractContextManager[Any] | None = None,
    ) -> Run:
        """With the calls of its submodules, unless it runs under a `mode`."""
        coarse = CoarseValues(self.copies.shared_addresses)
        calls: list[Call] = []

        def make_copy() -> Copy:
            copy = self.wide_copy(precision)
            for tensor in named_tensors(copy.model).values():
                if is_inexact(tensor) and not isinstance(tensor, torch.nn.Parameter):
                    coarse.note_table(tensor)
            return copy

        @contextmanager
        def running(copy: Copy, is_main: bool) -> Iterator[None]:
            with ExitStack() as stack:
                is_traced = is_main and not mode
                traced = stack.enter_context(tracing(copy.model, sketches)) if is_traced else []
                stack.enter_context(widened(precision))
                stack.enter_context(mode or (coarse if is_main else nullcontext()))
                yield
            calls.extend(traced)

        run = self._run(make_copy, replace(self.case, autocast=None), leader, running)
        for snapshot in run.recording:
            for path, leaf in snapshot.leaves.items():
                if is_inexact(leaf):
                    snapshot.leaves[path] = leaf.to(torch.promote_types(leaf.dtype, precision))
        return replace(run, calls=calls, coarse=frozenset(coarse.checksums))

    def calls(self) -> list[Call]:
        """Of its submodules, in the case's own dtype."""
        with tracing((copy := self.copy()).model, sketches) as calls, self.drawing(copy):
            self.side(copy, self.case).observe(keep=False)
        return calls

    def copy(self, precision: torch.dtype | None = None) -> Copy:
        return self.adopt(self.copies.reference(precision))

    def wide_copy(self, precision: torch.dtype) -> Copy:
        """With its tables worked out in that precision too."""
        if self._tables is None:
            self._tables = {}
            if self._has_tables():
                self.copies.restore()
                self._tables = wide_tables(self.factory, self.case, precision)
        copy = self.copy(precision)
        for name, tensor in named_tensors(copy.model).items():
            table = self._tables.get(name)
            if table is not None and name not in self.random and _is_same_table(table, tensor):
                tensor.data = table.to(tensor.device, copy=True)
        return copy

    @staticmethod
    def side(copy: Copy, case: ModelCase) -> Workload:
        side = workload(copy, case)
        side.records_state = side.is_against_base = True
        return side

    @staticmethod
    def forward_only(copy: Copy, case: ModelCase) -> Workload:
        return Workload(copy, case) if case.mode == TRAINING else workload(copy, case)

    @contextmanager
    def drawing(self, copy: Copy, draws: FreshDraws | None = None) -> Iterator[FreshDraws]:
        """A dispatch mode changes which kernels run, so it is only for a model that draws."""
        draws = draws or FreshDraws()
        with ExitStack() as stack:
            if self.draws_random_numbers:
                stack.enter_context(draws)
            if self.draws_random_numbers and copy.dropout and copy.hardware.device.type != "cpu":
                stack.enter_context(
                    sdpa_kernel(SDPBackend.MATH)
                )  # a fused kernel draws its own way
            yield draws

    def _run(
        self,
        make_copy: Callable[[], Copy],
        case: ModelCase,
        leader: Recording | None,
        running: Callable[[Copy, bool], AbstractContextManager[None]],
    ) -> Run:
        side = self.side(copy := make_copy(), case)
        with self.drawing(copy) as draws, running(copy, True):
            recording = side.observe() + side.observe_boundaries(leader)
        self.draws_random_numbers |= side.draws_random_numbers
        run = Run(compared(recording, case, set(checkpoint(copy.model))), dict(draws.counts))
        if not takes_backward(copy, case):
            return run
        if not self.has_backward:
            return replace(run, no_backward="its process crashed or ran out of memory")
        del side, copy
        copy = make_copy()
        self.announce(Stage.BACKWARD)
        try:
            with self.drawing(copy), running(copy, False):
                gradients = observe_backward(copy, case)
            return replace(run, recording=run.recording + compared(gradients, case, set()))
        except Exception as error:
            traceback.print_exc(limit=-1)
            return replace(run, no_backward=headline(error))
        finally:
            self.announce(Stage.REFERENCE)

    def _has_tables(self) -> bool:
        """Building a very large model wide would take more memory than the comparison may."""
        tensors = named_tensors(self.copies.reference().model).values()
        has_any = any(is_inexact(t) and not isinstance(t, torch.nn.Parameter) for t in tensors)
        return has_any and sum(tensor.numel() for tensor in tensors) < _MAX_WIDE_BUILD


def takes_backward(copy: Copy, case: ModelCase) -> bool:
    return case.mode == INFERENCE and bool(trainable(copy.model) or trainable(copy.samples))


def compared(recording: Recording, case: ModelCase, saved: set[str]) -> Recording:
    """Without what the spec ignores. Buffers outside the checkpoint are part of the state."""
    rules = Rules(case, unseen=(Role.ALIASING,))

    def is_seen(role: Role, path: str) -> bool:
        return not rules.ignores(role, path) and (role is not Role.BUFFER or path in saved)

    return [
        replace(s, leaves={k: as_text(v) for k, v in s.leaves.items() if is_seen(s.role, k)})
        for s in recording
    ]


def _is_same_table(wide: torch.Tensor, own: torch.Tensor) -> bool:
    """Not one that was drawn, filled or handed over."""
    if wide.shape != own.shape or not is_inexact(own) or not is_inexact(wide):
        return False
    gap = distance(wide.cpu(), own.detach().cpu()).nan_to_num(0, 0, 0).norm()
    return bool(gap <= _SAME_TABLE * wide.nan_to_num(0, 0, 0).abs().double().norm())
