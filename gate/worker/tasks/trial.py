"""Builds both sides of a case, makes their first calls, and checks one against the other.

The reference is the model in eager, and the candidate is another copy on the case's backend. Calls
leave snapshots of their outputs and side effects, which are what is compared. A fingerprint is a
digest of the reference's weights, inputs and results, to be compared with the base commit's.
"""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...catalog.workloads import INFERENCE, WORKLOADS
from ...protocol import Stage
from ...records import Check, Failure, Fingerprint, Gap, Measurement, ModelCase, Pace
from .. import workloads
from ..backends.base import Candidate
from ..backends.dynamo import has_compiled_functions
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
from ..process.failures import describe
from ..workloads import workload
from ..workloads.base import Workload

# Enough to reach Dynamo's limit of 8 recompiles, for a model that recompiles on every call.
_MAX_SETTLING_ITERATIONS = 10
# A choice: more iterations would find rarer recompiles, but every case pays for them.
_RECOMPILE_ITERATIONS = 4
# A lazy device such as XLA compiles one program for the first timed iteration and another for later
# ones, and neither is that of a checked call.
_LAZY_WARM_UP_ITERATIONS = 2

_OTHER_GENERATOR = (
    "The model draws random numbers, and this candidate can't draw eager's. Pass them in as inputs."
)
UNCHANGED = "the converter returned the model unchanged, so eager was compared with itself"


