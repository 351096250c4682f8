"""The tasks that run a case: its check, its counts and its timings."""

from dataclasses import replace
from pathlib import Path

from ...catalog.metrics import METRICS
from ...protocol import Stage, Task, new_outputs_name
from ...records import Check, Description, PeakMemory
from ..backends.cache import CompileCache
from ..changes.stored import compare_and_save
from ..lookup import find_code
from ..measure import timing
from ..measure.growth import watch_growth
from ..measure.memory import peak_bytes
from ..measure.operators import count_flops, profile
from ..model.copies import Copies
from .assignment import Assignment
from .submodules import focus


def check(work: Assignment) -> None:
    if work.case.focus:
        focus(work)
    job, trial = work.job, work.trial
    _run_both(work)
    if checker := trial.check():
        if work.case.stored_outputs and job.stored_outputs:
            files = Path(job.stored_outputs), Path(job.out, new_outputs_name(work.case.id))
            stored = compare_and_save(work.factory, trial.copies, work.case, *files)
            trial.record(stored_outputs=stored)
        checker.finish()
    del checker
    if Check.PERFORMANCE in work.case.checks and not trial.measurement.failure:
        _count(work)  # before timing, whose number of calls varies, so that it repeats
        _watch_growth(work)
        _take_orders(work)
    elif work.case.scores_quality and not trial.measurement.failure:
        _take_orders(work)


def count(work: Assignment) -> None:
    if Check.PERFORMANCE not in work.case.checks:
        work.trial.run_reference(work.factory, work.hardware)
        return
    _run_both(work)
    _count(work)
    work.trial.drop_reference()
    _take_orders(work)


def time_again(work: Assignment) -> None:
    _run_both(work)
    if not work.job.times_eager:
        work.trial.drop_reference()
    _take_orders(work)


def load(work: Assignment) -> None:
    work.trial.record(
        load_seconds=(
            Copies.from_factory(work.factory, work.case, work.hardware, may_share=False).seconds,
        )
    )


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
    cache = CompileCache(work.job, work.hardware.describe())
    trial.run_candidate(work.backend)
    if work.job.task is Task.CHECK and (compilation := trial.measurement.compilation):
        cache.keep(work.tracker.opened)
        trial.record(compilation=replace(compilation, is_warm=cache.is_warm))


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


def _watch_growth(work: Assignment) -> None:
    """Another runtime frees its memory when it likes, so there eager stands in."""
    trial = work.trial
    is_foreign = trial.candidate.has_own_threads or work.hardware.has_own_threads
    seconds = min(work.case.timing_budget, work.case.timeout) / 4
    trial.record(growth=watch_growth(trial.reference if is_foreign else trial.side, seconds))


def _take_orders(work: Assignment) -> None:
    work.trial.enter(Stage.TIME)
    work.report()
    timing.take_orders(work.trial, work.channel)
