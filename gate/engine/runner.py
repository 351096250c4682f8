"""Measures cases until each is decided."""

import functools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from ..judge import judge_case
from ..judge.signatures import is_first_form
from ..protocol import Job, Sources, Task
from ..records import (
    Case,
    Check,
    Failure,
    Measurement,
    ModelCase,
    ScriptCase,
    Status,
    Topic,
    Verdict,
)
from ..repo.ignored import noting_writes
from ..spec import Spec
from ..system.files import scratch_folder, slug
from ..system.host import usable_cores
from ..system.masking import masked
from . import schedule
from .cards import Cards
from .machine import Cancelled, MachineLock
from .models.artifacts import keep_artifact
from .models.results import Comparisons
from .models.sampler import ModelSampler
from .models.stages import find_culprit, is_backends_fault
from .plan import Options, Plan
from .provenance import Tree, with_usage
from .scripts.sampler import ScriptSampler, ScriptSide
from .workers import memory_guard
from .workers.environment import base_python_for, python_for
from .workers.launch import Launch
from .workers.logs import log_name, open_log, tail
from .workers.server import ForkServers
from .workers.worker import Report

_USUAL_PEAK = 2 * 2**30


@contextmanager
def open_runner(spec: Spec, options: Options) -> Iterator["Runner"]:
    """`spec` is the working tree's."""
    ours = [f for f in map(Path.resolve, options.written) if not spec.folder.is_relative_to(f)]
    with (
        noting_writes(spec.folder, spec.untracked_paths, ours),
        scratch_folder() as scratch,
        closing(ForkServers(MachineLock(scratch))) as servers,
    ):
        yield Runner(spec.folder, options, servers, scratch)


