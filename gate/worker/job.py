"""What one worker does, from loading a model to its measurement."""

from collections.abc import Callable
from pathlib import Path

from ..protocol import Job, Message, Stage, new_outputs_name
from ..records import Check, PeakMemory
from . import backends, machine
from .correctness.stored import compare_and_save
from .failures import CaseFailed, describe, print_traceback
from .loading import load_function
from .memory import peak_bytes
from .timing import time_interleaved
from .trial import Trial


def perform(job: Job, send: Callable[[Message], None]) -> None:
    case = job.case
    trial = Trial(case, checked=job.first, announce=lambda stage: send(Message(stage=stage)))
    try:
        machine.require(case.device)
        backend = backends.find(case.backend)
        send(Message(environment=machine.describe(case.device)))
        trial.enter(Stage.LOAD)
        trial.run_reference(load_function(case.factory, Path(job.folder)))
        trial.run_candidate(backend)
        _check(trial, job)
        if Check.PERFORMANCE in case.checks and not trial.measurement.failure:
            _measure(trial, job)
    except BaseException as error:  # a model's `sys.exit()` too
        if not isinstance(error, CaseFailed):
            print_traceback(error)
        trial.record(failure=describe(error, trial.stage))
    send(Message(measurement=trial.measurement))


def _check(trial: Trial, job: Job) -> None:
    if checker := trial.check():
        if job.case.stored_outputs and job.stored_outputs:
            new = Path(job.out, new_outputs_name(job.case.id))
            trial.record(stored_outputs=compare_and_save(checker, Path(job.stored_outputs), new))
        checker.finish()


def _measure(trial: Trial, job: Job) -> None:
    trial.enter(Stage.MEASURE)
    reference, side = trial.reference, trial.side
    if job.first:  # before timing, whose number of calls varies, so that it repeats
        eager = peak_bytes(reference, reference.copy.model)
        trial.record(memory=PeakMemory(eager, peak_bytes(side, trial.candidate.weights)))
    timing = time_interleaved(reference, side)
    trial.candidate.verify()
    trial.record(timings=(timing,))
