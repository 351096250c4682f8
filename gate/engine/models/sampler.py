"""Gathers one model case's measurement: each side's first process, and then samples."""

import random
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ...protocol import Stage, Task, built_kernels
from ...records import Check, Duel, Failure, Gap, Measurement, ModelCase, Sampling, Status
from ..provenance import sharing_advice, with_usage, with_wrong_source
from ..workers import memory_guard
from ..workers.launch import Launch
from ..workers.worker import Report, Worker
from .results import Comparisons
from .scorer import Scorer
from .timer import SideFailed, Timer

_LARGE_WORKER_BYTES = 2**30


class ModelSampler:
    def __init__(self, head: Launch, base: Launch | None, comparisons: Comparisons) -> None:
        self._head, self._base, self._comparisons = head, base, comparisons
        self._clock = head.servers.machine.clock
        self._timer = Timer(head, base)
        self._scorer = Scorer(self._timer.ask, self._clock)
        self._early: Worker | None = None
        self.measurement = Measurement()
        self.peak_resident = 0

    def close(self) -> None:
        self._timer.close()
        if self._early:
            self._early.close()

    def start(self, duel: Duel | None, has_spare_core: bool) -> None:
        """With a core to spare, the base loads and compiles while this tree does."""
        self._early = self._base.start_early() if self._base and has_spare_core else None
        report = self._prepare(self._head, beside=self._early)
        self.measurement = with_usage(report.measurement, self._head.tree, report.usage)
        self.peak_resident = report.peak_resident
        if duel and not self.measurement.failure:
            duel = self._meet(self._base, duel) if self._base else duel
            self.measurement = replace(self.measurement, duel=duel)

    def sample(self, what: Sampling) -> None:
        if what is Sampling.FRESH_START:
            self._timer.close()
        if what is Sampling.COMPILE_TIME:
            self._compile_again()
        elif what is Sampling.LOAD_TIME:
            self._load_again()
        elif what in (Sampling.QUALITY, Sampling.QUALITY_WITH_BASE):
            self._score(what is Sampling.QUALITY_WITH_BASE)
        else:
            self._time(what is not Sampling.SPEEDUP, what in (Sampling.SPEEDUP, Sampling.BOTH))
        if (failure := self.measurement.failure) and failure.status is Status.UNAVAILABLE:
            # It was there a moment ago, so this is no absent device.
            self._update(failure=replace(failure, status=Status.FAIL_TO_RUN))

    def _prepare(
        self, launch: Launch, started: Worker | None = None, beside: Worker | None = None
    ) -> Report:
        worker, report = launch.prepare(started, beside)
        if worker:
            self._timer.warm[launch is self._base] = worker
        return report

    def _meet(self, base: Launch, duel: Duel) -> Duel:
        early, self._early = self._early, None
        if not early or early.has_yielded:
            self._make_room()
            _share_kernels(self._head, base)
        report = self._prepare(base, early)
        if report.measurement.status is Status.OOM and self._timer.warm:
            self._take_turns()
            report = self._prepare(base)
        if failure := report.measurement.failure:
            if failure.status is Status.UNAVAILABLE and base.python != self._head.python:
                # Someone named that Python to have an upgrade judged, which must not pass unjudged.
                self._update(
                    failure=replace(failure, remedy="Check the Python that was named for the base.")
                )
            return self._without_base(duel, failure)
        if (duel := with_wrong_source(duel, base.tree, report.usage)).no_base:
            return duel
        duel = replace(duel, **report.measurement.observed())
        if self._head.job.case.compares_results:
            if self._comparisons.is_needed(self.measurement, duel) and not self._may_stay_warm():
                self._timer.close()
            duel = self._comparisons.add_to(duel, self.measurement, self._head, base)
        return replace(duel, took_turns=self._timer.takes_turns)

    def _may_stay_warm(self) -> bool:
        """While a third worker, with a third copy of the model, compares their results."""
        is_small = not self._head.job.card and self.peak_resident < _LARGE_WORKER_BYTES
        return is_small and memory_guard.has_room_for(2 * self.peak_resident)

    def _make_room(self) -> None:
        if not memory_guard.has_room_for_second(self.peak_resident):
            self._take_turns()

    def _take_turns(self) -> None:
        self._timer.close()
        self._timer.takes_turns = Check.PERFORMANCE in self._head.job.case.checks

    def _time(self, has_base: bool, has_eager: bool) -> None:
        sofar, duel, start = self.measurement, self.measurement.duel, self._clock()
        try:
            pair, timing = self._timer.sample(has_base, has_eager)
        except SideFailed as failed:
            pair = timing = None
            # XLA's devices, such as a TPU, may admit one process at a time.
            is_exclusive = (
                self._head.job.case.device.name == "xla" and failed.failure.stage != Stage.TIME
            )
            is_crowded = is_exclusive or failed.failure.status in (Status.OOM, Status.UNAVAILABLE)
            if duel and has_base and is_crowded and not self._timer.takes_turns:
                self._take_turns()
            elif duel and failed.is_base:
                duel = self._without_base(duel, failed.failure)
            else:
                self._update(failure=failed.failure)
        seconds = self._clock() - start
        if duel and has_base:
            pairs, turns = (*duel.pairs, *filter(None, [pair])), self._timer.takes_turns
            self._update(
                duel=replace(duel, pairs=pairs, seconds=duel.seconds + seconds, took_turns=turns)
            )
        if timing:
            self._update(
                timings=(*sofar.timings, timing), timing_seconds=sofar.timing_seconds + seconds
            )

    def _score(self, has_base: bool) -> None:
        case, duel = self._head.job.case, self.measurement.duel
        scores, gap = None, Gap("the base has another `quality`, or none", is_expected=True)
        try:
            self._update(
                quality=(
                    own := self._scorer.against_eager(case.is_own_reference, case.timing_budget)
                )
            )
            if has_base and self._base and _scores_alike(self._base.job.case, case):
                scores = self._scorer.against_base(own)
        except SideFailed as failed:
            gap = Gap(f"on the base, {failed.failure.cause}", is_expected=not failed.is_base)
            self._update(failure=None if failed.is_base else failed.failure)
        if duel and has_base:
            self._update(duel=replace(duel, quality=scores, no_quality=None if scores else gap))

    def _compile_again(self) -> None:
        empty = tempfile.mkdtemp(dir=Path(self._head.job.cache).parent)
        more = self._head.doing(task=Task.TIME, cache=empty).run().measurement
        seconds = more.compilation.seconds if more.compilation else 0.0
        self._update(
            failure=more.failure, compile_retries=(*self.measurement.compile_retries, seconds)
        )

    def _load_again(self) -> None:
        self._timer.close()
        duel = self.measurement.duel
        assert duel and self._base
        for launch in random.SystemRandom().sample([self._head, self._base], 2):
            more = launch.doing(task=Task.LOAD).run().measurement
            if launch is self._head:
                self._update(
                    failure=more.failure,
                    load_seconds=self.measurement.load_seconds + more.load_seconds,
                )
            elif more.failure:
                duel = self._without_base(duel, more.failure)
            else:
                duel = replace(duel, load_seconds=duel.load_seconds + more.load_seconds)
        self._update(duel=duel)

    def _without_base(self, duel: Duel, failure: Failure) -> Duel:
        assert self._base and self._base.job.sources
        if failure.status is Status.NOT_RUN:  # a full disk says nothing about the base
            self._update(failure=failure)
        cause = failure.cause.replace(f"{self._base.job.sources.tree}/", "")
        remedy = sharing_advice(self.measurement, self._head.tree, self._base.tree)
        gap = Gap(f"it can't run on the base: {failure.status}: {cause}", remedy)
        return replace(duel, no_base=gap, status=failure.status)

    def _update(self, **fields: object) -> None:
        self.measurement = replace(self.measurement, **fields)  # type: ignore[arg-type]


def _scores_alike(one: ModelCase, other: ModelCase) -> bool:
    return bool(one.quality and other.quality and one.quality.score == other.quality.score)


def _share_kernels(head: Launch, base: Launch) -> None:
    """For a base that can't use the shared cache. Kernels are named by a hash of their source."""
    source, target = Path(head.job.cache), Path(base.job.cache)
    for name in built_kernels(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, target / name)
