"""Measures cases: runs each side once, and then takes samples until the judge has decided.

A *side* is the case as the working tree or the base commit has it. The public methods are
synchronous, and each runs the machine's event loop until its work is done.
"""

import asyncio
import math
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from ..records import Case, Failure, Measurement, ScriptCase, Status
from ..repo.ignored import noting_writes
from ..spec import Spec
from ..system.files import scratch_folder
from ..system.host import usable_cores
from ..system.masking import masked
from . import schedule
from .machine import Machine
from .models.causes import with_causes
from .models.results import Comparisons
from .models.sampler import ModelSampler
from .models.unchanged import measure_if_unchanged
from .plan import Options, Plan
from .provenance import with_lacking_data
from .scripts.sampler import ScriptSampler
from .sides import Workplace, model_launches, script_sides
from .workers import memory_guard
from .workers.environment import base_python_for, python_for
from .workers.launch import Launch
from .workers.logs import log_name, open_log
from .workers.server import ForkServers

# The memory that a worker is assumed to need until one has been measured. A choice: more lets
# fewer cases start at once, and less makes it likelier that one must run again alone.
_ASSUMED_PEAK_BYTES = 2 * 2**30


@contextmanager
def open_runner(spec: Spec, options: Options) -> Iterator["Runner"]:
    """Yields a runner for the working tree's spec, and ends all its processes afterwards."""
    written = [folder.resolve() for folder in options.written]
    own_folders = [folder for folder in written if not spec.folder.is_relative_to(folder)]
    with (
        noting_writes(spec.folder, spec.untracked_paths, own_folders),
        scratch_folder() as scratch,
        Machine.open(scratch) as machine,
        closing(ForkServers(machine)) as servers,
    ):
        yield Runner(spec.folder, options, servers, scratch)