class Runner:
    def __init__(self, folder: Path, options: Options, servers: ForkServers, scratch: Path) -> None:
        self._folder, self._options = folder, options
        self._servers, self._machine, self._scratch = servers, servers.machine, scratch
        self._comparisons = Comparisons(servers.machine)
        self._largest_peak, self._jobs = 0, 1

    def measure_all(
        self,
        cases: Sequence[Case],
        begin: Callable[[Case], Plan],
        end: Callable[[Case, Measurement], None],
        deadline: float | None = None,
    ) -> None:
        """As many at a time as fit, and then the rest alone. An interruption just cuts it short."""
        on_cpu = [case for case in cases if not schedule.needs_the_machine(case)]
        on_cards = list(filter(schedule.shares_cards, cases))
        alone = [c for c in cases if schedule.needs_the_machine(c) and not schedule.shares_cards(c)]

        def share(case: Case) -> None:
            oom_kills = memory_guard.kernel_oom_kills()
            measurement = self._measure(begin(case))
            if self._jobs > 1 and memory_guard.may_be_crowded_out(measurement, oom_kills):
                alone.append(case)
            else:
                end(case, measurement)

        def run(cases: Sequence[Case], work: Callable[[Case], None], jobs: int) -> None:
            self._jobs = min(len(cases), jobs)
            schedule.run_all(cases, work, jobs, self._machine, self._has_room, deadline)

        run(on_cpu, share, self._options.jobs or schedule.usual_jobs(on_cpu))
        if on_cards:
            usual = min(len(self._cards.pool) or 1, schedule.usual_jobs(on_cards))
            run(on_cards, share, self._options.jobs or usual)
        run(alone, lambda case: end(case, self._measure(begin(case))), 1)

    def measure(self, plan: Plan) -> Measurement:
        """One case, in the caller's thread."""
        with self._machine.turn():
            return self._measure(plan)

    @contextmanager
    def launches(self, plan: Plan) -> Iterator[tuple[Launch, Launch | None]]:
        """This tree's and the base's, for a caller that has tasks of its own."""
        case, temp = plan.head.case, Path(tempfile.mkdtemp(dir=self._scratch))
        with (
            self._machine.turn(),
            open_log(self._options.out, case.id) as log,
            self._card(case) as card,
        ):
            yield self._launches(plan, temp, log, card)

    @functools.cached_property
    def _cards(self) -> Cards:
        return Cards.find()

    def _card(self, case: Case) -> AbstractContextManager[str | None]:
        return self._cards.lease(case) if case.device.name == "cuda" else nullcontext()

    def _has_room(self, case: Case, cases: int) -> bool:
        """Those of them that are running already may still have all their growing to do."""
        if case.device.name == "cuda":
            cases_per_card = math.ceil(self._jobs / (len(self._cards.pool) or 1))
            if not self._cards.has_room_for(case, cases_per_card):
                return False
        return memory_guard.has_room_for(cases * (self._largest_peak or _USUAL_PEAK))

    def _measure(self, plan: Plan) -> Measurement:
        case, start = plan.head.case, self._machine.clock()
        with open_log(self._options.out, case.id) as log, self._card(case) as card:
            if case.skip:
                measurement = Measurement(failure=Failure(Status.SKIPPED, case.skip))
            else:
                temp = Path(tempfile.mkdtemp(dir=self._scratch))
                measure = (
                    self._measure_script if isinstance(case, ScriptCase) else self._measure_model
                )
                measurement = measure(plan, temp, log, card)
                shutil.rmtree(temp, ignore_errors=True)
            failure, seconds = measurement.failure, self._machine.clock() - start
            outcome = f"{failure.status}: {failure.cause}" if failure else Status.PASS
            log.write(f"torchgate: {case.id}: {outcome}\n".encode(errors="backslashreplace"))
        return masked(replace(measurement, seconds=seconds, log=log_name(case.id)))

    def _measure_model(
        self, plan: Plan, temp: Path, log: IO[bytes], card: str | None
    ) -> Measurement:
        head, base = self._launches(plan, temp, log, card)
        if unchanged := _unchanged(plan, head, base):
            return unchanged
        found = self._sample(plan, ModelSampler(head, base, self._comparisons))
        return _with_causes(found, plan, head)

    def _measure_script(
        self, plan: Plan, temp: Path, log: IO[bytes], card: str | None
    ) -> Measurement:
        case, (python, base_python) = plan.head.case, self._pythons(plan.head.case)
        assert isinstance(case, ScriptCase)
        tree = Tree(str(plan.head.folder), str(temp / "head"), _own_sources(plan), plan.head.code)
        head, base = ScriptSide(case, python, tree, card), None
        if other := plan.base:
            assert isinstance(other.case, ScriptCase)
            tree = Tree(str(other.folder), str(temp / "base"), other.sources, other.code)
            base = ScriptSide(other.case, base_python, tree, card)
        return self._sample(plan, ScriptSampler(head, base, self._servers, log))

    def _pythons(self, case: Case) -> tuple[str, str]:
        """Returns this tree's Python and the base's."""
        options = self._options
        return (
            python_for(case.device, self._folder, options.python),
            base_python_for(case.device, self._folder, options.python, options.base_python),
        )

    def _sample(self, plan: Plan, sampler: ModelSampler | ScriptSampler) -> Measurement:
        """Runs each side once, and then takes samples for as long as the judge is in doubt."""
        duel, (python, base_python) = plan.duel, self._pythons(plan.head.case)
        if duel and python != base_python:
            duel = replace(duel, unseen=())
        with closing(sampler):
            sampler.start(duel, self._has_spare_core(plan.head.case))
            self._largest_peak = max(self._largest_peak, sampler.peak_resident)
            while not (found := sampler.measurement).failure:
                if not (wanted := plan.rule(replace(plan.evidence, measurement=found))):
                    break
                sampler.sample(wanted)
        return found

    def _has_spare_core(self, case: Case) -> bool:
        """`--jobs 1` promises that no two workers run at once."""
        is_free = self._options.jobs != 1 and not schedule.needs_the_machine(case)
        has_cores = 2 * self._jobs * case.device.threads <= usable_cores()
        return is_free and has_cores and self._has_room(case, 2 * self._jobs)

    def _launches(
        self, plan: Plan, temp: Path, log: IO[bytes], card: str | None
    ) -> tuple[Launch, Launch | None]:
        side, case, options = plan.head, plan.head.case, self._options
        assert isinstance(case, ModelCase)
        acceptances = [item for row in plan.evidence.own_rows for item in row.acceptances]
        signatures = [item.value for item in acceptances if item.topic is Topic.RESULTS]
        # A budget for the compile time is about a cold one.
        kernels = case.thresholds.compile_seconds is None and options.compile_cache
        job = Job(
            Task.CHECK,
            case,
            folder=str(side.folder),
            cache=str(temp / "head"),
            out=str(options.out.absolute()),
            stored_outputs=str(plan.stored_outputs.absolute()) if plan.stored_outputs else None,
            sources=_own_sources(plan),
            pauses=None if card else str(self._machine.pauses),
            card=card,
            has_first_signature=any(map(is_first_form, signatures)),
            kernels=str(Path(kernels, slug(case.id)).absolute()) if kernels else None,
        )
        python, base_python = self._pythons(case)
        if case.thresholds.compile_seconds is None:
            job = replace(job, shared_cache=str(temp / "shared"))
        family = f"{case.factory} {case.device.name} {case.backend.use} {side.folder}"
        head = Launch(self._servers, python, job, log, family, side.code)
        if not plan.base:
            return head, None
        return head, replace(head, python=base_python, code=plan.base.code).doing(
            task=Task.COUNT,
            times_eager=False,
            case=plan.base.case,
            folder=str(plan.base.folder),
            cache=str(temp / "base"),
            sources=plan.base.sources,
            shared_cache=job.shared_cache if base_python == python else None,
        )