class Trial:
    """One case in one process. Call `run_reference`, then `run_candidate`, then `check`.

    `measurement` holds what the steps have found so far, so it is of use even if one raises.
    """

    # `run_reference` sets these two.
    copies: Copies
    reference: Workload  # runs a copy of the model in eager
    # `run_candidate` sets these two.
    candidate: Candidate  # the backend
    side: Workload  # runs what the backend made of another copy

    def __init__(
        self,
        case: ModelCase,
        *,
        checked: bool,
        announce: Callable[[Stage], None],
        fingerprinted: bool = False,
        has_backward: bool = True,
    ) -> None:
        """Sets the trial up, and runs nothing yet.

        `checked` says that `check` will be called, so that snapshots must be kept. `announce` is
        called as each stage begins. `fingerprinted` asks for a fingerprint, and `has_backward`
        lets that include a backward pass.
        """
        self.case = case
        self.stage = Stage.START
        self.measurement = Measurement()
        self.first_graphs = 0  # how many the candidate's first calls compiled
        self._announce = announce
        self._is_checked = checked
        self._is_compared = checked and Check.CORRECTNESS in case.checks
        self._is_fingerprinted = fingerprinted and case.compares_results
        self._has_backward = has_backward
        self._expected: list[Snapshot] = []  # the reference's
        self._actual: list[Snapshot] = []  # the candidate's
        self._compilations_in_warm_up = 0
        self._compilations_by_run: list[int] = []  # after each of the first runs since then

    def run_reference(self, factory: Callable[..., Any], hardware: Hardware) -> None:
        """Builds the model, and makes its first calls in eager.

        Weights that start out constant, such as zeros, would hide faults, so they are filled with
        seeded values. Some models need their constants, so ever smaller fills are tried.
        """
        self.copies = Copies.from_factory(factory, self.case, hardware)
        self.measurement = replace(self.measurement, load_seconds=(self.copies.seconds,))
        fills = list(self.copies.fills) if may_fill(self.case) else [Fill.NOTHING]
        while not self._try_reference(fills[0]):
            if self.copies.were_weights_written():
                # A large model's copies share their weights, which only works if none writes.
                del self.copies, self.reference  # so that two builds are never held at once
                self.copies = Copies.from_factory(factory, self.case, hardware, may_share=False)
            else:
                fills.pop(0)

        if not self._is_compared:
            self._expected = []
        elif self.copies.fill is not Fill.NOTHING:
            self._note("Weights that start out constant or equal were given seeded values.")
        found = self.measurement.fingerprint
        if found and found.results:
            found = fingerprint.with_further_pass(
                found, self.copies, self.case, self.enter, has_backward=self._has_backward
            )
            self.measurement = replace(self.measurement, fingerprint=found)

    def run_candidate(self, backend: Callable[[Copy, ModelCase], Candidate]) -> None:
        """Converts a copy of the model, makes its first calls, and warms it up."""
        self.enter(Stage.CANDIDATE)
        if self._would_repeat_long_calls():
            self._continue_reference(backend)
            return
        copy = self.copies.candidate(may_write=_is_converter(self.case))
        self._neutralise_randomness(copy)

        start = working_seconds()
        to_convert = workloads.find(self.case).to_convert(copy, self.case)
        self.candidate = backend(to_convert, self.case)
        converted = self.candidate.convert()
        compile_seconds = working_seconds() - start

        self.side = workload(copy, self.case, converted)
        self.side.mutates_inputs = self.reference.mutates_inputs  # native code does it unnoticed
        self._actual = self.side.observe(keep=self._is_checked, reference=self._expected)
        compile_seconds += self.side.first_calls_seconds - self.reference.first_calls_seconds
        compilation = self.candidate.compilation(max(compile_seconds, 0.0))
        self.measurement = replace(self.measurement, compilation=compilation)
        self.first_graphs = self.candidate.graphs

        if self._is_compared:
            self._actual += self.side.observe_boundaries(self._expected)
            if self.candidate.graphs > self.first_graphs and self.case.dynamic:
                self._note("A boundary shape was compiled anew, as a size of 1 always is.")

        if self._device_compiles():
            self.side.run(self.side.prepare(_LAZY_WARM_UP_ITERATIONS))
        self._compilations_in_warm_up = self._compilations()
        self._run_until_settled()
        self.side.after_run = self._note_compilations
        self.candidate.verify()

    def check(self) -> Checker | None:
        """Compares the sides' snapshots. Returns the checker if they were compared, and agreed.

        A case without the correctness check is only checked for NaN.
        """
        expected = self._expected
        actual = self._actual
        self._expected = []  # snapshots are large, and no later step needs them
        self._actual = []
        if not self._is_compared:
            self.measurement = replace(self.measurement, failure=nan_failure(actual, self.case))
            return None

        rules = Rules(self.case, self._unseen_side_effects())
        checker = Checker(rules, self.copies, self.reference, expected)
        failure = checker.judge(actual)
        warnings = list(checker.warnings())
        is_already_wrong_in_eager = failure is not None and failure.is_eagers
        if not is_already_wrong_in_eager:
            failure = self._check_against_itself(warnings.append) or failure
        if failure and self.reference.draws_random_numbers and not self._shares_generator():
            failure = replace(failure, remedy=_OTHER_GENERATOR)
        self.measurement = replace(
            self.measurement,
            failure=failure,
            discrepancy=checker.discrepancy(actual),
            errors=checker.worst_errors(),
            warnings=tuple(dict.fromkeys(warnings)),
        )

        gaps = list(checker.gaps())
        if self.candidate.is_unchanged:
            if _expects_lossy_backend(self.case):
                gaps.append(Gap(UNCHANGED, "Check that it finds the layers to convert."))
            else:
                self.measurement = replace(
                    self.measurement, warnings=(*dict.fromkeys(warnings), UNCHANGED)
                )
        self.measurement = replace(
            self.measurement,
            similarities=checker.comparison.similarities,
            is_lossy=checker.comparison.is_lossy,
            gaps=() if failure else tuple(gaps),
        )
        self._note(*checker.notes())
        return None if failure else checker

    def count_recompiles(self) -> None:
        """Counts the compilations since the warm-up, and the operators that fell back to the CPU.

        It goes by a fixed number of iterations, so that the count repeats. Those that were run
        for other measures are among them.
        """
        compilation = self.measurement.compilation
        if compilation is None:
            return
        backend_captures_graphs = compilation.graph_breaks is not None
        if not backend_captures_graphs and not self._device_compiles():
            return
        hardware = self.side.copy.hardware
        hardware.take_fallbacks()  # discards those so far, which include our own checks'
        while len(self._compilations_by_run) < _RECOMPILE_ITERATIONS:
            self.side.run(self.side.prepare(1))
        *_, before_last, compilations = self._compilations_by_run
        if compilations != before_last:
            self._run_until_settled()
            compilations = self._compilations()
        compilation = replace(
            compilation,
            recompiles=compilations - self._compilations_in_warm_up,
            failed_guards=self.candidate.failed_guards(),
            fallbacks=hardware.take_fallbacks(),
        )
        self.measurement = replace(self.measurement, compilation=compilation)

    def run_eager_alone(self, factory: Callable[..., Any], hardware: Hardware) -> None:
        """Runs the samples and any quality examples in eager, and takes their fingerprint.

        It stands in for all the other steps, in a process that only finds out which code they use.
        """
        copies = Copies.from_factory(factory, self.case, open_base(hardware))
        copy = copies.only()
        before_running = fingerprint.before_running(copy, copies)
        eager = workload(copy, self.case)
        results = fingerprint.of_results(eager.observe_all(), copy, self.case)
        if self.case.quality:
            examples = Examples(self.case, nested=lambda output: output)
            results += examples.read_through(eager)
        found = replace(before_running, results=results)
        self.measurement = replace(self.measurement, fingerprint=found)

    def drop_reference(self) -> None:
        """Frees the reference's memory, in a process in which only the candidate will be timed."""
        del self.reference, self.copies
        gc.collect()
        self.side.copy.hardware.release_memory()

    def enter(self, stage: Stage) -> None:
        """Begins a stage. It decides the case's status if the process then raises or dies."""
        self.stage = stage
        self._announce(stage)

    def record_error(self, error: BaseException) -> None:
        """Makes an error that a step raised the case's failure."""
        self.measurement = replace(self.measurement, failure=describe(error, self.stage))

    def _note(self, *notes: str) -> None:
        self.measurement = replace(self.measurement, notes=self.measurement.notes + notes)

    def _try_reference(self, fill: Fill) -> bool:
        """Makes the reference's first calls with this fill, and tells whether they can be used.

        They can't if the model raised or gave NaN on filled weights, or wrote to shared ones.
        """
        is_filled = fill is not Fill.NOTHING
        needs_snapshots = self._is_compared or self._is_fingerprinted
        self.copies.fill = fill
        copy = self.copies.reference()
        self.measurement = replace(
            self.measurement,
            batch_size=batch_size(self.case.params, copy.samples),
            inputs=summarise(copy.samples),
        )
        before_running = None
        if self._is_fingerprinted:
            before_running = fingerprint.before_running(copy, self.copies)
        self.reference = workload(copy, self.case)
        self.reference.records_state = self._is_fingerprinted

        self.enter(Stage.REFERENCE)
        try:
            # A filled model's snapshots are always needed, to look for NaN below.
            self._expected = self.reference.observe(keep=needs_snapshots or is_filled)
            if needs_snapshots:
                self._expected += self.reference.observe_boundaries()
        except Exception:
            if is_filled:
                return False
            raise

        if before_running:
            self._fingerprint_results(before_running, copy)
        # A backend need not keep its state as eager does, so that only serves the fingerprint.
        self._expected = [shot for shot in self._expected if shot.role is not Role.STATE]
        if is_filled and nan_failure(self._expected, self.case):
            return False
        return not self.copies.were_weights_written()

    def _fingerprint_results(self, before_running: Fingerprint, copy: Copy) -> None:
        draws = self.reference.generator_states
        results: str | None = fingerprint.of_results(self._expected, copy, self.case, draws)
        if self.copies.constants and not may_fill(self.case):
            results = None  # constant weights may hide a change, so equal results prove nothing
        found = replace(before_running, results=results)
        self.measurement = replace(self.measurement, fingerprint=found)

    def _would_repeat_long_calls(self) -> bool:
        """Tells whether the candidate would only show, at length, that eager agrees with itself.

        The comparison with the base shows that too, as the base's is a second run.
        """
        case, reference = self.case, self.reference
        if not self._is_fingerprinted or case.mode != INFERENCE or case.device.name != "cpu":
            return False
        pace = Pace(reference.first_calls_seconds / len(reference.generator_states))
        return pace.is_long and case.is_own_reference and not has_compiled_functions()

    def _continue_reference(self, backend: Callable[[Copy, ModelCase], Candidate]) -> None:
        """Makes the reference's own model the candidate, as it is after its first calls."""
        copy = self.reference.copy
        self.candidate = backend(copy, self.case)
        self.side = workload(copy, self.case, self.candidate.convert())
        self.side.mutates_inputs = self.reference.mutates_inputs
        self._actual = self._expected

    def _neutralise_randomness(self, copy: Copy) -> None:
        """Makes the candidate draw eager's random numbers, and notes what was done about them."""
        if copy.dropout:
            self._note("Dropout was switched off on both sides.")
        if self.reference.draws_random_numbers:
            torch._inductor.config.fallback_random = True  # its own generator differs from eager's
            self._note("The model draws random numbers. Both sides were seeded alike.")

    def _check_against_itself(self, warn: Callable[[str], None]) -> Failure | None:
        """Runs any further check of the workload's, such as cached against full decoding."""
        code = WORKLOADS[self.case.mode].self_check
        if not code:
            return None
        self_check = find_code("correctness", code)
        failure: Failure | None = self_check(self.copies, self.case, warn)
        return failure

    def _shares_generator(self) -> bool:
        is_same_device = self.side.copy.hardware.device == self.reference.copy.hardware.device
        return is_same_device and self.candidate.shares_generator

    def _unseen_side_effects(self) -> tuple[Role, ...]:
        """Returns those that the backend or the device doesn't show, so they can't be compared."""
        if self.case.backend.options.get("functional"):
            return tuple(SIDE_EFFECTS)
        if self.side.copy.hardware.shows_aliasing:
            return self.candidate.unseen
        return (*self.candidate.unseen, Role.ALIASING)

    def _device_compiles(self) -> bool:
        """Tells whether the candidate's device is lazy, and so compiles programs by itself."""
        return self.side.copy.hardware.compilations() is not None

    def _compilations(self) -> int:
        """Returns how many programs a lazy device has compiled, or else the backend's graphs."""
        return self.side.copy.hardware.compilations() or self.candidate.graphs

    def _note_compilations(self) -> None:
        if len(self._compilations_by_run) < _RECOMPILE_ITERATIONS:
            self._compilations_by_run.append(self._compilations())

    def _run_until_settled(self) -> None:
        """Runs the candidate until an iteration compiles nothing more."""
        compilations = 0
        for _ in range(_MAX_SETTLING_ITERATIONS):
            if compilations == self._compilations():
                return
            compilations = self._compilations()
            self.side.run(self.side.prepare(1))


def may_fill(case: ModelCase) -> bool:
    """Tells whether the model's constant weights may be replaced with seeded values.

    They may not if the candidate has its own weights in an ONNX file, or is judged by what the real
    weights achieve.
    """
    return not (case.onnx_file or _expects_lossy_backend(case))


def _is_converter(case: ModelCase) -> bool:
    """Tells whether the backend is a user's `file:function`, which may write to the weights."""
    return ":" in case.backend.use


def _expects_lossy_backend(case: ModelCase) -> bool:
    """Tells whether the spec judges outputs by a score or similarity, not element by element."""
    return bool(case.quality) or any(not rule.is_elementwise for rule in case.outputs)