class Runner:
    def __init__(self, folder: Path, options: Options, servers: ForkServers, scratch: Path) -> None:
        self._folder = folder
        self._options = options
        self._servers = servers
        self._machine = servers.machine
        self._scratch = scratch
        self._comparisons = Comparisons(servers.machine)
        self._largest_peak = 0  # the most bytes that any case's first worker has held
        self._jobs = 1  # how many cases of the current group may run at once

    def measure_all(
        self,
        cases: Sequence[Case],
        begin: Callable[[Case], Plan],
        end: Callable[[Case, Measurement], None],
        deadline: float | None = None,
    ) -> None:
        """Measures each case by the plan that `begin` gives, and hands the result to `end`.

        It returns early, with no error, on an interruption or at the deadline, which is a value of
        `time.monotonic`. `begin` is called again for a case that has to run again alone.
        """
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            self._machine.run(self._measure_all(cases, begin, end), deadline)

    def measure(self, plan: Plan) -> Measurement:
        return self._machine.run(self._measure(plan))

    @contextmanager
    def launches(self, plan: Plan) -> Iterator[tuple[Launch, Launch | None]]:
        """Yields the working tree's launch and any base's, for a caller with tasks of its own."""
        case = plan.head.case
        with open_log(self._options.out, case.id) as log, self._lease_card(case) as card:
            place = self._new_workplace(plan, log, card)
            yield model_launches(plan, place, self._options, self._servers)

    async def _measure_all(
        self,
        cases: Sequence[Case],
        begin: Callable[[Case], Plan],
        end: Callable[[Case, Measurement], None],
    ) -> None:
        """Runs the cases that share the CPU, then those that share cards, then the rest alone."""
        on_cpu: list[Case] = []
        on_cards: list[Case] = []
        alone: list[Case] = []
        for case in cases:
            if not schedule.needs_the_machine(case):
                on_cpu.append(case)
            elif schedule.shares_cards(case):
                on_cards.append(case)
            else:
                alone.append(case)

        async def measure_beside_others(case: Case) -> None:
            oom_kills = memory_guard.kernel_oom_kills()
            measurement = await self._measure(begin(case))
            if self._jobs > 1 and memory_guard.may_be_crowded_out(measurement, oom_kills):
                alone.append(case)
            else:
                end(case, measurement)

        async def measure_alone(case: Case) -> None:
            end(case, await self._measure(begin(case)))

        chosen_jobs = self._options.jobs
        usual_jobs = schedule.usual_jobs(on_cpu)
        await self._run_group(on_cpu, measure_beside_others, chosen_jobs or usual_jobs)
        if on_cards:
            usual_jobs = min(self._card_count(), schedule.usual_jobs(on_cards))
            await self._run_group(on_cards, measure_beside_others, chosen_jobs or usual_jobs)
        await self._run_group(alone, measure_alone, jobs=1)

    async def _run_group(
        self, cases: Sequence[Case], work: Callable[[Case], Awaitable[None]], jobs: int
    ) -> None:
        self._jobs = min(len(cases), jobs)
        await schedule.run_all(cases, work, jobs, self._machine, self._has_room)

    async def _measure(self, plan: Plan) -> Measurement:
        case = plan.head.case
        start = self._machine.clock()
        with open_log(self._options.out, case.id) as log, self._lease_card(case) as card:
            if case.skip:
                measurement = Measurement(failure=Failure(Status.SKIPPED, case.skip))
            else:
                place = self._new_workplace(plan, log, card)
                if isinstance(case, ScriptCase):
                    measurement = await self._measure_script(plan, place)
                else:
                    measurement = await self._measure_model(plan, place)
                if plan.base:
                    measurement = with_lacking_data(measurement, plan.base.sources)
                shutil.rmtree(place.scratch, ignore_errors=True)
            seconds = self._machine.clock() - start
            failure = measurement.failure
            outcome = f"{failure.status}: {failure.cause}" if failure else "ran to its end"
            log.write(f"torchgate: {case.id}: {outcome}\n".encode(errors="backslashreplace"))
        return masked(replace(measurement, seconds=seconds, log=log_name(case.id)))

    async def _measure_model(self, plan: Plan, place: Workplace) -> Measurement:
        head, base = model_launches(plan, place, self._options, self._servers)
        unchanged = await measure_if_unchanged(plan, head, base)
        if unchanged:
            return unchanged
        found = await self._sample(plan, place, ModelSampler(head, base, self._comparisons))
        return await with_causes(found, plan, head)

    async def _measure_script(self, plan: Plan, place: Workplace) -> Measurement:
        head, base = script_sides(plan, place)
        sampler = ScriptSampler(head, base, plan, self._options, self._servers)
        return await self._sample(plan, place, sampler)

    async def _sample(
        self, plan: Plan, place: Workplace, sampler: ModelSampler | ScriptSampler
    ) -> Measurement:
        """Runs each side once, and then takes samples for as long as the plan's rule asks."""
        duel = plan.duel
        if duel and place.python != place.base_python:
            # With a Python of its own, the base doesn't share the working tree's dependencies.
            duel = replace(duel, unseen=())
        with closing(sampler):
            await sampler.start(duel, has_spare_core=self._has_spare_core(plan.head.case))
            self._largest_peak = max(self._largest_peak, sampler.peak_resident)
            while not sampler.measurement.failure:
                wanted = plan.rule(replace(plan.evidence, measurement=sampler.measurement))
                if not wanted:
                    break
                await sampler.sample(wanted)
        return sampler.measurement

    def _new_workplace(self, plan: Plan, log: IO[bytes], card: str | None) -> Workplace:
        device, options = plan.head.case.device, self._options
        base_python = base_python_for(device, self._folder, options.python, options.base_python)
        return Workplace(
            scratch=Path(tempfile.mkdtemp(dir=self._scratch)),
            log=log,
            card=card,
            python=plan.head.python or python_for(device, self._folder, options.python),
            base_python=plan.base.python if plan.base and plan.base.python else base_python,
        )

    def _card_count(self) -> int:
        return max(1, len(self._machine.cards.pool))

    def _lease_card(self, case: Case) -> AbstractContextManager[str | None]:
        if case.device.name == "cuda":
            return self._machine.cards.lease(case)
        return nullcontext()

    def _has_room(self, case: Case, workers: int) -> bool:
        """Tells whether a card is free for the case, and the memory for so many workers."""
        if case.device.name == "cuda":
            cases_per_card = math.ceil(self._jobs / self._card_count())
            if not self._machine.cards.has_room_for(case, cases_per_card):
                return False
        # Workers that are running count in full, as they may still have all their growing to do.
        peak = self._largest_peak or _ASSUMED_PEAK_BYTES
        return memory_guard.has_room_for(workers * peak)

    def _has_spare_core(self, case: Case) -> bool:
        """Tells whether every running case could prepare both of its sides at once."""
        if self._options.jobs == 1:  # which promises that no two workers run at once
            return False
        if schedule.needs_the_machine(case):
            return False
        workers = 2 * self._jobs
        return workers * case.device.threads <= usable_cores() and self._has_room(case, workers)
