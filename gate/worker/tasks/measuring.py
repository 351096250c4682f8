"""The tasks that run a case: its check, its counts and its timings.

The reference is the model in eager, and the candidate is a copy on the case's backend. What a task
finds goes into `work.trial.measurement`, which is reported when the task ends. A task that times
or scores ends by taking the controller's orders.
"""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from ...catalog.metrics import METRICS
from ...protocol import Message, Stage, Task, new_outputs_name
from ...records import Check, Count, Description, Pace, PeakMemory
from ..backends.cache import CompileCache
from ..changes.stored import compare_and_save
from ..lookup import find_code
from ..measure import long_iterations, timing
from ..measure.clock_reads import watching_clock_reads
from ..measure.growth import watch_growth
from ..measure.memory import peak_bytes
from ..measure.operators import count_flops, profile, start_profilers_thread
from ..model.copies import Copies
from ..process.lines import LineWatcher
from .assignment import Assignment
from .submodules import focus_on_submodule
from .trial import Trial

# A choice: the watch for growing memory gets this share of the timing budget, or of the timeout if
# that is shorter, so that it never is most of a case's time.
_GROWTH_WATCH_SHARE = 0.25


def check(work: Assignment) -> None:
    """Does the work of a case's first worker: compares the two sides, counts, and takes orders."""
    if work.case.focus:
        focus_on_submodule(work)
    _run_both(work)
    _check_correctness(work)
    if work.trial.measurement.failure:
        return
    if Check.PERFORMANCE in work.case.checks:
        _measure_counts(work)  # before timing, whose number of calls varies, so that they repeat
        _watch_growth(work)
        _finish_long_iterations(work)
        _take_orders(work)
    elif work.case.scores_quality:
        _take_orders(work)


def count(work: Assignment) -> None:
    """Does the work of the base's first worker: counts and takes orders, without a check."""
    if Check.PERFORMANCE not in work.case.checks:
        work.trial.run_reference(work.factory, work.hardware)
        return
    _run_both(work)
    _measure_counts(work)
    _finish_long_iterations(work)
    work.trial.drop_reference()
    _take_orders(work)


def time_again(work: Assignment) -> None:
    """Warms up a fresh process for a further timing sample, and takes orders."""
    _run_both(work)
    if not work.job.times_eager:
        work.trial.drop_reference()
    _take_orders(work)


def load(work: Assignment) -> None:
    """Times the model's factory, and does nothing else."""
    seconds = Copies.from_factory(work.factory, work.case, work.hardware, may_share=False).seconds
    work.trial.measurement = replace(work.trial.measurement, load_seconds=(seconds,))


def trace(work: Assignment) -> None:
    """Runs the model in eager, so that the worker's report shows which files that takes."""
    work.trial.run_eager_alone(work.factory, work.hardware)


def profile_both(work: Assignment) -> None:
    """Sends both sides' profiles, and leaves their Chrome traces in the job's `out`."""
    _run_both(work)
    out = Path(work.job.out)
    reference_profile = profile(work.trial.reference, out / "eager.trace.json")
    candidate_profile = profile(work.trial.side, out / "candidate.trace.json")
    description = Description(reference_profile=reference_profile, profile=candidate_profile)
    work.channel.send(Message(description=description))


def _run_both(work: Assignment) -> None:
    """Builds the reference and the candidate, and makes their first calls."""
    trial = work.trial
    _run_reference(work)
    cache = CompileCache.activate(work.job, work.hardware.describe())
    trial.run_candidate(work.find_backend())
    if work.job.task is Task.CHECK and trial.measurement.compilation:
        cache.update_store(work.tracker.opened)
        compilation = replace(trial.measurement.compilation, is_warm=cache.is_warm)
        trial.measurement = replace(trial.measurement, compilation=compilation)


def _run_reference(work: Assignment) -> None:
    """Runs the model in eager. Where that is compared with the base, notes the lines that run."""
    job, trial, hardware = work.job, work.trial, work.hardware
    if job.task is not Task.CHECK or not job.sources or not work.case.compares_results:
        trial.run_reference(work.factory, hardware)
        return
    watcher = LineWatcher.of_change(job.sources)
    with watcher.watching():
        trial.run_reference(work.factory, hardware)  # which also imports the factory's file
    trial.measurement = replace(trial.measurement, ran=watcher.ran)


