"""The tasks that run a case: its check, its counts and its timings."""

from dataclasses import replace
from pathlib import Path

from ...catalog.metrics import METRICS
from ...protocol import Behaviour, Stage, new_outputs_name
from ...records import Check, Description, PeakMemory
from ..backends.kernels import KeptKernels
from ..correctness.stored import compare_and_save
from ..lookup import find_code
from ..measure import timing
from ..measure.memory import peak_bytes
from ..measure.operators import count_flops, profile
from .assignment import Assignment
from .submodules import focus


def check(work: Assignment) -> None:
    if work.case.focus:
        focus(work)
    job, trial = work.job, work.trial
    _run_both(work)
    if checker := trial.check():
        if work.case.stored_outputs and job.stored_outputs:
            new = Path(job.out, new_outputs_name(work.case.id))
            trial.record(stored_outputs=compare_and_save(checker, Path(job.stored_outputs), new))
        checker.finish()
    if Check.PERFORMANCE in work.case.checks and not trial.measurement.failure:
        _count(work)  # before timing, whose number of calls varies, so that it repeats
        _time(work)


def count(work: Assignment) -> None:
    _run_both(work)
    _count(work)


def time_again(work: Assignment) -> None:
    _run_both(work)
    _time(work)


def duel(work: Assignment) -> None:
    trial = work.trial
    trial.run_candidate_alone(work.factory, work.hardware, work.backend, work.job.behaviour)
    trial.enter(Stage.TIME)
    timing.obey(trial.side, work.channel)
    trial.candidate.verify()


def trace(work: Assignment) -> None:
    work.trial.run_eager_alone(work.factory, work.hardware)


def profile_both(work: Assignment) -> None:
    _run_both(work)
    eager = profile(work.trial.reference, Path(work.job.out, "eager.trace.json"))
    own = profile(work.trial.side, Path(work.job.out, "candidate.trace.json"))
    work.send(description=Description(reference_profile=eager, profile=own))


def _run_both(work: Assignment) -> None:
    trial = work.trial
    trial.run_reference(work.factory, work.hardware)
    eager = trial.reference
    work.send(behaviour=Behaviour(eager.draws_random_numbers, eager.mutates_inputs))
    kernels = KeptKernels(work.job, work.hardware.describe()) if work.job.kernels else None
    trial.run_candidate(work.backend)
    if kernels and (compilation := trial.measurement.compilation):
        kernels.update()
        trial.record(compilation=replace(compilation, is_warm=kernels.is_warm))


def _count(work: Assignment) -> None:
    trial = work.trial
    trial.enter(Stage.MEASURE)
    eager, side = trial.reference, trial.side
    trial.count_recompiles()
    peaks = peak_bytes(eager, eager.copy.model), peak_bytes(side, trial.candidate.weights)
    counts = {m.name: find_code("measure", m.code)(trial) for m in METRICS if m.code}
    trial.record(
        memory=PeakMemory(*peaks),
        flops=count_flops(eager),
        counts={name: count for name, count in counts.items() if count},
        profile=profile(side) if work.job.sources else (),
    )
    trial.candidate.verify()


def _time(work: Assignment) -> None:
    trial = work.trial
    trial.enter(Stage.TIME)
    work.channel.wait_for_turn()
    has_two_pools = trial.candidate.has_own_threads or work.hardware.has_own_threads
    rests, percentile = (
        has_two_pools and work.case.device.threads > 1,
        work.case.thresholds.percentile,
    )
    trial.record(timings=(timing.time_sides(trial.reference, trial.side, percentile, rests),))
    trial.candidate.verify()
