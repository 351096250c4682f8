"""What one worker does, from loading a model to its measurement."""

from pathlib import Path

from ..protocol import Job, Message, Stage, Task, new_outputs_name
from ..records import Check, PeakMemory
from . import backends, machine, timing
from .channel import Channel
from .correctness.stored import compare_and_save
from .failures import CaseFailed, describe, print_traceback
from .loading import load_function
from .memory import peak_bytes
from .operators import count_flops, profile
from .processes import peak_resident_bytes
from .sources import SourceGuard
from .trial import Trial


def perform(job: Job, channel: Channel) -> None:
    case = job.case
    trial = Trial(case, job.task is Task.CHECK, lambda stage: channel.send(Message(stage=stage)))
    guard = job.sources and SourceGuard(job.sources, watch_files=job.task is Task.COUNT)
    try:
        machine.require(case.device)
        backend = backends.find(case.backend)
        channel.send(Message(environment=machine.describe(case.device)))
        trial.enter(Stage.LOAD)
        factory = load_function(case.factory, Path(job.folder))
        if job.task is Task.DUEL:
            trial.run_candidate_alone(factory, backend)
            trial.enter(Stage.TIME)
            timing.obey(trial.side, channel)
            trial.candidate.verify()
        else:
            trial.run_reference(factory)
            trial.run_candidate(backend)
            _check(trial, job)
            if Check.PERFORMANCE in case.checks and not trial.measurement.failure:
                _measure(trial, job)
    except BaseException as error:  # a model's `sys.exit()` too
        if not isinstance(error, CaseFailed):
            print_traceback(error)
        trial.record(failure=describe(error, trial.stage))
    channel.send(
        Message(
            measurement=trial.measurement,
            peak_resident=peak_resident_bytes(),
            wrong_source=guard.wrong_source() if guard and job.task is not Task.DUEL else None,
        )
    )


def _check(trial: Trial, job: Job) -> None:
    if checker := trial.check():
        if job.case.stored_outputs and job.stored_outputs:
            new = Path(job.out, new_outputs_name(job.case.id))
            trial.record(stored_outputs=compare_and_save(checker, Path(job.stored_outputs), new))
        checker.finish()


def _measure(trial: Trial, job: Job) -> None:
    trial.enter(Stage.MEASURE)
    reference, side = trial.reference, trial.side
    if job.task is not Task.TIME:  # before timing, whose number of calls varies, so that it repeats
        trial.count_recompiles()
        eager = peak_bytes(reference, reference.copy.model)
        trial.record(memory=PeakMemory(eager, peak_bytes(side, trial.candidate.weights)))
        trial.record(flops=count_flops(reference), profile=profile(side) if job.sources else ())
    if job.task is not Task.COUNT:
        trial.enter(Stage.TIME)
        trial.record(timings=(timing.time_sides(reference, side, job.case.thresholds.percentile),))
    trial.candidate.verify()
