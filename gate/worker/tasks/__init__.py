"""What one worker does, from loading a model to its measurement."""

import functools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...protocol import Behaviour, Job, Message, Stage, Task, artifact_folder, new_outputs_name
from ...records import Check, Description, PeakMemory
from ...system.processes import peak_resident_bytes
from .. import backends, devices
from ..backends.kernels import KeptKernels
from ..correctness.stored import compare_and_save
from ..measure import timing
from ..measure.memory import peak_bytes
from ..measure.operators import count_flops, profile
from ..model import hub
from ..model.factories import find_factory
from ..process.channel import Channel
from ..process.failures import CaseFailed, describe, print_traceback
from ..process.layout import shuffle_heap
from ..process.sources import SourceGuard
from ..process.usage import Tracker
from .describe import describe_model
from .submodules import focused, list_submodules
from .trial import Trial


def perform(job: Job, channel: Channel) -> None:
    case = job.case
    if job.task in (Task.TIME, Task.DUEL):  # a check's outcome must repeat, even a stray write's
        shuffle_heap()
    trial = Trial(case, job.task is Task.CHECK, lambda stage: channel.send(Message(stage=stage)))
    guard = job.sources and SourceGuard(job.sources)
    tracker = Tracker()
    try:
        hardware = devices.find(case.device)(case.device)
        channel.send(Message(environment=hardware.describe()))
        trial.enter(Stage.LOAD)
        if case.hub:
            hub.require(case.hub)
        if job.task.uses_backend or job.task is Task.PROBE:
            backends.find(case).require(case)
        if job.task is Task.DESCRIBE:
            channel.send(Message(description=describe_model(case)))
        elif job.task is not Task.PROBE:
            _try(trial, job, hardware, channel)
    except BaseException as error:  # a model's `sys.exit()` too
        if not isinstance(error, CaseFailed):
            print_traceback(error)
        trial.record(failure=describe(error, trial.stage))
    usage = None
    if job.task not in (Task.TIME, Task.DUEL):
        usage = tracker.usage(with_modules=job.task is Task.TRACE)
        usage = guard.checked(usage) if guard else usage
    peak = peak_resident_bytes()
    channel.send(Message(measurement=trial.measurement, usage=usage, peak_resident=peak))


def preload(job: Job) -> None:
    """Does in the fork server what each of a case's workers would otherwise repeat."""
    if job.case.device.is_accelerator:
        return
    with suppress(Exception):  # the worker meets the same error, and reports it with its case
        devices.find(job.case.device).preload()
        if job.task.uses_backend:
            backends.find(job.case).preload()


def _try(trial: Trial, job: Job, hardware: devices.Hardware, channel: Channel) -> None:
    factory = find_factory(job.case)
    backend = functools.partial(backends.find(job.case), folder=artifact_folder(job.cache))
    if job.task is Task.TRACE:
        trial.run_eager_alone(factory, hardware)
        return
    if job.task is Task.LIST_SUBMODULES:
        channel.send(
            Message(description=list_submodules(factory, job.case, hardware, Path(job.out)))
        )
        return
    if job.case.focus:
        factory, trial.case = focused(factory, job.case, hardware)
    if job.task is Task.DUEL:
        trial.run_candidate_alone(factory, hardware, backend, job.behaviour)
        trial.enter(Stage.TIME)
        timing.obey(trial.side, channel)
        trial.candidate.verify()
        return
    trial.run_reference(factory, hardware)
    eager = trial.reference
    channel.send(Message(behaviour=Behaviour(eager.draws_random_numbers, eager.mutates_inputs)))
    kernels = KeptKernels(job, hardware.describe()) if job.kernels else None
    trial.run_candidate(backend)
    if kernels and (compilation := trial.measurement.compilation):
        kernels.update()
        trial.record(compilation=replace(compilation, is_warm=kernels.is_warm))
    if job.task is Task.PROFILE:
        theirs = profile(trial.reference, Path(job.out, "eager.trace.json"))
        own = profile(trial.side, Path(job.out, "candidate.trace.json"))
        channel.send(Message(description=Description(reference_profile=theirs, profile=own)))
        return
    _check(trial, job)
    if Check.PERFORMANCE in job.case.checks and not trial.measurement.failure:
        _measure(trial, job, channel)


def _check(trial: Trial, job: Job) -> None:
    if checker := trial.check():
        if job.case.stored_outputs and job.stored_outputs:
            new = Path(job.out, new_outputs_name(job.case.id))
            trial.record(stored_outputs=compare_and_save(checker, Path(job.stored_outputs), new))
        checker.finish()


def _measure(trial: Trial, job: Job, channel: Channel) -> None:
    trial.enter(Stage.MEASURE)
    reference, side = trial.reference, trial.side
    if job.task is not Task.TIME:  # before timing, whose number of calls varies, so that it repeats
        trial.count_recompiles()
        eager = peak_bytes(reference, reference.copy.model)
        trial.record(memory=PeakMemory(eager, peak_bytes(side, trial.candidate.weights)))
        trial.record(flops=count_flops(reference), profile=profile(side) if job.sources else ())
    if job.task is not Task.COUNT:
        trial.enter(Stage.TIME)
        channel.wait_for_turn()
        has_two_pools = trial.candidate.has_own_threads or side.copy.hardware.has_own_threads
        rests = has_two_pools and job.case.device.threads > 1
        percentile = job.case.thresholds.percentile
        trial.record(timings=(timing.time_sides(reference, side, percentile, rests),))
    trial.candidate.verify()