def _own_sources(plan: Plan) -> Sources | None:
    """Returns where this tree's side must take its code from, if there are two trees."""
    if plan.head.sources or not plan.base or not plan.base.sources:
        return plan.head.sources
    return replace(plan.base.sources, tree=plan.base.sources.head)


def _unchanged(plan: Plan, head: Launch, base: Launch | None) -> Measurement | None:
    """The measurement of a case that turns out to need no other."""
    if not plan.changes or not plan.changes.may_skip(case := plan.head.case):
        return None
    report = _trace(head)
    found, usage = with_usage(report.measurement, head.tree, report.usage), report.usage
    if (
        found.failure
        or found.gaps
        or not usage
        or not plan.changes.is_untouched(case, found, usage)
    ):
        return None
    # Native code reads a file unseen, so only the results can show that no such text matters.
    if plan.changes.changes_prose and (
        not base or _trace(base).measurement.fingerprint != found.fingerprint
    ):
        return None
    failure = Failure(Status.UNCHANGED, "nothing that it uses differs from the base")
    return replace(found, failure=failure)


def _trace(launch: Launch) -> Report:
    return replace(launch, family=f"{launch.family} in eager").doing(task=Task.TRACE).run()


def _with_causes(found: Measurement, plan: Plan, head: Launch) -> Measurement:
    """What helps to understand a failure: the log, the exported model and the faulty stage."""
    case, failure = head.job.case, found.failure
    if failure or case.backend.options.get("keep"):
        log_tail = tail(head.log) if failure else ""
        found = replace(found, artifact=keep_artifact(head.job), log_tail=log_tail)
    is_sought = plan.finds_stage and Check.CORRECTNESS in case.checks and is_backends_fault(failure)
    if (
        failure
        and is_sought
        and judge_case(replace(plan.evidence, measurement=found)).verdict is Verdict.FAIL
    ):
        with suppress(Cancelled):  # the failure stands, also without its stage
            found = replace(found, culprit=find_culprit(head, failure, case.timing_budget))
    return found
