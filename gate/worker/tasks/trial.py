"""Builds both sides of a case, makes their first calls, and checks them."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...catalog.workloads import WORKLOADS
from ...protocol import Stage
from ...records import Check, Gap, Measurement, ModelCase
from .. import workloads
from ..backends.base import Candidate
from ..changes import fingerprint
from ..correctness import Checker, Rules, nan_failure
from ..correctness.quality import Examples
from ..devices import Hardware, open_base
from ..lookup import find_code
from ..model.blind_spots import Fill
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
UNCHANGED = "the converter returned the model unchanged, so eager was compared with itself"

Build = Callable[[Copy, ModelCase], Candidate]


class Trial:
    """Its steps go in the order written. `measurement` holds what they have found so far."""

    copies: Copies
    reference: Workload
    side: Workload
    candidate: Candidate

    def __init__(
        self,
        case: ModelCase,
        checked: bool,
        announce: Callable[[Stage], None],
        fingerprinted: bool = False,
    ) -> None:
        self.case = case
        self.stage = Stage.START
        self.measurement = Measurement()
        self.first_graphs = 0
        self.has_backward = True  # whether its fingerprint takes a backward pass
        self._checked = checked  # a process that only times keeps no snapshots
        self._compared = checked and Check.CORRECTNESS in case.checks
        self._fingerprinted = fingerprinted and case.compares_results
        self._announce = announce
        self._expected: list[Snapshot] = []
        self._actual: list[Snapshot] = []
        self._compilations_in_warm_up = 0

    def run_reference(self, factory: Callable[..., Any], hardware: Hardware) -> None:
        self.copies = Copies.from_factory(factory, self.case, hardware)
        self.record(load_seconds=(self.copies.seconds,))
        fills = [*self.copies.fills] if may_fill(self.case) else [Fill.NOTHING]
        while not self._try_reference(fills[0]):
            if self.copies.were_weights_written():
                del self.copies, self.reference
                self.copies = Copies.from_factory(factory, self.case, hardware, may_share=False)
            else:
                fills.pop(0)
        if self.copies.fill and self._compared:
            self.note("Weights that start out constant or equal were given seeded values.")
        self._expected = self._expected if self._compared else []
        if (found := self.measurement.fingerprint) and found.results:
            found = fingerprint.with_further_pass(
                found, self.copies, self.case, self.enter, self.has_backward
            )
            self.record(fingerprint=found)

    def _try_reference(self, fill: Fill) -> bool:
        """False if the copies have to be made otherwise: some models need their constants."""
        self.copies.fill = fill
        copy, keep = self.copies.reference(), self._compared or self._fingerprinted
        self.record(
            batch_size=batch_size(self.case.params, copy.samples), inputs=summarise(copy.samples)
        )
        given = fingerprint.before_running(copy, self.copies) if self._fingerprinted else None
        self.reference = workload(copy, self.case)
        self.reference.records_state = self._fingerprinted
        self.enter(Stage.REFERENCE)
        try:
            self._expected = self.reference.observe(keep or bool(fill))
            self._expected += self.reference.observe_boundaries() if keep else []
        except Exception:
            if fill:
                return False
            raise
        if given:
            is_blind = self.copies.constants and not may_fill(self.case)
            draws = self.reference.generator_states
            results = fingerprint.of_results(self._expected, copy, self.case, draws)
            self.record(fingerprint=replace(given, results=None if is_blind else results))
        self._expected = [s for s in self._expected if s.role is not Role.STATE]
        is_spoiled = fill and nan_failure(self._expected, self.case)
        return not (is_spoiled or self.copies.were_weights_written())

    def run_candidate(self, backend: Build) -> None:
        self.enter(Stage.CANDIDATE)
        copy = self.copies.candidate(may_write=_is_converter(self.case))
        self._neutralise_randomness(copy)
        start = working_seconds()
        self.candidate = candidate = backend(
            workloads.find(self.case).to_convert(copy, self.case), self.case
        )
        seconds = working_seconds() - start
        self.side = side = workload(copy, self.case, candidate.call)
        side.mutates_inputs = self.reference.mutates_inputs  # native code does it unnoticed
        self._actual = side.observe(keep=self._checked, leader=self._expected)
        seconds += side.first_calls_seconds - self.reference.first_calls_seconds
        self.record(compilation=candidate.compilation(max(seconds, 0.0)))
        self.first_graphs = candidate.graphs
        if self._compared:
            self._actual += side.observe_boundaries(self._expected)
            if candidate.graphs > self.first_graphs and self.case.dynamic:
                self.note("A boundary shape was compiled anew, as a size of 1 always is.")
        if copy.hardware.compilations() is not None:
            side.run(side.prepare(_LAZY_WARM_UP_ITERATIONS))
        self._compilations_in_warm_up = self._compilations()
        self._settle()
        candidate.verify()

    def run_eager_alone(self, factory: Callable[..., Any], hardware: Hardware) -> None:
        """In place of the two steps above, to see which code the samples use."""
        copies = Copies.from_factory(factory, self.case, open_base(hardware))
        copy = copies.only()
        given, side = fingerprint.before_running(copy, copies), workload(copy, self.case)
        results = fingerprint.of_results(side.observe_all(), copy, self.case)
        if self.case.quality:
            results += Examples(self.case, lambda output: output).read_through(side)
        self.record(fingerprint=replace(given, results=results))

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
        warnings = list(checker.warnings())
        if (code := WORKLOADS[self.case.mode].self_check) and not (failure and failure.is_eagers):
            failure = (
                find_code("correctness", code)(self.copies, self.case, warnings.append) or failure
            )
        if failure and self.reference.draws_random_numbers and not self._shares_generator():
            failure = replace(failure, remedy=_OTHER_GENERATOR)
        self.record(failure=failure, discrepancy=checker.discrepancy(actual))
        self.record(errors=checker.worst_errors(), warnings=tuple(dict.fromkeys(warnings)))
        gaps = list(checker.gaps())
        if self.candidate.is_unchanged and _expects_loss(self.case):
            gaps.append(Gap(UNCHANGED, "Check that it finds the layers to convert."))
        elif self.candidate.is_unchanged:
            self.record(warnings=(*warnings, UNCHANGED))
        comparison = checker.comparison
        self.record(similarities=comparison.similarities, is_lossy=comparison.is_lossy)
        self.record(gaps=() if failure else tuple(gaps))
        self.note(*checker.notes())
        return None if failure else checker

    def drop_reference(self) -> None:
        """For a side of which only the candidate will be timed."""
        del self.reference, self.copies
        gc.collect()
        self.side.copy.hardware.release_memory()

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self._announce(stage)

    def record(self, **fields: Any) -> None:
        self.measurement = replace(self.measurement, **fields)

    def note(self, *notes: str) -> None:
        self.record(notes=self.measurement.notes + notes)

    def _neutralise_randomness(self, copy: Copy) -> None:
        if copy.dropout:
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


def _is_converter(case: ModelCase) -> bool:
    return ":" in case.backend.use


def _expects_loss(case: ModelCase) -> bool:
    return bool(case.quality) or any(not rule.is_elementwise for rule in case.outputs)


def may_fill(case: ModelCase) -> bool:
    """Not where the candidate may have its own weights, or is judged by what real ones do."""
    return not (case.onnx_file or _expects_loss(case))
