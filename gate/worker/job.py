"""What one worker does, from loading a model to its measurement."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..protocol import Job, Message, Stage
from ..records import Check, Measurement, PeakMemory, Status
from . import backends, correctness, machine
from .backends import Candidate
from .copies import Copies
from .failures import CaseFailed, describe, print_traceback
from .loading import load_function
from .memory import peak_bytes
from .samples import batch_size
from .side import Side
from .snapshot import Snapshot
from .timing import time_interleaved

# Enough to reach Dynamo's limit of 8, for a model that recompiles on every call.
_MAX_SETTLING_ITERATIONS = 10


def perform(job: Job, send: Callable[[Message], None]) -> None:
    work = _Work(job, send)
    try:
        work.run()
    except BaseException as error:  # a model's `sys.exit()` too
        if not isinstance(error, CaseFailed):
            print_traceback(error)
        work.record(failure=describe(error, work.stage))
    send(Message(measurement=work.measurement))


class _Work:
    def __init__(self, job: Job, send: Callable[[Message], None]) -> None:
        self.job, self.case, self.send = job, job.case, send
        self.stage = Stage.START
        self.measurement = Measurement()

    def run(self) -> None:
        case, first = self.case, self.job.first
        machine.require(case.device)
        backend = backends.find(case.backend)
        self.send(Message(environment=machine.describe(case.device)))

        self.enter(Stage.LOAD)
        copies = Copies(load_function(case.factory, Path(self.job.folder)), case)
        reference = Side(copies.make(), case.mode)
        self.record(batch_size=batch_size(case.params, reference.copy.samples))

        self.enter(Stage.REFERENCE)
        expected = reference.observe(keep=first and Check.CORRECTNESS in case.checks)

        self.enter(Stage.CANDIDATE)
        candidate, side, actual = self.run_candidate(backend, copies, reference)
        if first:
            self.check(copies, reference, expected, actual)
        del expected, actual, copies

        if Check.PERFORMANCE in case.checks and not self.measurement.failure:
            self.enter(Stage.MEASURE)
            self.measure(reference, side, candidate)

    def run_candidate(
        self, backend: backends.Backend, copies: Copies, reference: Side
    ) -> tuple[Candidate, Side, list[Snapshot]]:
        copy = copies.make()
        if copy.had_dropout:
            self.note("Dropout was switched off on both sides.")
        start = time.perf_counter()
        candidate = backend(copy, self.case.backend, reference.draws_random_numbers)
        seconds = time.perf_counter() - start
        side = Side(copy, self.case.mode, candidate.call)
        actual = side.observe(keep=self.job.first)
        seconds += side.first_calls_seconds - reference.first_calls_seconds
        self.record(compilation=candidate.compilation(max(seconds, 0.0)))
        for _ in range(_MAX_SETTLING_ITERATIONS):
            if candidate.has_settled():
                break
            side.run(side.prepare(1))
        candidate.verify()
        return candidate, side, actual

    def check(
        self, copies: Copies, reference: Side, expected: list[Snapshot], actual: list[Snapshot]
    ) -> None:
        if Check.CORRECTNESS not in self.case.checks:
            outcome = correctness.check_for_nan(actual)
        elif correctness.has_numbers(expected) or reference.mutates_inputs:
            outcome = correctness.check(self.case, copies, expected, actual)
        else:
            cause = "the model returns no tensor or number, so there is nothing to compare"
            raise CaseFailed(Status.FAIL_ACCURACY, cause)
        self.record(failure=outcome.failure, discrepancy=outcome.discrepancy)
        self.note(*outcome.notes)

    def measure(self, reference: Side, side: Side, candidate: Candidate) -> None:
        if self.job.first:  # before timing, whose number of calls varies, so that it repeats
            peaks = peak_bytes(reference, reference.copy.model), peak_bytes(side, candidate.weights)
            self.record(memory=PeakMemory(*peaks))
        timing = time_interleaved(reference, side)
        candidate.verify()
        self.record(timings=(timing,))

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self.send(Message(stage=stage))

    def record(self, **fields: Any) -> None:
        self.measurement = replace(self.measurement, **fields)

    def note(self, *notes: str) -> None:
        self.record(notes=self.measurement.notes + notes)