def _check_correctness(work: Assignment) -> None:
    """Compares the candidate with eager and, if they agree, eager with its stored outputs."""
    job = work.job
    trial = work.trial
    checker = trial.check()
    if checker is None:
        return
    if work.case.stored_outputs and job.stored_outputs:
        accepted_file = Path(job.stored_outputs)
        new_file = Path(job.out, new_outputs_name(work.case.id))
        stored = compare_and_save(work.factory, trial.copies, work.case, accepted_file, new_file)
        trial.measurement = replace(trial.measurement, stored_outputs=stored)
    checker.finish()


def _measure_counts(work: Assignment) -> None:
    """Measures all that needs no clock: recompiles, peak memory, the catalog's counts and FLOPs.

    Of long iterations, the recompiles and the profile are left to `_finish_long_iterations`.
    """
    trial = work.trial
    trial.enter(Stage.MEASURE)
    if work.case.device.name == "cpu":
        start_profilers_thread()
    if not _has_long_iterations(trial):
        trial.count_recompiles()
    _measure_peaks(trial)
    counts = _count_metrics(trial)
    flops = count_flops(trial.reference)
    # A profile only serves the comparison with the base.
    has_profile = work.job.sources and not _has_long_iterations(trial)
    operators = profile(trial.side) if has_profile else ()
    trial.measurement = replace(trial.measurement, flops=flops, counts=counts, profile=operators)
    trial.candidate.verify()


def _measure_peaks(trial: Trial) -> None:
    """Measures each side's peak memory, and notes what those iterations show of the pace."""
    side, reference = trial.side, trial.reference
    clock_reads: set[str] = set()
    if side.copy is reference.copy:  # which is only so for long iterations
        with watching_clock_reads() as clock_reads:
            own_peak = eager_peak = peak_bytes(side, side.copy.model)
    else:
        own_peak = peak_bytes(side, trial.candidate.weights)
        is_long = side.paces and Pace(min(side.paces)).is_long
        with watching_clock_reads() if is_long else nullcontext(clock_reads) as clock_reads:
            eager_peak = peak_bytes(reference, reference.copy.model)
    memory = PeakMemory(eager_peak, own_peak)
    pace = Pace(min(side.paces), reads_clock=bool(clock_reads)) if side.paces else None
    trial.measurement = replace(trial.measurement, memory=memory, pace=pace)


def _has_long_iterations(trial: Trial) -> bool:
    """Tells whether the candidate's first run on the CPU was long. Before any, it says no."""
    paces = trial.side.paces
    return trial.case.device.name == "cpu" and bool(paces) and Pace(paces[0]).is_long


def _finish_long_iterations(work: Assignment) -> None:
    """Profiles long iterations and counts their recompiles, making use of all the earlier ones."""
    trial = work.trial
    pace = trial.measurement.pace
    if not pace or not _has_long_iterations(trial):
        return
    if work.job.sources:
        found = long_iterations.study(trial.side, is_base=work.job.task is Task.COUNT)
        pace = replace(pace, may_stall=found.may_stall)
        trial.measurement = replace(
            trial.measurement, profile=found.operators, kernels=found.kernels
        )
    trial.count_recompiles()
    compilation = trial.measurement.compilation
    if compilation and compilation.recompiles:  # the compiler's own tensors may be in the peak
        _measure_peaks(trial)
    trial.measurement = replace(trial.measurement, pace=pace)
    trial.candidate.verify()


def _count_metrics(trial: Trial) -> dict[str, Count]:
    """Runs each metric for which the catalog names a function, and keeps those that apply."""
    counts = {}
    for metric in METRICS:
        if metric.code:
            measure = find_code("measure", metric.code)
            if found := measure(trial):
                counts[metric.name] = found
    return counts


def _watch_growth(work: Assignment) -> None:
    trial = work.trial
    # Another runtime frees its memory when it likes, so there eager is watched instead.
    is_other_runtime = trial.candidate.has_own_threads or work.hardware.has_own_threads
    watched = trial.reference if is_other_runtime else trial.side
    seconds = _GROWTH_WATCH_SHARE * min(work.case.timing_budget, work.case.timeout)
    growth = watch_growth(watched, seconds)
    trial.measurement = replace(trial.measurement, growth=growth)


def _take_orders(work: Assignment) -> None:
    """Reports what has been measured so far, then times or scores until the controller is done."""
    work.trial.enter(Stage.TIME)
    work.report()
    timing.take_orders(work.trial, work.channel)
