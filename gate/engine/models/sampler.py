"""Gathers one model case's measurement: from each side's first worker, and then from samples.

A *side* is the working tree (`head`) or the base commit, and the *duel* is the record of their
comparison. Sides *take turns* when they can't both be in memory, or on the device, at once.
"""

import random
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ...protocol import Stage, Task, built_kernels
from ...records import Duel, Failure, Gap, Measurement, ModelCase, Sampling, Status
from ..cards import own_card
from ..provenance import sharing_advice, with_usage, with_wrong_source
from ..workers import memory_guard
from ..workers.launch import Launch, Prepared
from ..workers.worker import Report, Worker
from .results import Comparisons
from .scorer import Scorer
from .slices import slicing_for
from .timer import Sample, Timer
from .warm import Role, SideFailed, WarmWorkers

# From this size on, a model is never held three times. A choice: ending the warm workers instead
# saves memory, but they must then load and compile again.
_LARGE_WORKER_BYTES = 2**30
# A process that compiled a graph differs by a few microseconds a call from one that found it in the
# cache. A choice: above so many seconds a call, that isn't worth new processes.
_TINY_SECONDS = 0.001


class ModelSampler:
    def __init__(self, head: Launch, base: Launch | None, comparisons: Comparisons) -> None:
        self.measurement = Measurement()  # all that is known so far
        self.peak_resident = 0  # the bytes that the first worker held
        self._head = head
        self._base = base
        self._case = head.job.case
        self._comparisons = comparisons
        self._clock = head.servers.machine.clock
        self._warm = WarmWorkers(head, base)
        self._timer = Timer(head, self._warm)
        self._scorer = Scorer(self._warm.ask, self._clock)
        self._early_base: Worker | None = None

    def close(self) -> None:
        self._warm.close()
        if self._early_base:
            self._early_base.close()

    async def start(self, duel: Duel | None, *, has_spare_core: bool) -> None:
        """Runs each side's first worker. With a spare core, both load and compile at once."""
        card = own_card(self._head.job.card)
        if card and self._head.servers.machine.cards.is_exclusive(card):
            self._take_turns()
        elif self._base and has_spare_core:
            self._early_base = await self._base.start_early()
        report = self._keep_warm(Role.HEAD, await self._head.prepare(beside=self._early_base))
        self.measurement = with_usage(report.measurement, self._head.tree, report.usage)
        self.peak_resident = report.peak_resident
        if duel and not self.measurement.failure:
            if self._base:
                duel = await self._compare_with_base(self._base, duel)
            self._set_duel(duel)
        if card and self.measurement.profile:
            # CUDA's profiler may stay attached, and slow each launch for the process's whole life.
            self._warm.close()

    async def sample(self, what: Sampling) -> None:
        """Takes one further sample, and adds it to the measurement."""
        if what is Sampling.COMPILE_TIME:
            await self._compile_again()
        elif what is Sampling.LOAD_TIME:
            await self._load_again()
        elif what in (Sampling.QUALITY, Sampling.QUALITY_WITH_BASE):
            await self._score(has_base=what is Sampling.QUALITY_WITH_BASE)
        else:
            if what is Sampling.FRESH_START:
                self._warm.close()
            has_base = what is not Sampling.SPEEDUP
            has_eager = what in (Sampling.SPEEDUP, Sampling.BOTH)
            await self._time(has_base=has_base, has_eager=has_eager)
        failure = self.measurement.failure
        if failure and failure.status is Status.UNAVAILABLE:
            # The device was there a moment ago, so this is no reason to skip the case.
            self._set_failure(replace(failure, status=Status.FAIL_TO_RUN))

    def _keep_warm(self, role: Role, prepared: Prepared) -> Report:
        if prepared.worker:
            self._warm.by_role[role] = prepared.worker
        return prepared.report

    async def _compare_with_base(self, base: Launch, duel: Duel) -> Duel:
        """Returns the duel with what the base's first worker showed, and how results changed."""
        report = await self._prepare_base(base)
        if failure := report.measurement.failure:
            if failure.status is Status.UNAVAILABLE and base.python != self._head.python:
                # Someone named that Python to have an upgrade judged, which must not pass unjudged.
                remedy = "Check the Python that was named for the base."
                self._set_failure(replace(failure, remedy=remedy))
            return self._without_base(duel, failure)
        duel = with_wrong_source(duel, base.tree, report.usage)
        if duel.no_base:
            return duel
        duel = replace(duel, **report.measurement.observed())
        if self._is_tiny_and_compiled():
            self._warm.close()  # the next workers both take their graphs from the cache
        if self._case.compares_results:
            if self._comparisons.is_needed(self.measurement, duel) and not self._may_stay_warm():
                self._warm.close()
            duel = await self._comparisons.add_to_async(duel, self.measurement, self._head, base)
        return replace(duel, took_turns=self._warm.takes_turns)

    async def _prepare_base(self, base: Launch) -> Report:
        early = self._early_base
        self._early_base = None
        if not early or early.has_yielded:
            if self._warm.takes_turns or not memory_guard.has_room_for_second(self.peak_resident):
                self._take_turns()
            _share_kernels(self._head, base)
        report = self._keep_warm(Role.BASE, await base.prepare(early))
        if report.measurement.status is Status.OOM and self._warm.by_role:
            self._take_turns()
            report = self._keep_warm(Role.BASE, await base.prepare())
        return report

    def _is_tiny_and_compiled(self) -> bool:
        found = self.measurement
        has_graphs = bool(found.compilation and found.compilation.captured)
        return has_graphs and found.pace is not None and found.pace.seconds < _TINY_SECONDS

    def _may_stay_warm(self) -> bool:
        """Tells whether both sides fit in memory beside the worker that compares their results."""
        is_small = not self._head.job.card and self.peak_resident < _LARGE_WORKER_BYTES
        return is_small and memory_guard.has_room_for(2 * self.peak_resident)

    def _take_turns(self) -> None:
        self._warm.close()
        self._warm.takes_turns = True

    async def _time(self, *, has_base: bool, has_eager: bool) -> None:
        duel = self.measurement.duel
        slicing = slicing_for(self._case, self.measurement)
        start = self._clock()
        try:
            sample = await self._timer.sample(slicing, has_base=has_base, has_eager=has_eager)
        except SideFailed as failed:
            sample = Sample(duel=None, speedup=None)
            if duel and has_base and self._may_fit_in_turns(failed.failure):
                self._take_turns()
            elif duel and failed.role is Role.BASE:
                duel = self._without_base(duel, failed.failure)
            else:
                self._set_failure(failed.failure)
        seconds = self._clock() - start
        if duel and has_base:
            if sample.duel:
                duel = replace(duel, pairs=(*duel.pairs, sample.duel))
            duel = replace(duel, seconds=duel.seconds + seconds, took_turns=self._warm.takes_turns)
            self._set_duel(duel)
        if sample.speedup:
            self.measurement = replace(
                self.measurement,
                timings=(*self.measurement.timings, sample.speedup),
                timing_seconds=self.measurement.timing_seconds + seconds,
            )

    def _may_fit_in_turns(self, failure: Failure) -> bool:
        """Tells whether a side may have failed only because the other one was there too."""
        if self._warm.takes_turns:
            return False
        # XLA's devices, such as a TPU, may admit one process at a time.
        is_exclusive = self._case.device.name == "xla" and failure.stage != Stage.TIME
        return is_exclusive or failure.status in (Status.OOM, Status.UNAVAILABLE)

    async def _score(self, *, has_base: bool) -> None:
        case = self._case
        against_base = None
        gap = Gap("the base has another `quality`, or none", is_expected=True)
        try:
            against_eager = await self._scorer.against_eager(
                is_own_reference=case.is_own_reference, budget=case.timing_budget
            )
            self.measurement = replace(self.measurement, quality=against_eager)
            if has_base and self._base and _scores_alike(self._base.job.case, case):
                against_base = await self._scorer.against_base(against_eager)
        except SideFailed as failed:
            has_head_failed = failed.role is Role.HEAD
            gap = Gap(f"on the base, {failed.failure.cause}", is_expected=has_head_failed)
            if has_head_failed:
                self._set_failure(failed.failure)
        duel = self.measurement.duel
        if duel and has_base:
            no_quality = None if against_base else gap
            self._set_duel(replace(duel, quality=against_base, no_quality=no_quality))

    async def _compile_again(self) -> None:
        if self._warm.takes_turns:
            self._warm.close()
        empty_cache = tempfile.mkdtemp(dir=Path(self._head.job.cache).parent)
        job = replace(self._head.job, task=Task.TIME, cache=empty_cache)
        report = await self._head.with_job(job).run_async()
        again = report.measurement
        seconds = again.compilation.seconds if again.compilation else 0.0
        self.measurement = replace(
            self.measurement,
            failure=again.failure,
            compile_retries=(*self.measurement.compile_retries, seconds),
        )

    async def _load_again(self) -> None:
        self._warm.close()
        duel = self.measurement.duel
        assert duel and self._base
        launches = [self._head, self._base]
        random.SystemRandom().shuffle(launches)
        for launch in launches:
            report = await launch.doing(Task.LOAD).run_async()
            again = report.measurement
            if launch is self._head:
                self.measurement = replace(
                    self.measurement,
                    failure=again.failure,
                    load_seconds=self.measurement.load_seconds + again.load_seconds,
                )
            elif again.failure:
                duel = self._without_base(duel, again.failure)
            else:
                duel = replace(duel, load_seconds=duel.load_seconds + again.load_seconds)
        self._set_duel(duel)

    def _without_base(self, duel: Duel, failure: Failure) -> Duel:
        """Returns the duel with why the base can't run."""
        assert self._base and self._base.job.sources
        if failure.status is Status.NOT_RUN:  # a full disk says nothing about the base
            self._set_failure(failure)
        cause = failure.cause.replace(f"{self._base.job.sources.tree}/", "")
        remedy = sharing_advice(self.measurement, self._head.tree, self._base.tree)
        gap = Gap(f"it can't run on the base: {failure.status}: {cause}", remedy)
        return replace(duel, no_base=gap, status=failure.status)

    def _set_failure(self, failure: Failure) -> None:
        self.measurement = replace(self.measurement, failure=failure)

    def _set_duel(self, duel: Duel) -> None:
        self.measurement = replace(self.measurement, duel=duel)


def _scores_alike(one: ModelCase, other: ModelCase) -> bool:
    return bool(one.quality and other.quality and one.quality.score == other.quality.score)


def _share_kernels(head: Launch, base: Launch) -> None:
    """Copies the working tree's compiled kernels to a base that can't use the shared cache.

    That is safe, since kernels are named by a hash of their source.
    """
    source = Path(head.job.cache)
    target = Path(base.job.cache)
    for name in built_kernels(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, target / name)
