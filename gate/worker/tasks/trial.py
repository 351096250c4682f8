"""Builds both sides of a case, makes their first calls, and checks them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...protocol import Behaviour, Stage
from ...records import Case, Check, Measurement
from ..backends.base import Candidate
from ..correctness import Checker, Rules, nan_failure
from ..devices import Hardware, open_base
from ..model.copies import Copies, Copy
from ..model.samples import batch_size, summarise
from ..model.snapshot import SIDE_EFFECTS, Role, Snapshot
from ..process.clock import working_seconds
from ..workloads import workload
from ..workloads.base import Workload

# Enough to reach Dynamo's limit of 8, for a model that recompiles on every call.
_MAX_SETTLING_ITERATIONS = 10
_WATCHED_ITERATIONS = 4
# On a lazy device a timed iteration is another program than a checked call, and so is its first.
_LAZY_WARM_UP_ITERATIONS = 2
_OTHER_GENERATOR = (
    "The model draws random numbers, and this candidate can't draw eager's. Pass them in as inputs."
)

Build = Callable[[Copy, Case], Candidate]


class Trial:
    """Its steps go in the order written. `measurement` holds what they have found so far."""

    copies: Copies
    reference: Workload
    side: Workload
    candidate: Candidate

    def __init__(self, case: Case, checked: bool, announce: Callable[[Stage], None]) -> None:
        self.case = case
        self.stage = Stage.START
        self.measurement = Measurement()
        self._checked = checked  # a process that only times keeps no snapshots
        self._compared = checked and Check.CORRECTNESS in case.checks
        self._announce = announce
        self._expected: list[Snapshot] = []
        self._actual: list[Snapshot] = []
        self._compilations_in_warm_up = 0

    def run_reference(self, factory: Callable[..., Any], hardware: Hardware) -> None:
        self.copies = Copies(factory, self.case, hardware)
        self.reference = workload(self.copies.reference(), self.case)
        self.record(batch_size=batch_size(self.case.params, self.reference.copy.samples))
        self.record(inputs=summarise(self.reference.copy.samples))
        self.enter(Stage.REFERENCE)
        self._expected = self.reference.observe(keep=self._compared)
        if self._compared:
            self._expected += self.reference.observe_boundaries()

    def run_candidate(self, backend: Build) -> None:
        self.enter(Stage.CANDIDATE)
        copy = self.copies.candidate()
        self._neutralise_randomness(copy)
        start = working_seconds()
        self.candidate = candidate = backend(copy, self.case)
        seconds = working_seconds() - start
        self.side = side = workload(copy, self.case, candidate.call)
        side.mutates_inputs = self.reference.mutates_inputs  # native code does it unnoticed
        self._actual = side.observe(keep=self._checked, leader=self._expected)
        seconds += side.first_calls_seconds - self.reference.first_calls_seconds
        self.record(compilation=candidate.compilation(max(seconds, 0.0)))
        if self._compared:
            graphs = candidate.graphs
            self._actual += side.observe_boundaries()
            if candidate.graphs > graphs:
                self.note("A boundary shape was compiled anew, as a size of 1 always is.")
        if copy.hardware.compilations() is not None:
            side.run(side.prepare(_LAZY_WARM_UP_ITERATIONS))
        self._compilations_in_warm_up = self._compilations()
        self._settle()
        candidate.verify()

    def run_candidate_alone(
        self, factory: Callable[..., Any], hardware: Hardware, backend: Build, behaviour: Behaviour
    ) -> None:
        """In place of the two steps above, for a duel."""
        copy = Copies(factory, self.case, hardware).only()
        self.enter(Stage.CANDIDATE)
        torch._inductor.config.fallback_random |= behaviour.draws_random_numbers
        self.candidate = backend(copy, self.case)
        self.side = workload(copy, self.case, self.candidate.call)
        self.side.mutates_inputs = behaviour.mutates_inputs
        self.side.observe(keep=False)
        self._settle()

    def run_eager_alone(self, factory: Callable[..., Any], hardware: Hardware) -> None:
        """Or this, to take the model's code down every path that its samples lead to."""
        side = workload(Copies(factory, self.case, open_base(hardware)).only(), self.case)
        side.observe(keep=False)
        side.observe_boundaries()

    def count_recompiles(self) -> None:
        """Over a number of iterations that no clock decides, so that the count repeats."""
        compilation = self.measurement.compilation
        hardware = self.side.copy.hardware
        if not compilation or compilation.graph_breaks is hardware.compilations() is None:
            return
        hardware.take_fallbacks()  # so far, our own checks' too
        self.side.run(self.side.prepare(_WATCHED_ITERATIONS))
        self._settle()
        compilation = replace(
            compilation,
            recompiles=self._compilations() - self._compilations_in_warm_up,
            failed_guards=self.candidate.failed_guards(),
            fallbacks=hardware.take_fallbacks(),
        )
        self.record(compilation=compilation)

    def check(self) -> Checker | None:
        """Returns the checker if the sides were compared, and agreed."""
        expected, actual, self._expected, self._actual = self._expected, self._actual, [], []
        if not self._compared:
            self.record(failure=nan_failure(actual, self.case))
            return None
        checker = Checker(Rules(self.case, self._unseen()), self.copies, self.reference, expected)
        failure = checker.judge(actual)
        if failure and self.reference.draws_random_numbers and not self._shares_generator():
            failure = replace(failure, remedy=_OTHER_GENERATOR)
        self.record(failure=failure, discrepancy=checker.discrepancy(actual))
        self.record(errors=checker.worst_errors(), warnings=tuple(checker.warnings()))
        self.note(*checker.notes())
        return None if failure else checker

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self._announce(stage)

    def record(self, **fields: Any) -> None:
        self.measurement = replace(self.measurement, **fields)

    def note(self, *notes: str) -> None:
        self.record(notes=self.measurement.notes + notes)

    def _neutralise_randomness(self, copy: Copy) -> None:
        if copy.had_dropout:
            self.note("Dropout was switched off on both sides.")
        if self.reference.draws_random_numbers:
            torch._inductor.config.fallback_random = True  # its own generator differs from eager's
            self.note("The model draws random numbers. Both sides were seeded alike.")

    def _shares_generator(self) -> bool:
        is_same_device = self.side.copy.hardware.device == self.reference.copy.hardware.device
        return is_same_device and self.candidate.shares_generator

    def _unseen(self) -> tuple[Role, ...]:
        if self.case.backend.options.get("functional"):
            return tuple(SIDE_EFFECTS)
        return self.candidate.unseen + (Role.ALIASING,) * (
            not self.side.copy.hardware.shows_aliasing
        )

    def _compilations(self) -> int:
        return self.side.copy.hardware.compilations() or self.candidate.graphs

    def _settle(self) -> None:
        compiled = 0
        for _ in range(_MAX_SETTLING_ITERATIONS):
            if compiled == self._compilations():
                return
            compiled = self._compilations()
            self.side.run(self.side.prepare(1))
