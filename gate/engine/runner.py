"""Starts, feeds and ends workers."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from ..protocol import Job, Sources, Task, Usage
from ..records import Case, Duel, Failure, Invocation, Measurement, Sampling, Status
from ..system.files import scratch_folder, slug
from . import schedule
from .machine import Cancelled, MachineLock
from .models.artifacts import keep_artifact
from .models.sampler import Sampler
from .models.stages import find_culprit, is_backends_fault
from .provenance import with_usage
from .scripts.sampler import ScriptSampler
from .workers import memory_guard
from .workers.environment import base_python_for, python_for
from .workers.launch import Launch, StaleCopy
from .workers.logs import log_name, open_log, tail
from .workers.server import ForkServers

__all__ = ["Plan", "Side", "Runner", "open_runner"]

_USUAL_PEAK = 2 * 2**30


@dataclass(frozen=True)
class Side:
    """A case as the base has it."""

    duel: Duel  # what is known of it before anything runs
    case: Case | None  # None if that is an obstacle
    folder: Path
    sources: Sources
    stale_copy: StaleCopy


@dataclass(frozen=True)
class Plan:
    """What it takes to measure a case."""

    case: Case
    wanted: Callable[[Measurement], Sampling | None]  # what it needs further processes for
    stored_outputs: Path | None = None
    rival: Side | None = None
    is_unchanged: Callable[[Measurement, Usage], bool] | None = None  # asked of a trace
    wants_culprit: Callable[[Measurement], bool] = lambda measurement: False
    stand_in: Side | None = None  # another commit, in the working tree's place
    stale_copy: StaleCopy = lambda packages: None


@contextmanager
def open_runner(folder: Path, invocation: Invocation) -> Iterator["Runner"]:
    with scratch_folder() as scratch, closing(ForkServers(MachineLock(scratch))) as servers:
        yield Runner(folder, invocation, servers, scratch)


class Runner:
    def __init__(
        self, folder: Path, invocation: Invocation, servers: ForkServers, scratch: Path
    ) -> None:
        self._folder, self._invocation = folder, invocation
        self._servers, self._machine, self._scratch = servers, servers.machine, scratch
        self._out = Path(invocation.out)
        self._largest_peak = 0

    def measure_all(
        self,
        cases: Sequence[Case],
        begin: Callable[[Case], Plan],
        end: Callable[[Case, Measurement], None],
        deadline: float | None = None,
    ) -> None:
        """As many at a time as fit, and then the rest alone. An interruption just cuts it short."""
        alone = [case for case in cases if schedule.needs_the_machine(case)]
        shared = [case for case in cases if not schedule.needs_the_machine(case)]
        jobs = min(len(shared), self._invocation.jobs or schedule.usual_jobs(shared))

        def share(case: Case) -> None:
            oom_kills = memory_guard.kernel_oom_kills()
            measurement = self._measure(begin(case))
            if jobs > 1 and memory_guard.may_be_crowded_out(measurement, oom_kills):
                alone.append(case)
            else:
                end(case, measurement)

        def run(cases: Sequence[Case], work: Callable[[Case], None], jobs: int) -> None:
            schedule.run_all(cases, work, jobs, self._machine, self._has_room, deadline)

        run(shared, share, jobs)
        run(alone, lambda case: end(case, self._measure(begin(case))), 1)

    def measure(self, plan: Plan) -> Measurement:
        """One case, in the caller's thread."""
        with self._machine.turn():
            return self._measure(plan)

    @contextmanager
    def launches(self, plan: Plan) -> Iterator[tuple[Launch, Launch | None]]:
        """This tree's and the base's, for a caller that has its own plans."""
        with self._machine.turn(), open_log(self._out, plan.case.id) as log:
            temp = Path(tempfile.mkdtemp(dir=self._scratch))
            head = self._head(plan, temp, log)
            yield head, self._base(head, plan.rival, temp)[0] if plan.rival else None

    def _has_room(self, cases: int) -> bool:
        """Those of them that are running already may still have all their growing to do."""
        return memory_guard.has_room_for(cases * (self._largest_peak or _USUAL_PEAK))

    def _measure(self, plan: Plan) -> Measurement:
        case, start = plan.case, self._machine.clock()
        with open_log(self._out, case.id) as log:
            if case.skip:
                measurement = Measurement(failure=Failure(Status.SKIPPED, case.skip))
            else:
                temp = Path(tempfile.mkdtemp(dir=self._scratch))
                head = self._head(plan, temp, log)
                measurement = self._trace(plan, head) or self._sample(plan, head, temp)
                shutil.rmtree(temp, ignore_errors=True)
            failure, seconds = measurement.failure, self._machine.clock() - start
            measurement = replace(measurement, seconds=seconds, log=log_name(case.id))
            outcome = f"{failure.status}: {failure.cause}" if failure else Status.PASS
            log.write(f"torchgate: {case.id}: {outcome}\n".encode(errors="backslashreplace"))
        return measurement

    def _trace(self, plan: Plan, head: Launch) -> Measurement | None:
        """The measurement of a case that turns out to need no other."""
        if not plan.is_unchanged:
            return None
        report = replace(head, family=f"{head.family} in eager").doing(task=Task.TRACE).run()
        found, usage = report.measurement, report.usage
        if found.failure or not usage or not plan.is_unchanged(found, usage):
            return None
        if head.stale_copy(usage.packages):
            return None
        failure = Failure(Status.UNCHANGED, "nothing that it uses differs from the base")
        return with_usage(Measurement(found.environment, failure), head, usage)

    def _sample(self, plan: Plan, head: Launch, temp: Path) -> Measurement:
        """Runs one process, and then more for as long as they are wanted."""
        sampler = ScriptSampler(head) if plan.case.is_script else Sampler(head)
        self._largest_peak = max(self._largest_peak, sampler.peak_resident)
        if plan.rival and not sampler.measurement.failure:
            sampler.meet_base(*self._base(head, plan.rival, temp))
        while not sampler.measurement.failure and (what := plan.wanted(sampler.measurement)):
            sampler.sample(what)
        measurement, case = sampler.measurement, plan.case
        if (failure := measurement.failure) or case.backend.options.get("keep"):
            log_tail = tail(head.log) if failure else ""
            measurement = replace(measurement, artifact=keep_artifact(head.job), log_tail=log_tail)
        if failure and is_backends_fault(failure) and plan.wants_culprit(measurement):
            with suppress(Cancelled):  # the failure stands, also without its stage
                culprit = find_culprit(head, failure, case.timing_budget)
                measurement = replace(measurement, culprit=culprit)
        return measurement

    def _head(self, plan: Plan, temp: Path, log: IO[bytes]) -> Launch:
        case, rival, outputs = plan.case, plan.rival, plan.stored_outputs
        # A budget for the compile time is about a cold one.
        kernels = case.thresholds.compile_seconds is None and self._invocation.compile_cache
        job = Job(
            Task.CHECK,
            case,
            folder=str(self._folder),
            cache=str(temp / "head"),
            out=str(self._out.absolute()),
            stored_outputs=str(outputs.absolute()) if outputs else None,
            sources=replace(rival.sources, tree=rival.sources.head) if rival else None,
            pauses=str(self._machine.pauses),
            kernels=str(Path(kernels, slug(case.id)).absolute()) if kernels else None,
        )
        if other := plan.stand_in:
            job = replace(job, folder=str(other.folder), sources=other.sources)
        python = python_for(case.device, self._folder, self._invocation.python)
        family = f"{case.factory} {case.device.name} {case.backend.use}"
        family += f" {other.folder}" if other else ""
        return Launch(self._servers, python, job, log, family, plan.stale_copy)

    def _base(self, head: Launch, rival: Side, temp: Path) -> tuple[Launch | None, Duel]:
        if not rival.case:
            return None, rival.duel
        device = head.job.case.device
        python = base_python_for(device, self._folder, self._invocation)
        base = replace(head, python=python, stale_copy=rival.stale_copy).doing(
            task=Task.COUNT,
            case=replace(rival.case, checks=head.job.case.checks),
            folder=str(rival.folder),
            cache=str(temp / "base"),
            sources=rival.sources,
            kernels=None,
        )
        return base, rival.duel if python == head.python else replace(rival.duel, unseen=())
